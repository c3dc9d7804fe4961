//! A job's specification, checked once, and what follows from it on a node of a given size.

mod capability;
mod image;
mod resident;
mod settings;

use std::time::Duration;

use prost::Message;

pub use self::{
    capability::*,
    image::{APPTAINER, IMAGE},
    resident::RESIDENT,
};
use crate::{
    ids::JobKey,
    limits,
    pb::{self, halt::Threshold, job_spec::NodeLimit},
    resources::{Resources, SLOT},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSpec(pub String);

#[derive(Clone, Debug)]
pub struct Spec {
    wire: pb::JobSpec,
    /// One for each stage, with the job's own filled in. Never empty.
    needs: Vec<pb::Needs>,
}

impl Spec {
    pub fn new(wire: pb::JobSpec) -> Result<Self, InvalidSpec> {
        check_sizes(&wire)?;
        check_names(&wire)?;
        check_settings(&wire)?;
        check_steering(&wire)?;
        resident::check(&wire)?;
        image::check(&wire)?;
        Ok(Self::checked(wire))
    }

    fn checked(wire: pb::JobSpec) -> Self {
        let mut shared = wire.needs.clone().unwrap_or_default();
        shared.memory_bytes = wire.task_memory_bytes();
        let needs = match wire.stages.as_slice() {
            [] => vec![shared],
            stages => stages.iter().map(|stage| stage_needs(&shared, stage)).collect(),
        };
        Self { wire, needs }
    }

    pub fn wire(&self) -> &pb::JobSpec {
        &self.wire
    }

    /// At least 1: a line of a job list is a task with one stage.
    pub fn stage_count(&self) -> usize {
        self.needs.len()
    }

    /// What each stage asked for.
    pub fn needs(&self) -> &[pb::Needs] {
        &self.needs
    }

    /// What a stage occupies on a node with this many slots.
    pub fn resources_for(&self, stage: usize, slots: u32) -> Resources {
        if self.wire.broadcast {
            return Resources::default();
        }
        let needs = &self.needs[stage];
        let node = u64::from(slots) * SLOT;
        let microslots = match (needs.all_cpus, needs.cpus, self.node_limit(slots)) {
            (true, ..) => node,
            (false, 0, None) => SLOT,
            (false, 0, Some(limit)) => (node / u64::from(limit)).clamp(1, SLOT),
            (false, cpus, _) => u64::from(cpus) * SLOT,
        };
        Resources::new(microslots, needs.memory_bytes, needs.named.clone())
    }

    /// The `-j` limit on a node with this many slots: tasks from the launch of their first stage to
    /// the end of their last.
    pub fn node_limit(&self, slots: u32) -> Option<u32> {
        self.wire.node_limit.map(|limit| match limit {
            NodeLimit::TasksPerNode(tasks) => tasks,
            NodeLimit::PercentOfSlots(percent) => {
                (slots.saturating_mul(percent) / 100).clamp(1, limits::TASKS_PER_NODE)
            }
        })
    }

    /// How many of one stage may run at once on a node.
    pub fn stage_limit(&self, stage: usize) -> Option<u32> {
        self.wire.stages.get(stage).map(|stage| stage.per_node).filter(|limit| *limit > 0)
    }

    /// How many started tasks a node may hold, including those between stages or in transfer.
    /// That is enough to keep the slots and both directions of the link busy, and scratch small.
    pub fn in_flight_limit(&self, slots: u32) -> u32 {
        match self.node_limit(slots) {
            limit if self.moves_data() => 3 * limit.unwrap_or(slots),
            Some(limit) => limit,
            None => 2 * slots,
        }
    }

    pub fn earlier_jobs(&self) -> impl Iterator<Item = JobKey> {
        self.wire.earlier_jobs()
    }

    pub fn timeout(&self) -> Option<Duration> {
        nonzero(self.wire.timeout_micros)
    }

    pub fn delay(&self) -> Option<Duration> {
        nonzero(self.wire.delay_micros)
    }

    pub fn max_time(&self) -> Option<Duration> {
        nonzero(self.wire.max_time_micros)
    }

    /// Whether a task must wait for `Jobs.Provide`.
    pub fn has_inputs(&self) -> bool {
        self.files_have(|files| !files.inputs.is_empty() || !files.shared.is_empty())
    }

    pub fn has_outputs(&self) -> bool {
        self.files_have(|files| !files.outputs.is_empty())
    }

    pub fn has_logs(&self) -> bool {
        self.files_have(|files| !files.logs.is_empty())
    }

    /// Whether tasks run in their scratch directory.
    pub fn has_files(&self) -> bool {
        let is_step = self.wire.template_options.as_ref().is_some_and(|options| options.step_paths);
        is_step || self.has_inputs() || self.has_outputs()
    }

    pub fn moves_data(&self) -> bool {
        self.has_files() || self.wire.pipe
    }

    /// Whether a result is held until `Jobs.Collect`.
    pub fn needs_collecting(&self) -> bool {
        self.has_outputs() || self.wire.pipe
    }

    pub fn at_most_once(&self) -> bool {
        self.wire.at_most_once || self.wire.broadcast
    }

    /// Whether tasks may wait on a node. Not if the coordinator must know when each one starts.
    pub fn allows_backlog(&self) -> bool {
        !self.at_most_once() && self.wire.max_running == 0 && self.wire.delay_micros == 0
    }

    fn files_have(&self, test: impl FnOnce(&pb::Files) -> bool) -> bool {
        self.wire.files.as_ref().is_some_and(test)
    }
}

impl pb::JobSpec {
    /// The jobs that must end before this one starts: with success, but for `after_failed_job`.
    pub fn earlier_jobs(&self) -> impl Iterator<Item = JobKey> {
        let keys = [&self.after_job].into_iter().chain(&self.also_after_jobs);
        let keys = keys.chain([&self.after_failed_job]);
        keys.filter(|key| **key != 0).map(|key| JobKey(*key))
    }

    pub fn run_after(&mut self, JobKey(earlier): JobKey) {
        if self.after_job == 0 {
            self.after_job = earlier;
        } else if self.after_job != earlier && !self.also_after_jobs.contains(&earlier) {
            self.require(AFTER_SEVERAL);
            self.also_after_jobs.push(earlier);
        }
    }
}

/// Checks the name of a job, stage, node, label or resource; `what` says which, for the message.
pub fn check_name(what: &str, name: &str) -> Result<(), InvalidSpec> {
    let fits = (1..=limits::NAME_BYTES).contains(&name.len());
    require(fits && !name.contains(char::is_control), || {
        format!("a {what} must have 1 to {} bytes and no control characters", limits::NAME_BYTES)
    })
}

fn nonzero(micros: u64) -> Option<Duration> {
    (micros > 0).then(|| Duration::from_micros(micros))
}

fn stage_needs(job: &pb::Needs, stage: &pb::Stage) -> pb::Needs {
    let mut needs = job.clone();
    if let Some(own) = &stage.needs {
        if own.all_cpus || own.cpus > 0 {
            (needs.all_cpus, needs.cpus) = (own.all_cpus, own.cpus);
        }
        if own.memory_bytes > 0 {
            needs.memory_bytes = own.memory_bytes;
        }
        needs.named.extend(own.named.clone());
    }
    needs
}

fn require(is_met: bool, message: impl FnOnce() -> String) -> Result<(), InvalidSpec> {
    if is_met { Ok(()) } else { Err(InvalidSpec(message())) }
}

fn check_sizes(wire: &pb::JobSpec) -> Result<(), InvalidSpec> {
    require(wire.encoded_len() <= limits::SPEC_BYTES, || {
        format!("the job's commands and environment exceed {} MiB", limits::SPEC_BYTES >> 20)
    })?;
    require(wire.also_after_jobs.len() < limits::EARLIER_JOBS, || {
        format!("a job may run after at most {} others", limits::EARLIER_JOBS)
    })?;
    require(wire.stages.len() <= limits::STAGES, || {
        format!("a task may have at most {} stages", limits::STAGES)
    })
}

fn check_names(wire: &pb::JobSpec) -> Result<(), InvalidSpec> {
    if !wire.name.is_empty() {
        check_name("job name", &wire.name)?;
        require(wire.name != "last" && wire.name.parse::<u64>().is_err(), || {
            format!("the job name `{}` would be mistaken for another job", wire.name)
        })?;
    }
    for stage in wire.stages.iter().filter(|stage| !stage.name.is_empty()) {
        check_name("stage name", &stage.name)?;
    }
    wire.required_labels.iter().try_for_each(|label| check_name("label", label))?;
    wire.nodes.iter().try_for_each(|node| check_name("node name", node))?;
    let stage_needs = wire.stages.iter().filter_map(|stage| stage.needs.as_ref());
    for needs in wire.needs.iter().chain(stage_needs) {
        needs.named.keys().try_for_each(|name| check_name("resource name", name))?;
    }
    wire.capabilities.iter().try_for_each(|needed| {
        require(CAPABILITIES.contains(&needed.as_str()), || {
            format!("the job needs `{needed}`, which version {} does not have", crate::VERSION)
        })
    })
}

fn check_steering(wire: &pb::JobSpec) -> Result<(), InvalidSpec> {
    require(!wire.singleton || !wire.name.is_empty(), || "a singleton needs a name".into())?;
    let failed = wire.after_failed_job;
    require(
        failed == 0 || (failed != wire.after_job && !wire.also_after_jobs.contains(&failed)),
        || "a job cannot run after both the success and the failure of another".into(),
    )?;
    let most = wire.max_memory_bytes;
    require(most == 0 || (1..=most).contains(&wire.given_memory_bytes()), || {
        "a maximum of memory needs an amount to start from that is no larger".into()
    })?;
    require(most == 0 || !wire.broadcast, || "a broadcast never repeats a task".into())?;
    require(wire.learned_memory_bytes <= most, || "more memory was learned than allowed".into())
}

fn check_settings(wire: &pb::JobSpec) -> Result<(), InvalidSpec> {
    let has_place =
        |files: &pb::Files| files.logs.iter().all(|at| (*at as usize) < files.outputs.len());
    require(wire.files.as_ref().is_none_or(has_place), || {
        "a log must be one of the outputs".into()
    })?;
    let limit_fits = match wire.node_limit {
        Some(NodeLimit::TasksPerNode(tasks)) => (1..=limits::TASKS_PER_NODE).contains(&tasks),
        Some(NodeLimit::PercentOfSlots(percent)) => percent > 0,
        None => true,
    };
    require(limit_fits, || {
        format!("the limit of tasks per node must be from 1 to {}", limits::TASKS_PER_NODE)
    })?;
    let halt_fits = wire.halt.is_none_or(|halt| match halt.threshold {
        Some(Threshold::Failures(failures)) => failures > 0,
        Some(Threshold::Percent(percent)) => (1..=100).contains(&percent),
        None => false,
    });
    require(halt_fits, || "a halt needs at least 1 failure, or 1 to 100 percent".into())?;
    let Some(surroundings) = &wire.surroundings else { return Ok(()) };
    require(surroundings.nice <= 19, || "niceness must be from 0 to 19".into())?;
    require(surroundings.umask.is_none_or(|mask| mask <= 0o777), || "invalid umask".into())?;
    let mut strings =
        [&surroundings.directory, &surroundings.shell].into_iter().chain(&surroundings.environment);
    require(strings.all(|text| !text.contains(&0)), || {
        "a directory, shell or variable holds a NUL byte".into()
    })?;
    require(surroundings.environment.iter().all(|entry| entry.contains(&b'=')), || {
        "each environment entry must be NAME=VALUE".into()
    })
}
