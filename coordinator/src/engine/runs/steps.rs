//! Makes jobs of a run's steps, when they first have a task and after a restart.

use std::collections::{BTreeMap, BTreeSet};

use cluster_proto::{
    ids::JobKey,
    pb,
    spec::{self, InvalidSpec, Spec},
};

use super::{Engine, Run};
use crate::{
    core::{JobRecord, LiveRecord, Step, Work},
    store::{Result, StoreError},
};

/// Refuses a run with a step that could not be made a job, or with a setting that would be ignored.
pub fn check_steps(run: &pb::JobSpec) -> Result<(), InvalidSpec> {
    if run.steps.is_empty() {
        return Ok(());
    }
    if run.max_running > 0 || run.delay_micros > 0 || run.broadcast || run.pipe {
        let rule = "a run has no --max-running, --delay or --pipe, and is no broadcast";
        return Err(InvalidSpec(rule.to_owned()));
    }
    (0..run.steps.len()).try_for_each(|step| step_spec(run, step, 0).map(drop))
}

/// What agents are sent for a step.
pub(super) fn step_spec(
    run: &pb::JobSpec,
    step: usize,
    learned_memory_bytes: u64,
) -> Result<Spec, InvalidSpec> {
    let mut spec = run.steps[step].clone();
    let name = std::mem::take(&mut spec.name);
    let of_whole_jobs = spec.broadcast
        || spec.pipe
        || spec.tied
        || spec.halt.is_some()
        || spec.max_time_micros > 0
        || spec.earlier_jobs().next().is_some()
        || !spec.steps.is_empty()
        || spec.files.as_ref().is_some_and(|files| files.keep_failed || !files.shared.is_empty());
    if of_whole_jobs {
        return Err(InvalidSpec(format!(
            "step {name} has a setting that only a whole job can have"
        )));
    }
    (spec.step, spec.priority) = (None, run.priority);
    spec.learned_memory_bytes = learned_memory_bytes;
    spec.required_labels.extend_from_slice(&run.required_labels);
    if spec.nodes.is_empty() {
        spec.nodes.clone_from(&run.nodes);
    }
    spec.surroundings = Some(surroundings(run, spec.surroundings.take()));
    spec.require(spec::KEPT_FILES);
    Spec::new(spec).map_err(|InvalidSpec(why)| InvalidSpec(format!("step {name}: {why}")))
}

/// The run's, with the step's own variables in place of any of the same name.
fn surroundings(run: &pb::JobSpec, step: Option<pb::Surroundings>) -> pb::Surroundings {
    let (mut all, own) = (run.surroundings.clone().unwrap_or_default(), step.unwrap_or_default());
    fn name(entry: &[u8]) -> Option<&[u8]> {
        entry.split(|byte| *byte == b'=').next()
    }
    let replaced: BTreeSet<_> = own.environment.iter().map(|entry| name(entry)).collect();
    all.environment.retain(|entry| !replaced.contains(&name(entry)));
    all.environment.extend_from_slice(&own.environment);
    all
}

impl Engine {
    /// The steps of a stored run that had tasks on nodes.
    pub(in crate::engine) fn load_steps(
        &self,
        record: &JobRecord,
        spec: &pb::JobSpec,
    ) -> Result<Vec<Step>> {
        let damaged = |why: &str| StoreError::Record(format!("job {}: {why}", record.id));
        let Some(run) = &record.run else { return Ok(Vec::new()) };
        if run.steps.len() != spec.steps.len() {
            return Err(damaged("its record has other steps than its definition"));
        }
        let mut live: BTreeMap<usize, Vec<(Work, LiveRecord)>> = BTreeMap::new();
        for task in self.store.load_live_of_run(record.job_id())? {
            let (step, _) =
                run.locate(task.0.task).ok_or_else(|| damaged("a task is in no step"))?;
            live.entry(step).or_default().push(task);
        }
        let load = |(index, live)| {
            let step = step_of(record, spec, index)?;
            Ok(Step { key: JobKey(run.steps[index].key), live, ..step })
        };
        live.into_iter().map(load).collect()
    }

    /// For a run that the core has just taken up.
    pub(in crate::engine) fn host_run(&mut self, key: JobKey, steps: Vec<Step>) {
        let round = self.run_record(key).0.round;
        self.runs.by_key.entry(key).or_insert_with(|| Run { round, ..Run::default() });
        self.runs.is_due = true;
        steps.into_iter().for_each(|step| self.core.open_step(key, step));
    }

    pub(super) fn open_step(&mut self, key: JobKey, index: usize) -> Result<()> {
        let mut step = step_of(self.run_record(key).0, self.run_spec(key), index)?;
        // Users choose their jobs' keys, so any may be taken.
        while step.key.0 == 0
            || self.core.owner_of(step.key) != step.key
            || self.find_record(step.key)?.is_some()
        {
            step.key.0 = step.key.0.wrapping_add(1);
        }
        self.core.open_step(key, step);
        Ok(())
    }
}

fn step_of(record: &JobRecord, run: &pb::JobSpec, index: usize) -> Result<Step> {
    let learned = record.run.as_ref().map_or(0, |run| run.steps[index].learned_memory_bytes);
    let spec = step_spec(run, index, learned)
        .map_err(|error| StoreError::Record(format!("job {}: {error}", record.id)))?;
    let hash = blake3::hash([record.key, index as u64].map(u64::to_le_bytes).as_flattened());
    let key = JobKey(u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer")));
    Ok(Step { index, name: run.steps[index].name.clone(), key, spec, live: Vec::new() })
}
