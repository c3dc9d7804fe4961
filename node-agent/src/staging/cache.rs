//! The input cache's files: fetched once however many tasks want them, and verified before use.
//!
//! Nothing here is synced. A file found at start is hashed when it is first wanted instead, which
//! also covers a file that a task changed through its link just before the agent stopped.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use blake3::Hash;
use cluster_proto::{
    pb,
    transfer::{blocking, hash_file},
};
use cluster_task::layout::{AtPath, Stamp};
use tempfile::TempPath;

use super::{eviction::Eviction, in_background, lock, node_fault, place};

/// What even the smallest file takes of a disk, so that the limit also bounds their number.
const LEAST_BYTES: u64 = 4096;

pub(super) struct Cache {
    folder: PathBuf,
    eviction: Mutex<Eviction<Arc<CachedFile>>>,
}

struct CachedFile {
    /// `HASH.RANDOM`, so that deleting an evicted file cannot hit the same blob fetched anew.
    path: PathBuf,
    state: Mutex<State>,
    /// Held by the one task that fetches or verifies the file.
    filling: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Absent,
    Unverified,
    /// Good for as long as the file has this stamp.
    Good(Stamp),
}

/// Keeps a blob in the cache.
pub(super) struct Pin {
    cache: Arc<Cache>,
    cached: Arc<CachedFile>,
    pub(super) hash: Hash,
    pub(super) size: u64,
}

impl Cache {
    pub(super) fn open(folder: PathBuf, limit: u64) -> io::Result<Self> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&folder)? {
            let (metadata, path) = entry.and_then(|entry| Ok((entry.metadata()?, entry.path())))?;
            let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
            match Hash::from_hex(stem) {
                Ok(hash) => {
                    found.push((metadata.atime().max(metadata.ctime()), hash, metadata, path))
                }
                Err(_) => fs::remove_file(path)?,
            }
        }
        found.sort_by_key(|(last_use, ..)| *last_use);
        let mut eviction = Eviction::new(limit);
        for (_, hash, metadata, path) in found {
            let cached = CachedFile::new(path, State::Unverified);
            let (kept, mut evicted) =
                eviction.pin(hash, metadata.len().max(LEAST_BYTES), || cached.clone());
            evicted.extend(eviction.unpin(hash, true));
            evicted.extend((!Arc::ptr_eq(&kept, &cached)).then_some(cached));
            delete(evicted);
        }
        Ok(Self { folder, eviction: Mutex::new(eviction) })
    }

    pub(super) fn pin(self: &Arc<Self>, hash: Hash, size: u64) -> Pin {
        let path = || self.folder.join(format!("{hash}.{:x}", fastrand::u64(..)));
        let new = || CachedFile::new(path(), State::Absent);
        let (cached, evicted) = lock(&self.eviction).pin(hash, size.max(LEAST_BYTES), new);
        delete_later(evicted);
        Pin { cache: self.clone(), cached, hash, size }
    }

    /// Deletes up to `bytes` of files that no task needs, and says whether there were any.
    pub(super) fn release(&self, bytes: u64) -> bool {
        let evicted = lock(&self.eviction).release(bytes);
        let any = !evicted.is_empty();
        delete(evicted);
        any
    }
}

impl CachedFile {
    fn new(path: PathBuf, state: State) -> Arc<Self> {
        Arc::new(Self { path, state: Mutex::new(state), filling: tokio::sync::Mutex::new(()) })
    }
}

impl Pin {
    pub(super) fn path(&self) -> &Path {
        &self.cached.path
    }

