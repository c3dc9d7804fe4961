//! Tasks that have been granted or have ended. Any other task has no row.

use std::{collections::BTreeMap, ops::RangeInclusive};

use cluster_proto::{
    ids::{JobId, TaskNumber},
    pb::{self, TaskState},
};
use prost::Message;

use super::{
    Result, RowId, Rows, Store, Tables,
    postgres::Column,
    values::{Row, blob, message, task_in},
};
use crate::core::{EndedRecord, LiveRecord};

/// What a scan starts with, if it may well stop at its first row.
const FEW_ROWS: usize = 16;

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
        self.message(Column::Ended, task)
    }

    pub(super) fn message<M: Message + Default>(
        &self,
        column: Column,
        task: RowId,
    ) -> Result<Option<M>> {
        match self.postgres() {
            Some(session) => Ok(session.value(column, task)?.map(M::decode).transpose()?),
            None => self
                .row(&format!("{} WHERE key = ?", column.select()), [task], |row| message(row, 1)),
        }
    }

    /// Shows each task's place among `tasks` and its result, for as long as `visit` says to go on.
    /// Those that have none are left out.
    pub fn visit_ended_among(
        &self,
        tasks: &[RowId],
        mut visit: impl FnMut(usize, EndedRecord) -> bool,
    ) -> Result<()> {
        let (mut place, mut goes_on) = (0, true);
        while goes_on && place < tasks.len() {
            let rest = &tasks[place..];
            if let Some(session) = self.postgres() {
                for encoded in session.values(Column::Ended, rest)? {
                    if let Some(encoded) = encoded.filter(|_| goes_on) {
                        goes_on = visit(place, EndedRecord::decode(encoded)?);
                    }
                    place += 1;
                }
            } else {
                // Neighbouring tasks tend to end together, and then take one statement.
                let run = 1 + rest.windows(2).take_while(|pair| pair[0].precedes(pair[1])).count();
                self.visit_ended(rest[0]..=rest[run - 1], |task, ended| {
                    goes_on = visit(place + (task.0 - rest[0].task().0) as usize, ended);
                    goes_on
                })?;
                place += run;
            }
        }
        Ok(())
    }

    /// In task order, for as long as `visit` says to go on.
    pub fn visit_ended(
        &self,
        tasks: Rows,
        mut visit: impl FnMut(TaskNumber, EndedRecord) -> bool,
    ) -> Result<()> {
        self.scan("ended", &["record"], tasks, FEW_ROWS, |row| {
            Ok(visit(task_in(row, 0)?, message(row, 1)?))
        })
    }

    pub fn ended_states(&self, job: JobId, tasks: &RangeInclusive<u64>) -> Result<EndedStates> {
        let sql = "SELECT key, state, round FROM ended WHERE key BETWEEN ? AND ? ORDER BY key";
        let states = self.rows(sql, RowId::span(job, tasks).into_inner(), |row: &Row| {
            let state = TaskState::try_from(row.get::<i32>(1)?).unwrap_or_default();
            Ok((task_in(row, 0)?, (state, row.get(2)?)))
        })?;
        Ok(states.into_iter().collect())
    }

    /// The first tasks after `after` that ended failed or lost, in any round.
    pub fn failures(&self, job: JobId, after: u64, limit: u32) -> Result<Vec<TaskNumber>> {
        let (first, last) = RowId::after(job, after);
        let index = if self.postgres().is_some() { "" } else { "INDEXED BY failures" };
        let sql = format!(
            "SELECT key FROM ended {index}
             WHERE key > ? AND key <= ? AND state IN (4, 6) ORDER BY key LIMIT ?"
        );
        self.rows(&sql, (first, last, limit), |row| task_in(row, 0))
    }

    /// Oldest first.
    pub fn earlier_attempts(&self, task: RowId) -> Result<Vec<pb::EarlierAttempt>> {
        if let Some(session) = self.postgres()
            && session.value(Column::History, task)?.is_none()
        {
            return Ok(Vec::new());
        }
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
        let ((passed, last), mut endings) = (RowId::after(job, after), Vec::new());
        if passed == last {
            return Ok(endings);
        }
        let mut add = |row: RowId, tasks: &[u8]| {
            let (tasks, _) = tasks.as_chunks::<4>();
            let first = (row.task().0 + 1).saturating_sub(tasks.len() as u64);
            let numbers = tasks.iter().map(|task| TaskNumber(u32::from_le_bytes(*task).into()));
            endings.extend((first..).zip(numbers).filter(|(sequence, _)| *sequence > after));
            endings.len() < limit
        };
        let rows = passed.next()..=last;
        if !self.postgres().is_some_and(|it| it.visit_recent_endings(rows.clone(), &mut add)) {
            let visit = |row: &Row| Ok(add(row.get(0)?, blob(row, 1)?));
            self.scan("endings", &["tasks"], rows, FEW_ROWS, visit)?;
        }
        Ok(endings)
    }
}
