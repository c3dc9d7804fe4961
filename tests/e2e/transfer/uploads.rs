//! Uploads that are cut, and links that are slow.

use std::{os::unix::fs::FileExt, sync::Arc};

use super::*;

const SIZE: usize = 7 * MIB;
const CUT_AT: usize = 5 * MIB + MIB / 2;
const COMPARE: &str = "submit --in {} -c 'cmp {} $WHOLE' input --env";

/// A submitter whose upload has stalled, with most of it stored.
fn stalled_upload() -> (Fleet, Arc<Relay>, Process) {
    let fleet = Fleet::behind_tunnel("").and_agents(&[1]);
    fleet.save("input", noise(SIZE));
    let relay = Relay::for_submitter(&fleet);
    relay.stall_after(CUT_AT);
    let submit = fleet.begin(&format!("{COMPARE} WHOLE={}", fleet.path("input").display()));
    eventually("most of it is stored", || partial_bytes(&fleet) >= 5 * MIB);
    (fleet, relay, submit)
}

#[track_caller]
fn assert_sent_once(fleet: &Fleet, relay: &Relay) {
    assert!(relay.carried() < SIZE + 3 * MIB, "{} bytes crossed", relay.carried());
    assert_eq!(partial_bytes(fleet), 0);
}

#[test]
fn an_upload_resumes_whether_or_not_the_coordinator_has_noticed_the_cut() {
    for is_noticed in [true, false] {
        let (fleet, relay, submit) = stalled_upload();
        relay.cut(is_noticed);
        ended(submit, 0);
        assert_sent_once(&fleet, &relay);
    }
}

#[test]
fn an_upload_resumes_after_the_coordinator_was_killed() {
    let (mut fleet, relay, submit) = stalled_upload();
    fleet.stop_coordinator(Signal::KILL);
    relay.cut(true);
    fleet.start_coordinator();
    ended(submit, 0);
    assert_sent_once(&fleet, &relay);
}

#[test]
fn stored_bytes_that_turn_out_wrong_are_sent_again() {
    let (fleet, relay, submit) = stalled_upload();
    let partial = &files_in(&fleet.home(), "partial")[0];
    fs::File::options().write(true).open(partial).unwrap().write_all_at(b"damage", 9).unwrap();
    relay.cut(true);
    ended(submit, 0);
    assert!(relay.carried() > 2 * SIZE);
}

#[test]
fn part_of_an_upload_goes_with_its_job() {
    let (fleet, relay, submit) = stalled_upload();
    drop(submit);
    relay.cut(true);
    assert!(partial_bytes(&fleet) > 0);
    fleet.prints("cancel 1");
    fleet.prints("remove 1");
    eventually("it is deleted", || files_in(&fleet.home(), "partial").is_empty());
}

#[test]
fn text_is_compressed_both_ways_on_a_link_that_proves_slow() {
    let fleet = Fleet::behind_tunnel("").and_agents(&[1]);
    let text = "the same line, again and again\n".repeat(MIB);
    fleet.save("input", &text);
    let relay = Relay::for_agent(&fleet, "node1");
    relay.slow_down();
    fleet.prints("submit --in {} --out {}.out -c '{ echo first; cat {}; } >{}.out' input");
    assert!(fleet.contents("input.out") == format!("first\n{text}"));
    // Either direction by itself would be more, if it were plain.
    assert!(relay.carried() < text.len(), "{} bytes crossed", relay.carried());
}
