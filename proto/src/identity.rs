//! Who is at the other end of a connection.

use std::{fmt, str::FromStr};

use crate::pb;

/// The longest common name that X.509 allows.
pub const NAME_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Coordinator,
    Agent,
    User,
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Coordinator => "coordinator",
            Self::Agent => "agent",
            Self::User => "user",
            Self::Admin => "admin",
        }
    }

    /// The role that a message names, if it is one that a member can have.
    pub fn from_wire(role: i32) -> Option<Self> {
        match pb::Role::try_from(role).ok()? {
            pb::Role::Unspecified => None,
            pb::Role::Agent => Some(Self::Agent),
            pb::Role::User => Some(Self::User),
            pb::Role::Admin => Some(Self::Admin),
        }
    }

    pub fn to_wire(self) -> i32 {
        i32::from(match self {
            Self::Coordinator => pb::Role::Unspecified,
            Self::Agent => pb::Role::Agent,
            Self::User => pb::Role::User,
            Self::Admin => pb::Role::Admin,
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Coordinator, Self::Agent, Self::User, Self::Admin]
            .into_iter()
            .find(|role| role.as_str() == text)
            .ok_or_else(|| format!("{text:?} is not a role"))
    }
}

/// Accepts only names that are safe in a path, a log line and a command line.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_valid = text.len() <= NAME_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(fits_a_name);
    is_valid.then(|| text.to_owned()).ok_or_else(|| {
        format!(
            "a name has up to {NAME_BYTES} ASCII letters, digits and `._@-`, \
             and starts with a letter or digit"
        )
    })
}

/// The nearest valid name to one that the system chose, such as a host's.
pub fn name_from(text: &str) -> String {
    let start = text.trim_start_matches(|first: char| !first.is_ascii_alphanumeric());
    if start.is_empty() {
        return "unnamed".to_owned();
    }
    start.chars().map(|c| if fits_a_name(c) { c } else { '-' }).take(NAME_BYTES).collect()
}

fn fits_a_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._@-".contains(character)
}

/// The authenticated peer of a call. The server puts one in each authorised request's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The owner of the local cluster's socket, who has every role.
    Local,
    /// The holder of a certificate.
    Member { name: String, role: Role },
}

impl Caller {
    pub fn name(&self) -> &str {
        match self {
            Self::Local => "local",
            Self::Member { name, .. } => name,
        }
    }

    pub fn is_admin(&self) -> bool {
        matches!(self, Self::Local | Self::Member { role: Role::Admin, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_are_unsafe_in_a_path_or_a_log_are_refused_or_mended() {
        for text in ["", "..", "../x", "a/b", "-n", "a b", "a\nb", "näme", &"x".repeat(65)] {
            assert!(parse_name(text).is_err(), "{text:?}");
            assert!(parse_name(&name_from(text)).is_ok(), "{text:?}");
        }
        assert_eq!(name_from("ada@gpu-2.lab"), "ada@gpu-2.lab");
    }
}
