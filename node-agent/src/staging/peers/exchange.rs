//! The stream on which the coordinator names sources, tickets and pins.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use cluster_proto::{
    limits,
    pb::{self, SourceKind, peer_report::Event, peers_client::PeersClient},
};
use futures_util::StreamExt;
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, transport::Channel};

use super::{Exchange, Peers, lock, serve::Server};

const PAUSE: Duration = Duration::from_secs(1);

/// Closes the exchange however its future ends, unless a newer one has opened.
struct Open<'a>(&'a Peers, mpsc::UnboundedSender<Event>);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        if matches!(&state.exchange, Exchange::Open(open) if open.same_channel(&self.1)) {
            state.exchange = Exchange::Closed;
        }
    }
}

impl Peers {
    pub(super) async fn exchange(self: Arc<Self>, channel: Channel, leaving: CancellationToken) {
        loop {
            match self.converse(channel.clone()).await {
                Err(status) if status.code() == Code::Unimplemented => return self.do_without(),
                Err(status) => tracing::debug!("cannot ask for peers: {}", status.message()),
                Ok(()) => {}
            }
            if leaving.run_until_cancelled(sleep(PAUSE)).await.is_none() {
                return;
            }
        }
    }

    async fn converse(self: &Arc<Self>, channel: Channel) -> Result<(), Status> {
        let mut server = Server::start(self).await;
        let (reports, unsent) = mpsc::unbounded_channel();
        let hello = pb::PeerHello {
            name: self.name.clone(),
            address: server.address().map(|address| address.to_string()).unwrap_or_default(),
            on_loopback: self.dialer.own_address().is_some_and(|own| own.is_loopback()),
        };
        reports.send(Event::Hello(hello)).ok();
        let unsent = UnboundedReceiverStream::new(unsent);
        let mut client = PeersClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
        let opened = client.exchange(unsent.map(|event| pb::PeerReport { event: Some(event) }));
        let mut orders = opened.await?.into_inner();
        let _open = self.open(reports);
        let mut expiry = tokio::time::interval(super::pins::UNCLAIMED_LASTS / 4);
        loop {
            tokio::select! {
                next = orders.message() => match next? {
                    Some(orders) => self.obey(orders, &mut server),
                    None => return Ok(()),
                },
                _ = expiry.tick() => self.drop_unclaimed(),
            }
        }
    }

    fn open(&self, reports: mpsc::UnboundedSender<Event>) -> Open<'_> {
        let mut state = lock(&self.state);
        state.exchange = Exchange::Open(reports.clone());
        self.list_blobs(&mut state);
        for fetch in state.fetches.values() {
            // Tickets have ended with the stream before.
            fetch.source.send_if_modified(|source| {
                source.kind() != SourceKind::Coordinator && std::mem::take(source).ticket != 0
            });
            let received = fetch.received.load(Ordering::Relaxed);
            state.report(Event::Wanted(pb::FetchWanted { received, ..fetch.wanted.clone() }));
        }
        Open(self, reports)
    }

    fn do_without(&self) {
        let mut state = lock(&self.state);
        (state.exchange, state.pins) = (Exchange::Unknown, HashMap::new());
        for fetch in state.fetches.values() {
            fetch.source.send_replace(super::fetch::the_coordinator());
        }
    }

    fn obey(&self, orders: pb::PeerOrders, server: &mut Server) {
        let pb::PeerOrders { pin, release, tickets, withdrawn, sources } = orders;
        pin.into_iter().for_each(|blob| self.pin(blob));
        release.iter().for_each(|hash| self.release(hash));
        tickets.into_iter().for_each(|ticket| server.add(ticket));
        withdrawn.into_iter().for_each(|ticket| server.withdraw(ticket));
        let state = lock(&self.state);
        for source in sources {
            if let Some(fetch) = state.fetches.get(&source.fetch) {
                fetch.source.send_replace(source);
            }
        }
    }
}
