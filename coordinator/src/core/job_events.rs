//! What users and the store do to jobs: a function for each event.
//!
//! Unless it says otherwise, the caller has made sure that the core has the job.

use cluster_proto::{
    ids::{JobKey, TaskId, TaskNumber},
    pb::{self, TaskState},
    spec::Spec,
};

use super::{Core, Definition, JobRecord, LiveRecord, Pause, Round, Work, jobs::Job};

impl Core {
    /// For changes that the core has no part in, such as noting that it has blobs.
    pub fn record_mut(&mut self, key: JobKey) -> Option<&mut JobRecord> {
        self.jobs.try_change(key).map(Job::record_mut)
    }

    /// Takes up a job that is new, or that comes from the store with its live tasks.
    ///
    /// A finished one is let go again at the end of the turn, unless an event revives it.
    pub fn adopt_job(
        &mut self,
        record: JobRecord,
        definition: Definition,
        mut live: Vec<(Work, LiveRecord)>,
    ) {
        for (_, task) in &mut live {
            task.granted &= self.nodes.named(&task.node).is_some();
        }
        let key = record.job_key();
        self.jobs.add(Job::new(record, definition, live), &mut self.turn);
        self.placer().add_job(key);
    }

    /// More items have been stored.
    pub fn on_items_added(&mut self, key: JobKey, count: u64, open: bool) {
        self.jobs.change(key).add_items(count, open, &mut self.turn);
        self.jobs.expect_submitter(key, &mut self.turn);
    }

    /// The inputs of tasks up to `through` have been stored.
    pub fn on_provided(&mut self, key: JobKey, through: u64, shared: Option<Vec<pb::File>>) {
        self.jobs.change(key).add_inputs(through, shared, &mut self.turn);
    }

    /// `works` are the tasks up to `through` that have no result.
    pub fn on_items_loaded(&mut self, key: JobKey, works: Vec<Work>, through: u64) {
        self.jobs.change(key).load(works, through, &mut self.turn);
        if self.jobs[key].spec().wire().broadcast {
            self.placer().broadcast(key);
        } else if !self.jobs[key].requeued().is_empty() {
            self.placer().offer_again(key);
        }
    }

    /// A job that has finished stays as it is.
    pub fn on_cancel(&mut self, key: JobKey, reason: String) {
        if let Some(job) = self.jobs.try_change(key) {
            job.cancel(reason, &mut self.turn);
        }
    }

    /// Cancels one task that has no result.
    pub fn on_cancel_task(&mut self, key: JobKey, work: Work) {
        let task = TaskId { job: key, number: work.task };
        if self.jobs.change(key).cancel_task(work, &mut self.turn) {
            self.placer().order_cancel(task);
        }
    }

    /// `None` lets the job go on. One that has finished stays as it is.
    pub fn on_pause(&mut self, key: JobKey, pause: Option<Pause>) {
        if let Some(job) = self.jobs.try_change(key) {
            job.pause(pause);
        }
    }

    pub fn on_settings_changed(&mut self, key: JobKey, spec: Spec) {
        self.jobs.change(key).revise(spec, &mut self.turn);
    }

    /// Starts a new round of a finished job. Returns the jobs that the last one's end cancelled.
    pub fn on_retry(&mut self, key: JobKey, round: Round) -> Vec<JobKey> {
        self.jobs.retry(key, round, &mut self.turn)
    }

    /// A job that is retried no longer waits for one that has been removed since.
    pub fn on_earlier_job_gone(&mut self, key: JobKey, earlier: JobKey) {
        self.jobs.change(key).pass_earlier_job(earlier);
    }

    /// The submitter could not put a task's outputs in place, or has now managed to.
    pub fn on_delivery_changed(&mut self, task: TaskId, from: TaskState, to: TaskState) {
        self.jobs.change(task.job).recount_delivery(task.number, from, to, &mut self.turn);
    }

    /// One task's outputs have been collected, or are void.
    pub fn on_outputs_freed(&mut self, key: JobKey) {
        self.jobs.change(key).count_outputs_freed();
    }

    /// A finished job, which the core does not have, has been deleted.
    pub fn on_removed(&mut self, record: &JobRecord) {
        self.jobs.cancel_jobs_after(record, &mut self.turn);
        if record.keeps_files {
            self.nodes.announce_removal(record.job_key());
        }
        self.turn.effects.changed.push(record.job_key());
    }

    pub fn on_submitter_arrived(&mut self, key: JobKey) {
        self.jobs.add_submitter(key, &mut self.turn);
    }

    /// The job may have finished.
    pub fn on_submitter_left(&mut self, key: JobKey) {
        self.jobs.remove_submitter(key, &mut self.turn);
    }

    /// The submitter of a job that may have been cut short shows that it is alive.
    pub fn reopen(&mut self, key: JobKey) {
        self.jobs.reopen(key, &mut self.turn);
    }

    /// With no task, it follows the whole job. The job may have finished.
    pub fn on_follower_arrived(&mut self, key: JobKey, task: Option<TaskNumber>) {
        self.jobs.add_follower(key, task);
        let holders = self.jobs.get(key).into_iter().flat_map(|job| self.jobs.holders(job));
        for key in holders.map(Job::key).collect::<Vec<_>>() {
            self.placer().order_live_output(key, task);
        }
    }

    pub fn on_follower_left(&mut self, key: JobKey, task: Option<TaskNumber>) {
        self.jobs.remove_follower(key, task);
    }

    /// A task has begun, or ceased, to wait for a job of its own. Its job may have finished.
    pub fn on_lending(&mut self, task: TaskId, begins: bool) {
        if let Some(task) = self.jobs.locate(task) {
            self.placer().set_lending(task, begins);
        }
    }
}
