//! Reads jobs and their tasks from the store into the core.

use std::ops::ControlFlow;

use cluster_proto::{
    limits,
    pb::{self, Cause},
    spec::Spec,
};
use prost::Message;

use super::Engine;
use crate::{
    core::{Definition, ItemsWanted, JobRecord, Work},
    store::{Result, StoreError},
};

impl Engine {
    pub(super) fn load_job(&mut self, record: JobRecord) -> Result<()> {
        let pb::JobDefinition { spec, shared, .. } = self.store.definition(record.id)?;
        let spec = Spec::new(spec.unwrap_or_default())
            .map_err(|error| StoreError::Record(format!("job {}: {error}", record.id)))?;
        let mut live = Vec::new();
        let records = self.store.live_tasks(record.id)?;
        // Live tasks come in runs, and a run's items are in the same few chunks.
        for run in records.chunk_by(|(task, _), (next, _)| next - task < 512) {
            let tasks = run[0].0..=run[run.len() - 1].0;
            let mut run = run.iter().peekable();
            self.store.visit_items(record.id, &tasks, |task, item| {
                if let Some((_, live_record)) = run.next_if(|(wanted, _)| *wanted == task) {
                    live.push((
                        self.work(record.id, spec.has_inputs(), task, item)?,
                        live_record.clone(),
                    ));
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        self.core.adopt_job(record, Definition { spec, shared }, live);
        Ok(())
    }

    pub(super) fn load_items(
        &mut self,
        ItemsWanted { job: key, tasks }: ItemsWanted,
    ) -> Result<()> {
        self.flush()?;
        let (Some(record), Some(spec)) = (self.core.record(key), self.core.spec(key)) else {
            return Ok(());
        };
        let (id, has_inputs) = (record.id, spec.has_inputs());
        let mut ended = self.store.ended_states(id, &tasks)?.into_iter().peekable();
        let (mut works, mut voided, mut bytes, mut through) =
            (Vec::new(), Vec::new(), 0, *tasks.end());
        self.store.visit_items(id, &tasks, |task, item| {
            match ended.next_if(|(ended, ..)| *ended == task) {
                Some((_, state, round)) if record.counts_result(state, round) => {
                    return Ok(ControlFlow::Continue(()));
                }
                Some(_) => voided.push(works.len()),
                None => {}
            }
            let work = self.work(id, has_inputs, task, item)?;
            bytes += item.len() + work.inputs.as_ref().map_or(0, |inputs| inputs.encoded_len());
            works.push(work);
            if bytes < limits::BATCH_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            through = task;
            Ok(ControlFlow::Break(()))
        })?;
        for index in voided {
            works[index].earlier_attempts = self.void_result(key, id, works[index].task)?;
        }
        self.core.on_items_loaded(key, works, through);
        Ok(())
    }

    /// One task's item, with no inputs.
    pub(super) fn load_work(&self, job: u64, task: u64) -> Result<Work> {
        let mut work = Work::default();
        self.store.visit_items(job, &(task..=task), |task, item| {
            work = self.work(job, false, task, item)?;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(work)
    }

    fn work(&self, job: u64, has_inputs: bool, task: u64, item: &[u8]) -> Result<Work> {
        let missing = || pb::Inputs {
            outcome: Some(pb::Outcome::new(Cause::BadInput, "its inputs were not provided")),
            ..pb::Inputs::default()
        };
        let inputs = match has_inputs {
            true => Some(Box::new(self.store.inputs(job, task)?.unwrap_or_else(missing))),
            false => None,
        };
        Ok(Work { task, item: pb::Item::decode(item)?, inputs, earlier_attempts: 0 })
    }
}
