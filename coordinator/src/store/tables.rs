//! A connection to the database, and how rows are named and read.

use std::{
    ops::{Deref, RangeInclusive},
    path::Path,
};

use bytes::Bytes;
use cluster_proto::ids::{JobId, TaskNumber};
use prost::Message;
use rusqlite::{
    CachedStatement, Connection, OpenFlags, Params, Row, ToSql,
    types::{Assign, FromSql, FromSqlResult, ValueRef},
};

use super::{Result, Store, StoreError};

/// What is committed.
pub struct Tables {
    pub(super) connection: Connection,
}

impl Tables {
    /// SQLite's `unix-excl` locks the file for this process until its last connection closes. That
    /// keeps a second coordinator out, and the log's index in memory, which makes it safe on NFS.
    /// Every connection must be able to write: a read-only one would weaken the lock.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
        Ok(Self::new(Connection::open_with_flags_and_vfs(path, flags, "unix-excl")?))
    }

    pub(super) fn new(connection: Connection) -> Self {
        connection.set_prepared_statement_cache_capacity(96);
        Self { connection }
    }

    /// For a loop, which then looks the statement up only once.
    pub(super) fn statement(&self, sql: &str) -> Result<CachedStatement<'_>> {
        Ok(self.connection.prepare_cached(sql)?)
    }

    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_and_then(params, |row| read(row))?.collect()
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query(params)?.next()?.map(read).transpose()
    }

    /// The sum of the first column.
    pub(super) fn sum(&self, sql: &str, params: impl Params) -> Result<i64> {
        let parts = self.rows(sql, params, |row| Ok(row.get::<_, i64>(0)?))?;
        Ok(parts.into_iter().fold(0, i64::saturating_add))
    }

    pub(super) fn pragma(&self, name: &str) -> Result<u64> {
        Ok(self.connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0))? as u64)
    }
}

/// A second connection, for another thread.
pub struct Reader(Tables);

impl Store {
    pub fn open_reader(&self) -> Result<Reader> {
        let tables = Tables::open(&self.path)?;
        tables.connection.execute_batch("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY")?;
        Ok(Reader(tables))
    }
}

impl Reader {
    /// Until [`Self::end_snapshot`], it sees what is committed now.
    pub fn begin_snapshot(&self) -> Result<()> {
        self.end_snapshot();
        self.execute("BEGIN", [])?;
        self.row("SELECT count FROM commits", [], |_| Ok(())).map(drop)
    }

    pub fn end_snapshot(&self) {
        if !self.connection.is_autocommit() {
            self.execute("ROLLBACK", []).ok();
        }
    }
}

impl Deref for Reader {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.0
    }
}

/// Names a task in every table that has one: its job's id, then its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId(i64);

pub type Rows = RangeInclusive<RowId>;

const LAST_TASK: u64 = u32::MAX as u64;

impl RowId {
    pub fn of(job: JobId, task: TaskNumber) -> Self {
        Self((job.0 << 32 | task.0.min(LAST_TASK)) as i64)
    }

    /// For what all of a job's tasks share. It comes before the first of them.
    pub fn shared(job: JobId) -> Self {
        Self((job.0 << 32) as i64)
    }

    /// Every task of a job, and what they share.
    pub fn all(job: JobId) -> Rows {
        Self::shared(job)..=Self::of(job, TaskNumber(LAST_TASK))
    }

    pub fn span(job: JobId, tasks: &RangeInclusive<u64>) -> Rows {
        Self::of(job, TaskNumber(*tasks.start()))..=Self::of(job, TaskNumber(*tasks.end()))
    }

    pub fn job(self) -> JobId {
        JobId(self.0 as u64 >> 32)
    }

    pub(super) fn precedes(self, next: Self) -> bool {
        self.0 + 1 == next.0
    }

    pub fn is_shared(self) -> bool {
        self == Self::shared(self.job())
    }

    pub fn task(self) -> TaskNumber {
        TaskNumber(self.0 as u64 & LAST_TASK)
    }

    /// The bounds of `key > ? AND key <= ?`, for a job's rows after a number.
    pub(super) fn after(job: JobId, number: u64) -> (Self, Self) {
        Self::span(job, &(number..=LAST_TASK)).into_inner()
    }
}

impl ToSql for RowId {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl FromSql for RowId {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

pub fn task_in(row: &Row, column: usize) -> Result<TaskNumber> {
    Ok(row.get::<_, RowId>(column)?.task())
}

pub fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(row.get::<_, i64>(column)? as u64)
}

pub fn blob<'a>(row: &'a Row, column: usize) -> Result<&'a [u8]> {
    row.get_ref(column)?.as_blob().map_err(|error| StoreError::Record(error.to_string()))
}

/// Copies the column once, and lets the message's byte fields share that copy.
pub fn message<M: Message + Default>(row: &Row, column: usize) -> Result<M> {
    Ok(M::decode(Bytes::copy_from_slice(blob(row, column)?))?)
}
