//! A run outlives its client and its coordinator, and its records outlive the run.

use super::site::*;
use crate::harness::*;

const EVERY_TASK: [&str; 7] =
    ["count-a", "count-b", "count-c", "join-all", "make-a", "make-b", "make-c"];

#[test]
fn a_detached_run_goes_on_through_a_crash_of_the_coordinator_and_repeats_nothing() {
    let mut fleet = Fleet::with_agents(&[3]);
    fleet.save_workflow(CHAIN);
    fleet.save("hold-count-a", "");
    fleet.save("hold-make-b", "");
    fleet.prints("run --detach");
    fleet.await_successes("1", 3);
    ["count-a", "make-b"].into_iter().for_each(|task| fleet.await_start_of(task));

    fleet.stop_coordinator(Signal::KILL);
    // One result waits for the coordinator, and the other task is still running when that is back.
    fleet.delete("hold-make-b");
    fleet.start_coordinator();
    fleet.await_successes("1", 5);
    fleet.delete("hold-count-a");
    fleet.await_successes("1", 7);

    fleet.prints("wait 1");
    assert_eq!(fleet.contents("all.txt"), joined());
    assert_eq!(fleet.take_starts(), EVERY_TASK);
    assert!(!fleet.path("big").exists() && !fleet.path("count").exists());
}

#[test]
fn tasks_over_unknown_pieces_keep_their_numbers_through_a_restart() {
    let mut fleet = Fleet::with_agents(&[2]);
    fleet.save("words", numbers(20_000));
    fleet.save_workflow(
        r#"
        [lists]
        part = { files = "parts/*" }

        [[step]]
        name = "cut"
        in = ["words"]
        out = ["parts/"]
        run = "mkdir -p parts && split -l 7000 words parts/"

        [[step]]
        name = "copy"
        for = "part"
        in = ["{part}"]
        out = ["copies/{part/}"]
        run = "$NOTE copy {part/} && cp {in} {out}"

        [[step]]
        name = "join"
        in = ["copies/*"]
        out = ["again"]
        run = "cat {in} >{out}"
        "#,
    );
    fleet.save("hold-copy-ab", "");
    fleet.prints("run --detach");
    fleet.await_successes("1", 3);
    let numbering = |fleet: &Fleet| -> Vec<_> {
        let tasks = fleet.listed("tasks 1");
        tasks.iter().map(|task| (task["task"].clone(), task["step"].clone())).collect()
    };
    let before = numbering(&fleet);

    fleet.restart_coordinator(Signal::KILL);
    fleet.delete("hold-copy-ab");
    fleet.prints("wait 1");
    assert!(fleet.contents("again") == numbers(20_000));
    assert_eq!(numbering(&fleet), before);
    assert_eq!(fleet.take_starts(), ["copy-aa", "copy-ab", "copy-ac"]);
}

#[test]
fn records_outlast_their_job_and_the_process_that_made_them() {
    let site = Sandbox::with_slots(2);
    site.save_workflow(CHAIN);
    site.prints("run");
    assert_eq!(site.take_starts(), EVERY_TASK);
    site.prints("remove 1");
    site.stop_local_cluster();

    assert_eq!(site.prints("run --dry-run"), "");
    site.prints("run");
    assert_eq!(site.tally("2"), [0, 7, 0, 0]);
    site.delete("all.txt");
    site.prints("run");
    assert_eq!(site.contents("all.txt"), joined());
    assert!(site.take_starts().is_empty());
}

#[test]
fn an_intermediate_is_fetched_from_its_node_instead_of_being_made_again() {
    everywhere(|site| {
        site.save_workflow(CHAIN);
        site.prints("run");
        site.take_starts();
        site.prints("run --get big/b");
        assert!(site.contents("big/b") == "b".repeat(BLOB_BYTES));
        assert!(site.take_starts().is_empty());
    });
}

#[test]
fn a_run_whose_submitter_was_killed_says_which_files_it_lacks_and_wait_sends_them() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("late", numbers(20_000));
    fleet.save_workflow(
        r#"
        [[step]]
        name = "first"
        out = ["head"]
        run = "$NOTE first task && echo head >{out}"

        [[step]]
        name = "second"
        in = ["head", "late"]
        out = ["both"]
        run = "cat {in} >{out}"
        "#,
    );
    fleet.save("hold-first", "");
    let run = fleet.begin("run");
    fleet.await_start_of("first-task");
    drop(run);
    fleet.delete("hold-first");
    eventually("it asks", || fleet.job("1")["reason"] == "it waits for its input files");
    fleet.prints("wait 1");
    assert!(fleet.contents("both") == format!("head\n{}", numbers(20_000)));
}

#[test]
fn a_step_too_long_to_number_in_one_turn_has_each_task_once_after_a_crash() {
    let mut fleet = Fleet::with_options("");
    fleet.save("items", numbers(200));
    fleet.save_workflow(
        r#"
        [lists]
        row = { lines = "items" }
        column = { lines = "items" }

        [[step]]
        name = "cell"
        for = ["row", "column"]
        out = ["{row}/{column}.txt"]
        run = "touch {out}"
        "#,
    );
    fleet.prints("run --detach");
    for _ in 0..2 {
        fleet.restart_coordinator(Signal::KILL);
        eventually("it is numbered", || fleet.job("1")["tasks"]["pending"] == 40_000);
    }
    let last = fleet.listed("tasks 1 40000");
    assert!(last[0].to_string().contains("200/200.txt"), "{}", last[0]);
    fleet.prints("cancel 1");
    assert_eq!(fleet.tally("1"), [0, 0, 0, 40_000]);
}
