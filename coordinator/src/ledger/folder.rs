//! The folder of blobs: a file for each, named by its hash, that appears whole or not at all.
//!
//! Where blobs live in a bucket, the folder has only copies, and a blob counts once it is there.

use std::{
    fmt::Display,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use blake3::Hash;
use tempfile::TempPath;
use tonic::Status;

use super::{
    BlobFiles,
    bucket::{Bucket, BucketError, Objects},
    partials::Partials,
    snapshots::Snapshots,
};
use crate::{lease::Term, store::StoreError};

const BETWEEN_EXPIRIES: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct BlobFolder {
    dir: PathBuf,
    partials: Arc<Partials>,
    /// For each first byte of a hash, how many names may have been made and not synced.
    unsynced: Arc<[AtomicU64; 256]>,
    /// To a thread that closes deleted files, since freeing a large one's blocks is slow.
    deleted: mpsc::SyncSender<File>,
    pub(super) snapshots: Arc<Snapshots>,
    objects: Option<Arc<Objects>>,
}

impl BlobFolder {
    /// Syncs the names that a crash may have left unsynced.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let partials = Arc::new(Partials::open(dir.join("partial"))?);
        let ((deleted, to_close), to_expire) = (mpsc::sync_channel(64), partials.clone());
        thread::Builder::new().spawn(move || tidy(&to_close, &to_expire))?;
        let unsynced = Arc::new([const { AtomicU64::new(0) }; 256]);
        let snapshots = Arc::new(Snapshots::open(&dir)?);
        let folder = Self { dir, partials, unsynced, deleted, snapshots, objects: None };
        if folder.list().next().is_some() {
            folder.sync_names()?;
        }
        Ok(folder)
    }

    /// For a leader, in the coordinator's folder `dir`. It asks the database, and not the bucket.
    pub async fn before_bucket(
        dir: &Path,
        bucket: &Bucket,
        term: Term,
    ) -> Result<Self, BucketError> {
        let cache = dir.join("cache");
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&cache);
        let folder = made.and_then(|()| Self::open(cache.clone()));
        let folder = folder.map_err(|error| StoreError::unusable(&cache, error))?;
        Ok(Self { objects: Some(Objects::load(bucket.clone(), term).await?), ..folder })
    }

    /// Makes a blob that has just been published outlast this host, if there is a bucket.
    pub async fn send_to_bucket(&self, hash: Hash, size: u64) -> io::Result<()> {
        match &self.objects {
            Some(objects) => objects.put(hash, size, &self.path(hash)).await,
            None => Ok(()),
        }
    }

    /// Brings a blob into the folder, if only the bucket has it.
    pub async fn fetch_from_bucket(&self, hash: Hash) -> io::Result<()> {
        match &self.objects {
            Some(objects) => objects.fetch(hash, self).await,
            None => Ok(()),
        }
    }

    pub fn has_bucket(&self) -> bool {
        self.objects.is_some()
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, hash: Hash) -> PathBuf {
        self.dir.join(hash.to_hex().as_str())
    }

    pub fn write_error(&self, error: &dyn Display) -> Status {
        let host = rustix::system::uname();
        let (host, dir) = (host.nodename().to_string_lossy(), self.dir.display());
        Status::resource_exhausted(format!(
            "the coordinator on {host} cannot write to {dir}: {error}"
        ))
    }

    pub fn partials(&self) -> &Partials {
        &self.partials
    }

    /// Gives a complete and synced upload its name.
    pub fn publish(&self, upload: &Path, hash: Hash) -> io::Result<()> {
        self.name(hash, |path| fs::rename(upload, path))?
    }

    pub fn publish_temporary(&self, upload: TempPath, hash: Hash) -> io::Result<()> {
        self.name(hash, |path| Ok(upload.persist(path)?))??;
        self.partials.remove_if_idle(hash);
        Ok(())
    }

    /// Takes in a file on this host that will not change again, without copying it if possible.
    pub fn adopt(&self, source: &Path, hash: Hash, size: u64) -> io::Result<()> {
        let mut file = File::open(source)?;
        if file.metadata()?.len() != size {
            return Err(io::Error::other(format!("{} has changed", source.display())));
        }
        file.sync_data()?;
        match self.name(hash, |path| fs::hard_link(source, path))? {
            // A file of another size that has the name already is damaged.
            Err(error)
                if error.kind() != io::ErrorKind::AlreadyExists
                    || self.size(hash) != Some(size) =>
            {
                let mut copy = self.partials.temporary()?;
                io::copy(&mut file, copy.as_file_mut())?;
                copy.as_file().sync_data()?;
                self.publish_temporary(copy.into_temp_path(), hash)
            }
            _ => Ok(()),
        }
    }

    /// Lets `make` create a blob's name, and syncs it. The outer error is that of syncing.
    fn name(
        &self,
        hash: Hash,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<io::Result<()>> {
        self.unsynced(hash).fetch_add(1, Ordering::SeqCst);
        let made = make(&self.path(hash));
        self.sync_names()?;
        self.unsynced(hash).fetch_sub(1, Ordering::SeqCst);
        Ok(made)
    }

    fn unsynced(&self, hash: Hash) -> &AtomicU64 {
        &self.unsynced[usize::from(hash.as_bytes()[0])]
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.dir)?.sync_all()
    }
}

