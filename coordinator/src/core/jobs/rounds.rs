//! A finished job's next round: which tasks run again, and which results still count.

use std::mem;

use cluster_proto::{
    ids::JobKey,
    pb::{self, TaskState},
};

use super::{Job, Jobs, Residents};
use crate::core::{JobState, Turn};

pub enum Round {
    /// Every task that is not done runs again.
    Whole,
    /// The same, because a job that it runs after has been retried.
    Revived,
    /// Only `tasks` do, which are in order. `voided` has the state of each that had a result.
    Partial { tasks: Vec<u64>, voided: Vec<TaskState> },
    /// Every result stands, and a run goes on with the tasks that have none.
    Continued,
}

impl Jobs {
    /// Returns the jobs that the end of the last round cancelled.
    pub fn retry(&mut self, key: JobKey, round: Round, turn: &mut Turn) -> Vec<JobKey> {
        let job = self.change(key);
        job.start_round(round, turn);
        let cancelled = mem::take(&mut job.record.cancelled_jobs);
        self.start_clocks(key, turn);
        cancelled.into_iter().map(JobKey).collect()
    }
}

impl Job {
    fn start_round(&mut self, round: Round, turn: &Turn) {
        (self.loaded, self.residents) = (0, Residents::Working);
        self.set_exhausted(false);
        let record = &mut self.record;
        record.round += 1;
        record.round_sequence = record.sequence;
        record.round_unix_micros = turn.now.unix_micros;
        record.provided = 0;
        record.uncollected += mem::take(&mut record.abandoned);
        record.blocking_job_ids.clear();
        record.revived = matches!(round, Round::Revived);
        record.revived_job_ids.clear();
        record.set_state(JobState::Going);
        if let Round::Partial { tasks, voided } = round {
            voided.into_iter().for_each(|state| *record.count_mut(state) -= 1);
            record.partial_rounds += 1;
            record.untouched_left_out =
                record.counts.total - record.ended_tasks() - tasks.len() as u64;
            record.only_tasks = tasks;
        } else if let Round::Continued = round {
            record.partial_rounds += 1;
        } else {
            let of_steps =
                record.run.iter_mut().flat_map(|run| &mut run.steps).map(|step| &mut step.counts);
            for counts in of_steps.chain([&mut record.counts]) {
                *counts = pb::TaskCounts { failed: 0, cancelled: 0, lost: 0, ..*counts };
            }
            (record.partial_rounds, record.untouched_left_out) = (0, 0);
            record.only_tasks.clear();
        }
        record.failures_left_out = record.counts.failed + record.counts.lost;
    }
}
