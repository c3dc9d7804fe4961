//! Starts a new round of a finished job, and of those that were cancelled only because of it.

use cluster_proto::{
    identity::Caller,
    ids::{JobKey, TaskNumber},
    limits,
    pb::{self, TaskState},
};
use tonic::Status;

use super::{
    Engine, Result,
    control::{require_finished, require_tasks},
    runs::require_pages,
};
use crate::{
    core::{Intake, JobRecord, Round},
    store::RowId,
};

/// They are in the job's record, which every commit rewrites.
const MOST_TASKS_NAMED: usize = 10_000;

impl Engine {
    pub fn retry(&mut self, caller: &Caller, request: pb::RetryRequest) -> Result<()> {
        let pb::RetryRequest { job, round, mut tasks, settings } = request;
        let (key, settings) = (JobKey(job), settings.unwrap_or_default());
        let record = self.own_record(caller, key)?;
        if record.round != round || (record.has_succeeded() && tasks.is_empty()) {
            return Ok(());
        }
        // What the caller asks for has begun already.
        if record.revived && !record.is_finished() && !record.is_stopped() && tasks.is_empty() {
            return self.change(caller, key, &settings);
        }
        require_finished(&record, "wait for it or cancel it first")?;
        require_pages(&record)?;
        if record.out_of_step {
            let message = format!("no result of job {} is sure: submit it again", record.id);
            return Err(Status::failed_precondition(message).into());
        }
        let unfinished = record.counts.total - record.counts.succeeded - record.counts.skipped;
        if record.sequence + unfinished > limits::TASKS_PER_JOB {
            let message = format!("job {} has been retried too often", record.id);
            return Err(Status::out_of_range(message).into());
        }
        tasks.sort_unstable();
        tasks.dedup();
        let results = self.results_to_void(&record, &tasks)?;
        self.own_job(caller, key)?;
        let spec = self.changed_spec(key, &settings)?;
        self.require_no_namesake(&record.owner, spec.wire())?;

        self.apply_settings(key, spec, &settings);
        if record.run.is_some() && !tasks.is_empty() {
            let cancelled = self.core.on_retry(key, Round::Continued);
            self.retry_in_run(key, &tasks)?;
            self.consult_earlier_jobs(key)?;
            return self.revive(&record, cancelled);
        }
        let voided = results.iter().map(|(_, state)| *state).collect();
        let round = if tasks.is_empty() { Round::Whole } else { Round::Partial { tasks, voided } };
        let cancelled = self.core.on_retry(key, round);
        for (row, _) in results {
            self.void_single_result(key, row)?;
        }
        self.consult_earlier_jobs(key)?;
        self.revive(&record, cancelled)
    }

    /// The results that these tasks have now.
    fn results_to_void(
        &mut self,
        job: &JobRecord,
        tasks: &[u64],
    ) -> Result<Vec<(RowId, TaskState)>> {
        if tasks.len() > MOST_TASKS_NAMED {
            let message = format!("a retry may name at most {MOST_TASKS_NAMED} tasks");
            return Err(Status::out_of_range(message).into());
        }
        require_tasks(job, tasks.iter().copied().map(TaskNumber))?;
        self.flush()?;
        let mut results = Vec::new();
        for &task in tasks {
            let row = RowId::of(job.job_id(), TaskNumber(task));
            match self.store.ended(row)? {
                Some(ended) if ended.state().is_done() => {
                    let message = format!("task {task} of job {} is done already", job.id);
                    return Err(Status::failed_precondition(message).into());
                }
                Some(ended) if job.counts_result(ended.state(), ended.round) => {
                    results.push((row, ended.state()));
                }
                _ => {}
            }
        }
        Ok(results)
    }

    /// `cancelled` are the jobs that the end of `retried` once cancelled.
    fn revive(&mut self, retried: &JobRecord, cancelled: Vec<JobKey>) -> Result<()> {
        let mut due: Vec<_> = cancelled.into_iter().map(|key| (retried.job_id(), key)).collect();
        let mut revived = Vec::new();
        while let Some((cause, key)) = due.pop() {
            let Some(record) = self.find_record(key)? else { continue };
            // Without all its items, it could not succeed.
            if record.cancelled_by() != Some(cause) || record.intake() != Intake::Complete {
                continue;
            }
            if self.core.record(key).is_none() {
                self.load_jobs([record.clone()])?;
            }
            // A job that is damaged has been let go again.
            let Some(spec) = self.core.spec(key).map(|spec| spec.wire()) else { continue };
            if spec.tied || self.require_no_namesake(&record.owner, spec).is_err() {
                continue;
            }
            let later = self.core.on_retry(key, Round::Revived);
            due.extend(later.into_iter().map(|later| (record.job_id(), later)));
            self.consult_earlier_jobs(key)?;
            revived.push(record.id);
        }
        revived.sort_unstable();
        if let Some(record) = self.core.record_mut(retried.job_key()) {
            record.revived_job_ids = revived;
        }
        Ok(())
    }
}
