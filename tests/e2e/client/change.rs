//! `cluster change` reaches every task that has not started, and leaves the others alone.

use super::*;

#[test]
fn a_higher_limit_starts_more_tasks_beside_those_that_run() {
    for (flag, first) in [("-j", 2), ("--max-running", 1)] {
        let fleet = Fleet::with_agents(&[2]);
        let wide = if flag == "-j" { "" } else { "-j 8" };
        fleet.prints(&format!("submit --detach {wide} {flag} {first} -c {GATED} a b c d e f"));
        fleet.await_starts(first);
        fleet.exits(0, &format!("change 1 {flag} 5")).says(&format!("{flag} 5"));
        fleet.await_starts(5);
        assert_eq!(fleet.job("1")["tasks"]["pending"], 1);
        fleet.open_gate();
        assert_eq!(fleet.prints("wait -k 1"), "a\nb\nc\nd\ne\nf\n");
    }
}

#[test]
fn a_lower_limit_holds_after_a_crash_of_the_coordinator() {
    for limit in ["-j 1", "--max-running 1"] {
        let mut fleet = Fleet::with_agents(&[3]);
        fleet.save("task", ALONE_AFTER_THREE);
        fleet.prints("submit --detach -c 'bash task' 1 2 3 4 5 6 7 8");
        fleet.await_starts(3);
        fleet.prints(&format!("change 1 {limit}"));
        fleet.restart_coordinator(Signal::KILL);
        fleet.open_gate();
        fleet.prints("wait 1");
    }
}

#[test]
fn a_task_that_a_node_has_queued_gets_the_new_timeout_and_a_running_one_keeps_its_own() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("input", "");
    let wait = format!("until [ -e {} ]; do sleep 0.02; done", fleet.path("gate").display());
    let stages = format!("-c '{wait}; : {{}}' -c 'sleep {{}}'");
    fleet.prints(&format!("submit --detach --shared input {stages} 1 600"));
    eventually("a task is queued", || fleet.node_named("node1")["queued"] == 1);
    fleet.prints("change 1 --timeout 0.3");
    fleet.open_gate();
    fleet.exits(1, "wait 1");
    let tasks = fleet.listed("tasks 1");
    assert_eq!([&tasks[0]["cause"], &tasks[1]["cause"]], ["succeeded", "timed_out"]);
    assert_eq!(tasks[1]["attempts"], 1);
}

#[test]
fn slot_numbers_stay_distinct_when_a_job_first_gets_a_limit() {
    let fleet = Fleet::with_agents(&[2]);
    let template = GATED.replace("echo {} $CLUSTER_NODE", ": {}; echo {%} $CLUSTER_NODE");
    fleet.prints(&format!("submit --detach -c {template} a b c d"));
    fleet.await_starts(2);
    fleet.prints("change 1 -j 4");
    fleet.await_starts(4);
    assert_eq!(fleet.started_items(), ["1", "2", "3", "4"]);
}

#[test]
fn a_new_priority_decides_the_next_free_slot() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.prints(&format!("submit --detach --priority 1 -c {GATED} a b"));
    fleet.await_starts(1);
    fleet.prints(&format!("submit --detach -c {GATED} c d"));
    fleet.prints("change 2 --priority 5");
    fleet.open_gate();
    fleet.prints("wait 1");
    assert_eq!(Vec::from_iter(fleet.starts().into_iter().map(|at| at.item)), ["a", "c", "d", "b"]);
}

#[test]
fn a_shorter_delay_ends_the_wait_that_has_begun() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --detach --delay 1h -c echo a b c");
    eventually("it waits", || sandbox.job("1")["reason"] == "it waits out --delay");
    sandbox.prints("change 1 --delay 0");
    assert_eq!(sandbox.prints("wait -k 1"), "a\nb\nc\n");
}

#[test]
fn less_memory_lets_a_job_run_that_no_node_could_and_more_retries_count_at_once() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --detach --mem 900T -c 'test $CLUSTER_ATTEMPT = {}' 3");
    sandbox.exits(0, "change 1 --mem 800T").says("no node can run it");
    sandbox.prints("change 1 --mem 100M --retries 2");
    sandbox.prints("wait 1");
}

#[test]
fn a_bad_value_changes_nothing() {
    let fleet = Fleet::with_agents(&[]);
    fleet.prints("submit --detach -j 2 -c echo a");
    let before = fleet.job("1")["settings"].clone();
    for bad in [
        "-j 0",
        "--max-running 0",
        "--delay soon",
        "--mem 5",
        "--timeout 0",
        "--retries -1",
        "--max-mem 1G",
        "--mem 2G --max-mem 1G",
    ] {
        fleet.exits(2, &format!("change 1 --priority 3 {bad}"));
    }
    fleet.exits(2, "change 1").says("no setting");
    fleet.exits(2, "change 9 -j 1").says("no job 9");
    fleet.prints("cancel 1");
    fleet.exits(2, "change 1 -j 1").says("`cluster retry 1` takes the same options");
    assert_eq!(fleet.job("1")["settings"], before);
}
