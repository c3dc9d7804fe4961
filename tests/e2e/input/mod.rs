//! From the command line to tasks: lines, templates, tables, streams, resuming and `broadcast`.

mod bad_input;
mod broadcast;
mod downloads;
mod dropped;
mod edits;
mod gnu_parallel;
mod lines;
mod records;
mod results;
mod resume;
mod streams;
mod surroundings;
mod tables;
mod templates;

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
    thread,
};

use crate::harness::*;

/// Runs a command with `input` arriving through a pipe.
fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    // A command that refuses its input does not read it all.
    let writer = thread::spawn(move || drop(stdin.write_all(&input)));
    let output = child.wait_with_output().unwrap();
    writer.join().unwrap();
    output
}

/// Runs `cluster submit` with arguments that are written as in a shell.
fn submit(sandbox: &Sandbox, arguments: &str, input: impl AsRef<[u8]>) -> Output {
    feed(&mut submit_command(sandbox, arguments), input)
}

fn submit_command(sandbox: &Sandbox, arguments: &str) -> Command {
    sandbox.line(&format!("submit {arguments}"))
}

/// The standard output of a command that must have succeeded.
#[track_caller]
fn printed(output: Output) -> String {
    checked(&output, 0).stdout
}

#[track_caller]
fn assert_refused(output: Output, expected: &str) {
    assert_eq!(checked(&output, 2).says(expected).stdout, "");
}

fn utf16(text: &str, encode: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(encode).collect()
}
