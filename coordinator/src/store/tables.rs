//! A connection to the database, of either engine, and how rows are named.

use std::{
    ops::{Deref, RangeInclusive},
    path::Path,
};

use cluster_proto::ids::{JobId, TaskNumber};
use rusqlite::{
    Connection, OpenFlags, ToSql,
    types::{Assign, FromSql, FromSqlResult, ValueRef},
};

use super::{
    Result, Store,
    postgres::Session,
    values::{Params, Row},
};

/// What is committed. Its statements suit both engines, unless they are sent to one of them.
pub struct Tables(Engine);

enum Engine {
    Sqlite(Connection),
    Postgres(Box<Session>),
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
        Self(Engine::Sqlite(connection))
    }

    pub(super) fn on_postgres(session: Session) -> Self {
        Self(Engine::Postgres(Box::new(session)))
    }

    pub(super) fn postgres(&self) -> Option<&Session> {
        match &self.0 {
            Engine::Sqlite(_) => None,
            Engine::Postgres(session) => Some(session),
        }
    }

    /// For a caller that has seen that there is no [`Self::postgres`].
    pub(super) fn sqlite(&self) -> &Connection {
        match &self.0 {
            Engine::Sqlite(connection) => connection,
            Engine::Postgres(_) => unreachable!("this is for SQLite alone"),
        }
    }

    /// PostgreSQL reports a failure only when the transaction next reads, or commits.
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        match &self.0 {
            Engine::Sqlite(connection) => drop(connection.prepare_cached(sql)?.execute(params)?),
            Engine::Postgres(session) => session.execute(sql, params),
        }
        Ok(())
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        match &self.0 {
            Engine::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql)?;
                statement.query_and_then(params, |row| read(&Row::Sqlite(row)))?.collect()
            }
            Engine::Postgres(session) => {
                session.query(sql, params)?.iter().map(|row| read(&Row::Postgres(row))).collect()
            }
        }
    }

    /// `sql` finds at most one.
    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.pop())
    }

    /// Shows `key` and `columns` of each row, in order, for as long as `visit` says to go on. That
    /// is likely to be for `expected` rows. The last column is the one that has the bytes.
    pub(super) fn scan(
        &self,
        table: &str,
        columns: &[&str],
        rows: Rows,
        expected: usize,
        mut visit: impl FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        if let Some(session) = self.postgres() {
            return session.scan(table, columns, rows, expected, visit);
        }
        let all = columns.join(", ");
        let sql = format!("SELECT key, {all} FROM {table} WHERE key BETWEEN ? AND ? ORDER BY key");
        let mut statement = self.sqlite().prepare_cached(&sql)?;
        let mut rows = statement.query(rows.into_inner())?;
        while let Some(row) = rows.next()?
            && visit(&Row::Sqlite(row))?
        {}
        Ok(())
    }

    /// The sum of the first column.
    pub(super) fn sum(&self, sql: &str, params: impl Params) -> Result<i64> {
        let parts = self.rows(sql, params, |row| row.get::<i64>(0))?;
        Ok(parts.into_iter().fold(0, i64::saturating_add))
    }

    pub(super) fn pragma(&self, name: &str) -> Result<u64> {
        Ok(self.sqlite().pragma_query_value(None, name, |row| row.get::<_, i64>(0))? as u64)
    }
}

/// A second connection, for another thread.
pub struct Reader(Tables);

impl Store {
    pub fn open_reader(&self) -> Result<Reader> {
        if let Some(session) = self.tables.postgres() {
            return Ok(Reader(Tables::on_postgres(session.reader())));
        }
        let tables = Tables::open(&self.path)?;
        tables.sqlite().execute_batch("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY")?;
        Ok(Reader(tables))
    }
}

impl Reader {
    /// Until [`Self::end_snapshot`], it sees what is committed now.
    pub fn begin_snapshot(&self) -> Result<()> {
        self.end_snapshot();
        if let Some(session) = self.postgres() {
            return session.begin_snapshot();
        }
        self.execute("BEGIN", [])?;
        self.row("SELECT count FROM commits", [], |_| Ok(())).map(drop)
    }

    pub fn end_snapshot(&self) {
        if let Some(session) = self.postgres() {
            session.end_snapshot();
        } else if !self.sqlite().is_autocommit() {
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

    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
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

impl From<RowId> for i64 {
    fn from(row: RowId) -> Self {
        row.0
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
