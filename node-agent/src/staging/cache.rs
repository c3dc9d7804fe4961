//! The input cache's files: fetched once however many tasks want them, and verified before use.
//!
//! Nothing here is synced. A file found at start is hashed when it is first wanted instead, which
//! also covers a file that a task changed through its link just before the agent stopped.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use blake3::Hash;
use cluster_proto::{pb, transfer::blocking};
use cluster_task::layout::AtPath;
use tempfile::TempPath;
use tokio::time::timeout;

use super::{
    eviction::Eviction, in_background, intact::Verified, lock, node_fault, place, remove_tree,
};
use crate::host::disk_space;

/// What even the smallest file takes of a disk, so that the limit also bounds their number.
const LEAST_BYTES: u64 = 4096;
/// A blob whose last byte has arrived is in its place within this long.
const LAST_STEP: Duration = Duration::from_secs(2);

pub(super) struct Cache {
    folder: PathBuf,
    limit: u64,
    eviction: Mutex<Eviction<Arc<CachedFile>>>,
}

struct CachedFile {
    /// `HASH.RANDOM`, so that deleting an evicted file cannot hit the same blob fetched anew.
    path: PathBuf,
    state: Mutex<State>,
    /// Held by the one task that fetches or verifies the file.
    filling: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
enum State {
    Absent,
    Unverified,
    /// Fetched before any task asked. The first that does counts the bytes as its own.
    Early(Arc<Verified>),
    Good(Arc<Verified>),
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
            // Such as `lost+found`, if the cache has a disk of its own.
            if metadata.is_dir() {
                continue;
            }
            let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
            match Hash::from_hex(stem) {
                Ok(hash) => {
                    found.push((metadata.atime().max(metadata.ctime()), hash, metadata, path))
                }
                Err(_) => remove_tree(&path),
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
        Ok(Self { folder, limit, eviction: Mutex::new(eviction) })
    }

    pub(super) fn pin(self: &Arc<Self>, hash: Hash, size: u64) -> Pin {
        let path = || self.folder.join(format!("{hash}.{:x}", fastrand::u64(..)));
        let new = || CachedFile::new(path(), State::Absent);
        let (cached, evicted) = lock(&self.eviction).pin(hash, size.max(LEAST_BYTES), new);
        delete_later(evicted);
        Pin { cache: self.clone(), cached, hash, size }
    }

    /// `None` unless the blob is thought to be here, or is being fetched.
    pub(super) fn pin_present(self: &Arc<Self>, hash: Hash, size: u64) -> Option<Pin> {
        let is_known = lock(&self.eviction).has(hash);
        is_known.then(|| self.pin(hash, size)).filter(|pin| !pin.is_wanting())
    }

    pub(super) fn recently_used(&self, most: usize) -> Vec<Hash> {
        let eviction = lock(&self.eviction);
        let has_arrived = |file: &CachedFile| !matches!(*lock(&file.state), State::Absent);
        let arrived = eviction.by_last_use().filter(|(_, file)| has_arrived(file));
        arrived.map(|(hash, _)| hash).take(most).collect()
    }

    /// A new file, which is deleted unless it becomes a blob's.
    pub(super) async fn begin(&self) -> Result<(File, TempPath), pb::Outcome> {
        let folder = self.folder.clone();
        let begun = blocking(move || begin(&folder).at(folder)).await;
        begun.map_err(|error| node_fault("write", error))
    }

    pub(super) fn could_keep(&self, size: u64) -> bool {
        size <= self.limit
    }

    /// Shrinks to no more than the disk has free, whatever the limit, so that files which were
    /// made here cannot leave later tasks without room for theirs.
    pub(super) async fn leave_room(self: &Arc<Self>) {
        let cache = self.clone();
        blocking(move || {
            let free = disk_space(&cache.folder).map_or(u64::MAX, |(free, _)| free);
            let excess = lock(&cache.eviction).used().saturating_sub(free);
            cache.release(excess / 2);
        })
        .await;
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
        matches!(self.state(), State::Absent) && self.cached.filling.try_lock().is_ok()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.verified().is_some()
    }

    /// `None` if the blob must be filled, or filled again.
    pub(super) fn verified(&self) -> Option<Arc<Verified>> {
        let State::Good(verified) = self.state() else { return None };
        Some(verified)
    }

    /// Makes the blob ready, if need be by having `fetch` write and verify it. Says whether it did.
    pub(super) async fn fill<F>(&self, fetch: impl FnOnce(File) -> F) -> Result<bool, pb::Outcome>
    where
        F: Future<Output = Result<(), pb::Outcome>>,
    {
        let _filling = self.cached.filling.lock().await;
        self.verify().await;
        if self.is_ready() {
            return Ok(false);
        }
        let verified = match self.state() {
            State::Early(verified) => verified,
            _ => self.fetch(fetch).await?,
        };
        *lock(&self.cached.state) = State::Good(verified);
        Ok(true)
    }

