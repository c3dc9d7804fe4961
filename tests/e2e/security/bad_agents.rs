//! An agent that breaks the protocol harms nobody else.

use bytes::Bytes;
use cluster_proto::pb::{
    agent_message::Message, agents_client::AgentsClient, blobs_client::BlobsClient,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use super::*;

/// A session in which the test plays the agent.
struct Played {
    sender: mpsc::UnboundedSender<pb::AgentMessage>,
    orders: Streaming<pb::Orders>,
}

fn one_slot() -> Option<pb::Resources> {
    Some(pb::Resources { microslots: 1_000_000, ..Default::default() })
}

impl Played {
    async fn open(channel: &Channel, hello: pb::Hello) -> Result<Self, Status> {
        let (sender, messages) = mpsc::unbounded_channel();
        let hello = pb::Hello { process: 1, capacity: one_slot(), ..hello };
        sender.send(pb::AgentMessage { message: Some(Message::Hello(hello)) }).unwrap();
        let mut agents = AgentsClient::new(channel.clone());
        let orders = agents.session(UnboundedReceiverStream::new(messages)).await?.into_inner();
        Ok(Self { sender, orders })
    }

    fn report(&self, report: pb::Report) {
        self.sender.send(pb::AgentMessage { message: Some(Message::Report(report)) }).unwrap();
    }

    async fn take_task(&mut self, grants_seen: u64) -> pb::AttemptId {
        let demand = Some(pb::Demand { grants_seen, idle: one_slot(), ..Default::default() });
        self.report(pb::Report { demand, ..Default::default() });
        loop {
            if let Some(grant) = self.orders.message().await.unwrap().unwrap().grants.pop() {
                return grant.attempt.unwrap();
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_hello_with_a_version_or_labels_unfit_to_show_is_refused() {
    let fleet = Fleet::with_options("");
    let channel = Member::join(&fleet, "agent", "bad").connect().await;
    let hellos = [
        pb::Hello { version: "\u{1b}[2J".to_owned(), ..Default::default() },
        pb::Hello { version: "1".repeat(1 << 20), ..Default::default() },
        pb::Hello { labels: vec!["label".to_owned(); 100_000], ..Default::default() },
    ];
    for hello in hellos {
        assert_eq!(code(Played::open(&channel, hello).await), Code::InvalidArgument);
    }
    assert!(fleet.listed("nodes").is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_result_with_unsound_output_is_the_nodes_fault_and_no_success() {
    let fleet = Fleet::with_options("");
    let channel = Member::join(&fleet, "agent", "bad").connect().await;
    let outputs = [
        (pb::Content::from_inline(vec![0; 1 << 20].into()), "larger than the protocol allows"),
        (pb::Content { size: 9, ..Default::default() }, "misstates the size"),
        (pb::Content::from_blob(blake3::hash(b"never sent"), 20_000), "has not uploaded"),
    ];
    for (stdout, fault) in outputs {
        // The task then ends at its first fault.
        fleet.prints("submit --detach --at-most-once -c true x");
        let hello = pb::Hello { capabilities: capabilities(), ..Default::default() };
        let mut agent = Played::open(&channel, hello).await.unwrap();
        let attempt = Some(agent.take_task(0).await);
        let result = Some(pb::TaskResult {
            stdout: Some(stdout),
            stages: vec![pb::StageUsage::default()],
            ..pb::TaskResult::bare(pb::Outcome::new(pb::Cause::Succeeded, ""))
        });
        let finished = vec![pb::Finished { attempt, result, age_micros: 0 }];
        agent.report(pb::Report { finished, ..Default::default() });
        fleet.exits(1, "wait last").says(fault);
        fleet.prints("undrain bad");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn reserving_another_jobs_blob_as_a_log_does_not_let_an_agent_read_it() {
    let fleet = Fleet::with_options("");
    let secret = numbers(10_000);
    fleet.save("secret", &secret);
    fleet.prints("submit --detach --require absent --in {} -c 'cat {}' secret");
    fleet.prints("submit --detach -c true x");
    let channel = Member::join(&fleet, "agent", "bad").connect().await;
    let hello = pb::Hello { capabilities: capabilities(), ..Default::default() };
    let mut agent = Played::open(&channel, hello).await.unwrap();
    let owner = Some(agent.take_task(0).await);

    let hash = Bytes::copy_from_slice(blake3::hash(secret.as_bytes()).as_bytes());
    let mut client = BlobsClient::new(channel);
    for usage in [pb::BlobUse::Log, pb::BlobUse::Output] {
        let blobs = vec![pb::BlobRef {
            hash: hash.clone(),
            size: secret.len() as u64,
            r#use: usage.into(),
        }];
        let reserved = client.reserve(pb::ReserveRequest { owner, blobs, wait: false }).await;
        assert!(reserved.unwrap().get_ref().missing.is_empty(), "the coordinator has the blob");
        let request = pb::DownloadRequest { owner, hash: hash.clone(), ..Default::default() };
        assert_eq!(code(client.download(request).await), Code::NotFound);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_message_that_would_decode_to_gigabytes_is_refused_before_it_is_decoded() {
    /// An `AgentMessage` that is encoded already.
    #[derive(Clone, PartialEq, prost::Message)]
    struct Encoded {
        #[prost(bytes, tag = "2")]
        report: Vec<u8>,
    }
    let fleet = Fleet::with_options("");
    let mut client = tonic::client::Grpc::new(Member::join(&fleet, "agent", "bad").connect().await);
    let empty_results = Encoded { report: [0x1a, 0].repeat(7_000_000) };
    let (path, codec) =
        ("/cluster.v1.Agents/Session", tonic_prost::ProstCodec::<_, pb::Orders>::default());
    client.ready().await.unwrap();
    let request = tonic::Request::new(tokio_stream::once(empty_results));
    assert_eq!(
        code(client.streaming(request, path.parse().unwrap(), codec).await),
        Code::OutOfRange
    );
    let coordinator = procfs::process::Process::new(fleet.coordinator().pid() as i32).unwrap();
    assert!(coordinator.status().unwrap().vmhwm.unwrap() < 300 << 10, "in KiB");
}

fn capabilities() -> Vec<String> {
    cluster_proto::spec::CAPABILITIES.iter().map(|name| (*name).to_owned()).collect()
}
