//! What a member whose role allows a call may still not touch.

use cluster_proto::pb::{
    agent_message::Message, agents_client::AgentsClient, blobs_client::BlobsClient,
    get_job_request::Job::Selector, jobs_client::JobsClient,
};
use tokio::sync::mpsc;
use tokio_stream::{once, wrappers::UnboundedReceiverStream};

use super::*;

async fn find_job(channel: &Channel, id: &str) -> pb::Job {
    let request = pb::GetJobRequest { job: Some(Selector(id.to_owned())) };
    JobsClient::new(channel.clone()).get_job(request).await.unwrap().into_inner()
}

/// What reserving, uploading and downloading `data` for `owner` come to.
async fn blob_calls(channel: &Channel, owner: pb::AttemptId, data: &[u8]) -> [Code; 3] {
    let mut blobs = BlobsClient::new(channel.clone());
    let hash = bytes::Bytes::copy_from_slice(blake3::hash(data).as_bytes());
    let purpose = if owner.attempt == 0 { pb::BlobUse::Input } else { pb::BlobUse::Log };
    let (owner, size) = (Some(owner), data.len() as u64);
    let blob = pb::BlobRef { hash: hash.clone(), size, r#use: purpose.into() };
    let header = pb::UploadHeader { owner, hash: hash.clone(), size, ..Default::default() };
    let upload =
        pb::UploadRequest { header: Some(header), data: data.to_vec().into(), plain_size: 0 };
    [
        code(blobs.reserve(pb::ReserveRequest { owner, blobs: vec![blob], wait: false }).await),
        code(blobs.upload(once(upload)).await),
        code(blobs.download(pb::DownloadRequest { owner, hash, ..Default::default() }).await),
    ]
}

#[tokio::test]
async fn user_reads_but_cannot_change_another_users_job() {
    let fleet = Fleet::with_options("");
    let [ada, bob] = ["ada", "bob"].map(|name| Member::join(&fleet, "user", name));
    ended(ada.shell("SECRET=hunter2 cluster submit --detach --env SECRET -c true x"), 0);
    let channel = bob.connect().await;
    let before = find_job(&channel, "1").await;
    assert!(!format!("{before:?}").contains("hunter2"));

    let (mut jobs, job) = (JobsClient::new(channel.clone()), before.key);
    let outcomes = [
        code(jobs.submit(pb::SubmitRequest { key: job, ..Default::default() }).await),
        code(
            jobs.add_items(pb::AddItemsRequest { job, first_task: 2, ..Default::default() }).await,
        ),
        code(jobs.provide(pb::ProvideRequest { job, ..Default::default() }).await),
        code(jobs.attend(pb::AttendRequest { job, ..Default::default() }).await),
        code(jobs.collect(pb::CollectRequest { job, tasks: vec![1], ..Default::default() }).await),
        code(
            jobs.be_collector(pb::BeCollectorRequest { job, collector: 1, ..Default::default() })
                .await,
        ),
        code(jobs.cancel(pb::CancelRequest { job, tasks: vec![1] }).await),
        code(jobs.cancel(pb::CancelRequest { job, tasks: vec![] }).await),
        code(jobs.set_paused(pb::SetPausedRequest { job, paused: true }).await),
        code(jobs.change(pb::ChangeRequest { job, settings: None }).await),
        code(jobs.retry(pb::RetryRequest { job, ..Default::default() }).await),
        code(jobs.remove(pb::RemoveRequest { job }).await),
    ];
    assert_eq!(outcomes, [Code::PermissionDenied; 12]);
    let input = pb::AttemptId { job, task: 1, attempt: 0 };
    assert_eq!(blob_calls(&channel, input, b"x").await[..2], [Code::PermissionDenied; 2]);
    assert_eq!(blob_calls(&ada.connect().await, input, b"x").await, [Code::Ok; 3]);
    bob.exits(3, "cancel 1").says("job 1 belongs to ada");
    assert_eq!(bob.job("1")["state"], "pending");

    fleet.prints("cancel 1");
    assert_eq!(ada.job("1")["state"], "cancelled");
}

#[tokio::test]
async fn no_member_names_a_file_on_the_coordinators_disk() {
    let fleet = Fleet::with_options("");
    fleet.prints("submit --detach -c true x");
    fleet.save("file", "x");
    let channel = connect_as_admin(&fleet).await;
    let owner = pb::AttemptId { job: find_job(&channel, "1").await.key, task: 1, attempt: 0 };
    assert_eq!(blob_calls(&channel, owner, b"x").await, [Code::Ok; 3]);

    let (owner, hash) = (Some(owner), bytes::Bytes::copy_from_slice(blake3::hash(b"x").as_bytes()));
    let local_path = fleet.path("file").into_os_string().into_encoded_bytes().into();
    let header = Some(pb::UploadHeader {
        owner,
        hash: hash.clone(),
        size: 1,
        local_path,
        ..Default::default()
    });
    let mut blobs = BlobsClient::new(channel);
    let upload = blobs.upload(once(pb::UploadRequest { header, ..Default::default() })).await;
    let download = blobs
        .download(pb::DownloadRequest { owner, hash, want_local_path: true, ..Default::default() })
        .await;
    assert_eq!([code(upload), code(download)], [Code::PermissionDenied; 2]);
}

#[tokio::test]
async fn agent_can_neither_read_nor_report_on_another_nodes_task() {
    let fleet = Fleet::with_agents(&[1]);
    let submit = fleet.begin(&format!("submit -c {GATED} a"));
    fleet.await_starts(1);
    let admin = connect_as_admin(&fleet).await;
    let job = find_job(&admin, "1").await.key;
    let attempt = pb::AttemptId { job, task: 1, attempt: 1 };

    let own = fleet.local_dir().with_file_name("agents").join("node1/identity");
    assert_eq!(
        blob_calls(&Dialer::tls(own).connect().await.unwrap(), attempt, b"x").await,
        [Code::Ok, Code::Ok, Code::NotFound],
        "an agent reads only inputs"
    );
    let other = Member::join(&fleet, "agent", "other").connect().await;
    for (channel, attempt) in
        [(&other, attempt), (&other, pb::AttemptId { attempt: 0, ..attempt }), (&admin, attempt)]
    {
        assert_eq!(blob_calls(channel, attempt, b"x").await, [Code::PermissionDenied; 3]);
    }

    let (sender, messages) = mpsc::unbounded_channel();
    let send = |message| sender.send(pb::AgentMessage { message: Some(message) }).unwrap();
    send(Message::Hello(pb::Hello {
        name: "node1".to_owned(),
        process: 1,
        capacity: Some(pb::Resources { microslots: 1_000_000, ..Default::default() }),
        inventory: vec![attempt],
        ..Default::default()
    }));
    let session = AgentsClient::new(other).session(UnboundedReceiverStream::new(messages)).await;
    let mut orders = session.unwrap().into_inner();
    assert_eq!(orders.message().await.unwrap().unwrap().discard, [attempt]);
    let outcome = Some(pb::Outcome { cause: pb::Cause::Succeeded.into(), ..Default::default() });
    let result = Some(pb::TaskResult { outcome, ..Default::default() });
    send(Message::Report(pb::Report {
        returned: vec![attempt],
        finished: vec![pb::Finished { attempt: Some(attempt), result, age_micros: 0 }],
        notices: vec![pb::Notice { job, text: "hearsay".to_owned() }],
        ping: 7,
        ..Default::default()
    }));
    while orders.message().await.unwrap().unwrap().pong != 7 {}

    assert_eq!(fleet.node_named("other")["connected"], true, "the certificate names the node");
    let after = find_job(&admin, "1").await;
    assert_eq!((after.tasks.unwrap().running, after.notices), (1, vec![]));
    fleet.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\n");
    assert_eq!(fleet.starts().len(), 1);
}
