//! How fast real commands are started, beside other ways to start them.

use std::{
    process::{Command, Stdio},
    thread,
};

use super::{has_parallel, lines, parallel, submit, time_printing};
use crate::{
    harness::{Fleet, Sandbox},
    report::{Report, Target::*},
    timing::{medians, time_of},
};

/// The same work, in the form that each contender takes.
struct Race {
    tasks: usize,
    line: fn(usize) -> String,
    /// What xargs and the bare loop run, with a line as its last argument.
    program: &'static [&'static str],
    least_over_xargs: f64,
}

pub fn spawn(report: &mut Report, rounds: usize) {
    let line = |_| "/bin/true".to_owned();
    Race { tasks: 10_000, line, program: &["/bin/true"], least_over_xargs: 1.2 }
        .run(report, rounds);
}

pub fn bash(report: &mut Report, rounds: usize) {
    let line = |number| format!("echo $(({number} * 2))");
    let program = &["/bin/bash", "-c"];
    Race { tasks: 5_000, line, program, least_over_xargs: 1.0 }.run(report, rounds);
}

impl Race {
    fn run(&self, report: &mut Report, rounds: usize) {
        let (jobs, tasks) = (lines(self.tasks, self.line), self.tasks as f64);
        let fleet = Fleet::with_agents(&[1, 1]);
        fleet.save("jobs.txt", &jobs);
        let [floor, xargs, local, remote, local_ratio, remote_ratio] = medians(rounds, || {
            let sandbox = Sandbox::new();
            sandbox.save("jobs.txt", &jobs);
            let floor = self.bare_rate();
            let local = tasks / submit(&sandbox, "jobs.txt");
            let xargs = tasks / xargs(&sandbox, 2, self.program);
            let remote = tasks / submit(&fleet, "jobs.txt");
            [floor, xargs, local, remote, local / xargs, remote / xargs]
        });
        report.note("a bare posix_spawn loop", floor, "tasks/s");
        report.note("xargs -P2 -n1", xargs, "tasks/s");
        if has_parallel(report) {
            // It is so slow that fewer lines tell its rate.
            fleet.save("jobs.txt", lines(500, self.line));
            report.note("GNU parallel -j2", 500.0 / gnu_parallel(&fleet, 2), "tasks/s");
        }
        report.note("local cluster, started by the command", local, "tasks/s");
        report.note("mTLS, two agents of 1 slot", remote, "tasks/s");
        report.check(
            "local cluster over xargs",
            local_ratio,
            "times",
            AtLeast(self.least_over_xargs),
        );
        report.check("mTLS over xargs", remote_ratio, "times", AtLeast(self.least_over_xargs));
    }

    /// Two threads that only spawn and wait. For a plain command the library uses `posix_spawn`.
    fn bare_rate(&self) -> f64 {
        const EACH: usize = 1_000;
        let mut command = self.program.to_vec();
        let line = (self.line)(1);
        command.push(&line);
        let spawn_all = || {
            let mut task = Command::new(command[0]);
            task.args(&command[1..]).stdout(Stdio::null());
            (0..EACH).for_each(|_| assert!(task.status().unwrap().success()));
        };
        let seconds = time_of(|| {
            thread::scope(|scope| {
                scope.spawn(spawn_all);
                spawn_all();
            });
        });
        (2 * EACH) as f64 / seconds
    }
}

pub fn sleep(report: &mut Report, rounds: usize) {
    const IDEAL_SECONDS: f64 = 400.0 * 0.05 / 16.0;
    let jobs = "sleep 0.05\n".repeat(400);
    let (fleet, laptop) = (Fleet::with_agents(&[16]), Sandbox::new());
    fleet.save("jobs.txt", &jobs);
    laptop.save("jobs.txt", &jobs);
    let baseline = Sandbox::new();
    baseline.save("jobs.txt", "0.05\n".repeat(400));
    let [xargs, local, remote] = medians(rounds, || {
        let xargs = xargs(&baseline, 16, &["sleep"]);
        laptop.prints("submit -c true 1");
        [xargs, submit(&laptop, "-j 16 jobs.txt"), submit(&fleet, "jobs.txt")]
    })
    .map(|seconds| seconds / IDEAL_SECONDS);
    report.note("xargs -P16 over the ideal", xargs, "times");
    if has_parallel(report) {
        let ratio = gnu_parallel(&fleet, 16) / IDEAL_SECONDS;
        report.note("GNU parallel -j16 over the ideal", ratio, "times");
    }
    report.check("local cluster, -j 16, over the ideal", local, "times", AtMost(1.1));
    report.check("mTLS, an agent of 16 slots, over the ideal", remote, "times", AtMost(1.1));
}

pub fn templates(report: &mut Report, rounds: usize) {
    const TASKS: usize = 5_000;
    let sandbox = Sandbox::new();
    sandbox.save("items.txt", lines(TASKS, |number| format!("data/{number}.wav")));
    let plain = |number| format!("/bin/true data/{number}.wav data/{number}.flac");
    sandbox.save("jobs.txt", lines(TASKS, plain));
    sandbox.prints("submit -c true 1");
    let [plain, template, ratio] = medians(rounds, || {
        let plain = TASKS as f64 / submit(&sandbox, "jobs.txt");
        let template = TASKS as f64 / submit(&sandbox, "-c '/bin/true {} {.}.flac' :::: items.txt");
        [plain, template, template / plain]
    });
    report.note("plain lines", plain, "tasks/s");
    report.note("a template", template, "tasks/s");
    report.check("the template over plain lines", ratio, "times", AtLeast(0.9));
}

/// Times xargs on `jobs.txt`.
fn xargs(sandbox: &Sandbox, at_once: u32, program: &[&str]) -> f64 {
    let mut xargs = sandbox.program("xargs");
    xargs.args([&format!("-P{at_once}"), "-n1", "-d\\n", "-a", "jobs.txt"]).args(program);
    time_printing(sandbox, &mut xargs)
}

/// Times GNU parallel on `jobs.txt`.
fn gnu_parallel(sandbox: &Sandbox, at_once: u32) -> f64 {
    time_printing(sandbox, parallel(sandbox).args([&format!("-j{at_once}"), "-a", "jobs.txt"]))
}
