//! Shows what the cluster does: `report`, `top` and `web`, all built on the public API.

#[cfg(test)]
mod fake_tasks;
pub mod history;
mod lanes;
mod node_order;
mod output;
mod overview;
mod pages;
pub mod queries;
mod rates;
pub mod report;
pub mod rows;
mod spans;
mod steps;
pub mod top;
pub mod trace;
mod units;
pub mod web;
