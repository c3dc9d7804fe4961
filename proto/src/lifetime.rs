//! Whether a job's tasks fit in what is left of a node's lifetime. Both ends judge it alike.

use std::time::Duration;

use crate::spec::Spec;

impl Spec {
    /// Whether a task's time limits say that it may need longer. One with none is given a chance.
    pub fn outlasts(&self, time_left: Duration) -> bool {
        let add = |sum: u64, micros: u64| (micros > 0).then(|| sum.saturating_add(micros));
        let in_all = self.wire().stages.iter().map(|stage| stage.timeout_micros).try_fold(0, add);
        let in_all = in_all.filter(|sum| *sum > 0).map(Duration::from_micros);
        let limit = self.timeout().into_iter().chain(in_all).min();
        !self.wire().broadcast && limit.is_some_and(|limit| limit > time_left)
    }
}
