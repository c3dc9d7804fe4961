//! Machines that are here for a while: agents that leave, Slurm allocations, and `scale`.

mod allocation;
mod kubernetes;
mod leaving;
mod scale;

use std::process::Command;

use serde_json::Value;

use crate::{harness::*, rig::slurm::Slurm};

/// A user on a host from which a provider can be reached.
struct Login<R> {
    // Dropped first, so that no job outlives the folder that it writes to.
    rig: R,
    enter: fn(&R, &Command) -> Command,
    sandbox: Sandbox,
}

impl Login<Slurm> {
    fn to_slurm() -> Self {
        Self { rig: Slurm::start().unwrap(), enter: Slurm::enter, sandbox: Sandbox::new() }
    }
}

impl<R> Login<R> {
    /// A script of one command runs under the id of the process that this gives.
    fn begin(&self, script: &str) -> Process {
        let mut bash = self.sandbox.program("bash");
        Process::spawn(&mut (self.enter)(&self.rig, bash.args(["-eo", "pipefail", "-c", script])))
    }

    #[track_caller]
    fn prints(&self, script: &str) -> String {
        ended(self.begin(script), 0).stdout
    }

    #[track_caller]
    fn listed(&self, line: &str) -> Vec<Value> {
        let lines = self.prints(&format!("cluster {line} --json"));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Makes the home an admin's, and gives its coordinator.
    fn start_fleet(&self) -> Process {
        self.prints("cluster init --address 127.0.0.1:7447");
        let coordinator = self.begin("cluster coordinator");
        eventually("it answers", || self.begin("cluster nodes").finish().status.success());
        coordinator
    }

    #[track_caller]
    fn await_reason(&self, job: &str, expected: &str) {
        eventually(&format!("{job} waits with `{expected}`"), || {
            let status = self.begin(&format!("cluster status {job}")).finish();
            text(&status.stdout).contains(expected)
        });
    }

    /// Whether the fleet has only its admin: no node, no agent's identity and no token.
    fn has_no_trace_of_agents(&self) -> bool {
        let counts = ["nodes", "certs", "token list"].map(|line| self.listed(line).len());
        counts == [0, 1, 0]
    }
}
