//! Which source a fetch should have.
//!
//! A node passes on a blob while it is still receiving it, so those that want one at once form a
//! chain, and all have it in little more than the time of one copy. A long chain branches.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Copies, FetchKey, NodeKey,
    fetches::{Fetch, Source},
};

/// The transfers from one node at once.
pub const MOST_SENDS: usize = 4;
/// The same from the spool, of one blob that busy nodes could send too.
const MOST_SENDS_FROM_THE_SPOOL: usize = 2;
/// Each node of a chain adds a delay, and each branch halves the speed.
const LONGEST_CHAIN: u32 = 8;
/// After this many failed sources, or wrong copies, a fetch takes the spool's copy if there is one.
pub(super) const MOST_FAILURES: u32 = 2;
/// A node that could not reach this many others, or be reached by them, is behind a firewall.
const UNREACHED_NODES: usize = 2;
const UNREACHABLE_LASTS: Duration = Duration::from_secs(300);

pub(super) enum Choice {
    Spool,
    Node(Candidate),
    Wait,
    Lost,
}

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub node: NodeKey,
    /// Its own fetch, if it is still receiving the blob.
    pub behind: Option<FetchKey>,
    pub depth: u32,
    pub is_relayed: bool,
}

impl Copies {
    pub(super) fn choose(&self, key: FetchKey) -> Choice {
        let fetch = &self.fetches[&key];
        let blob = &self.blobs[&fetch.hash];
        if blob.in_spool && fetch.failures.max(fetch.wrong_tries) >= MOST_FAILURES {
            return Choice::Spool;
        }
        let rank = |candidate: &Candidate| {
            let Candidate { node, depth, is_relayed, .. } = *candidate;
            let sends = self.nodes[&node].sending.len();
            // Of those that have failed it, the one that did so longest ago.
            let failed = fetch.passed.iter().position(|passed| *passed == node);
            (failed, is_relayed, sends >= MOST_SENDS, depth > LONGEST_CHAIN, sends, depth, node)
        };
        let beats_the_spool = |candidate: &Candidate| {
            !candidate.is_relayed && !fetch.passed.contains(&candidate.node)
        };
        let candidates = self.candidates(key, fetch);
        let best = candidates.filter(|one| !blob.in_spool || beats_the_spool(one)).min_by_key(rank);
        let from_spool =
            blob.fetches.iter().filter(|key| self.fetches[key].source == Source::Spool);
        match best {
            Some(best) if self.nodes[&best.node].sending.len() < MOST_SENDS => Choice::Node(best),
            Some(_) if blob.in_spool && from_spool.count() < MOST_SENDS_FROM_THE_SPOOL => {
                Choice::Spool
            }
            Some(_) => Choice::Wait,
            None if blob.in_spool => Choice::Spool,
            None if blob.copies.is_empty() && self.awaited.is_empty() => Choice::Lost,
            None => Choice::Wait,
        }
    }

    /// Whether a node that has not failed the fetch has the blob too, and could send it now.
    pub(super) fn has_other_source(&self, key: FetchKey, present: NodeKey) -> bool {
        let fetch = &self.fetches[&key];
        self.candidates(key, fetch).any(|Candidate { node, behind, .. }| {
            let is_free = self.nodes[&node].sending.len() < MOST_SENDS;
            node != present && behind.is_none() && is_free && !fetch.passed.contains(&node)
        })
    }

    pub(super) fn note_unreachable(&mut self, receiver: NodeKey, source: NodeKey) {
        let now = self.now;
        let note = |nodes: &mut BTreeMap<NodeKey, Duration>, node| {
            nodes.retain(|_, until| *until > now);
            nodes.insert(node, now + UNREACHABLE_LASTS);
        };
        note(&mut self.node_mut(receiver).unreached, source);
        note(&mut self.node_mut(source).unreached_by, receiver);
    }

    fn candidates(&self, key: FetchKey, fetch: &Fetch) -> impl Iterator<Item = Candidate> {
        let blob = &self.blobs[&fetch.hash];
        let whole = blob.copies.iter().map(|(node, _)| (*node, None, 1));
        let feeds_others = !self.nodes[&key.node].sending.is_empty();
        // Bytes that are still arriving are not verified, so a fetch that went wrong avoids them.
        let is_usable = move |other: &&FetchKey| {
            fetch.wrong_tries == 0
                && self.fetches[other].source != Source::None
                && !(feeds_others && self.upstream(**other).any(|above| above == key))
        };
        let arriving = blob.fetches.iter().filter(is_usable);
        let arriving = arriving.map(|at| (at.node, Some(*at), self.fetches[at].depth + 1));
        let is_there =
            move |node: NodeKey| node != key.node && self.nodes[&node].exchange.is_some();
        let all = whole.chain(arriving).filter(move |(node, ..)| is_there(*node));
        all.map(move |(node, behind, depth)| Candidate {
            node,
            behind,
            depth,
            is_relayed: !self.can_reach(key.node, node),
        })
        .filter(|candidate| candidate.behind.is_none() || !candidate.is_relayed)
    }

    fn can_reach(&self, receiver: NodeKey, source_key: NodeKey) -> bool {
        let (receiver, source) = (&self.nodes[&receiver], &self.nodes[&source_key]);
        let is_current = |until: &&Duration| **until > self.now;
        let is_walled_in = |nodes: &BTreeMap<NodeKey, Duration>| {
            nodes.values().filter(is_current).count() >= UNREACHED_NODES
        };
        let address = source.contact.address;
        address.is_some_and(|at| !at.ip().is_loopback() || receiver.contact.on_loopback)
            && source.contact.key.and(receiver.contact.key).is_some()
            && receiver.unreached.get(&source_key).filter(is_current).is_none()
            && !is_walled_in(&receiver.unreached)
            && !is_walled_in(&source.unreached_by)
    }
}
