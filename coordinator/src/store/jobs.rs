//! The records of jobs and nodes, and jobs' definitions.

use std::collections::HashSet;

use cluster_proto::{
    ids::{JobId, JobKey},
    pb,
};
use prost::Message;

use super::{
    Result, Store, StoreError, Tables,
    batch::JobEvent,
    migrations,
    postgres::schema,
    values::{Row, message, number, text},
};
use crate::core::{JobRecord, NodeRecord};

/// A job that retention may delete.
#[derive(Clone, Copy)]
pub struct Expiry {
    pub id: JobId,
    pub key: JobKey,
    pub finished_unix_micros: i64,
    pub stored_bytes: u64,
}

impl Store {
    pub fn job(&self, key: JobKey) -> Result<Option<JobRecord>> {
        match self.batch.jobs.get(&key) {
            Some(record) => Ok(record.clone()),
            None => {
                let sql = "SELECT record, id, key, owner, finished FROM jobs WHERE key = ?";
                self.tables.row(sql, [key.0 as i64], job_record)
            }
        }
    }

    pub fn definition(&self, job: JobId) -> Result<pb::JobDefinition> {
        match self.batch.definitions.get(&job) {
            Some(encoded) => Ok(pb::JobDefinition::decode(encoded.clone())?),
            None => self.tables.definition(job),
        }
    }

    /// Those of these keys whose jobs were removed while nodes kept files for them. An agent
    /// chooses how many there are, so they are not looked up one by one.
    pub fn tombstones_among(&self, keys: &[u64]) -> Result<Vec<u64>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let committed = self.tables.rows("SELECT key FROM tombstones", [], |row| number(row, 0))?;
        let new = self.batch.job_events.iter().filter_map(|event| match event {
            JobEvent::Removed { key, keeps_files: true, .. } => Some(key.0),
            _ => None,
        });
        let mut tombstones: HashSet<u64> = committed.into_iter().chain(new).collect();
        Ok(keys.iter().copied().filter(|key| tombstones.remove(key)).collect())
    }
}

