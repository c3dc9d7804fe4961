//! Jobs' records and definitions, and their removal.

use cluster_proto::{ids::JobKey, pb};
use prost::Message;
use rusqlite::params;

use super::{ALL_TASKS, Result, Store, StoreError, message, number, task_keys};
use crate::core::JobRecord;

/// A job that retention may delete.
pub struct Expiry {
    pub key: JobKey,
    pub finished_unix_micros: i64,
    pub stored_bytes: u64,
}

impl Store {
    /// Returns the job's id, which is never used again.
    pub fn create_job(&self, key: JobKey, owner: &str, name: &str) -> Result<u64> {
        self.execute(
            "INSERT INTO jobs (key, owner, name, finished, stored_bytes, record) VALUES (?, ?, ?, 0, 0, x'')",
            params![key.0 as i64, owner, name],
        )?;
        Ok(self.connection.last_insert_rowid() as u64)
    }

    pub fn save_job(&self, record: &JobRecord) -> Result<()> {
        let id = record.id as i64;
        let disposable = record.finished && record.uncollected == 0 && !record.keeps_files;
        self.execute(
            "UPDATE jobs SET disposable_since = ?, stored_bytes = ?, record = ? WHERE id = ?",
            params![
                disposable.then_some(record.finished_unix_micros),
                record.stored_bytes as i64,
                record.encode_to_vec(),
                id
            ],
        )?;
        // Apart, so that the index is rewritten only when the flag changes.
        self.execute(
            "UPDATE jobs SET finished = ?1 WHERE id = ?2 AND finished != ?1",
            (record.finished, id),
        )?;
        Ok(())
    }

    pub fn job(&self, key: JobKey) -> Result<Option<JobRecord>> {
        self.row("SELECT record FROM jobs WHERE key = ?", [key.0 as i64], |row| message(row, 0))
    }

    pub fn job_with_id(&self, id: u64) -> Result<Option<JobKey>> {
        self.row("SELECT key FROM jobs WHERE id = ?", [id as i64], |row| number(row, 0).map(JobKey))
    }

    pub fn newest_job(&self, owner: &str, name: Option<&str>) -> Result<Option<JobKey>> {
        let key = |row: &rusqlite::Row| number(row, 0).map(JobKey);
        match name {
            None => self.row("SELECT key FROM jobs WHERE owner = ? ORDER BY id DESC", [owner], key),
            Some(name) => self.row(
                "SELECT key FROM jobs WHERE owner = ? AND name = ? AND name != '' ORDER BY id DESC",
                [owner, name],
                key,
            ),
        }
    }

    /// Newest first.
    pub fn jobs_before(
        &self,
        id: u64,
        unfinished_only: bool,
        limit: usize,
    ) -> Result<Vec<JobRecord>> {
        let sql = if unfinished_only {
            "SELECT record FROM jobs WHERE id < ? AND NOT finished ORDER BY id DESC LIMIT ?"
        } else {
            "SELECT record FROM jobs WHERE id < ? ORDER BY id DESC LIMIT ?"
        };
        let bounds = [id, limit as u64].map(|bound| i64::try_from(bound).unwrap_or(i64::MAX));
        self.rows(sql, bounds, |row| message(row, 0))
    }

    pub fn save_definition(&self, definition: &pb::JobDefinition) -> Result<()> {
        let row = (definition.id as i64, definition.encode_to_vec());
        self.execute("INSERT OR REPLACE INTO definitions VALUES (?, ?)", row).map(drop)
    }

    pub fn definition(&self, job: u64) -> Result<pb::JobDefinition> {
        self.row("SELECT definition FROM definitions WHERE job = ?", [job as i64], |row| {
            message(row, 0)
        })?
        .ok_or_else(|| StoreError::Record(format!("job {job} has no definition")))
    }

    /// Makes a job vanish at once. Its tasks' rows, which may be millions, are left to
    /// [`Self::delete_task_rows`].
    pub fn remove_job(&self, record: &JobRecord) -> Result<()> {
        let id = [record.id as i64];
        self.execute("DELETE FROM jobs WHERE id = ?", id)?;
        self.execute("DELETE FROM definitions WHERE job = ?", id)?;
        self.execute("INSERT INTO garbage VALUES (?)", id)?;
        if record.keeps_files {
            self.execute("INSERT OR IGNORE INTO tombstones VALUES (?)", [record.key as i64])?;
        }
        Ok(())
    }

    pub fn has_tombstone(&self, key: JobKey) -> Result<bool> {
        Ok(self
            .row("SELECT 1 FROM tombstones WHERE key = ?", [key.0 as i64], |_| Ok(()))?
            .is_some())
    }

    /// A removed job that still has rows.
    pub fn next_garbage(&self) -> Result<Option<u64>> {
        self.row("SELECT job FROM garbage", [], |row| number(row, 0))
    }

    /// Deletes some rows of a removed job, and forgets the job once it has none.
    pub fn delete_task_rows(&self, job: u64) -> Result<()> {
        let (first, last) = task_keys(job, &ALL_TASKS);
        let mut deleted = 0;
        for (table, rows) in
            [("chunks", 64), ("inputs", 2_000), ("ended", 2_000), ("endings", 2_000)]
        {
            let some = format!("SELECT key FROM {table} WHERE key BETWEEN ? AND ? LIMIT {rows}");
            deleted +=
                self.execute(&format!("DELETE FROM {table} WHERE key IN ({some})"), [first, last])?;
        }
        if deleted == 0 {
            self.execute("DELETE FROM garbage WHERE job = ?", [job as i64])?;
        }
        Ok(())
    }

    pub fn stored_bytes(&self) -> Result<u64> {
        let sum =
            self.row("SELECT total(stored_bytes) FROM jobs", [], |row| Ok(row.get::<_, f64>(0)?))?;
        Ok(sum.unwrap_or_default() as u64)
    }

    /// The jobs that finished longest ago, and before this time.
    pub fn disposable_jobs(&self, before_unix_micros: i64, limit: u32) -> Result<Vec<Expiry>> {
        self.rows(
            "SELECT key, disposable_since, stored_bytes FROM jobs
             WHERE disposable_since < ? ORDER BY disposable_since LIMIT ?",
            (before_unix_micros, limit),
            |row| {
                let key = JobKey(number(row, 0)?);
                Ok(Expiry { key, finished_unix_micros: row.get(1)?, stored_bytes: number(row, 2)? })
            },
        )
    }
}
