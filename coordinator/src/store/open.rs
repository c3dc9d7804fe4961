//! Opens the store: locks it, checks that nothing is lost, and brings its format up to date.

use std::{
    cell::Cell,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, config::DbConfig};

use super::{
    Batch, CommitCount, Database, FORMAT_VERSION, Garbage, Result, SpareFile, Store, StoreError,
    Tables, migrations, postgres::Session,
};
use crate::lease::Term;

/// A store up to this size is checked whole when opened. In a larger one that would slow every
/// restart, and damage is reported when a page is read.
const CHECKED_BYTES: u64 = 4 << 20;
/// A store of format 1 up to this size is rewritten, in memory, when it is migrated.
const REWRITTEN_BYTES: u64 = 256 << 20;
/// Long enough for a command that opened the store for a moment to close it.
const LOCK_WAIT: Duration = Duration::from_secs(2);
/// SQLite allows 512, with the ending of its journal's name.
const PATH_BYTES: usize = 504;

impl Store {
    /// Opens the store in a coordinator's folder, creating or migrating it if need be.
    pub fn open(dir: &Path) -> Result<Self> {
        let (folder, blobs) = (Self::folder(dir), Self::blob_folder(dir));
        let path = folder.join("cluster.db");
        let size = file_size(&path);
        // The folder of blobs is made last, so it shows that there once was a whole database.
        if size == 0 && blobs.exists() {
            return Err(StoreError::Damaged { path, detail: "it is missing or empty".to_owned() });
        }
        create_folder(&folder)?;
        check_length(&folder, &path)?;
        let was_closed = file_size(&folder.join("cluster.db-wal")) == 0;
        let mut store = Tables::open(&path)
            .and_then(|tables| Self::prepare(tables, path.clone(), Some(&folder), size))
            .map_err(|error| error.in_file(&path))?;
        store.garbage.log_has_secrets |= !was_closed;
        create_folder(&blobs)?;
        Ok(store)
    }

    /// Opens the store of a database that is prepared, and keeps earlier leaders from writing to it.
    ///
    /// While the database is away, this and every later call waits. It fails once the term is over.
    /// None of them may be made by a runtime's worker.
    pub fn open_postgres(database: &Database, term: Term) -> Result<Self> {
        let (session, last_job) = Session::open(database, term)?;
        Ok(Self {
            batch: Batch::default(),
            tables: Tables::on_postgres(session),
            path: database.name().to_owned(),
            last_job: Cell::new(last_job),
            commits: CommitCount::default(),
            spare: None,
            garbage: Garbage::default(),
        })
    }

    /// Whether the store in a coordinator's folder has more than `cluster init` gave it, which is
    /// one member. It is left as it is, in whatever format.
    pub fn has_been_used(dir: &Path) -> Result<bool> {
        let path = Self::folder(dir).join("cluster.db");
        let look = || -> Result<bool> {
            let tables = Tables::open(&path)?;
            tables.sqlite().set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            let sql =
                "SELECT EXISTS (SELECT 1 FROM tokens) OR (SELECT count(*) > 1 FROM identities)";
            Ok(tables.last_job()? > 0 || tables.sqlite().query_row(sql, [], |row| row.get(0))?)
        };
        Ok(file_size(&path) > 0 && look().map_err(|error| error.in_file(&path))?)
    }

    /// A store for simulations, where [`Self::roll_back`] stands for a crash.
    pub fn in_memory() -> Result<Self> {
        let tables = Tables::new(Connection::open_in_memory()?);
        Self::prepare(tables, PathBuf::from(":memory:"), None, 0)
    }

    fn prepare(tables: Tables, path: PathBuf, folder: Option<&Path>, size: u64) -> Result<Self> {
        let connection = tables.sqlite();
        // A store that is refused keeps its log, for whoever comes to mend it.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.busy_timeout(LOCK_WAIT)?;
        if size == 0 {
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA cache_size = -8192;
             PRAGMA journal_size_limit = 16777216;
             PRAGMA temp_store = MEMORY",
        )?;
        connection.busy_timeout(Duration::ZERO)?;
        let version = migrations::version(&tables, &path)?;
        let commits = CommitCount::check(&tables, version, &path, folder)?;
        if (1..=CHECKED_BYTES).contains(&size) {
            let verdict: String =
                connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok" {
                return Err(StoreError::Record(verdict.replace('\n', " ")));
            }
        }
        let mut store = Self {
            batch: Batch::default(),
            last_job: Cell::new(if version == 0 { 0 } else { tables.last_job()? }),
            spare: folder.map(SpareFile::open),
            garbage: Garbage::default(),
            commits,
            tables,
            path,
        };
        if version < FORMAT_VERSION {
            store.transaction(|| migrations::migrate(&store.tables, version))?;
        }
        if version == 1 && size <= REWRITTEN_BYTES {
            store.rewrite();
        }
        store.tables.sqlite().set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(store)
    }

    pub fn last_job_id(&self) -> u64 {
        self.last_job.get()
    }

    /// Leaves the ids up to `last` to other stores. It must not be below [`Self::last_job_id`].
    pub fn skip_job_ids(&mut self, last: u64) -> Result<()> {
        self.last_job.set(last);
        self.transaction(|| {
            if self.tables.postgres().is_some() {
                return self.tables.execute("UPDATE commits SET last_job = ?", [last as i64]);
            }
            self.tables.execute("DELETE FROM sqlite_sequence WHERE name = 'jobs'", [])?;
            let insert = "INSERT INTO sqlite_sequence (name, seq) VALUES ('jobs', ?)";
            self.tables.execute(insert, [last as i64])
        })
    }

    /// Format 1 left removed jobs' environments in free pages, and could not shrink.
    fn rewrite(&mut self) {
        let sql = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM";
        if let Err(error) = self.tables.sqlite().execute_batch(sql) {
            tracing::warn!("cannot compact {}: {error}", self.path.display());
        }
        self.garbage.log_has_secrets = true;
    }
}

fn file_size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

fn create_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|error| StoreError::unusable(folder, error))
}

fn check_length(folder: &Path, path: &Path) -> Result<()> {
    let real = folder.canonicalize().map_err(|error| StoreError::unusable(folder, error))?;
    match real.join("cluster.db").as_os_str().len() {
        ..=PATH_BYTES => Ok(()),
        length => Err(StoreError::unusable(
            path,
            format!(
                "the path is {length} bytes long, and the store allows {PATH_BYTES}; set CLUSTER_HOME to a shorter folder"
            ),
        )),
    }
}
