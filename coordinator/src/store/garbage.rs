//! Deletes the rows of removed jobs a little at a time, and gives their room back to the disk.

use std::{cell::Cell, collections::BTreeSet};

use cluster_proto::ids::JobId;

use super::{HoldKind, Result, RowId, Store, StoreError, Tables, values::number};

/// Those whose `key` is a [`RowId`], but for `holds`, which only the ledger deletes from.
pub const TABLES_OF_TASKS: [&str; 7] =
    ["chunks", "inputs", "live", "ended", "endings", "earlier_attempts", "pages"];
const JOBS_PER_STEP: usize = 200;
/// About how many pages one step may change, all of which pass through the log.
const PAGES_PER_STEP: usize = 2_048;
const PAGES_PER_STEP_ON_A_FULL_DISK: usize = 64;

#[derive(Default)]
pub struct Garbage {
    /// Jobs whose rows cannot be deleted. They are tried again after the next start.
    damaged: BTreeSet<JobId>,
    /// The log may have an environment that is gone from the database.
    pub log_has_secrets: bool,
}

impl Store {
    /// Some removed jobs that still have rows.
    pub fn removed_jobs(&self) -> Result<Vec<JobId>> {
        let limit = (JOBS_PER_STEP + self.garbage.damaged.len()) as i64;
        let sql = "SELECT job FROM garbage ORDER BY job LIMIT ?";
        let mut jobs = self.tables.rows(sql, [limit], |row| number(row, 0).map(JobId))?;
        jobs.retain(|job| !self.garbage.damaged.contains(job));
        Ok(jobs)
    }

    /// Takes one step, in a transaction apart from the batch. Returns whether more is left.
    pub fn delete_garbage(&mut self, disk_is_short: bool) -> Result<bool> {
        if let Some(session) = self.tables.postgres() {
            return session.delete_garbage(&self.removed_jobs()?, self.last_job.get());
        }
        let pages = if disk_is_short { PAGES_PER_STEP_ON_A_FULL_DISK } else { PAGES_PER_STEP };
        let (jobs, current) = (self.removed_jobs()?, Cell::new(None));
        let step = self.with_spare_room(|store| {
            store.transaction(|| {
                let (mut left, mut erased) = (pages, false);
                for &job in &jobs {
                    current.set(Some(job));
                    let had_definition = store.tables.erase_definition(job)?;
                    erased |= had_definition;
                    left = left.saturating_sub(usize::from(had_definition));
                    left = store.tables.delete_rows(job, left)?;
                    if left == 0 && disk_is_short {
                        break;
                    }
                }
                current.set(None);
                Ok((left == 0 || store.tables.shrink(left)?, erased))
            })
        });
        let more = match (step, current.get()) {
            (Ok((more, erased)), _) => {
                self.garbage.log_has_secrets |= erased;
                more || !self.removed_jobs()?.is_empty()
            }
            (Err(StoreError::Full { .. }), _) => true,
            (Err(error), job) if error.is_damaged_row() => {
                tracing::warn!("cannot delete removed jobs' rows: {}", error.in_file(&self.path));
                job.is_some_and(|job| self.garbage.damaged.insert(job))
            }
            (Err(error), _) => return Err(error),
        };
        // The file shrinks, and old versions of its pages go, only when the log is emptied.
        if (self.garbage.log_has_secrets || (!more && !jobs.is_empty()) || disk_is_short)
            && self.tables.checkpoint("TRUNCATE")
        {
            self.garbage.log_has_secrets = false;
        }
        Ok(more || self.garbage.log_has_secrets)
    }
}

impl Tables {
    /// Deletes about `pages` of a job's rows, and forgets the job once it has none. Returns how
    /// many of those pages were not needed.
    fn delete_rows(&self, job: JobId, mut pages: usize) -> Result<usize> {
        let rows = RowId::all(job);
        for table in TABLES_OF_TASKS {
            let some = format!("SELECT key FROM {table} WHERE key BETWEEN ? AND ? LIMIT ?");
            let sql = format!("DELETE FROM {table} WHERE key IN ({some})");
            self.execute(&sql, (rows.start(), rows.end(), pages as i64))?;
            pages = pages.saturating_sub(self.sqlite().changes() as usize);
        }
        if pages > 0 && !self.has_holds(&HoldKind::ALL, &rows)? {
            self.execute("DELETE FROM garbage WHERE job = ?", [job.0 as i64])?;
        }
        Ok(pages)
    }

    /// Takes up to `pages` free pages off the file. Returns whether it took that many.
    fn shrink(&self, pages: usize) -> Result<bool> {
        let mut statement =
            self.sqlite().prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
        let mut steps = statement.query([])?;
        let mut taken = 0;
        while steps.next()?.is_some() {
            taken += 1;
        }
        Ok(taken >= pages)
    }
}
