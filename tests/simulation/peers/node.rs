//! What an agent does about blobs, as far as the coordinator can tell.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use cluster_coordinator::copies::{ExchangeId, PeerEvent, TicketId};
use cluster_proto::pb::{self, FetchOutcome};

use super::fleet::{MEGABYTE, blob, blob_number};

/// Blobs are numbered here.
#[derive(Default)]
pub struct Node {
    pub exchange: Option<ExchangeId>,
    pub reports: VecDeque<PeerEvent>,
    pub orders: VecDeque<pb::PeerOrders>,
    /// Whether each copy is right.
    pub cache: BTreeMap<usize, bool>,
    pub pins: BTreeSet<usize>,
    pub tickets: BTreeMap<u64, pb::Ticket>,
    pub fetches: BTreeMap<u64, Fetch>,
    pub fetches_begun: u64,
    pub bytes_per_tick: u64,
    pub is_frozen: bool,
    pub is_walled_in: bool,
    /// It sends no more than this of any blob, and goes on saying that it is alive.
    pub stops_at: Option<u64>,
    pub is_leaving: bool,
    /// It connects again from then on.
    pub back_at: Duration,
    pub last_heard: Duration,
    pub last_whole: Duration,
}

#[derive(Default)]
pub struct Fetch {
    pub blob: usize,
    pub wrong_tries: u32,
    pub source: pb::FetchSource,
    pub received: u64,
    pub is_wrong: bool,
    /// Ticks in which its source has not answered.
    pub silence: u32,
}

impl Node {
    pub fn new() -> Self {
        Self { bytes_per_tick: 10 * MEGABYTE, ..Self::default() }
    }

    pub fn report(&mut self, event: PeerEvent) {
        if self.exchange.is_some() {
            self.reports.push_back(event);
        }
    }

    pub fn spoil(&mut self, blob: usize) {
        self.cache.entry(blob).and_modify(|is_right| *is_right = false);
    }

    /// How much of a blob it could send, and whether that is right.
    pub fn has(&self, blob: usize, size: u64) -> Option<(u64, bool)> {
        let arriving = self.fetches.values().find(|fetch| fetch.blob == blob);
        let arriving = arriving.map(|fetch| (fetch.received, !fetch.is_wrong));
        arriving.or(self.cache.get(&blob).map(|is_right| (size, *is_right)))
    }

    pub fn end(&mut self, fetch: u64, outcome: FetchOutcome) -> Fetch {
        self.report(PeerEvent::Ended { fetch, outcome });
        self.fetches.remove(&fetch).unwrap()
    }

    pub fn give_up(&mut self, fetch: u64, unreachable: bool) {
        let ticket = std::mem::take(&mut self.fetches.get_mut(&fetch).unwrap().source).ticket;
        self.report(PeerEvent::Troubled { fetch, ticket: TicketId(ticket), unreachable });
    }

    pub fn report_gone(&mut self, number: usize) {
        self.pins.remove(&number);
        self.report(PeerEvent::Gone(blob(number)));
    }

    pub fn close(&mut self) {
        self.exchange = None;
        self.reports.clear();
        self.orders.clear();
        self.tickets.clear();
        self.fetches.values_mut().for_each(|fetch| fetch.source = Default::default());
    }

    pub fn obey(&mut self, orders: pb::PeerOrders) {
        for number in orders.pin.iter().map(|pinned| blob_number(&pinned.hash)) {
            match self.cache.contains_key(&number) {
                true => drop(self.pins.insert(number)),
                false => self.report_gone(number),
            }
        }
        orders.release.iter().for_each(|hash| _ = self.pins.remove(&blob_number(hash)));
        self.tickets.extend(orders.tickets.into_iter().map(|ticket| (ticket.number, ticket)));
        orders.withdrawn.iter().for_each(|ticket| drop(self.tickets.remove(ticket)));
        for source in orders.sources {
            if let Some(fetch) = self.fetches.get_mut(&source.fetch) {
                (fetch.source, fetch.silence) = (source, 0);
            }
        }
    }
}
