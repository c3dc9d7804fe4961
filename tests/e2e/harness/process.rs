//! A child process that cannot outlive its test.

use std::{
    fs,
    process::{Child, Command, Output, Stdio},
    sync::{Arc, Once},
    thread,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// Tests rely on these signals, which `nohup` or a shell's `&` may have left ignored.
///
/// A child inherits an ignored signal but not a handler. So a handler that does nothing gives
/// every child the default, while this process goes on ignoring the signal as it was asked to.
pub(super) fn give_children_default_signals() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let ignored = procfs::process::Process::myself().unwrap().status().unwrap().sigign;
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP] {
            if ignored & (1 << (signal - 1)) != 0 {
                signal_hook::flag::register(signal, Arc::default()).unwrap();
            }
        }
    });
}

/// Its output goes to files, so it never blocks and can be read while it runs.
pub struct Process {
    child: Child,
    arguments: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command, None)
    }

    /// Sends standard output to `sink`, such as a pipe.
    pub fn spawn_into(command: &mut Command, sink: impl Into<Stdio>) -> Self {
        Self::start(command, Some(sink.into()))
    }

    fn start(command: &mut Command, sink: Option<Stdio>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(sink.unwrap_or_else(|| stdout.reopen().unwrap().into()));
        let child = command.stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let arguments = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Self { child, arguments, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        text(&fs::read(&self.stdout).unwrap())
    }

    pub fn stderr(&self) -> String {
        text(&fs::read(&self.stderr).unwrap())
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let exits = format!("{} exits", self.arguments);
        eventually(&exits, || self.has_exited());
        Output {
            status: self.child.wait().unwrap(),
            stdout: fs::read(&self.stdout).unwrap(),
            stderr: fs::read(&self.stderr).unwrap(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- standard error of {}\n{}", self.arguments, last_lines(&self.stderr()));
        }
    }
}

pub(super) fn last_lines(log: &str) -> String {
    let lines: Vec<&str> = log.lines().collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Signals a process, unless it is gone.
pub fn send(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal);
}

/// A zombie is dead: whether anything reaps it is up to the machine's first process.
pub fn is_alive(pid: u32) -> bool {
    let process = procfs::process::Process::new(pid.try_into().unwrap());
    // Its first thread is a zombie while the others still keep its sockets open.
    let stat = process.and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
}
