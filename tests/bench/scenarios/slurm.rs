//! How soon `--slurm` puts an allocation to work.

use std::process::Command;

use crate::{
    harness::{Process, Sandbox, ended, eventually},
    report::{Report, Target::*},
    rig::slurm::Slurm,
    timing::medians,
};

/// Each task notes its start, and stays until both have.
const SCRIPT: &str = "#!/bin/bash
echo $EPOCHREALTIME >began
cluster submit --slurm -c 'echo $EPOCHREALTIME >task{}; until [ -s task1 -a -s task2 ]; do sleep 0.05; done' 1 2
echo $? >status
";

/// Each round has a new home, so it also makes the store and the keys.
pub fn first_tasks(report: &mut Report, rounds: usize) {
    if !rustix::process::geteuid().is_root() || Command::new("slurmd").arg("-V").output().is_err() {
        return report.skip("root and Slurm");
    }
    let slurm = Slurm::start().unwrap();
    let [seconds] = medians(rounds, || {
        let sandbox = Sandbox::new();
        sandbox.save("batch.sh", SCRIPT);
        let mut sbatch = sandbox.program("sbatch");
        sbatch.args(["--nodes=2", "--ntasks=2", "batch.sh"]).env("LC_ALL", "C");
        ended(Process::spawn(&mut slurm.enter(&sbatch)), 0);
        eventually("the batch job has ended", || sandbox.contents("status").ends_with('\n'));
        assert_eq!(sandbox.contents("status"), "0\n");
        let time = |name| sandbox.contents(name).trim().parse::<f64>().unwrap();
        [time("task1").max(time("task2")) - time("began")]
    });
    report.check("from the script's start to a task on every node", seconds, "s", AtMost(3.0));
}
