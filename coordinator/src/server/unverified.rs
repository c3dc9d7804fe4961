//! Bounds the connections that have shown no certificate, without letting them lock members out.
//!
//! When there are too many, the oldest makes way for a new one, but only after it has
//! had time for a handshake: a whole fleet that reconnects at once must not push itself out.
//! Time that the coordinator spends on handshakes does not count, since the others wait for it.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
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
    /// By order of arrival.
    waiting: Mutex<BTreeMap<u64, Waiting>>,
    left: Notify,
    /// Spent on all handshakes so far.
    busy_micros: AtomicU64,
}

struct Waiting {
    since: Instant,
    busy_before: Duration,
    evicted: CancellationToken,
}

/// One of them, which counts until this is dropped.
pub struct Unverified {
    pub evicted: CancellationToken,
    number: u64,
    all: Arc<UnverifiedConnections>,
}

impl UnverifiedConnections {
    pub fn new(capacity: usize) -> Arc<Self> {
        let (waiting, left, busy_micros) = Default::default();
        Arc::new(Self { capacity, waiting, left, busy_micros })
    }

    /// `number` must grow from call to call.
    pub async fn enter(self: &Arc<Self>, number: u64) -> Unverified {
        while let Some(time) = self.make_room() {
            timeout_at(time, self.left.notified()).await.ok();
        }
        let evicted = CancellationToken::new();
        let (since, busy_before) = (Instant::now(), self.busy());
        self.lock().insert(number, Waiting { since, busy_before, evicted: evicted.clone() });
        Unverified { evicted, number, all: Arc::clone(self) }
    }

    /// If it cannot yet, says when it can.
    fn make_room(&self) -> Option<Instant> {
        let mut waiting = self.lock();
        if waiting.len() < self.capacity {
            return None;
        }
        let oldest = waiting.first_entry()?;
        let due = oldest.get().since + FAIR_CHANCE + (self.busy() - oldest.get().busy_before);
        if due > Instant::now() {
            return Some(due);
        }
        oldest.remove().evicted.cancel();
        None
    }

    fn busy(&self) -> Duration {
        Duration::from_micros(self.busy_micros.load(Ordering::Relaxed))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Waiting>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Unverified {
    /// `None` if it is sent away first.
    pub async fn shake_hands<F: Future>(&self, mut handshake: Pin<Box<F>>) -> Option<F::Output> {
        let timed = poll_fn(move |context| {
            let start = Instant::now();
            let progress = handshake.as_mut().poll(context);
            self.all.busy_micros.fetch_add(start.elapsed().as_micros() as u64, Ordering::Relaxed);
            progress
        });
        self.evicted.run_until_cancelled(timed).await
    }
}

impl Drop for Unverified {
    fn drop(&mut self) {
        self.all.lock().remove(&self.number);
        self.all.left.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn time_spent_on_handshakes_sends_nobody_away_but_silence_does() {
        let all = UnverifiedConnections::new(2);
        let (queued, slow) = (all.enter(0).await, all.enter(1).await);
        let since = all.lock()[&0].since;
        slow.shake_hands(Box::pin(async { std::thread::sleep(FAIR_CHANCE / 2) })).await;
        let _third = all.enter(2).await;
        assert!(since.elapsed() >= FAIR_CHANCE * 3 / 2);
        assert!(queued.evicted.is_cancelled() && !slow.evicted.is_cancelled());
    }
}
