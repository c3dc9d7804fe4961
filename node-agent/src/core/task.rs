//! One attempt on this node, from its grant until it has a result.

use std::time::Duration;

use cluster_proto::{ids::AttemptId, pb};

use super::micros;

pub struct Task {
    pub attempt: AttemptId,
    pub item: pb::Item,
    pub inputs: Vec<pb::File>,
    pub phase: Phase,
    pub granted_at: Duration,
    /// When the present part of its life began.
    lap_began: Duration,
    /// Its times and usage so far.
    pub result: pb::TaskResult,
    pub ending: Option<Ending>,
    pub follower: Option<Follower>,
    /// How often it could not start although nothing else ran.
    pub failed_starts: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has not started, and can be returned.
    Queued(Inputs),
    /// It was given a slot, which is set aside until its inputs are here.
    Fetching,
    Waiting {
        stage: usize,
    },
    Running(Running),
    /// Its output is on its way to the coordinator.
    Finishing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inputs {
    Absent,
    Coming,
    Present,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Running {
    pub stage: usize,
    pub slot: u32,
    pub gpus: Vec<usize>,
    pub wait_micros: u64,
    /// It waits for a job of its own, and occupies no slot meanwhile.
    pub lending: bool,
}

/// Why a task is being cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Cancelled,
    NodeStopped,
    /// Nobody wants its result.
    Discarded,
}

/// How much of a task's output has been sent live.
#[derive(Default)]
pub struct Follower {
    pub stdout_offset: u64,
    pub stderr_offset: u64,
    /// A read is under way, or what it read is not yet sent. One at a time paces the output.
    pub busy: bool,
}

impl Task {
    pub fn new(attempt: AttemptId, grant: pb::Grant, inputs: Inputs, now: Duration) -> Self {
        Self {
            attempt,
            item: grant.item.unwrap_or_default(),
            inputs: grant.inputs,
            phase: Phase::Queued(inputs),
            granted_at: now,
            lap_began: now,
            result: pb::TaskResult::default(),
            ending: None,
            follower: None,
            failed_starts: 0,
        }
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.phase, Phase::Queued(_))
    }

    /// The microseconds since the last lap, or since the grant.
    pub fn lap(&mut self, now: Duration) -> u64 {
        micros(now.saturating_sub(std::mem::replace(&mut self.lap_began, now)))
    }
}

impl Ending {
    pub fn outcome(self) -> pb::Outcome {
        match self {
            Self::Cancelled | Self::Discarded => pb::Outcome::new(pb::Cause::Cancelled, ""),
            Self::NodeStopped => pb::Outcome::new(pb::Cause::NodeStopped, "the agent was stopped"),
        }
    }
}
