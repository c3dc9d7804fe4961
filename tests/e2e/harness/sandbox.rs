//! A temporary home and working folder, whose local cluster stops with it.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use tempfile::TempDir;

use super::{Signal, comes_true, is_alive, process::last_lines, send};

pub const CLUSTER: &str = env!("CARGO_BIN_EXE_cluster");

pub struct Sandbox {
    root: TempDir,
    slots: Option<u32>,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = TempDir::with_prefix("cluster-").unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Self { root, slots: None }
    }

    /// Its local cluster has this many slots, whatever the machine.
    pub fn with_slots(slots: u32) -> Self {
        let mut sandbox = Self::new();
        sandbox.slots = Some(slots);
        sandbox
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
        let mut command = self.program(CLUSTER);
        command.args(arguments);
        command
    }

    /// Any program, in the working folder, with empty standard input and `cluster` on its path.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"CLUSTER_") {
                command.env_remove(name);
            }
        }
        let mut path = Path::new(CLUSTER).parent().unwrap().as_os_str().to_owned();
        path.extend([":".as_ref(), env::var_os("PATH").unwrap().as_os_str()]);
        command.env("PATH", path).env("CLUSTER_HOME", self.home());
        command.envs(self.slots.map(|slots| ("CLUSTER_AGENT_SLOTS", slots.to_string())));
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
        let pid = fs::read_to_string(&lock).ok()?.trim().parse().ok()?;
        // Taking the lock to test it could turn away a cluster that is just starting.
        let lock = fs::canonicalize(lock).ok()?;
        let mut open = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|path| path == lock)).then_some(pid)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Some(pid) = self.local_pid() {
            send(pid, Signal::TERM);
            send(pid, Signal::CONT);
            if !comes_true(|| !is_alive(pid)) {
                send(pid, Signal::KILL);
                assert!(thread::panicking(), "the local cluster ignored SIGTERM");
            }
        }
        if thread::panicking()
            && let Ok(log) = fs::read_to_string(self.local_dir().join("log"))
        {
            eprintln!("--- the local cluster's log\n{}", last_lines(&log));
        }
    }
}
