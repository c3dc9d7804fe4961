//! What an attempt's ending means: whose fault it was, and what state it leaves the task in.

use bytes::Bytes;

use crate::{
    limits::STDERR_END_BYTES,
    pb::{self, Cause, TaskState},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Task,
    Node,
    Submitter,
}

impl Cause {
    pub fn fault(self) -> Option<Fault> {
        match self {
            Self::Succeeded | Self::Skipped | Self::Cancelled => None,
            // A cause from a newer peer is still a failure.
            Self::Unspecified
            | Self::Exited
            | Self::Signalled
            | Self::TimedOut
            | Self::OutOfMemory
            | Self::MissingOutput => Some(Fault::Task),
            Self::NodeFault | Self::NodeLost | Self::NodeStopped | Self::InputLost => {
                Some(Fault::Node)
            }
            Self::BadInput | Self::Undelivered => Some(Fault::Submitter),
        }
    }

    /// The state of a task whose last attempt ended this way.
    pub fn final_state(self) -> TaskState {
        match self {
            Self::Succeeded => TaskState::Succeeded,
            Self::Skipped => TaskState::Skipped,
            Self::Cancelled => TaskState::Cancelled,
            Self::NodeLost | Self::NodeStopped => TaskState::Lost,
            _ => TaskState::Failed,
        }
    }
}

impl TaskState {
    /// Whether the task's work is done, so that neither a retry nor a resume runs it again.
    pub fn is_done(self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped)
    }
}

impl pb::Outcome {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause: cause.into(), detail: detail.into(), ..Self::default() }
    }
}

impl pb::TaskResult {
    /// The result of an attempt that left nothing but its outcome.
    pub fn bare(outcome: pb::Outcome) -> Self {
        Self { outcome: Some(outcome), ..Self::default() }
    }

    pub fn cause(&self) -> Cause {
        self.outcome.as_ref().map_or(Cause::Unspecified, pb::Outcome::cause)
    }

    /// As much of the end of its standard error as a task's history keeps.
    pub fn last_of_stderr(&self) -> Bytes {
        let inline =
            self.stderr.as_ref().map(|stderr| &stderr.inline).filter(|text| !text.is_empty());
        let text = inline.unwrap_or(&self.stderr_end);
        text.slice(text.len().saturating_sub(STDERR_END_BYTES)..)
    }

    /// The time for which its stages ran.
    pub fn wall_micros(&self) -> u64 {
        self.stages.iter().fold(0, |sum, stage| sum.saturating_add(stage.wall_micros))
    }

    pub fn cpu_micros(&self) -> u64 {
        self.stages.iter().fold(0, |sum, stage| sum.saturating_add(stage.cpu_micros))
    }
}
