//! Asks systemd about a unit, and reads its journal.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use cluster_client::{Home, home::host_name};

use super::{ACCEPTED_STATUS, Scope, Service, system, unit};
use crate::{Error, Result, program};

pub fn is_booted() -> bool {
    sd_notify::booted().unwrap_or(false)
}

/// Where a unit's definition comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitSource {
    Absent,
    /// Made by `service start`, and gone once stopped.
    Transient,
    /// Made by `service install`, or by an administrator in the same place.
    Installed,
    Packaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    Starting,
    Restarting,
    Stopping,
    Failed,
    Stopped,
}

#[derive(Debug)]
pub struct State {
    pub source: UnitSource,
    pub activity: Activity,
    pub starts_at_boot: bool,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub arguments: Vec<String>,
    /// The unit's `CLUSTER_HOME`.
    pub home: Option<PathBuf>,
    pub(super) is_accepted: bool,
    pub(super) is_masked: bool,
    pub(super) file_text: Option<String>,
}

impl State {
    pub fn is_running(&self) -> bool {
        self.activity == Activity::Running
    }
}

/// One service under one of systemd's managers.
#[derive(Clone, Copy, Debug)]
pub struct Manager {
    pub service: Service,
    pub scope: Scope,
}

impl Manager {
    /// Fails on a host without systemd.
    pub fn new(service: Service, scope: Scope) -> Result<Self> {
        if is_booted() { Ok(Self { service, scope }) } else { Err(Error::NoSystemd(service)) }
    }

    /// The same service under the other manager.
    pub fn counterpart(self) -> Self {
        Self { scope: if self.scope == Scope::User { Scope::System } else { Scope::User }, ..self }
    }

    /// The home that the service uses.
    pub fn home(self) -> Result<Home> {
        Ok(match self.scope {
            Scope::System => Home::at(&system::home_path(self.service))?,
            Scope::User => Home::locate()?,
        })
    }

    /// A user has no manager unless they are logged in or lingering.
    pub fn is_reachable(self) -> bool {
        self.scope == Scope::System || user_runtime_dir().join("systemd/private").exists()
    }

    pub fn state(self) -> Result<State> {
        let shown = if self.is_reachable() {
            let properties = "ActiveState,SubState,StatusText,FragmentPath,UnitFileState,MainPID,\
                              NRestarts,Environment";
            self.systemctl(&["show", "--property", properties])?
        } else {
            String::new()
        };
        let property = |name: &str| {
            let value = shown.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default()
        };
        let fragment = Path::new(property("FragmentPath"));
        let source = if fragment.as_os_str().is_empty() {
            UnitSource::Absent
        } else if property("UnitFileState") == "transient"
            || [self.runtime_path(), self.trial_path()].iter().any(|path| path == fragment)
        {
            UnitSource::Transient
        } else if fragment == self.installed_path()? {
            UnitSource::Installed
        } else {
            UnitSource::Packaged
        };
        let activity = match (property("ActiveState"), property("SubState")) {
            (_, "auto-restart") => Activity::Restarting,
            ("active" | "reloading", _) => Activity::Running,
            ("activating", _) => Activity::Starting,
            ("deactivating", _) => Activity::Stopping,
            ("failed", _) => Activity::Failed,
            _ => Activity::Stopped,
        };
        let file_text = fs::read_to_string(fragment).ok();
        let variables = shlex::split(property("Environment")).unwrap_or_default();
        let home = variables.iter().find_map(|pair| pair.strip_prefix("CLUSTER_HOME="));
        Ok(State {
            source,
            activity,
            starts_at_boot: property("UnitFileState") == "enabled",
            pid: property("MainPID").parse().ok().filter(|pid| *pid != 0),
            restarts: property("NRestarts").parse().unwrap_or(0),
            arguments: file_text.as_deref().and_then(unit::arguments_in).unwrap_or_default(),
            home: home.map(PathBuf::from),
            is_accepted: property("StatusText") == ACCEPTED_STATUS,
            is_masked: property("UnitFileState").starts_with("masked"),
            file_text,
        })
    }

