//! The memory limits of this process's cgroup and of those above it, in either version.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use procfs::{
    ProcessCGroup,
    process::{MountInfo, Process},
};

/// Innermost first.
static FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let listed = Process::myself().and_then(|own| Ok((own.cgroups()?.0, own.mountinfo()?.0)));
    listed.ok().and_then(|(groups, mounts)| folders(&groups, &mounts)).unwrap_or_default()
});

#[derive(Debug, PartialEq)]
pub struct MemoryLimit {
    pub limit: u64,
    /// Without the page cache, which fills whatever is left.
    pub used: u64,
}

pub fn memory_limits(host_total: u64) -> impl Iterator<Item = MemoryLimit> {
    FOLDERS.iter().filter_map(move |folder| memory_limit(folder, host_total))
}

/// The cgroup that this process started in.
pub fn own_folder() -> Option<&'static Path> {
    FOLDERS.first().map(PathBuf::as_path)
}

fn folders(groups: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<Vec<PathBuf>> {
    let first_version = groups.iter().find(|group| group.controllers.iter().any(|c| c == "memory"));
    let group = first_version.or_else(|| groups.iter().find(|group| group.hierarchy == 0))?;
    let mut mounts = mounts.iter().filter(|mount| match first_version {
        Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key("memory"),
        None => mount.fs_type == "cgroup2",
    });
    // A container sees only its own part of the hierarchy.
    mounts.find_map(|mount| {
        let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
        Some(below.ancestors().map(|group| mount.mount_point.join(group)).collect())
    })
}

/// `None` if the group has no limit of its own, which version 1 writes as a huge one.
fn memory_limit(folder: &Path, host_total: u64) -> Option<MemoryLimit> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let limit = read("memory.max").or_else(|| read("memory.limit_in_bytes"))?;
    let limit = limit.trim().parse().ok().filter(|limit| *limit < host_total)?;
    let used = read("memory.stat").and_then(|stat| {
        let mut rows = stat.lines().filter_map(|line| line.split_once(' '));
        rows.find(|(name, _)| matches!(*name, "anon" | "total_rss"))?.1.parse().ok()
    });
    Some(MemoryLimit { limit, used: used.unwrap_or(0) })
}

#[cfg(test)]
mod tests {
    use procfs::{FromBufRead, ProcessCGroups};

    use super::*;

    #[test]
    fn the_groups_are_found_in_either_version_and_in_a_container() {
        let mounts = [
            "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw",
            "2 0 0:2 /docker/c /cg/memory rw - cgroup cgroup rw,memory",
        ];
        let mounts = mounts.map(|line| MountInfo::from_line(line).unwrap());
        let found = |groups: &str| {
            folders(&ProcessCGroups::from_buf_read(groups.as_bytes()).unwrap().0, &mounts).unwrap()
        };
        assert_eq!(found("0::/a\n"), ["/cg/unified/a", "/cg/unified"].map(PathBuf::from));
        assert_eq!(found("4:memory:/docker/c\n0::/a\n"), [PathBuf::from("/cg/memory")]);
    }

    #[test]
    fn the_page_cache_does_not_count_as_used() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("memory.max"), "max\n").unwrap();
        assert_eq!(memory_limit(folder.path(), 2000), None);
        fs::write(folder.path().join("memory.max"), "1000\n").unwrap();
        fs::write(folder.path().join("memory.stat"), "file 900\nanon 60\n").unwrap();
        assert_eq!(memory_limit(folder.path(), 2000), Some(MemoryLimit { limit: 1000, used: 60 }));
        assert_eq!(memory_limit(folder.path(), 500), None);
    }
}
