//! Tasks that have been granted or have ended. Any other task has no row.

use std::ops::RangeInclusive;

use cluster_proto::pb::TaskState;
use prost::Message;
use rusqlite::Row;

use super::{ALL_TASKS, Result, Store, blob, message, task_in, task_key, task_keys};
use crate::core::{EndedRecord, LiveRecord};

/// Keeps a row of `endings` within a page.
const ENDINGS_PER_ROW: usize = 512;

impl Store {
    pub fn save_live(&self, job: u64, task: u64, record: &LiveRecord) -> Result<()> {
        let row = (task_key(job, task), record.encode_to_vec());
        self.execute("INSERT OR REPLACE INTO live VALUES (?, ?)", row).map(drop)
    }

    pub fn delete_live(&self, job: u64, task: u64) -> Result<()> {
        self.execute("DELETE FROM live WHERE key = ?", [task_key(job, task)]).map(drop)
    }

    /// In task order.
    pub fn live_tasks(&self, job: u64) -> Result<Vec<(u64, LiveRecord)>> {
        let sql = "SELECT key, record FROM live WHERE key BETWEEN ? AND ? ORDER BY key";
        self.rows(sql, task_keys(job, &ALL_TASKS), |row| Ok((task_in(row, 0)?, message(row, 1)?)))
    }

    pub fn save_ended(&self, job: u64, task: u64, record: &EndedRecord) -> Result<()> {
        let row =
            (task_key(job, task), i32::from(record.state()), record.round, record.encode_to_vec());
        self.execute("INSERT OR REPLACE INTO ended VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn ended(&self, job: u64, task: u64) -> Result<Option<EndedRecord>> {
        self.row("SELECT record FROM ended WHERE key = ?", [task_key(job, task)], |row| {
            message(row, 0)
        })
    }

    pub fn next_ended(&self, job: u64, after: u64) -> Result<Option<u64>> {
        let sql = "SELECT key FROM ended WHERE key > ? AND key <= ? ORDER BY key";
        self.row(sql, task_keys(job, &(after..=*ALL_TASKS.end())), |row| task_in(row, 0))
    }

    /// The number, state and round of each task in a range that has ever ended, in order.
    pub fn ended_states(
        &self,
        job: u64,
        tasks: &RangeInclusive<u64>,
    ) -> Result<Vec<(u64, TaskState, u32)>> {
        let sql = "SELECT key, state, round FROM ended WHERE key BETWEEN ? AND ? ORDER BY key";
        self.rows(sql, task_keys(job, tasks), |row: &Row| {
            let state = TaskState::try_from(row.get::<_, i32>(1)?).unwrap_or_default();
            Ok((task_in(row, 0)?, state, row.get(2)?))
        })
    }

    /// The first tasks after `after` that ended failed or lost, in any round.
    pub fn failures(&self, job: u64, after: u64, limit: u32) -> Result<Vec<u64>> {
        let (first, last) = task_keys(job, &(after..=*ALL_TASKS.end()));
        let sql = "SELECT key FROM ended INDEXED BY failures
                   WHERE key > ? AND key <= ? AND state IN (4, 6) ORDER BY key LIMIT ?";
        self.rows(sql, (first, last, limit), |row| task_in(row, 0))
    }

    /// Records that these tasks ended one after another, the last with this sequence.
    pub fn add_endings(&self, job: u64, last_sequence: u64, tasks: &[u32]) -> Result<()> {
        let mut sequence = last_sequence - tasks.len() as u64;
        for run in tasks.chunks(ENDINGS_PER_ROW) {
            sequence += run.len() as u64;
            let bytes: Vec<u8> = run.iter().flat_map(|task| task.to_le_bytes()).collect();
            self.execute("INSERT INTO endings VALUES (?, ?)", (task_key(job, sequence), bytes))?;
        }
        Ok(())
    }

    /// The sequence and number of about `limit` tasks that ended after a sequence, in order.
    pub fn endings_after(&self, job: u64, after: u64, limit: usize) -> Result<Vec<(u64, u64)>> {
        let sql = "SELECT key, tasks FROM endings WHERE key > ? AND key <= ? ORDER BY key";
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(task_keys(job, &(after..=*ALL_TASKS.end())))?;
        let mut endings = Vec::new();
        while endings.len() < limit
            && let Some(row) = rows.next()?
        {
            let (tasks, _) = blob(row, 1)?.as_chunks::<4>();
            let first = (task_in(row, 0)? + 1).saturating_sub(tasks.len() as u64);
            let numbers = tasks.iter().map(|task| u64::from(u32::from_le_bytes(*task)));
            endings.extend((first..).zip(numbers).filter(|(sequence, _)| *sequence > after));
        }
        Ok(endings)
    }
}
