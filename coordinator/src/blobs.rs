//! The folder of blobs: a file for each, named by its hash, that appears whole or not at all.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use blake3::Hash;
use tempfile::NamedTempFile;

#[derive(Clone, Debug)]
pub struct Blobs {
    dir: PathBuf,
}

impl Blobs {
    /// Deletes the uploads that a crash cut off.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let blobs = Self { dir };
        if blobs.partial_dir().exists() {
            fs::remove_dir_all(blobs.partial_dir())?;
        }
        fs::create_dir(blobs.partial_dir())?;
        Ok(blobs)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, hash: Hash) -> PathBuf {
        self.dir.join(hash.to_hex().as_str())
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let filesystem = rustix::fs::statvfs(&self.dir)?;
        Ok(filesystem.f_bavail.saturating_mul(filesystem.f_frsize))
    }

    /// A file to receive an upload into, which is deleted unless it is published.
    pub fn begin(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.partial_dir())
    }

    /// Gives a complete and synced upload its name.
    pub fn publish(&self, upload: NamedTempFile, hash: Hash) -> io::Result<()> {
        upload.persist(self.path(hash))?;
        self.sync_names()
    }

    /// Takes in a file on this host that will not change again, without copying it if possible.
    pub fn adopt(&self, source: &Path, hash: Hash, size: u64) -> io::Result<()> {
        let mut file = File::open(source)?;
        if file.metadata()?.len() != size {
            return Err(io::Error::other(format!("{} has changed", source.display())));
        }
        file.sync_data()?;
        match fs::hard_link(source, self.path(hash)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                let mut copy = self.begin()?;
                io::copy(&mut file, copy.as_file_mut())?;
                copy.as_file().sync_data()?;
                self.publish(copy, hash)
            }
            _ => self.sync_names(),
        }
    }

    /// Takes a blob's name away at once. Freeing a large file's blocks is slow, and happens when
    /// the returned handle is dropped.
    pub fn unlink(&self, hash: Hash) -> Option<File> {
        let file = File::open(self.path(hash)).ok()?;
        // One that stays is found again by the sweep after the next start.
        fs::remove_file(self.path(hash)).ok().map(|()| file)
    }

    pub fn list(&self) -> io::Result<impl Iterator<Item = Hash> + use<>> {
        let names = fs::read_dir(&self.dir)?.filter_map(|entry| Some(entry.ok()?.file_name()));
        Ok(names.filter_map(|name| Hash::from_hex(name.as_encoded_bytes()).ok()))
    }

    fn sync_names(&self) -> io::Result<()> {
        File::open(&self.dir)?.sync_all()
    }

    fn partial_dir(&self) -> PathBuf {
        self.dir.join("partial")
    }
}
