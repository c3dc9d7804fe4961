//! The stream to each agent.

use std::time::Duration;

use cluster_proto::pb::{self, agent_message::Message, agents_server::Agents};
use futures_util::{StreamExt, stream};
use prost::Message as _;
use tokio::{sync::mpsc, task::JoinSet};
use tonic::{Request, Response, Status, Streaming};

use super::{Reply, Stream, split};
use crate::{
    driver::{CallGuard, Command, Handle},
    edge::{Hello, Report},
};

pub(super) const HELLO_WAIT: Duration = Duration::from_secs(30);
/// Far more orders than an agent that is reading can have left unread.
pub(super) const UNREAD_ORDERS: usize = 1_024;
/// What a message costs the driver apart from its results, in results.
const MESSAGE_WORK: usize = 2;
pub(super) const BYTES_PER_WORK: usize = 8 << 10;

#[tonic::async_trait]
impl Agents for Handle {
    type SessionStream = Stream<pb::Orders>;

    async fn session(
        &self,
        request: Request<Streaming<pb::AgentMessage>>,
    ) -> Reply<Self::SessionStream> {
        let (caller, mut messages) = split(request)?;
        let first =
            tokio::time::timeout(HELLO_WAIT, messages.message()).await.unwrap_or(Ok(None))?;
        let Some(Message::Hello(hello)) = first.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("a session must open with a hello"));
        };
        let work = MESSAGE_WORK + hello.inventory.len();
        let (hello, session) = (Box::new(Hello::check(&caller, hello)?), self.begin_call());
        let (sender, orders) = mpsc::channel(UNREAD_ORDERS);
        let permit = self.admit(work).await?;
        self.call(|reply| Command::Hello { call: session.id, hello, orders: sender, reply })
            .await?;
        drop(permit);
        // Dropping the set ends the reader, so both directions of the stream close together.
        let mut reader = JoinSet::new();
        reader.spawn(read_reports(self.clone(), session, messages));
        let orders = stream::unfold((orders, reader), |(mut orders, reader)| async {
            Some((Ok(*orders.recv().await?), (orders, reader)))
        });
        Ok(Response::new(orders.boxed()))
    }
}

async fn read_reports(
    handle: Handle,
    session: CallGuard,
    mut messages: Streaming<pb::AgentMessage>,
) {
    while let Ok(Some(pb::AgentMessage { message })) = messages.message().await {
        let report = match message {
            Some(Message::Report(report)) => report,
            Some(Message::Hello(_)) => return,
            // A kind of message from a newer agent.
            None => continue,
        };
        let work = MESSAGE_WORK + report.finished.len() + report.encoded_len() / BYTES_PER_WORK;
        let report = Box::new(Report::check(report));
        let Ok(permit) = handle.admit(work).await else { return };
        handle.send(Command::Report(session.id, report, permit));
    }
}
