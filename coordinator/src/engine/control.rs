//! What users do to a job that exists: attend, cancel, pause, retry and remove.

use cluster_proto::{
    identity::Caller,
    ids::{JobId, JobKey, TaskId, TaskNumber},
    limits, pb,
};
use tonic::Status;

use super::{Engine, Result};
use crate::{
    core::{JobRecord, Pause},
    store::RowId,
};

/// An open `Attend` call, to be handed back when it ends.
#[derive(Clone, Copy, Debug)]
pub struct Attendance {
    submitter_of: Option<JobKey>,
    lender: Option<TaskId>,
}

impl Engine {
    pub fn attend(&mut self, caller: &Caller, request: pb::AttendRequest) -> Result<Attendance> {
        let submitter_of = (!request.lend_only).then_some(JobKey(request.job));
        if let Some(key) = submitter_of {
            self.own_job(caller, key)?;
            self.core.on_submitter_arrived(key);
        }
        // The ids come from the caller's environment, and may be those of another cluster.
        let parent =
            self.store.tables().job_with_id(JobId(request.parent_job_id))?.filter(|parent| {
                self.core
                    .record(*parent)
                    .is_some_and(|record| caller.is_admin() || record.owner == caller.name())
            });
        let lender = parent.map(|job| TaskId { job, number: TaskNumber(request.parent_task) });
        if let Some(task) = lender {
            self.core.on_lending(task, true);
        }
        Ok(Attendance { submitter_of, lender })
    }

    pub fn leave(&mut self, attendance: Attendance) {
        if let Some(key) = attendance.submitter_of {
            self.core.on_submitter_left(key);
        }
        if let Some(task) = attendance.lender {
            self.core.on_lending(task, false);
        }
    }

    /// With no tasks, cancels the whole job.
    pub fn cancel(&mut self, caller: &Caller, key: JobKey, tasks: &[TaskNumber]) -> Result<()> {
        let record = self.own_record(caller, key)?;
        if let Some(task) = tasks.iter().find(|task| !(1..=record.counts.total).contains(&task.0)) {
            return Err(Status::not_found(format!("job {} has no task {task}", record.id)).into());
        }
        if tasks.is_empty() {
            let by = if record.owner == caller.name() {
                String::new()
            } else {
                format!(" by {}", caller.name())
            };
            self.core.on_cancel(key, format!("it was cancelled{by}"));
        }
        for &task in tasks.iter().filter(|_| !record.is_finished()) {
            self.flush()?;
            let row = RowId::of(record.job_id(), task);
            let mut work = self.store.load_task(row)?;
            work.earlier_attempts = match self.store.ended(row)? {
                Some(ended) if record.counts_result(ended.state(), ended.round) => continue,
                Some(_) => self.void_result(key, row)?,
                None => 0,
            };
            self.core.on_cancel_task(key, work);
        }
        Ok(())
    }

    pub fn set_paused(&mut self, caller: &Caller, key: JobKey, paused: bool) -> Result<()> {
        self.own_record(caller, key)?;
        self.core.on_pause(key, paused.then_some(Pause::ByUser));
        Ok(())
    }

    pub fn retry(&mut self, caller: &Caller, key: JobKey, round: u32) -> Result<()> {
        let record = self.own_record(caller, key)?;
        let unfinished = record.counts.total - record.counts.succeeded - record.counts.skipped;
        if record.round != round || record.has_succeeded() {
            return Ok(());
        }
        require_finished(&record, "wait for it or cancel it first")?;
        if record.sequence + unfinished > limits::TASKS_PER_JOB {
            return Err(Status::out_of_range(format!(
                "job {} has been retried too often",
                record.id
            ))
            .into());
        }
        self.own_job(caller, key)?;
        self.core.on_retry(key);
        self.consult_earlier_jobs(key)
    }

    pub fn remove(&mut self, caller: &Caller, key: JobKey) -> Result<()> {
        if self.find_record(key)?.is_none() {
            return Ok(());
        }
        let record = self.own_record(caller, key)?;
        require_finished(&record, "cancel it first")?;
        Ok(self.delete_job(&record)?)
    }
}

fn require_finished(record: &JobRecord, remedy: &str) -> Result<(), Status> {
    match record.is_finished() {
        true => Ok(()),
        false => Err(Status::failed_precondition(format!(
            "job {} has not finished: {remedy}",
            record.id
        ))),
    }
}
