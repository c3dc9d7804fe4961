//! What this host has to offer: CPUs, memory and GPUs, within the agent's own limits.

mod cgroup;
mod delegation;
mod gpus;
mod load;
mod runtime;
mod slurm;

use std::{io, path::Path, thread};

use procfs::{Current, Meminfo};
use rustix::io::Errno;

pub(crate) use self::{
    delegation::{delegated_cgroup, name_of_own_cgroup, remove_cgroup, sweep_cgroups},
    gpus::gpus,
    load::Sampler,
    runtime::{Runtime, can_serve},
    slurm::SlurmSignals,
};

/// The CPUs that this process may use, given its affinity and its CPU quota.
pub fn usable_cpus() -> u32 {
    thread::available_parallelism().map_or(1, |cpus| u32::try_from(cpus.get()).unwrap_or(u32::MAX))
}

/// The host's memory in bytes, or this process's cgroup limit if that is lower.
pub fn memory_limit() -> u64 {
    Memory::read().limit
}

/// Free and total bytes. A filesystem that reports no size, as ramfs does, has no limit.
pub fn disk_space(folder: &Path) -> io::Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Ok(match disk.f_blocks {
        0 => (u64::MAX, u64::MAX),
        total => (bytes(disk.f_bavail), bytes(total)),
    })
}

/// What to do, if a lock failed because its filesystem has none.
pub fn remedy_for_lock(error: &io::Error) -> Option<&'static str> {
    matches!(Errno::from_io_error(error)?, Errno::NOSYS | Errno::NOLCK | Errno::OPNOTSUPP).then_some(
        "that filesystem has no file locks: set CLUSTER_HOME to a folder on a local disk, or have it \
         mounted with locks (`flock` on Lustre)",
    )
}

/// Whether a process could not be started for want of descriptors, processes or memory.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM)
    )
}

#[derive(Default)]
struct Memory {
    host_total: u64,
    host_available: u64,
    limit: u64,
    /// What tasks could still take, on the host and within the limit.
    available: u64,
}

impl Memory {
    /// All zeros if the host will not tell.
    fn read() -> Self {
        let Ok(host) = Meminfo::current() else { return Self::default() };
        let (host_total, host_available) =
            (host.mem_total, host.mem_available.unwrap_or(host.mem_free + host.cached));
        let (mut limit, mut available) = (host_total, host_available);
        for group in cgroup::memory_limits(host_total) {
            limit = limit.min(group.limit);
            available = available.min(group.limit.saturating_sub(group.used));
        }
        Self { host_total, host_available, limit, available }
    }
}
