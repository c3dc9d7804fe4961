//! Getting onto machines, with systemd and ssh.
//!
//! This crate is internal to `cluster` and may change in any release.
