//! `cluster run`, as its user meets it: the file, what runs again, the results, and the views.

mod examples;
mod files;
mod mistakes;
mod notices;
mod reruns;
mod views;

use std::{collections::BTreeMap, fs, process::Command};

use serde_json::Value;

use crate::harness::*;

/// Shouts each word's file, and joins them.
pub const SHOUTS: &str = r#"
[lists]
word = ["a", "b"]

[[step]]
name = "shout"
for = "word"
in = ["{word}.txt"]
out = ["loud/{word}"]
run = "tr a-z A-Z <{in} >{out}"

[[step]]
name = "join"
in = ["loud/*"]
out = ["all"]
run = "cat {in} >{out}"
"#;

pub fn save_shouts(sandbox: &Sandbox) {
    sandbox.save("workflow.toml", SHOUTS);
    sandbox.save("a.txt", "one\n");
    sandbox.save("b.txt", "two\n");
}

/// Such as `1 join, 2 shout`, from what `tasks --json` prints.
fn steps_run(tasks: &str) -> String {
    let mut counts = BTreeMap::<String, u32>::new();
    for task in tasks.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        if task["state"] != "skipped" {
            *counts.entry(task["step"].as_str().unwrap().to_owned()).or_default() += 1;
        }
    }
    Vec::from_iter(counts.iter().map(|(step, count)| format!("{count} {step}"))).join(", ")
}

/// Runs the workflow, and gives the steps of the tasks that ran.
#[track_caller]
fn run(sandbox: &Sandbox, options: &str) -> String {
    sandbox.prints(&format!("run {options}"));
    steps_run(&sandbox.prints("tasks last --json"))
}
