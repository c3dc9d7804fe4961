//! Knows the variables and directives of other job runners, which mean nothing here.

use std::{env, sync::Arc};

use bytes::Bytes;

use super::{notices::Notices, variables};

#[rustfmt::skip]
const VARIABLES: &[(&[&str], &str)] = &[
    (
        &["PARALLEL_SEQ", "LAUNCHER_JID", "DISBATCH_STREAM_INDEX", "DISBATCH_STREAM_INDEX_ZP",
          "DISBATCH_TASKID", "DISBATCH_TASKID_ZP", "SLURM_PROCID"],
        "write $CLUSTER_TASK, the task's number from 1",
    ),
    (
        &["SLURM_ARRAY_TASK_ID", "PBS_ARRAYID", "PBS_ARRAY_INDEX", "SGE_TASK_ID", "LSB_JOBINDEX",
          "DISBATCH_REPEAT_INDEX", "DISBATCH_REPEAT_INDEX_ZP"],
        "write $CLUSTER_TASK, the task's number from 1, or pass it: seq 0 9 | cluster submit -c 'NAME={} ./SCRIPT'",
    ),
    (
        &["PARALLEL_JOBSLOT", "LAUNCHER_TSK_ID", "DISBATCH_ENGINE_RANK", "SWARM_PROC", "SLURM_LOCALID"],
        "write $CLUSTER_SLOT, the task's slot on its node from 1",
    ),
    (
        &["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS", "NCPUS", "LSB_DJOB_NUMPROC"],
        "write $CLUSTER_CPUS, and give --cpus",
    ),
    (
        &["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID", "LSB_JOBID",
          "DISBATCH_JOBID", "DISBATCH_NAMETASKS", "PARALLEL_PID"],
        "write $CLUSTER_JOB, the job's id",
    ),
    (&["SLURMD_NODENAME", "PARALLEL_SSHHOST", "PARALLEL_SSHLOGIN"], "write $CLUSTER_NODE"),
    (
        &["SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "SGE_O_WORKDIR", "LAUNCHER_WORKDIR"],
        "write $PWD, since a task starts in the submitter's folder",
    ),
    (&["SLURM_TMPDIR", "PARALLEL_TMP"], "make a folder with mktemp -d"),
];
/// Any other variable that starts with one of these is a runner's too.
const PREFIXES: &[&str] = &["SLURM_", "LAUNCHER_", "DISBATCH_", "PBS_", "SGE_", "LSB_"];
const DIRECTIVES: &[&str] = &["#SBATCH", "#SWARM", "#PBS", "#BSUB", "#$"];

/// Gives notices on what commands expect of another runner.
#[derive(Clone, Debug)]
pub struct OtherRunners {
    notices: Notices,
    /// `NAME=VALUE`, from `--env`.
    explicit_environment: Arc<[Bytes]>,
}

impl OtherRunners {
    pub fn new(notices: &Notices, explicit_environment: Vec<Bytes>) -> Self {
        Self { notices: notices.clone(), explicit_environment: explicit_environment.into() }
    }

    pub fn mention_variables(&self, command: &[u8], place: impl Fn() -> String) {
        for name in variables::read_by(command) {
            let known = VARIABLES.iter().find(|(names, _)| names.contains(&name));
            let advice = match known {
                Some((_, advice)) => *advice,
                None if PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                    "set it with --env NAME=VALUE"
                }
                None => continue,
            };
            if !self.is_set(name) {
                let advice = advice.replace("NAME", name);
                let problem = "is another runner's variable, and is not set here";
                self.notices.once(name, || format!("{}: ${name} {problem}; {advice}", place()));
            }
        }
    }

    /// `line` may be a scheduler's options in a comment, such as `#SBATCH --mem=4G`.
    pub fn mention_directive(&self, line: &[u8], place: impl Fn() -> String) {
        let has_options = |directive: &&&str| {
            let rest = line.strip_prefix(directive.as_bytes());
            rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"-"))
        };
        if let Some(directive) = DIRECTIVES.iter().find(has_options) {
            self.notices.once(directive, || {
                format!(
                    "{}: {directive} lines are only comments here; give what they ask for as \
                     options, such as --cpus, --mem, --gpus and --timeout",
                    place()
                )
            });
        }
    }

    /// As it is when this command itself runs under that runner.
    fn is_set(&self, name: &str) -> bool {
        let sets = |entry: &Bytes| {
            entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
        };
        env::var_os(name).is_some() || self.explicit_environment.iter().any(sets)
    }
}
