//! Files that stay on their nodes for later tasks, as the rest of the engine sees them.
//!
//! Nothing of this is stored: after a restart, whoever needs a blob keeps it again.

use blake3::Hash;
use cluster_proto::pb;

use super::Engine;
use crate::{
    copies::{KeptNews, PeerEffects},
    edge::{BlobName, BlobOwner},
};

impl Engine {
    /// Keeps the blob's copies, on nodes and in the spool, until `release` is called as often.
    pub fn keep(&mut self, hash: Hash, size: u64) {
        self.copies.keep(hash, size, self.ledger.is_whole(hash, size));
    }

    /// After the last, its copies on nodes are ordinary cache.
    pub fn release(&mut self, hash: Hash) {
        self.copies.release(hash);
        if self.copies.kept_size(hash).is_none() {
            self.ledger.look_again(hash);
        }
    }

    /// Whether a copy is thought to exist. Only keeping it shows for sure.
    pub fn may_have(&self, hash: Hash, size: u64) -> bool {
        self.copies.may_have(hash) || self.ledger.is_whole(hash, size)
    }

    /// Brings a blob that is kept to the spool. [`KeptNews`] tells how that ends.
    pub fn pull(&mut self, hash: Hash) {
        self.copies.pull(hash, self.is_kept_in_spool(hash));
    }

    pub fn take_kept_news(&mut self) -> Vec<KeptNews> {
        let mut news = self.copies.take_news();
        // Since then it may have been released.
        news.retain(|news| match *news {
            KeptNews::Lost(_) => true,
            KeptNews::Pulled(hash) => self.is_kept_in_spool(hash),
        });
        news
    }

    /// Notes what a task has left on its node. Whatever no run then keeps is only cache.
    pub(super) fn note_kept_outputs(&mut self, node: &str, result: &pb::TaskResult) {
        for (hash, size) in
            result.outputs.iter().filter_map(|file| Some((file.kept_blob()?, file.size())))
        {
            self.copies.on_made(node, hash, size);
            self.core.note_kept_copy(hash.as_bytes(), node);
        }
    }

    pub(super) fn settle_copies(&mut self) -> PeerEffects {
        let effects = self.copies.settle(self.runs.know_their_needs());
        for (hash, node) in &effects.kept {
            self.core.note_kept_copy(hash.as_bytes(), node);
        }
        effects
    }

    /// Such an input has no hold in the ledger.
    pub(super) fn is_kept_input(&self, BlobName { owner, hash }: BlobName) -> bool {
        let BlobOwner::Attempt(attempt) = owner else { return false };
        let inputs = self.core.work_of(attempt).map_or(&[][..], |work| work.files());
        inputs.iter().any(|file| file.kept_blob() == Some(hash))
    }

    pub(super) fn is_kept_in_spool(&self, hash: Hash) -> bool {
        self.copies.kept_size(hash).is_some_and(|size| self.ledger.is_whole(hash, size))
    }
}
