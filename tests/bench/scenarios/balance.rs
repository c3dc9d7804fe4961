//! Whether real agents are kept busy: across a long link, and on batches of uneven tasks.

use std::{thread, time::Duration};

use super::submit;
use crate::{
    delay,
    harness::{Fleet, Port, Sandbox, Signal},
    report::{Report, Target::*},
    timing::{medians, time},
};

const NODES: usize = 4;
const SLOTS: usize = 2;

pub fn round_trip(report: &mut Report, rounds: usize) {
    let [near, far, ratio] = medians(rounds, || {
        let [near, far] = [0, 20].map(|millis| rate_across(Duration::from_millis(millis)));
        [near, far, far / near]
    });
    report.note("with no delay", near, "tasks/s");
    report.note("with 20 ms of round trip", far, "tasks/s");
    report.check("the rate that is kept", ratio, "times", AtLeast(0.9));
}

/// The agents and the submitter all reach the coordinator through the delay.
fn rate_across(round_trip: Duration) -> f64 {
    const TASKS: usize = 1_600;
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    sandbox.prints(&format!("init --address {}", delay::proxy(port.address(), round_trip)));
    let _coordinator = sandbox.begin(&format!("coordinator --listen {}", port.address()));
    port.await_listener();
    let _agents = ["node1", "node2"].map(|name| {
        let agent = sandbox.begin(&format!("agent --name {name} --slots {SLOTS}"));
        sandbox.await_node(name);
        agent
    });
    sandbox.save("jobs.txt", "sleep 0.01\n".repeat(TASKS));
    TASKS as f64 / submit(&sandbox, "jobs.txt")
}

pub fn skew(report: &mut Report, rounds: usize) {
    let batches = [
        ("long tasks first", [vec![1.0; 12], vec![0.1; 100]].concat(), None),
        ("every second task long", [0.5, 0.02].repeat(40), None),
        ("1 ms tasks, then long ones", [vec![0.001; 200], vec![1.5; 16]].concat(), None),
        ("a node that comes a second late", vec![0.1; 200], Some(1.0)),
    ];
    let mut fleet = Fleet::with_agents(&[SLOTS as u32; NODES]);
    for (name, lengths, lateness) in batches {
        let jobs: String = lengths.iter().map(|seconds| format!("sleep {seconds}\n")).collect();
        fleet.save("jobs.txt", jobs);
        let ideal = central_queue_seconds(&lengths, lateness.unwrap_or(0.0));
        let [ratio] = medians(rounds, || match lateness {
            Some(lateness) => [submit_with_late_node(&mut fleet, lateness) / ideal],
            None => [submit(&fleet, "jobs.txt") / ideal],
        });
        report.check(&format!("{name}, over one queue"), ratio, "times", AtMost(1.05));
    }
}

fn submit_with_late_node(fleet: &mut Fleet, lateness: f64) -> f64 {
    fleet.stop_agent("node1", Signal::TERM);
    let mut submit = fleet.line("submit jobs.txt");
    let submitter = thread::spawn(move || time(&mut submit));
    thread::sleep(Duration::from_secs_f64(lateness));
    fleet.add_agent("node1", &format!("--slots {SLOTS}"));
    submitter.join().unwrap()
}

/// When the batch would end if each task, in order, took the first free slot at no cost.
fn central_queue_seconds(lengths: &[f64], first_node_comes_at: f64) -> f64 {
    let mut free_at = [0.0; NODES * SLOTS];
    free_at[..SLOTS].fill(first_node_comes_at);
    for length in lengths {
        *free_at.iter_mut().min_by(|one, other| one.total_cmp(other)).unwrap() += length;
    }
    free_at.into_iter().fold(0.0, f64::max)
}
