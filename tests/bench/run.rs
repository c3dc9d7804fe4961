//! Measures the real binary against its targets. docs/performance.md has the methods and figures.

mod data;
mod delay;
#[path = "../e2e/harness/mod.rs"]
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod harness;
mod load;
mod remote;
mod report;
#[path = "../rig/mod.rs"]
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod rig;
mod scenarios;
mod spawn_loop;
mod timing;
mod usage;

use std::{
    env,
    num::NonZero,
    os::unix::process::CommandExt,
    panic::{self, AssertUnwindSafe},
    process::{Command, ExitCode},
};

use clap::{Parser, builder::PossibleValuesParser};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::{report::Report, scenarios::SCENARIOS};

/// Measures the real binary against its targets, and exits 1 if it misses any.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Arguments {
    /// The scenarios to run [default: all]
    #[arg(value_name = "NAME", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|it| it.name)))]
    names: Vec<String>,
    /// List the scenarios
    #[arg(long)]
    list: bool,
    /// How often contenders take their turn; the median counts
    #[arg(long, value_name = "N", default_value = "9")]
    rounds: NonZero<usize>,
    /// Be one half of the spawn loop: run this with each line of standard input
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    spawn_loop: Vec<String>,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> ExitCode {
    let Arguments { names, list, rounds, spawn_loop, .. } = Arguments::parse();
    if let [program, arguments @ ..] = spawn_loop.as_slice() {
        return spawn_loop::run(program, arguments);
    }
    let chosen = SCENARIOS.iter().filter(|it| names.is_empty() || names.contains(&it.name.into()));
    if list {
        chosen.for_each(|scenario| println!("{:<12} {}", scenario.name, scenario.about));
        return ExitCode::SUCCESS;
    }
    shed_library_path();
    keep_to_two_cpus();
    let mut report = Report::default();
    for scenario in chosen {
        report.begin(scenario.name, scenario.about);
        let run = AssertUnwindSafe(|| (scenario.run)(&mut report, rounds.get()));
        if panic::catch_unwind(run).is_err() {
            report.fail();
        }
    }
    if report.conclude() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Starts over without the library path that cargo sets, which every spawned program would search.
fn shed_library_path() {
    const VARIABLE: &str = "LD_LIBRARY_PATH";
    if env::var_os(VARIABLE).is_some() {
        let mut again = Command::new(env::current_exe().unwrap());
        let error = again.args(env::args_os().skip(1)).env_remove(VARIABLE).exec();
        panic!("cannot start the benchmark again: {error}");
    }
}

/// The targets are for two CPUs. Every thread and process inherits the choice.
fn keep_to_two_cpus() {
    let (allowed, mut two) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).for_each(|cpu| two.set(cpu));
    sched_setaffinity(None, &two).unwrap();
}
