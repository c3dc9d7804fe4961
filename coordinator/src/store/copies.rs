//! Copies of a SQLite store: of one that is in use, and of one that must not be touched.

use std::{
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use rustix::{fs::FlockOperation, io::Errno};

use super::{Reader, Result, Store, StoreError};

pub const DATABASE_FILE: &str = "cluster.db";
/// All that opening a store reads.
const FILES_BESIDE_IT: [&str; 2] = ["cluster.db-wal", "commits"];

impl Reader {
    /// About what [`Self::copy_into`] takes of the disk.
    pub fn copy_bytes(&self) -> Result<u64> {
        let pages = self.pragma("page_count")?.saturating_sub(self.pragma("freelist_count")?);
        Ok(pages * self.pragma("page_size")?)
    }

    /// Writes the latest commit to a new file, with nothing of what was deleted.
    pub fn copy_into(&self, file: &Path) -> Result<()> {
        let connection = self.sqlite();
        connection.execute_batch("PRAGMA query_only = OFF")?;
        let copied =
            connection.execute("VACUUM INTO CAST(? AS TEXT)", [file.as_os_str().as_bytes()]);
        connection.execute_batch("PRAGMA query_only = ON")?;
        Ok(copied.map(drop)?)
    }
}

/// A store that is locked against coordinators, and that SQLite never sees: even reading one would
/// fold its log in, and bring its format up to date.
pub struct Original {
    /// Closing any descriptor of this file would let go of the lock.
    database: File,
}

impl Original {
    /// `dir` is a coordinator's folder, here and below.
    pub fn lock(dir: &Path) -> Result<Self> {
        let path = Store::folder(dir).join(DATABASE_FILE);
        let database = File::options().read(true).write(true).open(&path);
        let database = database.map_err(|error| StoreError::unusable(&path, error))?;
        match rustix::fs::fcntl_lock(&database, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Self { database }),
            Err(Errno::AGAIN | Errno::ACCESS) => Err(StoreError::InUse { path }),
            Err(error) => Err(StoreError::unusable(&path, error)),
        }
    }

    /// Opens a copy in the new folder `scratch`. The hash differs once the original has changed.
    pub fn open_copy(&self, dir: &Path, scratch: &Path) -> Result<(Store, blake3::Hash)> {
        let (from, to) = (Store::folder(dir), Store::folder(scratch));
        let copy = || {
            // With this, a database that is empty counts as damaged, and not as new.
            fs::create_dir_all(Store::blob_folder(scratch))?;
            io::copy(&mut &self.database, &mut File::create(to.join(DATABASE_FILE))?)?;
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(File::open(to.join(DATABASE_FILE))?)?;
            for name in FILES_BESIDE_IT {
                if from.join(name).try_exists()? {
                    fs::copy(from.join(name), to.join(name))?;
                    hasher.update_reader(File::open(to.join(name))?)?;
                }
            }
            io::Result::Ok(hasher.finalize())
        };
        let hash = copy().map_err(|error| StoreError::unusable(scratch, error))?;
        let path = from.join(DATABASE_FILE);
        // What is wrong with the copy is wrong with the original, which is the one to mend.
        let store = Store::open(scratch).map_err(|error| match error {
            StoreError::TooNew { found, .. } => StoreError::TooNew { path, found },
            StoreError::Damaged { detail, .. } => StoreError::Damaged { path, detail },
            StoreError::LostCommits { loss, .. } => {
                StoreError::LostCommits { path, loss, count_file: from.join("commits") }
            }
            other => other,
        })?;
        Ok((store, hash))
    }
}