    /// Opens the blob's file if that has the right bytes, and never fetches it.
    pub(super) async fn open(&self) -> Option<File> {
        match self.state() {
            State::Unverified => {
                let _filling = self.cached.filling.lock().await;
                self.verify().await;
            }
            State::Absent => drop(timeout(LAST_STEP, self.cached.filling.lock()).await),
            State::Early(_) | State::Good(_) => {}
        }
        let (State::Early(verified) | State::Good(verified)) = self.state() else { return None };
        blocking(move || verified.open()).await
    }

    /// For the one who holds `filling`.
    async fn verify(&self) {
        if matches!(self.state(), State::Unverified) {
            let (path, hash, size) = (self.cached.path.clone(), self.hash, self.size);
            let found = blocking(move || Verified::by_hashing(path, hash, size)).await;
            *lock(&self.cached.state) = found.map_or(State::Absent, State::Good);
        }
    }

    /// Like `fill`, before any task has asked. It leaves a file that is there alone.
    pub(super) async fn fill_early<F>(
        &self,
        fetch: impl FnOnce(File) -> F,
    ) -> Result<(), pb::Outcome>
    where
        F: Future<Output = Result<(), pb::Outcome>>,
    {
        let _filling = self.cached.filling.lock().await;
        if matches!(self.state(), State::Absent) {
            let verified = self.fetch(fetch).await?;
            *lock(&self.cached.state) = State::Early(verified);
        }
        Ok(())
    }

    async fn fetch<F>(&self, fetch: impl FnOnce(File) -> F) -> Result<Arc<Verified>, pb::Outcome>
    where
        F: Future<Output = Result<(), pb::Outcome>>,
    {
        let (file, partial) = self.cache.begin().await?;
        fetch(file).await?;
        self.complete(partial).await
    }

    /// Makes the blob ready with a closed file from `Cache::begin`, which has just been hashed.
    pub(super) async fn adopt(&self, partial: TempPath) -> Result<(), pb::Outcome> {
        let _filling = self.cached.filling.lock().await;
        if self.is_ready() {
            in_background(move || drop(partial));
        } else {
            let verified = self.complete(partial).await?;
            *lock(&self.cached.state) = State::Good(verified);
        }
        Ok(())
    }

    async fn complete(&self, partial: TempPath) -> Result<Arc<Verified>, pb::Outcome> {
        let (path, hash, size) = (self.cached.path.clone(), self.hash, self.size);
        let completed = blocking(move || complete(partial, &path, hash, size).at(path)).await;
        completed.map_err(|error| node_fault("write", error))
    }

    fn state(&self) -> State {
        match &*lock(&self.cached.state) {
            State::Early(verified) | State::Good(verified) if verified.is_spoiled() => {
                State::Absent
            }
            state => state.clone(),
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let arrived = !matches!(self.state(), State::Absent);
        delete_later(lock(&self.cache.eviction).unpin(self.hash, arrived));
    }
}

fn begin(folder: &Path) -> io::Result<(File, TempPath)> {
    super::work_folder::make_folders(folder)?;
    let (file, partial) = tempfile::NamedTempFile::with_prefix_in("partial-", folder)?.into_parts();
    place::mark_writer(&file);
    Ok((file, partial))
}

fn complete(partial: TempPath, path: &Path, hash: Hash, size: u64) -> io::Result<Arc<Verified>> {
    place::await_writers(&partial)?;
    partial.persist(path)?;
    Verified::fresh(path.to_owned(), hash, size)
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
    use std::{fs::Permissions, io::Write, os::unix::fs::PermissionsExt};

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
        fs::create_dir(folder.path().join("lost+found")).unwrap();
        let pin = pin_in(folder.path());
        assert!(!fetched(&pin).await);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);

        fs::write(pin.path(), DATA.to_ascii_uppercase()).unwrap();
        let pin = pin_in(folder.path());
        assert!(fetched(&pin).await);
        assert_eq!(fs::read(pin.path()).unwrap(), DATA);
    }

    #[tokio::test]
    async fn a_file_changed_through_a_link_is_fetched_again() {
        let (folder, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let pin = Arc::new(pin_in(folder.path()));
        fetched(&pin).await;
        let link = scratch.path().join("link");
        let cached = pin.verified().unwrap();
        let _link = cached.link(&link, &pb::File::default(), &pin).unwrap().unwrap();
        let changed_at =
            || fs::metadata(&link).map(|file| (file.ctime(), file.ctime_nsec())).unwrap();
        let linked_at = changed_at();
        while changed_at() == linked_at {
            fs::set_permissions(&link, Permissions::from_mode(0o644)).unwrap();
        }
        assert!(cached.open().is_some());
        let (checked_at, modified) =
            (changed_at(), fs::metadata(&link).unwrap().modified().unwrap());
        while changed_at() == checked_at {
            fs::write(&link, DATA.to_ascii_uppercase()).unwrap();
            File::open(&link).unwrap().set_modified(modified).unwrap();
        }
        assert!(cached.open().is_none());
        assert!(fetched(&pin).await);
    }
}
