//! One coordinator's time as the leader, which every thread can check.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use cluster_proto::pb;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Names a term. A later term has a higher one, and none has 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Once it is over it stays so: to lead again, a coordinator starts afresh with another.
#[derive(Clone, Debug)]
pub struct Term(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    epoch: Epoch,
    /// In microseconds of [`uptime`].
    until: AtomicU64,
    ended: CancellationToken,
    leadership: watch::Receiver<pb::Leadership>,
}

impl Term {
    pub fn new(epoch: Epoch, until: Duration, leadership: watch::Receiver<pb::Leadership>) -> Self {
        let (until, ended) = (AtomicU64::new(until.as_micros() as u64), CancellationToken::new());
        Self(Arc::new(Shared { epoch, until, ended, leadership }))
    }

    /// For one that has no rival, such as a migration. Only [`Self::end`] ends it.
    pub fn unopposed(epoch: Epoch) -> Self {
        Self::new(epoch, Duration::from_micros(u64::MAX), watch::channel(Default::default()).1)
    }

    pub fn epoch(&self) -> Epoch {
        self.0.epoch
    }

    /// Whether no other coordinator can have taken over yet.
    pub fn holds(&self) -> bool {
        if uptime() >= self.until() {
            self.end();
        }
        !self.0.ended.is_cancelled()
    }

    pub fn extend(&self, until: Duration) {
        self.0.until.store(until.as_micros() as u64, Ordering::Relaxed);
    }

    pub fn end(&self) {
        self.0.ended.cancel();
    }

    /// Whatever waits for the database or the bucket must give up at this. It needs a timer.
    pub async fn ended(&self) {
        while self.holds() {
            let left = self.until().saturating_sub(uptime());
            tokio::time::timeout(left, self.0.ended.cancelled()).await.ok();
        }
    }

    /// What members are told of the coordinators.
    pub fn leadership(&self) -> watch::Receiver<pb::Leadership> {
        self.0.leadership.clone()
    }

    fn until(&self) -> Duration {
        Duration::from_micros(self.0.until.load(Ordering::Relaxed))
    }
}

/// The lease's clock. Unlike `Instant`, it goes on while the host is suspended.
pub fn uptime() -> Duration {
    let now = clock_gettime(ClockId::Boottime);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
