//! Lingering, without which a user's units end when that user logs out.

use std::{
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use super::{Manager, Scope};
use crate::{Error, Result, program};

/// How long logind may take to start the manager of a user who was not logged in.
const MANAGER_START: Duration = Duration::from_secs(20);

pub fn is_lingering() -> bool {
    Path::new("/var/lib/systemd/linger").join(user_name()).exists()
}

impl Manager {
    /// Makes sure that the manager runs, and if possible that it outlasts the user's logins.
    pub fn keep_alive(self) -> Result<()> {
        if self.scope == Scope::User {
            start_lingering(self);
        }
        if self.is_reachable() { Ok(()) } else { Err(Error::NoUserManager(self.service)) }
    }
}

/// Most systems let users ask for it themselves. Where they may not, it stays off.
fn start_lingering(manager: Manager) {
    let enable = ["--no-ask-password", "enable-linger", &user_name()];
    if !is_lingering() && program::run(Command::new("loginctl").args(enable)).is_err() {
        return;
    }
    let deadline = Instant::now() + MANAGER_START;
    while !manager.is_reachable() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(50));
    }
}

pub fn user_name() -> String {
    match program::run(Command::new("id").arg("-un")) {
        Ok(name) => name.trim().to_owned(),
        Err(_) => rustix::process::geteuid().as_raw().to_string(),
    }
}
