//! The checks that need no coordinator: settings, disk and systemd.

use std::path::{Path, PathBuf};

use cluster_client::Home;
use cluster_deploy::systemd::{self, Activity, Manager, Scope, Service, system};
use cluster_node_agent::staging::folder_apart;
use rustix::{fs::Access, io::Errno};

use super::Findings;
use crate::{
    commands::service::{activity_name, journal_command, linger_remedy},
    render,
    settings::{AgentFlags, CoordinatorFlags, config_path},
};

/// Below this, a store or a task's output is about to fail.
const FULL_BYTES: u64 = 64 << 20;
const LOW_BYTES: u64 = 1 << 30;
pub const FREE_STORE: &str =
    "free some space; `cluster remove JOB` deletes a job's records and data";
const FREE_NODE: &str = "free some space; an agent's --cache-limit bounds its cache, and what \
                         --keep-failed left goes when its job is removed";

pub fn examine(home: &Home, findings: &mut Findings) {
    settings(home, findings);
    let mut work_dirs = work_folders(home);
    for service in [Service::Coordinator, Service::Agent] {
        // Only root can see into these.
        if let Ok(theirs) = Home::at(&system::home_path(service))
            && theirs.root() != home.root()
            && config_path(&theirs).exists()
        {
            settings(&theirs, findings);
            work_dirs.extend(work_folders(&theirs));
        }
    }
    let has_store = home.coordinator_dir().exists() || home.local_dir().exists();
    disk(home.root(), if has_store { FREE_STORE } else { FREE_NODE }, "CLUSTER_HOME", findings);
    let set = AgentFlags::default().resolve(home).ok().and_then(|settings| settings.work_dir);
    let unused = set.filter(|set| !work_dirs.iter().any(|folder| folder.parent() == Some(set)));
    for dir in work_dirs.iter().chain(&unused) {
        disk(dir, FREE_NODE, "--work-dir", findings);
    }
    if !systemd::is_booted() {
        return findings.ok("systemd", "not running here, so agents need `cluster agent`");
    }
    let checked = findings.0.len();
    for service in [Service::Coordinator, Service::Agent] {
        for scope in [Scope::System, Scope::User] {
            unit(Manager { service, scope }, findings);
        }
    }
    if findings.0.len() == checked {
        findings.ok("systemd", "running, with no agent or coordinator");
    }
}

fn settings(home: &Home, findings: &mut Findings) {
    let path = config_path(home);
    let coordinator = CoordinatorFlags::default().resolve(home);
    match coordinator.and_then(|_| AgentFlags::default().resolve(home)) {
        Err(error) => findings.error("settings", error, "correct or remove that setting"),
        Ok(_) if path.exists() => findings.ok("settings", format!("{} is valid", path.display())),
        Ok(_) => {}
    }
}

/// A flag is in no file, so the agents themselves must say where they work.
fn work_folders(home: &Home) -> Vec<PathBuf> {
    let dirs = home.enrolled_agents().into_iter().map(|name| home.agents_dir().join(name));
    dirs.filter_map(|dir| folder_apart(&dir.join("work"))).collect()
}

/// `setting` is what names `dir`.
fn disk(dir: &Path, remedy: &str, setting: &str, findings: &mut Findings) {
    // It is made when it is first needed.
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
    let writable = match existing.is_dir() {
        true => rustix::fs::access(existing, Access::WRITE_OK),
        false => Err(Errno::NOTDIR),
    };
    match writable.and_then(|()| rustix::fs::statvfs(existing)) {
        Ok(disk) => {
            free_space(&dir.to_string_lossy(), disk.f_bavail * disk.f_frsize, remedy, findings)
        }
        Err(error) => findings.fault(
            "disk",
            format!("cannot write to {}: {error}", existing.display()),
            format!("mend its owner and mode, or set {setting} to a folder that you can write to"),
        ),
    }
}

pub fn free_space(place: &str, bytes: u64, remedy: &str, findings: &mut Findings) {
    let detail = format!("{} free for {place}", render::size(bytes));
    match bytes {
        ..FULL_BYTES => findings.fault("disk", detail, remedy),
        FULL_BYTES..LOW_BYTES => findings.warning("disk", detail, remedy),
        LOW_BYTES.. => findings.ok("disk", detail),
    }
}

fn unit(manager: Manager, findings: &mut Findings) {
    let Manager { service, scope } = manager;
    let state = match manager.state() {
        Ok(state) => state,
        Err(error) => {
            let remedy = "for other users than root, systemd needs D-Bus";
            return findings.warning("systemd", error, remedy);
        }
    };
    let detail = format!("the {service}'s {scope} unit is {}", activity_name(state.activity));
    let log = journal_command(manager);
    match state.activity {
        Activity::Stopped if !state.starts_at_boot => {}
        Activity::Stopped => {
            findings.warning("systemd", detail, format!("cluster service start {service}"))
        }
        Activity::Failed | Activity::Restarting => {
            findings.fault("systemd", detail, format!("`{log}` shows why"))
        }
        _ if scope == Scope::User && !systemd::is_lingering() => {
            let detail = format!("{detail}, but will stop when you log out");
            findings.warning("systemd", detail, linger_remedy());
        }
        _ if state.starts_at_boot => {
            findings.ok("systemd", format!("{detail}, and starts at boot"))
        }
        _ => findings.ok("systemd", format!("{detail}, until the next boot")),
    }
}
