//! What the two ends of a deploy say to each other, in this order, as a line of JSON each.
//!
//! The far end is a copy of this very program, so the format needs no versions. Each line
//! from it is a `Result` of the message or a [`Failure`]. Its last holds notices for the user.

use serde::{Deserialize, Serialize};

use crate::systemd::Scope;

/// Starts each line from the host, whose login scripts may print lines of their own.
pub const MARK: &str = "cluster-deploy:";

/// To the host.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub token: String,
    pub arguments: Vec<String>,
    pub install: bool,
}

/// From the host, once it is enrolled. It has not yet touched an agent that it runs.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    pub change: Change,
    pub node: String,
    /// The node that a running agent is, which differs from `node` after a new `--name`.
    pub running_node: Option<String>,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Start,
    Upgrade,
    None,
}

/// To the host, which then makes the change.
#[derive(Serialize, Deserialize)]
pub struct Proceed;

/// From the host, in words for the user.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub hint: Option<String>,
}
