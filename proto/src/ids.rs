//! Names for jobs, tasks and attempts.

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

/// A job's short number, which people use and the store sorts by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A task's place in its job's input, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskNumber(pub u64);

impl fmt::Display for TaskNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// One task of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub job: JobKey,
    pub number: TaskNumber,
}

impl TaskId {
    pub fn attempt(self, attempt: u32) -> AttemptId {
        AttemptId { job: self.job, task: self.number.0, attempt }
    }
}

/// One try at a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub job: JobKey,
    pub task: u64,
    pub attempt: u32,
}

impl AttemptId {
    pub fn task_id(self) -> TaskId {
        TaskId { job: self.job, number: TaskNumber(self.task) }
    }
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
