//! Pausing, changing and cancelling a run, and steps that cannot start.

use super::site::*;
use crate::harness::*;

#[test]
fn a_step_that_is_too_large_or_at_its_limit_holds_up_no_other() {
    let mut fleet = Fleet::with_agents(&[3]);
    fleet.save("items", numbers(100));
    fleet.save_workflow(
        r#"
        [lists]
        item = { lines = "items" }
        pair = ["x", "y"]

        [[step]]
        name = "small"
        for = "item"
        out = ["small/{item}"]
        run = "touch {out}"

        [[step]]
        name = "wide"
        out = ["wide"]
        run = "echo $CLUSTER_CPUS >{out}"
        cpus = 8

        [[step]]
        name = "single"
        for = "pair"
        out = ["single/{pair}"]
        run = "$NOTE single {pair} && touch {out}"
        jobs = 1
        "#,
    );
    fleet.save("hold-single", "");
    fleet.prints("run --detach");
    fleet.await_successes("1", 100);
    assert_eq!(fleet.started_items(), ["single-x"]);
    fleet.delete("hold-single");
    fleet.await_successes("1", 102);
    let reason = fleet.job("1")["reason"].to_string();
    assert!(reason.contains("step wide: no node can run it"), "{reason}");

    fleet.add_agent("large", "--slots 8");
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("wide"), "8\n");
}

#[test]
fn a_paused_run_starts_nothing_and_a_change_reaches_every_step() {
    let site = Sandbox::with_slots(3);
    site.save_workflow(CHAIN);
    site.save("hold-make", "");
    site.save("fail-count-a", "");
    site.prints("run --detach");
    site.await_starts(3);
    site.prints("pause 1");
    site.delete("hold-make");
    site.await_successes("1", 3);
    site.exits(0, "change 1 --retries 1").says("job 1 now has --retries 1 in every step");
    site.prints("change 1 --mem 100M");
    site.exits(0, "change 1 --max-mem 1G --priority 2")
        .says("--priority 2; --mem 100M --max-mem 1G");
    assert!(!site.begin("change 1 --max-running 1").finish().status.success());
    assert_eq!(site.take_starts().len(), 3);

    site.prints("unpause 1");
    site.exits(1, "wait 1");
    assert_eq!(site.take_starts(), ["count-a", "count-a", "count-b", "count-c"]);
}

#[test]
fn cancelling_a_task_spares_the_rest_and_cancelling_the_run_kills_them() {
    everywhere(|site| {
        site.save_workflow(CHAIN);
        site.save("hold-make", "");
        site.save("hold-count", "");
        site.prints("run --detach");
        site.await_starts(3);
        let waiting = &site.task_of("1", "count", 1)["task"];
        site.prints(&format!("cancel 1 1 {waiting}"));
        site.delete("hold-make");
        site.await_start_of("count-c");
        site.await_successes("1", 2);

        site.prints("cancel 1");
        assert!(site.starts().iter().all(|start| !is_alive(start.pid)));
        assert_eq!(site.take_starts(), ["count-c", "make-a", "make-b", "make-c"]);
        assert_eq!(site.tally("1"), [2, 0, 0, 5]);

        site.delete("hold-count");
        site.prints("retry 1");
        assert_eq!(site.take_starts(), ["count-a", "count-b", "count-c", "join-all", "make-a"]);
        assert_eq!(site.contents("all.txt"), joined());
    });
}

#[test]
fn a_running_tasks_output_can_be_followed() {
    let site = Sandbox::with_slots(1);
    site.save_workflow(
        r#"
        [[step]]
        name = "talk"
        out = ["done"]
        run = "echo hello; $NOTE talk once; touch {out}"
        "#,
    );
    site.save("hold-talk", "");
    site.prints("run --detach");
    site.await_start_of("talk-once");
    let logs = site.begin("logs -f 1");
    eventually("it is shown", || logs.stdout().contains("hello"));
    site.delete("hold-talk");
    ended(logs, 0);
}
