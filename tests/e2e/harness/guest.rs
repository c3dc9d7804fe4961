//! A virtual machine with cgroup v2 and a kernel of its own, which a test may change at will.

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

use super::{CLUSTER, Process, ended, eventually_within, process::last_lines};

/// It is emulated, and so some twenty times slower than this machine.
pub const GUEST_DEADLINE: Duration = Duration::from_secs(1200);
pub const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e");
pub const MAKE_IMAGE: &str = include_str!("image.sh");

pub struct Guest {
    folder: TempDir,
}

impl Guest {
    /// `script` is a path in `tests/e2e`. Its folder, which is `/mnt` within, has `cluster` and
    /// what `image.sh` makes of `programs`.
    pub fn new(script: &str, programs: &[&str]) -> Self {
        assert!(env::var_os("TEST_GUEST").is_some(), "run `. .ci/containers` first");
        let this = Self { folder: TempDir::with_prefix("cluster-guest-").unwrap() };
        fs::copy(format!("{TESTS}/{script}"), this.path("run.sh")).unwrap();
        ended(Process::spawn(this.command("strip").args([CLUSTER, "-o", "cluster"])), 0);
        ended(Process::spawn(this.command("bash").args(["-c", MAKE_IMAGE, ""]).args(programs)), 0);
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What boots it. It has no network unless further arguments give it one.
    pub fn boot(&self) -> Command {
        let mut command = self.command("bash");
        command.arg(format!("{TESTS}/harness/guest.sh"));
        command
    }

    /// Boots it, and gives the output of its script, which must succeed.
    #[track_caller]
    pub fn run(&self) -> String {
        let mut machine = Process::spawn(&mut self.boot());
        eventually_within(GUEST_DEADLINE, "the guest is off", || machine.has_exited());
        assert_eq!(self.contents("status"), "0\n", "{}", machine.stdout());
        self.contents("output")
    }

    fn contents(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let [output, errors] = ["output", "errors"].map(|name| self.contents(name));
            eprintln!("--- the guest's script\n{output}\n{}", last_lines(&errors));
        }
    }
}