    /// Whether the blob still needs room on the disk: nobody has it or is fetching it.
    pub(super) fn is_wanting(&self) -> bool {
        self.state() == State::Absent && self.cached.filling.try_lock().is_ok()
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state(), State::Good(_))
    }

    /// Makes the blob ready, if need be by having `fetch` write and verify it. Says whether it did.
    pub(super) async fn fill<F>(&self, fetch: impl FnOnce(File) -> F) -> Result<bool, pb::Outcome>
    where
        F: Future<Output = Result<(), pb::Outcome>>,
    {
        let _filling = self.cached.filling.lock().await;
        let (path, hash, size) = (self.cached.path.clone(), self.hash, self.size);
        if self.state() == State::Unverified {
            let path = path.clone();
            let stamp = blocking(move || verify(&path, hash, size)).await;
            *lock(&self.cached.state) = stamp.map_or(State::Absent, State::Good);
        }
        if self.is_ready() {
            return Ok(false);
        }
        let fault = |error| node_fault("write", error);
        let folder = self.cache.folder.clone();
        let (file, partial) = blocking(move || begin(&folder).at(folder)).await.map_err(fault)?;
        fetch(file).await?;
        let stamp = blocking(move || complete(partial, &path).at(path)).await.map_err(fault)?;
        *lock(&self.cached.state) = State::Good(stamp);
        Ok(true)
    }

    /// Opens the blob, unless it is gone or was changed: then it must be filled again.
    pub(super) fn open(&self) -> Option<File> {
        self.open_locked(&mut lock(&self.cached.state))
    }

    /// Makes a read-only link at `path` that looks like `file`. False if a link cannot serve.
    ///
    /// All links share one mode and time, which can change only while there are no others.
    pub(super) fn link(&self, path: &Path, file: &pb::File) -> io::Result<bool> {
        let mut state = lock(&self.cached.state);
        let Some(blob) = self.open_locked(&mut state) else { return Ok(false) };
        let metadata = blob.metadata()?;
        let mode = place::mode(file, true);
        if metadata.mode() & 0o777 != mode || metadata.modified()? != file.modified() {
            if metadata.nlink() > 1 {
                return Ok(false);
            }
            blob.set_permissions(Permissions::from_mode(mode))?;
            blob.set_modified(file.modified())?;
            *state = State::Good(Stamp::from(&blob.metadata()?));
        }
        Ok(fs::hard_link(&self.cached.path, path).is_ok())
    }

    fn open_locked(&self, state: &mut State) -> Option<File> {
        let file = File::open(&self.cached.path).ok().filter(|file| {
            file.metadata().is_ok_and(|metadata| *state == State::Good(Stamp::from(&metadata)))
        });
        if file.is_none() {
            *state = State::Absent;
        }
        file
    }

    fn state(&self) -> State {
        *lock(&self.cached.state)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let arrived = self.state() != State::Absent;
        delete_later(lock(&self.cache.eviction).unpin(self.hash, arrived));
    }
}

fn verify(path: &Path, hash: Hash, size: u64) -> Option<Stamp> {
    let file = File::open(path).ok()?;
    let stamp = Stamp::from(&file.metadata().ok()?);
    (stamp.size == size && hash_file(&file, size).ok()? == hash).then_some(stamp)
}

fn begin(folder: &Path) -> io::Result<(File, TempPath)> {
    let (file, partial) = tempfile::NamedTempFile::with_prefix_in("partial-", folder)?.into_parts();
    place::mark_writer(&file);
    Ok((file, partial))
}

fn complete(partial: TempPath, path: &Path) -> io::Result<Stamp> {
    place::await_writers(&partial)?;
    partial.persist(path)?;
    Ok(Stamp::from(&fs::metadata(path)?))
}

fn delete(files: Vec<Arc<CachedFile>>) {
    for cached in files {
        // One that never arrived has no file.
        let _ = fs::remove_file(&cached.path);
    }
}

fn delete_later(files: Vec<Arc<CachedFile>>) {
    if !files.is_empty() {
        in_background(move || delete(files));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const DATA: &[u8] = b"the bytes of a blob";

    fn pin_in(folder: &Path) -> Pin {
        let cache = Arc::new(Cache::open(folder.to_owned(), 1 << 20).unwrap());
        cache.pin(blake3::hash(DATA), DATA.len() as u64)
    }

    async fn fetched(pin: &Pin) -> bool {
        let fetch = |mut file: File| async move {
            tokio::task::yield_now().await;
            file.write_all(DATA).unwrap();
            Ok(())
        };
        pin.fill(fetch).await.unwrap()
    }

    #[tokio::test]
    async fn tasks_that_want_one_blob_fetch_it_once() {
        let folder = tempfile::tempdir().unwrap();
        let first = pin_in(folder.path());
        let second = first.cache.pin(first.hash, first.size);
        assert_eq!(tokio::join!(biased; fetched(&first), fetched(&second)), (true, false));
    }

    #[tokio::test]
    async fn a_restart_keeps_good_files_and_drops_partial_and_damaged_ones() {
        let folder = tempfile::tempdir().unwrap();
        assert!(fetched(&pin_in(folder.path())).await);
        fs::write(folder.path().join("partial-left"), "x").unwrap();
        let pin = pin_in(folder.path());
        assert!(!fetched(&pin).await);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

        fs::write(pin.path(), DATA.to_ascii_uppercase()).unwrap();
        let pin = pin_in(folder.path());
        assert!(fetched(&pin).await);
        assert_eq!(fs::read(pin.path()).unwrap(), DATA);
    }

    #[tokio::test]
    async fn a_file_changed_through_a_link_is_fetched_again() {
        let (folder, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let pin = pin_in(folder.path());
        fetched(&pin).await;
        let link = scratch.path().join("link");
        assert!(pin.link(&link, &pb::File::default()).unwrap());
        fs::set_permissions(&link, Permissions::from_mode(0o644)).unwrap();
        fs::write(&link, DATA.to_ascii_uppercase()).unwrap();
        assert!(pin.open().is_none());
        assert!(fetched(&pin).await);
    }
}
