//! An older run's results wait to be collected, and replace none of a newer run's.

use super::site::*;
use crate::harness::*;

const COPY: &str = r#"
[[step]]
name = "copy"
in = ["source"]
out = ["result"]
run = "$NOTE copy $(cat {in}) && cp {in} {out}"
"#;

/// Run 1 delivers `good`. Run 2 is held with `bad`, and the source is `good` again.
fn site_with_a_held_run() -> Sandbox {
    let site = Sandbox::with_slots(2);
    site.save_workflow(COPY);
    site.save("source", "good");
    site.prints("run");
    site.save("source", "bad");
    site.save("hold-copy-bad", "");
    site.prints("run --detach");
    site.await_start_of("copy-bad");
    site.save("source", "good");
    site
}

#[test]
fn a_result_that_a_newer_run_skipped_stays_even_if_that_had_no_client_or_is_removed() {
    let removed = [["run", "remove 3"], ["run --detach", "remove 3"]];
    for lines in [&["run"][..], &["run --detach"], &removed[0], &removed[1]] {
        let site = site_with_a_held_run();
        site.prints(lines[0]);
        eventually("the newer run has ended", || site.job("3")["finished"] == true);
        assert_eq!(site.tally("3"), [0, 1, 0, 0]);
        lines[1..].iter().for_each(|line| drop(site.prints(line)));
        site.delete("hold-copy-bad");
        site.exits(1, "wait 2").says("result: the newer job 3");
        site.exits(1, "fetch 2");
        assert_eq!(site.contents("result"), "good", "{lines:?}");
        site.prints("fetch 2 --to old");
        assert_eq!(site.contents("old/result"), "bad");
    }
}

#[test]
fn an_older_run_warns_if_a_newer_one_has_expired_unseen() {
    let mut fleet = Fleet::with_options("--retention-age 1s");
    fleet.add_agent("node1", "--slots 2");
    fleet.save_workflow(COPY);
    fleet.save("source", "good");
    fleet.prints("run");
    fleet.save("source", "bad");
    fleet.save("hold-copy-bad", "");
    fleet.prints("run --detach");
    fleet.await_start_of("copy-bad");
    fleet.save("source", "good");
    fleet.prints("run --detach");
    eventually("only the held run is left", || fleet.listed("status").len() == 1);
    fleet.delete("hold-copy-bad");
    fleet.exits(0, "wait 2").says("the newer job 3 has gone without saying");
}

#[test]
fn a_newer_run_that_never_got_to_a_result_keeps_no_older_one_from_it() {
    let site = site_with_a_held_run();
    site.save("source", "third");
    site.save("fail-copy-third", "");
    site.exits(1, "run");
    site.delete("hold-copy-bad");
    site.prints("wait 2");
    assert_eq!(site.contents("result"), "bad");
}

#[test]
fn a_retry_has_its_old_sources_and_so_replaces_no_newer_result() {
    let site = Sandbox::with_slots(1);
    site.save_workflow(COPY);
    site.save("source", "old");
    site.save("fail-copy-old", "");
    site.exits(1, "run");
    site.save("source", "new");
    site.prints("run");
    site.delete("fail-copy-old");
    site.exits(1, "retry 1").says("result: the newer job 2");
    assert_eq!(site.contents("result"), "new");
    site.prints("run");
    assert_eq!(site.contents("result"), "new");
}

#[test]
fn retention_spares_a_run_until_it_is_collected_and_what_it_did_stays_done() {
    let mut fleet = Fleet::with_options("--retention-age 1s");
    fleet.add_agent("node1", "--slots 2");
    fleet.save_workflow(CHAIN);
    fleet.prints("run --detach");
    eventually("the run has ended", || fleet.job("1")["finished"] == true);
    fleet.prints("submit --detach -c 'true {}' later");
    eventually("the later job has expired", || fleet.listed("status").len() == 1);
    fleet.prints("fetch 1");
    assert_eq!(fleet.contents("all.txt"), joined());
    eventually("the run has expired", || fleet.listed("status").is_empty());
    fleet.take_starts();
    fleet.prints("run");
    assert_eq!(fleet.take_starts(), [""; 0]);
}
