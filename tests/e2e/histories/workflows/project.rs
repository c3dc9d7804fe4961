//! A workflow with its sources, the edits that a user makes, and its plain run in bash.

use std::{collections::BTreeMap, fs};

use fastrand::Rng;

use crate::{
    harness::*,
    histories::{one_in, pick},
};

/// Each has a name, its list, its inputs, its output, and what prints its bytes.
/// Some files are large enough to stay on their nodes, and some travel in messages.
const STEPS: [[&str; 5]; 6] = [
    ["index", "", "src/ref", "index/", "cat src/ref; seq 5000"],
    ["align", "sample", "index/ src/{sample}", "bam/{sample}", "cat index/* src/{sample}"],
    ["check", "sample", "bam/{sample}", "qc/{sample}", "cksum <bam/{sample}"],
    ["split", "", "bam/*", "parts/", "cat bam/*"],
    ["call", "part", "src/ref {part}", "vcf/{part/}", "tac src/ref {part}"],
    ["merge", "", "vcf/*", "all", "cksum vcf/*; cat vcf/*"],
];
const SAMPLES: [&str; 3] = ["a", "b", "c"];

/// Notes that a task has started, waits while its step is held, and fails if that is broken.
const STEER: &str = r#"cd "$(dirname "$0")"
echo "$1" >>started
while [ -e "hold-$1" ]; do sleep 0.02; done
[ ! -e "break-$1" ]
"#;

#[derive(Debug)]
pub struct Project {
    samples: Vec<&'static str>,
    /// For each step: a number that it prints, and one that changes only its command.
    versions: [(u32, u32); STEPS.len()],
    /// The file's `out`.
    results: &'static [&'static str],
}

pub fn random_step(random: &mut Rng) -> &'static str {
    pick(random, &STEPS)[0]
}

impl Project {
    pub fn new(sandbox: &Sandbox) -> Self {
        sandbox.save("steer.sh", STEER);
        for name in SAMPLES.into_iter().chain(["ref"]) {
            sandbox.save(format!("src/{name}"), name);
        }
        let project = Self { samples: vec!["b", "a"], versions: Default::default(), results: &[] };
        project.save(sandbox);
        project
    }

    /// Returns what it did. Few versions exist of anything, so edits often undo each other.
    pub fn edit(&mut self, sandbox: &Sandbox, random: &mut Rng) -> String {
        let (sample, step) = (pick(random, &SAMPLES), random.usize(..STEPS.len()));
        let made =
            pick(random, &["all", "qc/a", "bam/a", "bam/z", "parts/xzz", "vcf/xaa", "index/z"]);
        let source = format!("src/{}", if one_in(random, 4) { "ref" } else { sample });
        let mut done = String::new();
        match random.u8(..8) {
            0 | 1 => {
                let lines = pick(random, &[1, 2, 6_000]);
                sandbox.save(&source, numbers(lines));
                done = format!("{source} has {lines} lines");
            }
            2 if !self.samples.contains(&sample) => self.samples.push(sample),
            2 if self.samples.len() > 1 => self.samples.retain(|other| *other != sample),
            3 => self.versions[step].0 ^= 1,
            4 => self.versions[step].1 ^= 1,
            5 => self.results = pick(random, &[&[][..], &["all"], &["all", "qc/*", "bam/"]]),
            6 if fs::remove_file(sandbox.path(made)).is_ok() => done = format!("{made} is deleted"),
            _ => {
                sandbox.save(made, "stale");
                done = format!("{made} is stale");
            }
        }
        self.save(sandbox);
        format!("{done} {self:?}")
    }

    /// Has a step print something else, or undoes that.
    pub fn toggle(&mut self, sandbox: &Sandbox, step: &str) {
        self.versions[STEPS.iter().position(|it| it[0] == step).unwrap()].0 ^= 1;
        self.save(sandbox);
    }

    fn command(&self, step: usize) -> String {
        let ([_, _, _, output, prints], (printed, unseen)) = (STEPS[step], self.versions[step]);
        let keep = match output {
            "parts/" => "| split -l 4000 - parts/x".to_owned(),
            "index/" => ">index/main".to_owned(),
            path => format!(">{path}"),
        };
        format!(": {unseen}; (echo {printed}; {prints}) {keep}")
    }

    fn save(&self, sandbox: &Sandbox) {
        let mut text = if self.results.is_empty() {
            String::new()
        } else {
            format!("out = {:?}\n", self.results)
        };
        text +=
            &format!("[lists]\nsample = {:?}\npart = {{ files = \"parts/*\" }}\n", self.samples);
        for (at, [name, list, inputs, output, _]) in STEPS.into_iter().enumerate() {
            let inputs: Vec<&str> = inputs.split(' ').collect();
            let run = format!(
                "sh {} {name} || exit; {}",
                sandbox.path("steer.sh").display(),
                self.command(at)
            );
            text += &format!(
                "[[step]]\nname = {name:?}\nin = {inputs:?}\nout = [{output:?}]\nrun = {run:?}\n"
            );
            if !list.is_empty() {
                text += &format!("for = {list:?}\n");
            }
        }
        sandbox.save("workflow.toml", text);
    }

    /// What must come home, from running every step in order beside a copy of the sources.
    pub fn serial_results(&self, sandbox: &Sandbox, gets_calls: bool) -> BTreeMap<String, String> {
        let mut script =
            "set -e; rm -rf serial; mkdir serial; cp -r src serial; cd serial\n".to_owned();
        script += "mkdir index bam qc parts vcf\n";
        for (at, [_, list, ..]) in STEPS.into_iter().enumerate() {
            let values = match list {
                "sample" => self.samples.join(" "),
                "part" => "parts/*".to_owned(),
                _ => "once".to_owned(),
            };
            let command = self.command(at).replace("{part/}", "${v##*/}");
            let command = command.replace("{part}", "$v").replace("{sample}", "$v");
            script += &format!("for v in {values}; do {command}; done\n");
        }
        let results = if self.results.is_empty() { &["all", "qc/*"] } else { self.results };
        script +=
            &format!("find {} {} -type f", results.join(" "), if gets_calls { "vcf" } else { "" });
        let paths = ended(sandbox.shell(&script), 0).stdout;
        paths
            .lines()
            .map(|path| (path.to_owned(), sandbox.contents(format!("serial/{path}"))))
            .collect()
    }
}
