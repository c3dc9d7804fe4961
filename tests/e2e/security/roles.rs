//! Every call, with every role and with none.

use std::collections::BTreeSet;

use cluster_proto::pb;
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Request, client::Grpc};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use super::*;

/// Who may call what. It is written apart from the coordinator's own table, to check that.
const TABLE: &[(&str, &str)] = &[
    ("cluster.v1.Agents/Session", "agent"),
    ("cluster.v1.Blobs/Reserve", "agent user admin"),
    ("cluster.v1.Blobs/Upload", "agent user admin"),
    ("cluster.v1.Blobs/Download", "agent user admin"),
    ("cluster.v1.Blobs/HoldSnapshot", "admin"),
    ("cluster.v1.Blobs/WatchArrivals", "agent user admin"),
    ("cluster.v1.Blobs/Relay", "agent"),
    ("cluster.v1.Coordinators/WatchLeadership", "stranger agent user admin"),
    ("cluster.v1.Identities/Enrol", "stranger agent user admin"),
    ("cluster.v1.Identities/Renew", "agent user admin"),
    ("cluster.v1.Identities/Leave", "agent user admin"),
    ("cluster.v1.Identities/ListIdentities", "admin"),
    ("cluster.v1.Identities/Revoke", "admin"),
    ("cluster.v1.Identities/CreateToken", "admin"),
    ("cluster.v1.Identities/ListTokens", "admin"),
    ("cluster.v1.Identities/RevokeToken", "admin"),
    ("cluster.v1.Jobs/Submit", "user admin"),
    ("cluster.v1.Jobs/AddItems", "user admin"),
    ("cluster.v1.Jobs/Provide", "user admin"),
    ("cluster.v1.Jobs/AddToRun", "user admin"),
    ("cluster.v1.Jobs/DryRun", "user admin"),
    ("cluster.v1.Jobs/Attend", "user admin"),
    ("cluster.v1.Jobs/Watch", "user admin"),
    ("cluster.v1.Jobs/Tail", "user admin"),
    ("cluster.v1.Jobs/BeCollector", "user admin"),
    ("cluster.v1.Jobs/Collect", "user admin"),
    ("cluster.v1.Jobs/GetJob", "user admin"),
    ("cluster.v1.Jobs/ListJobs", "user admin"),
    ("cluster.v1.Jobs/ListTasks", "user admin"),
    ("cluster.v1.Jobs/Cancel", "user admin"),
    ("cluster.v1.Jobs/SetPaused", "user admin"),
    ("cluster.v1.Jobs/Change", "user admin"),
    ("cluster.v1.Jobs/Retry", "user admin"),
    ("cluster.v1.Jobs/Remove", "user admin"),
    ("cluster.v1.Nodes/GetCluster", "agent user admin"),
    ("cluster.v1.Nodes/ListNodes", "user admin"),
    ("cluster.v1.Nodes/Scale", "admin"),
    ("cluster.v1.Nodes/SetDrained", "admin"),
    ("cluster.v1.Peers/Exchange", "agent"),
    ("grpc.health.v1.Health/Check", "agent user admin"),
    ("grpc.health.v1.Health/Watch", "agent user admin"),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "agent user admin"),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "agent user admin"),
];

#[test]
fn every_call_has_a_row() {
    let sets = [
        pb::DESCRIPTORS,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut calls = BTreeSet::new();
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
        for service in &file.service {
            let name = format!("{}.{}", file.package(), service.name());
            calls.extend(service.method.iter().map(|method| format!("{name}/{}", method.name())));
        }
    }
    assert_eq!(calls, TABLE.iter().map(|(call, _)| call.to_string()).collect());
}

#[tokio::test]
async fn each_call_is_open_to_its_roles_and_to_nobody_else() {
    let fleet = Fleet::with_options("");
    let callers = [
        ("stranger", connect_as_stranger(&fleet).await),
        ("agent", Member::join(&fleet, "agent", "node").connect().await),
        ("user", Member::join(&fleet, "user", "ada").connect().await),
        ("admin", connect_as_admin(&fleet).await),
    ];
    for (call, allowed) in TABLE {
        for (role, channel) in &callers {
            let verdict = match call_with_empty_message(channel, call).await {
                Err(status) if status.message() == "this call needs a certificate" => status.code(),
                Err(status) if status.message().contains("has the role") => status.code(),
                Err(status) if status.code() == Code::Unimplemented => status.code(),
                // It got as far as the method, which may well find the message wanting.
                _ => Code::Ok,
            };
            let expected = match (allowed.split(' ').any(|word| word == *role), *role) {
                (true, _) => Code::Ok,
                (false, "stranger") => Code::Unauthenticated,
                (false, _) => Code::PermissionDenied,
            };
            assert_eq!(verdict, expected, "{call} as {role}");
        }
    }
    for (role, channel) in &callers {
        let expected =
            if *role == "stranger" { Code::Unauthenticated } else { Code::Unimplemented };
        assert_eq!(code(call_with_empty_message(channel, "cluster.v1.Jobs/Other").await), expected);
    }
}

#[test]
fn commands_say_which_role_they_need() {
    let fleet = Fleet::with_options("");
    let ada = Member::join(&fleet, "user", "ada");
    for line in ["token create --role admin", "token list", "certs", "revoke bob", "drain node1"] {
        ada.exits(3, line).says("ada has the role user").says("needs admin");
    }
}

#[tokio::test]
async fn health_and_reflection_describe_the_coordinator() {
    let fleet = Fleet::with_options("");
    let channel = connect_as_admin(&fleet).await;
    let ours = TABLE.iter().map(|(call, _)| call.split_once('/').unwrap().0);
    let ours: BTreeSet<&str> = ours.filter(|service| service.starts_with("cluster.")).collect();

    let request = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let mut reflection = ServerReflectionClient::new(channel.clone());
    let replies = reflection.server_reflection_info(tokio_stream::once(request)).await.unwrap();
    let reply = replies.into_inner().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = reply else { panic!("{reply:?}") };
    let listed: BTreeSet<&str> = list.service.iter().map(|service| service.name.as_str()).collect();
    assert!(listed.is_superset(&ours), "{listed:?}");

    for service in ours.into_iter().chain([""]).map(String::from) {
        let health = HealthClient::new(channel.clone()).check(HealthCheckRequest { service }).await;
        assert_eq!(health.unwrap().get_ref().status(), ServingStatus::Serving);
    }
}

/// On the wire every kind of call is a stream of messages each way.
pub(super) async fn call_with_empty_message(channel: &Channel, call: &str) -> Result<(), Status> {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await.unwrap();
    let (request, path) =
        (Request::new(tokio_stream::once(())), format!("/{call}").parse().unwrap());
    grpc.streaming(request, path, tonic_prost::ProstCodec::<(), ()>::default()).await.map(drop)
}
