//! A temporary home and working folder, whose local cluster stops with it.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use procfs::process::FDTarget;
use tempfile::TempDir;

use super::{
    Signal, comes_true, is_alive,
    process::{give_children_default_signals, last_lines},
    send,
};

pub const CLUSTER: &str = env!("CARGO_BIN_EXE_cluster");

pub struct Sandbox {
    root: TempDir,
    slots: Option<u32>,
    binary: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        give_children_default_signals();
        let root = TempDir::with_prefix("cluster-").unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Self { root, slots: None, binary: CLUSTER.into(), variables: Vec::new() }
    }

    /// Its local cluster has this many slots, whatever the machine.
    pub fn with_slots(slots: u32) -> Self {
        let mut sandbox = Self::new();
        sandbox.slots = Some(slots);
        sandbox
    }

    /// From now on `cluster` is this build, whose file must have that name.
    pub fn use_binary(&mut self, binary: impl Into<PathBuf>) {
        self.binary = binary.into();
    }

    /// From now on programs get these variables, in place of any exported before.
    pub fn export(&mut self, variables: impl IntoIterator<Item = (&'static str, String)>) {
        self.variables = variables.into_iter().collect();
    }

    /// `CLUSTER_HOME`, which the first command that needs it creates.
    pub fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// A path in the working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn cluster(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    /// Any program, in the working folder, with empty standard input and `cluster` on its path.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            if ["CLUSTER_", "AWS_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        let mut path = self.binary.parent().unwrap().as_os_str().to_owned();
        path.extend([":".as_ref(), env::var_os("PATH").unwrap().as_os_str()]);
        command.env("PATH", path).env("CLUSTER_HOME", self.home());
        command.envs(self.slots.map(|slots| ("CLUSTER_AGENT_SLOTS", slots.to_string())));
        command.envs(self.variables.iter().cloned());
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    /// Where the local cluster keeps its lock, log and store.
    pub fn local_dir(&self) -> PathBuf {
        let host = rustix::system::uname();
        self.home().join("hosts").join(&*host.nodename().to_string_lossy()).join("local")
    }

    /// The local cluster's process, if it is running.
    pub fn local_pid(&self) -> Option<u32> {
        let lock = self.local_dir().join("lock");
        let pid: u32 = fs::read_to_string(&lock).ok()?.trim().parse().ok()?;
        // Taking the lock to test it could turn away a cluster that is just starting.
        let lock = FDTarget::Path(fs::canonicalize(lock).ok()?);
        let open = procfs::process::Process::new(i32::try_from(pid).ok()?).ok()?.fd().ok()?;
        open.flatten().any(|file| file.target == lock).then_some(pid)
    }

    /// Returns once the local cluster has stopped. The next command starts it again.
    pub fn stop_local_cluster(&self) {
        if let Some(pid) = self.local_pid() {
            send(pid, Signal::TERM);
            send(pid, Signal::CONT);
            if !comes_true(|| !is_alive(pid)) {
                send(pid, Signal::KILL);
                assert!(thread::panicking(), "the local cluster ignored SIGTERM");
            }
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.stop_local_cluster();
        if thread::panicking()
            && let Ok(log) = fs::read_to_string(self.local_dir().join("log"))
        {
            eprintln!("--- the local cluster's log\n{}", last_lines(&log));
        }
    }
}
