//! Today's binary takes over a home that the release wrote, with its jobs and records.

use std::fs;

use super::*;

/// Runs `before` with the release and `after` with today's binary, on the local cluster and then
/// on a fleet.
fn across_an_upgrade(before: impl Fn(&Sandbox), after: impl Fn(&Sandbox)) {
    let released = || {
        let mut sandbox = Sandbox::with_slots(2);
        sandbox.use_binary(release());
        sandbox
    };
    let mut sandbox = released();
    before(&sandbox);
    sandbox.stop_local_cluster();
    sandbox.use_binary(today());
    after(&sandbox);

    let mut fleet = Fleet::on(None, released(), "");
    fleet.add_agent("node1", "");
    before(&fleet);
    fleet.stop_agent("node1", Signal::TERM);
    fleet.use_binary(today());
    fleet.restart_coordinator(Signal::TERM);
    fleet.add_agent("node1", "");
    after(&fleet);
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn resume_skips_the_lines_that_the_release_ran() {
    across_an_upgrade(
        |old| {
            old.save("jobs", "echo a\ntest -e mended && echo b\n");
            old.exits(1, "submit --name old jobs");
        },
        |new| {
            new.save("mended", "");
            assert_eq!(new.prints("logs old 1"), "a\n");
            assert_eq!(new.prints("submit --resume old jobs"), "b\n");
            assert_eq!(new.prints("submit --resume last jobs"), "");
        },
    );
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn resume_skips_a_task_of_the_release_only_if_its_files_are_as_they_were() {
    let job = format!("-k {CAPITALS} small large edited deleted damaged");
    across_an_upgrade(
        |old| {
            save_inputs(old, "kept");
            ["edited", "deleted", "damaged"].iter().for_each(|name| old.save(name, "old"));
            old.prints(&format!("submit --name old {job}"));
        },
        |new| {
            new.save("edited", "new");
            fs::remove_file(new.path("deleted.out")).unwrap();
            new.save("damaged.out", "BAD");
            let ran = new.prints(&format!("submit --resume old {job}"));
            assert_eq!(ran, "edited\ndeleted\ndamaged\n");
            assert_capitals(new, "kept");
            let outputs = ["edited.out", "deleted.out", "damaged.out"];
            assert_eq!(outputs.map(|name| new.contents(name)), ["NEW", "OLD", "OLD"]);
            assert_eq!(new.prints(&format!("submit --resume last {job}")), "");
        },
    );
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn resume_leaves_alone_what_the_release_changed_in_place() {
    let job = "--in-place --in {} --out {} -c 'echo pass >>{}' done late";
    across_an_upgrade(
        |old| {
            old.save("done", "");
            old.exits(1, &format!("submit --name old {job}"));
        },
        |new| {
            new.save("late", "");
            new.prints(&format!("submit --resume old {job}"));
            assert_eq!([new.contents("done"), new.contents("late")], ["pass\n", "pass\n"]);
        },
    );
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn what_the_release_left_detached_is_delivered_to_its_true_place() {
    across_an_upgrade(
        |old| {
            save_inputs(old, "detached");
            old.prints(&format!("submit --detach --name files {CAPITALS} small large"));
            old.save("numbers", numbers(50_000));
            old.prints("submit --detach --name blocks --pipe --block 40K -c cat numbers");
            ["files", "blocks"].iter().for_each(|job| await_end(old, job));
        },
        |new| {
            // Only the release's record knows the folder that the job came from.
            ended(new.shell("mkdir elsewhere && cd elsewhere && cluster fetch files"), 0);
            assert_capitals(new, "detached");
            assert!(new.prints("wait -k blocks") == numbers(50_000));
        },
    );
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn retry_reads_afresh_the_inputs_of_a_job_that_failed_under_the_release() {
    across_an_upgrade(
        |old| {
            old.save("small", "late\n");
            old.exits(1, &format!("submit --name old {CAPITALS} small large"));
        },
        |new| {
            save_inputs(new, "late");
            assert_eq!(new.prints("retry old"), "large\n");
            assert_capitals(new, "late");
        },
    );
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn resume_runs_a_line_whose_work_the_release_killed_in_the_background() {
    across_an_upgrade(
        |old| {
            old.save("jobs", "(until [ -e gate ]; do sleep 0.02; done; echo done) &\n");
            old.prints("submit --name old jobs");
        },
        |new| {
            new.open_gate();
            assert_eq!(new.prints("submit --resume old jobs"), "done\n");
        },
    );
}
