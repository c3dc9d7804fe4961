//! A leader's use of its database, which outlasts any one connection.
//!
//! A transaction's writes are kept until it has committed, and are sent together: with its commit,
//! or before a read that must see them. After an outage the count of commits tells whether they
//! got there, and if not they are sent again. That is sound because nobody else writes.

use std::{
    cell::{Cell, RefCell},
    cmp::Ordering,
    thread,
    time::Duration,
};

use tokio_postgres::Row;

use super::{
    Database,
    cached_holds::CachedHolds,
    link::{Link, Statement},
    read_ahead::ReadAhead,
    together::{Lookup, Together},
};
use crate::{
    lease::Term,
    store::{
        Result, StoreError,
        values::{self, Params, Value},
    },
};

/// Every statement is written for an index, and tables fill faster than their statistics follow.
const SETTINGS: &str = "
    SET LOCAL search_path = cluster; SET LOCAL lock_timeout = '5s'; SET LOCAL statement_timeout = 0;
    SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_nestloop = off; SET LOCAL max_parallel_workers_per_gather = 0";
/// A stricter setting stays.
pub const DURABLE: &str = "SELECT set_config('synchronous_commit', 'on', true)
                       WHERE current_setting('synchronous_commit') = 'off'";
const BETWEEN_TRIES: Duration = Duration::from_millis(50);
/// Keeps a statement far below the server's limit of a gigabyte.
const BYTES_PER_STATEMENT: usize = 32 << 20;

pub struct Session {
    database: Database,
    term: Term,
    link: RefCell<Option<Link>>,
    /// How many commits the database has. A reader does not count them.
    commits: Cell<Option<i64>>,
    transaction: RefCell<Option<Transaction>>,
    has_snapshot: Cell<bool>,
    pub(super) read_ahead: RefCell<ReadAhead>,
    pub(super) holds: RefCell<CachedHolds>,
    pub(super) together: RefCell<Together>,
}

struct Transaction {
    /// The first two begin it, and check the epoch.
    writes: Vec<Statement>,
    /// How many of them the present connection has.
    sent: usize,
}

impl Session {
    /// Also returns the latest id that a job was given.
    pub fn open(database: &Database, term: Term) -> Result<(Self, u64)> {
        let session = Self::new(database, term);
        let format = session.query("SELECT format FROM about", [])?;
        database.check_format(values::Row::Postgres(session.only(&format)?).get(0)?)?;
        let (commits, last_job) = session.retrying(|link| {
            session.fence_off_others(link)?;
            session.standing(link)
        })?;
        session.commits.set(Some(commits));
        Ok((session, last_job))
    }

    /// Another, for reading. It connects when it is first used.
    pub fn reader(&self) -> Self {
        Self::new(&self.database, self.term.clone())
    }

    pub fn query(&self, sql: &str, params: impl Params) -> Result<Vec<Row>> {
        self.query_with(sql, params.values())
    }

    /// Adds a write to the transaction.
    pub fn execute(&self, sql: &str, params: impl Params) {
        self.add(Statement::new(sql, params.values()));
    }

    /// Adds a write for many rows, if there are any. Each `?` is the array of one column.
    pub fn execute_for(&self, sql: &str, rows: impl IntoIterator<Item = impl Params>) {
        let mut rows = rows.into_iter().peekable();
        while rows.peek().is_some() {
            let (mut columns, mut bytes) = (Vec::new(), 0);
            while bytes < BYTES_PER_STATEMENT
                && let Some(row) = rows.next()
            {
                bytes += Value::append(&mut columns, row.values());
            }
            self.add(Statement::new(sql, columns));
        }
    }

    /// Each row has a value for every column.
    pub fn insert(&self, table: &str, rows: impl IntoIterator<Item = impl Params>) {
        let mut rows = rows.into_iter().peekable();
        let Some(first) = rows.peek() else { return };
        let arrays = vec!["?"; first.values().len()].join(", ");
        self.execute_for(&format!("INSERT INTO {table} SELECT * FROM unnest({arrays})"), rows);
    }

