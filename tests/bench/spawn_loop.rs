//! The ceiling for starting programs: two processes that do nothing but spawn and wait.
//!
//! Threads would share an address space, which makes each `posix_spawn` dearer.

use std::{
    env,
    fs::File,
    io,
    process::{Command, ExitCode},
};

use crate::{
    harness::Sandbox,
    timing::{time_of, wait_or_kill},
};

/// The seconds to run `program` once for each line, with the line in place of `{}`.
pub fn time(sandbox: &Sandbox, program: &[&str], lines: &str) -> f64 {
    let lines: Vec<_> = lines.split_inclusive('\n').collect();
    let mut halves = [0, 1].map(|half| {
        let name = format!("half{half}");
        sandbox.save(&name, lines[half * lines.len() / 2..][..lines.len() / 2].concat());
        let mut command = sandbox.program(env::current_exe().unwrap());
        command.arg("--spawn-loop").args(program).stdin(File::open(sandbox.path(&name)).unwrap());
        command.stdout(File::create(sandbox.path(name + ".printed")).unwrap());
        command
    });
    time_of(|| {
        let running = halves.each_mut().map(|half| half.spawn().unwrap());
        let statuses = running.map(wait_or_kill);
        assert!(statuses.iter().all(|it| it.is_some_and(|it| it.success())), "{statuses:?}");
    })
}

/// With nothing to set up for the child, the library calls `posix_spawn` and no more.
pub fn run(program: &str, arguments: &[String]) -> ExitCode {
    let lines = io::read_to_string(io::stdin()).unwrap();
    let succeeds = |line: &str| {
        let arguments = arguments.iter().map(|word| if word == "{}" { line } else { word });
        Command::new(program).args(arguments).status().unwrap().success()
    };
    if lines.lines().all(succeeds) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
