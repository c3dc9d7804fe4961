//! Reads rows many at a time, for callers that ask for one after another.

use std::collections::BTreeMap;

use bytes::Bytes;
use cluster_proto::{ids::TaskNumber, limits};
use prost::Message;

use super::Session;
use crate::store::{
    Batch, Identity, Result, RowId, Rows,
    values::{Row, Value, blob},
};

/// How many tasks around one that is asked for are read with it.
const NEIGHBOURS: u64 = 512;
/// A reply has no more rows after it has this much.
const BYTES_PER_REPLY: usize = 2 * limits::BATCH_BYTES;
const MOST_ROWS_PER_REPLY: usize = 4_096;
/// With more than this, all that was read ahead is forgotten.
const MOST_BYTES_KEPT: usize = 8 << 20;
const BYTES_PER_ENTRY: usize = 100;

/// What is read for one task at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    Ended,
    Inputs,
    /// Empty, and there only if the task has earlier attempts.
    History,
}

impl Column {
    /// The start of a query for keys and values.
    pub fn select(self) -> &'static str {
        match self {
            Self::Ended => "SELECT key, record FROM ended",
            Self::Inputs => "SELECT key, inputs FROM inputs",
            Self::History => "SELECT DISTINCT key, substr(attempt, 1, 0) FROM earlier_attempts",
        }
    }
}

/// Committed values, and `None` where there is known to be no row.
#[derive(Default)]
pub struct ReadAhead {
    of_tasks: BTreeMap<(Column, RowId), Option<Bytes>>,
    task_records: BTreeMap<(Identity, String), Option<Bytes>>,
    /// Every row of `endings` that was committed since this was last emptied.
    endings: BTreeMap<RowId, Vec<u8>>,
    /// Of all that was ever added.
    bytes: usize,
}

impl ReadAhead {
    /// Keeps a commit's small results, which watchers are about to read, and forgets whatever else
    /// it has changed.
    pub fn on_commit(&mut self, batch: &Batch) {
        self.make_room_for(&[]);
        for (row, record) in &batch.ended {
            let bytes = record.encoded_len();
            if bytes <= limits::INLINE_BYTES {
                self.bytes += BYTES_PER_ENTRY + bytes;
                self.of_tasks.insert((Column::Ended, *row), Some(record.encode_to_vec().into()));
            } else {
                self.of_tasks.remove(&(Column::Ended, *row));
            }
        }
        for (row, tasks) in batch.endings() {
            self.bytes += BYTES_PER_ENTRY + tasks.len();
            self.endings.insert(row, tasks);
        }
        let inputs = batch.inputs.keys().map(|row| (Column::Inputs, *row));
        let history = batch.earlier_attempts.iter().map(|(row, _)| (Column::History, *row));
        inputs.chain(history).for_each(|key| drop(self.of_tasks.remove(&key)));
        for (first, last) in batch.cleared_inputs.iter().map(|job| RowId::all(*job).into_inner()) {
            let keys = (Column::Inputs, first)..=(Column::Inputs, last);
            self.of_tasks.extract_if(keys, |_, _| true).for_each(drop);
        }
        for (owner, records) in &batch.runs.task_records {
            records.keys().for_each(|task| drop(self.task_records.remove(&(*task, owner.clone()))));
        }
    }

    fn make_room_for(&mut self, values: &[Option<Bytes>]) {
        if self.bytes > MOST_BYTES_KEPT {
            *self = Self::default();
        }
        self.bytes += values.len() * BYTES_PER_ENTRY;
        self.bytes += values.iter().flatten().map(Bytes::len).sum::<usize>();
    }
}

impl Session {
    pub fn value(&self, column: Column, row: RowId) -> Result<Option<Bytes>> {
        let mut ahead = self.read_ahead.borrow_mut();
        if let Some(known) = ahead.of_tasks.get(&(column, row)) {
            return Ok(known.clone());
        }
        let (task, first) = (row.task().0, row.task().0 / NEIGHBOURS * NEIGHBOURS);
        let tasks = (task..first + NEIGHBOURS).chain((first..task).rev());
        let rows = tasks.map(|task| RowId::of(row.job(), TaskNumber(task)));
        let rows: Vec<_> = rows.filter(|it| !ahead.of_tasks.contains_key(&(column, *it))).collect();
        let values = self.read_values(column, &rows)?;
        ahead.make_room_for(&values);
        ahead.of_tasks.extend(rows.into_iter().map(|row| (column, row)).zip(values));
        Ok(ahead.of_tasks[&(column, row)].clone())
    }

