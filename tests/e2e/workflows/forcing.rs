//! What `--force` names is not done until it has run, in whichever run.

use super::site::*;
use crate::harness::*;

#[test]
fn the_next_run_does_what_a_forced_one_failed_at_or_never_reached() {
    let site = Sandbox::with_slots(3);
    site.save_workflow(CHAIN);
    site.prints("run");
    site.save("fail-make-b", "");
    site.exits(1, "run --force make --force count");
    site.delete("fail-make-b");
    site.take_starts();
    site.stop_local_cluster();

    let planned = site.listed("run --dry-run");
    let forced = planned.iter().filter(|task| task["reason"] == "forced_earlier");
    assert_eq!(Vec::from_iter(forced.map(|task| task["step"].clone())), ["make", "count"]);
    site.prints("run");
    assert_eq!(site.take_starts(), ["count-b", "make-b"]);
    site.prints("run");
    assert_eq!(site.take_starts(), [""; 0]);
}

#[test]
fn a_forced_run_that_is_cancelled_is_not_forgotten() {
    let site = Sandbox::with_slots(3);
    site.save_workflow(CHAIN);
    site.prints("run");
    site.save("hold-join", "");
    site.prints("run --detach --force join");
    site.prints("cancel 2");
    site.delete("hold-join");
    site.take_starts();
    site.prints("run");
    assert_eq!(site.take_starts(), ["join-all"]);
}
