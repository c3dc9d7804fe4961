//! A fleet on hosts of the rig, whose nodes cannot see the submitter's files or the spool.

use std::process::Command;

use crate::{
    harness::{Process, Sandbox, ended, eventually},
    rig::{self, Host},
};

/// The coordinator and the submitter share the head host. Each node has one slot.
pub struct RemoteFleet {
    processes: Vec<Process>,
    head_host: Host,
    /// For a submitter with a link of its own. It sees the head's files.
    far_host: Host,
    nodes: [(Host, Sandbox); Self::NODES],
    pub head: Sandbox,
}

impl RemoteFleet {
    pub const NODES: usize = 2;

    pub fn start(coordinator_options: &str) -> Self {
        let [head_host, far_host, nodes @ ..] = rig::hosts::<{ Self::NODES + 2 }>().unwrap();
        let nodes = nodes.map(|host| (host, Sandbox::new()));
        let mut fleet =
            Self { processes: Vec::new(), head_host, far_host, nodes, head: Sandbox::new() };
        fleet.prints(&format!("init --address {}:7447", fleet.head_host.address()));
        let coordinator =
            Process::spawn(&mut fleet.line(&format!("coordinator {coordinator_options}")));
        fleet.processes.push(coordinator);
        let answers = || Process::spawn(&mut fleet.line("nodes")).finish().status.success();
        eventually("the coordinator answers", answers);
        for (host, sandbox) in &fleet.nodes {
            host.mount_private(&fleet.head.home()).unwrap();
            host.mount_private(&fleet.head.path("")).unwrap();
            let token = fleet.prints("token create --role agent");
            let agent = sandbox.cluster(["agent", "--slots", "1", "--join", token.trim()]);
            fleet.processes.push(Process::spawn(&mut host.enter(&agent)));
        }
        let connected = || fleet.prints("nodes --json").lines().count() == Self::NODES;
        eventually("the agents are connected", connected);
        fleet
    }

    /// A command on the head host.
    pub fn line(&self, line: &str) -> Command {
        self.head_host.enter(&self.head.line(line))
    }

    pub fn line_from_afar(&self, line: &str) -> Command {
        self.far_host.enter(&self.head.line(line))
    }

    pub fn limit_links(&self, megabits_per_second: u32) {
        self.far_host.limit(megabits_per_second).unwrap();
        self.nodes.iter().for_each(|(host, _)| host.limit(megabits_per_second).unwrap());
    }

    pub fn bytes_on_links(&self) -> u64 {
        self.nodes.iter().map(|(host, _)| host.bytes_crossed().unwrap()).sum()
    }

    pub fn bytes_on_head_link(&self) -> u64 {
        self.head_host.bytes_crossed().unwrap()
    }

    fn prints(&self, line: &str) -> String {
        ended(Process::spawn(&mut self.line(line)), 0).stdout
    }
}
