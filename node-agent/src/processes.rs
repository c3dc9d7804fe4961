//! Reads the process tree from `/proc`. Nothing here is on the path of an ordinary task.

use procfs::process::{self, FDTarget, MMapPath, MemoryMap, Stat};
use rustix::process::{Pid, Signal};

/// A process as it was when it was listed. It keeps no descriptor, since there may be thousands.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    stat: Stat,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        Self::from_stat(process::Process::new(pid).ok()?.stat().ok()?)
    }

    fn from_stat(stat: Stat) -> Option<Self> {
        Some(Self { pid: Pid::from_raw(stat.pid)?, stat })
    }

    fn open(&self) -> Option<process::Process> {
        process::Process::new(self.stat.pid).ok()
    }

    pub fn name(&self) -> &str {
        &self.stat.comm
    }

    pub fn parent(&self) -> Option<Pid> {
        Pid::from_raw(self.stat.ppid)
    }

    pub fn group(&self) -> i32 {
        self.stat.pgrp
    }

    /// Whether it, or a process before it, has left this one's session, as a daemon does.
    pub fn is_in_another_session(&self) -> bool {
        let own = process::Process::myself().and_then(|own| own.stat());
        own.is_ok_and(|own| own.session != self.stat.session)
    }

    pub fn cpu_ticks(&self) -> u64 {
        self.stat.utime + self.stat.stime
    }

    /// A process whose first thread alone has ended also shows as a zombie.
    pub fn has_ended(&self) -> bool {
        self.stat.state == 'Z' && self.stat.num_threads <= 1
    }

    /// Whether any of its threads runs, or waits for a disk.
    pub fn is_active(&self) -> bool {
        let is_active = |stat: &Stat| matches!(stat.state, 'R' | 'D');
        let in_any_thread = || {
            let threads = self.open().and_then(|process| process.tasks().ok());
            threads.into_iter().flatten().flatten().flat_map(|t| t.stat()).any(|t| is_active(&t))
        };
        is_active(&self.stat) || (self.stat.num_threads > 1 && in_any_thread())
    }

    /// `None` if it is closed, or may not be seen.
    pub fn stdin(&self) -> Option<FDTarget> {
        Some(self.open()?.fd_from_fd(0).ok()?.target)
    }

    /// Rootless podman starts one such process for a user, which all their containers rely on.
    pub fn keeps_podmans_namespaces(&self) -> bool {
        let variables = self.open().and_then(|process| process.environ().ok());
        variables.is_some_and(|all| all.contains_key(std::ffi::OsStr::new("_PODMAN_PAUSE")))
    }

    pub fn ignores(&self, signal: Signal) -> bool {
        self.stat.sigignore & (1 << (signal.as_raw() - 1)) != 0
    }

    /// Does nothing if the process has gone.
    pub fn signal(&self, signal: Signal) {
        let _ = rustix::process::kill_process(self.pid, signal);
    }

    /// Quick to know, but it counts mapped files, and shared pages in full.
    pub fn resident_bytes(&self) -> u64 {
        self.stat.rss * procfs::page_size()
    }

    /// Its share of the memory that the kernel cannot simply drop: not that of mapped files, and
    /// only a part of what it shares with others.
    pub fn own_memory_bytes(&self) -> u64 {
        self.open().and_then(|process| own_memory_bytes(&process)).unwrap_or(0)
    }
}

fn own_memory_bytes(process: &process::Process) -> Option<u64> {
    let field = |map: &MemoryMap, name: &str| map.extension.map.get(name).copied();
    // Linux has `Pss_File` since 5.3.
    let from_rollup = || {
        let all = process.smaps_rollup().ok()?.memory_map_rollup.into_iter().next()?;
        Some(field(&all, "Pss")?.saturating_sub(field(&all, "Pss_File")?))
    };
    let from_each_mapping = || {
        let own = |map: &MemoryMap| match maps_a_file(map) {
            true => field(map, "Pss").min(field(map, "Anonymous")),
            false => field(map, "Pss"),
        };
        process.smaps().ok()?.iter().map(own).sum()
    };
    // Only this can be read of a process that forbids tracing, or that has become another user.
    let from_totals = || {
        let pages = process.statm().ok()?;
        Some(pages.resident.saturating_sub(pages.shared) * procfs::page_size())
    };
    from_rollup().or_else(from_each_mapping).or_else(from_totals)
}

