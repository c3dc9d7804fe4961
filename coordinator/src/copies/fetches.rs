//! A node's fetch of one blob, and the tickets of the transfers that serve it.

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    limits::FETCHES_PER_NODE,
    pb::{self, FetchOutcome, SourceKind, ticket::Receiver},
};

use super::{Copies, ExchangeId, FetchKey, NodeKey, TicketId, choice::Choice, pace::Pace, wire};

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub fetch: u64,
    pub hash: Hash,
    pub size: u64,
    pub wrong_tries: u32,
    /// The node is reading it from the coordinator already.
    pub early: bool,
    pub received: u64,
    pub in_spool: bool,
}

pub(super) struct Fetch {
    pub hash: Hash,
    pub source: Source,
    pub wrong_tries: u32,
    pub received: u64,
    pub pace: Pace,
    /// Nodes that have failed it.
    pub passed: Vec<NodeKey>,
    /// How many of those were to blame.
    pub failures: u32,
    pub origin: Origin,
    /// How many unfinished fetches its bytes passed through, when it got its source.
    pub depth: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    None,
    Spool,
    Node(TicketId),
}

/// Whose fault it would be if the bytes were wrong.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Nobody,
    Copy(NodeKey),
    Unclear,
}

pub(super) struct Transfer {
    pub hash: Hash,
    pub source: NodeKey,
    /// The source's own fetch, until that is whole.
    pub behind: Option<FetchKey>,
    /// `None` for the spool.
    pub receiver: Option<FetchKey>,
    pub is_relayed: bool,
}

/// Where the bytes of `Blobs.Relay` go.
#[derive(Debug)]
pub enum RelayTarget {
    Node(String),
    Spool { hash: Hash, size: u64 },
}

impl Fetch {
    pub fn ticket(&self) -> Option<TicketId> {
        if let Source::Node(ticket) = self.source { Some(ticket) } else { None }
    }
}

impl Copies {
    /// The receiver is ready, so the source may start. False unless the ticket is for this node.
    pub fn open_relay(&mut self, name: &str, ticket: TicketId, offset: u64) -> bool {
        let node = self.by_name.get(name).copied();
        let is_for_it = self.transfers.get(&ticket).is_some_and(|transfer| {
            transfer.is_relayed && transfer.receiver.is_some_and(|fetch| Some(fetch.node) == node)
        });
        if is_for_it {
            self.send_ticket(ticket, Receiver::RelayFrom(offset));
        }
        is_for_it
    }

    /// The two ends of a ticket for a relay, of which the first is the name of its source.
    pub fn relay(&self, ticket: TicketId) -> Option<(&str, RelayTarget)> {
        let transfer = self.transfers.get(&ticket).filter(|transfer| transfer.is_relayed)?;
        let name = |node| &self.nodes[&node].contact.name;
        let (hash, size) = (transfer.hash, self.blobs[&transfer.hash].size);
        let to_node = transfer.receiver.map(|fetch| RelayTarget::Node(name(fetch.node).clone()));
        Some((name(transfer.source), to_node.unwrap_or(RelayTarget::Spool { hash, size })))
    }

    /// The name of the node at the other end.
    pub fn name_of(&self, exchange: ExchangeId) -> Option<&str> {
        Some(&self.nodes[self.by_exchange.get(&exchange)?].contact.name)
    }

    /// Sends a node that may not have the blob to `Blobs.Download`, which tells it why.
    pub fn refuse(&mut self, exchange: ExchangeId, fetch: u64) {
        let kind = SourceKind::Coordinator.into();
        let source = pb::FetchSource { fetch, kind, ..Default::default() };
        self.effects.orders.entry(exchange).or_default().sources.push(source);
    }

