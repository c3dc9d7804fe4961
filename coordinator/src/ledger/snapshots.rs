//! A store as it was at one commit: a copy of the database, and links to all the blobs it needs.

use std::{
    fs, io, mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
    thread,
};

use blake3::Hash;
use cluster_proto::pb;
use rustix::io::Errno;

use super::{BlobFiles, BlobFolder, ROOM_FOR_BLOBS, folder::hashes_in};
use crate::store::{DATABASE_FILE, Reader};

/// The snapshots that are being made.
#[derive(Debug)]
pub struct Snapshots(Mutex<Vec<Weak<Links>>>);

/// A folder of links to blobs.
#[derive(Debug)]
struct Links {
    dir: PathBuf,
    failure: OnceLock<io::Error>,
}

/// A folder with the database and the blobs side by side, which goes when this is dropped.
pub struct Snapshot {
    dir: PathBuf,
    blobs: u64,
}

/// Where the snapshots of a folder of blobs are.
pub fn snapshots_in(blobs: &Path) -> PathBuf {
    blobs.join("snapshots")
}

impl Snapshots {
    /// Deletes what a crash has left.
    pub fn open(blobs: &Path) -> io::Result<Self> {
        match fs::remove_dir_all(snapshots_in(blobs)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(Self(Mutex::default())),
        }
    }

    /// The blob is about to be deleted, and a database that is being copied may still hold it.
    pub fn spare(&self, file: &Path, hash: Hash) {
        self.lock().iter().filter_map(Weak::upgrade).for_each(|links| links.add(file, hash));
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<Links>>> {
        let mut making = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        making.retain(|links| links.strong_count() > 0);
        making
    }
}

impl Links {
    fn add(&self, file: &Path, hash: Hash) {
        use io::ErrorKind::{AlreadyExists, NotFound};
        match fs::hard_link(file, self.dir.join(hash.to_hex().as_str())) {
            Err(error) if !matches!(error.kind(), AlreadyExists | NotFound) => {
                self.failure.set(error).ok();
            }
            _ => {}
        }
    }
}

impl BlobFolder {
    /// It blocks, while the coordinator goes on.
    pub fn snapshot(&self, reader: &Reader) -> anyhow::Result<Snapshot> {
        if self.free_bytes() < reader.copy_bytes()?.saturating_add(ROOM_FOR_BLOBS) {
            return Err(io::Error::from(Errno::NOSPC).into());
        }
        let parent = snapshots_in(self.dir());
        fs::create_dir_all(&parent)?;
        let dir = tempfile::Builder::new().prefix("").tempdir_in(parent)?.keep();
        let mut snapshot = Snapshot { dir, blobs: 0 };

        // Whatever the copy holds is still in the folder afterwards, or was linked as it went.
        let links = Arc::new(Links { dir: snapshot.dir.clone(), failure: OnceLock::new() });
        self.snapshots.lock().push(Arc::downgrade(&links));
        reader.copy_into(&snapshot.dir.join(DATABASE_FILE))?;
        for hash in hashes_in(self.dir())? {
            let hash = hash?;
            links.add(&self.path(hash), hash);
        }
        self.snapshots.lock().retain(|making| making.as_ptr() != Arc::as_ptr(&links));
        if let Some(error) = links.failure.get() {
            anyhow::bail!("a hard link failed: {error}");
        }
        snapshot.blobs =
            hashes_in(&snapshot.dir)?.try_fold(0, |count, hash| hash.map(|_| count + 1))?;
        Ok(snapshot)
    }
}

impl Snapshot {
    pub fn describe(&self) -> pb::Snapshot {
        let name = self.dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        pb::Snapshot { name, blobs: self.blobs }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let dir = mem::take(&mut self.dir);
        // Freeing large files is slow. What stays is deleted at the next start.
        thread::Builder::new().spawn(move || fs::remove_dir_all(dir)).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_that_is_deleted_while_the_database_is_copied_is_in_the_snapshot() {
        let (dir, into) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let folder = BlobFolder::open(dir.path().into()).unwrap();
        let links = Arc::new(Links { dir: into.path().into(), failure: OnceLock::new() });
        let [before, during] = [b"a", b"b"].map(|bytes| {
            fs::write(folder.path(blake3::hash(bytes)), bytes).unwrap();
            blake3::hash(bytes)
        });
        folder.delete(before);
        folder.snapshots.lock().push(Arc::downgrade(&links));
        folder.delete(during);
        assert_eq!(folder.list().count(), 0);
        assert_eq!(hashes_in(into.path()).unwrap().flatten().collect::<Vec<_>>(), [during]);
    }
}
