//! Jobs that carry their inputs and outputs, and the links that those cross.

use std::{fs, process::Command, thread, time::Duration};

use serde_json::Value;

use super::{lines, submit};
use crate::{
    data::{self, SHIFT},
    harness::{Fleet, Process, Sandbox, text},
    remote::RemoteFleet,
    report::{Report, Target::*},
    timing::{medians, time},
    usage::with_peak_mib,
};

pub const LINKS_NEED: &str = "root, for network namespaces";

pub fn traffic(report: &mut Report, _rounds: usize) {
    const TASKS: usize = 12;
    const BYTES: usize = 1 << 20;
    if !rustix::process::geteuid().is_root() {
        return report.skip(LINKS_NEED);
    }
    let fleet = RemoteFleet::start("");
    let stages = [
        ("in", "a", format!("{{ {SHIFT} <{{}}.in; head -c {} /dev/urandom; }} >{{}}.a", 9 * BYTES)),
        ("a", "b", format!("{SHIFT} <{{}}.a >{{}}.b")),
        ("b", "c", format!("{SHIFT} <{{}}.b >{{}}.c")),
        ("c", "out", format!("head -c {BYTES} {{}}.c | {SHIFT} >{{}}.out")),
    ];
    let over_payload = |jobs: &[String]| {
        save_inputs(&fleet.head, TASKS, BYTES);
        let before = fleet.bytes_on_links();
        for job in jobs {
            time(&mut fleet.line(&format!("submit {job} :::: items")));
        }
        let crossed = fleet.bytes_on_links() - before;
        check_outputs(&fleet.head, TASKS, 4);
        crossed as f64 / (2 * TASKS * BYTES) as f64
    };
    let commands: String = stages.iter().map(|(.., command)| format!(" -c '{command}'")).collect();
    let staged = over_payload(&[format!("--in {{}}.in --out {{}}.out {commands}")]);
    let apart = over_payload(
        &stages
            .map(|(from, to, command)| format!("--in {{}}.{from} --out {{}}.{to} -c '{command}'")),
    );
    report.note("four jobs, over inputs plus outputs", apart, "times");
    report.check("four stages, over inputs plus outputs", staged, "times", AtMost(1.08));
}

pub fn overlap(report: &mut Report, _rounds: usize) {
    const TASKS: usize = 80;
    const SECONDS_EACH: f64 = 0.2;
    const MEGABITS: u32 = 100;
    const BYTES_PER_SECOND: f64 = MEGABITS as f64 * 1e6 / 8.0;
    const HEARTBEAT_SECONDS: f64 = 0.5;
    if !rustix::process::geteuid().is_root() {
        return report.skip(LINKS_NEED);
    }
    // An agent reports four times in each timeout.
    let fleet = RemoteFleet::start(&format!("--agent-timeout {}", 4.0 * HEARTBEAT_SECONDS));
    fleet.limit_links(MEGABITS);
    // Each input takes as long on the bare link as its task computes, and so does each output.
    save_inputs(&fleet.head, TASKS, (SECONDS_EACH * BYTES_PER_SECOND) as usize);
    let command = format!("{SHIFT} <{{}}.in >{{}}.out & sleep {SECONDS_EACH}; wait");
    let mut submit =
        fleet.line(&format!("submit --in {{}}.in --out {{}}.out -c '{command}' :::: items"));
    let submitter = thread::spawn(move || time(&mut submit));
    let mut silence: f64 = 0.0;
    while !submitter.is_finished() {
        silence = silence.max(longest_silence(&mut fleet.line("nodes --json")));
        thread::sleep(Duration::from_millis(100));
    }
    let whole = submitter.join().unwrap();
    check_outputs(&fleet.head, TASKS, 1);
    let compute = SECONDS_EACH * (TASKS / RemoteFleet::NODES) as f64;
    let each_way = fleet.bytes_on_links() as f64 / (2 * RemoteFleet::NODES) as f64;
    let transfer = each_way / BYTES_PER_SECOND;
    report.note("compute alone", compute, "s");
    report.note("transfer alone, each way, with headers", transfer, "s");
    report.note("the whole", whole, "s");
    report.check("the whole over the larger", whole / compute.max(transfer), "times", AtMost(1.2));
    let label = "longest silence, with a heartbeat every 0.5 s";
    report.check(label, silence, "s", AtMost(2.0 * HEARTBEAT_SECONDS));
}

fn longest_silence(nodes: &mut Command) -> f64 {
    let silence = |line| serde_json::from_str::<Value>(line).unwrap()["silent_seconds"].as_f64();
    let listing = text(&Process::spawn(nodes).finish().stdout);
    listing.lines().map(|line| silence(line).unwrap()).reduce(f64::max).unwrap()
}

pub fn large_file(report: &mut Report, rounds: usize) {
    let source = Sandbox::new();
    let big = source.path("big");
    data::write_random_megabytes(&big, 2_000);
    let [copy, inward, outward, memory] = medians(rounds, || {
        let copy = data::time_copy_and_sync(&big);
        // A fleet for each direction, so that neither finds the bytes already there.
        let (inward, inward_memory) = {
            let fleet = Fleet::with_agents(&[2]);
            fs::hard_link(&big, fleet.path("big")).unwrap();
            with_peak_mib(|| submit(&fleet, "--in {} -c 'test -s {}' big"))
        };
        let fleet = Fleet::with_agents(&[2]);
        let job = format!("--out {{}} -c 'ln \"{}\" {{}}' big", big.display());
        let (outward, outward_memory) = with_peak_mib(|| submit(&fleet, &job));
        assert_eq!(data::size(&fleet.path("big")), data::size(&big));
        [copy, inward / copy, outward / copy, inward_memory.max(outward_memory)]
    });
    report.note("cp and sync", copy, "s");
    report.check("to the node, over that", inward, "times", AtMost(3.0));
    report.check("from the node, over that", outward, "times", AtMost(3.0));
    report.check("peak memory of the largest process", memory, "MiB", AtMost(150.0));
}

pub fn small_files(report: &mut Report, rounds: usize) {
    const TASKS: usize = 5_000;
    let rate = |command: &str, passes| {
        let fleet = Fleet::with_agents(&[1, 1]);
        save_inputs(&fleet, TASKS, 4 << 10);
        let job = format!("--in {{}}.in --out {{}}.out -c '{command}' :::: items");
        let seconds = submit(&fleet, &job);
        check_outputs(&fleet, TASKS, passes);
        TASKS as f64 / seconds
    };
    let [plain, shell] = medians(rounds, || {
        [rate("cp {}.in {}.out", 0), rate(&format!("{SHIFT} <{{}}.in >{{}}.out"), 1)]
    });
    report.check("cp, on two agents of 1 slot with mTLS", plain, "tasks/s", AtLeast(500.0));
    report.note("tr, with redirections", shell, "tasks/s");
}

/// Writes `1.in`, `2.in` and so on, and their numbers in `items`.
fn save_inputs(sandbox: &Sandbox, count: usize, bytes: usize) {
    sandbox.save("items", lines(count, |number| number.to_string()));
    (1..=count).for_each(|number| sandbox.save(format!("{number}.in"), data::random_bytes(bytes)));
}

fn check_outputs(sandbox: &Sandbox, count: usize, passes: u8) {
    for number in 1..=count {
        let [input, output] = ["in", "out"].map(|kind| sandbox.path(format!("{number}.{kind}")));
        assert!(data::is_shifted(&input, &output, passes), "{} is wrong", output.display());
    }
}
