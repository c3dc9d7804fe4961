//! Knows which nodes have each blob, picks the source of every fetch, and has needed blobs pinned.
//!
//! Like the core it is a plain state machine, which the simulation runs: events go in, and
//! [`Copies::settle`] ends a turn with the orders for each node. Nothing of it is stored. That a node
//! has a blob in its cache is only a guess, which costs a round trip when it is wrong. Blobs that are
//! *kept* are pinned on their nodes, which confirms them.

mod choice;
mod fetches;
mod kept;
mod pace;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::SocketAddr,
    time::Duration,
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{pb, tls::PublicKey};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::{
    choice::MOST_SENDS,
    fetches::{RelayTarget, Want},
    kept::{KeptNews, PullEnd},
};
use self::{
    fetches::{Fetch, Transfer},
    kept::Pull,
};

/// A guess is forgotten once this many newer ones have been made, or at most twice as many.
const GENERATION: u64 = 100_000;
const LISTING_TIME: Duration = Duration::from_secs(10);

/// One `Peers.Exchange`. The driver numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TicketId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct NodeKey(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FetchKey {
    node: NodeKey,
    number: u64,
}

/// How other nodes reach and recognise a node.
#[derive(Clone, Debug)]
pub struct Contact {
    pub name: String,
    /// `None` on the local cluster.
    pub key: Option<PublicKey>,
    pub address: Option<SocketAddr>,
    pub on_loopback: bool,
}

/// What a node reports after its hello.
#[derive(Clone, Debug)]
pub enum PeerEvent {
    Cached { pinned: Vec<Hash>, unpinned: Vec<Hash>, last: bool },
    Gone(Hash),
    Wanted(Want),
    Progress { fetch: u64, received: u64 },
    Troubled { fetch: u64, ticket: TicketId, unreachable: bool },
    Ended { fetch: u64, outcome: pb::FetchOutcome },
}

#[derive(Debug, Default)]
pub struct PeerEffects {
    pub orders: BTreeMap<ExchangeId, pb::PeerOrders>,
    /// Streams to end, after their orders.
    pub closed: Vec<ExchangeId>,
    /// Kept blobs of which something is new, each with a node that has it.
    pub kept: Vec<(Hash, String)>,
}

#[derive(Default)]
pub struct Copies {
    now: Duration,
    nodes: FxHashMap<NodeKey, Node>,
    by_name: BTreeMap<String, NodeKey>,
    by_exchange: BTreeMap<ExchangeId, NodeKey>,
    blobs: FxHashMap<Hash, Blob>,
    fetches: BTreeMap<FetchKey, Fetch>,
    transfers: BTreeMap<TicketId, Transfer>,
    /// Fetches with no source.
    waiting: BTreeSet<FetchKey>,
    /// Whether any of them might get one now.
    has_changed: bool,
    /// Blobs whose pins, or whose being lost, must be looked at.
    unsettled: FxHashSet<Hash>,
    /// Blobs that nodes have pinned by themselves or for an earlier coordinator, and that nobody
    /// has kept yet.
    unclaimed: FxHashSet<Hash>,
    /// Kept blobs that are wanted in the spool.
    pulls: FxHashMap<Hash, Pull>,
    /// Nodes that have not yet said what they have, and until when each that has connected may.
    awaited: BTreeMap<String, Option<Duration>>,
    deadlines: VecDeque<(Duration, String)>,
    leaving: BTreeSet<NodeKey>,
    news: Vec<KeptNews>,
    effects: PeerEffects,
    nodes_added: u32,
    tickets_issued: u64,
    guesses_made: u64,
}

struct Node {
    contact: Contact,
    exchange: Option<ExchangeId>,
    blobs: FxHashSet<Hash>,
    sending: BTreeSet<TicketId>,
    /// While it leaves: blobs that only it had when that was last looked at.
    to_hand_on: Vec<Hash>,
    /// Nodes that it could not reach, and that could not reach it, each until when.
    unreached: BTreeMap<NodeKey, Duration>,
    unreached_by: BTreeMap<NodeKey, Duration>,
}

#[derive(Default)]
struct Blob {
    /// Known once it is wanted or kept.
    size: u64,
    in_spool: bool,
    /// The nodes that have it whole, and whether each has it pinned.
    copies: Vec<(NodeKey, bool)>,
    fetches: Vec<FetchKey>,
    keeps: u32,
    is_told_lost: bool,
    /// In bytes a second, the best from the spool or, if it is not there, from any node.
    best_rate: u64,
    /// Whether a fetch has been moved to the spool to learn that.
    had_trial: bool,
    last_guess: u64,
}

