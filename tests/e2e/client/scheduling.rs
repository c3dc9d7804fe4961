//! Which task runs where, and in what order.

use super::*;

#[test]
fn the_same_work_gives_the_same_output_locally_and_on_two_agents() {
    let fleet = Fleet::with_agents(&[1, 1]);
    let work = |size| format!("seq {size}000 | base64 | cksum\n");
    fleet.save("jobs", (1..=100).map(work).collect::<String>());
    let serial = Command::new("bash").arg(fleet.path("jobs")).output().unwrap();
    let expected = checked(&serial, 0).stdout;
    assert_eq!(fleet.prints("submit --local -k jobs"), expected);
    assert_eq!(fleet.prints("submit -k jobs"), expected);
    let tasks = fleet.listed("tasks last");
    for node in fleet.listed("nodes") {
        assert!(tasks.iter().any(|task| task["node"] == node["name"]), "{node}");
    }
}

#[test]
fn a_late_node_takes_waiting_tasks() {
    let mut fleet = Fleet::with_agents(&[1]);
    let submit = fleet.begin(&format!("submit -c {GATED} a b"));
    fleet.await_starts(1);
    fleet.add_agent("late", "--slots 1");
    assert_eq!(fleet.await_starts(2)[1].node, "late");
    fleet.open_gate();
    ended(submit, 0);
}

#[test]
fn a_higher_priority_goes_first() {
    let mut fleet = Fleet::with_agents(&[]);
    fleet.prints("submit --detach -c 'echo {} >>order' low low");
    fleet.prints("submit --detach --priority 5 -c 'echo {} >>order' high high");
    fleet.add_agent("node", "--slots 1");
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("order"), "high\nhigh\nlow\nlow\n");
}

#[test]
fn a_small_job_does_not_wait_for_a_large_one() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("large", "sleep 0.05\n".repeat(20_000));
    fleet.prints("submit --detach large");
    assert_eq!(fleet.prints("submit -k -c echo 1 2 3"), numbers(3));
    assert_eq!(fleet.job("1")["state"], "running");
}

#[test]
fn after_waits_for_success_and_follows_a_failure() {
    let fleet = Fleet::with_agents(&[2]);
    fleet.prints(&format!("submit --detach --name first -c {GATED} a"));
    fleet.prints("submit --detach --after first -c 'test -e {}' gate");
    assert!(fleet.prints("status last").contains("after job 1"));
    fleet.open_gate();
    fleet.prints("wait last");

    fleet.prints("submit --detach -c false x");
    fleet.exits(1, "submit --after last -c touch never").says("job 3 did not succeed");
    assert!(!fleet.path("never").exists());
}

#[test]
fn a_job_that_no_node_can_run_says_why_and_blocks_no_other() {
    let mut fleet = Fleet::with_agents(&[1]);
    let wide = fleet.begin("submit --cpus 3 -c echo wide");
    eventually("it says why", || wide.stderr().contains("needs 3 CPUs"));
    eventually("it says what to do", || wide.stderr().contains("hint: lower --cpus"));
    assert!(fleet.prints("status 1").contains("needs 3 CPUs"));
    assert_eq!(fleet.prints("submit -c echo narrow"), "narrow\n");
    fleet.add_agent("large", "--slots 3");
    assert_eq!(ended(wide, 0).stdout, "wide\n");
}

#[test]
fn tasks_in_every_slot_can_submit_and_wait() {
    let sandbox = Sandbox::new();
    let slots = sandbox.listed("nodes")[0]["slots"].as_u64().unwrap() as usize;
    let cluster = env!("CARGO_BIN_EXE_cluster");
    let all_started = format!("echo >>in; until [ $(wc -l <in) -ge {slots} ]; do sleep 0.02; done");
    for nested in ["$c submit -c echo a", "$c wait $($c submit --detach -c echo a)"] {
        sandbox.save("in", "");
        sandbox.save("jobs", format!("c='{cluster}'; {all_started}; {nested}\n").repeat(slots));
        assert_eq!(sandbox.prints("submit jobs"), "a\n".repeat(slots));
    }
}

#[test]
fn a_nested_job_runs_although_its_parent_has_a_higher_priority() {
    let sandbox = Sandbox::with_slots(2);
    sandbox.save("items", numbers(3_000));
    let submit = sandbox.begin("submit --priority 1 -c 'cluster submit -c echo {}' :::: items");
    eventually("nested jobs run", || submit.stdout().lines().count() >= 10);
}

#[test]
fn a_task_that_waits_for_a_nested_job_keeps_its_gpu() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("node1", "--slots 2 --resource gpus=1");
    let task = "mkdir held && cluster submit -c sleep 0.5 && rmdir held # {}";
    fleet.prints(&format!("submit --gpus 1 -c '{task}' a b"));
}

#[test]
fn jobs_that_wait_for_a_gpu_keep_no_cpu_idle() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("node1", "--slots 2 --resource gpus=1");
    for item in ["a", "b", "c"] {
        fleet.prints(&format!("submit --detach --gpus 1 -c {GATED} {item}"));
    }
    assert_eq!(fleet.prints("submit -c echo cpu"), "cpu\n");
}

#[test]
fn a_detached_job_that_no_node_can_run_says_so() {
    Sandbox::new().exits(0, "submit --detach --require absent -c echo a").says("labelled absent");
}

#[test]
fn a_broken_node_does_not_eat_the_queue_while_the_others_are_busy() {
    let fleet = Fleet::with_agents(&[1, 1]);
    fleet.prints(&format!("submit --detach --on node1 -c {GATED} a"));
    fleet.await_starts(1);
    fleet.save("items", numbers(300));
    let submit = fleet.begin("submit -c 'test $CLUSTER_NODE = node1 # {}' :::: items");
    let failed = || fleet.job("2")["tasks"]["failed"].as_u64().unwrap_or(0);
    eventually("it is a suspect", || failed() >= 5);
    fleet.open_gate();
    ended(submit, 1);
    assert!(failed() < 100, "{} failed", failed());
}