    /// Those of the first rows, and at least of one.
    pub fn values(&self, column: Column, rows: &[RowId]) -> Result<Vec<Option<Bytes>>> {
        let ahead = self.read_ahead.borrow();
        let known = rows.iter().map_while(|row| ahead.of_tasks.get(&(column, *row)).cloned());
        match Vec::from_iter(known) {
            none if none.is_empty() => self.read_values(column, rows),
            known => Ok(known),
        }
    }

    /// Shows these rows of `endings` until `visit` says to stop, if all were committed lately.
    /// Returns whether they were.
    pub fn visit_recent_endings(
        &self,
        rows: Rows,
        mut visit: impl FnMut(RowId, &[u8]) -> bool,
    ) -> bool {
        let (ahead, first) = (self.read_ahead.borrow(), rows.start().task().0);
        let mut recent = ahead.endings.range(rows).peekable();
        let reaches_back = recent.peek().is_some_and(|(last, tasks)| {
            last.task().0 < first + (tasks.len() / size_of::<u32>()) as u64
        });
        if reaches_back {
            recent.all(|(row, tasks)| visit(*row, tasks));
        }
        reaches_back
    }

    fn read_values(&self, column: Column, rows: &[RowId]) -> Result<Vec<Option<Bytes>>> {
        let found = format!("{} WHERE key = ANY(?1)", column.select());
        let keys = rows.iter().take(MOST_ROWS_PER_REPLY).map(|row| Some(i64::from(*row)));
        self.values_in_order(&found, vec![Value::Numbers(keys.collect())])
    }

    /// If it has to ask for `task`, it asks for some of the others too.
    pub fn task_record(
        &self,
        owner: &str,
        task: &Identity,
        others: impl Iterator<Item = Identity>,
    ) -> Result<Option<Bytes>> {
        let (mut ahead, key) = (self.read_ahead.borrow_mut(), (*task, owner.to_owned()));
        if let Some(known) = ahead.task_records.get(&key) {
            return Ok(known.clone());
        }
        let tasks = Vec::from_iter([*task].into_iter().chain(others).take(NEIGHBOURS as usize));
        let found =
            "SELECT identity, record FROM task_records WHERE identity = ANY(?1) AND owner = ?2";
        let identities = Value::Blobs(tasks.iter().map(Vec::from).collect());
        let values = self.values_in_order(found, vec![identities, Value::Blob(owner.into())])?;
        ahead.make_room_for(&values);
        ahead.task_records.extend(tasks.into_iter().map(|it| (it, owner.to_owned())).zip(values));
        Ok(ahead.task_records[&key].clone())
    }

    /// As `Tables::scan`. Each page has more rows than the one before.
    pub fn scan(
        &self,
        table: &str,
        columns: &[&str],
        rows: Rows,
        expected: usize,
        mut visit: impl FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let (large, all) = (columns[columns.len() - 1], columns.join(", "));
        let sql = format!(
            "SELECT key, {all} FROM (
                 SELECT *, sum(length({large})) OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS bytes
                 FROM {table} WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?
             ) AS page WHERE bytes - length({large}) < {BYTES_PER_REPLY} ORDER BY key"
        );
        let ((mut first, last), mut limit) = (rows.into_inner(), expected);
        loop {
            limit = limit.clamp(1, MOST_ROWS_PER_REPLY);
            let (page, mut bytes) = (self.query(&sql, (first, last, limit as i64))?, 0);
            for row in page.iter().map(Row::Postgres) {
                let key: RowId = row.get(0)?;
                if !visit(&row)? || key == last {
                    return Ok(());
                }
                (first, bytes) = (key.next(), bytes + blob(&row, columns.len())?.len());
            }
            if page.len() < limit && bytes < BYTES_PER_REPLY {
                return Ok(());
            }
            limit *= 16;
        }
    }

    /// `found` selects a key and a value for those keys of the array `?1` that have a row.
    fn values_in_order(&self, found: &str, values: Vec<Value>) -> Result<Vec<Option<Bytes>>> {
        let sql = format!(
            "SELECT value FROM (
                 SELECT place, value, sum(length(value)) OVER (
                     ORDER BY place ROWS UNBOUNDED PRECEDING
                 ) - coalesce(length(value), 0) AS bytes_before
                 FROM unnest(?1) WITH ORDINALITY AS wanted (key, place)
                 LEFT JOIN ({found}) AS found (key, value) USING (key)
             ) AS reply WHERE coalesce(bytes_before, 0) < {BYTES_PER_REPLY} ORDER BY place"
        );
        let value = |row: &tokio_postgres::Row| {
            let row = Row::Postgres(row);
            let is_there = row.value(0)? != rusqlite::types::ValueRef::Null;
            is_there.then(|| blob(&row, 0).map(Bytes::copy_from_slice)).transpose()
        };
        self.query_with(&sql, values)?.iter().map(value).collect()
    }
}
