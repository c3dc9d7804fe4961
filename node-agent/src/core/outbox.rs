//! Results that the coordinator has not yet acknowledged.

use std::{collections::BTreeMap, time::Duration};

use cluster_proto::{ids::AttemptId, limits, pb};
use prost::Message;
use rustc_hash::FxHashMap;

use super::micros;

/// Past either bound no task starts, so only those already started can add to it.
const MOST_RESULTS: usize = 2 * limits::BACKLOG as usize;
const MOST_BYTES: usize = 16 * limits::BATCH_BYTES;

#[derive(Default)]
pub struct Outbox {
    /// By position, which grows in the order of ending.
    entries: BTreeMap<u64, Entry>,
    positions: FxHashMap<AttemptId, u64>,
    next_position: u64,
    /// Entries from this position on have not been sent on this connection.
    first_unsent: u64,
    bytes: usize,
    unsent: usize,
    unsent_bytes: usize,
}

struct Entry {
    attempt: AttemptId,
    result: Box<pb::TaskResult>,
    ended_at: Duration,
    bytes: usize,
}

impl Outbox {
    pub fn push(&mut self, attempt: AttemptId, result: pb::TaskResult, now: Duration) {
        let bytes = result.encoded_len();
        let entry = Entry { attempt, result: Box::new(result), ended_at: now, bytes };
        self.entries.insert(self.next_position, entry);
        self.positions.insert(attempt, self.next_position);
        self.next_position += 1;
        self.bytes += bytes;
        self.unsent += 1;
        self.unsent_bytes += bytes;
    }

    pub fn remove(&mut self, attempt: AttemptId) {
        let Some(position) = self.positions.remove(&attempt) else { return };
        let entry = self.entries.remove(&position).expect("every position has an entry");
        self.bytes -= entry.bytes;
        if position >= self.first_unsent {
            self.unsent -= 1;
            self.unsent_bytes -= entry.bytes;
        }
    }

    /// The oldest unsent results, up to one batch.
    pub fn next_batch(&mut self, now: Duration) -> Vec<pb::Finished> {
        let (mut batch, mut bytes) = (Vec::with_capacity(self.unsent), 0);
        for (position, entry) in self.entries.range(self.first_unsent..) {
            if bytes >= limits::BATCH_BYTES {
                break;
            }
            bytes += entry.bytes;
            self.first_unsent = position + 1;
            batch.push(pb::Finished {
                attempt: Some(entry.attempt.into()),
                result: Some((*entry.result).clone()),
                age_micros: micros(now.saturating_sub(entry.ended_at)),
            });
        }
        self.unsent -= batch.len();
        self.unsent_bytes -= bytes;
        batch
    }

    pub fn send_again(&mut self) {
        (self.first_unsent, self.unsent, self.unsent_bytes) = (0, self.entries.len(), self.bytes);
    }

    pub fn unsent(&self) -> usize {
        self.unsent
    }

    pub fn has_full_batch(&self) -> bool {
        self.unsent_bytes >= limits::BATCH_BYTES
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.entries.values().map(|entry| entry.attempt)
    }

    pub fn contains(&self, attempt: AttemptId) -> bool {
        self.positions.contains_key(&attempt)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MOST_RESULTS || self.bytes >= MOST_BYTES
    }
}
