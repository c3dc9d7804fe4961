//! Samples how busy the host is, from the kernel's counters.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use cluster_proto::pb;
use rustix::fs::StatVfs;

use super::Memory;

const MIB: u64 = 1 << 20;
/// A node starts nothing when less than a twentieth of its memory is free, and less than this.
const AMPLE_MEMORY: u64 = 512 * MIB;

pub struct Sampler {
    dir: PathBuf,
    last: Counters,
    last_at: Instant,
}

/// Totals since the host started.
struct Counters {
    cpu: CpuTicks,
    /// Read, then written.
    disk_bytes: [u64; 2],
    /// Received, then sent.
    network_bytes: [u64; 2],
}

#[derive(Debug, Default, PartialEq, Eq)]
struct CpuTicks {
    all: u64,
    busy: u64,
    io_wait: u64,
}

impl Sampler {
    /// Disk space is that of the filesystem that holds `dir`.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, last: Counters::read(), last_at: Instant::now() }
    }

    /// The load since the last sample, and why the host should start nothing more, if so.
    pub fn sample(&mut self) -> (pb::HostLoad, Option<String>) {
        let before = std::mem::replace(&mut self.last, Counters::read());
        let seconds = std::mem::replace(&mut self.last_at, Instant::now()).elapsed().as_secs_f64();
        let now = &self.last;
        let rate = |now: u64, before: u64| (now.saturating_sub(before) as f64 / seconds) as u64;
        let ticks = now.cpu.all.saturating_sub(before.cpu.all).max(1) as f32;
        let share = |now: u64, before: u64| (now.saturating_sub(before) as f32 / ticks).min(1.0);
        let memory = Memory::read();
        let disk = rustix::fs::statvfs(&self.dir).ok();
        let load = pb::HostLoad {
            cpu: share(now.cpu.busy, before.cpu.busy),
            io_wait: share(now.cpu.io_wait, before.cpu.io_wait),
            memory_used_bytes: memory.host_total.saturating_sub(memory.host_available),
            memory_total_bytes: memory.host_total,
            disk_free_bytes: disk.as_ref().map_or(0, |disk| disk.f_bavail * disk.f_frsize),
            disk_total_bytes: disk.as_ref().map_or(0, usable_bytes),
            disk_read_bytes: rate(now.disk_bytes[0], before.disk_bytes[0]),
            disk_written_bytes: rate(now.disk_bytes[1], before.disk_bytes[1]),
            network_received_bytes: rate(now.network_bytes[0], before.network_bytes[0]),
            network_sent_bytes: rate(now.network_bytes[1], before.network_bytes[1]),
        };
        let is_short = memory.available < (memory.limit / 20).min(AMPLE_MEMORY);
        let shortage = || format!("only {} MiB of memory is free", memory.available / MIB);
        (load, is_short.then(shortage))
    }
}

impl Counters {
    /// A counter that cannot be read stays at 0.
    fn read() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self {
            cpu: cpu_ticks(&read("/proc/stat")).unwrap_or_default(),
            disk_bytes: disk_bytes(&read("/proc/vmstat")),
            network_bytes: network_bytes(&read("/proc/net/dev"), |name| {
                Path::new("/sys/class/net").join(name).join("device").exists()
            }),
        }
    }
}

/// Leaves out the blocks reserved for root, as `df` does, so that they do not look used.
fn usable_bytes(disk: &StatVfs) -> u64 {
    (disk.f_blocks.saturating_sub(disk.f_bfree) + disk.f_bavail) * disk.f_frsize
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_ascii_whitespace().map_while(|word| word.parse().ok()).collect()
}

fn cpu_ticks(stat: &str) -> Option<CpuTicks> {
    let ticks = numbers(stat.lines().next()?.strip_prefix("cpu ")?);
    // The fields after the eighth, for guests, are already counted as user time.
    let all: u64 = ticks.iter().take(8).sum();
    let (idle, io_wait) = (*ticks.get(3)?, *ticks.get(4)?);
    Some(CpuTicks { all, busy: all - idle - io_wait, io_wait })
}

fn disk_bytes(vmstat: &str) -> [u64; 2] {
    ["pgpgin ", "pgpgout "].map(|name| {
        let kibibytes = vmstat.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        1024 * kibibytes.unwrap_or(0)
    })
}

/// Counts only hardware, since bridges, bonds and tunnels carry the same bytes again. A container
/// has none, and there every interface but loopback counts.
fn network_bytes(table: &str, is_hardware: impl Fn(&str) -> bool) -> [u64; 2] {
    let rows = table.lines().filter_map(|line| line.split_once(':'));
    let rows = rows.map(|(name, counters)| (name.trim(), counters)).filter(|row| row.0 != "lo");
    let (hardware, others): (Vec<_>, Vec<_>) = rows.partition(|(name, _)| is_hardware(name));
    let counted = if hardware.is_empty() { others } else { hardware };
    [0, 8].map(|column| counted.iter().filter_map(|row| numbers(row.1).get(column).copied()).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_disks_is_neither_busy_nor_idle() {
        let ticks = cpu_ticks("cpu  10 1 4 50 30 2 3 0 7 0\ncpu0 1 1 1 1 1").unwrap();
        assert_eq!(ticks, CpuTicks { all: 100, busy: 20, io_wait: 30 });
    }

    #[test]
    fn network_bytes_are_counted_once() {
        let table = "Inter-| Receive\n    lo: 9 0 0 0 0 0 0 0 9 0\n  eth0: 100 0 0 0 0 0 0 0 200 0\n\
                     br0: 10 0 0 0 0 0 0 0 20 0\n";
        assert_eq!(network_bytes(table, |name| name == "eth0"), [100, 200]);
        assert_eq!(network_bytes(table, |_| false), [110, 220]);
    }

    #[test]
    fn reserved_blocks_are_neither_used_nor_free() {
        let mut disk = rustix::fs::statvfs("/").unwrap();
        (disk.f_blocks, disk.f_bfree, disk.f_bavail, disk.f_frsize) = (100, 90, 30, 512);
        assert_eq!(usable_bytes(&disk), 40 * 512);
    }

    #[test]
    fn a_sample_shows_this_hosts_memory_and_disk() {
        let (load, _) = Sampler::new("/".into()).sample();
        assert!((1..load.memory_total_bytes).contains(&load.memory_used_bytes));
        assert!(load.disk_total_bytes >= load.disk_free_bytes.max(1));
        assert!((0.0..=1.0).contains(&load.cpu));
    }
}
