//! The cgroup in which a worker starts its stages, where the agent was delegated one.
//!
//! The worker itself stays outside, so it outlives a kill. One cgroup serves stage after stage, and
//! a short stage with no limit costs no call here.

use std::{
    fs::{self, File},
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::{Path, PathBuf},
};

use cluster_proto::pb::{self, Cause};

use crate::host::{name_of_own_cgroup, remove_cgroup};

/// Files that earlier stages left in memory count against a limit, so more means a new cgroup.
const MOST_LEFT_BYTES: u64 = 1 << 20;

pub struct Cgroup {
    folder: PathBuf,
    number: u64,
    events: File,
    statistics: File,
    /// 0 for none.
    limit: u64,
    /// No further stage may start in it. Some kernels kill whatever starts in a cgroup that was
    /// once killed, and podman makes it a parent, which can hold no process.
    pub is_spent: bool,
}

impl Cgroup {
    /// Readies `last`, or one in its place, for a stage. It gives a new one's folder, opened.
    pub fn prepare(
        last: &mut Option<Self>,
        parent: &Path,
        limit: u64,
    ) -> io::Result<Option<OwnedFd>> {
        let is_fit = |it: &Self| !it.is_spent && (limit == 0 || it.is_clean());
        if let Some(cgroup) = last.as_mut().filter(|it| is_fit(it)) {
            return cgroup.set_limit(limit).map(|()| None);
        }
        let number = last.as_mut().map_or(0, |old| {
            (old.is_spent, old.number) = (true, old.number + 1);
            // If it is busy, the agent removes it once this worker has gone.
            let _ = remove_cgroup(&old.folder);
            old.number
        });
        let folder = parent.join(name_of_own_cgroup(number));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("memory.oom.group"), "1")?;
        let (events, statistics) =
            (File::open(folder.join("memory.events"))?, File::open(folder.join("memory.stat"))?);
        let opened = File::open(&folder)?;
        let mut new = Self { folder, number, events, statistics, limit: 0, is_spent: false };
        new.set_limit(limit)?;
        *last = Some(new);
        Ok(Some(opened.into()))
    }

    /// Whether nothing that came before would be held against a stage. A kill can be left over
    /// from a resident that was between items, or from the whole host's running out.
    fn is_clean(&self) -> bool {
        count(&self.statistics, "shmem") <= MOST_LEFT_BYTES && count(&self.events, "oom_kill") == 0
    }

    fn set_limit(&mut self, limit: u64) -> io::Result<()> {
        if limit == self.limit {
            return Ok(());
        }
        let (memory, swap) =
            if limit == 0 { ("max".into(), "max") } else { (limit.to_string(), "0") };
        fs::write(self.folder.join("memory.max"), memory)?;
        self.limit = limit;
        // A kernel that keeps no account of swap has no such file.
        let swap_limit = self.folder.join("memory.swap.max");
        if swap_limit.exists() { fs::write(swap_limit, swap) } else { Ok(()) }
    }

    /// What the stage uses now, without the page cache, which `memory.peak` would count.
    pub fn used_bytes(&self) -> u64 {
        // With no limit, what is shared may be that of earlier stages.
        let shared = if self.limit > 0 { count(&self.statistics, "shmem") } else { 0 };
        count(&self.statistics, "anon") + shared
    }

    /// If the kernel has killed the stage at its limit: the outcome, and that limit.
    pub fn overrun(&mut self) -> Option<(pb::Outcome, u64)> {
        if self.limit == 0 || count(&self.events, "oom_kill") == 0 {
            return None;
        }
        self.is_spent = true;
        let detail = format!("it needed more than the {} MiB that --mem allows", self.limit >> 20);
        let outcome = pb::Outcome::new(Cause::OutOfMemory, detail);
        // Otherwise it was the whole host that ran out.
        (count(&self.events, "oom") > 0)
            .then_some((pb::Outcome { signal: Some(libc::SIGKILL), ..outcome }, self.limit))
    }

    /// Kills all in it at once, even what forks meanwhile or has become another user.
    pub fn kill(&mut self) {
        self.is_spent = true;
        // The process tree is killed as well.
        let _ = fs::write(self.folder.join("cgroup.kill"), "1");
    }
}

/// One row of a file of `NAME NUMBER` rows. Those that are asked for come early.
fn count(file: &File, name: &str) -> u64 {
    let mut text = [0; 1024];
    let length = file.read_at(&mut text, 0).unwrap_or(0);
    let mut rows = str::from_utf8(&text[..length]).unwrap_or_default().lines();
    rows.find_map(|row| row.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_between_two_stages_is_not_held_against_the_second() {
        let parent = tempfile::tempdir().unwrap();
        let folders = [0, 1].map(|number| parent.path().join(name_of_own_cgroup(number)));
        for folder in &folders {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join("memory.events"), "oom 0\noom_kill 0\n").unwrap();
            fs::write(folder.join("memory.stat"), "shmem 0\n").unwrap();
        }
        let mut cgroup = None;
        let mut is_new = || Cgroup::prepare(&mut cgroup, parent.path(), 1 << 25).unwrap().is_some();
        assert_eq!([is_new(), is_new()], [true, false]);
        fs::write(folders[0].join("memory.events"), "oom 1\noom_kill 1\n").unwrap();
        assert!(is_new());
        assert!(cgroup.unwrap().overrun().is_none());
    }
}
