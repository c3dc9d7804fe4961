//! A fleet whose agents are killed, frozen, stopped or faulty.

use super::*;

/// Short enough to wait for, and long enough that a busy machine loses no healthy agent.
const SOON: &str = "--agent-timeout 4";

/// Two nodes of one slot, each with a task that waits at the gate.
fn busy_fleet(coordinator: &str, options: &str) -> (Fleet, Process, Vec<Start>) {
    let mut fleet = Fleet::with_options(coordinator);
    fleet.add_agent("one", "--slots 1");
    fleet.add_agent("two", "--slots 1");
    let submit = fleet.begin(&format!("submit -k {options} -c {GATED} a b"));
    let starts = fleet.await_starts(2);
    (fleet, submit, starts)
}

fn runs(fleet: &Fleet, item: &str) -> usize {
    fleet.starts().iter().filter(|start| start.item == item).count()
}

#[test]
fn only_the_tasks_of_a_killed_agent_run_again() {
    let (fleet, submit, starts) = busy_fleet(SOON, "");
    fleet.agent(&starts[0].node).signal(Signal::KILL);
    eventually("its task dies with it", || !is_alive(starts[0].pid));
    fleet.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    assert_eq!((runs(&fleet, &starts[0].item), runs(&fleet, &starts[1].item)), (2, 1));
    assert_eq!(fleet.node_named(&starts[0].node)["state"], "lost");
}

#[test]
fn a_restarted_agent_gives_up_its_old_tasks_without_the_timeout() {
    let (mut fleet, submit, starts) = busy_fleet("--agent-timeout 1h", "");
    fleet.stop_agent(&starts[0].node, Signal::KILL);
    fleet.add_agent(&starts[0].node, "--slots 1");
    assert_eq!(fleet.await_starts(3)[2].item, starts[0].item);
    fleet.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
}

#[test]
fn a_stopped_agent_hands_its_work_back_without_the_timeout() {
    let (mut fleet, submit, starts) = busy_fleet("--agent-timeout 1h", "");
    checked(&fleet.stop_agent(&starts[0].node, Signal::TERM), 0);
    assert!(!is_alive(starts[0].pid));
    fleet.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    assert_eq!(fleet.starts()[2].node, starts[1].node);
}

#[test]
fn a_frozen_agent_loses_its_task_and_rejoins_with_its_late_result_ignored() {
    let (fleet, submit, starts) = busy_fleet(SOON, "");
    let frozen = &starts[0].node;
    fleet.agent(frozen).signal(Signal::STOP);
    fleet.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    fleet.agent(frozen).signal(Signal::CONT);
    eventually("it rejoins", || fleet.node_named(frozen)["state"] == "ready");
    fleet.prints(&format!("submit --on {frozen} -c true x"));
    assert_eq!(fleet.job("1")["tasks"]["succeeded"], 2);
    assert!(fleet.listed("tasks 1").iter().all(|task| task["node"] == starts[1].node));
    assert_eq!(fleet.prints("logs 1"), "a\nb\n");
}

#[test]
fn at_most_once_ends_a_task_lost_instead_of_repeating_it() {
    let (fleet, submit, starts) = busy_fleet(SOON, "--at-most-once");
    fleet.agent(&starts[0].node).signal(Signal::KILL);
    eventually("its task dies with it", || !is_alive(starts[0].pid));
    fleet.open_gate();
    assert_eq!(ended(submit, 1).says("lost").stdout.trim(), starts[1].item);
    assert_eq!(fleet.started_items(), ["a", "b"]);
    assert_eq!(fleet.listed("tasks last --state lost")[0]["node"], starts[0].node);
}

#[test]
fn cancel_names_a_node_that_does_not_confirm() {
    let (fleet, submit, starts) = busy_fleet("--agent-timeout 1h", "");
    fleet.agent(&starts[0].node).signal(Signal::STOP);
    let cancel = fleet.begin("cancel last");
    submit.signal(Signal::INT);
    ended(submit, 130).says(&starts[0].node);
    assert!(String::from_utf8_lossy(&cancel.finish().stderr).contains(&starts[0].node));
    fleet.agent(&starts[0].node).signal(Signal::CONT);
    eventually("the thawed agent kills its task", || !is_alive(starts[0].pid));
}

#[test]
fn a_task_that_keeps_killing_its_worker_is_stopped() {
    let fleet = Fleet::with_agents(&[1, 1]);
    fleet.save("jobs", "echo >>tries; kill -KILL $PPID; sleep 600\necho fine\n");
    assert_eq!(fleet.exits(1, "submit jobs").stdout, "fine\n");
    assert_eq!(fleet.contents("tries").lines().count(), 3);
}

#[test]
fn a_node_that_fails_what_passes_elsewhere_is_quarantined() {
    let mut fleet = Fleet::with_options("");
    for name in ["bad", "good", "fine"] {
        fleet.add_agent(name, "--slots 1");
    }
    fleet.save("jobs", "[ $CLUSTER_NODE != bad ] && sleep 0.05\n".repeat(80));
    fleet.exits(1, "submit jobs");
    assert!(fleet.job("last")["tasks"]["failed"].as_u64().unwrap() < 30);
    assert_eq!(fleet.node_named("bad")["state"], "quarantined");
    assert!(fleet.prints("nodes").contains("in a row"));
    fleet.prints("retry last");
    fleet.prints("undrain bad");
    assert_eq!(fleet.node_named("bad")["state"], "ready");
}

#[test]
fn no_node_is_blamed_for_a_command_that_fails_everywhere() {
    let fleet = Fleet::with_agents(&[1, 1, 1]);
    fleet.save("jobs", "false\n".repeat(90));
    fleet.exits(1, "submit jobs");
    assert_eq!(fleet.job("last")["tasks"]["failed"], 90);
    assert!(fleet.listed("nodes").iter().all(|node| node["state"] == "ready"));
}

#[test]
fn a_drained_node_finishes_its_task_and_takes_no_more_until_undrained() {
    let (fleet, submit, _) = busy_fleet("", "");
    fleet.prints("drain one");
    assert_eq!(fleet.node_named("one")["state"], "draining");
    fleet.open_gate();
    ended(submit, 0);
    assert_eq!(fleet.started_items(), ["a", "b"]);
    assert_eq!(fleet.prints("submit -c 'echo $CLUSTER_NODE #{}' 1 2 3"), "two\n".repeat(3));
    fleet.prints("undrain one");
    assert_eq!(fleet.prints("submit --on one -c echo a"), "a\n");
    fleet.exits(2, "drain three").says("three");
}

#[test]
fn a_task_that_is_terminated_together_with_its_agent_runs_again() {
    let mut fleet = Fleet::with_agents(&[1]);
    let submit = fleet.begin(&format!("submit -c {GATED} a"));
    send(fleet.await_starts(1)[0].pid, Signal::TERM);
    fleet.stop_agent("node1", Signal::TERM);
    fleet.open_gate();
    fleet.add_agent("node1", "--slots 1");
    assert_eq!(ended(submit, 0).stdout, "a\n");
}
