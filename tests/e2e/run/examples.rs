//! The examples, on one machine and on three hosts that share no disk.

use super::*;
use crate::remote::RemoteFleet;

fn copy_example(sandbox: &Sandbox, name: &str) {
    let example = format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"));
    ended(Process::spawn(sandbox.program("cp").args(["-r", &example, "."])), 0);
    // Somebody may have tried it in place.
    fs::remove_dir_all(sandbox.path(name).join("results")).ok();
}

/// Runs an example, and gives the steps of the tasks that ran.
fn run_example(line: &impl Fn(&str) -> Command, name: &str) -> String {
    ended(Process::spawn(&mut line(&format!("run {name}/workflow.toml"))), 0);
    steps_run(&ended(Process::spawn(&mut line("tasks last --json")), 0).stdout)
}

fn count_words(sandbox: &Sandbox, line: impl Fn(&str) -> Command) {
    copy_example(sandbox, "words");
    assert_eq!(run_example(&line, "words"), "7 count, 3 cut, 3 rank, 1 total");
    let top = sandbox.contents("words/results/top");
    assert_eq!(top, "7 water\n4 boats\n4 light\n4 trees\n3 comes\n");
    assert!(!sandbox.path("words/pieces").exists() && !sandbox.path("words/counts").exists());
    assert_eq!(run_example(&line, "words"), "");

    let text = "words/texts/mill.txt";
    sandbox.save(text, sandbox.contents(text) + "Water, water.\n");
    assert_eq!(run_example(&line, "words"), "1 count, 1 cut, 1 rank, 1 total");
    assert_eq!(sandbox.contents("words/results/top"), top.replace("7 water", "9 water"));
}

#[test]
fn words_are_counted_on_one_machine() {
    let sandbox = Sandbox::new();
    count_words(&sandbox, |line| sandbox.line(line));
}

#[test]
#[ignore = "needs root"]
fn words_are_counted_on_three_hosts() {
    let fleet = RemoteFleet::start("");
    count_words(&fleet.head, |line| fleet.line(line));
}

#[test]
#[ignore = "needs root, bwa, samtools and bcftools"]
fn variants_are_called_on_three_hosts_and_a_changed_sample_redoes_only_its_part() {
    let fleet = RemoteFleet::start("");
    let (head, line) = (&fleet.head, |line: &str| fleet.line(line));
    copy_example(head, "variants");
    let all = "3 align, 2 call, 1 genome, 1 index, 1 merge, 3 qc, 3 reads";
    assert_eq!(run_example(&line, "variants"), all);
    let calls = head.contents("variants/results/all.vcf");
    assert!(calls.contains("\tash\tbirch\tcedar\n"), "{calls}");
    for chromosome in ["chr1\t", "chr2\t"] {
        assert!(calls.lines().filter(|line| line.starts_with(chromosome)).count() > 30);
    }
    assert!(!head.path("variants/bam").exists());
    assert_eq!(run_example(&line, "variants"), "");

    let samples = head.contents("variants/samples.csv");
    head.save("variants/samples.csv", samples.replace("birch,12,3000", "birch,99,3500"));
    assert_eq!(run_example(&line, "variants"), "1 align, 2 call, 1 merge, 1 qc, 1 reads");
    assert!(head.contents("variants/results/birch.txt").contains("7000 + 0 primary"));
    assert_ne!(head.contents("variants/results/all.vcf"), calls);
}
