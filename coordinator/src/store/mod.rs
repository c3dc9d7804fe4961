//! The coordinator's durable state, in SQLite. All SQL lives here.
//!
//! A turn's writes gather in a [`Batch`], which [`Store::commit`] writes in one transaction. The
//! store's own loads see the batch; [`Tables`] and a [`Reader`] see only what is committed.

mod batch;
mod commit_count;
mod error;
mod garbage;
mod holds;
mod identities;
mod items;
mod jobs;
mod migrations;
mod open;
mod room;
mod tables;
mod tasks;

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use cluster_proto::ids::{JobId, JobKey};

pub use self::{
    batch::Batch,
    error::{Result, StoreError},
    holds::{Hold, HoldKind},
    identities::Member,
    items::Window,
    jobs::Expiry,
    migrations::FORMAT_VERSION,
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

    pub fn path(&self) -> &Path {
        &self.path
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
        self.with_spare_room(|store| store.transaction(|| store.batch.write(&store.tables)))?;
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
        let connection = &self.tables.connection;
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

    fn folder(dir: &Path) -> PathBuf {
        dir.join("store")
    }
}
