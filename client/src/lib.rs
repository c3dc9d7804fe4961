//! Submits jobs, follows them and delivers their outputs. It prints nothing and knows no flag.
//!
//! This crate is internal to `cluster` and may change in any release.
