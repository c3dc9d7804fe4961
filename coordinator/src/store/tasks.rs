//! Tasks that have been granted or have ended. Any other task has no row.

use std::{collections::BTreeMap, ops::RangeInclusive};

use cluster_proto::{
    ids::{JobId, TaskNumber},
    pb::{self, TaskState},
};
use rusqlite::Row;

use super::{
    Result, RowId, Rows, Store, Tables,
    tables::{blob, message, task_in},
};
use crate::core::{EndedRecord, LiveRecord};

/// The state and round of tasks that have ever ended.
pub type EndedStates = BTreeMap<TaskNumber, (TaskState, u32)>;

impl Store {
    pub fn ended(&self, task: RowId) -> Result<Option<EndedRecord>> {
        match self.batch.ended.get(&task) {
            Some(record) => Ok(Some(EndedRecord::clone(record))),
            None => self.tables.ended(task),
        }
    }

    pub(super) fn ended_states(
        &self,
        job: JobId,
        tasks: &RangeInclusive<u64>,
    ) -> Result<EndedStates> {
        let mut states = self.tables.ended_states(job, tasks)?;
        let pending = self.batch.ended.range(RowId::span(job, tasks));
        states.extend(pending.map(|(row, record)| (row.task(), (record.state(), record.round))));
        Ok(states)
    }
}

impl Tables {
    /// In task order.
    pub(super) fn live_tasks(&self, job: JobId) -> Result<Vec<(TaskNumber, LiveRecord)>> {
        let sql = "SELECT key, record FROM live WHERE key BETWEEN ? AND ? ORDER BY key";
        self.rows(sql, RowId::all(job).into_inner(), |row| Ok((task_in(row, 0)?, message(row, 1)?)))
    }

    pub fn ended(&self, task: RowId) -> Result<Option<EndedRecord>> {
        self.row("SELECT record FROM ended WHERE key = ?", [task], |row| message(row, 0))
    }

    /// In task order, for as long as `visit` says to go on.
    pub fn visit_ended(
        &self,
        tasks: Rows,
        mut visit: impl FnMut(TaskNumber, EndedRecord) -> bool,
    ) -> Result<()> {
        let sql = "SELECT key, record FROM ended WHERE key BETWEEN ? AND ? ORDER BY key";
        let mut statement = self.statement(sql)?;
        let mut rows = statement.query(tasks.into_inner())?;
        while let Some(row) = rows.next()?
            && visit(task_in(row, 0)?, message(row, 1)?)
        {}
        Ok(())
    }

    pub fn ended_states(&self, job: JobId, tasks: &RangeInclusive<u64>) -> Result<EndedStates> {
        let sql = "SELECT key, state, round FROM ended WHERE key BETWEEN ? AND ? ORDER BY key";
        let states = self.rows(sql, RowId::span(job, tasks).into_inner(), |row: &Row| {
            let state = TaskState::try_from(row.get::<_, i32>(1)?).unwrap_or_default();
            Ok((task_in(row, 0)?, (state, row.get(2)?)))
        })?;
        Ok(states.into_iter().collect())
    }

    /// The first tasks after `after` that ended failed or lost, in any round.
    pub fn failures(&self, job: JobId, after: u64, limit: u32) -> Result<Vec<TaskNumber>> {
        let (first, last) = RowId::after(job, after);
        let sql = "SELECT key FROM ended INDEXED BY failures
                   WHERE key > ? AND key <= ? AND state IN (4, 6) ORDER BY key LIMIT ?";
        self.rows(sql, (first, last, limit), |row| task_in(row, 0))
    }

    /// Oldest first.
    pub fn earlier_attempts(&self, task: RowId) -> Result<Vec<pb::EarlierAttempt>> {
        let sql = "SELECT attempt FROM earlier_attempts WHERE key = ? ORDER BY position";
        self.rows(sql, [task], |row| message(row, 0))
    }

    /// The sequence and number of about `limit` tasks that ended after a sequence, in order.
    pub fn endings_after(
        &self,
        job: JobId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, TaskNumber)>> {
        let sql = "SELECT key, tasks FROM endings WHERE key > ? AND key <= ? ORDER BY key";
        let mut statement = self.statement(sql)?;
        let mut rows = statement.query(RowId::after(job, after))?;
        let mut endings = Vec::new();
        while endings.len() < limit
            && let Some(row) = rows.next()?
        {
            let (tasks, _) = blob(row, 1)?.as_chunks::<4>();
            let first = (task_in(row, 0)?.0 + 1).saturating_sub(tasks.len() as u64);
            let numbers = tasks.iter().map(|task| TaskNumber(u32::from_le_bytes(*task).into()));
            endings.extend((first..).zip(numbers).filter(|(sequence, _)| *sequence > after));
        }
        Ok(endings)
    }
}
