//! How fast real commands are started, beside other ways to start them.

use std::fs;

use super::{has_parallel, lines, parallel, submit, time_printing};
use crate::{
    harness::{Fleet, Sandbox},
    report::{Report, Target::*},
    spawn_loop,
    timing::{in_any_order, medians},
};

const RACE_TASKS: usize = 3_000;
const BASH: &[&str] = &["/bin/bash", "-c", "{}"];

/// The same lines for every contender, on 2 slots.
struct Race {
    line: fn(usize) -> String,
    /// What xargs and the spawn loop run, with a line in place of `{}`. They must get no argument
    /// that the line lacks: with one, `true` loads its locale, which takes time.
    program: &'static [&'static str],
    least_over_xargs: f64,
    least_over_loop: Option<f64>,
}

pub fn spawn(report: &mut Report, rounds: usize) {
    let (line, program) = (|_| "/bin/true".to_owned(), &["/bin/true"]);
    Race { line, program, least_over_xargs: 1.2, least_over_loop: Some(0.9) }.run(report, rounds);
}

pub fn simple(report: &mut Report, rounds: usize) {
    let line = |number: usize| match number % 8 {
        0 => "tr a-z A-Z <in.txt >/dev/null".to_owned(),
        1 => "cat in.txt | wc -l >/dev/null".to_owned(),
        2 => "cmp in.txt in.txt && touch done".to_owned(),
        3 => "LC_ALL=C wc -c in.txt >>log 2>&1".to_owned(),
        4 => format!("grep -c '^{number} ' in.txt || basename 'no {number}.txt' .txt"),
        5 => format!("head -n {} in.txt > \"part {}\"", number % 50, number % 100),
        6 => "cut -d ' ' -f 2 in.txt | tail -n 1".to_owned(),
        _ => format!("mkdir -p out; cp in.txt out/{number}"),
    };
    Race { line, program: BASH, least_over_xargs: 1.7, least_over_loop: None }.run(report, rounds);
}

pub fn bash(report: &mut Report, rounds: usize) {
    let line = |number| format!("echo $(({number} * 2))");
    Race { line, program: BASH, least_over_xargs: 1.05, least_over_loop: None }.run(report, rounds);
}

impl Race {
    fn run(&self, report: &mut Report, rounds: usize) {
        let (jobs, with_parallel) = (lines(RACE_TASKS, self.line), has_parallel(report));
        let rate = |sandbox: &Sandbox, time: &dyn Fn(&Sandbox) -> f64| {
            sandbox.save("jobs.txt", &jobs);
            sandbox.save("in.txt", lines(50, |number| format!("{number} words")));
            RACE_TASKS as f64 / time(sandbox)
        };
        let figures = medians(rounds, || {
            let (laptop, baseline) = (Sandbox::new(), Sandbox::new());
            let fleet = Fleet::with_agents(&[1, 1]);
            let ours = |sandbox: &Sandbox| submit(sandbox, "jobs.txt");
            let [bare, xargs, parallel, local, remote] = in_any_order([
                &|| rate(&Sandbox::new(), &|it| spawn_loop::time(it, self.program, &jobs)),
                &|| rate(&baseline, &|it| xargs(it, 2, self.program)),
                &|| match with_parallel {
                    true => rate(&Sandbox::new(), &|it| gnu_parallel(it, 2)),
                    false => f64::NAN,
                },
                &|| rate(&laptop, &ours),
                &|| rate(&fleet, &ours),
            ]);
            for sandbox in [&laptop, &*fleet] {
                assert!(results(sandbox) == results(&baseline), "the results differ");
            }
            let over = [local / xargs, remote / xargs, local / bare, remote / bare];
            [
                bare,
                xargs,
                parallel,
                local,
                remote,
                local / parallel,
                over[0],
                over[1],
                over[2],
                over[3],
            ]
        });
        let [bare, xargs, parallel, local, remote, over_parallel, ratios @ ..] = figures;
        report.note("a spawn loop", bare, "tasks/s");
        report.note("xargs -P2", xargs, "tasks/s");
        report.note("local cluster, started by the command", local, "tasks/s");
        report.note("mTLS, two agents of 1 slot", remote, "tasks/s");
        if with_parallel {
            report.note("GNU parallel -j2", parallel, "tasks/s");
            report.note("local cluster over GNU parallel", over_parallel, "times");
        }
        let targets = [("xargs", Some(self.least_over_xargs)), ("the loop", self.least_over_loop)];
        for ((yardstick, least), ratios) in targets.into_iter().zip(ratios.chunks(2)) {
            for (ours, &ratio) in ["local cluster", "mTLS"].into_iter().zip(ratios) {
                let label = format!("{ours} over {yardstick}");
                match least {
                    Some(least) => report.check(&label, ratio, "times", AtLeast(least)),
                    None => report.note(&label, ratio, "times"),
                }
            }
        }
    }
}

