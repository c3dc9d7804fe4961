//! Uploads that are not whole yet. A large one stays when it is cut, so that its sender can resume.
//!
//! Nothing here is synced or trusted: what was kept is hashed again with the rest. The ledger deletes
//! a partial file with its blob's last hold, and one that nobody adds to expires before that.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use blake3::Hash;
use tempfile::NamedTempFile;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// A smaller upload starts again.
pub const RESUMABLE_BYTES: u64 = 1 << 20;
const KEPT_FOR: Duration = Duration::from_secs(24 * 3_600);

#[derive(Debug)]
pub struct Partials {
    dir: PathBuf,
    writers: Mutex<HashMap<Hash, Writer>>,
}

/// The one upload that may write to a blob's partial file.
#[derive(Clone, Debug)]
struct Writer {
    /// `UploadHeader.sender`.
    sender: u64,
    stop: CancellationToken,
    written: watch::Receiver<u64>,
}

/// The right to write to a blob's partial file, for as long as any clone of `written` lives.
pub struct Claim {
    pub path: PathBuf,
    pub written: watch::Sender<u64>,
    /// The blob has lost its last hold, or its sender has begun again.
    pub stop: CancellationToken,
}

impl Partials {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        for entry in fs::read_dir(&dir)? {
            let entry = entry?;
            if Hash::from_hex(entry.file_name().as_encoded_bytes()).is_err() {
                fs::remove_file(entry.path())?;
            }
        }
        let partials = Self { dir, writers: Mutex::default() };
        partials.expire();
        Ok(partials)
    }

    /// A file for an upload that cannot be resumed, which is deleted unless it is published.
    pub fn temporary(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.dir)
    }

    /// `None` while another sender has the file. This one's own earlier upload is ended: its
    /// connection has broken, which only the other end may know yet.
    pub async fn claim(&self, hash: Hash, sender: u64) -> Option<Claim> {
        loop {
            let mut earlier = {
                let mut writers = self.writers();
                let Some(earlier) = writers.get(&hash) else {
                    let (stop, written) = (CancellationToken::new(), watch::Sender::new(0));
                    let writer =
                        Writer { sender, stop: stop.clone(), written: written.subscribe() };
                    writers.insert(hash, writer);
                    return Some(Claim { path: self.path(hash), written, stop });
                };
                earlier.clone()
            };
            if sender == 0 || earlier.sender != sender {
                return None;
            }
            earlier.stop.cancel();
            while earlier.written.changed().await.is_ok() {}
        }
    }

    /// How many of a blob's first bytes are here.
    pub fn length(&self, hash: Hash) -> u64 {
        self.path(hash).metadata().map_or(0, |file| file.len())
    }

    /// What the file takes of the disk, which is mostly the room for the whole blob.
    pub fn room(&self, hash: Hash) -> u64 {
        self.path(hash).metadata().map_or(0, |file| file.blocks() * 512)
    }

    pub fn list(&self) -> impl Iterator<Item = Hash> + Send + use<> {
        super::folder::visible_hashes_in(&self.dir)
    }

    /// Ends any upload into the file, and gives its path for deleting.
    pub fn abandon(&self, hash: Hash) -> PathBuf {
        if let Some(writer) = self.writers().get(&hash) {
            writer.stop.cancel();
        }
        self.path(hash)
    }

    pub fn remove_if_idle(&self, hash: Hash) {
        // Freeing its blocks waits until it is closed, which is after the lock is let go.
        let _open = File::open(self.path(hash));
        let writers = self.writers();
        if !writers.contains_key(&hash) {
            fs::remove_file(self.path(hash)).ok();
        }
    }

    pub fn expire(&self) {
        let age = |hash| self.path(hash).metadata().ok()?.modified().ok()?.elapsed().ok();
        let old = self.list().filter(|hash| age(*hash).is_some_and(|age| age > KEPT_FOR));
        old.for_each(|hash| self.remove_if_idle(hash));
    }

    fn path(&self, hash: Hash) -> PathBuf {
        self.dir.join(hash.to_hex().as_str())
    }

    fn writers(&self) -> MutexGuard<'_, HashMap<Hash, Writer>> {
        let mut writers = self.writers.lock().unwrap_or_else(PoisonError::into_inner);
        writers.retain(|_, writer| writer.written.has_changed().is_ok());
        writers
    }
}

impl Claim {
    /// The file, cut to `offset` bytes. `None` if it has fewer. It blocks.
    pub fn open(&self, offset: u64) -> io::Result<Option<File>> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let file = options.open(&self.path)?;
        let length = file.metadata()?.len();
        if length > offset {
            file.set_len(offset)?;
        }
        Ok((length >= offset).then_some(file))
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[tokio::test]
    async fn only_its_own_sender_takes_a_file_over_and_only_once_the_writes_have_ended() {
        let dir = tempfile::tempdir().unwrap();
        let (partials, hash) = (Partials::open(dir.path().into()).unwrap(), blake3::hash(b"x"));
        let first = partials.claim(hash, 1).await.unwrap();
        assert!(partials.claim(hash, 2).await.is_none() && !first.stop.is_cancelled());
        let mut again = std::pin::pin!(partials.claim(hash, 1));
        assert!(futures_util::FutureExt::now_or_never(&mut again).is_none());
        assert!(first.stop.is_cancelled());
        drop(first);
        assert!(again.await.is_some());
    }

    #[tokio::test]
    async fn a_file_that_nobody_adds_to_expires() {
        let dir = tempfile::tempdir().unwrap();
        let partials = Partials::open(dir.path().into()).unwrap();
        let [old, busy, recent] = [b"a", b"b", b"c"].map(|name| blake3::hash(name));
        for (hash, age) in [(old, KEPT_FOR * 2), (busy, KEPT_FOR * 2), (recent, KEPT_FOR / 2)] {
            let file = File::create(partials.path(hash)).unwrap();
            file.set_modified(SystemTime::now() - age).unwrap();
        }
        let _claim = partials.claim(busy, 1).await;
        partials.expire();
        assert_eq!(
            [old, busy, recent].map(|hash| partials.path(hash).exists()),
            [false, true, true]
        );
    }
}