/// Shared memory is listed under a path too.
fn maps_a_file(map: &MemoryMap) -> bool {
    let MMapPath::Path(path) = &map.pathname else { return false };
    let path = path.to_string_lossy();
    !["/dev/shm/", "/dev/zero", "/memfd:"].iter().any(|memory| path.starts_with(memory))
}

/// It is 0 if the group's leader is outside this process's namespace, which `Pid` cannot hold.
pub fn own_group() -> Option<i32> {
    Some(process::Process::myself().ok()?.stat().ok()?.pgrp)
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

/// The memory that this process's descendants use, if that is more than `limit`.
pub fn memory_beyond(limit: u64) -> Option<u64> {
    let tree = descendants();
    if tree.iter().map(Process::resident_bytes).sum::<u64>() <= limit {
        return None;
    }
    let exact = tree.iter().map(Process::own_memory_bytes).sum();
    (exact > limit).then_some(exact)
}

enum Tree {
    /// The kernel lists each thread's children.
    Listed,
    /// It was built without those lists, so every process had to be read.
    Scanned(Vec<Process>),
}

impl Tree {
    fn open() -> Self {
        let listed = process::Process::myself().and_then(|own| own.task_main_thread()?.children());
        if listed.is_ok() { Self::Listed } else { Self::scan() }
    }

    fn scan() -> Self {
        let all = process::all_processes().into_iter().flatten().flatten();
        Self::Scanned(all.filter_map(|process| Process::from_stat(process.stat().ok()?)).collect())
    }

    fn children_of(&self, parent: Pid) -> Vec<Process> {
        if let Self::Scanned(all) = self {
            return all
                .iter()
                .filter(|process| process.parent() == Some(parent))
                .cloned()
                .collect();
        }
        let threads = process::Process::new(parent.as_raw_pid()).and_then(|parent| parent.tasks());
        let lists = threads.into_iter().flatten().flatten().flat_map(|thread| thread.children());
        lists.flatten().filter_map(|pid| Process::read(pid as i32)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_child_is_found_with_and_without_the_kernels_lists() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        for tree in [Tree::open(), Tree::scan()] {
            let children = tree.children_of(rustix::process::getpid());
            assert!(children.iter().any(|found| found.pid == Pid::from_child(&child)));
        }
        child.wait().unwrap();
    }

    /// What a process uses in KiB, if its folder has only these files.
    fn measured(files: &[(&str, &str)]) -> u64 {
        let proc = tempfile::tempdir().unwrap();
        let root = proc.path().join("7");
        fs::create_dir(&root).unwrap();
        files.iter().for_each(|(name, text)| fs::write(root.join(name), text).unwrap());
        own_memory_bytes(&process::Process::new_with_root(root).unwrap()).unwrap() >> 10
    }

    #[test]
    fn mapped_files_never_count_whatever_the_kernel_tells() {
        let old_rollup = "1000-9000 ---p 00000000 00:00 0    [rollup]\nPss: 9130 kB\n";
        let rollup = format!("{old_rollup}Pss_File: 8996 kB\n");
        let smaps = "1000-2000 rw-p 00000000 08:01 5    /data/genome\n\
                     Pss: 9000 kB\nAnonymous: 4 kB\n\
                     2000-3000 rw-p 00000000 00:00 0    [heap]\n\
                     Pss: 100 kB\nAnonymous: 200 kB\n\
                     3000-4000 rw-s 00000000 00:05 6    /dev/shm/queue\n\
                     Pss: 30 kB\nAnonymous: 0 kB\n";
        assert_eq!(measured(&[("smaps_rollup", &rollup)]), 134);
        assert_eq!(measured(&[("smaps_rollup", old_rollup), ("smaps", smaps)]), 134);
        assert_eq!(measured(&[("smaps", smaps)]), 134);
        assert_eq!(measured(&[("statm", "900 510 500 1 0 9 0")]), procfs::page_size() * 10 / 1024);
    }
}
