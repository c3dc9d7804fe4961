//! Settings from flags, the environment and the home's file.

use std::fs;

use serde_json::json;

use crate::harness::*;

fn configure(sandbox: &Sandbox, text: &str) {
    fs::create_dir_all(sandbox.home()).unwrap();
    fs::write(sandbox.home().join("config.toml"), text).unwrap();
}

#[test]
fn a_flag_wins_over_the_environment_and_that_over_the_file() {
    let fleet = Fleet::with_options("");
    let saved_on_windows = "\u{feff}[agent]\r\nname = 'file'\r\nslots = 3\r\nlabel = ['file']\r\n";
    configure(&fleet, saved_on_windows);
    let _agent =
        fleet.shell("CLUSTER_AGENT_SLOTS=4 CLUSTER_AGENT_LABEL=a,b exec cluster agent --slots 5");
    fleet.await_node("file");
    let node = fleet.node_named("file");
    assert_eq!((&node["slots"], &node["labels"]), (&json!(5), &json!(["a", "b"])));
}

#[test]
fn commas_part_the_labels_in_a_flag() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("node1", "--label a,b --label c");
    assert_eq!(fleet.node_named("node1")["labels"], json!(["a", "b", "c"]));
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let sandbox = Sandbox::new();
    sandbox.exits(2, "agent --memory 8").says("--memory").says("8G");
    ended(sandbox.shell("CLUSTER_AGENT_NICE=30 cluster agent"), 2).says("CLUSTER_AGENT_NICE");
    for (text, expected) in [
        ("[agent]\nslot = 2", "config.toml:2: [agent] has no setting \"slot\""),
        ("[agent]\n\nslots = 0", "config.toml:3: invalid slots"),
        ("[agent]\nmemory = 8G", "quote sizes"),
        ("[agent]\nlabel = 'a,b'", "as an array"),
        ("slots = 2", "under [coordinator] or [agent]"),
    ] {
        configure(&sandbox, text);
        sandbox.exits(2, "agent").says(expected);
    }
}

#[test]
fn the_example_file_is_valid_and_has_every_setting() {
    let example = include_str!("../../../deploy/config.toml");
    let is_setting = |line: &&str| line.starts_with(|c: char| c.is_ascii_lowercase());
    let lines =
        example.lines().map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line));
    let sandbox = Sandbox::new();
    configure(&sandbox, &lines.collect::<Vec<_>>().join("\n"));
    sandbox.exits(2, "coordinator").says("holds no cluster");
    sandbox.exits(2, "agent").says("no identity for an agent named node1");

    for daemon in ["agent", "coordinator"] {
        configure(&sandbox, &format!("[{daemon}]\nunknown = 1"));
        let refusal = sandbox.exits(2, daemon).stderr;
        for setting in refusal.split_once("its settings are ").unwrap().1.trim().split(", ") {
            assert!(example.contains(&format!("\n#{setting} = ")), "{setting} has no example");
        }
    }
}
