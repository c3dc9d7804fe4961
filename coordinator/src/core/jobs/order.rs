//! Jobs that run after others.

use cluster_proto::ids::JobKey;

use super::{Job, Jobs};
use crate::core::{JobRecord, Stop, Turn};

impl Job {
    /// The earlier jobs that have yet to end as this one needs them to.
    pub fn awaited_jobs(&self) -> impl Iterator<Item = JobKey> {
        let record = &self.record;
        let is_awaited =
            |key: &JobKey| record.waits_for_job && !record.passed_jobs.contains(&key.0);
        self.spec.earlier_jobs().filter(is_awaited)
    }

    pub fn pass_earlier_job(&mut self, earlier: JobKey) {
        self.record.passed_jobs.push(earlier.0);
        let waits = self.awaited_jobs().next().is_some();
        self.record.waits_for_job = waits;
    }

    fn cancel_because_of(&mut self, earlier: &JobRecord, what: &str, turn: &mut Turn) {
        if !self.record.is_stopped() {
            self.stop(Stop::Cancelled, format!("job {} {what}", earlier.id), turn);
            self.record.blocking_job_ids = vec![earlier.id];
        }
    }
}

impl Jobs {
    /// A finished job has been deleted.
    pub fn cancel_jobs_after(&mut self, removed: &JobRecord, turn: &mut Turn) {
        for key in self.later_jobs.remove(&removed.job_key()).unwrap_or_default() {
            self.change(key).cancel_because_of(
                removed,
                "was removed before it was collected",
                turn,
            );
        }
    }

    pub(super) fn start_waiting(&mut self, key: JobKey) {
        for earlier in self.by_key[&key].awaited_jobs() {
            self.later_jobs.entry(earlier).or_default().insert(key);
        }
    }

    pub(super) fn stop_waiting(&mut self, job: &Job) {
        for earlier in job.spec.earlier_jobs() {
            let later = self.later_jobs.entry(earlier).or_default();
            later.remove(&job.key());
            if later.is_empty() {
                self.later_jobs.remove(&earlier);
            }
        }
    }

    /// Returns those that its lack of success has cancelled.
    pub(super) fn decide_later_jobs(
        &mut self,
        finished: &JobRecord,
        turn: &mut Turn,
    ) -> Vec<JobKey> {
        let (earlier, mut cancelled) = (finished.job_key(), Vec::new());
        for key in self.later_jobs.remove(&earlier).unwrap_or_default() {
            if self[key].record.is_stopped() {
                continue;
            }
            let job = self.change(key);
            job.record.blocking_job_ids.retain(|id| *id != finished.id);
            match (finished.has_succeeded(), job.spec.wire().after_failed_job == earlier.0) {
                // It may yet fail, if an output cannot be put in place.
                (true, _) if finished.uncollected > 0 => {
                    job.record.blocking_job_ids.push(finished.id);
                    self.later_jobs.entry(earlier).or_default().insert(key);
                }
                (true, false) | (false, true) => job.pass_earlier_job(earlier),
                (true, true) => {
                    job.cancel_because_of(finished, "succeeded, so it is not needed", turn);
                }
                (false, false) => {
                    job.cancel_because_of(finished, "did not succeed", turn);
                    cancelled.push(key);
                }
            }
        }
        cancelled
    }
}
