//! The stream on which each agent asks where to fetch blobs, and hears what to send and to pin.

use cluster_proto::{
    pb::{self, peer_report::Event, peers_server::Peers},
    tls::PublicKey,
};
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::{sync::mpsc, task::JoinSet, time::timeout};
use tonic::{Request, Response, Status, Streaming};

use super::{
    Reply, Stream,
    agents::{BYTES_PER_WORK, HELLO_WAIT, UNREAD_ORDERS},
    split,
};
use crate::{
    driver::{CallGuard, Command, Handle, PeerCommand},
    edge::{PeerReport, check_contact},
};

#[tonic::async_trait]
impl Peers for Handle {
    type ExchangeStream = Stream<pb::PeerOrders>;

    async fn exchange(
        &self,
        request: Request<Streaming<pb::PeerReport>>,
    ) -> Reply<Self::ExchangeStream> {
        let key = request.extensions().get::<PublicKey>().copied();
        let (caller, mut reports) = split(request)?;
        let first = timeout(HELLO_WAIT, reports.message()).await.unwrap_or(Ok(None))?;
        let Some(Event::Hello(hello)) = first.and_then(|first| first.event) else {
            return Err(Status::invalid_argument("an exchange must open with a hello"));
        };
        let (contact, guard) = (Box::new(check_contact(&caller, key, hello)?), self.begin_call());
        let (call, (sender, orders)) = (guard.id, mpsc::channel(UNREAD_ORDERS));
        self.call(|reply| Command::Peer(PeerCommand::Open { call, contact, sender, reply }))
            .await?;
        // Dropping the set ends the reader, so both directions of the stream close together.
        let mut reader = JoinSet::new();
        reader.spawn(read_reports(self.clone(), guard, reports));
        let orders = stream::unfold((orders, reader), |(mut orders, reader)| async {
            Some((Ok(*orders.recv().await?), (orders, reader)))
        });
        Ok(Response::new(orders.boxed()))
    }
}

async fn read_reports(handle: Handle, call: CallGuard, mut reports: Streaming<pb::PeerReport>) {
    while let Ok(Some(report)) = reports.message().await {
        let work = 1 + report.encoded_len() / BYTES_PER_WORK;
        let Ok(report) = PeerReport::check(report) else { return };
        let Ok(permit) = handle.admit(work).await else { return };
        if let Some(report) = report {
            handle.send(Command::Peer(PeerCommand::Report(call.id, Box::new(report), permit)));
        }
    }
}
