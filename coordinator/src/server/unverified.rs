//! Bounds the connections that have shown no certificate, without letting them lock members out.
//!
//! When there are too many, the oldest makes way for a new one, but only after it has
//! had time for a handshake: a whole fleet that reconnects at once must not push itself out.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

const FAIR_CHANCE: Duration = Duration::from_secs(1);

pub struct UnverifiedConnections {
    capacity: usize,
    /// By order of arrival: when each came, and how to send it away.
    waiting: Mutex<BTreeMap<u64, (Instant, CancellationToken)>>,
    left: Notify,
}

/// One of them, which counts until this is dropped.
pub struct Unverified {
    pub evicted: CancellationToken,
    number: u64,
    all: Arc<UnverifiedConnections>,
}

impl UnverifiedConnections {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, waiting: Mutex::default(), left: Notify::new() })
    }

    /// `number` must grow from call to call.
    pub async fn enter(self: &Arc<Self>, number: u64) -> Unverified {
        while let Some(time) = self.make_room() {
            timeout_at(time, self.left.notified()).await.ok();
        }
        let evicted = CancellationToken::new();
        self.lock().insert(number, (Instant::now(), evicted.clone()));
        Unverified { evicted, number, all: Arc::clone(self) }
    }

    /// If it cannot yet, says when it can.
    fn make_room(&self) -> Option<Instant> {
        let mut waiting = self.lock();
        if waiting.len() < self.capacity {
            return None;
        }
        let oldest = waiting.first_entry()?;
        let due = oldest.get().0 + FAIR_CHANCE;
        if due > Instant::now() {
            return Some(due);
        }
        oldest.remove().1.cancel();
        None
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, (Instant, CancellationToken)>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Unverified {
    fn drop(&mut self) {
        self.all.lock().remove(&self.number);
        self.all.left.notify_one();
    }
}
