//! Commands about blobs that go from node to node, and the orders that answer them.

use cluster_proto::{identity::Caller, pb};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::{CallId, Driver, OpenCall, Reply};
use crate::{
    copies::{Contact, ExchangeId, PeerEffects, PullEnd, RelayTarget, TicketId},
    edge::PeerReport,
    store,
};

/// The hashes in one message, which then has about 2 MiB.
const HASHES_PER_MESSAGE: usize = 25_000;

pub enum PeerCommand {
    Open {
        call: CallId,
        contact: Box<Contact>,
        sender: mpsc::Sender<Box<pb::PeerOrders>>,
        reply: Reply<()>,
    },
    /// The permit is the agent's share of the driver's queue.
    Report(CallId, Box<PeerReport>, OwnedSemaphorePermit),
    OpenRelay {
        caller: Caller,
        ticket: TicketId,
        offset: u64,
        reply: Reply<()>,
    },
    BeginRelay {
        caller: Caller,
        ticket: TicketId,
        reply: Reply<RelayTarget>,
    },
    PullEnded(TicketId, PullEnd),
}

impl Driver {
    pub(super) fn apply_peer(&mut self, command: PeerCommand) -> store::Result<()> {
        let engine = &mut self.engine;
        match command {
            PeerCommand::Open { call, contact, sender, reply } => {
                let opened = engine.open_exchange(ExchangeId(call.0), *contact).map(|()| {
                    self.exchanges.insert(ExchangeId(call.0), sender);
                    OpenCall::Exchange
                });
                let opened = self.open(call, opened);
                self.reply(reply, opened)
            }
            PeerCommand::Report(call, report, _permit) => {
                engine.peer_report(ExchangeId(call.0), *report)
            }
            PeerCommand::OpenRelay { caller, ticket, offset, reply } => {
                let opened = engine.open_relay(&caller, ticket, offset);
                self.reply(reply, opened)
            }
            PeerCommand::BeginRelay { caller, ticket, reply } => {
                let target = engine.authorise_relay(&caller, ticket);
                self.reply(reply, target)
            }
            PeerCommand::PullEnded(ticket, end) => {
                engine.copies.on_pull_ended(ticket, end);
                Ok(())
            }
        }
    }

    pub(super) fn close_exchange(&mut self, call: CallId) {
        self.exchanges.remove(&ExchangeId(call.0));
        self.engine.copies.on_closed(ExchangeId(call.0));
    }

    pub(super) fn send_peer_orders(&mut self, effects: PeerEffects) {
        for (exchange, orders) in effects.orders {
            let Some(stream) = self.exchanges.get(&exchange) else { continue };
            // An agent that has stopped reading is cut off, and starts anew.
            if !in_pages(orders).all(|page| stream.try_send(Box::new(page)).is_ok()) {
                self.exchanges.remove(&exchange);
            }
        }
        for exchange in &effects.closed {
            self.exchanges.remove(exchange);
        }
    }
}

fn in_pages(mut orders: pb::PeerOrders) -> impl Iterator<Item = pb::PeerOrders> {
    let mut pages = Vec::new();
    while orders.release.len() > HASHES_PER_MESSAGE {
        let release = orders.release.split_off(orders.release.len() - HASHES_PER_MESSAGE);
        pages.push(pb::PeerOrders { release, ..Default::default() });
    }
    while orders.pin.len() > HASHES_PER_MESSAGE {
        let pin = orders.pin.split_off(orders.pin.len() - HASHES_PER_MESSAGE);
        pages.push(pb::PeerOrders { pin, ..Default::default() });
    }
    pages.into_iter().chain([orders])
}
