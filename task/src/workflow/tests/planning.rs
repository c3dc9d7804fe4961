//! What runs, in which order, and why.

use super::{
    Text,
    cluster::{Cluster, contents},
    text, workflow,
};
use crate::workflow::Graph;

const SOURCES: &str = "ref a.fq b.fq";
const NOTHING: [&str; 0] = [];

fn pipeline(merge: &str) -> Text {
    workflow(
        &["s=b a"],
        &[
            ["index", "", "ref", "index/", "index {out}"],
            ["align", "s", "index/ {s}.fq", "bam/{s}.bam", "align {in} >{out}"],
            ["merge", "", "bam/*.bam", "all", merge],
        ],
    )
}

fn after_one_run() -> (Cluster, Text) {
    let (mut cluster, text) = (Cluster::with(SOURCES), pipeline("cat {in}"));
    cluster.run(&text);
    (cluster, text)
}

fn pieces(split: &str) -> Text {
    workflow(
        &["part~parts/*"],
        &[
            ["split", "", "ref", "parts/*", split],
            ["each", "part", "{part}", "done/{part/}.txt", "work {part}"],
            ["join", "", "done/*.txt", "all", "cat {in}"],
            ["aside", "", "ref", "aside", "aside"],
        ],
    )
}

#[test]
fn tasks_read_this_runs_files_and_only_unread_outputs_come_home() {
    let mut cluster = Cluster::with("ref a.fq b.fq bam/stale.bam index/stale");
    let ran = cluster.run(&pipeline("cat {in}"));
    let align = |name| format!("align index/ {name}.fq >bam/{name}.bam: New");
    assert_eq!(
        ran,
        ["index index/: New", &align("b"), &align("a"), "cat bam/a.bam bam/b.bam: New"]
    );
    let paths: Vec<_> = cluster.disk.keys().collect();
    assert_eq!(paths, ["a.fq", "all", "b.fq", "bam/stale.bam", "index/stale", "ref"]);
    assert_eq!(cluster.run(&pipeline("cat {in}")), NOTHING);
}

#[test]
fn a_changed_source_redoes_its_own_part_and_what_follows() {
    let (mut cluster, text) = after_one_run();
    cluster.disk.insert("a.fq".into(), 7);
    let align = "align index/ a.fq >bam/a.bam: InputChanged a.fq";
    assert_eq!(cluster.dry_run(&text), [align, "cat 'bam/*.bam': InputPending bam/*.bam"]);
    assert_eq!(cluster.run(&text), [align, "cat bam/a.bam bam/b.bam: InputChanged bam/*.bam"]);
}

#[test]
fn a_step_that_runs_again_with_the_same_outputs_stops_there() {
    let (mut cluster, text) = after_one_run();
    let forced = text.clone().with(0, |step| step.forced = true);
    assert_eq!(cluster.run(&forced), ["index index/: Forced"]);
    let always = text.clone().with(0, |step| step.always = true);
    assert_eq!(cluster.run(&always), ["index index/: Always"]);
    let other = text.with(0, |step| step.environment_digest = vec![1; 16].into());
    assert_eq!(cluster.run(&other), ["index index/: EnvironmentChanged"]);
}

#[test]
fn bytes_that_are_gone_are_made_again_only_for_what_needs_them() {
    let (mut cluster, text) = after_one_run();
    cluster.disk.remove("all");
    assert_eq!((cluster.run(&text).len(), cluster.disk.contains_key("all")), (0, true));
    cluster.blobs.clear();
    assert_eq!(cluster.run(&text), NOTHING);
    let get = text.get("bam/a.bam");
    let expected = [
        "index index/: OutputNeeded index/0",
        "align index/ a.fq >bam/a.bam: ResultMissing bam/a.bam",
    ];
    assert_eq!(cluster.dry_run(&get), expected);
    assert_eq!(cluster.run(&get), expected);
    assert!(cluster.disk.contains_key("bam/a.bam"));
}

#[test]
fn a_result_on_disk_serves_a_later_step_when_the_cluster_has_lost_it() {
    let mut cluster = Cluster::with(SOURCES);
    cluster.run(&pipeline("cat {in}").results("all bam/"));
    cluster.blobs.clear();
    let ran = cluster.run(&pipeline("sort bam/*").results("all bam/"));
    assert_eq!(ran, ["sort bam/*: CommandsChanged"]);
}

#[test]
fn a_glob_waits_only_for_the_tasks_that_could_match_it() {
    let steps = [
        ["make", "a b", "", "o/{a}.{b}.txt", "make {}"],
        ["gather", "b", "o/*.{b}.txt", "{b}", "cat {in}"],
    ];
    let text = workflow(&["a=x y", "b=1 2 3 4 5 6"], &steps);
    let ran = Cluster::default().run(&text);
    assert_eq!(ran[6..9], ["make y 1: New", "cat o/x.1.txt o/y.1.txt: New", "make y 2: New"]);
    let page = cluster_proto::pb::WorkflowPage { rows: text.rows.clone(), ..Default::default() };
    assert_eq!(Graph::new(&text.named().unwrap(), &[page]).unwrap().after(1), [0]);
}

