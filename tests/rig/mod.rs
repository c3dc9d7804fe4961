//! Real hosts on one machine: network and mount namespaces, joined by veth pairs and a bridge.
//!
//! It needs root, iproute2 and util-linux. The namespaces have no names and no link to the
//! machine's own network, so any number of rigs run side by side. Each lives only as long as a
//! process that waits on a pipe from this one, so even `kill -9` leaves none behind.

pub mod slurm;

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    rc::Rc,
};

use anyhow::{Context, Result, ensure};

/// `N` hosts on one switch.
pub fn hosts<const N: usize>() -> Result<[Host; N]> {
    let switch = Rc::new(Namespace::new()?);
    switch.run("ip link add switch up type bridge")?;
    let hosts = (1..=N).map(|number| Host::plug_in(&switch, u8::try_from(number)?));
    hosts.collect::<Result<Vec<_>>>()?.try_into().ok().context("wrong number of hosts")
}

/// A host with a loopback device and one link to the switch.
pub struct Host {
    namespace: Namespace,
    switch: Rc<Namespace>,
    number: u8,
}

impl Host {
    fn plug_in(switch: &Rc<Namespace>, number: u8) -> Result<Self> {
        let host = Self { namespace: Namespace::new()?, switch: Rc::clone(switch), number };
        let (port, pid) = (host.port(), host.namespace.holder.id());
        switch.run(&format!("ip link add {port} type veth peer name eth0 netns {pid}"))?;
        switch.run(&format!("ip link set {port} master switch up"))?;
        host.namespace.run("ip link set lo up")?;
        host.namespace.run(&format!("ip address add {}/24 dev eth0", host.address()))?;
        // Without segmentation offload, so that the counters see every packet's headers.
        host.namespace.run("ip link set eth0 gso_max_segs 1 up")?;
        Ok(host)
    }

    /// Every port is free on it.
    pub fn address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, self.number)
    }

    /// The program, arguments, variables and directory of `command`, run on this host under the
    /// process id of the child. Redirections are not carried over.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = self.namespace.command("env");
        if let Some(directory) = command.get_current_dir() {
            entered.arg("--chdir").arg(directory);
        }
        entered.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered
    }

    /// Covers the folder `data` with an empty one that only this host has. Returns the path by
    /// which the caller reaches that one.
    pub fn mount_private(&self, data: &Path) -> Result<PathBuf> {
        succeed(self.namespace.command("mount").args(["-t", "tmpfs", "private"]).arg(data))?;
        Ok(self.namespace.proc("root").join(data.strip_prefix("/")?))
    }

    /// Limits the link in each direction.
    pub fn limit(&self, megabits_per_second: u32) -> Result<()> {
        let shape = format!("root tbf rate {megabits_per_second}mbit burst 64k latency 50ms");
        self.namespace.run(&format!("tc qdisc replace dev eth0 {shape}"))?;
        self.switch.run(&format!("tc qdisc replace dev {} {shape}", self.port()))
    }

    /// Pulls the cable at the switch: packets vanish, and no connection is told.
    pub fn cut(&self) -> Result<()> {
        self.switch.run(&format!("ip link set {} down", self.port()))
    }

    pub fn restore(&self) -> Result<()> {
        self.switch.run(&format!("ip link set {} up", self.port()))
    }

    /// A firewall: packets between this host and others that are isolated vanish.
    pub fn isolate(&self) -> Result<()> {
        self.switch.run(&format!("ip link set {} type bridge_slave isolated on", self.port()))
    }

    /// The bytes that have crossed the link in both directions, headers included.
    pub fn bytes_crossed(&self) -> Result<u64> {
        let table = fs::read_to_string(self.namespace.proc("net/dev"))?;
        let row = table.lines().find_map(|row| row.trim_start().strip_prefix("eth0:"));
        // Eight counters for each direction, of which bytes are the first.
        let counters = row.context("the host has no eth0")?.split_whitespace().step_by(8);
        counters.map(|bytes| Ok(bytes.parse::<u64>()?)).sum()
    }

    fn port(&self) -> String {
        format!("port{}", self.number)
    }
}

struct Namespace {
    holder: Child,
}

impl Namespace {
    fn new() -> Result<Self> {
        let holder = Command::new("unshare")
            .args(["--net", "--mount", "sh", "-c", "echo ready && exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run unshare")?;
        let mut namespace = Self { holder };
        // Until it speaks, the holder may still be in the machine's own namespaces.
        let mut greeting = String::new();
        let stdout = namespace.holder.stdout.take().context("unshare has no output")?;
        BufReader::new(stdout).read_line(&mut greeting)?;
        ensure!(greeting == "ready\n", "cannot make a network namespace, which needs root");
        Ok(namespace)
    }

    fn proc(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.holder.id()).into()
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.holder.id()));
        command.args(["--net", "--mount", "--"]).arg(program);
        command
    }

    fn run(&self, words: &str) -> Result<()> {
        succeed(self.command("env").args(words.split(' ')))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.holder.wait();
    }
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {stderr}");
    Ok(())
}
