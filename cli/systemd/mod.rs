//! Running the agent and the coordinator under systemd.

pub mod daemon;
