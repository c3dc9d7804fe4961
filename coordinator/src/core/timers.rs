//! Deadlines, at most one for each purpose.

use std::{collections::BTreeSet, time::Duration};

use cluster_proto::ids::JobKey;
use rustc_hash::FxHashMap;

use super::nodes::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    Silence(NodeId),
    Quarantine(NodeId),
    Isolation(NodeId),
    /// An idle node has waited long enough for work whose files it has.
    Patience(NodeId),
    Delay(JobKey),
    MaxTime(JobKey),
    Absence(JobKey),
    Suspicion(JobKey),
    Avoidance(JobKey),
    /// Nodes have had long enough to end the job's residents.
    Residents(JobKey),
}

#[derive(Default)]
pub struct Timers {
    by_time: BTreeSet<(Duration, Timer)>,
    due: FxHashMap<Timer, Duration>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, due: Duration) {
        self.clear(timer);
        self.due.insert(timer, due);
        self.by_time.insert((due, timer));
    }

    pub fn clear(&mut self, timer: Timer) {
        if let Some(due) = self.due.remove(&timer) {
            self.by_time.remove(&(due, timer));
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<Timer> {
        let &(_, timer) = self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.clear(timer);
        Some(timer)
    }
}
