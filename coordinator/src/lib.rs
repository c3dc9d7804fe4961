//! The first level: decides which node gets a task, and remembers it.
//!
//! This crate is internal to `cluster` and may change in any release. The stable interfaces are
//! the command line and the `.proto` files.

pub mod authority;
pub mod metrics;
pub mod server;
