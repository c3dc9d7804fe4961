//! What a task means: its commands, and where its files go.
//!
//! This crate is internal to `cluster` and may change in any release.

pub mod layout;
pub mod template;
