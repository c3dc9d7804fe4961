//! Reads the process tree from `/proc`. Nothing here is on the path of an ordinary task.

use std::{fs, path::Path};

use rustix::process::{Pid, Signal};

/// A process as `/proc/PID/stat` showed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub group: i32,
    /// Running, or waiting for a disk.
    pub active: bool,
    pub resident_pages: u64,
    parent: i32,
}

impl Process {
    fn read(pid: &str) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(stat: &[u8]) -> Option<Self> {
        let stat = String::from_utf8_lossy(stat);
        // The name between the brackets may hold anything, brackets and spaces included.
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        Some(Self {
            pid: Pid::from_raw(stat.split_once(' ')?.0.parse().ok()?)?,
            active: matches!(*fields.first()?, "R" | "D"),
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            resident_pages: fields.get(21)?.parse().ok()?,
        })
    }

    /// Does nothing if the process has gone.
    pub fn signal(&self, signal: Signal) {
        let _ = rustix::process::kill_process(self.pid, signal);
    }

    /// Its share of the memory that the kernel cannot simply drop: not that of mapped files, and
    /// only a part of what it shares with others.
    pub fn own_memory_bytes(&self) -> Option<u64> {
        let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid)).ok()?;
        let kibibytes = |name: &str| -> Option<u64> {
            let line = rollup.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_ascii_whitespace().next()?.parse().ok()
        };
        Some(1024 * kibibytes("Pss:")?.saturating_sub(kibibytes("Pss_File:").unwrap_or(0)))
    }
}

/// It is 0 if the group's leader is outside this process's namespace, which `Pid` cannot hold.
pub fn own_group() -> Option<i32> {
    Process::read("self").map(|own| own.group)
}

/// The children of this process.
pub fn children() -> Vec<Process> {
    Tree::open().children_of(rustix::process::getpid())
}

/// All descendants of this process, parents first.
pub fn descendants() -> Vec<Process> {
    let tree = Tree::open();
    let mut found = tree.children_of(rustix::process::getpid());
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(tree.children_of(parent.pid));
        next += 1;
    }
    found
}

enum Tree {
    /// The kernel lists each thread's children.
    Listed,
    /// It was built without those lists, so every process had to be read.
    Scanned(Vec<Process>),
}

impl Tree {
    fn open() -> Self {
        if Path::new("/proc/thread-self/children").exists() { Self::Listed } else { Self::scan() }
    }

    fn scan() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let pids = names.filter(|name| name.bytes().all(|byte| byte.is_ascii_digit()));
        Self::Scanned(pids.filter_map(|pid| Process::read(&pid)).collect())
    }

    fn children_of(&self, parent: Pid) -> Vec<Process> {
        if let Self::Scanned(all) = self {
            let is_child = |process: &&Process| process.parent == parent.as_raw_pid();
            return all.iter().filter(is_child).copied().collect();
        }
        let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        lists.split_ascii_whitespace().filter_map(Process::read).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_name_cannot_pose_as_other_fields() {
        let stat = b"42 (a) R 1 \xff) S 7 8 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 5 1000 33 0";
        let process = Process::parse(stat).unwrap();
        assert_eq!((process.pid.as_raw_pid(), process.parent, process.group), (42, 7, 8));
        assert_eq!((process.active, process.resident_pages), (false, 33));
    }

    #[test]
    fn a_child_is_found_with_and_without_the_kernels_lists() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        for tree in [Tree::open(), Tree::scan()] {
            let children = tree.children_of(rustix::process::getpid());
            assert!(children.iter().any(|found| found.pid == Pid::from_child(&child)));
        }
        child.wait().unwrap();
    }
}
