//! A long job under random `kill -9` of the coordinator and the agents.
//!
//! Every run of a task appends a line to one log, so the log tells what ran, where, and in which
//! order. A repeat is put down to an agent only if that agent was killed between the two runs.

use std::{collections::HashMap, fs, ops::Range, thread, time::Duration};

use crate::{
    data::{self, SHIFT},
    harness::{Fleet, Process, Signal, ended, is_alive, text},
    report::{Report, Target::*},
    timing::wait_until,
};

const KILLS: usize = 50;
const AGENTS: usize = 3;
/// The length of a line such as `00042 node1`.
const LINE_BYTES: usize = 12;

struct AgentKill {
    node: String,
    /// The lines of the log from just before the kill until the agent was back.
    lines: Range<usize>,
}

pub fn lines(report: &mut Report, _rounds: usize) {
    let mut soak = Soak::new(20_000);
    let options = format!("-c '{}; echo {{}}'", soak.append());
    soak.run(report, &options);
}

pub fn files(report: &mut Report, _rounds: usize) {
    let mut soak = Soak::new(5_000);
    for (index, item) in soak.items.iter().enumerate() {
        // Small files travel inside messages, and large ones as transfers of their own.
        let size = if index % 10 == 0 { 500_000 } else { 2_000 };
        soak.fleet.save(format!("{item}.in"), data::random_bytes(size));
    }
    let stages = [
        format!("{}; {SHIFT} <{{}}.in >intermediate", soak.append()),
        format!("{SHIFT} <intermediate >{{}}.out; echo {{}}"),
    ];
    soak.run(report, &format!("--in {{}}.in --out {{}}.out -c '{}'", stages.join("' -c '")));

    let path = |item: &str, kind| soak.fleet.path(format!("{item}.{kind}"));
    let is_wrong = |item: &str| !data::is_shifted(&path(item, "in"), &path(item, "out"), 2);
    let wrong = soak.items.iter().filter(|item| is_wrong(item)).count();
    report.check("outputs missing or wrong", wrong as f64, "files", AtMost(0.0));
    let search = soak.fleet.shell("find \"$CLUSTER_HOME\" -name intermediate");
    let left = text(&search.finish().stdout).lines().count();
    report.check("intermediates left on nodes", left as f64, "files", AtMost(0.0));
}

/// Ten tasks in a row read one file, so nodes fetch it from each other while they are killed.
pub fn peers(report: &mut Report, _rounds: usize) {
    let mut soak = Soak::new(2_000);
    for (index, item) in soak.items.iter().enumerate() {
        let path = soak.fleet.path(format!("{item}.in"));
        match index % 10 {
            0 => fs::write(path, data::random_bytes(4_000_000)).unwrap(),
            _ => {
                let first = soak.fleet.path(format!("{}.in", soak.items[index / 10 * 10]));
                fs::hard_link(first, path).unwrap();
            }
        }
    }
    let folder = soak.fleet.path("");
    let command =
        format!("{}; cmp {{}}.in {}{{}}.in && echo {{}}", soak.append(), folder.display());
    soak.run(report, &format!("--in {{}}.in -c '{command}'"));
    let network = &soak.fleet.listed("report last")[0]["network"];
    let megabytes = network["peer_bytes"].as_f64().unwrap() / 1e6;
    report.check("fetched from other nodes", megabytes, "MB", AtLeast(4.0));
}

struct Soak {
    fleet: Fleet,
    items: Vec<String>,
    agent_kills: Vec<AgentKill>,
}

impl Soak {
    fn new(tasks: usize) -> Self {
        let fleet = Fleet::with_agents(&[2; AGENTS]);
        let items: Vec<_> = (1..=tasks).map(|number| format!("{number:05}")).collect();
        fleet.save("items", items.join("\n"));
        fleet.save("log", "");
        Self { fleet, items, agent_kills: Vec::new() }
    }

    fn append(&self) -> String {
        format!("echo {{}} $CLUSTER_NODE >>\"{}\"", self.fleet.path("log").display())
    }

    fn logged(&self) -> usize {
        data::size(&self.fleet.path("log")) as usize / LINE_BYTES
    }

    fn run(&mut self, report: &mut Report, options: &str) {
        let submit = self.fleet.begin(&format!("submit {options} :::: items"));
        let in_time = self.kill_at_random(&submit);
        wait_until("the job ends", || !is_alive(submit.pid()));
        let printed = ended(submit, 0).stdout;
        let agent_kills = self.agent_kills.len();
        report.note("kills of the coordinator", (KILLS - agent_kills) as f64, "");
        report.note("kills of an agent", agent_kills as f64, "");
        report.check("kills while work remained", in_time as f64, "", AtLeast(KILLS as f64));
        self.judge_log(report);

        let mut prints = HashMap::<&str, usize>::new();
        printed.lines().for_each(|line| *prints.entry(line).or_default() += 1);
        let wrong = self.items.iter().filter(|item| prints.get(item.as_str()) != Some(&1)).count();
        report.check("output not printed exactly once", wrong as f64, "tasks", AtMost(0.0));
    }

    /// Progress sets the pace, so the kills are spread over the job on any machine. Returns how
    /// many came before its end.
    fn kill_at_random(&mut self, submit: &Process) -> usize {
        let tasks = self.items.len();
        let mut moments: Vec<_> = (0..KILLS).map(|_| fastrand::usize(1..tasks * 4 / 5)).collect();
        moments.sort_unstable();
        let is_running = || is_alive(submit.pid());
        let mut in_time = 0;
        for moment in moments {
            wait_until("the job goes on", || self.logged() >= moment || !is_running());
            in_time += usize::from(is_running());
            if fastrand::bool() { self.kill_coordinator() } else { self.kill_agent() }
        }
        in_time
    }

    fn kill_coordinator(&mut self) {
        self.fleet.stop_coordinator(Signal::KILL);
        thread::sleep(Duration::from_millis(fastrand::u64(..200)));
        self.fleet.start_coordinator();
    }

    fn kill_agent(&mut self) {
        let (node, before) = (format!("node{}", fastrand::usize(1..=AGENTS)), self.logged());
        self.fleet.stop_agent(&node, Signal::KILL);
        self.fleet.add_agent(&node, "--slots 2");
        self.agent_kills.push(AgentKill { node, lines: before..self.logged() });
    }

    fn judge_log(&self, report: &mut Report) {
        let log = fs::read_to_string(self.fleet.path("log")).unwrap();
        let mut latest_runs = HashMap::new();
        let (mut explained, mut needless) = (0, 0);
        for (position, line) in log.lines().enumerate() {
            let (item, node) = line.split_once(' ').unwrap();
            let Some((earlier, node)) = latest_runs.insert(item, (position, node)) else {
                continue;
            };
            let explains = |kill: &AgentKill| {
                kill.node == node && earlier < kill.lines.end && position >= kill.lines.start
            };
            match self.agent_kills.iter().any(explains) {
                true => explained += 1,
                false => needless += 1,
            }
        }
        let lost =
            self.items.iter().filter(|item| !latest_runs.contains_key(item.as_str())).count();
        report.check("lost", lost as f64, "tasks", AtMost(0.0));
        report.note("repeated because their agent was killed", f64::from(explained), "tasks");
        report.check("repeated for any other reason", f64::from(needless), "tasks", AtMost(0.0));
    }
}
