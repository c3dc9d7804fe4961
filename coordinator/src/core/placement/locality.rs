//! A guess at which node has a task's input in its cache.

use cluster_proto::pb;
use rustc_hash::FxHashMap;

use crate::core::{Work, nodes::NodeId};

/// Twice this many inputs are remembered at most, in a few megabytes.
const GENERATION: usize = 100_000;

/// The node that each large input was last sent to. A wrong guess costs only a download.
#[derive(Default)]
pub struct Locality {
    recent: FxHashMap<u64, NodeId>,
    older: FxHashMap<u64, NodeId>,
}

impl Locality {
    pub fn note(&mut self, work: &Work, node: NodeId) {
        self.note_blob(largest_blob(work.files()), node);
    }

    pub fn note_blob(&mut self, hash: &[u8], node: NodeId) {
        let Some(input) = shorten(hash) else { return };
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(input, node);
    }

    pub fn home(&self, work: &Work) -> Option<NodeId> {
        self.home_of(largest_blob(work.files()))
    }

    pub fn home_of(&self, hash: &[u8]) -> Option<NodeId> {
        let input = shorten(hash)?;
        self.recent.get(&input).or_else(|| self.older.get(&input)).copied()
    }
}

/// Its hash, which is empty if there is none.
fn largest_blob(files: &[pb::File]) -> &[u8] {
    let largest = files.iter().filter_map(|file| file.content.as_ref()).max_by_key(|c| c.size);
    largest.map_or(&[], |content| &content.hash)
}

pub(super) fn shorten(hash: &[u8]) -> Option<u64> {
    hash.first_chunk().copied().map(u64::from_le_bytes)
}
