//! A task's earlier attempts, in `tasks JOB TASK`, `top` and `web`.

use serde_json::{Value, json};

use super::{terminal::Terminal, web_server::WebServer};
use crate::harness::*;

/// Job 1's task fails on `node1` after many warnings, is handed back by it, and succeeds on `node2`.
fn thrice_tried() -> Fleet {
    let mut fleet = Fleet::with_agents(&[1]);
    let fails = "seq 9999 >&2; echo fatal$((6*7)) >&2; exit 3";
    let waits = "echo a $CLUSTER_NODE $$ >>started; sleep 600";
    fleet.save("jobs", format!("case $CLUSTER_ATTEMPT in 1) {fails};; 2) {waits};; esac"));
    let submit = fleet.begin("submit --retries 1 jobs");
    fleet.await_starts(1);
    fleet.stop_agent("node1", Signal::TERM);
    fleet.add_agent("node2", "--slots 1");
    ended(submit, 0);
    fleet
}

#[test]
fn every_view_tells_why_a_task_ran_again_also_after_a_restart() {
    let mut fleet = thrice_tried();
    fleet.restart_coordinator(Signal::KILL);
    let task = fleet.listed("tasks 1 1").remove(0);
    let earlier = task["earlier_attempts"].as_array().unwrap();
    let facts = |of: &Value| json!([of["attempt"], of["node"], of["cause"], of["exit_code"]]);
    assert_eq!(
        earlier.iter().map(facts).collect::<Vec<_>>(),
        [json!([1, "node1", "exited", 3]), json!([2, "node1", "node_stopped", null])]
    );
    assert!(earlier[0]["stderr_end"].as_str().unwrap().ends_with("\n9999\nfatal42\n"));
    assert!(earlier[0]["ended_at"].is_string() && earlier[0]["started_at"].is_string());

    let text = fleet.prints("tasks 1 1");
    for expected in ["attempt 1 on node1", "exit code 3", "fatal42", "attempt 3 on node2"] {
        assert!(text.contains(expected), "{text}");
    }
    let history = WebServer::start(&fleet).get("jobs/1/tasks/1")["history"].take();
    assert_eq!(history["attempts"][0]["outcome"], "exit code 3");

    let (terminal, _top) = Terminal::run(&fleet, &["top", "1"]);
    terminal.await_text("CLUSTER_ATTEMPT");
    terminal.press("\r");
    terminal.await_text("attempt 2 on node1");
    terminal.await_text("fatal42");
}

#[test]
fn only_the_latest_attempts_are_kept_and_the_rest_are_counted() {
    let sandbox = Sandbox::new();
    sandbox.exits(1, "submit --retries 5 -c 'exit {}' 3");
    sandbox.exits(1, "retry last");
    let earlier = sandbox.listed("tasks 1 1").remove(0)["earlier_attempts"].take();
    let kept: Value = earlier.as_array().unwrap().iter().map(|of| of["attempt"].clone()).collect();
    assert_eq!(kept, (4..=11).collect::<Value>());
    assert!(sandbox.prints("tasks 1 1").contains("no record of 3 attempts"));
}

#[test]
fn an_attempt_is_listed_while_it_runs_and_once_its_node_has_vanished() {
    let mut fleet = Fleet::with_agents(&[1]);
    let submit = fleet.begin(&format!("submit --at-most-once -c {GATED} a"));
    eventually("it is listed", || {
        fleet.begin("tasks 1 1").finish().stdout.ends_with(b": running\n")
    });
    fleet.stop_agent("node1", Signal::KILL);
    fleet.add_agent("node1", "--slots 1");
    ended(submit, 1);
    let text = fleet.prints("tasks 1 1");
    assert!(
        text.contains("attempt 1 on node1, until") && text.ends_with("may have run\n"),
        "{text}"
    );
}

#[test]
#[ignore = "needs chromium"]
fn the_page_of_a_task_lists_its_earlier_attempts() {
    let fleet = thrice_tried();
    let server = WebServer::start(&fleet);
    let mut browser = server.browse(&fleet, "jobs/1/tasks/1");
    for text in ["Earlier attempts", "exit code 3", "9999\nfatal42"] {
        browser.await_text(text);
    }
}
