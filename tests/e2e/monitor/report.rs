//! Reports on real jobs, each built to have one bottleneck.

use std::{collections::BTreeMap, io::Write, thread, time::Duration};

use serde_json::{Value, json};

use super::{assert_verdict, last_report, number};
use crate::harness::*;

#[test]
fn tasks_that_compute_are_limited_by_cpu() {
    let fleet = Fleet::with_agents(&[1]);
    let spin = "end=$((${EPOCHREALTIME//[.,]} + 500000)); \
                while ((${EPOCHREALTIME//[.,]} < end)); do :; done\n";
    fleet.save("commands", spin.repeat(5));
    fleet.prints("submit commands");
    assert_verdict(&last_report(&fleet), "cpu");
}

#[test]
fn tasks_that_sleep_are_waiting() {
    let fleet = Fleet::with_agents(&[2]);
    fleet.save("commands", "sleep 0.5\n".repeat(6));
    fleet.prints("submit commands");
    let report = last_report(&fleet);
    assert_verdict(&report, "waiting");
    assert!(number(&report["seconds"]["p50"]) >= 0.49, "{report:#}");
    assert!(fleet.prints("report last").contains("Verdict    waiting"));
}

#[test]
fn one_long_task_is_a_straggler_while_it_runs_and_afterwards() {
    let fleet = Fleet::with_agents(&[4]);
    fleet.save("commands", "sleep 0.05\n".repeat(8) + "until [ -e gate ]; do sleep 0.05; done\n");
    fleet.prints("submit --detach commands");
    eventually("the other slots have long been idle", || {
        let report = last_report(&fleet);
        report["verdict"] == "stragglers" && number(&report["time"]["stragglers"]) > 0.5
    });
    fleet.open_gate();
    fleet.prints("wait last");
    let report = last_report(&fleet);
    assert_verdict(&report, "stragglers");
    assert_eq!(report["slowest"][0]["task"], 9);
}

#[test]
fn a_slow_producer_is_blamed_on_the_input() {
    let fleet = Fleet::with_agents(&[2]);
    let (submit, mut items) = fleet.begin_piped("submit -c 'echo {}'");
    for item in 1..=5 {
        thread::sleep(Duration::from_millis(300));
        writeln!(items, "{item}").unwrap();
        eventually("the item has run", || submit.stdout() == numbers(item));
    }
    drop(items);
    ended(submit, 0);
    assert_verdict(&last_report(&fleet), "input");
}

#[test]
fn one_short_task_is_too_little_to_judge() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit -c 'echo {}' one");
    let report = last_report(&sandbox);
    assert_eq!((&report["verdict"], &report["useful_nodes"]), (&Value::Null, &Value::Null));
    assert!(sandbox.prints("report last").contains("Too little to judge"));
    sandbox.exits(2, "report 99").says("99");
}

#[test]
fn failures_are_grouped_by_cause_and_commands_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.save("commands", "exit 3\nkill -TERM $$\nexit 3 # \x1b[2J\ntrue\n");
    sandbox.exits(1, "submit commands");
    let report = last_report(&sandbox);
    let groups = report["failures"].as_array().unwrap().iter();
    let groups = groups.map(|group| json!([group["exit_code"], group["signal"], group["tasks"]]));
    assert_eq!(groups.collect::<Vec<_>>(), [json!([3, null, [1, 3]]), json!([null, 15, [2]])]);

    let text = sandbox.prints("report last");
    assert!(text.contains("killed by SIGTERM") && text.contains(r"# \x1b[2J"), "{text}");
    assert!(!text.contains('\x1b'));
}

#[test]
fn a_stated_link_speed_is_divided_by_the_traffic_of_a_busy_node() {
    let fleet = Fleet::with_agents(&[1]);
    (1..=4).for_each(|item| fleet.save(item.to_string(), format!("{item}-").repeat(125_000)));
    fleet.prints("submit --in {} --out {}.out -c 'sleep 0.25; tr - + <{} >{}.out' 1 2 3 4");
    let node = &last_report(&fleet)["nodes"][0];
    assert_eq!((&node["bytes_in"], &node["bytes_out"]), (&json!(1_000_000), &json!(1_000_000)));

    let node_megabits = 16.0 / number(&node["wall_seconds"]);
    for (nodes, useful) in [(3.75, 3), (0.5, 1)] {
        let line = format!("report last --link-speed {}Mbit", nodes * node_megabits);
        assert_eq!(fleet.listed(&line)[0]["useful_nodes"], useful);
    }
}

#[test]
fn a_trace_has_a_slice_for_each_stage_and_transfer_and_none_overlap_on_a_track() {
    let fleet = Fleet::with_agents(&[2]);
    (1..=6).for_each(|item| fleet.save(item.to_string(), vec![item; 300_000]));
    let pipeline = r#"
        in = ["{}"]
        out = ["{}.out"]
        stage = [{ name = "think", run = "sleep 0.05" }, { name = "copy", run = "cat {} {} >{}.out" }]
    "#;
    fleet.save("pipeline.toml", pipeline);
    fleet.prints("submit --pipeline pipeline.toml 1 2 3 4 5 6");
    let report = fleet.listed("report last --trace trace.json").remove(0);
    assert_eq!(report["stages"][0]["name"], "think");
    assert_eq!(report["stages"][1]["runs"], 6);

    let trace: Value = serde_json::from_str(&fleet.contents("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["ph"] == "M" && event["args"]["name"] == "node1"));
    let (mut slices, mut track_ends) = (BTreeMap::new(), BTreeMap::new());
    for slice in events.iter().filter(|event| event["ph"] == "X") {
        *slices.entry(slice["name"].as_str().unwrap()).or_insert(0) += 1;
        let (start, length) = (number(&slice["ts"]), number(&slice["dur"]));
        assert!(slice["name"] != "think" || length >= 50_000.0, "{slice}");
        let last_end = track_ends.insert(slice["tid"].to_string(), start + length);
        assert!(last_end.unwrap_or(0.0) <= start, "{slice}");
    }
    assert_eq!(slices, [("download", 6), ("think", 6), ("copy", 6), ("upload", 6)].into());

    fleet.exits(2, "report last --trace missing/trace.json").says("missing/trace.json");
}
