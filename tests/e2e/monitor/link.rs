//! Reports on jobs whose files cross a rate-limited link.

use std::process::Command;

use serde_json::Value;

use super::{assert_verdict, number};
use crate::{harness::*, rig};

const MEGABITS: u32 = 20;

/// Runs `tasks` on a node of one slot. Each takes in `bytes`, runs `work`, and sends as many back.
fn report_across_the_link(tasks: u8, bytes: usize, work: &str) -> Value {
    let [head, node] = rig::hosts().unwrap();
    head.limit(MEGABITS).unwrap();
    let sandbox = Sandbox::new();
    let on = |host: &rig::Host, line: &str| -> Command { host.enter(&sandbox.line(line)) };
    let run = |line: &str| Process::spawn(&mut on(&head, line));

    ended(run(&format!("init --address {}:7447", head.address())), 0);
    let _coordinator = run("coordinator");
    eventually("the coordinator answers", || run("nodes").finish().status.success());
    let _agent = Process::spawn(&mut on(&node, "agent --name node1 --slots 1"));
    eventually("the node is ready", || ended(run("nodes"), 0).stdout.contains("ready"));

    // Random, so that compression does not widen the link.
    let noise = || std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect::<Vec<_>>();
    (1..=tasks).for_each(|item| sandbox.save(item.to_string(), noise()));
    sandbox.save("items", numbers(tasks.into()));
    let command = format!("-c '{work}; (cat {{}}; echo) >{{}}.out'");
    ended(run(&format!("submit --in {{}} --out {{}}.out {command} :::: items")), 0);
    serde_json::from_str(&ended(run("report last --json"), 0).stdout).unwrap()
}

#[test]
#[ignore = "needs root"]
fn tasks_that_only_copy_their_files_are_limited_by_the_network() {
    let report = report_across_the_link(6, 1_500_000, "true");
    assert_verdict(&report, "network");
    assert_eq!(report["useful_nodes"], 1);
}

/// A gigabyte each way a minute on a gigabit link, scaled down: the link carries 3.75 such nodes,
/// less what packets' headers take.
#[test]
#[ignore = "needs root"]
fn the_measured_link_feeds_about_three_nodes() {
    let report = report_across_the_link(4, 1_000_000, "sleep 3");
    let share = number(&report["network"]["link_bits_per_second"]) / f64::from(MEGABITS) / 1e6;
    // A busy machine makes transfers and tasks slower, and never faster.
    assert!((0.55..1.1).contains(&share), "{report:#}");
    assert!((2.0..=4.0).contains(&number(&report["useful_nodes"])), "{report:#}");
    assert_eq!(report["verdict"], "waiting", "{report:#}");
}
