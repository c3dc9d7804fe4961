//! The list of scenarios, and the steps that they share.

mod balance;
mod buckets;
mod cgroup;
mod dispatch;
mod files;
mod footprint;
mod links;
mod peers;
mod postgres;
mod residents;
mod scale;
mod slurm;
mod soak;
mod streams;
mod takeover;
mod workflows;

use std::{fs::File, process::Command};

use crate::{harness::Sandbox, report::Report, timing::time_into};

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    /// Is also given the number of rounds.
    pub run: fn(&mut Report, usize),
}

const fn scenario(
    name: &'static str,
    run: fn(&mut Report, usize),
    about: &'static str,
) -> Scenario {
    Scenario { name, about, run }
}

pub const SCENARIOS: &[Scenario] = &[
    scenario("spawn", dispatch::spawn, "3,000 lines of /bin/true on 2 slots"),
    scenario(
        "simple",
        dispatch::simple,
        "3,000 lines with redirections, pipes and lists, on 2 slots",
    ),
    scenario("bash", dispatch::bash, "3,000 lines that need bash and print, on 2 slots"),
    scenario("cgroup", cgroup::spawn, "/bin/true with and without a cgroup, in an emulated guest"),
    scenario("sleep", dispatch::sleep, "400 lines of sleep 0.05 on 16 slots"),
    scenario("templates", dispatch::templates, "5,000 items in a template, and as plain lines"),
    scenario(
        "resident",
        residents::lines_for_cat,
        "100,000 lines through resident cats, on 2 slots",
    ),
    scenario("python", residents::python, "calls that do nothing, beside a process pool"),
    scenario("python-ray", residents::python_beside_ray, "the same calls, beside Ray"),
    scenario("python-million", residents::python_million, "1,000,000 calls through map"),
    scenario("latency", footprint::latency, "one task, from the command's start to its exit"),
    scenario("slurm", slurm::first_tasks, "--slurm on a real Slurm of two nodes"),
    scenario("idle", footprint::idle, "an agent with 2 workers and nothing to do"),
    scenario("output", streams::output, "one task that prints 1 GB"),
    scenario("pipe", streams::pipe, "--pipe, beside GNU parallel's"),
    scenario("traffic", files::traffic, "bytes on the nodes' links, for four stages and four jobs"),
    scenario("overlap", files::overlap, "transfer beside compute on a link of 100 Mbit/s"),
    scenario(
        "compression",
        links::compression,
        "text beside random bytes, at 100 Mbit/s and on loopback",
    ),
    scenario("streaming", links::streaming, "100 MB over two links of 100 Mbit/s, in and out"),
    scenario("peers", peers::shared_file, "one shared file of 100 MB to 8 nodes, at 100 Mbit/s"),
    scenario("buckets", buckets::traffic, "1 GB from one S3 bucket to another, on two nodes"),
    scenario("large-file", files::large_file, "one file of 2 GB, in and out on loopback"),
    scenario("small-files", files::small_files, "5,000 tasks with 4 KB in and 4 KB out"),
    scenario("workflow-large", workflows::large, "a graph of 100,000 tasks, and again when done"),
    scenario("workflow-rate", workflows::trivial, "5,000 trivial tasks, beside make and Snakemake"),
    scenario("workflow-chain", workflows::chain, "200 steps in a row, beside make and Snakemake"),
    scenario(
        "workflow-traffic",
        workflows::traffic,
        "bytes on the links, for chains on three hosts",
    ),
    scenario("throughput", scale::throughput, "instant tasks on 8 simulated agents, and web"),
    scenario(
        "postgres",
        postgres::throughput,
        "instant tasks with the store in PostgreSQL, near and far",
    ),
    scenario("million", scale::million, "a job of 1,000,000 lines"),
    scenario("ten-million", scale::ten_million, "a job of 10,000,000 lines"),
    scenario("agents-100", scale::agents::<100>, "100 simulated agents of 1 slot"),
    scenario("agents-1000", scale::agents::<1_000>, "1,000 simulated agents of 1 slot"),
    scenario("agents-10000", scale::agents::<10_000>, "10,000 simulated agents of 1 slot"),
    scenario("queued-jobs", scale::queued_jobs, "200,000 instant tasks, with 10,000 jobs queued"),
    scenario("round-trip", balance::round_trip, "tasks of 10 ms, 20 ms from the coordinator"),
    scenario("skew", balance::skew, "uneven batches on four agents of 2 slots"),
    scenario(
        "takeover",
        takeover::pause::<1_000, 10_000_000>,
        "1,000 agents and 10,000,000 tasks lose their leader",
    ),
    scenario("handover", takeover::pause::<8, 1_000_000>, "the same, for 8 agents"),
    scenario("soak-takeovers", takeover::soak, "20,000 appending tasks under 50 takeovers"),
    scenario("soak", soak::lines, "20,000 appending tasks under 50 random kills"),
    scenario("soak-files", soak::files, "5,000 pipelines with files under 50 random kills"),
    scenario("soak-peers", soak::peers, "2,000 tasks that share 200 files, under 50 random kills"),
];

/// Times `cluster submit`, whose standard output goes to the file `printed`.
fn submit(sandbox: &Sandbox, options: &str) -> f64 {
    time_printing(sandbox, &mut sandbox.line(&format!("submit {options}")))
}

/// Times a command whose standard output goes to the file `printed`.
fn time_printing(sandbox: &Sandbox, command: &mut Command) -> f64 {
    time_into(command, File::create(sandbox.path("printed")).unwrap())
}

/// GNU parallel, without the user's own settings.
fn parallel(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.program("parallel");
    command.env("PARALLEL_HOME", sandbox.path("")).env("PARALLEL_SHELL", "bash").arg("--plain");
    command
}

/// Says so if GNU parallel is missing.
fn has_parallel(report: &Report) -> bool {
    let version = Command::new("parallel").arg("--version").output();
    let is_there = version.is_ok_and(|output| output.stdout.starts_with(b"GNU parallel"));
    if !is_there {
        report.skip("GNU parallel, for the comparison with it");
    }
    is_there
}

/// A line for each number from 1 to `count`.
fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|number| line(number) + "\n").collect()
}
