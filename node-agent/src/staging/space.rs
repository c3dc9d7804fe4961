//! Checks that a task's inputs fit on the disk before any of them is fetched.

use std::{
    fs,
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
    reservations: Mutex<Reservations>,
    freed: Notify,
}

#[derive(Default)]
struct Reservations {
    count: usize,
    /// Bytes that tasks are about to write, which the filesystem may still count as free.
    promised: u64,
}

/// A task's claim on the disk, from before its inputs arrive until its scratch is gone.
pub(super) struct Reservation {
    space: Arc<Space>,
    promised: u64,
}

enum Answer {
    Admitted(Reservation),
    /// There may be room once another task has ended.
    Later(PathError),
}

impl Space {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, reservations: Mutex::default(), freed: Notify::new() }
    }

    /// Sets `bytes` aside, emptying the cache and waiting for other tasks as far as that helps.
    pub(super) async fn admit(
        self: &Arc<Self>,
        bytes: u64,
        cache: &Arc<Cache>,
    ) -> Result<Reservation, PathError> {
        if bytes < UNCHECKED_BYTES {
            return Ok(self.enter(&mut lock(&self.reservations), 0));
        }
        loop {
            let freed = self.freed.notified();
            let (space, cache) = (self.clone(), cache.clone());
            match blocking(move || space.try_admit(bytes, &cache)).await? {
                Answer::Admitted(reservation) => return Ok(reservation),
                Answer::Later(shortage) => timeout(PATIENCE, freed).await.map_err(|_| shortage)?,
            }
        }
    }

    fn try_admit(self: &Arc<Self>, bytes: u64, cache: &Cache) -> Result<Answer, PathError> {
        fs::create_dir_all(&self.folder).at(&self.folder)?;
        loop {
            // Read before the disk is measured, so that a task that ends in between is waited for.
            let had_others = lock(&self.reservations).count > 0;
            let (free, total) = disk_space(&self.folder).at(&self.folder)?;
            let mut reservations = lock(&self.reservations);
            let free = free.saturating_sub(reservations.promised);
            if bytes <= free {
                return Ok(Answer::Admitted(self.enter(&mut reservations, bytes)));
            }
            let has_others = had_others || reservations.count > 0;
            drop(reservations);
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

    fn enter(self: &Arc<Self>, reservations: &mut Reservations, promised: u64) -> Reservation {
        reservations.count += 1;
        reservations.promised += promised;
        Reservation { space: self.clone(), promised }
    }
}

impl Reservation {
    /// The promised bytes are on the disk, which now counts them itself.
    pub(super) fn settle(&mut self) {
        let promised = std::mem::take(&mut self.promised);
        if promised > 0 {
            lock(&self.space.reservations).promised -= promised;
            self.space.freed.notify_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.settle();
        lock(&self.space.reservations).count -= 1;
        self.space.freed.notify_waiters();
    }
}

pub(super) fn is_full(folder: &Path) -> bool {
    disk_space(folder).is_ok_and(|(free, _)| free < FULL_BELOW_BYTES)
}
