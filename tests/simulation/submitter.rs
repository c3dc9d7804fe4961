//! A user who submits one job, feeds it, watches it and collects its outputs.
//!
//! Like the real client it believes only replies, and repeats a call whose reply was lost.

use std::collections::BTreeMap;

use cluster_coordinator::engine::{Engine, Error};
use cluster_proto::{
    identity::{Caller, Role},
    ids::{AttemptId, JobKey},
    pb::{self, BlobUse, Cause, TaskState},
};

use crate::{
    disk::Disk,
    host::{blob, reservation},
    ledger::Ledger,
    plan::JobPlan,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whim {
    Cancel,
    CancelTask(u64),
    Pause(bool),
    Retry,
}

/// What a turn's calls will have achieved if their replies arrive.
pub struct Progress {
    sent: usize,
}

pub struct Submitter {
    pub plan: JobPlan,
    pub key: JobKey,
    pub whims: Vec<Whim>,
    /// The coordinator that it last attended, by number of starts.
    attended: u32,
    /// Items that the coordinator has acknowledged.
    sent: usize,
    position: pb::WatchRequest,
    /// The job as last seen.
    pub job: Option<pb::Job>,
    /// The results shown to the user that still stand.
    pub results: BTreeMap<u64, pb::Task>,
    uncollected: Vec<u64>,
}

impl Submitter {
    pub fn new(plan: JobPlan, key: JobKey) -> Self {
        let position = pb::WatchRequest {
            job: key.0,
            in_task_order: plan.in_task_order,
            ..Default::default()
        };
        Self {
            plan,
            key,
            whims: Vec::new(),
            attended: 0,
            sent: 0,
            position,
            job: None,
            results: BTreeMap::new(),
            uncollected: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.whims.is_empty()
            && self.job.as_ref().is_some_and(|job| job.finished && job.uncollected == 0)
    }

    /// Makes this turn's calls.
    pub fn call(
        &mut self,
        engine: &mut Engine,
        starts: u32,
        ledger: &mut Ledger,
        disk: &Disk,
    ) -> Result<Progress, Error> {
        let caller = Caller::Member { name: self.plan.owner.to_owned(), role: Role::User };
        let sent = (self.sent + self.plan.batch).min(self.plan.tasks.len());
        let item = |index: usize| pb::Item {
            values: vec![index.to_string().into()],
            ..pb::Item::default()
        };
        let (items, open) = ((self.sent..sent).map(item).collect(), sent < self.plan.tasks.len());
        let Some(job) = self.job.clone() else {
            let request = pb::SubmitRequest {
                key: self.key.0,
                spec: Some(self.plan.spec.clone()),
                items,
                open,
            };
            return engine.submit(&caller, self.key, request).map(|_| Progress { sent });
        };
        if std::mem::replace(&mut self.attended, starts) != starts {
            engine.attend(&caller, pb::AttendRequest { job: self.key.0, ..Default::default() })?;
        }
        let feeding = job.open || (job.cut_short && job.round == 0);
        if feeding {
            let first_task = self.sent as u64 + 1;
            engine.add_items(
                &caller,
                pb::AddItemsRequest { job: self.key.0, first_task, items, open, hold_back: false },
            )?;
        }
        if !self.uncollected.is_empty() {
            engine.collect(
                &caller,
                pb::CollectRequest {
                    collector: 0,
                    job: self.key.0,
                    tasks: self.uncollected.clone(),
                    undelivered: Vec::new(),
                },
            )?;
        }
        if self.plan.checked_spec().has_inputs() {
            self.provide(engine, &caller, disk)?;
        }
        match self.whims.first().copied() {
            Some(Whim::Cancel) => engine.cancel(&caller, self.key, &[])?,
            Some(Whim::CancelTask(task)) if task <= job.tasks.unwrap().total => {
                engine.cancel(&caller, self.key, &[cluster_proto::ids::TaskNumber(task)])?
            }
            Some(Whim::Pause(paused)) => engine.set_paused(&caller, self.key, paused)?,
            Some(Whim::Retry) if job.finished && !feeding => {
                ledger.note_retry(self.key.0);
                engine.retry(&caller, self.key, job.round)?;
            }
            _ => {}
        }
        Ok(Progress { sent: if feeding { sent } else { self.sent } })
    }

    /// Takes the replies, and reads on in the job's results.
    pub fn hear(&mut self, progress: Progress, engine: &mut Engine, ledger: &Ledger) {
        let job = engine.describe_progress(self.key).expect("an acknowledged job was lost");
        if let Some(before) = &self.job {
            assert!(
                job.tasks.unwrap().total >= before.tasks.unwrap().total,
                "acknowledged items were lost"
            );
            if job.round > before.round {
                self.results.retain(|_, task| task.state().is_done());
                (self.position.after_sequence, self.position.after_task) = (job.round_sequence, 0);
            }
            if !self.whims.is_empty() {
                self.whims.remove(0);
            }
        }
        self.sent = progress.sent.min(job.tasks.unwrap().total as usize);
        self.uncollected.clear();
        loop {
            let page = engine.watch(&mut self.position).unwrap();
            page.response.tasks.into_iter().for_each(|task| self.accept(task, ledger));
            self.job = page.response.job;
            if !page.more {
                break;
            }
        }
    }

    /// Compares the finished job with all that the user was shown.
    pub fn check_final(&self, engine: &mut Engine) {
        let job = engine.describe_progress(self.key).unwrap();
        let request =
            pb::ListTasksRequest { job: self.key.0, with_content: true, ..Default::default() };
        let (listed, counts) = (engine.list_tasks(request).unwrap().tasks, job.tasks.unwrap());
        for task in &listed {
            match self.results.get(&task.number) {
                Some(shown) => {
                    assert_eq!((shown.sequence, shown.state), (task.sequence, task.state))
                }
                None => assert!(
                    task.result.is_none() && !job.reason.is_empty(),
                    "never shown: {task:?}"
                ),
            }
        }
        if counts.total == listed.len() as u64 {
            let count = |state: TaskState| {
                listed.iter().filter(|task| task.state() == state).count() as u64
            };
            let states =
                [TaskState::Succeeded, TaskState::Failed, TaskState::Lost, TaskState::Cancelled];
            assert_eq!(
                states.map(count),
                [counts.succeeded, counts.failed, counts.lost, counts.cancelled]
            );
        }
        assert_eq!((counts.pending, counts.running), (0, 0));
        let succeeded = counts.succeeded == self.plan.tasks.len() as u64;
        assert!(succeeded || job.state() != pb::JobState::Succeeded, "a false success: {job:?}");
    }

    fn accept(&mut self, task: pb::Task, ledger: &Ledger) {
        let result = task.result.as_ref().unwrap();
        if matches!(result.cause(), Cause::Succeeded | Cause::Exited) {
            let entry: usize = std::str::from_utf8(&result.stdout.as_ref().unwrap().inline)
                .unwrap()
                .parse()
                .unwrap();
            let run = &ledger.runs[entry];
            assert_eq!(
                run.attempt,
                AttemptId { job: self.key, task: task.number, attempt: task.attempts }
            );
            assert_eq!(run.ended.map(|(_, cause)| cause), Some(result.cause()));
            assert_eq!(task.node, format!("node{}", run.host));
        }
        if !result.outputs.is_empty() {
            self.uncollected.push(task.number);
        }
        let earlier = self.results.insert(task.number, task);
        assert!(earlier.is_none(), "a task has two accepted results: {earlier:?}");
    }

    /// Provides inputs in order, until the spool has no room for the next. Every third is the same.
    fn provide(&self, engine: &mut Engine, caller: &Caller, disk: &Disk) -> Result<(), Error> {
        let job = engine.describe_progress(self.key)?;
        for task in (job.provided + 1..=job.tasks.unwrap().total).filter(|_| !job.finished) {
            let mut request = pb::ProvideRequest {
                job: self.key.0,
                round: job.round,
                through: task,
                ..Default::default()
            };
            if !self.results.get(&task).is_some_and(|result| result.state().is_done()) {
                let content = blob(if task % 3 == 0 { 0 } else { task });
                let owner = AttemptId { job: self.key, task, attempt: 0 };
                match disk.upload(engine, caller, &reservation(owner, &content, BlobUse::Input)) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(Error::Refused(status)) if status.code() == tonic::Code::Aborted => break,
                    Err(error) => return Err(error),
                }
                let files = vec![pb::File { content: Some(content), ..pb::File::default() }];
                request.tasks.push(pb::Inputs { task, files, ..pb::Inputs::default() });
            }
            engine.provide(caller, request)?;
        }
        Ok(())
    }
}
