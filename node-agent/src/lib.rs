//! The second level: decides which stage runs next on one node, and runs it.
//!
//! This crate is internal to `cluster` and may change in any release. The stable interfaces are
//! the command line and the `.proto` files.

pub mod staging;

/// The first argument that makes the `cluster` binary a worker.
pub const WORKER_ARGUMENT: &str = "__worker";

pub fn worker_main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
