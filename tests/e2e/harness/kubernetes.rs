//! A real Kubernetes control plane with no kubelet, in namespaces that have only loopback.
//!
//! It needs root, and etcd, Kubernetes and Helm on the path. Pods are made, and stay pending.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, ended};

pub struct Kubernetes {
    /// All ends when its standard input does, so even `kill -9` of the test leaves nothing.
    holder: Child,
    folder: TempDir,
}

impl Kubernetes {
    pub fn start() -> Self {
        let folder = TempDir::with_prefix("cluster-k8s-").unwrap();
        let mut holder = Command::new("unshare")
            .args(["--net", "--pid", "--fork", "--mount-proc", "--kill-child", "bash", "-c"])
            .arg(include_str!("kubernetes.sh"))
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut greeting = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut greeting).unwrap();
        let this = Self { holder, folder };
        assert_eq!(greeting, "ready\n", "the control plane did not start");
        this
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The program, arguments, variables and directory of `command`, run in the control plane's
    /// network under the process id of the child. `kubectl` and `helm` are its admin there.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.arg(format!("--target={}", self.holder.id())).args(["--net", "--"]);
        entered.arg(command.get_program()).args(command.get_args()).stdin(Stdio::null());
        entered.current_dir(command.get_current_dir().unwrap_or(self.folder.path()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered.env("KUBECONFIG", self.path("kubeconfig")).env("HOME", self.folder.path());
        entered
    }

    pub fn shell(&self, script: &str) -> Process {
        let mut bash = Command::new("bash");
        Process::spawn(&mut self.enter(bash.args(["-euo", "pipefail", "-c", script])))
    }

    /// The standard output of a script that must succeed.
    #[track_caller]
    pub fn prints(&self, script: &str) -> String {
        ended(self.shell(script), 0).stdout
    }

    /// What `kubectl get` lists for these arguments.
    #[track_caller]
    pub fn get(&self, arguments: &str) -> Vec<Value> {
        let list = self.prints(&format!("kubectl get {arguments} --output json"));
        let mut list: Value = serde_json::from_str(&list).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.holder.wait();
    }
}
