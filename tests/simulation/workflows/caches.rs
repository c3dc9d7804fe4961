//! Nodes' caches: what they pin, how they fetch a task's inputs, and what they tell the coordinator.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use cluster_coordinator::{
    copies::{Contact, ExchangeId, PeerEffects, PullEnd, RelayTarget, TicketId},
    edge::PeerReport,
    engine::Engine,
};
use cluster_node_agent::core::{Event, RunId};
use cluster_proto::{
    ids::AttemptId,
    pb::{self, Cause, FetchOutcome, SourceKind, peer_report::Event as Report, ticket::Receiver},
    tls::PublicKey,
};

use crate::{
    coordinator::Request,
    disk::BLOB_BYTES,
    host::HostStep,
    millis,
    network::Towards,
    world::{Step, World},
};

/// What the coordinator hears. A node's exchange has the number of the stream that it shares.
#[derive(Debug)]
pub enum Call {
    Runner,
    Open(usize),
    Report(usize, Report),
    /// The bytes for a ticket to the spool.
    Pulled(TicketId),
}

#[derive(Debug)]
pub enum NodeStep {
    Orders(usize, pb::PeerOrders),
    /// The end of a transfer.
    Fetched(usize, pb::FetchSource),
}

#[derive(Default)]
pub struct Cache {
    /// With whether each is pinned.
    blobs: BTreeMap<Bytes, bool>,
    exchange: Option<usize>,
    tasks: BTreeMap<RunId, (pb::Item, Vec<pb::File>)>,
    /// Those that are not over, by number.
    fetches: BTreeMap<u64, (RunId, pb::FetchWanted)>,
    fetches_begun: u64,
}

impl Cache {
    pub fn is_free(&self) -> bool {
        !self.blobs.values().any(|is_pinned| *is_pinned)
    }

    pub fn task(&self, run: RunId) -> (&pb::Item, &[pb::File]) {
        let (item, inputs) = &self.tasks[&run];
        (item, inputs)
    }

    pub fn keep(&mut self, outputs: &[pb::File]) {
        for file in outputs {
            self.blobs.entry(file.content.clone().unwrap().hash).or_default();
        }
    }
}

impl World {
    fn cache(&mut self, host: usize) -> &mut Cache {
        &mut self.workflow().caches[host]
    }

    /// The agent has ended, and its disk may have gone with it.
    pub fn forget_pins(&mut self, host: usize) {
        let is_wiped = self.rng.u8(..3) > 0;
        let blobs = std::mem::take(self.cache(host)).blobs.into_keys().filter(|_| !is_wiped);
        self.cache(host).blobs = blobs.map(|hash| (hash, false)).collect();
    }

    pub fn open_exchange(&mut self, host: usize, stream: usize) {
        self.send(stream, Call::Open(stream));
        let cache = self.cache(host);
        cache.exchange = Some(stream);
        let (pinned, unpinned) = cache.blobs.keys().cloned().partition(|hash| cache.blobs[hash]);
        let wanted: Vec<_> =
            cache.fetches.values().map(|(_, it)| Report::Wanted(it.clone())).collect();
        self.report(host, Report::Cached(pb::CachedBlobs { pinned, unpinned, last: true }));
        wanted.into_iter().for_each(|report| self.report(host, report));
    }

    pub fn fetch_inputs(
        &mut self,
        host: usize,
        run: RunId,
        attempt: AttemptId,
        item: pb::Item,
        inputs: Vec<pb::File>,
    ) {
        let hashes: BTreeSet<Bytes> =
            inputs.iter().map(|it| it.content.clone().unwrap().hash).collect();
        self.cache(host).tasks.insert(run, (item, inputs));
        for hash in hashes {
            let cache = self.cache(host);
            if !cache.blobs.contains_key(&hash) {
                cache.fetches_begun += 1;
                let (fetch, owner) = (cache.fetches_begun, Some(attempt.into()));
                let wanted =
                    pb::FetchWanted { fetch, owner, hash, size: BLOB_BYTES, ..Default::default() };
                cache.fetches.insert(fetch, (run, wanted.clone()));
                self.report(host, Report::Wanted(wanted));
            }
        }
        self.prepare_if_fetched(host, run);
    }

    pub fn end_fetches(&mut self, host: usize, run: RunId) {
        let fetches = self.cache(host).fetches.extract_if(.., |_, (of, _)| *of == run);
        for (fetch, _) in fetches.collect::<Vec<_>>() {
            self.report(host, Report::Ended(pb::FetchEnded { fetch, outcome: 0 }));
        }
    }

    fn prepare_if_fetched(&mut self, host: usize, run: RunId) {
        if self.cache(host).fetches.values().all(|(of, _)| *of != run) {
            self.later(host, millis(1), HostStep::Event(Event::Prepared { run, result: Ok(()) }));
        }
    }

    pub fn step_cache(&mut self, host: usize, step: NodeStep) {
        let (NodeStep::Orders(stream, _) | NodeStep::Fetched(stream, _)) = step;
        if self.cache(host).exchange != Some(stream) {
            return;
        }
        match step {
            NodeStep::Orders(_, orders) => self.obey(host, stream, orders),
            NodeStep::Fetched(_, source) => self.end_transfer(host, source),
        }
    }

