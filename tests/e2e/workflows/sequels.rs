//! What follows a run: a job that waits for it, and its removal.

use super::site::*;
use crate::harness::*;

#[test]
fn a_job_after_a_run_sees_its_results_or_is_cancelled_by_its_failure() {
    let site = Sandbox::with_slots(3);
    site.save_workflow(CHAIN);
    site.save("hold-join", "");
    site.save("fail-join-all", "");
    site.prints("run --detach");
    site.prints("submit --detach --after 1 -c cat all.txt");
    site.delete("hold-join");
    site.exits(1, "wait 1");
    eventually("it is cancelled", || site.job("2")["state"] == "cancelled");

    site.delete("fail-join-all");
    site.prints("retry 1");
    assert_eq!(site.prints("wait 2"), joined());
}

#[test]
fn what_a_removed_run_did_stays_done() {
    everywhere(|site| {
        site.save_workflow(CHAIN);
        site.prints("run");
        site.prints("remove 1");
        site.delete("all.txt");
        site.take_starts();
        site.prints("run");
        assert_eq!(site.take_starts(), [""; 0]);
        assert_eq!(site.contents("all.txt"), joined());
    });
}