    /// Commits all that `work` writes, or none of it. It costs nothing if that is nothing.
    pub fn transaction<T, E: From<StoreError>>(
        &self,
        last_job: u64,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let commits = self.commits.get().expect("a reader does not write");
        self.together.take();
        let fence = (self.term.epoch().0 as i64, commits, last_job as i64).values();
        let writes = vec![begin_writing(), Statement::new("SELECT count_commit(?, ?, ?)", fence)];
        self.transaction.replace(Some(Transaction { writes, sent: 0 }));
        let done = work().and_then(|done| Ok(self.commit(commits).map(|()| done)?));
        if self.transaction.take().is_some_and(|left| left.sent > 0 && done.is_err()) {
            self.link.take();
        }
        done
    }

    pub fn begin_snapshot(&self) -> Result<()> {
        self.read_ahead.take();
        let sql = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {SETTINGS}; SELECT");
        let begin = Statement::Script(sql);
        self.retrying(|link| link.run(&[&begin]))?;
        self.has_snapshot.set(true);
        Ok(())
    }

    pub fn end_snapshot(&self) {
        if self.has_snapshot.replace(false)
            && let Some(link) = self.link.take()
        {
            // A call that is given up drops its snapshot inside another runtime.
            let end = || link.run(&[&commit()]).is_ok();
            if thread::scope(|scope| scope.spawn(end).join()).unwrap_or(false) {
                self.link.replace(Some(link));
            }
        }
    }

    pub(super) fn query_with(&self, sql: &str, values: Vec<Value>) -> Result<Vec<Row>> {
        let query = match self.together.borrow_mut().look_up(Statement::new(sql, values)) {
            Lookup::Answered(rows) => return Ok(rows),
            Lookup::Noted => return Err(self.database.unavailable("this is a rehearsal")),
            Lookup::Unknown(query) => query,
        };
        if self.has_snapshot.get() {
            // No other connection would see the same commit.
            let link = self.link.take().ok_or_else(|| self.database.unavailable("it was away"))?;
            let rows = link.run(&[&query])?;
            self.link.replace(Some(link));
            return Ok(rows);
        }
        self.retrying(|link| match self.has_writes() {
            true => self.send_writes(link, &query),
            false => link.run(&[&begin_reading(), &query, &commit()]),
        })
    }

    /// Outside any transaction.
    pub(super) fn read_all(&self, queries: &[Statement]) -> Result<Vec<Vec<Row>>> {
        let (begin, commit) = (begin_reading(), commit());
        let all = Vec::from_iter([&begin].into_iter().chain(queries).chain([&commit]));
        self.retrying(|link| link.run_all(&all))
    }

    fn new(database: &Database, term: Term) -> Self {
        Self {
            database: database.clone(),
            term,
            link: RefCell::default(),
            commits: Cell::default(),
            transaction: RefCell::default(),
            has_snapshot: Cell::default(),
            read_ahead: RefCell::default(),
            holds: RefCell::default(),
            together: RefCell::default(),
        }
    }

    fn add(&self, write: Statement) {
        let mut transaction = self.transaction.borrow_mut();
        transaction.as_mut().expect("all writes are in a transaction").writes.push(write);
    }

    fn has_writes(&self) -> bool {
        self.transaction.borrow().as_ref().is_some_and(|it| it.writes.len() > 2)
    }

    fn send_writes(&self, link: &Link, last: &Statement) -> Result<Vec<Row>> {
        let mut transaction = self.transaction.borrow_mut();
        let Transaction { writes, sent } = transaction.as_mut().expect("it has writes");
        let rows = link.run(&Vec::from_iter(writes[*sent..].iter().chain([last])))?;
        *sent = writes.len();
        Ok(rows)
    }

    fn commit(&self, before: i64) -> Result<()> {
        if self.has_writes() {
            self.retrying(|link| match self.commits.get() == Some(before) {
                true => self.send_writes(link, &commit()).map(drop),
                // Only the reply was lost.
                false => Ok(()),
            })?;
            self.commits.set(Some(before + 1));
        }
        Ok(())
    }

