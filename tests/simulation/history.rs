//! What really ran, where and when: the truth that the scheduler's claims are checked against.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::Cause,
};

/// One run of a task, from the launch of its first stage.
#[derive(Clone, Debug)]
pub struct Run {
    pub attempt: AttemptId,
    pub host: usize,
    pub started: Duration,
    pub ended: Option<(Duration, Cause)>,
    /// Its host was killed, stopped, frozen or cut off, or its job was retried, which are the only
    /// things that may make a task run again after anything but its own failure.
    pub excused: bool,
}

#[derive(Default)]
pub struct History {
    pub runs: Vec<Run>,
    /// Indexes into `runs`, by job key and task.
    by_task: BTreeMap<(u64, u64), Vec<usize>>,
    /// For each job, how often it has been asked to be retried.
    retries: BTreeMap<u64, usize>,
    with_node_faults: BTreeSet<JobKey>,
}

impl History {
    pub fn begin(&mut self, run: Run, at_most_once: bool) -> usize {
        let AttemptId { job, task, .. } = run.attempt;
        let rounds = 1 + self.retries.get(&job.0).unwrap_or(&0);
        let earlier = self.by_task.entry((job.0, task)).or_default();
        assert!(!at_most_once || earlier.len() < rounds, "{run:?} breaks at-most-once");
        for before in earlier.iter().map(|index| &self.runs[*index]) {
            assert_ne!(before.attempt, run.attempt, "one attempt was launched twice");
            let failed = before
                .ended
                .is_some_and(|(_, cause)| matches!(cause, Cause::Exited | Cause::OutOfMemory));
            assert!(before.excused || failed, "{run:?} needlessly repeats {before:?}");
        }
        earlier.push(self.runs.len());
        self.runs.push(run);
        self.runs.len() - 1
    }

    pub fn excuse_host(&mut self, host: usize) {
        self.runs.iter_mut().filter(|run| run.host == host).for_each(|run| run.excused = true);
    }

    pub fn note_retry(&mut self, job: u64) {
        *self.retries.entry(job).or_default() += 1;
        self.runs
            .iter_mut()
            .filter(|run| run.attempt.job.0 == job)
            .for_each(|run| run.excused = true);
    }

    pub fn note_node_fault(&mut self, job: JobKey) {
        self.with_node_faults.insert(job);
    }

    pub fn has_had_node_fault(&self, job: JobKey) -> bool {
        self.with_node_faults.contains(&job)
    }

    pub fn has_succeeded(&self, job: JobKey, task: u64) -> bool {
        let mut runs = self.by_task.get(&(job.0, task)).into_iter().flatten();
        runs.any(|run| matches!(self.runs[*run].ended, Some((_, Cause::Succeeded))))
    }

    pub fn runs_of(&self, job: u64) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.attempt.job.0 == job)
    }

    pub fn count(&self, job: u64, task: u64) -> usize {
        self.by_task.get(&(job, task)).map_or(0, Vec::len)
    }
}
