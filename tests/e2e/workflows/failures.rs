//! A failed task stops only what depends on it, and a retry goes on from there.

use super::site::*;
use crate::harness::*;

#[test]
fn a_failure_stops_only_its_dependents_and_retry_runs_just_those() {
    everywhere(|site| {
        site.save_workflow(CHAIN);
        site.save("fail-make-b", "");
        site.exits(1, "run").says("what depends on a failed task has not run");
        assert_eq!(site.take_starts(), ["count-a", "count-c", "make-a", "make-b", "make-c"]);
        assert_eq!(site.tally("1"), [4, 0, 1, 2]);
        assert_eq!(site.task_of("1", "count", 1)["state"], "cancelled");
        assert!(!site.path("all.txt").exists());

        site.delete("fail-make-b");
        site.prints("retry 1");
        assert_eq!(site.take_starts(), ["count-b", "join-all", "make-b"]);
        assert_eq!(site.tally("1"), [7, 0, 0, 0]);
        assert_eq!(site.contents("all.txt"), joined());
    });
}

#[test]
fn retrying_one_task_runs_what_it_held_up_and_leaves_other_failures() {
    let site = Sandbox::with_slots(2);
    site.save_workflow(CHAIN);
    site.save("fail-make-a", "");
    site.save("fail-make-b", "");
    site.exits(1, "run");
    site.take_starts();
    site.delete("fail-make-a");
    site.delete("fail-make-b");
    site.begin("retry 1 1").finish();
    assert_eq!(site.take_starts(), ["count-a", "make-a"]);
    assert_eq!(site.tally("1"), [4, 0, 1, 2]);
}

#[test]
fn a_result_that_could_not_be_put_in_place_is_not_taken_for_done() {
    let site = Sandbox::with_slots(2);
    site.save_workflow(CHAIN);
    site.save("hold-join", "");
    let run = site.begin("run");
    site.await_start_of("join-all");
    site.save("all.txt/in-the-way", "");
    site.delete("hold-join");
    ended(run, 1);
    std::fs::remove_dir_all(site.path("all.txt")).unwrap();
    site.prints("retry 1");
    assert_eq!(site.contents("all.txt"), joined());
}

#[test]
fn each_step_has_its_own_retries_timeout_and_variables() {
    let site = Sandbox::with_slots(3);
    site.save_workflow(
        r#"
        [[step]]
        name = "flaky"
        out = ["flaky"]
        run = "[ $CLUSTER_ATTEMPT = 3 ] && echo $WORD >{out}"
        retries = 2
        env = { WORD = "third" }

        [[step]]
        name = "slow"
        out = ["slow"]
        run = "sleep 600"
        timeout = "0.2s"

        [[step]]
        name = "plain"
        out = ["plain"]
        run = "sleep 0.4; echo ${WORD:-none} >{out}"
        "#,
    );
    site.exits(1, "run");
    assert_eq!([site.contents("flaky"), site.contents("plain")], ["third\n", "none\n"]);
    let slow = site.task_of("1", "slow", 0);
    assert_eq!((&slow["state"], &slow["attempts"]), (&"failed".into(), &1.into()));
}

#[test]
fn a_step_that_outgrows_its_memory_gets_more_and_no_other_step_does() {
    let site = Sandbox::with_slots(1);
    site.save_workflow(
        r#"
        [[step]]
        name = "grows"
        out = ["grown"]
        run = "(head -c 25M /dev/zero; [ $CLUSTER_ATTEMPT = 2 ] || sleep 600) | tail -n1 | wc -c >{out}"
        mem = "20M"
        max-mem = "1G"

        [[step]]
        name = "fixed"
        in = ["grown"]
        out = ["fixed"]
        run = "(head -c 25M /dev/zero; sleep 600) | tail -n1 >{out}"
        mem = "20M"
        "#,
    );
    site.exits(1, "run").says("allows 20 MiB");
    assert_eq!(site.task_of("1", "grows", 0)["attempts"], 2);
    assert_eq!(site.tally("1"), [1, 0, 1, 0]);
}

#[test]
fn a_source_that_changes_during_a_run_fails_it_and_is_not_taken_for_read() {
    everywhere(|site| {
        site.save_workflow(
            r#"
            [[step]]
            name = "gate"
            out = ["gate"]
            run = "$NOTE gate it && touch {out}"

            [[step]]
            name = "copy"
            in = ["source", "gate"]
            out = ["copy"]
            run = "cp source {out}"
            "#,
        );
        site.save("source", "a".repeat(BLOB_BYTES));
        site.save("hold-gate", "");
        let run = site.begin("run");
        site.await_start_of("gate-it");
        site.save("source", "b".repeat(BLOB_BYTES));
        site.delete("hold-gate");
        ended(run, 1).says("changed");
        assert!(!site.path("copy").exists());

        site.save("source", "a".repeat(BLOB_BYTES));
        site.prints("run");
        assert!(site.contents("copy") == "a".repeat(BLOB_BYTES));
    });
}
