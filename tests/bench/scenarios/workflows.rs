//! Workflows, beside GNU make and Snakemake on the same graphs.

use std::{fs, process::Command, time::Instant};

use super::{files::LINKS_NEED, lines};
use crate::{
    harness::{Process, Sandbox, ended, text},
    remote::RemoteFleet,
    report::{Report, Target::*},
    timing::{in_any_order, medians, time_of, wait_until},
};

const LARGE_TASKS: usize = 100_000;
const TRIVIAL_TASKS: usize = 5_000;
const CHAIN_STEPS: usize = 200;
const CHAINS: usize = 8;
const CHAIN_MEGABYTES: usize = 20;

/// A graph in the words of each tool, which all run it on 2 slots.
struct Graph {
    workflow: String,
    makefile: String,
    snakefile: String,
    /// A file that only a whole run leaves, and what it holds.
    last: (String, String),
    items: usize,
}

impl Graph {
    /// Each item is written to a file by one task, and copied by another.
    fn wide(tasks: usize) -> Self {
        let items = tasks / 2;
        Self {
            workflow: "[lists]\nn = { lines = 'items' }\n\
                [[step]]\nname = 'a'\nfor = 'n'\nout = 'a/{n}'\nrun = 'echo {n} >{out}'\n\
                [[step]]\nname = 'b'\nfor = 'n'\nin = 'a/{n}'\nout = 'b/{n}'\nrun = 'cp {in} {out}'\n"
                .into(),
            makefile: "MAKEFLAGS += -r\nN := $(shell mkdir -p a b; cat items)\nall: $(N:%=b/%)\n\
                $(N:%=a/%): a/%:\n\techo $* >$@\n$(N:%=b/%): b/%: a/%\n\tcp $< $@\n"
                .into(),
            snakefile: "rule all:\n  input: expand('b/{n}', n=open('items').read().split())\n\
                rule a:\n  output: 'a/{n}'\n  shell: 'echo {wildcards.n} >{output}'\n\
                rule b:\n  input: 'a/{n}'\n  output: 'b/{n}'\n  shell: 'cp {input} {output}'\n"
                .into(),
            last: (format!("b/{items}"), format!("{items}\n")),
            items,
        }
    }

    /// Each step copies the file of the one before.
    fn chain(steps: usize) -> Self {
        let each = |step: fn(usize, usize) -> String| lines(steps, |to| step(to - 1, to));
        Self {
            workflow: each(|from, to| {
                format!(
                    "[[step]]\nname = 's{to}'\nin = 'f{from}'\nout = 'f{to}'\nrun = 'cp {{in}} {{out}}'"
                )
            }),
            makefile: format!("all: f{steps}\n")
                + &each(|from, to| format!("f{to}: f{from}\n\tcp $< $@")),
            snakefile: format!("rule all:\n  input: 'f{steps}'\n")
                + &each(|from, to| {
                    format!(
                        "rule s{to}:\n  input: 'f{from}'\n  output: 'f{to}'\n  shell: 'cp {{input}} {{output}}'"
                    )
                }),
            last: (format!("f{steps}"), "start\n".into()),
            items: 0,
        }
    }

    /// A folder with the graph in it, whose local cluster is up.
    fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::with_slots(2);
        sandbox.save("workflow.toml", &self.workflow);
        sandbox.save("Makefile", &self.makefile);
        sandbox.save("Snakefile", &self.snakefile);
        sandbox.save("items", lines(self.items, |number| number.to_string()));
        sandbox.save("f0", "start\n");
        sandbox.prints("submit -c true warm");
        sandbox
    }

    /// The seconds of a first run, and of one with nothing to do.
    fn time_twice(&self, tool: fn(&Sandbox) -> Command) -> [f64; 2] {
        let sandbox = self.sandbox();
        let seconds = [(); 2].map(|()| time_long(tool(&sandbox)));
        assert_eq!(sandbox.contents(&self.last.0), self.last.1);
        seconds
    }

    /// The seconds of ours, make and Snakemake.
    fn race(&self, with_snakemake: bool) -> [f64; 3] {
        let first = |tool| self.time_twice(tool)[0];
        let theirs = || if with_snakemake { first(snakemake) } else { f64::NAN };
        in_any_order([&|| first(cluster), &|| first(make), &theirs])
    }
}

/// Some of these take longer than other scenarios' commands may, so each has a limit of its own.
fn limited(sandbox: &Sandbox, program: &str) -> Command {
    let mut command = sandbox.program("timeout");
    command.args(["30m", program]);
    command
}

fn time_long(mut command: Command) -> f64 {
    time_of(|| {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{command:?} failed: {}", text(&output.stderr));
    })
}

fn cluster(sandbox: &Sandbox) -> Command {
    let mut command = limited(sandbox, "cluster");
    command.arg("run");
    command
}

fn make(sandbox: &Sandbox) -> Command {
    let mut command = limited(sandbox, "make");
    command.args(["-s", "-j2"]);
    command
}

fn snakemake(sandbox: &Sandbox) -> Command {
    let mut command = limited(sandbox, "snakemake");
    command.args(["--cores", "2", "--scheduler", "greedy", "--quiet", "all"]);
    command.env("XDG_CACHE_HOME", sandbox.path("cache"));
    command
}

