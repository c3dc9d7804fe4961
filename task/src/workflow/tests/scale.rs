//! Patterns are compared a number of times that grows with the tasks, and not with their square.

use cluster_proto::pb;

use super::{
    cluster::{Cluster, file},
    workflow,
};
use crate::workflow::pattern::COMPARISONS;

fn comparisons(samples: usize) -> u64 {
    let names: Vec<String> = (0..samples).map(|sample| format!("s{sample}x")).collect();
    let text = workflow(
        &[&format!("s={}", names.join(" ")), "part~parts/*"],
        &[
            ["one", "s", "in/*_{s}_*.fq", "one/a.{s}.txt", "x"],
            ["two", "s", "one/*.{s}.*", "two/*-{s}.txt", "x {in}"],
            ["three", "s", "two/*-{s}.txt", "three/{s}/", "x"],
            ["split", "s", "three/{s}/*", "parts/{s}_*", "x"],
            ["each", "part", "{part}", "each/{part/}", "x"],
            ["all", "", "each/*", "all", "x {in}"],
        ],
    );
    let sources = names.iter().map(|name| file(&format!("in/a_{name}_1.fq"), 0)).collect();
    let page = pb::WorkflowPage { rows: text.rows.clone(), sources, present: Vec::new() };
    let before = COMPARISONS.get();
    let mut cluster = Cluster::default();
    let ran = cluster.start_with(text.named().unwrap(), page).unwrap().finish();
    assert_eq!(ran.len(), 6 * samples + 1);
    COMPARISONS.get() - before
}

#[test]
fn ten_times_the_tasks_take_ten_times_the_comparisons() {
    let (few, many) = (comparisons(30), comparisons(300));
    assert!(many <= 11 * few, "{few} and {many}");
}
