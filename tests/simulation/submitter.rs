//! A user who submits one job, feeds it, watches it and collects its outputs.
//!
//! Like the real client it believes only replies, and repeats a call whose reply was lost.

use std::collections::{BTreeMap, BTreeSet};

use cluster_coordinator::engine::{Engine, Error};
use cluster_proto::{
    identity::{Caller, Role},
    ids::{AttemptId, JobKey, TaskNumber},
    pb::{self, BlobUse},
};
use fastrand::Rng;
use tonic::Code;

use crate::{
    disk::{Disk, blob, reservation},
    history::History,
    plan::JobPlan,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whim {
    Cancel,
    CancelTask(u64),
    Pause(bool),
    /// Only if the job has finished by then.
    Retry,
    /// Likewise, and only this one of the tasks that are not done.
    RetryTask(usize),
    Change(pb::Settings),
    /// Follows a `Cancel`, and waits for the job to finish.
    CancelAndRetry,
    Remove,
}

pub struct Submitter {
    pub plan: JobPlan,
    pub key: JobKey,
    pub whims: Vec<Whim>,
    /// The coordinator that it last attended, by number of starts.
    attended: u32,
    position: pb::WatchRequest,
    /// The job as last seen.
    pub job: Option<pb::Job>,
    /// The results shown to the user that still stand.
    pub results: BTreeMap<u64, pb::Task>,
    /// Outputs that the next call says are in place, that it says could not be put there, and
    /// that it has ever said are in place.
    pub to_collect: BTreeSet<u64>,
    pub undelivered: BTreeSet<u64>,
    collected: BTreeSet<u64>,
    /// What this turn's calls will have done if their replies arrive.
    is_collecting: bool,
    is_obeying_whim: bool,
    /// It has asked for the job's removal, or retention has deleted it.
    pub may_be_gone: bool,
    is_gone: bool,
    /// The retry of an earlier job has revived this one, and it has yet to hear of that.
    pub is_outdated: bool,
    /// A commit has shown it finished without success.
    pub has_failed: bool,
    pub was_changed: bool,
    pub was_partly_retried: bool,
}

impl Submitter {
    pub fn new(plan: JobPlan, key: JobKey) -> Self {
        let in_task_order = plan.in_task_order;
        Self {
            plan,
            key,
            whims: Vec::new(),
            attended: 0,
            position: pb::WatchRequest { job: key.0, in_task_order, ..Default::default() },
            job: None,
            results: BTreeMap::new(),
            to_collect: BTreeSet::new(),
            undelivered: BTreeSet::new(),
            collected: BTreeSet::new(),
            is_collecting: false,
            is_obeying_whim: false,
            may_be_gone: false,
            is_gone: false,
            is_outdated: false,
            has_failed: false,
            was_changed: false,
            was_partly_retried: false,
        }
    }

    pub fn caller(&self) -> Caller {
        Caller::Member { name: self.plan.owner.to_owned(), role: Role::User }
    }

    pub fn earlier_jobs(&self) -> impl Iterator<Item = JobKey> + use<> {
        self.plan.checked_spec().earlier_jobs().collect::<Vec<_>>().into_iter()
    }

    pub fn is_unsubmitted(&self) -> bool {
        self.job.is_none() && !self.is_gone
    }

    pub fn is_watching(&self) -> bool {
        self.plan.is_watched || self.job.is_none()
    }

    pub fn is_done(&self) -> bool {
        let has_ended = self.job.as_ref().is_some_and(|job| job.finished && job.uncollected == 0);
        self.is_gone || (has_ended && self.whims.is_empty() && !self.is_outdated)
    }

    /// Whether a job that runs after this one may start.
    pub fn has_let_go(&self, history: &History) -> bool {
        let collects = self.plan.checked_spec().needs_collecting();
        let is_over = |task| {
            history.has_succeeded(self.key, task) && (!collects || self.collected.contains(&task))
        };
        self.may_be_gone || (1..=self.plan.tasks.len() as u64).all(is_over)
    }

    /// Nobody reads on in a pipe that was cancelled.
    pub fn has_abandoned_output(&self) -> bool {
        let is_cancelled = |job: &pb::Job| job.state() == pb::JobState::Cancelled;
        self.plan.spec.pipe && self.job.as_ref().is_some_and(is_cancelled)
    }

    /// Makes this turn's calls.
    pub fn call(&mut self, engine: &mut Engine, starts: u32, history: &mut History, disk: &Disk) {
        (self.is_collecting, self.is_obeying_whim) = (false, false);
        match self.try_calls(engine, starts, history, disk) {
            // The job, or one that it was to run after, has been deleted.
            Err(Error::Refused(status)) if status.code() == Code::NotFound => {
                self.may_be_gone |= self.job.is_none();
            }
            called => called.unwrap(),
        }
    }

    /// Takes the replies, and reads on in the job's results.
    pub fn hear(&mut self, engine: &mut Engine, history: &History, disk: &Disk, rng: &mut Rng) {
        let Ok(job) = engine.describe_progress(self.key) else {
            assert!(self.may_be_gone, "an acknowledged job was lost");
            return self.is_gone = true;
        };
        self.is_outdated = false;
        if self.is_collecting {
            self.to_collect = self.undelivered.extract_if(.., |_| rng.u8(..4) == 0).collect();
        }
        if self.is_obeying_whim {
            self.whims.remove(0);
        }
        if let Some(before) = &self.job {
            let [was, is] = [before, &job].map(|job| job.tasks.unwrap().total);
            assert!(is >= was, "acknowledged items were lost");
            if job.round > before.round {
                self.forget_void_results(engine);
                (self.position.after_sequence, self.position.after_task) = (job.round_sequence, 0);
            }
        }
        loop {
            let page = engine.watch(&mut self.position).unwrap();
            for task in page.response.tasks {
                self.check_result(&task, history);
                let result = task.result.as_ref().unwrap();
                let is_output = !result.outputs.is_empty();
                if is_output && self.plan.fumbles && rng.u8(..4) == 0 {
                    self.undelivered.insert(task.number);
                } else if is_output || result.stdout.is_some() {
                    self.to_collect.insert(task.number);
                }
                self.results.insert(task.number, task);
            }
            self.job = page.response.job;
            if !page.more {
                break;
            }
        }
        self.check_kept(&job, disk);
    }

    pub fn remove(&mut self, engine: &mut Engine) {
        self.may_be_gone = true;
        engine.remove(&self.caller(), self.key).unwrap();
    }

    fn try_calls(
        &mut self,
        engine: &mut Engine,
        starts: u32,
        history: &mut History,
        disk: &Disk,
    ) -> Result<(), Error> {
        let (caller, key) = (self.caller(), self.key);
        if self.is_gone {
            return Ok(());
        }
        let Some(job) = self.job.clone() else {
            // A block can be stored only for a job that exists.
            let count = if self.plan.spec.pipe { 0 } else { self.plan.batch };
            let items: Vec<_> =
                (0..count.min(self.plan.tasks.len())).map(|at| self.item(at)).collect();
            let open = items.len() < self.plan.tasks.len();
            let spec = Some(self.plan.spec.clone());
            return engine
                .submit(&caller, key, pb::SubmitRequest { key: key.0, spec, items, open })
                .map(drop);
        };
        if std::mem::replace(&mut self.attended, starts) != starts {
            engine.attend(&caller, pb::AttendRequest { job: key.0, ..Default::default() })?;
        }
        let feeding = job.open || (job.cut_short && job.round == 0);
        if feeding {
            self.add_items(engine, disk)?;
        }
        if self.plan.checked_spec().has_inputs() {
            self.provide(engine, disk)?;
        }
        let is_over = job.finished && !feeding;
        let whim = self.whims.first().copied();
        self.is_obeying_whim = whim.is_some_and(|whim| whim != Whim::CancelAndRetry || is_over);
        match whim {
            Some(Whim::Cancel) => engine.cancel(&caller, key, &[])?,
            Some(Whim::CancelTask(task)) if task <= job.tasks.unwrap().total => {
                engine.cancel(&caller, key, &[TaskNumber(task)])?;
            }
            Some(Whim::Pause(paused)) => engine.set_paused(&caller, key, paused)?,
            // Nobody collects for one round while starting the next.
            Some(Whim::Retry | Whim::CancelAndRetry) if is_over => {
                history.note_retry(key.0);
                return engine.retry(
                    &caller,
                    pb::RetryRequest { job: key.0, round: job.round, ..Default::default() },
                );
            }
            Some(Whim::RetryTask(place)) if is_over => {
                return self.retry_task(engine, history, place);
            }
            Some(Whim::Change(settings)) => self.change(engine, &settings)?,
            Some(Whim::Remove) if is_over => {
                self.remove(engine);
                return Ok(());
            }
            _ => {}
        }
        self.collect(engine)
    }

    fn collect(&mut self, engine: &mut Engine) -> Result<(), Error> {
        if self.has_abandoned_output()
            || (self.to_collect.is_empty() && self.undelivered.is_empty())
        {
            return Ok(());
        }
        self.is_collecting = true;
        self.collected.extend(&self.to_collect);
        let failure = |task: &u64| pb::Undelivered { task: *task, detail: "disk full".to_owned() };
        let request = pb::CollectRequest {
            sequences: Vec::new(),
            job: self.key.0,
            tasks: self.to_collect.iter().copied().collect(),
            undelivered: self.undelivered.iter().map(failure).collect(),
            collector: 0,
        };
        engine.collect(&self.caller(), request)
    }

    /// No retry voids the result of a task that is done, and delivered if that was tried.
    fn forget_void_results(&mut self, engine: &mut Engine) {
        let request = pb::ListTasksRequest { job: self.key.0, ..Default::default() };
        let listed = engine.list_tasks(request).unwrap().tasks;
        self.results.retain(|number, shown| {
            let stands = listed.iter().any(|task| task.sequence == shown.sequence);
            let was_undelivered =
                self.undelivered.contains(number) || self.to_collect.contains(number);
            assert!(
                stands || was_undelivered || !shown.state().is_done(),
                "a retry voided {shown:?}"
            );
            stands
        });
        for waiting in [&mut self.to_collect, &mut self.undelivered] {
            waiting.retain(|task| self.results.contains_key(task));
        }
    }

    fn item(&self, index: usize) -> pb::Item {
        let spec = &self.plan.spec;
        pb::Item {
            values: vec![index.to_string().into()],
            node: if spec.broadcast { format!("node{index}") } else { String::new() },
            stdin: spec.pipe.then(|| input(index as u64 + 1).into()),
            ..pb::Item::default()
        }
    }

    /// Adds a batch of items, or as many as the spool has room for the blocks of.
    fn add_items(&self, engine: &mut Engine, disk: &Disk) -> Result<(), Error> {
        let (first, all) =
            (engine.describe_progress(self.key)?.tasks.unwrap().total, self.plan.tasks.len());
        // With nothing left to add, this closes a job that was reopened.
        let mut request =
            pb::AddItemsRequest { job: self.key.0, first_task: first + 1, ..Default::default() };
        if first == all as u64 {
            return engine.add_items(&self.caller(), request);
        }
        for index in (first as usize..all).take(self.plan.batch) {
            request.first_task = index as u64 + 1;
            if self.plan.spec.pipe && !self.upload(engine, disk, request.first_task)? {
                break;
            }
            (request.items, request.open) = (vec![self.item(index)], index + 1 < all);
            engine.add_items(&self.caller(), request.clone())?;
            if engine.describe_progress(self.key)?.tasks.unwrap().total < request.first_task {
                break;
            }
        }
        Ok(())
    }

    /// Provides inputs in order, until the spool has no room for the next.
    fn provide(&self, engine: &mut Engine, disk: &Disk) -> Result<(), Error> {
        let job = engine.describe_progress(self.key)?;
        // After a retry whose reply was lost, the user does not yet know what is to be done.
        if job.finished || self.job.as_ref().is_some_and(|seen| seen.round != job.round) {
            return Ok(());
        }
        for task in job.provided + 1..=job.tasks.unwrap().total {
            let (job, round) = (self.key.0, job.round);
            let mut request =
                pb::ProvideRequest { job, round, through: task, ..Default::default() };
            let is_due =
                engine.core.record(self.key).is_some_and(|of| of.is_in_round(TaskNumber(task)));
            if is_due && !self.results.get(&task).is_some_and(|result| result.state().is_done()) {
                if !self.upload(engine, disk, task)? {
                    break;
                }
                let files = vec![pb::File { content: Some(input(task)), ..pb::File::default() }];
                request.tasks.push(pb::Inputs { task, files, ..pb::Inputs::default() });
            }
            engine.provide(&self.caller(), request)?;
        }
        Ok(())
    }

    /// Returns whether the task's input was taken.
    fn upload(&self, engine: &mut Engine, disk: &Disk, task: u64) -> Result<bool, Error> {
        let owner = AttemptId { job: self.key, task, attempt: 0 };
        match disk.upload(
            engine,
            &self.caller(),
            &reservation(owner, [(&input(task), BlobUse::Input)]),
        ) {
            Err(Error::Refused(status)) if status.code() == Code::Aborted => Ok(false),
            uploaded => uploaded,
        }
    }
}

/// Every third is the same, and all jobs share them.
fn input(task: u64) -> pb::Content {
    blob(if task.is_multiple_of(3) { 0 } else { task })
}
