//! Which roles may make each call. What a caller owns is checked by the call itself.

use std::sync::atomic::{AtomicBool, Ordering};

use cluster_proto::{
    identity::Role::{self, Admin, Agent, User},
    tls::Certificate,
};
use jiff::Timestamp;
use tonic::Status;

const MEMBERS: &[Role] = &[Agent, User, Admin];
const PEOPLE: &[Role] = &[User, Admin];

/// A method that is missing here is closed to everyone.
fn roles_for(service: &str, method: &str) -> Option<&'static [Role]> {
    Some(match (service, method) {
        (
            "cluster.v1.Jobs",
            "Submit" | "AddItems" | "Provide" | "Attend" | "Watch" | "Tail" | "BeCollector"
            | "Collect" | "GetJob" | "ListJobs" | "ListTasks" | "Cancel" | "SetPaused" | "Change"
            | "Retry" | "Remove" | "AddToRun" | "DryRun",
        ) => PEOPLE,
        ("cluster.v1.Agents", "Session") | ("cluster.v1.Peers", "Exchange") => &[Agent],
        ("cluster.v1.Blobs", "Relay") => &[Agent],
        ("cluster.v1.Blobs", "Reserve" | "Upload" | "Download" | "WatchArrivals") => MEMBERS,
        ("cluster.v1.Blobs", "HoldSnapshot") => &[Admin],
        ("cluster.v1.Nodes", "GetCluster") => MEMBERS,
        ("cluster.v1.Nodes", "ListNodes") => PEOPLE,
        ("cluster.v1.Nodes", "SetDrained" | "Scale") => &[Admin],
        (IDENTITIES, "Renew" | "Leave") => MEMBERS,
        (
            IDENTITIES,
            "ListIdentities" | "Revoke" | "CreateToken" | "ListTokens" | "RevokeToken",
        ) => &[Admin],
        ("grpc.health.v1.Health", "Check" | "Watch") => MEMBERS,
        (
            "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
            "ServerReflectionInfo",
        ) => MEMBERS,
        _ => return None,
    })
}

const IDENTITIES: &str = "cluster.v1.Identities";

/// The member at the other end of a connection.
pub struct Peer {
    pub certificate: Certificate,
    /// Whether it connected with an expired certificate, and has not renewed that since.
    must_renew: AtomicBool,
}

impl Peer {
    pub fn new(certificate: Certificate, now: Timestamp) -> Self {
        Self { must_renew: AtomicBool::new(certificate.expires < now), certificate }
    }

    pub fn note_renewal(&self) {
        self.must_renew.store(false, Ordering::Relaxed);
    }
}

pub fn authorise(peer: Option<&Peer>, path: &str) -> Result<(), Status> {
    let call = path.strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default();
    // The token is the proof of one who enrols, who must first find the leader.
    if matches!(call, (IDENTITIES, "Enrol") | ("cluster.v1.Coordinators", "WatchLeadership")) {
        return Ok(());
    }
    let peer = peer.ok_or_else(|| Status::unauthenticated("this call needs a certificate"))?;
    if peer.must_renew.load(Ordering::Relaxed) && call != (IDENTITIES, "Renew") {
        return Err(Status::unauthenticated(
            "the certificate has expired, and must be renewed first",
        ));
    }
    let (service, method) = call;
    let roles = roles_for(service, method).ok_or_else(|| {
        Status::unimplemented(format!("cluster {} has no call {path}", cluster_proto::VERSION))
    })?;
    let Certificate { name, role, .. } = &peer.certificate;
    if roles.contains(role) {
        return Ok(());
    }
    let needed = roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(" or ");
    Err(Status::permission_denied(format!(
        "{name} has the role {role}, and {method} needs {needed}"
    )))
}
