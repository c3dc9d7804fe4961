//! `cluster retry` with new limits, or of single tasks, in the same job.

use super::*;

fn states(sandbox: &Sandbox) -> Vec<String> {
    let tasks = sandbox.listed("tasks 1");
    tasks.iter().map(|task| task["state"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_higher_timeout_makes_the_jobs_logs_whole() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "echo one\n[ -e again ] || sleep 600; sleep 1.2; echo two\n");
    sandbox.exits(1, "submit --timeout 1 jobs").says("`cluster retry 1 --timeout 2s`");
    sandbox.save("again", "");
    sandbox.exits(2, "retry 1 --timeout 0");
    assert_eq!(sandbox.prints("retry 1 --timeout 10m"), "two\n");
    assert_eq!(sandbox.prints("logs 1"), "one\ntwo\n");
    assert_eq!(sandbox.job("1")["settings"]["timeout_seconds"], 600.0);
}

#[test]
fn only_the_named_tasks_run_and_the_other_failures_stand() {
    let sandbox = Sandbox::new();
    sandbox.save("a", "a\n");
    sandbox.exits(1, "submit --in {} --out {}.out -c 'tee {}.out <{}' a b c d");
    ["b", "c", "d"].iter().for_each(|name| sandbox.save(name, format!("{name}\n")));
    sandbox.exits(2, "retry 1 1 3").says("task 1 of job 1 is done");
    sandbox.exits(2, "retry 1 3 5 --priority 4").says("no task 5");
    assert_eq!(sandbox.job("1")["settings"]["priority"], 0);

    assert_eq!(sandbox.exits(1, "retry -k 1 3 3").says("1 task to run again").stdout, "c\n");
    assert_eq!(states(&sandbox), ["succeeded", "failed", "succeeded", "failed"]);
    sandbox.stop_local_cluster();
    assert_eq!(sandbox.exits(1, "retry 1 2").stdout, "b\n");
    assert_eq!(sandbox.job("1")["tasks"]["failed"], 1);
    assert_eq!(sandbox.prints("retry 1"), "d\n");
    assert_eq!(sandbox.contents("c.out"), "c\n");
}

#[test]
fn tasks_that_a_halt_left_untouched_stay_cancelled_unless_they_are_named() {
    let sandbox = Sandbox::with_slots(1);
    sandbox.exits(1, "submit -k --halt soon,fail=1 --max-running 1 -c 'ls {}' a b c d");
    ["b", "d"].iter().for_each(|name| sandbox.save(name, ""));
    assert_eq!(sandbox.exits(1, "retry 1 4 2").stdout, "b\nd\n");
    assert_eq!(states(&sandbox), ["failed", "succeeded", "cancelled", "succeeded"]);
    sandbox.exits(1, "retry 1 1");
    let task = &sandbox.listed("tasks 1 1")[0];
    assert_eq!(task["attempts"], 2);
    assert_eq!(task["earlier_attempts"].as_array().unwrap().len(), 1);
}

#[test]
fn it_revives_the_jobs_that_were_cancelled_only_because_of_it() {
    let sandbox = Sandbox::new();
    sandbox.exits(1, "submit -c ls first");
    sandbox.exits(1, "submit -c ls second");
    for after in ["1", "3", "1", "1,2"] {
        sandbox.prints(&format!("submit --detach --after {after} -c echo later"));
    }
    sandbox.prints("cancel 5");
    sandbox.stop_local_cluster();
    sandbox.save("first", "");
    sandbox.exits(0, "retry 1").says("`cluster wait 4`");
    assert_eq!(sandbox.prints("retry 3"), "later\n");
    assert_eq!(sandbox.prints("wait 4"), "later\n");
    assert_eq!([&sandbox.job("5")["state"], &sandbox.job("6")["state"]], ["cancelled"; 2]);

    sandbox.save("second", "");
    sandbox.prints("retry 2");
    assert_eq!(sandbox.prints("wait 6"), "later\n");
}

#[test]
fn a_revived_pipe_that_has_been_read_needs_no_retry() {
    let sandbox = Sandbox::new();
    sandbox.save("lines", "one\n");
    sandbox.prints("submit --detach -c 'until [ -e gate ]; do sleep 0.02; done; ls {}' first");
    sandbox.prints("submit --detach --after 1 --pipe -c cat lines");
    sandbox.open_gate();
    sandbox.exits(1, "wait 2");
    sandbox.save("first", "");
    sandbox.prints("retry 1");
    assert_eq!(sandbox.prints("wait 2"), "one\n");
    assert_eq!(sandbox.prints("retry 2"), "");
}
