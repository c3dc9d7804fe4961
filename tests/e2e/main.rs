//! End-to-end tests, which drive the real binary.

mod buckets;
mod client;
mod files;
mod harness;
mod histories;
mod input;
mod monitor;
mod node;
mod operations;
mod released;
#[allow(dead_code, reason = "the benchmark uses the rest")]
#[path = "../bench/remote.rs"]
mod remote;
#[path = "../rig/mod.rs"]
pub mod rig;
mod run;
mod security;
mod store;
mod stores;
mod takeover;
mod transfer;
mod workflows;
