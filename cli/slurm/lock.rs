//! The lock that gives a store to one process of all the hosts that share the home.
//!
//! It is a POSIX lock, since GPFS keeps `flock` to one host. Closing any descriptor of the file
//! frees it, so a process must not try for a store that it has.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use cluster_client::{
    Home,
    home::{create_private_dir, host_name},
};
use cluster_node_agent::host;
use procfs::process::Process;
use rustix::{
    fs::{FlockOperation, fcntl_lock, major, minor},
    io::Errno,
};
use tokio::time::sleep;

use crate::error::{Error, Result};

/// For a command that only reads a store to let go of it.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For a holder that may be about to end.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(3);
pub const LOCK_INTERVAL: Duration = Duration::from_millis(25);
const READER: &str = "a command on ";

/// A store that nobody else can open.
pub struct LockedStore {
    pub(super) name: String,
    pub(super) dir: PathBuf,
    _lock: File,
}

impl LockedStore {
    /// The first numbered store that is free.
    pub fn any(home: &Home, holder: &str) -> Result<Self> {
        let mut tries = (1_u32..).map(|number| Self::try_lock(home, &number.to_string(), holder));
        tries.find_map(Result::transpose).expect("there is always one more")
    }

    /// Has a reader give way, but does not wait for another allocation.
    pub async fn named(home: &Home, name: &str, holder: &str) -> Result<Self> {
        let (began, queue) = (Instant::now(), Queue::of(home, name)?);
        loop {
            if let Some(store) = Self::try_lock(home, name, holder)? {
                return Ok(store);
            }
            queue.join()?;
            let other = holder_of(home, name);
            if began.elapsed() > if is_allocation(&other) { SHORT_PATIENCE } else { PATIENCE } {
                return Err(in_use(&other));
            }
            sleep(LOCK_INTERVAL).await;
        }
    }

    pub fn try_lock(home: &Home, name: &str, holder: &str) -> Result<Option<Self>> {
        let dir = store_dir(home, name);
        let lock = open(&dir, "lock")?;
        if !try_to(&lock, FlockOperation::NonBlockingLockExclusive, &dir)? {
            return Ok(None);
        }
        refuse_local_locks(&lock, &dir)?;
        fs::write(dir.join("holder"), holder).map_err(|error| unusable(&dir, error))?;
        Ok(Some(Self { name: name.to_owned(), dir, _lock: lock }))
    }
}

/// The processes that wait for a store's lock. Each leaves it by dropping this.
pub struct Queue {
    file: File,
    dir: PathBuf,
}

impl Queue {
    pub fn of(home: &Home, name: &str) -> Result<Self> {
        let dir = store_dir(home, name);
        Ok(Self { file: open(&dir, "queue")?, dir })
    }

    /// It has no effect while another process looks, so call it again and again.
    pub fn join(&self) -> Result<()> {
        try_to(&self.file, FlockOperation::NonBlockingLockShared, &self.dir).map(drop)
    }

    pub fn has_others(self) -> Result<bool> {
        Ok(!try_to(&self.file, FlockOperation::NonBlockingLockExclusive, &self.dir)?)
    }
}

pub fn store_dir(home: &Home, name: &str) -> PathBuf {
    home.slurm_dir().join("stores").join(name)
}

/// Empty while it is being written.
pub fn holder_of(home: &Home, name: &str) -> String {
    fs::read_to_string(store_dir(home, name).join("holder")).unwrap_or_default()
}

/// What the holder is called, if it is a command on this host that brings no nodes.
pub fn reader() -> String {
    format!("{READER}{}", host_name())
}

pub fn is_allocation(holder: &str) -> bool {
    !holder.is_empty() && !holder.starts_with(READER)
}

pub fn in_use(holder: &str) -> Error {
    Error::cluster(format!("these records are in use by {holder}"))
        .hint("try again once it has ended")
}

fn open(dir: &Path, name: &str) -> Result<File> {
    create_private_dir(dir)?;
    let opened = File::options().read(true).append(true).create(true).open(dir.join(name));
    opened.map_err(|error| unusable(dir, error))
}

fn try_to(file: &File, operation: FlockOperation, dir: &Path) -> Result<bool> {
    match fcntl_lock(file, operation) {
        Ok(()) => Ok(true),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        Err(error) => Err(unusable(dir, error.into())),
    }
}

/// Two hosts would each get the lock, cancel each other's job, and damage the store.
fn refuse_local_locks(lock: &File, dir: &Path) -> Result<()> {
    let device = lock.metadata().map_err(|error| unusable(dir, error))?.dev();
    let device = format!("{}:{}", major(device), minor(device));
    let mounts = Process::myself().and_then(|own| own.mountinfo());
    let mut mounts = mounts.into_iter().flatten();
    if mounts.any(|mount| mount.majmin == device && keeps_locks_local(&mount.super_options)) {
        let dir = dir.display();
        return Err(Error::failure(format!("other hosts would not see a lock on {dir}")).hint(
            "set CLUSTER_HOME to a shared folder that is mounted without `nolock`, `local_lock` \
             or `localflock`",
        ));
    }
    Ok(())
}

/// NFS shows `nolock` as `local_lock=all`. The last is Lustre's.
fn keeps_locks_local(options: &HashMap<String, Option<String>>) -> bool {
    matches!(options.get("local_lock").and_then(Option::as_deref), Some("all" | "posix"))
        || options.contains_key("localflock")
}

fn unusable(dir: &Path, error: io::Error) -> Error {
    Error {
        hint: host::remedy_for_lock(&error).map(String::from),
        ..Error::failure(format!("cannot lock {}: {error}", dir.display()))
    }
}

#[cfg(test)]
mod tests {
    use procfs::process::MountInfo;

    use super::*;

    #[test]
    fn mounts_that_keep_locks_to_one_host_are_known() {
        let is_local = |options: &str| {
            let line =
                format!("90 28 0:52 / /home rw,relatime shared:7 - nfs files:/home {options}");
            keeps_locks_local(&MountInfo::from_line(&line).unwrap().super_options)
        };
        assert!(["rw,vers=3,nolock,local_lock=all", "rw,localflock"].into_iter().all(is_local));
        assert!(
            !["rw,local_lock=none", "rw,local_lock=flock", "rw,flock"].into_iter().any(is_local)
        );
    }
}
