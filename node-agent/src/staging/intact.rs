//! Knows whether a cached file still has its bytes, although tasks have links to it.
//!
//! Root, or a task that changes the mode, can write through a link and put the size and time back.
//! The file's change time then moves, but so it does with each link. The agent therefore makes and
//! removes its links here, and hashes the file again after any change that was not its own.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, Seek},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use blake3::Hash;
use cluster_proto::{pb, transfer::hash_file};
use cluster_task::layout::Stamp;

use super::{cache::Pin, lock, place};

/// A file that once had a blob's bytes. Only `is_spoiled` may be called on the runtime's thread.
pub(super) struct Verified {
    path: PathBuf,
    hash: Hash,
    size: u64,
    /// How the file looked when it was last known to be right.
    seen: Mutex<Option<Seen>>,
    spoiled: AtomicBool,
    /// Tasks that have started with a link to it: those that have not ended, and all.
    running: AtomicU64,
    started: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
struct Seen {
    stamp: Stamp,
    changed: (i64, i64),
}

impl From<&Metadata> for Seen {
    fn from(metadata: &Metadata) -> Self {
        Self { stamp: metadata.into(), changed: (metadata.ctime(), metadata.ctime_nsec()) }
    }
}

impl Seen {
    fn at(path: &Path) -> Option<Self> {
        fs::symlink_metadata(path).ok().map(|metadata| Self::from(&metadata))
    }

    /// A link moves only the change time. Any more is a task's write in that same moment.
    fn after_link_change(self, path: &Path) -> Option<Self> {
        Self::at(path).filter(|now| now.stamp == self.stamp)
    }
}

impl Verified {
    /// For a file whose bytes were just checked, and that nothing else can reach.
    pub(super) fn fresh(path: PathBuf, hash: Hash, size: u64) -> io::Result<Arc<Self>> {
        let seen = Seen::from(&fs::metadata(&path)?);
        Ok(Self::new(path, hash, size, Some(seen)))
    }

    pub(super) fn by_hashing(path: PathBuf, hash: Hash, size: u64) -> Option<Arc<Self>> {
        Some(Self::new(path, hash, size, None)).filter(|file| file.open().is_some())
    }

    fn new(path: PathBuf, hash: Hash, size: u64, seen: Option<Seen>) -> Arc<Self> {
        let (spoiled, running, started) = Default::default();
        Arc::new(Self { path, hash, size, seen: Mutex::new(seen), spoiled, running, started })
    }

    pub(super) fn is_spoiled(&self) -> bool {
        self.spoiled.load(SeqCst)
    }

    /// Opens the file, unless it is gone or was changed: then it is spoiled for good.
    pub(super) fn open(&self) -> Option<File> {
        self.open_locked(&mut lock(&self.seen))
    }

    fn open_locked(&self, seen: &mut Option<Seen>) -> Option<File> {
        let mut open = || {
            let mut file = File::open(&self.path).ok().filter(|_| !self.is_spoiled())?;
            let now = Seen::from(&file.metadata().ok()?);
            if seen.replace(now) != Some(now) {
                let found = (now.stamp.size == self.size).then(|| hash_file(&file, self.size))?;
                found.ok().filter(|found| *found == self.hash)?;
                file.rewind().ok()?;
            }
            Some(file)
        };
        let file = open();
        self.spoiled.fetch_or(file.is_none(), SeqCst);
        file
    }

    /// Makes a read-only link at `path` that looks like `file`. `None` if a link cannot serve.
    ///
    /// All links share one mode and time, which can change only while there are no others.
    pub(super) fn link(
        self: &Arc<Self>,
        path: &Path,
        file: &pb::File,
        pin: &Arc<Pin>,
    ) -> io::Result<Option<Link>> {
        let mut seen = lock(&self.seen);
        let Some(blob) = self.open_locked(&mut seen) else { return Ok(None) };
        let metadata = blob.metadata()?;
        let mode = place::mode(file, true);
        if metadata.mode() & 0o777 != mode || metadata.modified()? != file.modified() {
            if metadata.nlink() > 1 {
                return Ok(None);
            }
            blob.set_permissions(Permissions::from_mode(mode))?;
            blob.set_modified(file.modified())?;
            *seen = Some(Seen::from(&blob.metadata()?));
        }
        let is_linked = fs::hard_link(&self.path, path).is_ok();
        *seen = seen.and_then(|seen| seen.after_link_change(&self.path));
        Ok(is_linked.then(|| Link {
            file: self.clone(),
            path: path.to_owned(),
            start: None,
            _pin: pin.clone(),
        }))
    }
}

/// A cached file in one task's scratch directory. Dropping it removes the link.
pub(super) struct Link {
    file: Arc<Verified>,
    pub(super) path: PathBuf,
    start: Option<Start>,
    /// An evicted file could not be told from a changed one.
    _pin: Arc<Pin>,
}

struct Start {
    was_alone: bool,
    number: u64,
}

impl Link {
    /// Notes that the task starts, and says whether the file is still right.
    pub(super) fn start(&mut self) -> bool {
        let was_alone = self.file.running.fetch_add(1, SeqCst) == 0;
        self.start = Some(Start { was_alone, number: self.file.started.fetch_add(1, SeqCst) + 1 });
        self.file.open().is_some()
    }

    /// Whether the task may have read what another one wrote. Its own writes are its own affair.
    pub(super) fn may_have_misled(&self) -> bool {
        let had_company =
            |start: &Start| !start.was_alone || start.number != self.file.started.load(SeqCst);
        self.start.as_ref().is_some_and(had_company) && self.file.open().is_none()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut seen = lock(&self.file.seen);
        // Otherwise it goes with the rest of scratch, and the file is hashed before its next use.
        if seen.is_some() && Seen::at(&self.path) == *seen && fs::remove_file(&self.path).is_ok() {
            *seen = seen.and_then(|seen| seen.after_link_change(&self.file.path));
        }
        self.file.running.fetch_sub(self.start.is_some().into(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_beside_the_agents_own_link_is_not_taken_for_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let (cached, link) = (folder.path().join("cached"), folder.path().join("link"));
        fs::write(&cached, "right").unwrap();
        File::open(&cached).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let seen = Seen::at(&cached).unwrap();
        fs::hard_link(&cached, &link).unwrap();
        assert!(seen.after_link_change(&cached).is_some());
        fs::write(&link, "wrong").unwrap();
        assert!(seen.after_link_change(&cached).is_none());
    }
}