    /// That of the tools or of the running manager, whichever is older.
    pub(super) fn version(self) -> Result<u32> {
        let ask = |arguments: &[&str]| -> Result<u32> {
            // Such as `systemd 252 (252.39-1)`, `Version=239-82.el8` or `Version=v243.4`.
            let text = program::run(self.tool("systemctl").args(arguments))?;
            let number = text.split(|c: char| !c.is_ascii_digit()).find_map(|run| run.parse().ok());
            Ok(number.unwrap_or(0))
        };
        Ok(ask(&["--version"])?.min(ask(&["show", "--property", "Version"])?))
    }

    /// The last lines that the service, or systemd about it, logged. Empty if we may not read them.
    pub fn journal(self, since: Option<jiff::Timestamp>) -> String {
        self.journal_down_to("debug", since)
    }

    pub(super) fn journal_down_to(self, priority: &str, since: Option<jiff::Timestamp>) -> String {
        let name = self.service.unit_name();
        let mut journalctl = Command::new("journalctl");
        journalctl.args(["--priority", priority]);
        journalctl.args(["--quiet", "--no-pager", "--output=cat", "--lines=10"]);
        if let Some(since) = since {
            journalctl.arg(format!(
                "--since=@{}.{:06}",
                since.as_second(),
                since.subsec_microsecond()
            ));
        }
        // The journal cannot always tell the unit of a process that has already exited.
        journalctl.arg(format!("SYSLOG_IDENTIFIER={}", self.service.identifier()));
        match self.scope {
            Scope::System => journalctl.args(["+", &format!("UNIT={name}")]),
            Scope::User => {
                let own = format!("_UID={}", rustix::process::geteuid().as_raw());
                journalctl.args([&own, "+", &format!("USER_UNIT={name}"), &own])
            }
        };
        program::run(&mut journalctl).unwrap_or_default().trim_end().to_owned()
    }

    pub(super) fn installed_path(self) -> Result<PathBuf> {
        let dir = match self.scope {
            Scope::System => PathBuf::from("/etc/systemd/system"),
            Scope::User => path_variable("XDG_CONFIG_HOME")
                .or_else(|| env::home_dir().map(|home| home.join(".config")))
                .ok_or(Error::NoUserHome)?
                .join("systemd/user"),
        };
        Ok(dir.join(self.service.unit_name()))
    }

    /// A unit file here hides a packaged one, until the next boot.
    pub(super) fn runtime_path(self) -> PathBuf {
        let dir = match self.scope {
            Scope::System => PathBuf::from("/run/systemd/system"),
            Scope::User => user_runtime_dir().join("systemd/user"),
        };
        dir.join(self.service.unit_name())
    }

    /// A unit file here hides even an installed one, on this host alone.
    pub(super) fn trial_path(self) -> PathBuf {
        let dir = match self.scope {
            Scope::System => PathBuf::from("/run/systemd/system.control"),
            Scope::User => user_runtime_dir().join("systemd/user.control"),
        };
        dir.join(self.service.unit_name())
    }

    /// The other hosts on which the installed unit file starts an agent, through a shared home.
    pub fn hosts_sharing_unit(self) -> Result<Vec<String>> {
        if (self.service, self.scope) != (Service::Agent, Scope::User) {
            return Ok(Vec::new());
        }
        let hosts = fs::read_dir(self.home()?.root().join("hosts")).into_iter().flatten().flatten();
        let mut names: Vec<_> = hosts
            .filter(|host| host.path().join("agents").is_dir())
            .map(|host| host.file_name().to_string_lossy().into_owned())
            .filter(|name| *name != host_name())
            .collect();
        names.sort();
        Ok(names)
    }

    /// Runs `systemctl ARGUMENTS UNIT`.
    pub(super) fn systemctl(self, arguments: &[&str]) -> Result<String> {
        program::run(self.tool("systemctl").args(arguments).arg(self.service.unit_name()))
    }

    pub(super) fn tool(self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.arg("--no-ask-password");
        if self.scope == Scope::User {
            // `su` and cron leave the variable unset, although the user's manager may be running.
            command.arg("--user").env("XDG_RUNTIME_DIR", user_runtime_dir());
        }
        command
    }
}

fn user_runtime_dir() -> PathBuf {
    path_variable("XDG_RUNTIME_DIR")
        .unwrap_or_else(|| format!("/run/user/{}", rustix::process::geteuid().as_raw()).into())
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
