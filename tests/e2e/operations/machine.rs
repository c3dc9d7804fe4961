//! A machine with real systemd, journal, logind and sshd, whose every change vanishes with it.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{harness::*, rig};

/// Root has the program in its own home, as after `cargo install`.
const PATH: &str = "/root/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Machine {
    container: Option<Process>,
    first_process: u32,
    cgroup: PathBuf,
    _host: rig::Host,
    _layers: TempDir,
}

/// Machines on one network, where the first has the address 10.0.0.1, and so on.
pub fn boot<const N: usize>(names: [&str; N]) -> [Machine; N] {
    let mut names = names.into_iter();
    let machines = rig::hosts::<N>().unwrap().map(|host| Machine::new(host, names.next().unwrap()));
    for machine in &machines {
        let booted = "test $(systemctl is-active multi-user.target) = active";
        eventually("systemd has booted", || {
            // Before that, entering would find the real machine's files.
            let program = fs::read_to_string(format!("/proc/{}/comm", machine.first_process));
            program.unwrap() == "systemd\n" && machine.succeeds(booted)
        });
    }
    machines
}

impl Machine {
    fn new(host: rig::Host, name: &str) -> Self {
        let layers = TempDir::with_prefix("cluster-machine-").unwrap();
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mount = mounts.lines().find(|mount| mount.contains(" cgroup2 ")).expect("no cgroup2");
        let cgroup =
            Path::new(mount.split(' ').nth(1).unwrap()).join(layers.path().file_name().unwrap());
        fs::create_dir(&cgroup).unwrap();

        let contain = r#"echo $$ >"$0/cgroup.procs" && exec setpriv --pdeathsig KILL \
            unshare --cgroup --mount --pid --ipc --uts --kill-child sh "$@""#;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/operations/boot.sh");
        let mut shell = Command::new("sh");
        shell.args(["-c", contain]).arg(&cgroup).arg(script).arg(layers.path()).args([
            name,
            CLUSTER,
            env!("CARGO_MANIFEST_DIR"),
        ]);
        let container = Process::spawn(host.enter(&shell).env("PATH", PATH).stdin(Stdio::null()));

        let children = format!("/proc/{0}/task/{0}/children", container.pid());
        let first = || fs::read_to_string(&children).unwrap().trim().parse().ok();
        eventually("the machine has a first process", || first().is_some());
        let first_process = first().unwrap();
        Self { container: Some(container), first_process, cgroup, _host: host, _layers: layers }
    }

    /// Where one of its files is for us. `inside` has no leading slash.
    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root/{inside}", self.first_process).into()
    }

    /// Starts a bash script as root, in its home.
    pub fn begin(&self, script: &str) -> Process {
        let mut enter = Command::new("nsenter");
        enter.arg(format!("--target={}", self.first_process)).args(["--all", "--"]);
        enter.args(["env", "--chdir=/root", "bash", "-ec", script]);
        enter.env_clear().env("PATH", PATH).env("HOME", "/root");
        Process::spawn(enter.stdin(Stdio::null()).process_group(0))
    }

    #[track_caller]
    pub fn exits(&self, code: i32, script: &str) -> Printed {
        ended(self.begin(script), code)
    }

    /// The standard output of a script that must succeed, without its last line break.
    #[track_caller]
    pub fn prints(&self, script: &str) -> String {
        self.exits(0, script).stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.prints(script)).unwrap()
    }

    pub fn succeeds(&self, script: &str) -> bool {
        self.begin(script).finish().status.success()
    }

    #[track_caller]
    pub fn awaits(&self, script: &str) {
        eventually(&format!("`{script}` succeeds"), || self.succeeds(script));
    }

    pub fn add_user(&self, name: &str) {
        self.prints(&format!("useradd --create-home --shell /bin/sh --password '*' {name}"));
    }

    /// Lets this machine's root log in to each account, such as `alice@10.0.0.2`, under an alias.
    pub fn trust(&self, alias: &str, account: &str, other: &Self) {
        let (user, address) = account.split_once('@').unwrap();
        let key = self.prints(&format!(
            "mkdir -p .ssh
             test -e .ssh/id_ed25519 || ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
             printf 'Host {alias}\nHostName {address}\nUser {user}\n' >>.ssh/config
             echo 'StrictHostKeyChecking accept-new' >>.ssh/config
             cat .ssh/id_ed25519.pub"
        ));
        other.prints(&format!("cd ~{user}; mkdir -p .ssh; echo '{key}' >>.ssh/authorized_keys"));
    }
}

/// `script` as a user other than root would run it, with no login session.
pub fn as_user(name: &str, script: &str) -> String {
    let script = shlex::try_quote(script).unwrap();
    format!(
        "cd ~{name}; HOME=$PWD setpriv --reuid {name} --regid {name} --init-groups bash -ec {script}"
    )
}

impl Drop for Machine {
    fn drop(&mut self) {
        let program = fs::read_to_string(format!("/proc/{}/comm", self.first_process));
        if thread::panicking() && program.is_ok_and(|name| name == "systemd\n") {
            let journal = self.begin("journalctl --no-pager --lines=40").finish();
            eprintln!("--- the journal\n{}", text(&journal.stdout));
        }
        self.container = None;
        eventually("the machine's processes have ended", || remove_cgroup(&self.cgroup));
    }
}

fn remove_cgroup(cgroup: &Path) -> bool {
    let entries = fs::read_dir(cgroup).unwrap().flatten().map(|entry| entry.path());
    entries.filter(|path| path.is_dir()).all(|inner| remove_cgroup(&inner))
        && fs::remove_dir(cgroup).is_ok()
}
