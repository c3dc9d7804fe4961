//! Tasks' items and output together: as lines of JSON, and as files under `--results`.

use std::os::unix::fs::symlink;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::*;

/// Some fields of each line.
fn fields(lines: &str, names: &[&str]) -> Value {
    let pick = |line| {
        let task: Value = serde_json::from_str(line).unwrap();
        names.iter().map(|name| task.get(name).expect(name).clone()).collect::<Value>()
    };
    lines.lines().map(pick).collect()
}

#[test]
fn every_command_that_prints_output_can_print_it_as_a_table() {
    let sandbox = Sandbox::new();
    sandbox.save("t.csv", "name,size\na,1\n\"b \"\"c\"\"\",2\n");
    let job = "-k --json --csv --header -c 'echo {name}; echo e >&2; test -e ok -o {size} = 1' :::: t.csv";
    let submitted = sandbox.exits(1, &format!("submit {job}")).stdout;
    assert_eq!(
        fields(&submitted, &["state", "values", "columns", "stdout", "stderr"]),
        json!([
            ["succeeded", ["a", "1"], {"name": "a", "size": "1"}, "a\n", "e\n"],
            ["failed", ["b \"c\"", "2"], {"name": "b \"c\"", "size": "2"}, "b \"c\"\n", "e\n"],
        ])
    );
    for (ours, listed) in sandbox.listed("logs last").iter().zip(sandbox.listed("tasks last")) {
        assert!(
            listed.as_object().unwrap().iter().all(|(name, value)| ours.get(name) == Some(value))
        );
    }
    assert_eq!(sandbox.exits(1, "wait last --json").stdout, submitted);
    assert_eq!(sandbox.prints("logs last --json"), submitted);
    assert_eq!(sandbox.prints("logs last -f --json"), submitted);
    assert_eq!(fields(&sandbox.prints("logs last 2 --json"), &["task"]), json!([[2]]));
    assert_eq!(sandbox.prints("logs last --state failed,lost"), "b \"c\"\n");
    assert_eq!(sandbox.prints("logs last -f --state succeeded"), "a\n");

    let planned = sandbox.prints(&format!("submit --dry-run {job}"));
    let known = ["task", "line", "command", "values", "columns"];
    assert_eq!(fields(&planned, &known), fields(&submitted, &known));
    sandbox.save("ok", "");
    assert_eq!(
        fields(&sandbox.prints("retry last --json"), &["task", "state"]),
        json!([[2, "succeeded"]])
    );
    let resumed = sandbox.prints(&format!("submit --resume last {job}"));
    assert_eq!(
        fields(&resumed, &["state", "stdout"]),
        json!([["skipped", null], ["skipped", null]])
    );
    assert_eq!(sandbox.prints("logs last --json"), resumed);
}

#[test]
fn large_output_is_whole_and_what_is_not_text_keeps_its_bytes() {
    let fleet = Fleet::with_agents(&[2]);
    let text = "€\u{1b}\u{9b}\"\n".repeat(400_000);
    let binary = [text.as_bytes(), b"\xff\0\xe2\x82"].concat();
    fleet.save("text", &text);
    fleet.save("binary", &binary);
    let output =
        fleet.exits(0, "submit -k --json --results r -c cat text binary").says("stdout_base64");
    assert!(!output.stdout.contains(['\u{1b}', '\u{9b}']));
    let tasks: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let decoded = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap();
    assert!(tasks[0]["stdout"] == text && tasks[0].get("stdout_base64").is_none());
    assert!(tasks[1]["stdout"] == *String::from_utf8_lossy(&binary));
    assert!(decoded(&tasks[1]["stdout_base64"]) == binary);
    assert!(fs::read(fleet.path("r/1/binary/stdout")).unwrap() == binary);

    let line = printed(submit(&fleet, "--json -c true", b"a\xff\n"));
    assert_eq!(fields(&line, &["values", "values_base64"]), json!([[["a\u{fffd}"], ["Yf8="]]]));
}

#[test]
fn a_block_that_was_printed_before_has_no_stdout_and_keeps_its_files() {
    let sandbox = Sandbox::new();
    assert_eq!(printed(submit(&sandbox, "-k --pipe -n 1 --results r -c cat", "a\nb\n")), "");
    let again = sandbox.exits(0, "wait last --json --results r").says("keeps no copy");
    assert_eq!(fields(&again.stdout, &["stdout"]), json!([[null], [null]]));
    assert_eq!([sandbox.contents("r/1/stdout"), sandbox.contents("r/2/stdout")], ["a\n", "b\n"]);
}

