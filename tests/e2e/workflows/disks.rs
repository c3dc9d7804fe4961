//! A run whose files together are far larger than the room for them still ends.

use super::site::*;
use crate::harness::*;

/// Files of 500 kB, whose one reader is much slower than their makers.
const FUNNEL: &str = r#"
[lists]
item = { lines = "items" }

[[step]]
name = "make"
for = "item"
out = ["big/{item}"]
run = "head -c 500000 /dev/urandom >{out}"

[[step]]
name = "measure"
for = "item"
in = ["big/{item}"]
out = ["size/{item}"]
run = "sleep 0.02; wc -c <{in} >{out}"
jobs = 1

[[step]]
name = "join"
in = ["size/*"]
out = ["sizes"]
run = "cat {in} >{out}"
"#;

#[test]
fn intermediates_do_not_count_against_the_spool_or_a_nodes_cache_for_long() {
    let mut fleet = Fleet::with_options("--spool-limit 256K");
    fleet.add_agent("node", "--slots 2 --cache-limit 1M");
    fleet.save("items", numbers(20));
    fleet.save_workflow(FUNNEL);
    fleet.prints("run");
    assert_eq!(fleet.contents("sizes"), "500000\n".repeat(20));
    let cached =
        "find \"$CLUSTER_HOME\" -type f -size +400k \\( -path '*/cache/*' -o -path '*/blobs/*' \\)";
    eventually("they are freed", || ended(fleet.shell(cached), 0).stdout.lines().count() <= 2);
}

#[test]
fn sources_and_results_many_times_the_spool_flow_through_it() {
    let mut fleet = Fleet::with_options("--spool-limit 256K");
    fleet.add_agent("node", "--slots 2");
    (1..=20).for_each(|item| fleet.save(format!("in/{item}"), numbers(20_000 + item)));
    fleet.save_workflow(
        r#"
        [lists]
        file = { files = "in/*" }

        [[step]]
        name = "turn"
        for = "file"
        in = ["{file}"]
        out = ["out/{file/}"]
        run = "tac {in} >{out}"
        "#,
    );
    fleet.prints("run");
    assert!((1..=20).all(|item| {
        fleet.contents(format!("out/{item}")).lines().rev().eq(numbers(20_000 + item).lines())
    }));
}

#[test]
#[ignore = "needs root"]
fn intermediates_ten_times_a_nodes_disk_pass_through_it() {
    let fleet = Fleet::with_options("");
    fleet.save("items", numbers(340));
    fleet.save_workflow(FUNNEL);
    let script = "mkdir small; mount -t tmpfs -o size=16m tmpfs small
                  exec cluster agent --name small --slots 2 --work-dir \"$PWD/small\"";
    let _agent = Process::spawn(fleet.program("unshare").args(["--mount", "bash", "-ec", script]));
    fleet.await_node("small");
    fleet.prints("run --detach");
    for done in (100..=600).step_by(100) {
        eventually("it goes on", || fleet.tally("1")[0] >= done);
    }
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("sizes"), "500000\n".repeat(340));
    assert!(fleet.listed("tasks 1").iter().all(|task| task["attempts"] == 1));
}

#[test]
fn a_task_gathers_more_small_files_than_fit_in_a_message() {
    let site = Sandbox::with_slots(2);
    site.save("items", numbers(80));
    site.save_workflow(
        r#"
        [lists]
        item = { lines = "items" }

        [[step]]
        name = "make"
        for = "item"
        out = ["small/{item}/"]
        run = "mkdir -p {out} && head -c 240000 /dev/urandom | split -b 16000 - small/{item}/"

        [[step]]
        name = "join"
        in = ["small/"]
        out = ["size"]
        run = "cat small/*/* | wc -c >{out}"
        "#,
    );
    site.prints("run");
    assert_eq!(site.contents("size"), format!("{}\n", 80 * 240_000));
}

#[test]
fn the_report_counts_what_comes_home_from_a_nodes_cache() {
    let fleet = Fleet::with_agents(&[2]);
    fleet.save_workflow(CHAIN);
    fleet.prints("run");
    fleet.prints("run --get big/a");
    assert_eq!(fleet.tally("2"), [0, 7, 0, 0]);
    assert_eq!(fleet.listed("report 2")[0]["network"]["bytes_out"], BLOB_BYTES);
}
