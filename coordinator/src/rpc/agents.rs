//! The stream to each agent.

use std::{pin::pin, time::Duration};

use cluster_proto::pb::{self, agent_message::Message, agents_server::Agents};
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, FusedStream},
};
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
/// Reports are gathered up to this much work, which bounds what waits for each agent.
const GATHERED_WORK: usize = 64;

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

async fn read_reports(handle: Handle, session: CallGuard, messages: Streaming<pb::AgentMessage>) {
    let mut incoming = pin!(reports_among(messages).fuse());
    while let Some((reports, work)) = gather(&mut incoming).await {
        let Ok(permit) = handle.admit(work).await else { return };
        handle.send(Command::Reports(session.id, reports, permit));
    }
}

/// Reports that arrive together go to the driver together. Apart, each would wait behind every other
/// agent and get an answer of its own, and under load the batches would shrink to single tasks.
async fn gather(
    incoming: &mut (impl FusedStream<Item = pb::Report> + Unpin),
) -> Option<(Vec<Report>, usize)> {
    let first = incoming.next().await?;
    let (mut work, mut reports) = (work_of(&first), vec![Report::check(first)]);
    while work < GATHERED_WORK
        && let Some(Some(next)) = incoming.next().now_or_never()
    {
        work += work_of(&next);
        reports.push(Report::check(next));
    }
    Some((reports, work))
}

/// They end with the stream, or at a second hello.
fn reports_among(messages: Streaming<pb::AgentMessage>) -> impl stream::Stream<Item = pb::Report> {
    stream::unfold(messages, |mut messages| async {
        loop {
            match messages.message().await.ok()??.message {
                Some(Message::Report(report)) => return Some((report, messages)),
                Some(Message::Hello(_)) => return None,
                // A kind of message from a newer agent.
                None => {}
            }
        }
    })
}

fn work_of(report: &pb::Report) -> usize {
    MESSAGE_WORK + report.finished.len() + report.encoded_len() / BYTES_PER_WORK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_gathered_in_order_up_to_a_limit_and_none_waits_for_another() {
        let most = (GATHERED_WORK / MESSAGE_WORK) as u64;
        let report = |ping| pb::Report { ping, ..Default::default() };
        let arrived = stream::iter(1..=most + 2).map(report);
        let mut incoming = arrived.chain(stream::pending()).fuse();
        let mut pings = || {
            let (reports, _) = gather(&mut incoming).now_or_never()??;
            Some(Vec::from_iter(reports.iter().map(|report| report.0.ping)))
        };
        assert_eq!(pings(), Some((1..=most).collect()));
        assert_eq!(pings(), Some(vec![most + 1, most + 2]));
        assert_eq!(pings(), None);
    }
}