    fn obey(&mut self, host: usize, stream: usize, orders: pb::PeerOrders) {
        for pb::PinnedBlob { hash, .. } in orders.pin {
            match self.cache(host).blobs.get_mut(&hash) {
                Some(is_pinned) => *is_pinned = true,
                None => self.report(host, Report::Gone(hash)),
            }
        }
        for hash in orders.release {
            let is_evicted = self.is_stormy() && self.rng.bool();
            let blobs = &mut self.cache(host).blobs;
            if blobs.remove(&hash).is_some() && !is_evicted {
                blobs.insert(hash, false);
            }
        }
        for pb::Ticket { number, hash, receiver, .. } in orders.tickets {
            if !self.cache(host).blobs.contains_key(&hash) {
                self.report(host, Report::Gone(hash));
            } else if let Some(Receiver::RelayFrom(_)) = receiver {
                self.send(stream, Call::Pulled(TicketId(number)));
            }
        }
        for source in orders.sources.into_iter().filter(|it| it.kind() != SourceKind::Unspecified) {
            let length = millis(self.rng.u64(1..30));
            self.later(host, length, HostStep::Cache(NodeStep::Fetched(stream, source)));
        }
    }

    fn end_transfer(&mut self, host: usize, source: pb::FetchSource) {
        let pb::FetchSource { fetch, ticket, .. } = source;
        let Some((run, wanted)) = self.cache(host).fetches.get(&fetch).cloned() else { return };
        let has_arrived = match source.kind() {
            SourceKind::Lost => {
                self.end_fetches(host, run);
                self.workflow().lost_inputs.insert(wanted.owner.unwrap().into(), false);
                let result = Err(pb::Outcome::new(Cause::InputLost, ""));
                return self.later(
                    host,
                    millis(1),
                    HostStep::Event(Event::Prepared { run, result }),
                );
            }
            SourceKind::Coordinator => {
                self.disk.has(&pb::Content { hash: wanted.hash.clone(), ..Default::default() })
            }
            _ => {
                let from = self.hosts.iter().position(|it| it.settings.name == source.name);
                let from = from.filter(|from| {
                    self.hosts[*from].agent.is_some() && self.hosts[*from].cut_until <= self.now
                });
                from.is_some_and(|from| self.cache(from).blobs.contains_key(&wanted.hash))
            }
        };
        if !has_arrived {
            return self.report(
                host,
                Report::Troubled(pb::FetchTroubled { fetch, ticket, unreachable: false }),
            );
        }
        self.cache(host).fetches.remove(&fetch);
        self.cache(host).blobs.entry(wanted.hash).or_default();
        self.report(
            host,
            Report::Ended(pb::FetchEnded { fetch, outcome: FetchOutcome::Whole.into() }),
        );
        self.prepare_if_fetched(host, run);
    }

    fn report(&mut self, host: usize, report: Report) {
        if let Some(stream) = self.cache(host).exchange {
            self.send(stream, Call::Report(stream, report));
        }
    }

    fn send(&mut self, stream: usize, call: Call) {
        self.transmit(stream, Towards::Coordinator, Step::Request(Request::Workflow(call)));
    }

    pub fn serve_workflow(&mut self, engine: &mut Engine, call: Call, starts: u32) {
        match call {
            Call::Runner => {
                let disk = self.disk.clone();
                self.workflow().call(engine, starts, &disk).unwrap();
            }
            Call::Open(stream) => {
                let host = self.streams[stream].host;
                let contact = Contact {
                    name: self.hosts[host].settings.name.clone(),
                    key: Some(PublicKey([host as u8; 65])),
                    address: Some(([127, 0, 0, 1], 1).into()),
                    on_loopback: true,
                };
                // The session may have ended meanwhile.
                let _ = engine.open_exchange(ExchangeId(stream as u64), contact);
            }
            Call::Report(stream, event) => {
                let report = PeerReport::check(pb::PeerReport { event: Some(event) });
                engine.peer_report(ExchangeId(stream as u64), report.unwrap().unwrap()).unwrap();
            }
            Call::Pulled(ticket) => {
                if let Some((_, RelayTarget::Spool { hash, .. })) = engine.copies.relay(ticket) {
                    self.disk.store(engine, hash);
                    engine.copies.on_pull_ended(ticket, PullEnd::Whole);
                }
            }
        }
    }

    /// Sends a committed turn's orders, and starts its errands.
    pub fn after_workflow_turn(&mut self, engine: &mut Engine, effects: PeerEffects) {
        for (ExchangeId(stream), mut orders) in effects.orders {
            for source in orders.sources.iter_mut().filter(|it| it.kind() == SourceKind::Relay) {
                let relay = engine.copies.relay(TicketId(source.ticket));
                source.name = relay.map(|(name, _)| name.to_owned()).unwrap_or_default();
            }
            let (stream, host) = (stream as usize, self.streams[stream as usize].host);
            let step = HostStep::Cache(NodeStep::Orders(stream, orders));
            let process = self.hosts[host].settings.process;
            self.transmit(stream, Towards::Agent, Step::Host { host, process, step });
        }
        for errand in engine.take_errands() {
            let due = self.now + millis(self.rng.u64(..100));
            self.coordinator.planners.push((due, errand.run()));
        }
        if let Some(due) = self.coordinator.planners.iter().map(|(due, _)| *due).min() {
            self.request_turn(due);
        }
    }
}