/// The lines that a race printed and logged, in any order, and how many files it copied.
fn results(sandbox: &Sandbox) -> (Vec<String>, usize) {
    let texts = ["printed", "log"].map(|name| fs::read_to_string(sandbox.path(name)).ok());
    let mut lines: Vec<_> = texts.iter().flatten().flat_map(|text| text.lines()).collect();
    lines.sort();
    let copies = fs::read_dir(sandbox.path("out")).map_or(0, Iterator::count);
    (lines.into_iter().map(str::to_owned).collect(), copies)
}

pub fn sleep(report: &mut Report, rounds: usize) {
    const IDEAL_SECONDS: f64 = 400.0 * 0.05 / 16.0;
    let (jobs, with_parallel) = ("sleep 0.05\n".repeat(400), has_parallel(report));
    let (fleet, laptop) = (Fleet::with_agents(&[16]), Sandbox::new());
    fleet.save("jobs.txt", &jobs);
    laptop.save("jobs.txt", &jobs);
    let baseline = Sandbox::new();
    baseline.save("jobs.txt", "0.05\n".repeat(400));
    let [xargs, parallel, local, remote] = medians(rounds, || {
        in_any_order([
            &|| xargs(&baseline, 16, &["sleep", "{}"]),
            &|| if with_parallel { gnu_parallel(&laptop, 16) } else { f64::NAN },
            &|| {
                laptop.prints("submit -c true 1");
                submit(&laptop, "-j 16 jobs.txt")
            },
            &|| submit(&fleet, "jobs.txt"),
        ])
        .map(|seconds| seconds / IDEAL_SECONDS)
    });
    report.note("xargs -P16 over the ideal", xargs, "times");
    if with_parallel {
        report.note("GNU parallel -j16 over the ideal", parallel, "times");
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
        let rate = |options| TASKS as f64 / submit(&sandbox, options);
        let template = || rate("-c '/bin/true {} {.}.flac' :::: items.txt");
        let [plain, template] = in_any_order([&|| rate("jobs.txt"), &template]);
        [plain, template, template / plain]
    });
    report.note("plain lines", plain, "tasks/s");
    report.note("a template", template, "tasks/s");
    report.check("the template over plain lines", ratio, "times", AtLeast(0.9));
}

/// Times xargs on `jobs.txt`.
fn xargs(sandbox: &Sandbox, at_once: u32, program: &[&str]) -> f64 {
    let mut xargs = sandbox.program("xargs");
    xargs.args([&format!("-P{at_once}"), "-I{}", "-d\\n", "-a", "jobs.txt"]).args(program);
    time_printing(sandbox, &mut xargs)
}

/// Times GNU parallel on `jobs.txt`.
fn gnu_parallel(sandbox: &Sandbox, at_once: u32) -> f64 {
    time_printing(sandbox, parallel(sandbox).args([&format!("-j{at_once}"), "-a", "jobs.txt"]))
}