impl Blob {
    fn is_in_use(&self) -> bool {
        self.keeps > 0 || !self.fetches.is_empty()
    }

    fn is_missing(&self) -> bool {
        self.keeps > 0 && !self.in_spool && self.copies.is_empty()
    }
}

impl Copies {
    /// Starts a turn.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        while let Some((due, name)) = self.deadlines.pop_front_if(|(due, _)| *due <= now) {
            if self.awaited.get(&name) == Some(&Some(due)) {
                self.stop_awaiting(&name);
            }
        }
    }

    /// Until this node has listed its blobs or is lost, no blob counts as lost.
    pub fn expect_node(&mut self, name: String) {
        self.awaited.insert(name, None);
    }

    /// The same for a node whose session has just opened, and whose exchange should follow at once.
    pub fn expect_exchange(&mut self, name: String) {
        let due = self.now + LISTING_TIME;
        self.awaited.insert(name.clone(), Some(due));
        self.deadlines.push_back((due, name));
    }

    pub fn on_opened(&mut self, exchange: ExchangeId, contact: Contact) {
        let key = self.node_named(&contact.name);
        self.disconnect(key);
        self.leaving.remove(&key);
        self.by_exchange.insert(exchange, key);
        let node = self.node_mut(key);
        (node.contact, node.exchange) = (contact, Some(exchange));
        node.unreached.clear();
        node.unreached_by.clear();
        // It may be another process, which has pinned nothing.
        for hash in Vec::from_iter(node.blobs.iter().copied()) {
            self.note_copy(key, hash, false);
        }
        self.has_changed = true;
    }

    /// A broken stream loses no blob: the node has until its timeout to come back.
    pub fn on_closed(&mut self, exchange: ExchangeId) {
        let Some(&key) = self.by_exchange.get(&exchange) else { return };
        match self.leaving.contains(&key) {
            true => self.remove_node(key),
            false => self.disconnect(key),
        }
    }

    pub fn on_node_lost(&mut self, name: &str) {
        self.stop_awaiting(name);
        if let Some(&key) = self.by_name.get(name).filter(|key| !self.leaving.contains(key)) {
            self.remove_node(key);
        }
    }

    pub fn on_event(&mut self, exchange: ExchangeId, event: PeerEvent) {
        // A newer stream has fenced this one.
        let Some(&node) = self.by_exchange.get(&exchange) else { return };
        let key = |number| FetchKey { node, number };
        match event {
            PeerEvent::Cached { pinned, unpinned, last } => {
                pinned.into_iter().for_each(|hash| self.note_pinned_copy(node, hash));
                for hash in unpinned {
                    // An order to pin it may have crossed the list.
                    if !self.nodes[&node].blobs.contains(&hash) {
                        self.note_copy(node, hash, false);
                    }
                }
                if last {
                    self.stop_awaiting(&self.nodes[&node].contact.name.clone());
                }
            }
            PeerEvent::Gone(hash) => {
                self.forget_copy(node, hash);
                self.stop_sending(node, hash);
            }
            PeerEvent::Wanted(want) => self.on_wanted(key(want.fetch), want),
            PeerEvent::Progress { fetch, received } => self.on_progress(key(fetch), received),
            PeerEvent::Troubled { fetch, ticket, unreachable } => {
                self.on_troubled(key(fetch), ticket, unreachable);
            }
            PeerEvent::Ended { fetch, outcome } => self.end_fetch(key(fetch), outcome),
        }
    }

    /// Ends a turn. Until it `is_decided` what is needed, what nodes have pinned stays so.
    pub fn settle(&mut self, is_decided: bool) -> PeerEffects {
        if is_decided {
            self.unsettled.extend(self.unclaimed.drain());
        }
        self.hand_on();
        self.settle_pins();
        if std::mem::take(&mut self.has_changed) {
            for key in std::mem::take(&mut self.waiting) {
                self.find_source(key);
            }
            self.start_pulls();
        }
        std::mem::take(&mut self.effects)
    }

    /// Whether the next turn is due at once.
    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    /// Panics if the state contradicts itself. Tests call it between turns.
    pub fn check_invariants(&self) {
        for (key, node) in &self.nodes {
            assert!(node.sending.len() <= MOST_SENDS);
            assert!(node.exchange.is_some() || node.sending.is_empty());
            assert!(node.sending.iter().all(|ticket| self.transfers[ticket].source == *key));
            let has = |hash| self.blobs[hash].copies.iter().any(|(at, _)| at == key);
            assert!(node.blobs.iter().all(has));
        }
        for (hash, blob) in &self.blobs {
            assert!(blob.copies.iter().all(|(at, _)| self.nodes[at].blobs.contains(hash)));
            assert!(blob.fetches.iter().all(|key| self.fetches[key].hash == *hash));
        }
        for (ticket, transfer) in &self.transfers {
            assert!(self.nodes[&transfer.source].sending.contains(ticket));
            let held = match transfer.receiver {
                Some(fetch) => self.fetches[&fetch].ticket(),
                None => self.pulls[&transfer.hash].ticket,
            };
            assert_eq!(held, Some(*ticket));
        }
        for key in self.fetches.keys() {
            let above = self.upstream(*key).take(self.fetches.len() + 1);
            assert!(above.count() <= self.fetches.len(), "fetches wait for each other");
        }
    }

    fn node_named(&mut self, name: &str) -> NodeKey {
        if let Some(key) = self.by_name.get(name) {
            return *key;
        }
        self.nodes_added += 1;
        let key = NodeKey(self.nodes_added);
        let contact = Contact { name: name.into(), key: None, address: None, on_loopback: false };
        let (blobs, sending, to_hand_on, unreached, unreached_by) = Default::default();
        let node =
            Node { contact, exchange: None, blobs, sending, to_hand_on, unreached, unreached_by };
        self.nodes.insert(key, node);
        self.by_name.insert(name.into(), key);
        key
    }

    fn node_mut(&mut self, key: NodeKey) -> &mut Node {
        self.nodes.get_mut(&key).expect("a node outlasts what names it")
    }

    fn blob_mut(&mut self, hash: Hash) -> &mut Blob {
        self.blobs.get_mut(&hash).expect("a blob outlasts what names it")
    }

    /// `None` while the node is away.
    fn orders(&mut self, key: NodeKey) -> Option<&mut pb::PeerOrders> {
        Some(self.effects.orders.entry(self.nodes[&key].exchange?).or_default())
    }

    fn disconnect(&mut self, key: NodeKey) {
        let Some(exchange) = self.node_mut(key).exchange.take() else { return };
        self.by_exchange.remove(&exchange);
        self.effects.closed.push(exchange);
        for fetch in self.fetches_of(key).collect::<Vec<_>>() {
            self.end_fetch(fetch, pb::FetchOutcome::Unspecified);
        }
        for ticket in self.nodes[&key].sending.clone() {
            self.withdraw(ticket);
        }
    }

    fn remove_node(&mut self, key: NodeKey) {
        self.disconnect(key);
        for hash in Vec::from_iter(self.nodes[&key].blobs.iter().copied()) {
            self.forget_copy(key, hash);
        }
        let node = self.nodes.remove(&key).expect("a node is removed once");
        self.by_name.remove(&node.contact.name);
        self.leaving.remove(&key);
    }

    fn stop_awaiting(&mut self, name: &str) {
        if self.awaited.remove(name).is_some() && self.awaited.is_empty() {
            let kept = self.blobs.iter().filter(|(_, blob)| blob.keeps > 0);
            self.unsettled.extend(kept.map(|(hash, _)| *hash));
            self.has_changed = true;
        }
    }

    fn note_copy(&mut self, node: NodeKey, hash: Hash, is_pinned: bool) {
        self.guesses_made += 1;
        if self.guesses_made.is_multiple_of(GENERATION) {
            self.forget_old_guesses();
        }
        let is_new = self.node_mut(node).blobs.insert(hash);
        let blob = self.blobs.entry(hash).or_default();
        if !is_new {
            blob.copies.retain(|(at, _)| *at != node);
        }
        blob.copies.push((node, is_pinned));
        (blob.last_guess, blob.is_told_lost) = (self.guesses_made, false);
        if is_pinned || blob.keeps > 0 {
            self.unsettled.insert(hash);
        }
        self.has_changed = true;
    }

    fn forget_copy(&mut self, node: NodeKey, hash: Hash) {
        if self.node_mut(node).blobs.remove(&hash) {
            self.blob_mut(hash).copies.retain(|(at, _)| *at != node);
            self.unsettled.insert(hash);
            self.has_changed = true;
        }
    }

    fn forget_old_guesses(&mut self) {
        let Self { blobs, nodes, unsettled, unclaimed, guesses_made, .. } = self;
        let is_stale = |hash: &Hash, blob: &mut Blob| {
            let is_old = blob.last_guess + GENERATION < *guesses_made;
            is_old && !blob.is_in_use() && !unsettled.contains(hash) && !unclaimed.contains(hash)
        };
        for (hash, blob) in blobs.extract_if(is_stale) {
            for (key, _) in blob.copies {
                nodes.get_mut(&key).expect("a copy is on a node").blobs.remove(&hash);
            }
        }
    }
}

fn wire(hash: Hash) -> Bytes {
    Bytes::copy_from_slice(hash.as_bytes())
}
