//! Blobs that stay on nodes for later tasks: their pins, their loss, and their way to the spool.

use std::time::Duration;

use blake3::Hash;
use cluster_proto::pb::{self, ticket::Receiver};

use super::{Copies, MOST_SENDS, NodeKey, TicketId, fetches::Transfer, wire};

/// Where a blob with more copies is does not matter to placement.
const FEW_COPIES: usize = 3;
/// More than a node sends, so that a few that cannot be stored hold up no other.
const HANDED_ON_AT_ONCE: usize = 16 * MOST_SENDS;
/// A pull that found no room is tried again well within this.
const LACK_OF_ROOM_LASTS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeptNews {
    /// Its last copy is gone.
    Lost(Hash),
    /// It was asked for in the spool, and is whole there.
    Pulled(Hash),
}

#[derive(Default)]
pub(super) struct Pull {
    pub ticket: Option<TicketId>,
    /// Otherwise it only saves the blob from a node that leaves.
    is_asked_for: bool,
    last_source: Option<NodeKey>,
    lacks_room_until: Duration,
}

/// How a transfer to the spool ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullEnd {
    Whole,
    Wrong,
    Broken,
    NoRoom,
}

impl Copies {
    /// A task has left the blob on this node, which has pinned it for a short while.
    pub fn on_made(&mut self, name: &str, hash: Hash, size: u64) {
        let node = self.node_named(name);
        match self.orders(node) {
            Some(orders) => {
                orders.pin.push(pb::PinnedBlob { hash: wire(hash), size });
                self.note_pinned_copy(node, hash);
            }
            None => self.note_copy(node, hash, false),
        }
    }

    pub(super) fn note_pinned_copy(&mut self, node: NodeKey, hash: Hash) {
        self.note_copy(node, hash, true);
        if self.kept_size(hash).is_none() {
            self.unclaimed.insert(hash);
        }
    }

    /// Has every copy pinned, until `release` has been called as often.
    pub fn keep(&mut self, hash: Hash, size: u64, in_spool: bool) {
        let blob = self.blobs.entry(hash).or_default();
        (blob.size, blob.in_spool, blob.is_told_lost) = (size, in_spool, false);
        blob.keeps += 1;
        self.unclaimed.remove(&hash);
        self.unsettled.insert(hash);
    }

    pub fn release(&mut self, hash: Hash) {
        let last_guess = self.guesses_made;
        let blob = self.blob_mut(hash);
        blob.keeps = blob.keeps.checked_sub(1).expect("a blob is released as often as it is kept");
        blob.last_guess = last_guess;
        if blob.keeps == 0 {
            self.end_pull(hash);
            self.unsettled.insert(hash);
        }
    }

