//! Runs one of the system's programs to its end, and reads the program of a process.

use std::{
    io::{self, Read, Seek, Write},
    os::unix::process::CommandExt,
    process::{Command, Output, Stdio},
    time::Duration,
};

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::error::{Context, Error, Result};

/// Gives its standard output, or an error with its standard error.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().cannot(format!("run {program}"))?;
    judge(program, output)
}

/// Like [`run`], but it is killed after `limit`, or when this is dropped, with all that it started.
pub async fn run_within(mut command: Command, stdin: &[u8], limit: Duration) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    command.stdin(input(stdin)?).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = tokio::process::Command::from(command).spawn().cannot(format!("run {program}"))?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let Ok(output) = tokio::time::timeout(limit, child.wait_with_output()).await else {
        return Err(Error::ProgramSilent { program, limit });
    };
    group.0 = None;
    let output = output.cannot(format!("run {program}"))?;
    judge(program, output)
}

/// A process group that is killed unless it has ended.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

fn judge(program: String, Output { status, stdout, stderr }: Output) -> Result<String> {
    if !status.success() {
        let stderr = String::from_utf8_lossy(&stderr).trim().to_owned();
        return Err(Error::Program { program, status, stderr });
    }
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}

/// Standard input that holds `bytes`.
pub fn input(bytes: &[u8]) -> Result<Stdio> {
    let fill = || {
        let memory = rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC)?;
        let mut file = std::fs::File::from(memory);
        file.write_all(bytes)?;
        file.rewind()?;
        io::Result::Ok(file.into())
    };
    fill().cannot("prepare a program's input")
}

/// The bytes that `process` runs, even if their file has been replaced since.
pub fn bytes_of(process: procfs::ProcResult<Process>) -> Result<Vec<u8>> {
    let (file, mut bytes) = (process.and_then(|process| process.open_relative("exe")), Vec::new());
    let read = file.map_err(io::Error::other).and_then(|mut file| file.read_to_end(&mut bytes));
    read.cannot("read the program's own file").map(|_| bytes)
}
