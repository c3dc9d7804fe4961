//! The second level: decides which stage runs next on one node, and runs it.
//!
//! This crate is internal to `cluster` and may change in any release. The stable interfaces are
//! the command line and the `.proto` files.

mod agent;
pub mod core;
mod driver;
pub mod host;
mod processes;
pub mod staging;
mod sys;
mod worker;

pub use self::{
    agent::{Agent, AgentError, Config, Departure},
    staging::PeerListen,
    worker::{WORKER_ARGUMENT, worker_main},
};
