//! Runs the commands of docs/recipes.md, as they stand on the page.

use std::os::unix::fs::PermissionsExt;

use super::*;

const PAGE: &str = include_str!("../../../docs/recipes.md");
const MIRROR: &str = "Mirror a tree";
const SWEEP: &str = "A sweep into one table";
const PYTHON: &str = "A Python environment on nodes that lack it";
const NIGHTLY: &str = "A nightly job with an alert";

/// The scripts of one recipe, all of which its test must take.
fn scripts<const COUNT: usize>(title: &str) -> [&'static str; COUNT] {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

fn begin(site: &Sandbox, script: &str) -> Process {
    site.shell(&format!("set -e -o pipefail; PATH=$PWD/bin:$PATH\n{script}"))
}

fn save_program(site: &Sandbox, name: &str, script: &str) {
    site.save(name, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(site.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn every_recipe_has_a_test() {
    let titles: Vec<_> = PAGE.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(titles, [MIRROR, SWEEP, PYTHON, NIGHTLY]);
}

#[test]
fn a_tree_is_mirrored_and_then_only_what_has_changed() {
    let [first, later] = scripts(MIRROR);
    everywhere(|site| {
        let unpacked = || begin(site, "cd packed/logs; zcat a.log.gz */*/*").exits(0).stdout;
        site.save("logs/a.log", "a\n");
        site.save("logs/x y/z/b*.log", "b\n");
        begin(site, first).exits(0);
        assert_eq!(unpacked(), "a\nb\n");

        site.save("logs/a.log", "A\n");
        site.save("logs/x y/z/c.log", "c\n");
        begin(site, later).exits(0);
        assert_eq!(unpacked(), "A\nb\nc\n");
        assert_eq!(site.job("mirror")["tasks"]["skipped"], 1);
    });
}

#[test]
#[ignore = "needs jq"]
fn a_sweep_gives_one_table() {
    let [script] = scripts(SWEEP);
    everywhere(|site| {
        save_program(site, "simulate", "echo $2 at $1");
        begin(site, script).exits(0);
        let row =
            |(rate, size)| format!("\"{rate}\",\"{size}\",\"succeeded\",\"{size} at {rate}\"\n");
        let table = [(0.1, 10), (0.1, 20), (0.5, 10), (0.5, 20)].map(row).concat();
        assert_eq!(site.contents("sweep.csv"), table);
    });
}

#[test]
#[ignore = "needs python3 with venv"]
fn a_virtual_environment_travels() {
    const WHEEL: &str = "scoring-1-py3-none-any.whl";
    let [script] = scripts(PYTHON);
    everywhere(|site| {
        site.save("scoring.py", "def score(text): return len(text)");
        site.save(
            "scoring-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: scoring\nVersion: 1\n",
        );
        site.save("scoring-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
        site.save("scoring-1.dist-info/RECORD", "");
        begin(site, &format!("python3 -m zipfile -c {WHEEL} scoring*; rm scoring.py")).exits(0);
        site.save("requirements.txt", format!("./{WHEEL}\n"));
        site.save(
            "score.py",
            "import os, sys, scoring\n\
             assert scoring.__file__.startswith(os.getcwd()), scoring.__file__\n\
             print(scoring.score(open(sys.argv[1]).read()))",
        );
        site.save("data/a.txt", "one");
        site.save("data/b.txt", "three");
        let offline = "export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1";
        assert_eq!(begin(site, &format!("{offline}\n{script}")).exits(0).stdout, "3\n5\n");
    });
}

#[test]
fn a_nightly_job_never_overlaps_and_alerts_only_when_it_fails() {
    let ([script], site) = (scripts(NIGHTLY), &Sandbox::with_slots(2));
    let here = site.path("").display().to_string();
    save_program(site, "bin/mail", "{ echo \"$2\"; cat; } >>mailbox");
    let gate = format!("until [ -e {here}/gate ]; do sleep 0.02; done");
    save_program(site, "check", &format!("{gate}; echo checked $1; grep -q sound $1"));
    site.save("data/a", "sound");

    let first = begin(site, script);
    eventually("the alert is submitted", || !site.job("2").is_null());
    begin(site, script).exits(3);
    site.open_gate();
    first.exits(0);
    eventually("the alert is called off", || site.job("2")["finished"] == true);
    assert_eq!(site.contents("mailbox"), "");

    site.save("data/b", "rotten");
    begin(site, script).exits(1);
    assert_eq!(site.contents("logs/b.log"), "checked data/b\n");
    site.prints("wait 4");
    assert_eq!(site.contents("mailbox"), "The nightly job failed\nSee: cluster tasks 3\n");
}
