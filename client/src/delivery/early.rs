//! Downloads large outputs while the coordinator is still receiving them.
//!
//! No result names them yet, so they go to files with no name, which a crash cannot leave behind.
//! Delivery takes one in place of a download, once a result has named its hash.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use cluster_proto::{
    ids::JobKey,
    transfer::{Arrival, blocking, copy, watch_arrivals},
    transport,
};
use futures_util::StreamExt;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tokio::time::sleep;

use super::Turn;
use crate::Client;

const AT_ONCE: usize = 8;
/// The result may never come, as when its node dies.
const KEPT_FOR: Duration = Duration::from_secs(120);
const AFTER_BREAK: Duration = Duration::from_secs(1);

/// Locked while it is downloaded.
type EarlyFile = tokio::sync::Mutex<Option<File>>;

#[derive(Clone)]
pub struct EarlyDownloads {
    folder: PathBuf,
    files: Arc<Mutex<HashMap<Arrival, Weak<EarlyFile>>>>,
}

impl EarlyDownloads {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, files: Arc::default() }
    }

    /// Dropping it frees the files that have not been taken.
    pub async fn run(self, client: Client, job: JobKey, mut turn: Turn) {
        while !client.is_local() {
            if turn.claim().await.is_ok() {
                let download = |arrival| self.download(&client, job, arrival);
                match watch_arrivals(client.channel(), Some(job)).await {
                    Ok(arrivals) => arrivals.for_each_concurrent(None, download).await,
                    Err(status) if transport::is_transient(&status) => {}
                    // An older coordinator has no such call.
                    Err(_) => return,
                }
            }
            sleep(AFTER_BREAK).await;
        }
    }

    /// The blob, verified, if it is here or on its way.
    pub async fn take(&self, blob: Arrival) -> Option<File> {
        let early = self.files().remove(&blob)?.upgrade()?;
        early.lock().await.take()
    }

    async fn download(&self, client: &Client, job: JobKey, arrival: Arrival) {
        if self.files().len() >= AT_ONCE {
            return;
        }
        let early = Arc::new(EarlyFile::default());
        let mut downloaded = early.lock().await;
        let bytes = {
            let mut files = self.files();
            files.insert(arrival, Arc::downgrade(&early));
            files.keys().map(|blob| blob.size).fold(0, u64::saturating_add)
        };
        let folder = self.folder.clone();
        let Some((file, into)) = blocking(move || create_unnamed(&folder, bytes)).await else {
            return;
        };
        if client.transfers().download_arriving(Some(job), arrival, into, true).await.is_ok() {
            *downloaded = Some(file);
            drop(downloaded);
            sleep(KEPT_FOR).await;
        }
    }

    fn files(&self) -> MutexGuard<'_, HashMap<Arrival, Weak<EarlyFile>>> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        files.retain(|_, early| early.strong_count() > 0);
        files
    }
}

/// `None` on a filesystem that has no such files, as NFS, or if `bytes` could crowd out outputs
/// that are due.
fn create_unnamed(folder: &Path, bytes: u64) -> Option<(File, File)> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) / 4 < bytes {
        return None;
    }
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR).ok()?);
    Some((file.try_clone().ok()?, file))
}

/// Puts the bytes of `early` at `path`, where `empty` has just been created. It blocks.
pub fn put_at(path: &Path, empty: File, early: File) -> io::Result<File> {
    let (wanted, found) = (empty.metadata()?, early.metadata()?);
    // A file takes these from the folder that it is made in.
    let has_acl = |file: &File| {
        rustix::fs::fgetxattr(file, "system.posix_acl_access", &mut [0_u8; 0]).is_ok()
    };
    let is_alike = (wanted.dev(), wanted.gid()) == (found.dev(), found.gid())
        && !has_acl(&empty)
        && !has_acl(&early);
    let mut empty = empty;
    if is_alike && early.set_permissions(wanted.permissions()).is_ok() {
        fs::remove_file(path)?;
        let own = format!("/proc/self/fd/{}", early.as_raw_fd());
        if rustix::fs::linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW).is_ok() {
            return Ok(early);
        }
        empty = File::create_new(path)?;
        empty.set_permissions(wanted.permissions())?;
    }
    copy(&early, &empty, found.len(), true).map(|()| empty)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, OpenOptionsExt};

    use super::*;

    #[test]
    fn an_early_file_is_linked_or_copied_into_place_with_the_mode_of_a_new_one() {
        let folder = tempfile::tempdir().unwrap();
        for (name, made_in) in [("linked", folder.path()), ("copied", Path::new("/dev/shm"))] {
            let (early, _) = create_unnamed(made_in, 5).unwrap();
            early.write_all_at(b"bytes", 0).unwrap();
            let path = folder.path().join(name);
            let empty =
                File::options().write(true).create_new(true).mode(0o750).open(&path).unwrap();
            let mode = empty.metadata().unwrap().mode();
            put_at(&path, empty, early).unwrap();
            assert_eq!(fs::read(&path).unwrap(), b"bytes");
            assert_eq!(path.metadata().unwrap().mode(), mode);
        }
    }
}
