//! Shows what the cluster does: `report`, `top` and `web`, all built on the public API.

#[cfg(test)]
mod fake_tasks;
mod lanes;
mod output;
mod overview;
mod pages;
pub mod queries;
pub mod report;
mod rows;
mod spans;
pub mod top;
pub mod trace;
mod units;
pub mod web;
