//! The Slurm job that this process is in: its nodes, its time, and each node's share.

use std::{env, ffi::OsStr, process::Command, str::FromStr, time::Duration};

use super::{remove_variables, squeue};
use crate::{Error, Result, program};

const SQUEUE_TIME: Duration = Duration::from_secs(20);
/// From these `srun` would take the shape of the job's own tasks, and give an agent only one's share.
const PER_TASK: &[&str] = &[
    "SLURM_NTASKS_PER_",
    "SLURM_CPUS_PER_",
    "SRUN_CPUS_PER_",
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_TRES_BIND",
    "SLURM_GPU_BIND",
    "SLURM_CPU_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_HINT",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
];

pub struct Allocation {
    pub id: String,
    pub nodes: u32,
    /// How many copies of this process `srun` has started.
    pub copies: u32,
}

impl Allocation {
    pub fn current() -> Option<Self> {
        Some(Self {
            id: variable("SLURM_JOB_ID")?,
            nodes: variable("SLURM_JOB_NUM_NODES")?,
            copies: variable("SLURM_STEP_NUM_TASKS").unwrap_or(1),
        })
    }

    /// `None` if it has no time limit.
    pub async fn time_left(&self) -> Result<Option<Duration>> {
        let mut command = squeue("%A %L");
        command.arg(format!("--jobs={}", self.id));
        let answer = program::run_within(command, b"", SQUEUE_TIME).await?;
        // The id of an array's last job also stands for all the others.
        let mut rows = answer.lines().filter_map(|row| row.split_once(' '));
        match rows.find(|(id, _)| *id == self.id).map(|(_, left)| left) {
            Some("UNLIMITED") => Ok(None),
            // It is past its limit.
            Some("INVALID") => Ok(Some(Duration::ZERO)),
            left => left.and_then(parse_time).map(Some).ok_or_else(|| Error::Unintelligible {
                program: "squeue",
                answer: answer.trim().to_owned(),
            }),
        }
    }

    /// Runs a program once on each node, with all that the job has there. Every copy is given
    /// the command's standard input, and goes on if another fails.
    pub fn on_every_node(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("srun");
        remove_variables(&mut command, PER_TASK);
        command.args([format!("--nodes={}", self.nodes), format!("--ntasks={}", self.nodes)]);
        command.args(["--ntasks-per-node=1", "--whole", "--overlap"]);
        // After --threads-per-core, or at some sites always, a step's one task would get one core.
        command.arg("--cpu-bind=none");
        command.args(["--mpi=none", "--export=ALL", "--input=all", "--job-name=cluster"]);
        command.args(["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]).arg(program);
        command
    }
}

/// What a process of [`Allocation::on_every_node`] has on its node.
pub struct Share {
    pub node: String,
    pub cpus: u32,
    /// `None` if Slurm does not count memory, or has given all of it.
    pub memory: Option<u64>,
    /// `None` if only `CUDA_VISIBLE_DEVICES` tells.
    pub gpus: Option<u64>,
}

impl Share {
    pub fn current() -> Option<Self> {
        let cpus: u32 = variable("SLURM_CPUS_ON_NODE")?;
        let gpus = variable("SLURM_GPUS_ON_NODE");
        let megabytes = variable::<u64>("SLURM_MEM_PER_NODE")
            .or_else(|| variable::<u64>("SLURM_MEM_PER_CPU")?.checked_mul(cpus.into()))
            .or_else(|| variable::<u64>("SLURM_MEM_PER_GPU")?.checked_mul(gpus?));
        Some(Self {
            node: variable("SLURMD_NODENAME")?,
            cpus,
            memory: megabytes.filter(|count| *count > 0).map(|count| count.saturating_mul(1 << 20)),
            gpus: gpus.or(env::var_os("CUDA_VISIBLE_DEVICES").is_none().then_some(0)),
        })
    }
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    env::var(name).ok()?.parse().ok()
}

/// `[[DAYS-]HOURS:]MINUTES:SECONDS`.
fn parse_time(text: &str) -> Option<Duration> {
    let parts = text.rsplit([':', '-']).zip([1, 60, 3_600, 86_400]);
    let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_squeue_prints_them() {
        let seconds = |text| parse_time(text).map(|time| time.as_secs());
        let read = ["0:59", "3:00:01", "2-01:00:00", "NOT_SET", ""].map(seconds);
        assert_eq!(read, [Some(59), Some(10_801), Some(176_400), None, None]);
    }
}
