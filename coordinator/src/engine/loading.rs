//! Reads jobs and their tasks from the store into the core. A job that is damaged stops alone.

use cluster_proto::{ids::JobKey, pb, spec::Spec};

use super::Engine;
use crate::{
    core::{Definition, ItemsWanted, JobRecord},
    store::{EXPECTED_AT_ONCE, Result, RowId, StoreError},
};

impl Engine {
    pub(super) fn load_job(&mut self, record: JobRecord) -> Result<()> {
        let id = record.job_id();
        let pb::JobDefinition { spec, shared, .. } = self.store.definition(id)?;
        let spec = Spec::new(spec.unwrap_or_default())
            .map_err(|error| StoreError::Record(format!("job {id}: {error}")))?;
        let (key, is_run) = (record.job_key(), record.run.is_some());
        let (live, steps) = match (record.is_finished(), is_run) {
            (true, _) => (Vec::new(), Vec::new()),
            (false, true) => (Vec::new(), self.load_steps(&record, spec.wire())?),
            (false, false) => (self.store.load_live(id, spec.has_inputs())?, Vec::new()),
        };
        if live.len() as u64 + record.ended_tasks() > record.counts.total {
            return Err(StoreError::Record(format!(
                "job {id} has more tasks than its record says"
            )));
        }
        self.core.adopt_job(record, Definition { spec, shared }, live);
        if is_run {
            self.host_run(key, steps);
        }
        Ok(())
    }

    /// Loads every job that can be. The others are cancelled, and so are those that run after them.
    pub(super) fn load_jobs(&mut self, records: impl IntoIterator<Item = JobRecord>) -> Result<()> {
        let (records, mut damaged) = (Vec::from_iter(records), Vec::new());
        for records in records.chunks(EXPECTED_AT_ONCE) {
            self.store.expect_jobs(&Vec::from_iter(records.iter().map(JobRecord::job_id)))?;
            for record in records {
                match self.load_job(record.clone()) {
                    Err(error) if error.is_damaged_row() => damaged.push((record.clone(), error)),
                    loaded => loaded?,
                }
            }
        }
        for (record, error) in damaged {
            let key = record.job_key();
            self.store.batch.clear_live(record.job_id());
            // The core needs some specification to end a job by, and must keep it no longer.
            let spec = Spec::new(pb::JobSpec::default()).expect("the empty specification is valid");
            self.core.adopt_job(record, Definition { spec, shared: Vec::new() }, Vec::new());
            self.cancel_damaged(key, error);
            self.core.settle();
        }
        Ok(())
    }

    pub(super) fn load_wanted_items(&mut self) -> Result<()> {
        for wanted in self.core.take_items_wanted().chunks(EXPECTED_AT_ONCE) {
            let window =
                |it: &ItemsWanted| Some((self.core.record(it.job)?.job_id(), it.tasks.clone()));
            self.store.expect_windows(&Vec::from_iter(wanted.iter().filter_map(window)))?;
            for wanted in wanted {
                self.flush()?;
                match self.load_window(wanted) {
                    Err(error) if error.is_damaged_row() => self.cancel_damaged(wanted.job, error),
                    loaded => loaded?,
                }
            }
        }
        Ok(())
    }

    fn load_window(&mut self, &ItemsWanted { job: key, ref tasks }: &ItemsWanted) -> Result<()> {
        let (Some(record), Some(spec)) = (self.core.record(key), self.core.spec(key)) else {
            debug_assert!(false, "the core wants items of job {key}, which it does not have");
            return Ok(());
        };
        let id = record.job_id();
        let mut window = self.store.load_window(record, spec.has_inputs(), tasks)?;
        for index in window.voided {
            let work = &mut window.works[index];
            work.earlier_attempts = self.void_result(key, RowId::of(id, work.task))?;
        }
        self.core.on_items_loaded(key, window.works, window.through);
        Ok(())
    }

    pub(super) fn cancel_damaged(&mut self, key: JobKey, error: StoreError) {
        let (id, path) =
            (self.core.record(key).map_or(0, |job| job.id), self.store.path().display());
        tracing::error!("job {id} cannot be read from {path}: {error}");
        self.core.on_cancel(key, format!("it is damaged in the store: {error}"));
    }
}
