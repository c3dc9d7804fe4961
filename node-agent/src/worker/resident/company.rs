//! The threads and processes of a resident beside the one that reads, which may print later.

use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    time::{Duration, Instant},
};

use libc::c_long;
use rustc_hash::FxHashSet;
use rustix::process::Pid;

/// How long answers wait in all for threads to come to rest. A tenth of the time that passes renews it.
const PATIENCE: Duration = Duration::from_secs(2);
/// A resident that needs more is one whose restless threads are new each time.
const MOST_EXCUSES: u32 = 3;

/// Calls that end by themselves, or by what comes from the network.
const PASSING: &[c_long] = &[
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_connect,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
];
/// Those whose timeout is a pointer, with its place among the arguments.
const MAYBE_TIMED: &[(c_long, usize)] = &[
    (libc::SYS_futex, 3),
    (libc::SYS_ppoll, 2),
    (libc::SYS_pselect6, 4),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_select, 4),
];

/// Whether a thread will wake although no other wakes it. `text` is its `syscall` file.
pub fn wakes_by_itself(call: c_long, text: &str) -> bool {
    let is_given = |place: usize| text.split(' ').nth(1 + place).is_some_and(|it| it != "0x0");
    PASSING.contains(&call) || MAYBE_TIMED.iter().any(|&(it, place)| it == call && is_given(place))
}

/// Has an answer wait for restless threads, apart from those that never rest, as in a Java runtime.
pub struct Patience {
    left: Duration,
    renewed_at: Instant,
    excused: FxHashSet<u64>,
    excuses: u32,
}

impl Patience {
    pub fn new() -> Self {
        Self { left: PATIENCE, renewed_at: Instant::now(), excused: <_>::default(), excuses: 0 }
    }

    pub fn has_excused(&self) -> bool {
        self.excuses > 0
    }

    /// Whether an answer that came so long ago must wait on for these threads.
    pub fn awaits(&mut self, restless: &[u64], waited: Duration) -> bool {
        if self.excuses >= MOST_EXCUSES || restless.iter().all(|it| self.excused.contains(it)) {
            return false;
        }
        if waited < self.left {
            return true;
        }
        self.excused.extend(restless);
        (self.left, self.excuses) = (PATIENCE + waited, self.excuses + 1);
        false
    }

    pub fn spend(&mut self, waited: Duration) {
        let passed = std::mem::replace(&mut self.renewed_at, Instant::now()).elapsed();
        self.left = (self.left + passed / 10).saturating_sub(waited).min(PATIENCE);
    }
}

/// Tells, with a few system calls, that a resident whose reader was alone has started nothing since.
pub struct Solitude {
    /// The folder of the reader's threads, which has a link for each.
    threads: File,
    children: Vec<(File, Children)>,
}

/// The start of a process's list of them.
type Children = [u8; 64];

impl Solitude {
    /// `processes` are all of the resident's, and each has one thread.
    pub fn of(reader: Pid, processes: &[Pid]) -> Option<Self> {
        let own = rustix::process::getpid();
        // Not every kernel has these lists.
        let open = |pid: &Pid| File::open(format!("/proc/{pid}/task/{pid}/children"));
        let lists = processes.iter().chain([&own]).flat_map(open);
        let children = lists.map(|list| (children_in(&list), list)).map(|(now, list)| (list, now));
        let threads = File::open(format!("/proc/{reader}/task")).ok()?;
        Some(Self { threads, children: children.collect() })
    }

    pub fn holds(&self) -> bool {
        self.threads.metadata().is_ok_and(|folder| folder.nlink() == 3)
            && self.children.iter().all(|(list, before)| children_in(list) == *before)
    }
}

fn children_in(list: &File) -> Children {
    let mut text = [0; size_of::<Children>()];
    let _ = list.read_at(&mut text, 0);
    text
}