impl Tables {
    pub fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.rows("SELECT record FROM nodes ORDER BY name", [], |row| message(row, 0))
    }

    pub fn job_with_id(&self, id: JobId) -> Result<Option<JobKey>> {
        self.row("SELECT key FROM jobs WHERE id = ?", [id.0 as i64], job_key)
    }

    pub fn newest_job(&self, owner: &str, name: Option<&str>) -> Result<Option<JobKey>> {
        match name {
            None => self.row(
                "SELECT key FROM jobs WHERE owner = ? ORDER BY id DESC LIMIT 1",
                [owner],
                job_key,
            ),
            Some(name) => self.row(
                "SELECT key FROM jobs WHERE owner = ? AND name = ? AND name != ''
                 ORDER BY id DESC LIMIT 1",
                [owner, name],
                job_key,
            ),
        }
    }

    /// Newest first.
    pub fn jobs(
        &self,
        before: Option<JobId>,
        unfinished_only: bool,
        limit: usize,
    ) -> Result<Vec<JobRecord>> {
        let filter = if unfinished_only { "AND NOT finished" } else { "" };
        let sql = format!(
            "SELECT record, id, key, owner, finished FROM jobs
             WHERE id < ? {filter} ORDER BY id DESC LIMIT ?"
        );
        let bounds = [before.map_or(u64::MAX, |id| id.0), limit as u64];
        self.rows(&sql, bounds.map(|bound| i64::try_from(bound).unwrap_or(i64::MAX)), job_record)
    }

    pub fn definition(&self, job: JobId) -> Result<pb::JobDefinition> {
        let sql = "SELECT definition FROM definitions WHERE job = ?";
        self.row(sql, [job.0 as i64], |row| message(row, 0))?
            .ok_or_else(|| StoreError::Record(format!("job {job} has no definition")))
    }

    /// Of all jobs together.
    pub fn stored_bytes(&self) -> Result<u64> {
        let sql = "SELECT coalesce(sum(CAST(stored_bytes AS FLOAT)), 0) FROM jobs";
        Ok(self.row(sql, [], |row| bytes(row, 0))?.unwrap_or_default())
    }

    /// The jobs whose stored bytes are not what their rows add up to. It reads every row.
    pub fn miscounted_jobs(&self) -> Result<Vec<JobId>> {
        let sum = self.postgres().map_or(migrations::STORED_BYTES, |_| schema::STORED_BYTES);
        let sql = format!("SELECT id FROM jobs WHERE stored_bytes != {sum}");
        self.rows(&sql, [], |row| number(row, 0).map(JobId))
    }

    /// The jobs that finished next after `after`, and before a time.
    pub fn disposable_jobs(
        &self,
        after: Option<Expiry>,
        before_unix_micros: i64,
        limit: u32,
    ) -> Result<Vec<Expiry>> {
        let (time, id) = after.map_or((i64::MIN, 0), |job| (job.finished_unix_micros, job.id.0));
        self.rows(
            "SELECT key, id, disposable_since, CAST(stored_bytes AS FLOAT) FROM jobs
             WHERE (disposable_since, id) > (?, ?) AND disposable_since < ?
             ORDER BY disposable_since, id LIMIT ?",
            (time, id as i64, before_unix_micros, limit),
            |row| {
                let (key, id) = (job_key(row)?, JobId(number(row, 1)?));
                Ok(Expiry {
                    key,
                    id,
                    finished_unix_micros: row.get(2)?,
                    stored_bytes: bytes(row, 3)?,
                })
            },
        )
    }

    pub(super) fn last_job(&self) -> Result<u64> {
        let sql = match self.postgres() {
            Some(_) => "SELECT last_job FROM commits",
            None => "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'",
        };
        Ok(self.sum(sql, [])? as u64)
    }

    pub(super) fn apply_job_event(&self, event: &JobEvent) -> Result<()> {
        match event {
            JobEvent::Created { id, key, owner, name } => {
                let sql = "INSERT INTO jobs VALUES (?, ?, ?, ?, 0, NULL, 0, x'')";
                self.execute(sql, (id.0 as i64, key.0 as i64, owner, name))?;
            }
            JobEvent::Removed { id, key, keeps_files } => {
                self.execute("DELETE FROM jobs WHERE id = ?", [id.0 as i64])?;
                self.execute("INSERT INTO garbage VALUES (?)", [id.0 as i64])?;
                if *keeps_files {
                    self.execute("INSERT OR IGNORE INTO tombstones VALUES (?)", [key.0 as i64])?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn save_job(&self, record: &JobRecord, growth: i64) -> Result<()> {
        let id = record.id as i64;
        self.execute(
            "UPDATE jobs SET stored_bytes = stored_bytes + ?, record = ? WHERE id = ?",
            (growth, record.encode_to_vec(), id),
        )?;
        // Apart, so that the indexes are rewritten only when these change.
        self.execute(
            "UPDATE jobs SET finished = ?1, disposable_since = ?2
             WHERE id = ?3 AND (finished != ?1 OR disposable_since IS NOT ?2)",
            (record.is_finished(), record.disposable_since(), id),
        )?;
        Ok(())
    }

    /// Returns how much it grew.
    pub(super) fn save_definition(&self, job: JobId, definition: &[u8]) -> Result<i64> {
        let id = job.0 as i64;
        let sql = "SELECT length(padding) + length(definition) FROM definitions WHERE job = ?";
        let before = self.sum(sql, [id])?;
        if before > 0 {
            self.erase_definition(job)?;
        }
        self.execute("INSERT INTO definitions VALUES (?, zeroblob(4096), ?)", (id, definition))?;
        Ok(self.sum(sql, [id])? - before)
    }

    /// Deletes a definition, and overwrites the pages that held its environment. Returns whether
    /// there was one.
    pub(super) fn erase_definition(&self, job: JobId) -> Result<bool> {
        self.erasing(|| {
            self.execute("DELETE FROM definitions WHERE job = ?", [job.0 as i64])?;
            Ok(self.sqlite().changes() > 0)
        })
    }

    /// For all rows this would double the cost of deleting them.
    pub(super) fn erasing<T>(&self, delete: impl FnOnce() -> Result<T>) -> Result<T> {
        self.sqlite().pragma_update(None, "secure_delete", true)?;
        let deleted = delete();
        self.sqlite().pragma_update(None, "secure_delete", false)?;
        deleted
    }
}

impl JobRecord {
    /// When it finished, if nothing of it is waiting for its user.
    pub(super) fn disposable_since(&self) -> Option<i64> {
        let is_disposable = self.is_finished() && self.uncollected == 0 && !self.keeps_files;
        is_disposable.then_some(self.finished_unix_micros)
    }
}

fn job_key(row: &Row) -> Result<JobKey> {
    number(row, 0).map(JobKey)
}

fn bytes(row: &Row, column: usize) -> Result<u64> {
    Ok(row.get::<f64>(column)? as u64)
}

/// A record that is damaged gives way to one that lets the job be listed and removed.
fn job_record(row: &Row) -> Result<JobRecord> {
    let (id, key) = (JobId(number(row, 1)?), JobKey(number(row, 2)?));
    match message::<JobRecord>(row, 0) {
        Ok(record) if record.id == id.0 && record.job_key() == key => Ok(record),
        _ => Ok(JobRecord::damaged(id, key, text(row, 3)?, row.get(4)?)),
    }
}
