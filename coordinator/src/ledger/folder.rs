//! The folder of blobs: a file for each, named by its hash, that appears whole or not at all.

use std::{
    fmt::Display,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
};

use blake3::Hash;
use tempfile::NamedTempFile;
use tonic::Status;

use super::BlobFiles;

#[derive(Clone, Debug)]
pub struct BlobFolder {
    dir: PathBuf,
    /// For each first byte of a hash, how many names may have been made and not synced.
    unsynced: Arc<[AtomicU64; 256]>,
    /// To a thread that closes deleted files, since freeing a large one's blocks is slow.
    deleted: mpsc::SyncSender<File>,
}

impl BlobFolder {
    /// Deletes the uploads that a crash cut off, and syncs the names that it may have left unsynced.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let (deleted, to_close) = mpsc::sync_channel(64);
        thread::Builder::new().spawn(move || to_close.into_iter().for_each(drop))?;
        let folder = Self { dir, unsynced: Arc::new([const { AtomicU64::new(0) }; 256]), deleted };
        fs::create_dir_all(folder.partial_dir())?;
        for partial in fs::read_dir(folder.partial_dir())? {
            fs::remove_file(partial?.path())?;
        }
        if folder.list().next().is_some() {
            folder.sync_names()?;
        }
        Ok(folder)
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

    /// A file to receive an upload into, which is deleted unless it is published.
    pub fn begin(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.partial_dir())
    }

    /// Gives a complete and synced upload its name.
    pub fn publish(&self, upload: NamedTempFile, hash: Hash) -> io::Result<()> {
        self.name(hash, |path| Ok(upload.persist(path).map(drop)?))?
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
                let mut copy = self.begin()?;
                io::copy(&mut file, copy.as_file_mut())?;
                copy.as_file().sync_data()?;
                self.publish(copy, hash)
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

    fn partial_dir(&self) -> PathBuf {
        self.dir.join("partial")
    }
}

impl BlobFiles for BlobFolder {
    fn size(&self, hash: Hash) -> Option<u64> {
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

    fn delete(&self, hash: Hash) {
        let file = File::open(self.path(hash));
        // One that stays is found again by the sweep after the next start.
        if let (Ok(()), Ok(file)) = (fs::remove_file(self.path(hash)), file) {
            self.deleted.try_send(file).ok();
        }
    }

    fn list(&self) -> Box<dyn Iterator<Item = Hash> + Send> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        Box::new(
            entries.filter_map(|entry| Hash::from_hex(entry.file_name().as_encoded_bytes()).ok()),
        )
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
