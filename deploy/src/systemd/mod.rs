//! Running the agent, the coordinator and the scaler under systemd.

mod launch;
mod linger;
mod manager;
mod passwords;
mod restore;
mod saved_arguments;
mod setup;
pub mod system;
mod unit;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::{
    linger::{is_lingering, user_name},
    manager::{Activity, Manager, State, UnitSource, is_booted},
    passwords::{PasswordFile, password_variables},
    setup::{Enrolment, Owner, Setup},
    unit::Unit,
};

/// The `STATUS` that an agent gives systemd once its coordinator has accepted it.
pub const ACCEPTED_STATUS: &str = "accepted";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Agent,
    Coordinator,
    /// Only ever a user's unit, since it acts with that user's `sbatch` or `kubectl`.
    Scale,
}

impl Service {
    /// Its name in the journal and under `/var/lib`.
    pub fn identifier(self) -> String {
        format!("cluster-{self}")
    }

    pub fn unit_name(self) -> String {
        format!("cluster-{self}.service")
    }
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Agent => "agent",
            Self::Coordinator => "coordinator",
            Self::Scale => "scale",
        })
    }
}

/// Which of systemd's managers runs a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    System,
    User,
}

impl Scope {
    /// Only root can make system units.
    pub fn of_caller() -> Self {
        if rustix::process::geteuid().is_root() { Self::System } else { Self::User }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::System => "system",
            Self::User => "user",
        })
    }
}
