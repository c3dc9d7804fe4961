//! What there is to do: every unfinished job, its tasks, and the clients that are attached to it.
//! Nothing here knows of nodes.

mod attempts;
mod clients;
mod job;
mod lifecycle;
mod order;
mod residents;
mod rounds;
mod runs;
mod settings;

use std::{collections::BTreeSet, ops::Index, time::Duration};

use cluster_proto::ids::{JobKey, TaskId, TaskNumber};
use rustc_hash::FxHashMap;

pub use self::{
    job::{Change, Definition, ItemsWanted, Job, LiveTask, NextTask, Work},
    residents::Residents,
    rounds::Round,
    runs::{Role, Step},
};
use super::{Turn, Write, set_member, timers::Timer};

#[derive(Default)]
pub struct Jobs {
    /// Unfinished jobs, and for part of a turn a finished one that is being changed.
    by_key: FxHashMap<JobKey, Job>,
    /// Jobs that changed since placement was told of them.
    changed: BTreeSet<JobKey>,
    /// Jobs whose record changed in this turn.
    unsaved: BTreeSet<JobKey>,
    wanting_items: BTreeSet<JobKey>,
    /// For each job, those that wait for it.
    later_jobs: FxHashMap<JobKey, BTreeSet<JobKey>>,
    /// How many submitters attend each job.
    submitters: FxHashMap<JobKey, u32>,
    /// How many read the live output of a whole job, or of one task.
    followers: FxHashMap<(JobKey, Option<TaskNumber>), u32>,
}

impl Index<JobKey> for Jobs {
    type Output = Job;

    fn index(&self, key: JobKey) -> &Job {
        &self.by_key[&key]
    }
}

impl Index<TaskId> for Jobs {
    type Output = LiveTask;

    fn index(&self, task: TaskId) -> &LiveTask {
        &self[task.job].live[&task.number]
    }
}

impl Jobs {
    pub fn get(&self, key: JobKey) -> Option<&Job> {
        self.by_key.get(&key)
    }

    pub fn live_task(&self, task: TaskId) -> Option<&LiveTask> {
        self.get(task.job)?.live.get(&task.number)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.by_key.values()
    }

    /// A job that is about to change, unless it has finished and been let go.
    pub fn try_change(&mut self, key: JobKey) -> Option<&mut Job> {
        let job = self.by_key.get_mut(&key)?;
        self.changed.insert(key);
        self.unsaved.insert(key);
        Some(job)
    }

    pub fn change(&mut self, key: JobKey) -> &mut Job {
        self.try_change(key).expect("only a job in memory is changed")
    }

    /// A job from the store, which has nothing new to save.
    pub fn add(&mut self, job: Job, turn: &mut Turn) {
        let key = job.key();
        self.by_key.insert(key, job);
        self.changed.insert(key);
        self.start_clocks(key, turn);
    }

    pub fn has_changes(&self) -> bool {
        !(self.changed.is_empty() && self.wanting_items.is_empty())
    }

    /// The next job that has changed, marked as finished if it has nothing left.
    pub fn next_change(&mut self, turn: &mut Turn) -> Option<(JobKey, Change)> {
        let key = self.changed.pop_first()?;
        self.relay(key, turn);
        let job = self.by_key.get_mut(&key).expect("a job is let go only after its last change");
        if job.finish_if_done(turn) {
            self.unsaved.insert(key);
        }
        set_member(&mut self.wanting_items, key, job.wants_items());
        Some((key, std::mem::take(&mut job.change)))
    }

    pub fn take_items_wanted(&mut self) -> Vec<ItemsWanted> {
        let jobs = self.by_key.len();
        let wanted = |job| {
            let wanting = self.by_key.get_mut(&job).expect("a finished job wants no items");
            ItemsWanted { job, tasks: wanting.next_load(jobs) }
        };
        std::mem::take(&mut self.wanting_items).into_iter().map(wanted).collect()
    }

    /// Lets go of a finished job.
    pub fn remove(&mut self, key: JobKey, turn: &mut Turn) {
        let mut job = self.by_key.remove(&key).expect("a job is let go once");
        for timer in [Timer::MaxTime, Timer::Absence] {
            turn.timers.clear(timer(key));
        }
        self.remove_step(&job);
        self.stop_waiting(&job);
        let cancelled = self.decide_later_jobs(&job.record, turn);
        if self.unsaved.remove(&key) || !cancelled.is_empty() {
            job.record.cancelled_jobs.extend(cancelled.iter().map(|later| later.0));
            save(&mut job, turn);
        }
    }

    /// Writes the record of each job that changed in this turn.
    pub fn save(&mut self, turn: &mut Turn) {
        for key in std::mem::take(&mut self.unsaved) {
            save(self.by_key.get_mut(&key).expect("a job is saved as it is let go"), turn);
        }
    }

    pub fn check_invariants(&self) {
        self.iter().for_each(Job::check_invariants);
    }

    fn start_clocks(&mut self, key: JobKey, turn: &mut Turn) {
        let Job { record, spec, .. } = &self[key];
        if record.is_finished() {
            return;
        }
        if let Some(max_time) = spec.max_time() {
            // Only the wall clock can tell how long the coordinator was down.
            let spent = turn.now.unix_micros.saturating_sub(record.round_unix_micros);
            let left = max_time.saturating_sub(Duration::from_micros(spent.max(0) as u64));
            turn.set_timer(Timer::MaxTime(key), left);
        }
        self.start_waiting(key);
        self.expect_submitter(key, turn);
    }
}

fn save(job: &mut Job, turn: &mut Turn) {
    if job.is_step() {
        return;
    }
    turn.effects.writes.push(Write::Job(job.saved_record().into()));
    turn.effects.changed.push(job.key());
}