#[test]
fn every_value_has_a_folder_of_its_own_inside_the_results() {
    let sandbox = Sandbox::new();
    let long = "é".repeat(200);
    let (longer, absolute) = (format!("{long}x"), sandbox.path("out").display().to_string());
    let values = [
        "..",
        ".",
        "",
        "../../out",
        &absolute,
        "a/b",
        r"a\_b",
        r"\empty",
        "same",
        "same",
        &long,
        &longer,
    ];
    let output = submit(&sandbox, "-0 --results r -c 'printf %s {}'", values.join("\0") + "\0");
    checked(&output, 0).says("has the values of another");
    let names = |folder: &str| -> Vec<PathBuf> {
        fs::read_dir(sandbox.path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
    };
    assert_eq!([names(""), names("r")], [[sandbox.path("r")], [sandbox.path("r/1")]]);
    assert_eq!(names("r/1").len(), values.len());
    for folder in names("r/1") {
        let task: usize = sandbox.contents(folder.join("seq")).parse().unwrap();
        assert_eq!(sandbox.contents(folder.join("stdout")), values[task - 1]);
    }
    printed(submit(&sandbox, "-m -j1 --results many -c 'echo {} | wc -w'", numbers(2_000)));
    assert_eq!(sandbox.contents(names("many")[0].join("stdout")), "2000\n");

    fs::create_dir(sandbox.path("outside")).unwrap();
    symlink("../../outside", sandbox.path("r/1/link")).unwrap();
    sandbox.exits(1, "submit --results r -c echo link").says("cannot write results in r/1/link");
    assert!(names("outside").is_empty());
}

#[test]
fn resuming_replaces_the_results_of_only_the_tasks_that_run() {
    let sandbox = Sandbox::new();
    sandbox.save("a", "first\n");
    let job = "--results r --header -c 'cat {file}' ::: file a b";
    sandbox.prints(&format!("submit --dry-run {job}"));
    assert!(!sandbox.path("r").exists());
    sandbox.exits(1, &format!("submit {job}"));
    assert!(sandbox.contents("r/file/b/stderr").contains("cat: "));
    sandbox.save("b", "second\n");
    sandbox.prints(&format!("submit --resume last {job}"));
    let saved =
        ["a/stdout", "b/stdout", "b/stderr"].map(|name| sandbox.contents(format!("r/file/{name}")));
    assert_eq!(saved, ["first\n", "second\n", ""]);

    fs::remove_dir_all(sandbox.path("r/file/b")).unwrap();
    sandbox.exits(0, &format!("submit --resume last {job}")).says("task 2 is skipped, but r lacks");
    sandbox.prints("wait 2 --results r");
    assert_eq!(sandbox.contents("r/file/b/stdout"), "second\n");
}

#[test]
fn a_retry_leaves_the_results_of_an_equal_item_and_a_new_job_replaces_them() {
    let sandbox = Sandbox::new();
    let saved = || ["a", r"a\#2"].map(|name| sandbox.contents(format!("r/1/{name}/stdout")));
    sandbox.exits(1, "submit -k --results r -c 'echo {#}; test {#} = 1 && : {} || cat ok' a a");
    sandbox.save("ok", "again\n");
    sandbox.prints("retry last --results r");
    assert_eq!(saved(), ["1\n", "2\nagain\n"]);
    sandbox.prints("submit --results r -c 'echo {} {#}' b c a");
    assert_eq!(saved()[0], "a 3\n");
}

#[test]
fn output_options_that_cannot_work_are_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    sandbox.save("file", "");
    for (options, expected) in [
        ("--json --tag", "cannot be used with"),
        ("--json --line-buffer", "cannot be used with"),
        ("--json --joblog -", "cannot share"),
        ("--results r --detach", "cannot be used with"),
        ("--results r --tag", "cannot be used with"),
        ("--results file", "cannot write results in file"),
        ("--results r.csv", "--json prints a table"),
        ("--results r/{}", "one folder for all"),
    ] {
        assert_refused(submit(&sandbox, &format!("{options} -c touch ran"), ""), expected);
    }
    assert!(!sandbox.path("ran").exists());
    sandbox.exits(2, "logs last --state running").says("have ended");
}
