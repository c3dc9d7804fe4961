//! The `cluster` binary: the command line, the coordinator, the agent and its workers.

mod client;
mod commands;
mod error;
mod follow;
mod input;
mod listen;
mod local;
mod local_folder;
mod logging;
mod monitor;
mod render;
mod settings;
mod slurm;
mod systemd;
mod units;

use std::process::ExitCode;

fn main() -> ExitCode {
    // A worker stays small by touching neither the argument parser nor the async runtime.
    if std::env::args_os().nth(1).is_some_and(|word| word == cluster_node_agent::WORKER_ARGUMENT) {
        return cluster_node_agent::worker_main();
    }
    let exit = commands::run().unwrap_or_else(error::Error::report);
    if exit == error::Exit::Signal(libc::SIGINT) {
        follow::pass_on_ctrl_c();
    }
    exit.into()
}
