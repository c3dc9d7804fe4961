//! The parts of a specification that change after submission.

use super::{InvalidSpec, MAX_MEMORY, Spec, require};
use crate::pb::{self, job_spec, settings::NodeLimit};

impl pb::JobSpec {
    /// It checks nothing: [`Spec::new`] does.
    pub fn apply(&mut self, settings: &pb::Settings) {
        let node_limit = settings.node_limit.map(|limit| match limit {
            NodeLimit::TasksPerNode(tasks) => job_spec::NodeLimit::TasksPerNode(tasks),
            NodeLimit::PercentOfSlots(percent) => job_spec::NodeLimit::PercentOfSlots(percent),
        });
        self.node_limit = node_limit.or(self.node_limit);
        self.max_running = settings.max_running.unwrap_or(self.max_running);
        self.delay_micros = settings.delay_micros.unwrap_or(self.delay_micros);
        self.priority = settings.priority.unwrap_or(self.priority);
        self.timeout_micros = settings.timeout_micros.unwrap_or(self.timeout_micros);
        self.retries = settings.retries.unwrap_or(self.retries);
        if let Some(bytes) = settings.memory_bytes {
            self.needs.get_or_insert_default().memory_bytes = bytes;
            self.learned_memory_bytes = 0;
            if self.max_memory_bytes > 0 {
                self.max_memory_bytes = self.max_memory_bytes.max(bytes);
            }
        }
        if let Some(bytes) = settings.max_memory_bytes {
            self.max_memory_bytes = bytes;
            self.learned_memory_bytes = self.learned_memory_bytes.min(bytes);
            self.require(MAX_MEMORY);
        }
    }

    /// What the user said that a task needs, or 0.
    pub fn given_memory_bytes(&self) -> u64 {
        self.needs.as_ref().map_or(0, |needs| needs.memory_bytes)
    }

    /// What a task starts with now, in every stage that names no amount of its own.
    pub fn task_memory_bytes(&self) -> u64 {
        self.given_memory_bytes().max(self.learned_memory_bytes)
    }

    /// Whether every stage names its own amount, so that the job's is of no use.
    pub fn has_only_own_memory(&self) -> bool {
        (0..self.stages.len().max(1)).all(|stage| self.stage_has_own_memory(stage))
    }

    pub fn stage_has_own_memory(&self, stage: usize) -> bool {
        let needs = self.stages.get(stage).and_then(|stage| stage.needs.as_ref());
        needs.is_some_and(|needs| needs.memory_bytes > 0)
    }
}

impl From<job_spec::NodeLimit> for NodeLimit {
    fn from(limit: job_spec::NodeLimit) -> Self {
        match limit {
            job_spec::NodeLimit::TasksPerNode(tasks) => Self::TasksPerNode(tasks),
            job_spec::NodeLimit::PercentOfSlots(percent) => Self::PercentOfSlots(percent),
        }
    }
}

impl Spec {
    pub fn changed(&self, settings: &pb::Settings) -> Result<Self, InvalidSpec> {
        let mut wire = self.wire.clone();
        wire.apply(settings);
        require(!wire.broadcast || wire == self.wire, || "a broadcast cannot be changed".into())?;
        Self::new(wire)
    }

    /// For an amount up to the job's maximum.
    pub fn with_learned_memory(&self, bytes: u64) -> Self {
        Self::checked(pb::JobSpec { learned_memory_bytes: bytes, ..self.wire.clone() })
    }

    /// Whether an agent that went by the other would hold a task to the same limits.
    pub fn has_limits_of(&self, other: &Self) -> bool {
        let limits = |spec: &Self| (spec.wire.node_limit, spec.wire.timeout_micros);
        limits(self) == limits(other) && self.needs == other.needs
    }
}
