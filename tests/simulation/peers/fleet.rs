//! Nodes, the links between them, and the coordinator's side of each exchange, a tick at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use blake3::Hash;
use cluster_coordinator::copies::{
    Contact, Copies, ExchangeId, KeptNews, PeerEvent, PullEnd, RelayTarget, TicketId, Want,
};
use cluster_proto::{
    pb::{FetchOutcome, SourceKind, ticket::Receiver},
    tls::PublicKey,
};

use super::node::{Fetch, Node};

pub const MEGABYTE: u64 = 1_000_000;
const TICK: Duration = Duration::from_millis(100);
const AGENT_TIMEOUT: Duration = Duration::from_secs(30);
const TICKS_TO_CONNECT: u32 = 15;
const TICKS_OF_SILENCE: u32 = 40;

pub fn blob(number: usize) -> Hash {
    let mut bytes = [0; 32];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes.into()
}

pub fn blob_number(hash: &[u8]) -> usize {
    usize::from_le_bytes(*hash.first_chunk().unwrap())
}

#[derive(Default)]
pub struct Fleet {
    pub now: Duration,
    pub nodes: Vec<Node>,
    pub sizes: Vec<u64>,
    pub spool: BTreeSet<usize>,
    pub sent_from_spool: u64,
    pub news: Vec<KeptNews>,
    copies: Copies,
    kept: BTreeSet<usize>,
    /// Kept blobs that are asked for in the spool, and those that have been called lost.
    pulling: BTreeSet<usize>,
    lost: BTreeSet<usize>,
    exchanges: u64,
    random: fastrand::Rng,
}

impl Fleet {
    pub fn new(seed: u64, nodes: usize) -> Self {
        let nodes = (0..nodes).map(|_| Node::new()).collect();
        let mut fleet = Self { nodes, random: fastrand::Rng::with_seed(seed), ..Self::default() };
        fleet.tick();
        fleet
    }

    pub fn add_to_spool(&mut self, size: u64) -> usize {
        self.spool.insert(self.sizes.len());
        self.sizes.push(size);
        self.sizes.len() - 1
    }

    /// A task's output, which a later one needs.
    pub fn make(&mut self, node: usize, size: u64) -> usize {
        let number = self.sizes.len();
        self.sizes.push(size);
        self.nodes[node].cache.insert(number, true);
        self.nodes[node].pins.insert(number);
        self.copies.on_made(&node.to_string(), blob(number), size);
        self.copies.keep(blob(number), size, false);
        self.kept.insert(number);
        number
    }

    pub fn release(&mut self, number: usize) {
        if self.kept.remove(&number) {
            self.pulling.remove(&number);
            self.copies.release(blob(number));
        }
    }

    pub fn pull(&mut self, number: usize) {
        if self.kept.contains(&number) && !self.lost.contains(&number) {
            self.pulling.insert(number);
            self.copies.pull(blob(number), self.spool.contains(&number));
        }
    }

    pub fn want(&mut self, node: usize, blob: usize) {
        let is_there = self.spool.contains(&blob) || self.kept.contains(&blob);
        if is_there && self.nodes[node].has(blob, 0).is_none() && !self.nodes[node].is_leaving {
            self.begin(node, blob, 0);
        }
    }

    pub fn disconnect(&mut self, node: usize) {
        self.nodes[node].exchange.iter().for_each(|exchange| self.copies.on_closed(*exchange));
        self.nodes[node].close();
        self.nodes[node].back_at = self.now + TICK * self.random.u32(..20);
    }

    /// Its agent comes back with its cache, perhaps after the node has been lost.
    pub fn kill(&mut self, node: usize) {
        self.disconnect(node);
        let killed = &mut self.nodes[node];
        (killed.fetches, killed.pins, killed.is_leaving) = Default::default();
        killed.back_at = self.now + TICK * self.random.u32(..600);
    }

    pub fn leave(&mut self, node: usize) {
        if self.nodes[node].exchange.is_some() {
            for fetch in Vec::from_iter(self.nodes[node].fetches.keys().copied()) {
                self.nodes[node].end(fetch, FetchOutcome::Unspecified);
            }
            self.nodes[node].is_leaving = true;
            self.copies.on_leaving(&node.to_string());
            self.copies.on_node_lost(&node.to_string());
        }
    }

