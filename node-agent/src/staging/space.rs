//! Checks that a task's inputs fit on the disk before any of them is fetched.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use cluster_proto::transfer::blocking;
use cluster_task::layout::{AtPath, PathError};
use tokio::{sync::Notify, time::timeout};

use super::{cache::Cache, lock};
use crate::host::disk_space;

/// Less than this is written without a check, since failing at it wastes nothing.
const UNCHECKED_BYTES: u64 = 256 << 10;
/// A disk with less than this free counts as full.
const FULL_BELOW_BYTES: u64 = 16 << 10;
/// How long a task waits for another to end and free its scratch, before it gives up on this node.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Space {
    folder: PathBuf,
    claims: Mutex<DiskClaims>,
    freed: Notify,
}

#[derive(Default)]
struct DiskClaims {
    count: usize,
    /// Bytes that tasks are about to write, which the filesystem may still count as free.
    promised: u64,
}

/// A task's claim on the disk, from before its inputs arrive until its scratch is gone.
pub(super) struct DiskClaim {
    space: Arc<Space>,
    promised: u64,
}

enum Answer {
    Admitted(DiskClaim),
    /// There may be room once another task has ended.
    Later(PathError),
}

impl Space {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, claims: Mutex::default(), freed: Notify::new() }
    }

    /// Sets `bytes` aside, emptying the cache and waiting for other tasks as far as that helps.
    pub(super) async fn admit(
        self: &Arc<Self>,
        bytes: u64,
        cache: &Arc<Cache>,
    ) -> Result<DiskClaim, PathError> {
        if bytes < UNCHECKED_BYTES {
            return Ok(self.enter(&mut lock(&self.claims), 0));
        }
        loop {
            let freed = self.freed.notified();
            let (space, cache) = (self.clone(), cache.clone());
            match blocking(move || space.try_admit(bytes, &cache)).await? {
                Answer::Admitted(claim) => return Ok(claim),
                Answer::Later(shortage) => timeout(PATIENCE, freed).await.map_err(|_| shortage)?,
            }
        }
    }

    /// Whether `bytes` that no task has asked for yet would leave ample room. It blocks.
    pub(super) fn has_plenty(&self, bytes: u64) -> bool {
        let free = disk_space(&self.folder).map_or(0, |(free, _)| free);
        free.saturating_sub(lock(&self.claims).promised) / 4 >= bytes
    }

    fn try_admit(self: &Arc<Self>, bytes: u64, cache: &Cache) -> Result<Answer, PathError> {
        super::work_folder::make_folders(&self.folder).at(&self.folder)?;
        loop {
            // Read before the disk is measured, so that a task that ends in between is waited for.
            let had_others = lock(&self.claims).count > 0;
            let (free, total) = disk_space(&self.folder).at(&self.folder)?;
            let mut claims = lock(&self.claims);
            let free = free.saturating_sub(claims.promised);
            if bytes <= free {
                return Ok(Answer::Admitted(self.enter(&mut claims, bytes)));
            }
            let has_others = had_others || claims.count > 0;
            drop(claims);
            let could_fit = bytes <= total;
            if could_fit && cache.release(bytes - free) {
                continue;
            }
            let problem = format!(
                "no space left: the task's inputs need {} MiB, and {} MiB are free",
                bytes.div_ceil(1 << 20),
                free >> 20
            );
            let shortage = PathError::new(&self.folder, problem);
            return if could_fit && has_others {
                Ok(Answer::Later(shortage))
            } else {
                Err(shortage)
            };
        }
    }

    fn enter(self: &Arc<Self>, claims: &mut DiskClaims, promised: u64) -> DiskClaim {
        claims.count += 1;
        claims.promised += promised;
        DiskClaim { space: self.clone(), promised }
    }
}

impl DiskClaim {
    /// The promised bytes are on the disk, which now counts them itself.
    pub(super) fn settle(&mut self) {
        let promised = std::mem::take(&mut self.promised);
        if promised > 0 {
            lock(&self.space.claims).promised -= promised;
            self.space.freed.notify_waiters();
        }
    }
}

impl Drop for DiskClaim {
    fn drop(&mut self) {
        self.settle();
        lock(&self.space.claims).count -= 1;
        self.space.freed.notify_waiters();
    }
}

pub(super) fn is_full(folder: &Path) -> bool {
    disk_space(folder).is_ok_and(|(free, _)| free < FULL_BELOW_BYTES)
}
