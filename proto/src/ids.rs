//! Names for jobs and attempts.

use std::fmt;

use crate::pb;

/// A job's random id. People use the short number beside it; messages use this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey(pub u64);

impl JobKey {
    /// Never 0, which on the wire means "none".
    pub fn random() -> Result<Self, getrandom::Error> {
        Ok(Self(getrandom::u64()?.max(1)))
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// One try at a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub job: JobKey,
    pub task: u64,
    pub attempt: u32,
}

impl From<pb::AttemptId> for AttemptId {
    fn from(wire: pb::AttemptId) -> Self {
        Self { job: JobKey(wire.job), task: wire.task, attempt: wire.attempt }
    }
}

impl From<AttemptId> for pb::AttemptId {
    fn from(id: AttemptId) -> Self {
        Self { job: id.job.0, task: id.task, attempt: id.attempt }
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}-{}", self.job, self.task, self.attempt)
    }
}
