//! Makes jobs of a run's steps, when they first have a task and after a restart.

use std::collections::BTreeMap;

use cluster_proto::{ids::JobKey, pb};

use super::{Engine, Run};
use crate::{
    core::{JobRecord, LiveRecord, Step, Work},
    edge::step_spec,
    store::{Result, StoreError},
};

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