#[test]
fn a_list_over_named_outputs_needs_no_barrier_and_frees_them_as_it_goes() {
    let steps =
        [["make", "s", "", "o/{s}.txt", "make {s}"], ["use", "f", "{f}", "{f/.}", "use {f}"]];
    let mut cluster = Cluster::with("o/stale.txt");
    let mut run = cluster.start(&workflow(&["s=a b", "f~o/*.txt"], &steps)).unwrap();
    let mut seen = Vec::new();
    while let Some(ready) = run.next() {
        run.perform(&ready);
        seen.push(format!("{} {}", run.command(&ready), run.pinned.len()));
    }
    assert_eq!(seen, ["make a 1", "use o/a.txt 0", "make b 1", "use o/b.txt 0"]);
}

#[test]
fn a_step_fans_out_over_pieces_whose_number_was_not_known() {
    let mut cluster = Cluster::with("ref parts/stale done/stale.txt");
    let foreseen = cluster.dry_run(&pieces("split"));
    assert_eq!(foreseen[..2], ["split: New", "each: ListPending parts/*"]);
    let ran = cluster.run(&pieces("split"));
    assert_eq!(
        ran[2..],
        ["work parts/0: New", "work parts/1: New", "cat done/0.txt done/1.txt: New"]
    );
    assert_eq!(cluster.dry_run(&pieces("split")), NOTHING);
}

#[test]
fn a_failure_stops_only_what_depends_on_it_and_a_retry_goes_on_from_there() {
    assert_eq!(Cluster::with("ref").run(&pieces("false")), ["aside: New", "false: New"]);

    let mut cluster = Cluster::with(SOURCES);
    let mut run = cluster.start(&pipeline("cat {in}").with(0, |step| step.always = true)).unwrap();
    let index = run.next().unwrap();
    run.perform(&index);
    let first = run.next().unwrap();
    run.planner.on_failed(first.task);
    assert_eq!(run.finish(), ["align index/ a.fq >bam/a.bam: New"]);
    run.restart();
    assert_eq!(run.finish(), ["align index/ b.fq >bam/b.bam: New", "cat bam/a.bam bam/b.bam: New"]);
}

#[test]
fn a_lost_file_that_comes_out_different_redoes_what_used_the_old_one() {
    let mut cluster = Cluster::with(SOURCES);
    let mut run = cluster.start(&pipeline("cat bam/*")).unwrap();
    for _ in 0..2 {
        let ready = run.next().unwrap();
        run.perform(&ready);
    }
    let second = run.next().unwrap();
    run.cluster.blobs.remove(&contents(&second.made)["index/1"]);
    run.planner.on_input_lost(second.task);
    let index = run.next().unwrap();
    assert_eq!(text(&index.reason.path), "index/1");
    run.succeed(&index, &[("index/0".into(), 1)].into());
    let again =
        ["align index/ b.fq >bam/b.bam: InputChanged index/", "align index/ a.fq >bam/a.bam: New"];
    assert_eq!(run.finish()[..2], again);
}

#[test]
fn a_file_that_is_lost_again_and_again_ends_the_run() {
    let mut cluster = Cluster::with(SOURCES);
    let mut run = cluster.start(&pipeline("cat {in}")).unwrap();
    let mut runs = 0;
    while let Some(index) = run.next() {
        run.perform(&index);
        run.advance(usize::MAX);
        run.pinned.clone().into_iter().for_each(|blob| run.lose(blob));
        runs += 1;
    }
    assert_eq!(runs, 6);
    assert!(run.fatal.unwrap().contains("was lost again"));
}

#[test]
fn what_cannot_be_foreseen_fails_when_it_is_seen() {
    let finish = |text: &Text| {
        let mut cluster = Cluster::default();
        let mut run = cluster.start(text).unwrap();
        (run.finish().pop().unwrap(), run.fatal.unwrap_or_default())
    };
    let one = ["one", "", "", "d/*", "x"];
    let two = |inputs, outputs| workflow(&[], &[one, ["two", "", inputs, outputs, "y"]]);
    assert_eq!(finish(&two("d/7", "")).0, "no earlier step made `d/7`");
    assert_eq!(finish(&two("", "d/1")).1, "steps `one` and `two` both make `d/1`");
    assert_eq!(finish(&two("", "").results("d/7")).1, "no task made `d/7`, which is to come home");
}

#[test]
fn values_stay_text_and_outside_files_get_a_place_in_scratch() {
    let steps = [["one", "f v", "{f} /etc/ref", "{v}.out", "x {in} {in/} {v} {out}"]];
    let mut cluster = Cluster::with("/data/a /etc/ref");
    let mut run = cluster.start(&workflow(&["f=/data/a", "v=-$(id)*"], &steps)).unwrap();
    let ready = run.next().unwrap();
    assert_eq!(run.command(&ready), "x _root_/data/a ref a ref '-$(id)*' './-$(id)*.out'");
    assert_eq!(contents(&ready.sources).keys().collect::<Vec<_>>(), ["_root_/data/a", "ref"]);
    assert_eq!(ready.results, ["-$(id)[*].out"]);
}

#[test]
fn a_step_without_a_list_leaves_other_programs_braces_alone() {
    let text = workflow(&[], &[["one", "", "", "", "find . -exec awk '{print}' {} +"]]);
    assert_eq!(Cluster::default().run(&text), ["find . -exec awk '{print}' {} +: New"]);
}
