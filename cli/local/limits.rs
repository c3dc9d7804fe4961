//! What the local cluster inherits from the command that starts it, and passes on to every task.

use cluster_node_agent::host;
use rustix::process::{Resource, getpriority_process, getrlimit};

use crate::render;

const ULIMITS: [Resource; 6] = [
    Resource::As,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Nofile,
    Resource::Stack,
];

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Limits {
    cpus: u32,
    memory: u64,
    nice: i32,
    ulimits: [Option<u64>; ULIMITS.len()],
}

impl Limits {
    pub fn own() -> Self {
        Self {
            cpus: host::usable_cpus(),
            memory: host::memory_limit(),
            nice: getpriority_process(None).unwrap_or(0),
            ulimits: ULIMITS.map(|resource| getrlimit(resource).current),
        }
    }

    /// The first way in which these differ from a command's `own`.
    pub fn difference_from(&self, own: &Self) -> Option<String> {
        let size = |of: &Self| {
            format!(
                "{} and {} of memory",
                render::count(of.cpus.into(), "CPU"),
                render::size(of.memory)
            )
        };
        if (self.cpus, self.memory) != (own.cpus, own.memory) {
            Some(format!("{}, but this command has {}", size(self), size(own)))
        } else if self.nice != own.nice {
            Some(format!("niceness {}, but this command has {}", self.nice, own.nice))
        } else {
            (self.ulimits != own.ulimits).then(|| "other ulimits than this command has".to_owned())
        }
    }
}
