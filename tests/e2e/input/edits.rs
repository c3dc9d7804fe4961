//! `--incremental` after a command was edited and put back, where no output is declared.

use crate::harness::*;

#[test]
fn an_item_runs_again_if_it_last_ran_in_another_way() {
    for files in ["", "--in {}", "--log log-{}"] {
        let sandbox = Sandbox::new();
        ["a", "b"].iter().for_each(|name| sandbox.save(name, ""));
        let night = |options: &str, end: &str, items: &str| {
            let command = format!("echo $WORD {{}}{end}");
            format!("submit -k --name n --incremental {files} {options} -c '{command}' {items}")
        };
        let usual = night("", "", "a b");
        assert_eq!(sandbox.prints(&usual), "a\nb\n");
        assert_eq!(sandbox.prints(&night("", "!", "a")), "a!\n");
        assert_eq!(sandbox.exits(0, &usual).says("a command has changed").stdout, "a\n", "{files}");
        assert_eq!(sandbox.prints(&usual), "");

        sandbox.exits(1, &night("", "; false", "b"));
        assert_eq!(sandbox.prints(&usual), "b\n");
        assert_eq!(sandbox.prints(&night("--env WORD=x", "", "a")), "x a\n");
        assert_eq!(sandbox.exits(0, &usual).says("--env has changed").stdout, "a\n");
        assert_eq!(sandbox.prints(&usual), "");
    }
}

#[test]
fn one_name_serves_two_folders() {
    let sandbox = Sandbox::new();
    let script = "mkdir -p one two; for folder in one two one two; do \
                  (cd $folder; cluster submit --name n --incremental -c 'echo {}' a); done";
    assert_eq!(ended(sandbox.shell(script), 0).stdout, "a\na\n");
}

#[test]
fn a_whole_line_that_is_back_is_skipped_with_a_notice() {
    let sandbox = Sandbox::new();
    let night = |line: &str| {
        sandbox.save("jobs", format!("echo same\n{line}\n"));
        sandbox.exits(0, "submit --name n --incremental jobs")
    };
    night("echo A");
    assert!(!night("echo B").stderr.contains("did not have"));
    assert_eq!(night("echo A").says("task 2 is skipped, though job 2 did not have").stdout, "");
    assert!(!night("echo A").stderr.contains("did not have"));
}

#[test]
fn an_edit_counts_even_if_its_job_has_been_removed() {
    for files in ["", "--in {}"] {
        let sandbox = Sandbox::new();
        sandbox.save("a", "");
        let night = |word| format!("submit --name n --incremental {files} -c 'echo {word} {{}}' a");
        sandbox.prints(&night("A"));
        sandbox.prints(&night("A"));
        sandbox.prints("remove last");
        assert_eq!(sandbox.prints(&night("A")), "", "the removed job was no edit");
        sandbox.prints(&night("B"));
        sandbox.prints("remove last");
        assert_eq!(sandbox.exits(0, &night("A")).says("has been removed may have").stdout, "A a\n");
        assert_eq!(sandbox.prints(&night("A")), "");
    }
}

#[test]
fn whole_lines_are_skipped_with_a_notice_if_the_last_job_has_been_removed() {
    let sandbox = Sandbox::new();
    let night = |line: &str| {
        sandbox.save("jobs", format!("{line}\n"));
        sandbox.exits(0, "submit --name n --incremental jobs")
    };
    night("echo A");
    night("echo B");
    sandbox.prints("remove last");
    assert_eq!(night("echo A").says("of this name has been removed").stdout, "");
    assert!(!night("echo A").stderr.contains("removed"));
}

#[test]
fn an_edit_counts_however_its_items_were_grouped() {
    let sandbox = Sandbox::new();
    let night = |how: &str, items: &str| {
        sandbox.prints(&format!("submit -k --name n --incremental {how} {items}"))
    };
    let usual = "-n 2 -c 'echo A {}'";
    assert_eq!(night(usual, "p q r s"), "A p q\nA r s\n");
    assert_eq!(night("-c 'echo B {}'", "q"), "B q\n");
    assert_eq!(night(usual, "p q r s"), "A p q\n");
    assert_eq!(night(usual, "p q r s"), "");
}