    pub(super) fn on_wanted(&mut self, key: FetchKey, want: Want) {
        let Want { hash, size, wrong_tries, early, received, in_spool, .. } = want;
        self.end_fetch(key, FetchOutcome::Unspecified);
        if self.fetches_of(key.node).count() >= FETCHES_PER_NODE {
            return self.disconnect(key.node);
        }
        self.forget_copy(key.node, hash);
        let blob = self.blobs.entry(hash).or_default();
        if blob.fetches.is_empty() {
            (blob.best_rate, blob.had_trial) = (0, false);
        }
        if blob.keeps == 0 {
            blob.size = size;
        }
        blob.in_spool = in_spool;
        blob.fetches.push(key);
        let fetch = Fetch {
            hash,
            source: if early { Source::Spool } else { Source::None },
            wrong_tries,
            received,
            pace: Pace::new(self.now, received),
            passed: Vec::new(),
            failures: 0,
            origin: if early || received > 0 { Origin::Unclear } else { Origin::Nobody },
            depth: 0,
        };
        self.fetches.insert(key, fetch);
        if !early {
            self.waiting.insert(key);
        }
        self.has_changed = true;
    }

    pub(super) fn on_troubled(&mut self, key: FetchKey, ticket: TicketId, unreachable: bool) {
        // It may have been given another source meanwhile.
        if self.fetches.get(&key).and_then(Fetch::ticket) != Some(ticket) {
            return;
        }
        let &Transfer { source, is_relayed, .. } = &self.transfers[&ticket];
        if unreachable && !is_relayed {
            self.note_unreachable(key.node, source);
        }
        self.pass_over(key, ticket);
    }

    pub(super) fn pass_over(&mut self, key: FetchKey, ticket: TicketId) {
        let source = self.transfers[&ticket].source;
        let fetch = self.fetch_mut(key);
        fetch.failures += 1;
        fetch.passed.retain(|node| *node != source);
        fetch.passed.push(source);
        self.withdraw(ticket);
    }

    pub(super) fn end_fetch(&mut self, key: FetchKey, outcome: FetchOutcome) {
        let Some(&Fetch { hash, origin, source, .. }) = self.fetches.get(&key) else { return };
        if let Source::Node(ticket) = source {
            self.withdraw(ticket);
        }
        self.fetches.remove(&key);
        self.waiting.remove(&key);
        self.blob_mut(hash).fetches.retain(|fetch| *fetch != key);
        self.unsettled.insert(hash);
        self.has_changed = true;
        for ticket in self.nodes[&key.node].sending.clone() {
            let transfer = self.transfers.get_mut(&ticket).expect("it is being sent");
            let was_behind = transfer.behind.take_if(|behind| *behind == key).is_some();
            if was_behind && outcome != FetchOutcome::Whole {
                self.withdraw(ticket);
            }
        }
        match (outcome, origin) {
            (FetchOutcome::Whole, _) => self.note_copy(key.node, hash, false),
            (FetchOutcome::Wrong, Origin::Copy(node)) => self.distrust(node, hash),
            _ => {}
        }
    }

    /// The node's copy has proved wrong. The node may have been lost since.
    pub(super) fn distrust(&mut self, node: NodeKey, hash: Hash) {
        if self.nodes.contains_key(&node) {
            self.forget_copy(node, hash);
            self.stop_sending(node, hash);
            self.orders(node).into_iter().for_each(|orders| orders.release.push(wire(hash)));
        }
    }

    pub(super) fn stop_sending(&mut self, node: NodeKey, hash: Hash) {
        for ticket in self.nodes[&node].sending.clone() {
            let transfer = &self.transfers[&ticket];
            if transfer.hash != hash {
                continue;
            }
            if let Some(receiver) = transfer.receiver {
                let passed = &mut self.fetch_mut(receiver).passed;
                passed.retain(|other| *other != node);
                passed.push(node);
            }
            self.withdraw(ticket);
        }
    }

    /// Ends a transfer at both ends, and leaves its receiver waiting.
    pub(super) fn withdraw(&mut self, ticket: TicketId) {
        let transfer = self.transfers.remove(&ticket).expect("a ticket is withdrawn once");
        self.node_mut(transfer.source).sending.remove(&ticket);
        self.orders(transfer.source).into_iter().for_each(|orders| orders.withdrawn.push(ticket.0));
        match transfer.receiver {
            Some(key) => {
                self.fetch_mut(key).source = Source::None;
                self.waiting.insert(key);
                self.tell_source(key, SourceKind::Unspecified, pb::FetchSource::default());
            }
            None => self.pulls.get_mut(&transfer.hash).expect("it is being pulled").ticket = None,
        }
        self.has_changed = true;
    }

