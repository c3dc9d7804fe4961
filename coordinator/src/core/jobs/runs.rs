//! A run and its steps.
//!
//! A run has the record and the numbering, and no task of its own in memory. Each step that has
//! tasks to give is a job of its own, with its own key and specification, so placement and agents
//! treat it like any other. Such a job is never stored, and no user can name it: it follows its
//! run's state, and hands its results up to be judged.

use std::{collections::BTreeMap, mem};

use bytes::Bytes;
use cluster_proto::{
    ids::{JobKey, TaskId, TaskNumber},
    pb::{self, TaskState},
    spec::Spec,
};

use super::{Definition, Job, Jobs, Work, attempts::count_in_job};
use crate::core::{
    EndedRecord, Ending, Intake, JobRecord, JobState, LiveRecord, StepRecord, Turn, Write,
};

pub enum Role {
    Plain,
    Run {
        /// The steps that are jobs now.
        steps: BTreeMap<usize, JobKey>,
        /// Its planner has nothing more to give.
        is_exhausted: bool,
    },
    Step {
        run: JobKey,
        index: usize,
        name: String,
        /// It starts no task until later steps have used up some of its files.
        is_held_back: bool,
    },
}

/// What it takes to make a job of a step.
pub struct Step {
    pub index: usize,
    pub name: String,
    /// No other job may have it.
    pub key: JobKey,
    pub spec: Spec,
    pub live: Vec<(Work, LiveRecord)>,
}

impl Role {
    pub fn of(record: &JobRecord) -> Self {
        match record.run {
            Some(_) => Self::Run { steps: BTreeMap::new(), is_exhausted: false },
            None => Self::Plain,
        }
    }
}

impl Job {
    pub fn role(&self) -> &Role {
        &self.role
    }

    pub fn is_step(&self) -> bool {
        matches!(self.role, Role::Step { .. })
    }

    pub fn is_held_back(&self) -> bool {
        matches!(self.role, Role::Step { is_held_back: true, .. })
    }

    pub fn hold_back(&mut self, holds: bool) {
        if let Role::Step { is_held_back, .. } = &mut self.role {
            *is_held_back = holds;
        }
    }

    pub fn add_page(&mut self, is_last: bool, turn: &mut Turn) {
        self.record.run.as_mut().expect("only a run has pages").pages += 1;
        self.record.fed_unix_micros = turn.now.unix_micros;
        self.add_items(0, !is_last, turn);
    }

    /// The job as its user knows it.
    pub fn owner_key(&self) -> JobKey {
        match self.role {
            Role::Step { run, .. } => run,
            Role::Plain | Role::Run { .. } => self.key(),
        }
    }

    /// The job that a step of this run is now, if any.
    pub fn step(&self, index: usize) -> Option<JobKey> {
        match &self.role {
            Role::Run { steps, .. } => steps.get(&index).copied(),
            Role::Plain | Role::Step { .. } => None,
        }
    }

    pub fn step_keys(&self) -> impl Iterator<Item = JobKey> {
        let steps = if let Role::Run { steps, .. } = &self.role { Some(steps) } else { None };
        steps.into_iter().flat_map(BTreeMap::values).copied()
    }

    /// Numbers a step's tasks, after all that the run has.
    pub fn expand(&mut self, step: usize, count: u64, digest: Bytes) {
        let first_task = self.record.counts.total + 1;
        self.record.counts.total += count;
        let step = self.step_record(step);
        (step.first_task, step.counts.total, step.digest) = (first_task, count, digest);
    }

    /// Gives a step one more task to grant.
    pub fn admit(&mut self, work: Work) {
        self.record.counts.total += 1;
        self.record.set_intake(Intake::Open);
        self.window.push_back(work);
    }

    /// The results of a run's steps that have yet to be judged.
    pub fn take_endings(&mut self) -> Vec<Ending> {
        mem::take(&mut self.endings)
    }

    pub fn has_endings(&self) -> bool {
        !self.endings.is_empty()
    }

    /// Makes this the result of one of a run's tasks.
    pub fn accept(&mut self, mut ending: Ending, turn: &mut Turn) {
        let (state, ended) = (ending.record.state(), &mut *ending.record);
        (ended.round, ended.sequence) = (self.record.round, self.record.sequence + 1);
        ended.uncollected = !ended.result.outputs.is_empty();
        count_in_job(&mut self.record, ended);
        self.record.recount_in_step(ending.task, None, Some(state));
        ending.has_blobs = self.record.has_blobs;
        turn.effects.writes.push(Write::Ended(ending));
        if matches!(state, TaskState::Failed | TaskState::Lost) {
            self.halt_if_due(turn);
        }
    }

    /// One of a run's tasks, which had ended in this state, is pending again.
    pub fn reopen_task(&mut self, task: TaskNumber, state: TaskState) {
        *self.record.count_mut(state) -= 1;
        self.record.recount_in_step(task, Some(state), None);
    }

