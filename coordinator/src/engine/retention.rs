//! Deletes old jobs, a little at a time.

use std::time::Duration;

use cluster_proto::ids::JobKey;

use super::Engine;
use crate::{
    Config,
    core::{JobRecord, Now},
    store::{ALL_TASKS, HoldKind, Result},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// Soon, since the local cluster may live for only a few seconds.
const FIRST_SWEEP: Duration = Duration::from_secs(1);
/// A job this fresh is kept whatever its size: its submitter may be about to read it.
const FRESH: Duration = Duration::from_secs(10);
const JOBS_PER_SWEEP: u32 = 200;
const HOLDS_PER_STEP: u32 = 200;
/// Leaves most of the coordinator's time to other work while there is a lot to delete.
const BETWEEN_STEPS: Duration = Duration::from_millis(20);

pub struct Retention {
    age: Duration,
    size: u64,
    next_sweep: Duration,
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
        let now = self.core.now();
        if self.retention.next_sweep <= now.elapsed {
            self.sweep(now, is_watched)?;
        }
        if self.retention.next_deletion.is_some_and(|due| due <= now.elapsed) {
            self.delete_garbage()?;
        }
        Ok(())
    }

    /// Notes that a client has been sent a finished job's last task.
    pub fn note_followed(&mut self, key: JobKey) -> Result<()> {
        let unloaded = self.core.record(key).is_none();
        match self.find_record(key)?.filter(|record| unloaded && has_unread_output(record)) {
            Some(record) => {
                self.store.save_job(&JobRecord { followed_sequence: record.sequence, ..record })
            }
            None => Ok(()),
        }
    }

    pub(super) fn delete_garbage(&mut self) -> Result<()> {
        let job = self.store.next_garbage()?;
        self.retention.next_deletion = job.map(|_| self.core.now().elapsed + BETWEEN_STEPS);
        let Some(job) = job else { return Ok(()) };
        for kind in HoldKind::ALL {
            let holds = self.store.holds(job, &ALL_TASKS, kind, Some(HOLDS_PER_STEP))?;
            holds.iter().try_for_each(|hold| self.spool.drop_hold(&self.store, job, hold))?;
            if holds.len() == HOLDS_PER_STEP as usize {
                return Ok(());
            }
        }
        self.store.delete_task_rows(job)
    }

    fn sweep(&mut self, now: Now, is_watched: impl Fn(JobKey) -> bool) -> Result<()> {
        let Retention { age, size, .. } = self.retention;
        let ago = |span: Duration| now.unix_micros.saturating_sub_unsigned(span.as_micros() as u64);
        self.flush()?;
        let mut stored = self.store.stored_bytes()?;
        let mut deleted = 0;
        for job in self.store.disposable_jobs(ago(FRESH.min(age)), JOBS_PER_SWEEP)? {
            let is_old = job.finished_unix_micros < ago(age);
            if (is_old || stored > size)
                && !is_watched(job.key)
                && self.core.record(job.key).is_none()
                && let Some(record) = self.find_record(job.key)?
                && (is_old || !has_unread_output(&record))
            {
                let rule = if is_old { "retention-age" } else { "retention-size" };
                tracing::info!("job {} deleted under {rule}", record.id);
                self.delete_job(&record)?;
                stored = stored.saturating_sub(job.stored_bytes);
                deleted += 1;
            }
        }
        let period = match deleted {
            JOBS_PER_SWEEP => BETWEEN_STEPS,
            _ if stored > size => FRESH.min(age),
            _ => SWEEP_PERIOD.min(age),
        };
        self.retention.next_sweep = now.elapsed + period.max(BETWEEN_STEPS);
        Ok(())
    }
}

/// Smaller output is not tracked, which would cost every job another commit.
fn has_unread_output(record: &JobRecord) -> bool {
    record.has_blobs && record.followed_sequence < record.sequence
}
