//! What users do to a job that exists: attend, cancel, pause, change and remove.

use cluster_proto::{
    identity::Caller,
    ids::{JobId, JobKey, TaskId, TaskNumber},
    pb,
    spec::Spec,
};
use tonic::Status;

use super::{Engine, Result, runs::changed_run};
use crate::{
    core::{JobRecord, Pause},
    store::{EXPECTED_AT_ONCE, RowId},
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
        require_tasks(&record, tasks.iter().copied())?;
        if tasks.is_empty() {
            if record.cancelled_by().is_some() {
                // The core must have it, to note that no retry of that other job revives it now.
                self.own_job(caller, key)?;
            }
            let by = if record.owner == caller.name() {
                String::new()
            } else {
                format!(" by {}", caller.name())
            };
            self.core.on_cancel(key, format!("it was cancelled{by}"));
        }
        if record.run.is_some() {
            return Ok(self.cancel_in_run(key, tasks)?);
        }
        let is_open = |task: &TaskNumber| !record.is_finished() && record.is_in_round(*task);
        let tasks = Vec::from_iter(tasks.iter().copied().filter(is_open));
        for (place, &task) in tasks.iter().enumerate() {
            if place % EXPECTED_AT_ONCE == 0 {
                let next = &tasks[place..tasks.len().min(place + EXPECTED_AT_ONCE)];
                self.store.expect_tasks(record.job_id(), next)?;
            }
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

    pub fn change(&mut self, caller: &Caller, key: JobKey, settings: &pb::Settings) -> Result<()> {
        let record = self.own_record(caller, key)?;
        if record.is_finished() || record.is_stopped() {
            let message = format!("job {} has no task left to start", record.id);
            return Err(Status::failed_precondition(message).into());
        }
        let spec = self.changed_spec(key, settings)?;
        self.apply_settings(key, spec, settings);
        Ok(())
    }

    /// `spec` is from [`Self::changed_spec`].
    pub(super) fn apply_settings(&mut self, key: JobKey, spec: Spec, settings: &pb::Settings) {
        let is_run = !spec.wire().steps.is_empty();
        self.core.on_settings_changed(key, spec);
        if is_run {
            self.change_steps(key, settings);
        }
    }

    /// For a job that the core has.
    pub(super) fn changed_spec(
        &self,
        key: JobKey,
        settings: &pb::Settings,
    ) -> Result<Spec, Status> {
        let spec = self.core.spec(key).expect("the caller has loaded the job");
        let changed = match spec.wire().steps.is_empty() {
            true => spec.changed(settings),
            false => changed_run(spec, settings),
        };
        changed.map_err(|error| Status::invalid_argument(error.to_string()))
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

pub(super) fn require_tasks(
    record: &JobRecord,
    tasks: impl IntoIterator<Item = TaskNumber>,
) -> Result<(), Status> {
    match tasks.into_iter().find(|task| !(1..=record.counts.total).contains(&task.0)) {
        Some(task) => Err(Status::not_found(format!("job {} has no task {task}", record.id))),
        None => Ok(()),
    }
}

pub(super) fn require_finished(record: &JobRecord, remedy: &str) -> Result<(), Status> {
    match record.is_finished() {
        true => Ok(()),
        false => Err(Status::failed_precondition(format!(
            "job {} has not finished: {remedy}",
            record.id
        ))),
    }
}
