//! Stopping, repeating and deleting work: by command, and by a job's own limits.

use serde_json::json;

use super::*;

/// Two processes that ignore SIGTERM, one in a session of its own. Each notes its id.
const STUBBORN: &str = "trap '' TERM; (setsid sleep 999 & echo a b $! >>started); \
                        echo a b $$ >>started; sleep 999\n";

fn all_dead(starts: &[Start]) -> bool {
    !starts.iter().any(|start| is_alive(start.pid))
}

#[test]
fn cancel_returns_once_every_process_is_dead() {
    let sandbox = Sandbox::with_slots(1);
    sandbox.save("jobs", format!("echo kept\n{STUBBORN}touch never\n"));
    let submit = sandbox.begin("submit jobs");
    let starts = sandbox.await_starts(2);
    sandbox.exits(0, "cancel last").says("1 succeeded, 2 cancelled");
    assert!(all_dead(&starts));
    assert_eq!(ended(submit, 1).says("cancelled").stdout, "kept\n");
    assert!(!sandbox.path("never").exists());
    sandbox.exits(0, "cancel last").says("already ended");
}

#[test]
fn cancelling_some_tasks_leaves_the_others() {
    let sandbox = Sandbox::with_slots(2);
    let submit = sandbox.begin(&format!("submit -k -c {GATED} a b c d"));
    let starts = sandbox.await_starts(2);
    sandbox.exits(2, "cancel 1 2 5").says("no task 5");
    sandbox.prints("cancel 1 4 1");
    assert!(starts.iter().all(|start| is_alive(start.pid) == (start.item == "b")));
    sandbox.open_gate();
    assert_eq!(ended(submit, 1).stdout, "b\nc\n");
    assert_eq!(sandbox.job("1")["tasks"]["cancelled"], 2);
}

#[test]
fn a_timeout_leaves_no_process() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", STUBBORN);
    sandbox.exits(1, "submit --timeout 1 jobs").says("timed out");
    assert!(all_dead(&sandbox.starts()));
    assert_eq!(sandbox.listed("tasks 1")[0]["cause"], "timed_out");
}

#[test]
fn a_killed_agent_leaves_no_process() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("jobs", STUBBORN);
    fleet.prints("submit --detach jobs");
    let starts = fleet.await_starts(2);
    fleet.agent("node1").signal(Signal::KILL);
    eventually("they are dead", || all_dead(&starts));
}

#[test]
fn a_task_ends_with_its_command_and_what_it_left_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "sleep 999 & echo a b $! >started; echo hi\n");
    assert_eq!(sandbox.prints("submit jobs"), "hi\n");
    assert!(all_dead(&sandbox.await_starts(1)));
}

#[test]
fn a_paused_job_finishes_what_runs_and_starts_no_more() {
    let sandbox = Sandbox::with_slots(1);
    let submit = sandbox.begin(&format!("submit -c {GATED} a b"));
    sandbox.await_starts(1);
    sandbox.exits(0, "pause 1").says("cluster unpause 1");
    sandbox.open_gate();
    sandbox.prints("submit -c true 1 2 3");
    assert_eq!(sandbox.job("1")["state"], "paused");
    assert_eq!(sandbox.started_items(), ["a"]);
    sandbox.prints("unpause 1");
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    sandbox.exits(2, "pause 1").says("already ended");
}

#[test]
fn retry_runs_only_what_did_not_succeed() {
    let sandbox = Sandbox::new();
    sandbox.save("a", "a\n");
    sandbox.exits(1, "submit -c 'echo {} >>ran; cat {}' a b");
    sandbox.exits(1, "wait 1");
    sandbox.exits(1, "retry 1");
    sandbox.save("b", "b\n");
    assert_eq!(sandbox.prints("retry 1"), "b\n");
    assert_eq!(sandbox.prints("retry 1"), "");
    assert_eq!(sorted(&sandbox.contents("ran")), ["a", "b", "b", "b"]);
    assert_eq!(sandbox.prints("logs 1"), "a\nb\n");
    assert_eq!(sandbox.job("1")["state"], "succeeded");
}

#[test]
fn retries_go_to_another_node_and_then_run_out() {
    let fleet = Fleet::with_agents(&[1, 1]);
    fleet.exits(1, "submit --retries 1 -c 'echo $CLUSTER_NODE >>nodes; false' x");
    assert_eq!(sorted(&fleet.contents("nodes")), ["node1", "node2"]);
    let third = "'[ $CLUSTER_ATTEMPT = {} ] && echo third'";
    assert_eq!(fleet.prints(&format!("submit --retries 5 -c {third} 3")), "third\n");
    assert_eq!(fleet.listed("tasks last")[0]["attempts"], 3);
}

#[test]
fn halt_kills_running_tasks_now_or_lets_them_finish() {
    for (when, second) in [("now", "cancelled"), ("soon", "succeeded")] {
        let sandbox = Sandbox::with_slots(2);
        let until = |file| format!("until [ -e {file} ]; do sleep 0.02; done");
        let (fails, waits) = (until("began"), until("gate"));
        sandbox.save("jobs", format!("{fails}; false\ntouch began; {waits}\ntouch never\n"));
        let submit = sandbox.begin(&format!("submit --halt {when},fail=1 jobs"));
        if when == "soon" {
            eventually("a task has failed", || sandbox.job("1")["tasks"]["failed"] == 1);
            sandbox.open_gate();
        }
        ended(submit, 1).says("halted after 1 failed task");
        let states: Vec<_> =
            sandbox.listed("tasks 1").iter().map(|task| task["state"].clone()).collect();
        assert_eq!(json!(states), json!(["failed", second, "cancelled"]));
        assert!(!sandbox.path("never").exists());
    }
}

#[test]
fn max_time_cancels_a_detached_job() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --detach --max-time 0.5 -c sleep 600");
    sandbox.exits(1, "wait 1").says("--max-time");
    assert_eq!(sandbox.job("1")["state"], "cancelled");
}

#[test]
fn remove_deletes_a_finished_job_and_its_data() {
    let fleet = Fleet::with_agents(&[1]);
    let files = || ended(fleet.shell("ls -R \"$CLUSTER_HOME\""), 0).stdout;
    let has_blob =
        || files().split_whitespace().any(|name| name.len() >= 62 && !name.contains('/'));
    fleet.prints("submit -c seq 100000");
    fleet.prints("submit --detach -c sleep 600");
    assert!(has_blob(), "{}", files());
    fleet.exits(2, "remove 1 3").says("no job 3");
    fleet.exits(2, "remove 2").says("cancel it first");
    fleet.prints("cancel 2");
    fleet.prints("remove last 1");
    assert!(fleet.listed("status").is_empty());
    eventually("its output is deleted", || !has_blob());
    assert_eq!(fleet.prints("submit --detach -c true x"), "3\n");
}
