//! What this host has to offer: CPUs, memory and GPUs, within the agent's own limits.

mod load;

use std::{env, fs, io, path::Path, thread};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub(crate) use self::load::Sampler;

/// The CPUs that this process may use, given its affinity and its CPU quota.
pub fn usable_cpus() -> u32 {
    thread::available_parallelism().map_or(1, |cpus| u32::try_from(cpus.get()).unwrap_or(u32::MAX))
}

/// The host's memory in bytes, or this process's cgroup limit if that is lower.
pub fn memory_limit() -> u64 {
    Memory::read().limit
}

/// Free and total bytes. A filesystem that reports no size, as ramfs does, has no limit.
pub(crate) fn disk_space(folder: &Path) -> io::Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Ok(match disk.f_blocks {
        0 => (u64::MAX, u64::MAX),
        total => (bytes(disk.f_bavail), bytes(total)),
    })
}

/// The node's GPUs, as `CUDA_VISIBLE_DEVICES` names them: as many as were declared, or else those
/// that the agent was given or can see.
pub(crate) fn gpus(declared: Option<u64>) -> Vec<String> {
    name_gpus(declared, env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(), nvidia_devices())
}

fn name_gpus(declared: Option<u64>, visible: Option<&str>, devices: usize) -> Vec<String> {
    // CUDA reads the list up to the first entry that names no device, such as `-1`.
    let is_device = |name: &&str| {
        name.parse::<u32>().is_ok() || name.starts_with("GPU-") || name.starts_with("MIG-")
    };
    let visible: Option<Vec<&str>> =
        visible.map(|list| list.split(',').map(str::trim).take_while(is_device).collect());
    let found = visible.as_ref().map_or(devices, |visible| visible.len().min(devices));
    let count = declared.map_or(found, |count| count as usize);
    match visible.filter(|visible| !visible.is_empty()) {
        // Declaring more than the agent was given shares those, and never takes others.
        Some(visible) => visible.into_iter().cycle().take(count).map(String::from).collect(),
        None => (0..count).map(|index| index.to_string()).collect(),
    }
}

/// Counts `/dev/nvidiaN`, of which a container sees only its own.
fn nvidia_devices() -> usize {
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter_map(|name| name.strip_prefix("nvidia")?.parse::<u32>().ok()).count()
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
        let Ok(mut system) = System::new() else { return Self::default() };
        let own = sysinfo::Pid::from_u32(std::process::id());
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
        system.refresh_memory();
        let (host_total, host_available) = (system.total_memory(), system.available_memory());
        let cgroup = system.process(own).and_then(|process| process.cgroup_limits());
        // A cgroup's `free_memory` counts the page cache as used, so it always tends to 0.
        let (limit, used) = cgroup.map_or((host_total, 0), |own| (own.total_memory, own.rss));
        let available = host_available.min(limit.saturating_sub(used));
        Self { host_total, host_available, limit, available }
    }
}

#[cfg(test)]
mod tests {
    use super::name_gpus;

    #[test]
    fn gpus_are_those_found_unless_declared() {
        assert_eq!(name_gpus(None, None, 2), ["0", "1"]);
        assert_eq!(name_gpus(Some(3), None, 0), ["0", "1", "2"]);
        assert!(name_gpus(Some(0), None, 2).is_empty());
    }

    #[test]
    fn an_agent_keeps_to_the_gpus_that_it_was_given() {
        assert_eq!(name_gpus(None, Some("3, GPU-ab"), 8), ["3", "GPU-ab"]);
        assert_eq!(name_gpus(Some(3), Some("5,6"), 8), ["5", "6", "5"]);
        assert!(name_gpus(None, Some("-1"), 8).is_empty());
        assert!(name_gpus(None, Some(""), 8).is_empty());
        assert!(name_gpus(None, Some("0"), 0).is_empty());
    }
}
