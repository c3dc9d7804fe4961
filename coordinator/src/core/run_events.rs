//! What a run's planner does to its job: a function for each event, and what it may ask.
//!
//! The caller has made sure that the core has the run.

use std::collections::BTreeSet;

use bytes::Bytes;
use cluster_proto::{
    ids::{JobKey, TaskId, TaskNumber},
    pb::{self, TaskState},
    spec::Spec,
};

use super::{Core, Ending, Step, Stop, Work, jobs::Job, nodes::Node};

/// How many of a step's tasks the core has.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepLoad {
    pub waiting: u64,
    pub granted: u64,
}

impl Core {
    /// The job that a user knows by this key, or whose step agents know by it.
    pub fn owner_of(&self, key: JobKey) -> JobKey {
        self.jobs.get(key).map_or(key, Job::owner_key)
    }

    /// `None` unless the step is a job now.
    pub fn step_load(&self, run: JobKey, step: usize) -> Option<StepLoad> {
        let job = &self.jobs[self.jobs[run].step(step)?];
        Some(StepLoad { waiting: job.available(), granted: job.granted() })
    }

    /// Whether a task is on a node, or in its step's queue.
    pub fn has_step_task(&self, run: JobKey, number: TaskNumber) -> bool {
        self.step_work(run, number).is_some()
    }

    /// How much the nodes that have told their free disk can take, spread evenly, before one is full.
    pub fn room_on_nodes(&self) -> Option<u64> {
        let free = || self.nodes.iter().filter_map(Node::free_disk_bytes);
        Some(free().min()?.saturating_mul(free().count() as u64))
    }

    /// Has the run's watchers look again.
    pub fn touch(&mut self, run: JobKey) {
        self.turn.effects.changed.push(run);
    }

    pub fn on_page_added(&mut self, run: JobKey, is_last: bool) {
        self.jobs.change(run).add_page(is_last, &mut self.turn);
        self.jobs.expect_submitter(run, &mut self.turn);
    }

    pub fn on_step_expanded(&mut self, run: JobKey, step: usize, count: u64, digest: Bytes) {
        self.jobs.change(run).expand(step, count, digest);
    }

    /// Makes a job of a step that is none now.
    pub fn open_step(&mut self, run: JobKey, mut step: Step) {
        for (_, task) in &mut step.live {
            task.granted &= self.nodes.named(&task.node).is_some();
        }
        let key = step.key;
        self.jobs.add_step(run, step, &mut self.turn);
        self.placer().add_job(key);
    }

    /// The step must be a job now.
    pub fn on_task_ready(&mut self, run: JobKey, step: usize, work: Work) {
        let key = self.jobs[run].step(step).expect("the caller has opened the step");
        self.jobs.change(key).admit(work);
        self.placer().offer_again(key);
    }

    /// Lets all other steps go on. Returns whether that changes anything.
    pub fn hold_back_steps(&mut self, run: JobKey, steps: &BTreeSet<usize>) -> bool {
        let held: BTreeSet<JobKey> =
            steps.iter().filter_map(|step| self.jobs[run].step(*step)).collect();
        let differs = |key: &JobKey| self.jobs[*key].is_held_back() != held.contains(key);
        let changed: Vec<JobKey> = self.jobs[run].step_keys().filter(differs).collect();
        changed.iter().for_each(|key| self.jobs.change(*key).hold_back(held.contains(key)));
        !changed.is_empty()
    }

    /// Cancels a task if its step has it, and returns whether it does.
    pub fn cancel_step_task(&mut self, run: JobKey, number: TaskNumber) -> bool {
        let found = self.step_work(run, number).map(|(step, work)| (step, work.clone()));
        found.map(|(step, work)| self.on_cancel_task(step, work)).is_some()
    }

    /// Its steps' results, none of which counts until it is handed to [`Self::on_task_judged`].
    pub fn take_step_endings(&mut self, run: JobKey) -> Vec<Ending> {
        match self.jobs[run].has_endings() {
            true => self.jobs.change(run).take_endings(),
            false => Vec::new(),
        }
    }

    pub fn on_task_judged(&mut self, run: JobKey, ending: Ending) {
        self.jobs.change(run).accept(ending, &mut self.turn);
    }

    /// A task that had ended in this state must run again.
    pub fn on_task_reopened(&mut self, run: JobKey, task: TaskNumber, state: TaskState) {
        self.jobs.change(run).reopen_task(task, state);
    }

    /// No task is under way, and the planner has no more.
    pub fn on_run_exhausted(&mut self, run: JobKey) {
        self.jobs.change(run).set_exhausted(true);
    }

    pub fn on_run_notice(&mut self, run: JobKey, text: String) {
        self.jobs.change(run).add_notice(text);
    }

    /// The run cannot go on. Tasks that have started may finish.
    pub fn on_run_failed(&mut self, run: JobKey, reason: String) {
        self.jobs.change(run).stop(Stop::Halted, reason, &mut self.turn);
    }

    pub fn on_steps_changed(&mut self, run: JobKey, settings: &pb::Settings) {
        self.jobs.change(run).unlearn_memory(settings);
    }

    /// `specs` are those of all its steps.
    pub fn revise_steps(&mut self, run: JobKey, specs: Vec<Spec>) {
        for (step, spec) in specs.into_iter().enumerate() {
            if let Some(key) = self.jobs[run].step(step) {
                self.on_settings_changed(key, spec);
            }
        }
    }

    fn step_work(&self, run: JobKey, number: TaskNumber) -> Option<(JobKey, &Work)> {
        let step = &self.jobs[self.jobs.locate(TaskId { job: run, number })?.job];
        let live = step.live().get(&number).map(|live| &live.work);
        let work = live.or_else(|| step.window().iter().find(|work| work.task == number))?;
        Some((step.key(), work))
    }
}
