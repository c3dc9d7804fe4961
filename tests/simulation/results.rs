//! Holds what a user is shown against what really ran, and what is really on the disk.

use cluster_coordinator::engine::Engine;
use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, Cause, TaskState},
};

use crate::{disk::Disk, history::History, submitter::Submitter};

impl Submitter {
    pub fn check_result(&self, task: &pb::Task, history: &History) {
        let result = task.result.as_ref().unwrap();
        if matches!(result.cause(), Cause::Succeeded | Cause::Exited | Cause::OutOfMemory) {
            let run = &history.runs[result.bytes_in as usize];
            let shown = AttemptId { job: self.key, task: task.number, attempt: task.attempts };
            assert_eq!(run.attempt, shown, "the result is another attempt's");
            assert_eq!(run.ended.map(|(_, cause)| cause), Some(result.cause()));
            assert_eq!(task.node, format!("node{}", run.host));
        }
        let earlier = self.results.get(&task.number);
        assert!(earlier.is_none(), "a task has two accepted results: {earlier:?}");
    }

    /// Every log, and every output that the user has yet to collect, is there and counted.
    pub fn check_kept(&self, job: &pb::Job, disk: &Disk) {
        let waiting = || self.to_collect.iter().chain(&self.undelivered);
        let result = |task| self.results[task].result.as_ref().unwrap();
        let outputs = waiting().map(result).flat_map(|result| {
            result.outputs.iter().flat_map(|file| &file.content).chain(&result.stdout)
        });
        let logs = self.results.keys().flat_map(|task| &result(task).stderr);
        assert!(outputs.chain(logs).all(|blob| disk.has(blob)), "job {} lost a blob", job.id);
        assert!(
            job.uncollected >= waiting().count() as u64 || self.has_abandoned_output(),
            "job {} forgot uncollected outputs",
            job.id
        );
    }

    /// Compares the finished job with all that the user was shown.
    pub fn check_final(&self, engine: &mut Engine, history: &History) {
        let Ok(job) = engine.describe_progress(self.key) else { return };
        let request = pb::ListTasksRequest {
            job: self.key.0,
            with_content: true,
            with_history: true,
            ..Default::default()
        };
        let (listed, counts) = (engine.list_tasks(request).unwrap().tasks, job.tasks.unwrap());
        for task in &listed {
            check_earlier_attempts(self.key, task, history);
            match self.results.get(&task.number) {
                Some(shown) => {
                    assert_eq!((shown.sequence, shown.state), (task.sequence, task.state))
                }
                None => assert!(
                    task.result.is_none() && (!job.reason.is_empty() || self.was_partly_retried),
                    "never shown: {task:?}"
                ),
            }
        }
        if counts.total == listed.len() as u64 {
            let count = |state: TaskState| {
                listed.iter().filter(|task| task.state() == state).count() as u64
            };
            let states =
                [TaskState::Succeeded, TaskState::Failed, TaskState::Lost, TaskState::Cancelled];
            assert_eq!(
                states.map(count),
                [counts.succeeded, counts.failed, counts.lost, counts.cancelled]
            );
        }
        assert_eq!((counts.pending, counts.running), (0, 0));
        let succeeded = counts.succeeded == self.plan.tasks.len() as u64;
        assert!(succeeded || job.state() != pb::JobState::Succeeded, "a false success: {job:?}");
    }
}

/// The history names each attempt once, and the node that it really ran on.
fn check_earlier_attempts(job: JobKey, task: &pb::Task, history: &History) {
    let earlier = &task.earlier_attempts;
    assert!(earlier.is_sorted_by(|one, next| one.attempt < next.attempt), "{earlier:?}");
    let first = earlier.first().filter(|_| earlier.len() > 3).map_or(0, |first| first.attempt);
    for run in history.runs_of(job.0).filter(|run| run.attempt.task == task.number) {
        let listed = earlier.iter().find(|listed| listed.attempt == run.attempt.attempt);
        match listed {
            Some(listed) => assert_eq!(listed.node, format!("node{}", run.host)),
            None => assert!(
                task.result.is_none() || !(first..task.attempts).contains(&run.attempt.attempt),
                "{run:?} is missing from {earlier:?}"
            ),
        }
    }
}
