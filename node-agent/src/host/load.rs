//! Samples how busy the host is, from the kernel's counters.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::Instant,
};

use cluster_proto::pb;
use procfs::{CpuTime, CurrentSI, KernelStats, net::DeviceStatus};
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
        let pages = procfs::vmstat().unwrap_or_default();
        let interfaces = procfs::net::dev_status().unwrap_or_default();
        Self {
            cpu: KernelStats::current().map(|stats| cpu_ticks(&stats.total)).unwrap_or_default(),
            disk_bytes: ["pgpgin", "pgpgout"]
                .map(|name| pages.get(name).map_or(0, |kibibytes| 1024 * *kibibytes as u64)),
            network_bytes: network_bytes(&interfaces, |name| {
                Path::new("/sys/class/net").join(name).join("device").exists()
            }),
        }
    }
}

/// Leaves out the blocks reserved for root, as `df` does, so that they do not look used.
fn usable_bytes(disk: &StatVfs) -> u64 {
    (disk.f_blocks.saturating_sub(disk.f_bfree) + disk.f_bavail) * disk.f_frsize
}

/// Guests' time is already counted as user time.
fn cpu_ticks(time: &CpuTime) -> CpuTicks {
    let others: u64 = [time.irq, time.softirq, time.steal].into_iter().flatten().sum();
    let (busy, io_wait) = (time.user + time.nice + time.system + others, time.iowait.unwrap_or(0));
    CpuTicks { all: busy + time.idle + io_wait, busy, io_wait }
}

/// Counts only hardware, since bridges, bonds and tunnels carry the same bytes again. A container
/// has none, and there every interface but loopback counts.
fn network_bytes(
    interfaces: &HashMap<String, DeviceStatus>,
    is_hardware: impl Fn(&str) -> bool,
) -> [u64; 2] {
    let all = interfaces.values().filter(|interface| interface.name != "lo");
    let (hardware, others): (Vec<_>, Vec<_>) =
        all.partition(|interface| is_hardware(&interface.name));
    let counted = if hardware.is_empty() { others } else { hardware };
    counted
        .iter()
        .fold([0, 0], |[received, sent], one| [received + one.recv_bytes, sent + one.sent_bytes])
}

#[cfg(test)]
mod tests {
    use procfs::{FromBufRead, FromBufReadSI, net::InterfaceDeviceStatus};

    use super::*;

    #[test]
    fn waiting_for_disks_is_neither_busy_nor_idle() {
        let stat = "cpu  10 1 4 50 30 2 3 0 7 0\nctxt 1\nbtime 1\nprocesses 1\n";
        let stats = KernelStats::from_buf_read(stat.as_bytes(), procfs::current_system_info());
        assert_eq!(cpu_ticks(&stats.unwrap().total), CpuTicks { all: 100, busy: 20, io_wait: 30 });
    }

    #[test]
    fn network_bytes_are_counted_once() {
        let row = |name, received, sent| {
            format!("{name}: {received} 0 0 0 0 0 0 0 {sent} 0 0 0 0 0 0 0\n")
        };
        let table =
            ["\n\n".into(), row("lo", 9, 9), row("eth0", 100, 200), row("br0", 10, 20)].concat();
        let table = &InterfaceDeviceStatus::from_buf_read(table.as_bytes()).unwrap().0;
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
