//! The coordinator's durable state, in SQLite or PostgreSQL. All SQL lives here.
//!
//! A turn's writes gather in a [`Batch`], which [`Store::commit`] writes in one transaction. The
//! store's own loads see the batch; [`Tables`] and a [`Reader`] see only what is committed.

mod batch;
mod commit_count;
mod copies;
mod error;
mod expected;
mod garbage;
mod holds;
mod identities;
mod items;
mod jobs;
mod migrations;
mod open;
mod postgres;
mod room;
mod runs;
mod tables;
mod tasks;
mod values;

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use cluster_proto::ids::{JobId, JobKey};

pub use self::{
    batch::Batch,
    copies::{DATABASE_FILE, Original},
    error::{Result, StoreError},
    expected::EXPECTED_AT_ONCE,
    holds::{Hold, HoldKind},
    identities::Member,
    items::Window,
    jobs::Expiry,
    migrations::FORMAT_VERSION,
    postgres::{
        BucketRow, Database, Import, LeaseTable, ObjectId, ObjectRow, ObjectState, ObjectTable,
        Progress,
    },
    runs::Identity,
    tables::{Reader, RowId, Rows, Tables},
};
use self::{commit_count::CommitCount, garbage::Garbage, room::SpareFile};

pub struct Store {
    pub batch: Batch,
    tables: Tables,
    path: PathBuf,
    /// The latest id given to a job, committed or not.
    last_job: Cell<u64>,
    commits: CommitCount,
    spare: Option<SpareFile>,
    garbage: Garbage,
}

impl Store {
    pub fn blob_folder(dir: &Path) -> PathBuf {
        Self::folder(dir).join("blobs")
    }

    /// The database's file, or its URL.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` for a database that is no file.
    pub fn file_folder(&self) -> Option<&Path> {
        self.path.parent().filter(|_| self.tables.postgres().is_none())
    }

    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// Returns the job's id, which is never used again.
    pub fn create_job(&mut self, key: JobKey, owner: &str, name: &str) -> JobId {
        self.last_job.set(self.last_job.get() + 1);
        let id = JobId(self.last_job.get());
        self.batch.create_job(id, key, owner, name);
        id
    }

    /// Makes the batch durable, and returns whether it held anything. After
    /// [`StoreError::Full`] the batch is still whole, and this may be called again.
    pub fn commit(&mut self) -> Result<bool> {
        if self.batch.is_empty() {
            return Ok(false);
        }
        match self.tables.postgres() {
            Some(session) => session.commit_batch(&self.batch, self.last_job.get())?,
            None => self.with_spare_room(|it| it.transaction(|| it.batch.write(&it.tables)))?,
        }
        self.batch = Batch::default();
        Ok(true)
    }

    /// Forgets what is not committed, as a crash would.
    pub fn roll_back(&mut self) -> Result<()> {
        self.batch = Batch::default();
        self.last_job.set(self.tables.last_job()?);
        Ok(())
    }

    /// Commits all that `work` writes straight to the tables, or none of it.
    pub(crate) fn transaction<T, E: From<StoreError>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if let Some(session) = self.tables.postgres() {
            return session.transaction(self.last_job.get(), work);
        }
        let connection = self.tables.sqlite();
        let before = connection.total_changes();
        self.tables.execute("BEGIN IMMEDIATE", [])?;
        let done = work().and_then(|done| {
            if connection.total_changes() == before {
                self.tables.execute("COMMIT", [])?;
            } else {
                self.commits.commit(&self.tables, self.last_job.get())?;
            }
            Ok(done)
        });
        // SQLite rolls back by itself after some errors, and not after others.
        if !connection.is_autocommit() {
            self.tables.execute("ROLLBACK", [])?;
        }
        done
    }

    pub(crate) fn folder(dir: &Path) -> PathBuf {
        dir.join("store")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_job(store: &mut Store, key: u64) -> JobId {
        let id = store.create_job(JobKey(key), "ada", "");
        store.batch.save_job(crate::core::JobRecord::damaged(id, JobKey(key), "ada".into(), true));
        id
    }

    #[test]
    fn only_a_removed_job_that_left_files_on_nodes_has_a_tombstone() {
        let mut store = Store::in_memory().unwrap();
        for (key, keeps_files) in [(1, true), (2, false), (3, true)] {
            add_job(&mut store, key);
            store.commit().unwrap();
            let mut record = store.job(JobKey(key)).unwrap().unwrap();
            record.keeps_files = keeps_files;
            store.batch.remove_job(&record);
        }
        assert_eq!(store.tombstones_among(&[1, 1, 2, 3, 4]).unwrap(), [1, 3]);
    }

    #[test]
    fn the_log_has_no_index_on_the_disk_even_with_a_reader() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::open(dir.path()).unwrap();
        let reader = store.open_reader().unwrap();
        add_job(&mut store, 1);
        store.commit().unwrap();
        assert_eq!(reader.jobs(None, false, 10).unwrap().len(), 1);
        assert!(!store.path().with_extension("db-shm").exists());
    }

    #[test]
    fn a_path_too_long_for_sqlite_is_refused_with_advice() {
        let dir = tempfile::tempdir().unwrap();
        let open = |length: usize| {
            let rest = length
                - dir.path().canonicalize().unwrap().as_os_str().len()
                - "//store/cluster.db".len();
            Store::open(&dir.path().join("a".repeat(250)).join("b".repeat(rest - 251))).map(drop)
        };
        open(500).unwrap();
        assert!(open(510).unwrap_err().to_string().contains("set CLUSTER_HOME"));
    }
}