    pub fn set_exhausted(&mut self, exhausted: bool) {
        if let Role::Run { is_exhausted, .. } = &mut self.role {
            *is_exhausted = exhausted;
        }
    }

    /// New settings may replace the memory that steps have learned to need.
    pub fn unlearn_memory(&mut self, settings: &pb::Settings) {
        let run = self.record.run.as_mut().expect("only a run has steps");
        for step in &mut run.steps {
            let most = settings.max_memory_bytes.unwrap_or(u64::MAX);
            let most = if settings.memory_bytes.is_some() { 0 } else { most };
            step.learned_memory_bytes = step.learned_memory_bytes.min(most);
        }
    }

    fn step_record(&mut self, step: usize) -> &mut StepRecord {
        &mut self.record.run.as_mut().expect("only a run has steps").steps[step]
    }

    fn steps_mut(&mut self) -> &mut BTreeMap<usize, JobKey> {
        let Role::Run { steps, .. } = &mut self.role else { panic!("only a run has steps") };
        steps
    }
}

impl Ending {
    /// Of a run's task that no node had.
    pub fn unrun(job: &JobRecord, task: TaskNumber, record: EndedRecord) -> Self {
        let (job, record) = (job.job_id(), Box::new(record));
        Self { job, task, record, was_live: false, has_inputs: false, has_blobs: false }
    }
}

impl Jobs {
    pub fn add_step(&mut self, run: JobKey, step: Step, turn: &mut Turn) {
        let Step { index, name, key, spec, live } = step;
        let parent = self.change(run);
        parent.steps_mut().insert(index, key);
        parent.step_record(index).key = key.0;
        let of_run = &parent.record;
        let mut record = JobRecord::new(of_run.job_id(), key, &of_run.owner, &spec, 0);
        record.counts.total = live.len() as u64;
        record.round = of_run.round;
        // Nothing is loaded from the store for it.
        record.taken = u32::MAX.into();
        record.revision = of_run.revision;
        let mut job = Job::new(record, Definition { spec, shared: Vec::new() }, live);
        job.role = Role::Step { run, index, name, is_held_back: false };
        self.add(job, turn);
    }

    /// The jobs that hold a job's tasks: itself, or its steps.
    pub fn holders<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Job> {
        let own = job.record.run.is_none().then_some(job);
        own.into_iter().chain(job.step_keys().map(|key| &self[key]))
    }

    /// A task as placement knows it, unless its job or step has nothing in memory.
    pub fn locate(&self, task: TaskId) -> Option<TaskId> {
        let job = self.get(task.job)?;
        let Some(run) = &job.record.run else { return Some(task) };
        Some(TaskId { job: job.step(run.locate(task.number)?.0)?, ..task })
    }

    /// Passes a run's state down to its steps, or what a step has to tell up to its run.
    pub(super) fn relay(&mut self, key: JobKey, turn: &mut Turn) {
        match self[key].role {
            Role::Plain => {}
            Role::Run { .. } => self.lead_steps(key, turn),
            Role::Step { run, index, .. } => self.report_to_run(key, run, index),
        }
    }

    /// For a step that is being let go.
    pub(super) fn remove_step(&mut self, step: &Job) {
        if let Role::Step { run, index, .. } = step.role {
            self.change(run).steps_mut().remove(&index);
        }
    }

    fn lead_steps(&mut self, key: JobKey, turn: &mut Turn) {
        let Role::Run { steps, is_exhausted } = &self[key].role else { return };
        let (state, run) = (self[key].record.state(), self[key].record.run.as_ref());
        let is_over =
            |index: usize| *is_exhausted || run.is_some_and(|of| of.steps[index].unended() == 0);
        let to_change = steps.iter().filter_map(|(index, key)| {
            let record = &self[*key].record;
            let closes = record.intake() == Intake::Open && is_over(*index);
            (closes || record.state() != state).then_some((*key, closes))
        });
        for (key, closes) in to_change.collect::<Vec<_>>() {
            let step = self.change(key);
            if closes {
                step.record.set_intake(Intake::Complete);
            }
            match state {
                JobState::Going => step.pause(None),
                JobState::Paused(pause) => step.pause(Some(pause)),
                JobState::Stopping(stop) => step.stop(stop, String::new(), turn),
                JobState::Finished(_) => unreachable!("a run outlasts its steps"),
            }
        }
    }

    fn report_to_run(&mut self, key: JobKey, run: JobKey, index: usize) {
        let step = self.by_key.get_mut(&key).expect("the step has just changed");
        let (endings, notices) = (step.take_endings(), mem::take(&mut step.record.notices));
        let (started, learned) =
            (step.record.started_unix_micros, step.spec.wire().learned_memory_bytes);
        let revision = step.record.revision;
        let run = self.change(run);
        run.endings.extend(endings);
        notices.into_iter().for_each(|notice| run.add_notice(notice));
        run.step_record(index).learned_memory_bytes = learned;
        run.record.revision = run.record.revision.max(revision);
        if run.record.started_unix_micros == 0 {
            run.record.started_unix_micros = started;
        }
    }
}
