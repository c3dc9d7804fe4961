//! The coordinator's durable state, in SQLite. All SQL lives here.
//!
//! There is one connection, which holds the file's lock for as long as it is open. That keeps a
//! second coordinator out, and keeps the log's index in memory, which makes the file safe on NFS.
//! A transaction is always open; [`Store::commit`] ends it and begins the next.

mod holds;
mod identities;
mod items;
mod jobs;
mod migrations;
mod nodes;
mod tasks;

use std::{
    fs::DirBuilder,
    io,
    ops::RangeInclusive,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use prost::Message;
use rusqlite::{Connection, ErrorCode, Params, Row};

pub use self::{
    holds::{Hold, HoldKind},
    identities::Member,
    jobs::Expiry,
    migrations::FORMAT_VERSION,
};

/// A store up to this size is checked whole when opened. In a larger one that would slow every
/// restart, and damage is reported when a page is read.
const CHECKED_BYTES: u64 = 4 << 20;
/// Long enough for a command that opened the store for a moment to close it.
const LOCK_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another coordinator is using {}", path.display())]
    InUse { path: PathBuf },
    #[error(
        "{} has format version {found}, and cluster {} reads up to version {FORMAT_VERSION}: upgrade cluster",
        path.display(), cluster_proto::VERSION
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error(
        "{} is damaged ({detail}): restore its folder from a backup, or move the folder away to start with no jobs",
        path.display()
    )]
    Damaged { path: PathBuf, detail: String },
    #[error("cannot use {}: {detail}", path.display())]
    Unusable { path: PathBuf, detail: String },
    /// The rest do not know the file yet: see [`Self::in_file`].
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error("{0}")]
    Record(String),
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    pub fn in_file(self, path: &Path) -> Self {
        let path = path.to_owned();
        match self {
            Self::Record(detail) => Self::Damaged { path, detail },
            Self::Sql(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy) => Self::InUse { path },
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                    Self::Damaged { path, detail: error.to_string() }
                }
                _ => Self::Unusable { path, detail: error.to_string() },
            },
            named => named,
        }
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Record(error.to_string())
    }
}

pub struct Store {
    pub(crate) connection: Connection,
    path: PathBuf,
    /// The connection's count of changed rows at the last commit.
    committed_changes: u64,
}

impl Store {
    /// Opens the store in a coordinator's folder, creating or migrating it if need be.
    pub fn open(dir: &Path) -> Result<Self> {
        let (path, blobs) = (Self::folder(dir).join("cluster.db"), Self::blob_folder(dir));
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        // The folder of blobs is made last, so it shows that there once was a whole database.
        if size == 0 && blobs.exists() {
            return Err(StoreError::Damaged { path, detail: "it is missing or empty".to_owned() });
        }
        let create = |folder: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(
                |error: io::Error| StoreError::Unusable {
                    path: folder.to_owned(),
                    detail: error.to_string(),
                },
            )
        };
        create(&Self::folder(dir))?;
        let store = Connection::open(&path)
            .map_err(StoreError::from)
            .and_then(|connection| Self::prepare(connection, path.clone(), size <= CHECKED_BYTES))
            .map_err(|error| error.in_file(&path))?;
        create(&blobs)?;
        Ok(store)
    }

    /// A store for simulations, where [`Self::roll_back`] stands for a crash.
    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?, PathBuf::from(":memory:"), false)
    }

    pub fn blob_folder(dir: &Path) -> PathBuf {
        Self::folder(dir).join("blobs")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes everything so far durable. Returns whether there was anything.
    pub fn commit(&mut self) -> Result<bool> {
        let changes = self.connection.total_changes();
        if changes == self.committed_changes {
            return Ok(false);
        }
        self.execute("COMMIT", [])?;
        self.execute("BEGIN", [])?;
        self.committed_changes = changes;
        Ok(true)
    }

    pub fn roll_back(&mut self) -> Result<()> {
        Ok(self.connection.execute_batch("ROLLBACK; BEGIN")?)
    }

    fn folder(dir: &Path) -> PathBuf {
        dir.join("store")
    }

    fn prepare(connection: Connection, path: PathBuf, check: bool) -> Result<Self> {
        connection.busy_timeout(LOCK_WAIT)?;
        connection.set_prepared_statement_cache_capacity(64);
        // The locking mode must come before the first use of the log.
        connection.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE;
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA cache_size = -8192;
             PRAGMA journal_size_limit = 16777216;
             PRAGMA temp_store = MEMORY;
             BEGIN EXCLUSIVE",
        )?;
        if check {
            let verdict: String =
                connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok" {
                return Err(StoreError::Record(verdict.replace('\n', " ")));
            }
        }
        migrations::migrate(&connection, &path)?;
        connection.execute_batch("COMMIT; BEGIN")?;
        Ok(Self { committed_changes: connection.total_changes(), connection, path })
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_and_then(params, |row| read(row))?.collect()
    }

    fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query(params)?.next()?.map(read).transpose()
    }
}

/// The row id of a task in every table that has one: its job's id, then its number.
fn task_key(job: u64, task: u64) -> i64 {
    (job << 32 | task.min(u32::MAX.into())) as i64
}

fn task_keys(job: u64, tasks: &RangeInclusive<u64>) -> (i64, i64) {
    (task_key(job, *tasks.start()), task_key(job, *tasks.end()))
}

/// Every task of a job, and 0, which stands for the job itself.
pub const ALL_TASKS: RangeInclusive<u64> = 0..=u32::MAX as u64;

fn task_in(row: &Row, column: usize) -> Result<u64> {
    Ok(number(row, column)? & u64::from(u32::MAX))
}

fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(row.get::<_, i64>(column)? as u64)
}

fn blob<'a>(row: &'a Row, column: usize) -> Result<&'a [u8]> {
    row.get_ref(column)?.as_blob().map_err(|error| StoreError::Record(error.to_string()))
}

/// Copies the column once, and lets the message's byte fields share that copy.
fn message<M: Message + Default>(row: &Row, column: usize) -> Result<M> {
    Ok(M::decode(Bytes::copy_from_slice(blob(row, column)?))?)
}
