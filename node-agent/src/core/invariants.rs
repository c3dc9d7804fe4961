//! What must hold between any two calls, checked by tests and by the simulator.

use std::collections::BTreeSet;

use cluster_proto::resources::Resources;

use super::{
    Core,
    job::Job,
    task::{Ending, Phase, Task},
};

impl Core {
    /// Recounts everything from the tasks, and compares.
    ///
    /// # Panics
    /// If the core's books are wrong, which no event should be able to cause.
    pub fn check_invariants(&self) {
        let mut used = Resources::default();
        let (mut known, mut stages) = (0, 0);
        for (&run, task) in &self.tasks {
            let job = &self.jobs[&task.attempt.job];
            let entry = (task.attempt.task, run);
            assert_eq!(job.queue.contains(&entry), !task.has_started(), "queue of run {run}");
            assert_eq!(job.in_flight.contains(&entry), task.has_started(), "flight of run {run}");
            if task.ending == Some(Ending::Discarded) {
                assert!(matches!(task.phase, Phase::Running(_)), "run {run} outlived its discard");
            } else if !self.offers.is_discarded(run) {
                assert_eq!(self.runs.get(&task.attempt), Some(&run), "run {run} is not indexed");
                assert!(!self.outbox.contains(task.attempt), "run {run} already has a result");
                known += 1;
            }
            if let Phase::Running(running) = &task.phase {
                let need = &running.need;
                used.add(need);
                if running.lending {
                    used.take(&need.cpus_only());
                } else {
                    stages += 1;
                }
            }
        }
        assert_eq!(known, self.runs.len(), "the index names a task that is gone");
        assert_eq!(used, self.slots.used, "resources in use");
        assert_eq!(stages, self.slots.stages, "running stages");
        assert_eq!(self.queued, self.jobs.values().map(|job| job.queue.len()).sum::<usize>());
        assert!(self.offers.runs().all(|run| !self.tasks[&run].has_started()), "a stale offer");
        assert!(self.active.all.iter().all(|key| self.jobs.contains_key(key)), "active jobs");
        for (key, job) in &self.jobs {
            assert_eq!(self.active.all.contains(key), !job.is_empty(), "active jobs");
            let tasks = self.tasks.values().filter(|task| task.attempt.job == *key);
            check_job(job, &tasks.collect::<Vec<_>>());
            for attempt in &job.unanswered_failures {
                let is_known = self.runs.contains_key(attempt) || self.outbox.contains(*attempt);
                assert!(is_known, "a job waits for an answer that will not come");
            }
        }
    }
}

fn check_job(job: &Job, tasks: &[&Task]) {
    assert_eq!(tasks.len(), job.queue.len() + job.in_flight.len(), "a job's tasks");
    assert!(!job.forgotten || !tasks.is_empty(), "a forgotten job was kept");
    assert!(job.queue.iter().is_sorted(), "a job's queue is out of order");
    assert!(job.within_limits(), "a job exceeds a per-node limit");
    let count = |phase: Phase| tasks.iter().filter(|task| task.phase == phase).count();
    assert_eq!(job.fetching, count(Phase::Fetching), "fetching tasks");
    let dying = tasks.iter().filter(|task| task.ending == Some(Ending::Discarded));
    assert_eq!(job.dying, dying.count(), "dying tasks");
    let running = || {
        tasks.iter().filter_map(|task| match &task.phase {
            Phase::Running(running) => Some(running),
            _ => None,
        })
    };
    for (index, stage) in job.stages.iter().enumerate() {
        assert_eq!(stage.waiting.len(), count(Phase::Waiting { stage: index }), "waiting stages");
        assert_eq!(stage.running, running().filter(|running| running.stage == index).count());
    }
    let numbers: BTreeSet<u32> = running().map(|running| running.slot).collect();
    assert_eq!(numbers.len(), running().count(), "two stages share a slot number");
}
