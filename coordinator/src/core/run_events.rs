//! What a run's planner does to its job: a function for each event, and what it may ask.
//!
//! The caller has made sure that the core has the run.

use cluster_proto::{
    ids::{JobKey, TaskId, TaskNumber},
    pb::{self, TaskState},
    spec::Spec,
};

use super::{Core, Ending, Step, Stop, Work, jobs::Job};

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

    /// Whether some node could take a task of a step that is a job now.
    pub fn can_run_step(&self, run: JobKey, step: usize) -> bool {
        let spec = self.jobs[run].step(step).map(|key| self.jobs[key].spec());
        spec.is_some_and(|spec| self.nodes.capable(spec).any(|(_, node)| node.takes_work()))
    }

    pub fn on_step_expanded(&mut self, run: JobKey, step: usize, count: u64) {
        self.jobs.change(run).expand(step, count);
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

    /// Takes back the tasks that have never been granted, and for which `is_wanted` holds.
    pub fn withdraw_tasks(&mut self, run: JobKey, is_wanted: impl Fn(&Work) -> bool) -> Vec<Work> {
        let steps: Vec<JobKey> = self.jobs[run].step_keys().collect();
        steps.into_iter().flat_map(|key| self.jobs.change(key).withdraw(&is_wanted)).collect()
    }

    /// Cancels a task if its step has it, and returns whether it does.
    pub fn cancel_step_task(&mut self, run: JobKey, number: TaskNumber) -> bool {
        let Some(task) = self.jobs.locate(TaskId { job: run, number }) else { return false };
        let step = &self.jobs[task.job];
        let live = step.live().get(&number).map(|live| &live.work);
        let work = live.or_else(|| step.window().iter().find(|work| work.task == number)).cloned();
        work.map(|work| self.on_cancel_task(task.job, work)).is_some()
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

    /// The run cannot go on. Tasks that have started may finish.
    pub fn on_run_failed(&mut self, run: JobKey, reason: String) {
        self.jobs.change(run).stop(Stop::Halted, reason, &mut self.turn);
    }

    pub fn add_notice(&mut self, key: JobKey, text: String) {
        self.jobs.change(key).add_notice(text);
    }

    /// `specs` are those of all its steps, with the settings applied.
    pub fn on_steps_changed(&mut self, run: JobKey, settings: &pb::Settings, specs: Vec<Spec>) {
        self.jobs.change(run).note_settings(settings);
        for (step, spec) in specs.into_iter().enumerate() {
            if let Some(key) = self.jobs[run].step(step) {
                self.on_settings_changed(key, spec);
            }
        }
    }
}
