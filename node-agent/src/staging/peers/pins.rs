//! Blobs that the cache must keep, whatever its limit, because later tasks need them.

use std::time::{Duration, Instant};

use blake3::Hash;
use cluster_proto::pb::{self, peer_report::Event};

use super::{Peers, State, lock, wire};
use crate::staging::cache::Pin;

/// The coordinator pins or releases an output as soon as it has the result. This is for one whose
/// result was never sent.
pub(super) const UNCLAIMED_LASTS: Duration = Duration::from_secs(120);
/// Of the blobs that are not pinned, a new coordinator hears of this many.
const LISTED: usize = 10_000;
const HASHES_PER_PAGE: usize = 5_000;

pub(super) struct KeptPin {
    _pin: Pin,
    /// While the coordinator has said nothing of it: since when it could have.
    unclaimed: Option<Instant>,
}

impl Peers {
    /// For a task's output, whose result is about to be reported.
    pub(in crate::staging) fn keep_for_now(&self, pin: Pin) {
        let mut state = lock(&self.state);
        state
            .pins
            .entry(pin.hash)
            .or_insert(KeptPin { _pin: pin, unclaimed: Some(Instant::now()) });
    }

    pub(super) fn pin(&self, pb::PinnedBlob { hash, size }: pb::PinnedBlob) {
        let Ok(hash) = Hash::from_slice(&hash) else { return };
        match self.cache.pin_present(hash, size) {
            Some(pin) => {
                lock(&self.state).pins.insert(hash, KeptPin { _pin: pin, unclaimed: None });
            }
            None => self.report_gone(hash),
        }
    }

    pub(super) fn release(&self, hash: &[u8]) {
        if let Ok(hash) = Hash::from_slice(hash) {
            lock(&self.state).pins.remove(&hash);
        }
    }

    pub(super) fn report_gone(&self, hash: Hash) {
        let mut state = lock(&self.state);
        state.pins.remove(&hash);
        state.report(Event::Gone(wire(hash)));
    }

    pub(super) fn drop_unclaimed(&self) {
        let is_due = |since: Instant| since.elapsed() > UNCLAIMED_LASTS;
        lock(&self.state).pins.retain(|_, kept| !kept.unclaimed.is_some_and(is_due));
    }

    pub(super) fn list_blobs(&self, state: &mut State) {
        let (mut pinned, mut unpinned) = (Vec::new(), self.cache.recently_used(LISTED));
        unpinned.retain(|hash| !state.pins.contains_key(hash));
        for (hash, kept) in &mut state.pins {
            match &mut kept.unclaimed {
                // Listed as pinned, it would be released before its result had come.
                Some(since) => {
                    *since = Instant::now();
                    unpinned.push(*hash);
                }
                None => pinned.push(*hash),
            }
        }
        let page = |hashes: &[Hash]| hashes.iter().copied().map(wire).collect();
        let empty = pb::CachedBlobs::default;
        for pinned in pinned.chunks(HASHES_PER_PAGE).map(page) {
            state.report(Event::Cached(pb::CachedBlobs { pinned, ..empty() }));
        }
        for unpinned in unpinned.chunks(HASHES_PER_PAGE).map(page) {
            state.report(Event::Cached(pb::CachedBlobs { unpinned, ..empty() }));
        }
        state.report(Event::Cached(pb::CachedBlobs { last: true, ..empty() }));
    }
}
