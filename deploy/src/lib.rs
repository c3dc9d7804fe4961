//! Getting onto machines, with a folder for each way. It prints nothing and knows no flag.
//!
//! This crate is internal to `cluster` and may change in any release.

mod error;
pub mod identity;
pub mod kubernetes;
mod program;
pub mod scale;
pub mod slurm;
pub mod ssh;
pub mod systemd;

pub use error::{Error, Result};
