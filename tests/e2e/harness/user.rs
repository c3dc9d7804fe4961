//! What a user does at a prompt. A `line` is what follows `cluster`, quoted as in a shell.

use std::{
    fs,
    io::{self, PipeWriter},
    path::Path,
    process::{Command, Output, Stdio},
};

use serde_json::Value;

use super::{Process, Sandbox, eventually, text};

/// A quoted template that notes its start, waits for `Sandbox::open_gate`, and prints its item.
pub const GATED: &str = "'echo {} $CLUSTER_NODE $$ >>started; \
                         until [ -e gate ]; do sleep 0.02; done; echo {}'";

/// One line that `GATED` wrote.
pub struct Start {
    pub item: String,
    pub node: String,
    pub pid: u32,
}

impl Sandbox {
    pub fn line(&self, line: &str) -> Command {
        self.cluster(shlex::split(line).unwrap())
    }

    pub fn begin(&self, line: &str) -> Process {
        Process::spawn(&mut self.line(line))
    }

    /// Starts a command whose standard input stays open until the writer is dropped.
    pub fn begin_piped(&self, line: &str) -> (Process, PipeWriter) {
        let (reader, writer) = io::pipe().unwrap();
        (Process::spawn(self.line(line).stdin(reader)), writer)
    }

    pub fn begin_into(&self, line: &str, stdout: impl Into<Stdio>) -> Process {
        Process::spawn_into(&mut self.line(line), stdout)
    }

    /// Starts a bash script, in which `cluster` is the binary under test.
    pub fn shell(&self, script: &str) -> Process {
        Process::spawn(self.program("bash").args(["-c", script]))
    }

    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> Printed {
        ended(self.begin(line), code)
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn prints(&self, line: &str) -> String {
        self.exits(0, line).stdout
    }

    /// What a command prints with `--json`.
    #[track_caller]
    pub fn listed(&self, line: &str) -> Vec<Value> {
        let lines = self.prints(&format!("{line} --json"));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `Null` while there is no such job.
    pub fn job(&self, job: &str) -> Value {
        let output = self.begin(&format!("status {job} --json")).finish();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// `Null` while there is no such node.
    pub fn node_named(&self, name: &str) -> Value {
        self.listed("nodes").into_iter().find(|node| node["name"] == name).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_node(&self, name: &str) {
        eventually(&format!("{name} is connected"), || self.node_named(name)["connected"] == true);
    }

    /// Writes a file, and the folders above it.
    pub fn save(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Empty if the file is not there yet.
    pub fn contents(&self, name: impl AsRef<Path>) -> String {
        text(&fs::read(self.path(name)).unwrap_or_default())
    }

    pub fn open_gate(&self) {
        self.save("gate", "");
    }

    pub fn starts(&self) -> Vec<Start> {
        let parse = |line: &str| {
            let mut words = line.split(' ').map(str::to_owned);
            let (item, node) = (words.next()?, words.next()?);
            Some(Start { item, node, pid: words.next()?.parse().ok()? })
        };
        self.contents("started").lines().filter_map(parse).collect()
    }

    #[track_caller]
    pub fn await_starts(&self, count: usize) -> Vec<Start> {
        eventually(&format!("{count} tasks have started"), || self.starts().len() >= count);
        self.starts()
    }

    /// Sorted, with an item as often as it started.
    pub fn started_items(&self) -> Vec<String> {
        let mut items: Vec<String> = self.starts().into_iter().map(|start| start.item).collect();
        items.sort();
        items
    }
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    /// Checks that standard error holds `expected`.
    #[track_caller]
    pub fn says(self, expected: &str) -> Self {
        assert!(self.stderr.contains(expected), "`{expected}` is not in:\n{}", self.stderr);
        self
    }
}

/// Waits for a process, which must exit with `code`.
#[track_caller]
pub fn ended(process: Process, code: i32) -> Printed {
    checked(&process.finish(), code)
}

#[track_caller]
pub fn checked(output: &Output, code: i32) -> Printed {
    let printed = Printed { stdout: text(&output.stdout), stderr: text(&output.stderr) };
    assert_eq!(output.status.code(), Some(code), "{}", printed.stderr);
    printed
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// The numbers from 1 to `last`, a line each.
pub fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}
