//! Runs one of the system's programs to its end, and reads the program of a process.

use std::{
    io::{self, Read, Seek, Write},
    process::{Command, Output, Stdio},
};

use procfs::process::Process;

use crate::error::{Context, Error, Result};

/// Gives its standard output, or an error with its standard error.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let Output { status, stdout, stderr } = command.output().cannot(format!("run {program}"))?;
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