    /// Tries `work` on one connection after another, for as long as the term lasts.
    fn retrying<T>(&self, work: impl Fn(&Link) -> Result<T>) -> Result<T> {
        for tries in 0_u64.. {
            let link = self.link.take().map_or_else(|| self.reconnect(), Ok);
            match link.and_then(|link| Ok((work(&link)?, link))) {
                Ok((done, link)) => {
                    if tries > 1 {
                        tracing::info!("{} is back", self.database);
                    }
                    self.link.replace(Some(link));
                    return Ok(done);
                }
                Err(error) if !error.may_pass() || !self.term.holds() => return Err(error),
                // A connection that was idle may have been closed for no fault.
                Err(error) if tries == 0 => tracing::debug!("{error}"),
                Err(error) => {
                    if tries == 1 {
                        tracing::warn!("{error}; work waits");
                    }
                    thread::sleep(BETWEEN_TRIES);
                }
            }
        }
        unreachable!("nobody tries that often")
    }

    fn reconnect(&self) -> Result<Link> {
        let link = Link::connect(&self.database, &self.term)?;
        self.transaction.borrow_mut().iter_mut().for_each(|it| it.sent = 0);
        if let Some(known) = self.commits.get() {
            let (found, _) = self.standing(&link)?;
            if found != known && (found != known + 1 || !self.has_writes()) {
                self.term.end();
                return Err(StoreError::WentBack { database: self.database.to_string() });
            }
            self.commits.set(Some(found));
        }
        Ok(link)
    }

    /// After this no earlier leader can commit. One that froze in a transaction would keep its
    /// locks for as long as it liked, so its connection is ended.
    fn fence_off_others(&self, link: &Link) -> Result<()> {
        let epoch = || [self.term.epoch().0 as i64].values();
        let is_latest = "(SELECT epoch FROM lease) <= ?1 AND (SELECT epoch FROM commits) <= ?1";
        let end_writers = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE {is_latest} AND pid != pg_backend_pid() AND relation = 'commits'::regclass
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
               AND mode IN ('RowShareLock', 'RowExclusiveLock')"
        );
        let raise = format!("UPDATE commits SET epoch = ?1 WHERE epoch <= ?1 AND {is_latest}");
        let [end_writers, raise] = [end_writers, raise].map(|sql| Statement::new(&sql, epoch()));
        link.run(&[&begin_writing(), &end_writers, &raise, &commit()]).map(drop)
    }

    /// The count of commits and the latest job's id, unless the epoch is another's.
    ///
    /// The lock waits for a commit that is under way. It is a write too, so what this finds is as
    /// durable as any commit.
    fn standing(&self, link: &Link) -> Result<(i64, u64)> {
        let sql = "SELECT CASE WHEN lease.epoch > ? THEN lease.epoch ELSE commits.epoch END,
                          count, last_job
                   FROM commits, lease FOR UPDATE OF commits";
        let lock = Statement::new(sql, [self.term.epoch().0 as i64].values());
        let rows = link.run(&[&begin_writing(), &lock, &commit()])?;
        let row = values::Row::Postgres(self.only(&rows)?);
        let database = self.database.to_string();
        let error = match values::number(&row, 0)?.cmp(&self.term.epoch().0) {
            Ordering::Equal => return Ok((row.get(1)?, values::number(&row, 2)?)),
            Ordering::Greater => StoreError::Deposed { database },
            Ordering::Less => StoreError::WentBack { database },
        };
        self.term.end();
        Err(error)
    }

    fn only<'a>(&self, rows: &'a [Row]) -> Result<&'a Row> {
        let missing = || StoreError::unusable(self.database.name(), "its tables have been emptied");
        rows.first().ok_or_else(missing)
    }
}

fn begin_reading() -> Statement {
    Statement::Script(format!("BEGIN READ ONLY; {SETTINGS}"))
}

fn begin_writing() -> Statement {
    Statement::Script(format!("BEGIN ISOLATION LEVEL READ COMMITTED; {SETTINGS}; {DURABLE}"))
}

fn commit() -> Statement {
    Statement::Script("COMMIT".to_owned())
}
