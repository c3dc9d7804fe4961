//! Starts, stops, installs and removes a unit.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use super::{Activity, Manager, Scope, Service, Unit, UnitSource};
use crate::{
    error::{Context, Error, Result},
    program,
};

/// How long the journal may take to store what a failed service said last.
const JOURNAL_DELAY: Duration = Duration::from_secs(2);
/// An agent is ready before it has connected. A coordinator that refuses it does so within this.
const REFUSAL_DELAY: Duration = Duration::from_secs(2);
/// In 239, `systemd-run` garbles `RestartPreventExitStatus` and then refuses its own message.
const OLDEST_SYSTEMD_RUN: u32 = 245;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Manager {
    /// Runs `unit` until it is stopped or the host restarts. Returns once it is ready.
    pub fn start_transient(self, unit: &Unit) -> Result<()> {
        let version = self.version()?;
        self.replace(unit, || {
            // systemd-run refuses a name that a package's unit file has.
            if version >= OLDEST_SYSTEMD_RUN && self.state()?.source == UnitSource::Absent {
                let arguments = unit.systemd_run_arguments(version);
                return self.until_ready(|| program::run(self.tool("systemd-run").args(arguments)));
            }
            self.write_unit(&self.runtime_path(), &unit.file_text(version))?;
            self.start_installed()
        })
    }

    pub fn start_installed(self) -> Result<()> {
        self.until_ready(|| self.systemctl(&["start"]))
    }

    /// Replaces whatever runs by `unit`, now and at every boot.
    ///
    /// Other hosts may share the installed file, so it changes only once `unit` has started here.
    pub fn install(self, unit: &Unit) -> Result<()> {
        let text = unit.file_text(self.version()?);
        self.replace(unit, || {
            self.write_unit(&self.trial_path(), &text)?;
            self.start_installed()?;
            self.write_unit(&self.installed_path()?, &text)?;
            self.remove_unit(&self.trial_path())
        })?;
        // Only a system unit can have a link to a package's file. A user's link may be shared.
        self.systemctl(&[if self.scope == Scope::System { "reenable" } else { "enable" }]).map(drop)
    }

    pub fn stop(self) -> Result<()> {
        if self.state()?.activity != Activity::Stopped {
            self.systemctl(&["stop"])?;
        }
        if self.state()?.activity == Activity::Failed {
            self.systemctl(&["reset-failed"])?;
        }
        self.remove_unit(&self.trial_path())?;
        self.remove_unit(&self.runtime_path())
    }

    pub fn uninstall(self) -> Result<()> {
        self.stop()?;
        if self.state()?.source != UnitSource::Absent {
            self.systemctl(&["disable"])?;
        }
        self.remove_unit(&self.installed_path()?)
    }

    /// `start` returns when the service has said that it is ready, or has died.
    fn until_ready(self, start: impl FnOnce() -> Result<String>) -> Result<()> {
        let began = jiff::Timestamp::now();
        let Err(refusal) = start().and_then(|_| self.await_acceptance()) else {
            return Ok(());
        };
        // Left alone, it would fail again every second.
        self.stop()?;
        let deadline = Instant::now() + JOURNAL_DELAY;
        while self.journal_down_to("err", Some(began)).is_empty() && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
        let journal = self.journal(Some(began));
        Err(Error::NotStarted { manager: self, cause: Box::new(refusal), journal })
    }

    /// An agent that cannot reach its coordinator passes, since it will go on trying.
    fn await_acceptance(self) -> Result<()> {
        let deadline = Instant::now() + REFUSAL_DELAY;
        while self.service == Service::Agent && Instant::now() < deadline {
            match self.state()? {
                state if !state.is_running() => return Err(Error::ExitedAtOnce),
                state if state.is_accepted => break,
                _ => thread::sleep(POLL_INTERVAL),
            }
        }
        Ok(())
    }

    /// By a rename, since a manager that finds the file empty takes the unit for masked.
    pub(super) fn write_unit(self, path: &Path, text: &str) -> Result<()> {
        let write = || {
            if fs::read_to_string(path).is_ok_and(|old| old == text) {
                return Ok(());
            }
            let dir = path.parent().unwrap_or(path);
            fs::create_dir_all(dir)?;
            let mut fresh = tempfile::NamedTempFile::new_in(dir)?;
            fresh.write_all(text.as_bytes())?;
            fresh.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            fresh.as_file().sync_all()?;
            fresh.persist(path)?;
            io::Result::Ok(())
        };
        write().cannot(format!("write {}", path.display()))?;
        self.reload()
    }

    pub(super) fn remove_unit(self, path: &Path) -> Result<()> {
        match fs::remove_file(path) {
            Ok(()) if self.is_reachable() => self.reload(),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).cannot(format!("remove {}", path.display()))
            }
            _ => Ok(()),
        }
    }

    fn reload(self) -> Result<()> {
        program::run(self.tool("systemctl").arg("daemon-reload")).map(drop)
    }
}