    pub fn restart_coordinator(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.disconnect(node));
        self.copies = Copies::default();
        self.lost.clear();
        for (number, node) in self.nodes.iter_mut().enumerate() {
            (node.last_heard, node.is_leaving) = (self.now, false);
            self.copies.expect_node(number.to_string());
        }
        for &number in &self.kept {
            self.copies.keep(blob(number), self.sizes[number], self.spool.contains(&number));
        }
        std::mem::take(&mut self.pulling).into_iter().for_each(|number| self.pull(number));
    }

    /// Goes on until nothing is left to do.
    pub fn finish(&mut self) {
        let is_idle = |node: &Node| {
            let is_quiet = node.reports.is_empty() && node.orders.is_empty();
            is_quiet && node.exchange.is_some() && node.fetches.is_empty() && !node.is_leaving
        };
        let deadline = self.now + Duration::from_secs(3_600);
        loop {
            self.tick();
            if self.nodes.iter().all(is_idle) && self.pulling.is_empty() {
                return;
            }
            assert!(self.now < deadline, "a fetch, a pull or a node's leaving never ends");
        }
    }

    pub fn check_calm(&self) {
        for node in &self.nodes {
            assert!(node.pins.is_subset(&self.kept), "a blob that nobody needs is pinned");
            assert!(node.tickets.is_empty(), "a ticket outlasts its transfer");
        }
        for number in self.kept.difference(&self.lost) {
            let is_pinned = self.nodes.iter().any(|node| node.pins.contains(number));
            assert!(is_pinned || self.spool.contains(number), "blob {number} was lost in silence");
        }
    }

    pub fn tick(&mut self) {
        self.now += TICK;
        self.copies.advance(self.now);
        (0..self.nodes.len()).for_each(|node| self.converse(node));
        self.move_bytes();
        let mut effects = self.copies.settle(true);
        self.copies.check_invariants();
        for number in 0..self.nodes.len() {
            let node = &mut self.nodes[number];
            let Some(exchange) = node.exchange else { continue };
            node.orders.extend(effects.orders.remove(&exchange));
            if effects.closed.contains(&exchange) {
                if node.is_leaving { self.kill(number) } else { self.disconnect(number) }
            }
        }
        for news in self.copies.take_news() {
            let (KeptNews::Lost(hash) | KeptNews::Pulled(hash)) = news;
            let number = blob_number(hash.as_bytes());
            self.pulling.remove(&number);
            match news {
                KeptNews::Lost(_) => drop(self.lost.insert(number)),
                KeptNews::Pulled(_) => assert!(self.spool.contains(&number)),
            }
            self.news.push(news);
        }
    }

    fn begin(&mut self, node: usize, blob: usize, wrong_tries: u32) {
        let fetcher = &mut self.nodes[node];
        fetcher.fetches_begun += 1;
        fetcher.pins.remove(&blob);
        let number = fetcher.fetches_begun;
        fetcher.fetches.insert(number, Fetch { blob, wrong_tries, ..Fetch::default() });
        self.ask(node, number);
    }

    fn ask(&mut self, node: usize, fetch: u64) {
        let Fetch { blob: number, wrong_tries, received, .. } = self.nodes[node].fetches[&fetch];
        let (hash, size, early, in_spool) = (blob(number), self.sizes[number], false, false);
        let want = Want { fetch, hash, size, wrong_tries, early, received, in_spool };
        self.nodes[node].report(PeerEvent::Wanted(want));
    }

    fn converse(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        if node.is_frozen || (node.exchange.is_none() && self.now < node.back_at) {
            if self.now > node.last_heard + AGENT_TIMEOUT {
                self.copies.on_node_lost(&number.to_string());
            }
            return;
        }
        node.last_heard = self.now;
        let Some(exchange) = node.exchange else { return self.connect(number) };
        // Either direction may lag.
        while let Some(mut event) = node.reports.pop_front_if(|_| self.random.u8(..8) > 0) {
            if let PeerEvent::Wanted(want) = &mut event {
                want.in_spool = self.spool.contains(&blob_number(want.hash.as_bytes()));
            }
            self.copies.on_event(exchange, event);
        }
        while let Some(orders) = node.orders.pop_front_if(|_| self.random.u8(..8) > 0) {
            node.obey(orders);
        }
        if self.now.subsec_millis() == 0 {
            for (&fetch, &Fetch { received, .. }) in &node.fetches {
                node.reports.push_back(PeerEvent::Progress { fetch, received });
            }
        }
    }

    fn connect(&mut self, number: usize) {
        self.exchanges += 1;
        let (node, exchange) = (&mut self.nodes[number], ExchangeId(self.exchanges));
        let contact = Contact {
            name: number.to_string(),
            key: Some(PublicKey([number as u8; 65])),
            address: Some(([192, 0, 2, number as u8], 1).into()),
            on_loopback: false,
        };
        node.exchange = Some(exchange);
        self.copies.on_opened(exchange, contact);
        let pinned = node.pins.iter().copied().map(blob).collect();
        let unpinned = node.cache.keys().filter(|it| !node.pins.contains(it)).copied().map(blob);
        let unpinned = unpinned.collect();
        node.report(PeerEvent::Cached { pinned, unpinned, last: true });
        for fetch in Vec::from_iter(node.fetches.keys().copied()) {
            self.ask(number, fetch);
        }
    }

    fn move_bytes(&mut self) {
        let awake = || self.nodes.iter().enumerate().filter(|(_, node)| !node.is_frozen);
        let fetches = awake().flat_map(|(at, node)| node.fetches.keys().map(move |it| (at, *it)));
        let (fetches, mut sharing) = (fetches.collect::<Vec<_>>(), BTreeMap::<String, u64>::new());
        for (node, fetch) in &fetches {
            let source = &self.nodes[*node].fetches[fetch].source;
            let is_active = source.kind() != SourceKind::Unspecified;
            *sharing.entry(source.name.clone()).or_default() += u64::from(is_active);
        }
        let tickets = awake().flat_map(|(at, node)| node.tickets.keys().map(move |it| (at, *it)));
        for (node, ticket) in tickets.collect::<Vec<_>>() {
            self.serve(node, ticket);
        }
        // Last first, so that bytes take a tick for each node that they pass through.
        for (node, fetch) in fetches.into_iter().rev() {
            let sharing = sharing[&self.nodes[node].fetches[&fetch].source.name];
            self.receive(node, fetch, sharing);
        }
    }

    /// A source says what it lacks, and a blob for the spool gets there in a moment.
    fn serve(&mut self, node: usize, ticket: u64) {
        let number = blob_number(&self.nodes[node].tickets[&ticket].hash);
        let Some((length, is_right)) = self.nodes[node].has(number, self.sizes[number]) else {
            return self.nodes[node].report_gone(number);
        };
        let target = self.copies.relay(TicketId(ticket)).map(|(_, target)| target);
        let is_pull = matches!(target, Some(RelayTarget::Spool { .. }));
        if is_pull && length == self.sizes[number] && self.random.u8(..4) == 0 {
            self.spool.extend(is_right.then_some(number));
            let end = if is_right { PullEnd::Whole } else { PullEnd::Wrong };
            self.copies.on_pull_ended(TicketId(ticket), end);
        }
    }

    fn receive(&mut self, node: usize, number: u64, sharing: u64) {
        let fetch = &self.nodes[node].fetches[&number];
        let (wanted, size, kind) = (fetch.blob, self.sizes[fetch.blob], fetch.source.kind());
        let (length, is_right, speed) = match kind {
            SourceKind::Unspecified => return,
            SourceKind::Coordinator => (size, true, 10 * MEGABYTE),
            SourceKind::Lost => {
                return drop(self.nodes[node].end(number, FetchOutcome::Unspecified));
            }
            SourceKind::Peer | SourceKind::Relay => match self.offer(node, number) {
                Some(offer) => offer,
                None => return,
            },
        };
        let receiver = &mut self.nodes[node];
        let fetch = receiver.fetches.get_mut(&number).unwrap();
        let bytes = (speed / sharing).min(receiver.bytes_per_tick);
        let bytes = bytes.min(length.saturating_sub(fetch.received));
        fetch.received += bytes;
        fetch.is_wrong |= bytes > 0 && !is_right;
        self.sent_from_spool += if kind == SourceKind::Coordinator { bytes } else { 0 };
        if fetch.received == size && fetch.is_wrong {
            let tries = receiver.end(number, FetchOutcome::Wrong).wrong_tries + 1;
            assert!(tries < 20, "wrong bytes are fetched again and again");
            self.begin(node, wanted, tries);
        } else if fetch.received == size {
            receiver.end(number, FetchOutcome::Whole);
            receiver.cache.insert(wanted, true);
            receiver.last_whole = self.now;
        }
    }

    /// What another node has for this fetch, whether that is right, and that node's speed.
    fn offer(&mut self, node: usize, number: u64) -> Option<(u64, bool, u64)> {
        let (receiver, fetch) = (&self.nodes[node], &self.nodes[node].fetches[&number]);
        let source = &self.nodes[fetch.source.name.parse::<usize>().unwrap()];
        let (is_direct, ticket) = (fetch.source.kind() == SourceKind::Peer, fetch.source.ticket);
        let is_walled = is_direct && (source.is_walled_in || receiver.is_walled_in);
        let Some(open) = source.tickets.get(&ticket).filter(|_| !source.is_frozen && !is_walled)
        else {
            if !is_direct && fetch.silence == 0 {
                self.copies.open_relay(&node.to_string(), TicketId(ticket), fetch.received);
            }
            let fetch = self.nodes[node].fetches.get_mut(&number).unwrap();
            fetch.silence += 1;
            if fetch.silence > if is_walled { TICKS_TO_CONNECT } else { TICKS_OF_SILENCE } {
                self.nodes[node].give_up(number, true);
            }
            return None;
        };
        assert_eq!(blob_number(&open.hash), fetch.blob, "a ticket is for another blob");
        if let Some(Receiver::Key(key)) = &open.receiver {
            assert_eq!(usize::from(key[0]), node, "a ticket is for another node");
        }
        let (length, is_right) = source.has(fetch.blob, self.sizes[fetch.blob])?;
        Some((length.min(source.stops_at.unwrap_or(length)), is_right, source.bytes_per_tick))
    }
}
