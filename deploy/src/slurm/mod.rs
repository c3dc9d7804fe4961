//! Getting onto a Slurm cluster's nodes, through the user's own `sbatch` and `srun`.

mod allocation;
mod provider;

use std::{env, process::Command};

pub use self::{
    allocation::{Allocation, Share},
    provider::Slurm,
};

/// With no header, and without the filters and formats that a user has set for their own eyes.
fn squeue(format: &str) -> Command {
    let mut command = Command::new("squeue");
    remove_variables(&mut command, &["SQUEUE_"]);
    command.args(["--noheader", "--all"]).arg(format!("--format={format}"));
    command
}

fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
}
