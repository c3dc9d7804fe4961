//! What processes use, read from `/proc`.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

/// The unit of times in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// User and system time of all its threads, without its children.
pub fn cpu_seconds(pid: u32) -> f64 {
    let ticks = |field: usize| stat_field(pid, field).expect("the process is gone");
    (ticks(14) + ticks(15)) as f64 / TICKS_PER_SECOND
}

/// The most that it has had resident.
pub fn peak_mib(pid: u32) -> f64 {
    mebibytes(pid, "status", "VmHWM:").expect("the process is gone")
}

/// Its resident memory, with each shared page divided among those who share it.
pub fn proportional_mib(pid: u32) -> f64 {
    mebibytes(pid, "smaps_rollup", "Pss:").expect("the process is gone")
}

pub fn children(parent: u32) -> Vec<u32> {
    processes().filter(|&pid| stat_field(pid, 4) == Some(parent.into())).collect()
}

/// Runs `work`, and also gives the highest peak of any process of the binary under test.
pub fn with_peak_mib<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let (working, stopped) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak = highest_peak_mib();
        while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(highest_peak_mib());
        }
        peak.max(highest_peak_mib())
    });
    let outcome = work();
    drop(working);
    (outcome, sampler.join().unwrap())
}

fn highest_peak_mib() -> f64 {
    let binary = fs::canonicalize(env!("CARGO_BIN_EXE_cluster")).unwrap();
    processes()
        .filter(|pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == binary))
        .filter_map(|pid| mebibytes(pid, "status", "VmHWM:"))
        .fold(0.0, f64::max)
}

fn processes() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Fields are numbered as in proc(5). The second, the name, may hold spaces.
fn stat_field(pid: u32, field: usize) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok()
}

fn mebibytes(pid: u32, file: &str, label: &str) -> Option<f64> {
    let table = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let row = table.lines().find_map(|row| row.strip_prefix(label))?;
    Some(row.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
