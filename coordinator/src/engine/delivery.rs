//! Frees outputs that have been collected, or that a retry has made void.

use cluster_proto::{
    identity::Caller,
    ids::{JobKey, TaskId, TaskNumber},
    pb::{self, Cause},
};

use super::{Engine, Result};
use crate::{
    core::{EndedRecord, JobRecord},
    store::{self, RowId},
};

impl Engine {
    pub fn collect(&mut self, caller: &Caller, request: pb::CollectRequest) -> Result<()> {
        let key = JobKey(request.job);
        let record = self.own_job(caller, key)?;
        self.collectors.require(&record, request.collector)?;
        self.flush()?;
        let mut sequences = request.sequences.into_iter();
        let delivered = request.tasks.into_iter().map(|task| (task, sequences.next(), None));
        let undelivered = request
            .undelivered
            .into_iter()
            .map(|failure| (failure.task, None, Some(failure.detail)));
        for (task, sequence, failure) in delivered.chain(undelivered) {
            let task = RowId::of(record.job_id(), TaskNumber(task));
            let stored = self.store.ended(task)?;
            let waiting = |ended: &EndedRecord| {
                ended.uncollected
                    && sequence.is_none_or(|sequence| sequence == ended.sequence)
                    && record.counts_result(ended.state(), ended.round)
            };
            if let Some(ended) = stored.filter(waiting) {
                self.settle_delivery(&record, task, ended, failure)?;
            }
        }
        Ok(())
    }

    /// Moves a result from an earlier round into its task's history, frees what it holds, and
    /// returns its number of attempts.
    pub(super) fn void_result(&mut self, key: JobKey, task: RowId) -> store::Result<u32> {
        let Some(mut ended) = self.store.ended(task)? else { return Ok(0) };
        let attempts = ended.attempts;
        if let Some(attempt) = ended.as_earlier_attempt() {
            self.store.batch.add_earlier_attempt(task, &attempt);
        }
        if ended.uncollected {
            let run = self.core.record(key).filter(|job| job.run.is_some());
            if let Some(run) = run.filter(|_| ended.state().is_done()).cloned() {
                self.forget_undelivered(&run, &ended);
            }
            self.free_outputs(key, task, &mut ended)?;
            self.store.batch.amend_ended(task, ended.into());
        }
        Ok(attempts)
    }

    /// As [`Self::void_result`], for a result whose round goes on counting.
    pub(super) fn void_single_result(&mut self, key: JobKey, task: RowId) -> store::Result<()> {
        self.void_result(key, task)?;
        if let Some(ended) = self.store.ended(task)? {
            self.store
                .batch
                .amend_ended(task, EndedRecord { round: EndedRecord::VOID, ..ended }.into());
        }
        Ok(())
    }

    fn settle_delivery(
        &mut self,
        job: &JobRecord,
        task: RowId,
        mut ended: EndedRecord,
        failure: Option<String>,
    ) -> store::Result<()> {
        let (key, before) = (job.job_key(), ended.state());
        if failure.is_some() {
            self.forget_undelivered(job, &ended);
            self.ledger.keep_undelivered(&mut self.store, task)?;
        } else {
            self.free_outputs(key, task, &mut ended)?;
            ended.collected = true;
        }
        match (ended.result.cause(), failure) {
            (Cause::Succeeded | Cause::Skipped | Cause::Undelivered, Some(detail)) => {
                ended.result.outcome = Some(pb::Outcome::new(Cause::Undelivered, detail));
                ended.round = job.round;
            }
            (Cause::Undelivered, None) => {
                ended.result.outcome = Some(pb::Outcome {
                    exit_code: Some(0),
                    ..pb::Outcome::new(Cause::Succeeded, "")
                });
            }
            _ => {}
        }
        if ended.state() != before {
            self.core.on_delivery_changed(
                TaskId { job: key, number: task.task() },
                before,
                ended.state(),
            );
        }
        self.store.batch.amend_ended(task, ended.into());
        Ok(())
    }

    /// Drops the bytes of a result's outputs, and keeps their names and sizes.
    fn free_outputs(
        &mut self,
        key: JobKey,
        task: RowId,
        ended: &mut EndedRecord,
    ) -> store::Result<()> {
        let piped = self.core.spec(key).is_some_and(|spec| spec.wire().pipe);
        let result = &mut ended.result;
        let files = result.outputs.iter_mut().filter_map(|file| file.content.as_mut());
        files
            .chain(result.stdout.as_mut().filter(|_| piped))
            .for_each(|content| content.inline.clear());
        ended.uncollected = false;
        self.core.on_outputs_freed(key);
        self.ledger.release_outputs(&mut self.store, task)
    }
}