    /// For a fetch that has no source.
    pub(super) fn find_source(&mut self, key: FetchKey) {
        match self.choose(key) {
            Choice::Wait => drop(self.waiting.insert(key)),
            Choice::Lost => self.tell_source(key, SourceKind::Lost, pb::FetchSource::default()),
            Choice::Spool => self.use_spool(key),
            Choice::Node(candidate) => {
                let (source, behind, is_relayed) =
                    (candidate.node, candidate.behind, candidate.is_relayed);
                let (hash, receiver) = (self.fetches[&key].hash, Some(key));
                let ticket = self.issue(Transfer { hash, source, behind, receiver, is_relayed });
                let origin = if behind.is_some() { Origin::Unclear } else { Origin::Copy(source) };
                self.start(key, Source::Node(ticket), origin, candidate.depth);
                self.tell_both(key, ticket);
            }
        }
    }

    pub(super) fn use_spool(&mut self, key: FetchKey) {
        self.waiting.remove(&key);
        self.start(key, Source::Spool, Origin::Unclear, 0);
        self.tell_source(key, SourceKind::Coordinator, pb::FetchSource::default());
    }

    pub(super) fn issue(&mut self, transfer: Transfer) -> TicketId {
        self.tickets_issued += 1;
        let ticket = TicketId(self.tickets_issued);
        self.node_mut(transfer.source).sending.insert(ticket);
        self.transfers.insert(ticket, transfer);
        ticket
    }

    pub(super) fn send_ticket(&mut self, ticket: TicketId, receiver: Receiver) {
        let &Transfer { hash, source, .. } = &self.transfers[&ticket];
        let (number, size, receiver) = (ticket.0, self.blobs[&hash].size, Some(receiver));
        let orders = self.orders(source).expect("a source is connected");
        orders.tickets.push(pb::Ticket { number, hash: wire(hash), size, receiver });
    }

    pub(super) fn fetches_of(&self, node: NodeKey) -> impl Iterator<Item = FetchKey> {
        let all = FetchKey { node, number: 0 }..=FetchKey { node, number: u64::MAX };
        self.fetches.range(all).map(|(key, _)| *key)
    }

    /// The unfinished fetches that this one's bytes pass through, nearest first.
    pub(super) fn upstream(&self, key: FetchKey) -> impl Iterator<Item = FetchKey> {
        let above = |key: &FetchKey| self.transfers[&self.fetches[key].ticket()?].behind;
        std::iter::successors(above(&key), above)
    }

    pub(super) fn fetch_mut(&mut self, key: FetchKey) -> &mut Fetch {
        self.fetches.get_mut(&key).expect("a fetch outlasts what names it")
    }

    fn start(&mut self, key: FetchKey, source: Source, origin: Origin, depth: u32) {
        let now = self.now;
        let fetch = self.fetch_mut(key);
        let is_first = [Origin::Nobody, origin].contains(&fetch.origin);
        fetch.origin = if is_first { origin } else { Origin::Unclear };
        (fetch.source, fetch.depth, fetch.pace) = (source, depth, Pace::new(now, fetch.received));
    }

    fn tell_both(&mut self, key: FetchKey, ticket: TicketId) {
        let transfer = &self.transfers[&ticket];
        let [from, to] = [transfer.source, key.node].map(|node| &self.nodes[&node].contact);
        let source =
            pb::FetchSource { ticket: ticket.0, name: from.name.clone(), ..Default::default() };
        let direct = from.address.zip(from.key).zip(to.key).filter(|_| !transfer.is_relayed);
        let Some(((address, source_key), receiver_key)) = direct else {
            return self.tell_source(key, SourceKind::Relay, source);
        };
        self.send_ticket(ticket, Receiver::Key(Bytes::copy_from_slice(&receiver_key.0)));
        let (address, source_key) = (address.to_string(), Bytes::copy_from_slice(&source_key.0));
        let source = pb::FetchSource { address, key: source_key, ..source };
        self.tell_source(key, SourceKind::Peer, source);
    }

    fn tell_source(&mut self, key: FetchKey, kind: SourceKind, source: pb::FetchSource) {
        if let Some(orders) = self.orders(key.node) {
            orders.sources.retain(|earlier| earlier.fetch != key.number);
            orders.sources.push(pb::FetchSource { fetch: key.number, kind: kind.into(), ..source });
        }
    }
}
