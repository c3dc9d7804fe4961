//! Clients that are attached to a job: its submitter, and readers of live output.

use std::{hash::Hash, time::Duration};

use cluster_proto::ids::{JobKey, TaskId, TaskNumber};
use rustc_hash::FxHashMap;

use super::{Job, Jobs};
use crate::core::{Intake, JobState, Stop, Turn, timers::Timer};

/// Long enough for a submitter to reconnect.
const ABSENCE: Duration = Duration::from_secs(5);

impl Jobs {
    pub fn add_submitter(&mut self, key: JobKey, turn: &mut Turn) {
        *self.submitters.entry(key).or_default() += 1;
        turn.timers.clear(Timer::Absence(key));
        self.reopen(key, turn);
    }

    pub fn remove_submitter(&mut self, key: JobKey, turn: &mut Turn) {
        count_down(&mut self.submitters, key);
        self.expect_submitter(key, turn);
    }

    /// Takes back the verdict that a job was cut short, since its submitter was only asleep.
    pub fn reopen(&mut self, key: JobKey, turn: &mut Turn) {
        if self.get(key).is_some_and(|job| job.record.may_reopen()) {
            let record = &mut self.change(key).record;
            record.set_intake(Intake::Open);
            if record.is_finished() {
                record.set_state(JobState::Going);
            }
            self.start_clocks(key, turn);
        }
    }

    /// With no task, it follows the whole job.
    pub fn add_follower(&mut self, key: JobKey, task: Option<TaskNumber>) {
        *self.followers.entry((key, task)).or_default() += 1;
    }

    pub fn remove_follower(&mut self, key: JobKey, task: Option<TaskNumber>) {
        count_down(&mut self.followers, (key, task));
    }

    pub fn is_followed(&self, TaskId { job, number }: TaskId) -> bool {
        !self.followers.is_empty()
            && [None, Some(number)]
                .iter()
                .any(|task| self.followers.contains_key(&(self[job].owner_key(), *task)))
    }

    /// Starts the clock on a job that cannot do without a submitter, if it has none.
    pub fn expect_submitter(&self, key: JobKey, turn: &mut Turn) {
        if self.get(key).is_some_and(Job::needs_submitter) && !self.submitters.contains_key(&key) {
            turn.set_timer(Timer::Absence(key), ABSENCE.min(turn.agent_timeout));
        } else {
            turn.timers.clear(Timer::Absence(key));
        }
    }

    pub fn on_absence_timer(&mut self, key: JobKey, turn: &mut Turn) {
        let job = self.change(key);
        // A submitter that lost the coordinator gets as long as an agent to find it again.
        let listened = (turn.now.elapsed - turn.listening_since).as_micros() as u64;
        let listening_since_unix = turn.now.unix_micros.saturating_sub_unsigned(listened);
        let grace_ends = turn.listening_since + turn.agent_timeout;
        if job.record.round_unix_micros < listening_since_unix && turn.now.elapsed < grace_ends {
            turn.timers.set(Timer::Absence(key), grace_ends);
        } else if job.spec.wire().tied {
            job.stop(Stop::Cancelled, "it was tied to a submitter that is gone".to_owned(), turn);
        } else {
            job.cut_short();
        }
    }
}

impl Job {
    pub fn needs_submitter(&self) -> bool {
        !self.is_step() && (self.record.intake() == Intake::Open || self.spec.wire().tied)
    }
}

fn count_down<K: Eq + Hash>(counts: &mut FxHashMap<K, u32>, key: K) {
    match counts.get_mut(&key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(&key)),
    }
}
