//! The cgroup that was delegated to the agent, if any, and its workers' cgroups within it.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use rustix::process::{Pid, geteuid};

use crate::sys;

/// A cgroup whose children have limits may hold no process itself, so the agent moves here.
const AGENT: &str = "agent";
const WORKER: &str = "worker-";

static DELEGATED: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = super::cgroup::own_folder().filter(|folder| is_ours(folder))?;
    let taken = take(folder).inspect_err(|error| {
        tracing::warn!("cannot use the delegated cgroup {}: {error}", folder.display());
    });
    taken.ok().inspect(|()| tracing::info!("tasks run in cgroups under {}", folder.display()))?;
    Some(folder.to_owned())
});

/// The first call takes it over, and must come before the agent has any child.
pub fn delegated_cgroup() -> Option<&'static Path> {
    DELEGATED.as_deref()
}

/// Being able to write proves nothing: root can anywhere, and a user in all of their session.
fn is_ours(folder: &Path) -> bool {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let owner = |path: &Path| fs::metadata(path).ok().map(|folder| folder.uid());
    let is_marked = ["user.delegate", "trusted.delegate"].into_iter().any(|name| {
        let mut value = [0];
        rustix::fs::getxattr(folder, name, &mut value[..]).is_ok() && value == *b"1"
    });
    let user = Some(geteuid().as_raw());
    let was_handed_over = !geteuid().is_root() && folder.parent().and_then(owner) != user;
    owner(folder) == user
        && (is_marked || was_handed_over)
        && read("cgroup.procs").trim() == std::process::id().to_string()
        && read("cgroup.controllers").split_whitespace().any(|name| name == "memory")
        && folder.join("cgroup.kill").exists()
        && sys::can_spawn_into_cgroups()
}

fn take(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.join(AGENT))?;
    fs::write(folder.join(AGENT).join("cgroup.procs"), "0")?;
    fs::write(folder.join("cgroup.subtree_control"), "+memory")?;
    remove_workers(folder, |_| false);
    Ok(())
}

/// For the `number`th cgroup of the worker that calls it.
pub fn name_of_own_cgroup(number: u64) -> String {
    format!("{WORKER}{}-{number}", std::process::id())
}

/// Kills all in the cgroups of dead workers, and says whether any of those is still there.
pub fn sweep_cgroups(is_live_worker: impl Fn(Pid) -> bool) -> bool {
    delegated_cgroup().is_some_and(|folder| remove_workers(folder, is_live_worker))
}

fn remove_workers(folder: &Path, is_live: impl Fn(Pid) -> bool) -> bool {
    let worker = |path: &Path| {
        let (pid, _) = path.file_name()?.to_str()?.strip_prefix(WORKER)?.split_once('-')?;
        Pid::from_raw(pid.parse().ok()?)
    };
    let dead = children(folder).filter(|path| worker(path).is_some_and(|pid| !is_live(pid)));
    dead.filter(|path| remove_cgroup(path).is_err()).count() > 0
}

/// Kills all in it, and fails while any of that has yet to die.
pub fn remove_cgroup(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("cgroup.kill"), "1")?;
    children(folder).try_for_each(|child| remove_cgroup(&child))?;
    fs::remove_dir(folder)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path())
}
