//! Deletes old jobs, a little at a time.

use std::time::Duration;

use cluster_proto::ids::JobKey;

use super::Engine;
use crate::{
    Config,
    core::{JobRecord, Now},
    store::{Expiry, Result},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// Soon, since the local cluster may live for only a few seconds.
const FIRST_SWEEP: Duration = Duration::from_secs(1);
/// A job this fresh is kept whatever its size: its submitter may be about to read it.
const FRESH: Duration = Duration::from_secs(10);
const JOBS_PER_STEP: u32 = 200;
const HOLDS_PER_STEP: usize = 200;
/// Leaves most of the coordinator's time to other work while there is a lot to delete.
const BETWEEN_STEPS: Duration = Duration::from_millis(20);

pub struct Retention {
    age: Duration,
    size: u64,
    next_sweep: Duration,
    /// In the middle of a sweep: the last job looked at, and the bytes of all jobs.
    position: Option<(Expiry, u64)>,
    /// When to go on deleting the rows of removed jobs, if there may be any.
    next_deletion: Option<Duration>,
}

impl Retention {
    pub fn new(config: &Config, now: Now) -> Self {
        let first = now.elapsed + FIRST_SWEEP;
        Self {
            age: config.retention_age,
            size: config.retention_size,
            next_sweep: first,
            position: None,
            next_deletion: Some(first),
        }
    }

    pub fn next_step(&self) -> Duration {
        self.next_deletion.map_or(self.next_sweep, |deletion| deletion.min(self.next_sweep))
    }
}

impl Engine {
    /// Does whatever tidying is due. A job that is being watched is left alone.
    pub fn tidy(&mut self, is_watched: impl Fn(JobKey) -> bool) -> Result<()> {
        if self.is_deletion_due() {
            let mut left = HOLDS_PER_STEP;
            for job in self.store.removed_jobs()? {
                left -= self.ledger.release_job(&mut self.store, job, left)?;
            }
        }
        let now = self.core.now();
        if self.retention.next_sweep <= now.elapsed {
            self.sweep(now, is_watched)?;
        }
        Ok(())
    }

    /// Notes that a client has been sent a finished job's last task.
    pub fn note_followed(&mut self, key: JobKey) -> Result<()> {
        if self.core.record(key).is_none()
            && let Some(mut record) = self.find_record(key)?
            && self.has_unread_output(&record)?
        {
            record.followed_sequence = record.sequence;
            self.store.batch.save_job(record);
        }
        Ok(())
    }

    pub(super) fn delete_job(&mut self, record: &JobRecord) -> Result<()> {
        // The core may still have it from an earlier change in this turn.
        self.core.settle();
        self.flush()?;
        self.ledger.release_job(&mut self.store, record.job_id(), HOLDS_PER_STEP)?;
        self.store.batch.remove_job(record);
        self.core.on_removed(record);
        self.retention.next_deletion = Some(self.core.now().elapsed);
        Ok(())
    }

    /// After the commit, since it is a transaction of its own.
    pub(super) fn delete_garbage(&mut self) -> Result<()> {
        if self.is_deletion_due() {
            let more = self.store.delete_garbage(self.ledger.is_disk_short())?;
            self.retention.next_deletion = more.then(|| self.core.now().elapsed + BETWEEN_STEPS);
        }
        Ok(())
    }

    fn is_deletion_due(&self) -> bool {
        self.retention.next_deletion.is_some_and(|due| due <= self.core.now().elapsed)
    }

    /// Goes through finished jobs, oldest first, for as long as either rule applies.
    fn sweep(&mut self, now: Now, is_watched: impl Fn(JobKey) -> bool) -> Result<()> {
        let Retention { age, size, .. } = self.retention;
        let ago = |span: Duration| now.unix_micros.saturating_sub_unsigned(span.as_micros() as u64);
        let (after, mut stored) = match self.retention.position.take() {
            Some((after, stored)) => (Some(after), stored),
            None => (None, self.ledger.stored_bytes(&self.store)?),
        };
        let jobs =
            self.store.tables().disposable_jobs(after, ago(FRESH.min(age)), JOBS_PER_STEP)?;
        let mut last = jobs.get(JOBS_PER_STEP as usize - 1).copied();
        for job in jobs {
            let is_old = job.finished_unix_micros < ago(age);
            if !is_old && stored <= size {
                last = None;
                break;
            }
            if !is_watched(job.key)
                && self.core.record(job.key).is_none()
                && let Some(record) = self.find_record(job.key)?
                // The listing is of the last commit, and the job may have changed since.
                && record.finished_unix_micros == job.finished_unix_micros
                && (is_old || !self.has_unread_output(&record)?)
            {
                let rule = if is_old { "retention-age" } else { "retention-size" };
                tracing::info!("job {} deleted under {rule}", record.id);
                self.delete_job(&record)?;
                stored = stored.saturating_sub(job.stored_bytes);
            }
        }
        self.retention.position = last.map(|last| (last, stored));
        let period = match last {
            Some(_) => BETWEEN_STEPS,
            None if stored > size => FRESH.min(age),
            None => SWEEP_PERIOD.min(age),
        };
        self.retention.next_sweep = now.elapsed + period.max(BETWEEN_STEPS);
        Ok(())
    }

    /// Smaller output is not tracked, which would cost every job another commit.
    fn has_unread_output(&self, record: &JobRecord) -> Result<bool> {
        Ok(record.has_blobs
            && record.followed_sequence < record.sequence
            && self.ledger.has_logs(&self.store, record.job_id())?)
    }
}
