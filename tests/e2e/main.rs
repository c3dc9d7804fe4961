//! End-to-end tests, which drive the real binary.

mod agent;
mod client;
mod files;
mod harness;
mod input;
mod monitor;
mod operations;
mod security;
