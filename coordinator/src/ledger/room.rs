//! Shares out a disk that is filling up, so that what frees it always has room.
//!
//! Blobs stop first, then new work, then results. What is left is for cancelling and removing.

use std::{cell::Cell, time::Duration};

use super::Ledger;
use crate::store::{Result, Store};

/// What each of them leaves free.
pub const ROOM_FOR_BLOBS: u64 = 8 << 20;
pub const ROOM_FOR_NEW_WORK: u64 = 4 << 20;
const ROOM_FOR_RESULTS: u64 = 2 << 20;

/// With more room than this, a measurement is good for a while.
const AMPLE: u64 = 256 << 20;
const MEASUREMENT_LASTS: Duration = Duration::from_secs(1);
/// A row takes room in the log and then in the database, where it seldom fills its pages.
const DISK_BYTES_PER_BYTE: u64 = 3;

/// How many more bytes the store could take.
#[derive(Default)]
pub struct Room {
    bytes: u64,
    measured: Duration,
    /// What all jobs store, since many senders that wait may ask within a second.
    removable: Cell<Option<u64>>,
}

impl Ledger {
    pub fn measure_room(&mut self, store: &mut Store, now: Duration) {
        if self.room.bytes < AMPLE || now >= self.room.measured + MEASUREMENT_LASTS {
            let free = self.files.free_bytes();
            // Whatever keeps the store from measuring itself will fail its next commit.
            self.room.bytes = store.room(free).unwrap_or(free);
            if std::mem::replace(&mut self.room.measured, now).as_secs() != now.as_secs() {
                self.room.removable.set(None);
            }
        }
    }

    /// About how much removing every job would free.
    pub(super) fn removable_bytes(&self, store: &Store) -> Result<u64> {
        let bytes = self.room.removable.get().map_or_else(|| self.stored_bytes(store), Ok)?;
        self.room.removable.set(Some(bytes));
        Ok(bytes)
    }

    pub fn room(&self) -> u64 {
        self.room.bytes
    }

    pub fn is_disk_short(&self) -> bool {
        self.room.bytes < ROOM_FOR_BLOBS
    }

    /// Whether not even a small result could be stored.
    pub fn is_disk_full(&self) -> bool {
        self.room.bytes < ROOM_FOR_RESULTS
    }

    /// Sets aside room for a result's row, if there is any.
    pub fn admit_result(&mut self, bytes: usize) -> bool {
        let left = self.room.bytes.saturating_sub(bytes as u64 * DISK_BYTES_PER_BYTE);
        if left >= ROOM_FOR_RESULTS {
            self.room.bytes = left;
        }
        left >= ROOM_FOR_RESULTS
    }
}
