//! A real Slurm cluster, in namespaces that have only loopback: nodes `n1` and `n2`, each with
//! 4 CPUs and 4000 MiB, in the partitions `main` and `closed`. It needs root, Slurm and MUNGE.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Slurm {
    /// All ends when its standard input does, so even `kill -9` of this process leaves nothing.
    holder: Child,
    folder: TempDir,
}

impl Slurm {
    pub fn start() -> Result<Self> {
        let folder = TempDir::with_prefix("cluster-slurm-rig-")?;
        let holder = Command::new("unshare")
            .args(["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"])
            .args(["bash", "-c", include_str!("slurm.sh")])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run unshare")?;
        let (mut slurm, mut greeting) = (Self { holder, folder }, String::new());
        let stdout = slurm.holder.stdout.take().context("unshare has no output")?;
        BufReader::new(stdout).read_line(&mut greeting)?;
        ensure!(greeting == "ready\n", "Slurm did not start");
        Ok(slurm)
    }

    /// The program, arguments, variables and directory of `command`, run on the login host under
    /// the process id of the child. Redirections are not carried over.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.arg(format!("--target={}", self.holder.id())).args(["--net", "--uts", "--"]);
        entered.arg(command.get_program()).args(command.get_args()).stdin(Stdio::null());
        entered.current_dir(command.get_current_dir().unwrap_or(self.folder.path()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered.env("SLURM_CONF", self.folder.path().join("slurm.conf"));
        entered
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.holder.wait();
    }
}
