//! The labels that keep a local job to the CPUs, GPUs and batch job of its submitter.
//!
//! An agent's tasks are confined as it is. So a job requires a label made from its submitter's
//! confinement, and only an agent that was started under the same one has that label.

use std::env;

use cluster_proto::{pb, resources::GPUS};
use rustix::thread::{CpuSet, sched_getaffinity};

const PREFIX: &str = "local-";
const BATCH_JOB_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

pub struct Confinement {
    cpus: String,
    /// Other tasks get their submitter's `CUDA_VISIBLE_DEVICES`, whichever agent runs them.
    cpus_and_gpus: String,
}

impl Confinement {
    pub fn own() -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let cgroups = procfs::process::Process::myself().and_then(|own| own.cgroups());
        let cgroups = cgroups.map_or_else(|_| Vec::new(), |cgroups| cgroups.0);
        let steps: Vec<_> =
            cgroups.iter().filter_map(|group| slurm_step(&group.pathname)).collect();
        let cpus = format!("{cpus:?} {steps:?} {:?}", BATCH_JOB_VARIABLES.map(env::var_os));
        let gpus = format!("{cpus} {:?}", env::var_os("CUDA_VISIBLE_DEVICES"));
        let label = |kind, of: &str| {
            format!("{PREFIX}{kind}-{}", &blake3::hash(of.as_bytes()).to_hex()[..8])
        };
        Self { cpus: label("cpus", &cpus), cpus_and_gpus: label("gpus", &gpus) }
    }

    pub fn labels(self) -> [String; 2] {
        [self.cpus, self.cpus_and_gpus]
    }

    pub fn label_for(self, spec: &pb::JobSpec) -> String {
        let mut needs = spec.needs.iter().chain(spec.stages.iter().flat_map(|stage| &stage.needs));
        let wants_gpus = needs.any(|needs| needs.named.get(GPUS).is_some_and(|gpus| *gpus > 0));
        if wants_gpus { self.cpus_and_gpus } else { self.cpus }
    }
}

/// The label that a job was given. It names a folder, so one that a user made up will not do.
pub fn label_of(spec: &pb::JobSpec) -> Option<&String> {
    spec.required_labels.iter().rfind(|label| {
        let parts = label.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-'));
        matches!(parts, Some(("cpus" | "gpus", hash)) if hex::decode(hash).is_ok())
    })
}

/// Other cgroups do not count: each terminal has its own, and they share the host's slots.
fn slurm_step(cgroup: &str) -> Option<&str> {
    cgroup.contains("slurm").then(|| cgroup.split_once("/task_").map_or(cgroup, |(step, _)| step))
}

#[cfg(test)]
mod tests {
    use super::slurm_step;

    #[test]
    fn a_slurm_step_confines_and_a_terminal_does_not() {
        let step = "/system.slice/slurmstepd.scope/job_7/step_0/user";
        assert_eq!(slurm_step(&format!("{step}/task_3")), Some(step));
        assert_eq!(slurm_step("/user.slice/user-1000.slice/session-4.scope"), None);
    }
}
