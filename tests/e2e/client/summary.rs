//! The last words about a job point to what will help.

use super::*;

#[test]
fn a_timeout_points_to_a_higher_limit_and_is_logged_with_its_signal() {
    let sandbox = Sandbox::new();
    let ran = sandbox.exits(1, "submit --timeout 0.1 --joblog - -c sleep 600");
    let ran = ran.says("`cluster retry 1 --timeout 0.2s`");
    assert!(!ran.stderr.contains("--resume"), "{}", ran.stderr);
    assert!(ran.stdout.contains("\t-1\t15\tsleep 600"), "{}", ran.stdout);
}

#[test]
fn a_job_cancelled_by_the_one_before_it_points_to_that_one() {
    let sandbox = Sandbox::new();
    sandbox.exits(1, "submit -c exit 3");
    sandbox
        .exits(1, "submit --after 1 -c echo a")
        .says("`cluster retry 1`, then `cluster retry 2`");
    assert!(sandbox.prints("status 2").contains("`cluster retry 1`"));
    sandbox
        .exits(1, "submit --after 2 -c echo b")
        .says("`cluster retry 1`, then `cluster retry 3`");
}

#[test]
fn processes_that_were_killed_are_named_even_if_all_succeeded() {
    let sandbox = Sandbox::new();
    let command = "sleep 600 & until grep -q sleep /proc/$!/comm; do :; done; echo {}";
    let ran = sandbox.exits(0, &format!("submit --quiet -c '{command}' a"));
    ran.says("task 1 left processes running, which were killed: sleep");
    assert!(sandbox.prints("tasks 1").contains("killed"));
}

#[test]
fn a_selector_that_no_job_could_have_is_bad_usage() {
    Sandbox::new().exits(2, &format!("status {}", "x".repeat(40_000))).says("40000 bytes");
}

#[test]
fn the_name_in_scratch_of_an_outside_path_leaves_out_the_items_folders() {
    let sandbox = Sandbox::new();
    let submit = "mkdir here; cd here; \
                  cluster submit --out '../t/{.}.jpg' -c 'touch {/.}.jpg; : ../t/{.}.jpg' d/a.png";
    ended(sandbox.shell(submit), 0).says("that is {/.}.jpg");
    assert!(sandbox.path("t/d/a.jpg").exists());
}

#[test]
fn status_points_to_a_higher_limit_too() {
    let sandbox = Sandbox::new();
    sandbox.exits(1, "submit --timeout 0.05 -c sleep 600");
    let status = sandbox.prints("status 1");
    assert!(status.contains("`cluster retry 1 --timeout 0.1s`"), "{status}");
}

#[test]
fn nobody_is_told_to_retry_an_earlier_job_that_has_been_removed() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --detach -c sleep 600");
    sandbox.prints("submit --detach --after 1 -c echo a");
    sandbox.prints("cancel 1");
    sandbox.exits(1, "wait 1");
    sandbox.prints("remove 1");
    sandbox.exits(1, "wait 2").says("job 1 has been removed");
    assert_eq!(sandbox.exits(0, "retry --quiet 2").says("job 1 was to come first").stdout, "a\n");
}
