//! Runs one of the system's programs to its end.

use std::process::{Command, Output, Stdio};

use crate::error::{Error, Result};

/// Gives its standard output, or an error with its standard error.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let Output { status, stdout, stderr } = command
        .output()
        .map_err(|error| Error::failure(format!("cannot run {program}: {error}")))?;
    if !status.success() {
        let complaint = String::from_utf8_lossy(&stderr);
        return Err(Error::failure(format!("{program} failed ({status}): {}", complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&stdout).into_owned())
}

/// Standard input that holds `bytes`.
pub fn input(bytes: &[u8]) -> Result<Stdio> {
    use std::io::{Seek, Write};
    let fill = || {
        let memory = rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC)?;
        let mut file = std::fs::File::from(memory);
        file.write_all(bytes)?;
        file.rewind()?;
        std::io::Result::Ok(file.into())
    };
    fill().map_err(|error| Error::failure(format!("cannot prepare a program's input: {error}")))
}
