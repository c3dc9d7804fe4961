//! The labels that keep a local job to the CPUs, GPUs and batch job of its submitter.
//!
//! An agent's tasks are confined as it is. So a job requires a label made from its submitter's
//! confinement, and only an agent that was started under the same one has that label.

use std::{
    cmp::Reverse,
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::Path,
    process::{Child, Command},
    thread,
};

use cluster_proto::{pb, resources::GPUS};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const PREFIX: &str = "local-";
const BATCH_JOB_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];
const GPU_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
/// Each batch job adds one, which is of no use once that job is over.
const MOST_SAVED: usize = 500;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Confinement {
    cpus: Vec<usize>,
    /// Tells one batch job, or Slurm step, from another.
    batch_job: String,
    gpus: Option<OsString>,
}

impl Confinement {
    pub fn own() -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cgroups = procfs::process::Process::myself().and_then(|own| own.cgroups());
        let cgroups = cgroups.map_or_else(|_| Vec::new(), |cgroups| cgroups.0);
        let steps: Vec<_> =
            cgroups.iter().filter_map(|group| slurm_step(&group.pathname)).collect();
        Self {
            cpus: (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect(),
            batch_job: format!("{steps:?} {:?}", BATCH_JOB_VARIABLES.map(env::var_os)),
            gpus: env::var_os(GPU_VARIABLE),
        }
    }

    /// One for its CPUs, and one for its GPUs too. Tasks without `--gpus` need only the first,
    /// since they get their submitter's `CUDA_VISIBLE_DEVICES` whichever agent runs them.
    pub fn labels(&self) -> [String; 2] {
        let cpus = format!("{:?} {}", self.cpus, self.batch_job);
        let gpus = format!("{cpus} {:?}", self.gpus);
        [("cpus", cpus), ("gpus", gpus)].map(|(kind, of)| {
            format!("{PREFIX}{kind}-{}", &blake3::hash(of.as_bytes()).to_hex()[..8])
        })
    }

    pub fn label_for(&self, spec: &pb::JobSpec) -> String {
        let of_steps = spec.steps.iter().flat_map(|step| &step.needs);
        let of_stages = spec.stages.iter().flat_map(|stage| &stage.needs);
        let mut needs = spec.needs.iter().chain(of_stages).chain(of_steps);
        let wants_gpus = needs.any(|needs| needs.named.get(GPUS).is_some_and(|gpus| *gpus > 0));
        let [cpus, cpus_and_gpus] = self.labels();
        if wants_gpus { cpus_and_gpus } else { cpus }
    }

    /// For a later command that has to start this label's agent anew.
    pub fn save(&self, folder: &Path, label: &str) -> io::Result<()> {
        if folder.join(label).exists() {
            return Ok(());
        }
        fs::create_dir_all(folder)?;
        let mut saved: Vec<_> = fs::read_dir(folder)?.flatten().collect();
        saved.sort_by_cached_key(|file| Reverse(file.metadata().and_then(|of| of.modified()).ok()));
        saved.iter().skip(MOST_SAVED).for_each(|oldest| drop(fs::remove_file(oldest.path())));
        let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
        fresh.write_all(&serde_json::to_vec(self)?)?;
        fresh.as_file().sync_all()?;
        Ok(fresh.persist(folder.join(label)).map(drop)?)
    }

    /// What was saved for this label, unless that was in another batch job than this command's.
    pub fn recall(folder: &Path, label: &str) -> Option<Self> {
        let saved: Self = serde_json::from_slice(&fs::read(folder.join(label)).ok()?).ok()?;
        (saved.batch_job == Self::own().batch_job).then_some(saved)
    }

    /// Starts `command` on these CPUs and GPUs.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        match &self.gpus {
            Some(gpus) => command.env(GPU_VARIABLE, gpus),
            None => command.env_remove(GPU_VARIABLE),
        };
        let mut allowed = CpuSet::new();
        self.cpus.iter().for_each(|&cpu| allowed.set(cpu));
        // A child has the affinity of the thread that started it.
        let confined = || {
            if sched_getaffinity(None).is_ok_and(|own| own != allowed) {
                sched_setaffinity(None, &allowed).map_err(|error| {
                    io::Error::other(format!("cannot use its submitter's CPUs: {error}"))
                })?;
            }
            command.spawn()
        };
        thread::scope(|scope| scope.spawn(confined).join().expect("it does not panic"))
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
