//! Shows what the cluster does: `report`, `top` and `web`, all built on the public API.

mod attempt;
mod lanes;
mod overview;
mod pages;
pub mod queries;
pub mod report;
mod rows;
#[cfg(test)]
mod samples;
pub mod top;
pub mod trace;
mod units;
pub mod web;