fn has_snakemake(report: &Report) -> bool {
    let is_there = Command::new("snakemake").arg("--version").output().is_ok();
    if !is_there {
        report.skip("Snakemake, for the comparison with it");
    }
    is_there
}

pub fn large(report: &mut Report, _rounds: usize) {
    let (tenth, whole) = (Graph::wide(LARGE_TASKS / 10), Graph::wide(LARGE_TASKS));
    report.check("100,000 tasks: the first starts after", first_start(&whole), "s", AtMost(2.0));
    let ([small, small_again], [large, again]) =
        (tenth.time_twice(cluster), whole.time_twice(cluster));
    report.note("all have ended after", large, "s");
    report.check("a run with nothing to do", again, "s", AtMost(5.0));
    report.check("the time, over that of a tenth as many", large / small, "times", AtMost(12.0));
    report.check("the same with nothing to do", again / small_again, "times", AtMost(12.0));
    let [first, again] = whole.time_twice(make);
    report.note("GNU make", first, "s");
    report.note("GNU make with nothing to do", again, "s");
    if has_snakemake(report) {
        let sandbox = tenth.sandbox();
        let mut planning = snakemake(&sandbox);
        planning.arg("--dry-run");
        report.note("Snakemake, only to plan a tenth as many", time_long(planning), "s");
    }
}

fn first_start(graph: &Graph) -> f64 {
    let sandbox = graph.sandbox();
    let started = sandbox.path("started");
    let marking = format!(": >{}; echo", started.display());
    sandbox.save("workflow.toml", graph.workflow.replace("echo", &marking));
    let (began, run) = (Instant::now(), sandbox.begin("run"));
    wait_until("a task starts", || started.exists());
    let seconds = began.elapsed().as_secs_f64();
    sandbox.prints("cancel last");
    ended(run, 1);
    seconds
}

pub fn trivial(report: &mut Report, rounds: usize) {
    let (graph, with_snakemake) = (Graph::wide(TRIVIAL_TASKS), has_snakemake(report));
    let [ours, make, snakemake, over] = medians(rounds, || {
        let [ours, make, snakemake] =
            graph.race(with_snakemake).map(|it| TRIVIAL_TASKS as f64 / it);
        [ours, make, snakemake, ours / snakemake]
    });
    report.note("cluster", ours, "tasks/s");
    report.note("GNU make", make, "tasks/s");
    if with_snakemake {
        report.note("Snakemake", snakemake, "tasks/s");
        report.check("cluster over Snakemake", over, "times", AtLeast(20.0));
    }
}

pub fn chain(report: &mut Report, rounds: usize) {
    let (graph, with_snakemake) = (Graph::chain(CHAIN_STEPS), has_snakemake(report));
    let each = |seconds: f64| seconds * 1e3 / CHAIN_STEPS as f64;
    let [ours, make, snakemake] = medians(rounds, || graph.race(with_snakemake).map(each));
    report.check("cluster, a step", ours, "ms", AtMost(15.0));
    report.note("GNU make", make, "ms");
    if with_snakemake {
        report.note("Snakemake", snakemake, "ms");
    }
}

/// Chains of four one-to-one steps, each of which makes other bytes that do not compress.
pub fn traffic(report: &mut Report, _rounds: usize) {
    if !rustix::process::geteuid().is_root() {
        return report.skip(LINKS_NEED);
    }
    let fleet = RemoteFleet::start("");
    let step = |to: usize| {
        let from = to - 1;
        format!(
            "[[step]]\nname = 's{to}'\nfor = 'f'\nin = '{from}/{{f/}}'\nout = '{to}/{{f/}}'\n\
             run = '(echo {to}; cat {{in}}) >{{out}}'"
        )
    };
    fleet
        .head
        .save("workflow.toml", "[lists]\nf = { files = '0/*' }\n".to_owned() + &lines(4, step));
    fs::create_dir(fleet.head.path("0")).unwrap();
    for chain in 0..CHAINS {
        crate::data::write_random_megabytes(
            &fleet.head.path(format!("0/{chain}")),
            CHAIN_MEGABYTES,
        );
    }
    let before = [fleet.bytes_on_head_link(), fleet.bytes_on_links()];
    ended(Process::spawn(&mut fleet.line("run")), 0);
    let on_head = (fleet.bytes_on_head_link() - before[0]) as f64;
    // What goes from node to node crosses both their links.
    let between_nodes = ((fleet.bytes_on_links() - before[1]) as f64 - on_head).max(0.0) / 2.0;
    let size = |step| (0..CHAINS).map(move |chain| format!("{step}/{chain}"));
    let [sources, results] = [0, 4].map(|step| {
        size(step).map(|name| fs::metadata(fleet.head.path(name)).unwrap().len()).sum::<u64>()
            as f64
    });
    let over = on_head / (sources + results);
    report.check("the coordinator's link, over sources and results", over, "times", AtMost(1.1));
    let stayed = 100.0 * (1.0 - between_nodes / (3.0 * sources));
    report.check("intermediate bytes that went to no other node", stayed, "%", AtLeast(90.0));
}
