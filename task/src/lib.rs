//! What a task means: its commands, where its files go, and whether it has been done.
//!
//! This crate is internal to `cluster` and may change in any release.

pub mod key;
pub mod layout;
pub mod line;
pub mod template;
pub mod workflow;
