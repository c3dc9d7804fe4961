//! Losing a node that has intermediates costs only making them again.

use super::site::*;
use crate::harness::*;

/// One node can make the files, and only another can use them.
const TWO_NODES: &str = r#"
[lists]
sample = ["a", "b"]

[[step]]
name = "make"
for = "sample"
out = ["big/{sample}"]
run = "$NOTE make {sample} && head -c 40000 /dev/urandom >{out}"
require = ["maker"]

[[step]]
name = "early"
in = ["big/a"]
out = ["early.sum"]
run = "$NOTE early a && cksum <{in} >{out}"
require = ["maker"]

[[step]]
name = "late"
in = ["big/a"]
out = ["late.sum"]
run = "$NOTE late a && cksum <{in} >{out}"
require = ["reader"]
"#;

fn fleet_with_files_made() -> Fleet {
    let mut fleet = Fleet::with_options("--agent-timeout 2s");
    fleet.add_agent("first", "--slots 2 --label maker");
    fleet.save_workflow(TWO_NODES);
    fleet.prints("run --detach");
    fleet.await_successes("1", 3);
    assert_eq!(fleet.take_starts(), ["early-a", "make-a", "make-b"]);
    fleet
}

#[test]
fn a_lost_file_is_made_again_and_no_result_mixes_its_two_versions() {
    let mut fleet = fleet_with_files_made();
    fleet.stop_agent("first", Signal::KILL);
    fleet.add_agent("second", "--slots 2 --label maker --label reader");
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("early.sum"), fleet.contents("late.sum"));
    assert_eq!(fleet.take_starts(), ["early-a", "late-a", "make-a"]);
    assert_eq!(fleet.tally("1"), [4, 0, 0, 0]);
    assert_eq!(fleet.task_of("1", "make", 0)["attempts"], 2);
}

#[test]
fn a_file_that_is_lost_while_the_coordinator_is_down_is_made_again() {
    let mut fleet = fleet_with_files_made();
    fleet.stop_coordinator(Signal::KILL);
    fleet.stop_agent("first", Signal::KILL);
    fleet.start_coordinator();
    fleet.add_agent("second", "--slots 2 --label maker --label reader");
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("early.sum"), fleet.contents("late.sum"));
    assert_eq!(fleet.take_starts(), ["early-a", "late-a", "make-a"]);
}

#[test]
fn a_node_that_leaves_in_good_order_costs_nothing() {
    let mut fleet = fleet_with_files_made();
    fleet.stop_agent("first", Signal::TERM);
    fleet.add_agent("second", "--slots 1 --label reader");
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("early.sum"), fleet.contents("late.sum"));
    assert_eq!(fleet.take_starts(), ["late-a"]);
}

#[test]
fn a_result_that_was_dropped_to_make_a_lost_file_again_still_comes_home() {
    let workflow = r#"
        [[step]]
        name = "make"
        out = ["big", "stats"]
        run = "$NOTE make it && head -c 40000 /dev/zero >big && echo made >stats"

        [[step]]
        name = "read"
        in = ["big"]
        out = ["size"]
        run = "wc -c <{in} >{out}"
        require = ["reader"]
    "#;
    let mut fleet = Fleet::with_options("--agent-timeout 2s");
    fleet.add_agent("first", "--slots 1");
    fleet.save_workflow(workflow);
    fleet.prints("run --detach");
    fleet.await_successes("1", 1);
    fleet.save("fail-make-it", "");
    fleet.stop_agent("first", Signal::KILL);
    fleet.add_agent("second", "--slots 1 --label reader");
    eventually("making it again fails", || fleet.job("1")["state"] == "failed");

    // The same bytes turn up again, so nothing but `stats` needs the first step.
    fleet.delete("fail-make-it");
    fleet.save("other/workflow.toml", fleet.contents("workflow.toml"));
    fleet.prints("run other");
    fleet.prints("retry 1");
    assert_eq!([fleet.contents("stats"), fleet.contents("size")], ["made\n", "40000\n"]);
}