    pub fn has_exchange(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|node| self.nodes[node].exchange.is_some())
    }

    /// Its size, if it is kept.
    pub fn kept_size(&self, hash: Hash) -> Option<u64> {
        self.blobs.get(&hash).filter(|blob| blob.keeps > 0).map(|blob| blob.size)
    }

    /// Whether some node is thought to have the blob, or has yet to say.
    pub fn may_have(&self, hash: Hash) -> bool {
        !self.awaited.is_empty() || self.blobs.get(&hash).is_some_and(|it| !it.copies.is_empty())
    }

    /// For a blob that is kept.
    pub fn pull(&mut self, hash: Hash, in_spool: bool) {
        let blob = self.blob_mut(hash);
        assert!(blob.keeps > 0, "only a kept blob is pulled");
        blob.in_spool = in_spool;
        if in_spool {
            return self.news.push(KeptNews::Pulled(hash));
        }
        self.pulls.entry(hash).or_default().is_asked_for = true;
        self.unsettled.insert(hash);
        self.has_changed = true;
    }

    pub fn on_pull_ended(&mut self, ticket: TicketId, end: PullEnd) {
        // The blob may have been released meanwhile, or its source lost.
        let Some(&Transfer { hash, source, .. }) = self.transfers.get(&ticket) else { return };
        match end {
            PullEnd::Whole => self.on_stored(hash),
            PullEnd::Wrong => self.distrust(source, hash),
            PullEnd::Broken => self.withdraw(ticket),
            PullEnd::NoRoom => {
                let pull = self.pulls.get_mut(&hash).expect("it is being pulled");
                pull.lacks_room_until = self.now + LACK_OF_ROOM_LASTS;
                self.withdraw(ticket);
            }
        }
    }

    /// A kept blob is whole in the spool, by an upload or by a pull whose ticket may have ended.
    pub fn on_stored(&mut self, hash: Hash) {
        if self.pulls.get(&hash).is_some_and(|pull| pull.is_asked_for) {
            self.news.push(KeptNews::Pulled(hash));
        }
        self.end_pull(hash);
        self.blob_mut(hash).in_spool = true;
        self.has_changed = true;
    }

    /// Whether the coordinator's disk keeps this blob from being pulled.
    pub fn lacks_room_for(&self, hash: Hash) -> bool {
        self.pulls.get(&hash).is_some_and(|pull| pull.lacks_room_until > self.now)
    }

    /// The node has said goodbye. It stays here until it has handed on what only it keeps.
    pub fn on_leaving(&mut self, name: &str) {
        let node = self.by_name.get(name).filter(|node| self.nodes[node].exchange.is_some());
        self.leaving.extend(node);
    }

    pub fn take_news(&mut self) -> Vec<KeptNews> {
        let mut news = std::mem::take(&mut self.news);
        news.retain(|news| match *news {
            KeptNews::Lost(hash) => self.confirm_loss(hash),
            KeptNews::Pulled(_) => true,
        });
        news
    }

    /// Since it was missed, the blob may have been released, made again or stored, or a node may
    /// have come that has yet to list its blobs. Then its loss is still to be told, if it is lost.
    fn confirm_loss(&mut self, hash: Hash) -> bool {
        let Some(blob) = self.blobs.get_mut(&hash) else { return false };
        let is_lost = blob.is_missing() && self.awaited.is_empty();
        blob.is_told_lost = is_lost;
        if is_lost {
            self.end_pull(hash);
        }
        is_lost
    }

    pub(super) fn settle_pins(&mut self) {
        for hash in std::mem::take(&mut self.unsettled) {
            let Some(blob) = self.blobs.get_mut(&hash) else { continue };
            let is_kept = blob.keeps > 0;
            let is_on_few = blob.copies.len() <= FEW_COPIES;
            let is_unclaimed = self.unclaimed.contains(&hash);
            for (key, is_pinned) in &mut blob.copies {
                let node = &self.nodes[key];
                if is_kept && is_on_few {
                    self.effects.kept.push((hash, node.contact.name.clone()));
                }
                if *is_pinned == is_kept || is_unclaimed {
                    continue;
                }
                // It says what it has pinned when it comes back.
                let Some(exchange) = node.exchange else { continue };
                let orders = self.effects.orders.entry(exchange).or_default();
                *is_pinned = is_kept;
                if is_kept {
                    orders.pin.push(pb::PinnedBlob { hash: wire(hash), size: blob.size });
                } else {
                    orders.release.push(wire(hash));
                }
            }
            if !blob.copies.is_empty() {
                continue;
            }
            if !blob.is_in_use() {
                self.blobs.remove(&hash);
            } else if blob.is_missing() && !blob.is_told_lost && self.awaited.is_empty() {
                blob.is_told_lost = true;
                self.news.push(KeptNews::Lost(hash));
            }
        }
    }

    /// A turn looks at only a few of a node's blobs, and at all again only once those are through.
    pub(super) fn hand_on(&mut self) {
        for key in self.leaving.clone() {
            let mut due = std::mem::take(&mut self.node_mut(key).to_hand_on);
            let mut next = Vec::new();
            while next.len() < HANDED_ON_AT_ONCE
                && let Some(hash) = due.pop()
            {
                next.extend(self.is_at_risk(key, &hash).then_some(hash));
            }
            if next.is_empty() {
                let all = self.nodes[&key].blobs.iter().copied();
                due.extend(all.filter(|hash| self.is_at_risk(key, hash)));
                next = due.split_off(due.len().saturating_sub(HANDED_ON_AT_ONCE));
            }
            let may_be_needed =
                || self.unclaimed.iter().any(|hash| self.nodes[&key].blobs.contains(hash));
            if next.is_empty() && !may_be_needed() {
                self.remove_node(key);
                continue;
            }
            for hash in &next {
                self.has_changed |= !self.pulls.contains_key(hash);
                self.pulls.entry(*hash).or_default();
            }
            due.append(&mut next);
            self.node_mut(key).to_hand_on = due;
        }
    }

    /// Whether a blob that is needed would go with this node.
    fn is_at_risk(&self, key: NodeKey, hash: &Hash) -> bool {
        let stays = |(node, _): &(NodeKey, bool)| {
            !self.leaving.contains(node) && self.nodes[node].exchange.is_some()
        };
        let blob = self.nodes[&key].blobs.contains(hash).then(|| &self.blobs[hash]);
        blob.is_some_and(|blob| blob.keeps > 0 && !blob.in_spool && !blob.copies.iter().any(stays))
    }

    pub(super) fn start_pulls(&mut self) {
        let idle = self.pulls.iter().filter(|(_, pull)| pull.ticket.is_none());
        for (hash, last) in Vec::from_iter(idle.map(|(hash, pull)| (*hash, pull.last_source))) {
            let holders = self.blobs[&hash].copies.iter().map(|(key, _)| (*key, &self.nodes[key]));
            let free = holders
                .filter(|(_, node)| node.exchange.is_some() && node.sending.len() < MOST_SENDS);
            let best = free.min_by_key(|(key, node)| (Some(*key) == last, node.sending.len()));
            let Some((source, _)) = best else { continue };
            let transfer =
                Transfer { hash, source, behind: None, receiver: None, is_relayed: true };
            let ticket = self.issue(transfer);
            self.send_ticket(ticket, Receiver::RelayFrom(0));
            let pull = self.pulls.get_mut(&hash).expect("it was just listed");
            (pull.ticket, pull.last_source) = (Some(ticket), Some(source));
        }
    }

    fn end_pull(&mut self, hash: Hash) {
        if let Some(ticket) = self.pulls.get(&hash).and_then(|pull| pull.ticket) {
            self.withdraw(ticket);
        }
        self.pulls.remove(&hash);
    }
}