/// The files that are named by a hash.
pub fn hashes_in(dir: &Path) -> io::Result<impl Iterator<Item = io::Result<Hash>> + Send + use<>> {
    let hash = |entry: fs::DirEntry| Hash::from_hex(entry.file_name().as_encoded_bytes()).ok();
    Ok(fs::read_dir(dir)?.filter_map(move |entry| entry.map(hash).transpose()))
}

/// For tidying up, where what cannot be listed now can wait.
pub(super) fn visible_hashes_in(dir: &Path) -> impl Iterator<Item = Hash> + Send + use<> {
    hashes_in(dir).into_iter().flatten().flatten()
}

/// Closes deleted files, and expires partial ones, for as long as the folder is open.
fn tidy(deleted: &mpsc::Receiver<File>, partials: &Partials) {
    let mut expired = Instant::now();
    while !matches!(deleted.recv_timeout(BETWEEN_EXPIRIES), Err(RecvTimeoutError::Disconnected)) {
        if expired.elapsed() >= BETWEEN_EXPIRIES {
            partials.expire();
            expired = Instant::now();
        }
    }
}

impl BlobFiles for BlobFolder {
    fn size(&self, hash: Hash) -> Option<u64> {
        if let Some(objects) = &self.objects {
            return objects.size(hash);
        }
        let size = self.path(hash).metadata().ok()?.len();
        // Whoever hears of the blob will not send it, so its name must not wait for its uploader.
        if self.unsynced(hash).load(Ordering::SeqCst) > 0 {
            self.sync_names().ok()?;
        }
        Some(size)
    }

    /// A filesystem that will not say is taken to have room, until a write fails.
    fn free_bytes(&self) -> u64 {
        let measured = rustix::fs::statvfs(&self.dir);
        measured.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn disk_bytes(&self) -> u64 {
        let measured = rustix::fs::statvfs(&self.dir);
        measured.map_or(u64::MAX, |disk| disk.f_blocks.saturating_mul(disk.f_frsize))
    }

    fn partial_room(&self, hash: Hash) -> u64 {
        self.partials.room(hash)
    }

    fn outage(&self) -> Option<String> {
        self.objects.as_ref()?.outage.reason()
    }

    fn delete(&self, hash: Hash) {
        self.snapshots.spare(&self.path(hash), hash);
        if let Some(objects) = &self.objects {
            objects.retire(hash);
        }
        // In this order, an upload that ends meanwhile cannot slip between the two.
        for path in [self.partials.abandon(hash), self.path(hash)] {
            let file = File::open(&path);
            // One that stays is found again by the sweep after the next start.
            if let (Ok(()), Ok(file)) = (fs::remove_file(path), file) {
                self.deleted.try_send(file).ok();
            }
        }
    }

    fn list(&self) -> Box<dyn Iterator<Item = Hash> + Send> {
        let in_bucket = self.objects.as_ref().map_or_else(Vec::new, |objects| objects.hashes());
        Box::new(visible_hashes_in(&self.dir).chain(self.partials.list()).chain(in_bucket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adopting_a_file_replaces_a_blob_that_was_cut_short() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, hash) = (BlobFolder::open(dir.path().into()).unwrap(), blake3::hash(b"whole"));
        fs::write(folder.path(hash), "wh").unwrap();
        fs::write(dir.path().join("source"), "whole").unwrap();
        folder.adopt(&dir.path().join("source"), hash, 5).unwrap();
        assert_eq!(fs::read(folder.path(hash)).unwrap(), b"whole");
    }

    #[test]
    fn a_name_that_is_not_synced_yet_is_synced_before_it_is_trusted() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, hash) = (BlobFolder::open(dir.path().into()).unwrap(), blake3::hash(b"x"));
        let is_doubted = || folder.unsynced(hash).load(Ordering::SeqCst) > 0;
        let named = folder.name(hash, |path| {
            fs::write(path, "x")?;
            assert!(is_doubted());
            assert_eq!(folder.size(hash), Some(1));
            // Now the folder cannot be synced.
            fs::rename(dir.path(), dir.path().with_extension("away"))
        });
        fs::rename(dir.path().with_extension("away"), dir.path()).unwrap();
        assert!(named.is_err() && is_doubted());
    }
}
