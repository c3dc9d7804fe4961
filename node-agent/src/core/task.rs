//! One attempt on this node, from its grant until it has a result.

use std::{sync::Arc, time::Duration};

use cluster_proto::{ids::AttemptId, pb, resources::Resources, spec::Spec};

use super::micros;

pub struct Task {
    pub attempt: AttemptId,
    /// Its job's when it was granted, whose limits it keeps.
    pub spec: Arc<Spec>,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    pub stage: usize,
    pub need: Resources,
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
    pub fn new(
        attempt: AttemptId,
        spec: Arc<Spec>,
        grant: pb::Grant,
        inputs: Inputs,
        now: Duration,
    ) -> Self {
        Self {
            attempt,
            spec,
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

    /// How long a stage may run, after those before it.
    pub fn timeout(&self, stage: usize) -> Option<Duration> {
        let spent = Duration::from_micros(self.result.wall_micros());
        let left = self.spec.timeout().map(|whole| whole.saturating_sub(spent));
        self.stage_timeout(stage).into_iter().chain(left).min()
    }

    /// Names the limit that `timeout` chose.
    pub fn describe_timeout(&self, stage: usize) -> String {
        match self.stage_timeout(stage).filter(|own| Some(*own) == self.timeout(stage)) {
            Some(own) => format!("the stage's timeout is {own:?}"),
            None => format!("--timeout allows {:?}", self.spec.timeout().unwrap_or_default()),
        }
    }

    fn stage_timeout(&self, stage: usize) -> Option<Duration> {
        let micros = self.spec.wire().stages.get(stage)?.timeout_micros;
        (micros > 0).then(|| Duration::from_micros(micros))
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
