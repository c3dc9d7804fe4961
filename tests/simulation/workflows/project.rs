//! A workflow that fans out, splits and gathers, with the ancestry of every file that it has made.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use cluster_proto::pb;
use cluster_task::workflow::{comes_home, name_values};
use fastrand::Rng;

use crate::disk::blob;

/// Paths, with the hashes of their bytes.
type Files = BTreeMap<Bytes, Bytes>;

/// Each has a name, its list, its inputs and its output.
const STEPS: [(&str, Option<u32>, &[&str], &str); 6] = [
    ("index", None, &["ref"], "index"),
    ("align", Some(0), &["index", "{s}.fq"], "bam/{s}"),
    ("check", Some(0), &["bam/{s}"], "qc/{s}"),
    ("split", None, &["bam/*"], "parts/*"),
    ("call", Some(1), &["index", "{part}"], "vcf/{part/}"),
    ("merge", None, &["vcf/*"], "all"),
];
const PARTS: [&str; 3] = ["0", "1", "2"];

pub struct Project {
    samples: Vec<String>,
    /// For each step, whether its outputs differ each time.
    is_flaky: [bool; STEPS.len()],
    gets_alignments: bool,
    pub disk: Files,
    /// The inputs that each blob was made from.
    ancestry: BTreeMap<Bytes, Files>,
    /// Each task that has succeeded on a node, with its inputs.
    performed: Vec<(u32, Vec<Bytes>, Files)>,
    edits: u32,
}

impl Project {
    pub fn random(rng: &mut Rng) -> Self {
        let samples: Vec<String> = (0..rng.usize(1..5)).map(|at| format!("s{at}")).collect();
        let sources = samples.iter().map(|sample| format!("{sample}.fq")).chain(["ref".into()]);
        Self {
            disk: sources.map(|path| (path.clone().into(), blob(path).hash)).collect(),
            samples,
            is_flaky: STEPS.map(|_| rng.u8(..3) == 0),
            gets_alignments: false,
            ancestry: BTreeMap::new(),
            performed: Vec::new(),
            edits: 0,
        }
    }

    pub fn edit(&mut self, rng: &mut Rng) {
        let path = self.disk.keys().nth(rng.usize(..self.disk.len())).unwrap().clone();
        self.edits += 1;
        match rng.u8(..4) {
            0 => self.gets_alignments = !self.gets_alignments,
            1 if !is_source(&path) => _ = self.disk.remove(&path),
            _ => _ = self.disk.insert(path, blob(self.edits).hash),
        }
    }

    pub fn spec(&self) -> pb::JobSpec {
        let step =
            |(name, list, inputs, output): (&str, Option<u32>, &[&'static str], &'static str)| {
                pb::JobSpec {
                    name: name.into(),
                    stages: vec![pb::Stage { template: "work {in}".into(), ..Default::default() }],
                    files: Some(pb::Files {
                        inputs: inputs.iter().map(|input| Bytes::from(*input)).collect(),
                        outputs: vec![output.into()],
                        ..Default::default()
                    }),
                    step: Some(pb::StepOptions {
                        lists: Vec::from_iter(list),
                        ..Default::default()
                    }),
                    ..Default::default()
                }
            };
        let list = |(name, files): (&'static str, &'static str)| pb::List {
            name: name.into(),
            columns: vec![name.into()],
            files: files.into(),
            ..Default::default()
        };
        let workflow = Some(pb::Workflow {
            directory: "/project".into(),
            lists: [("s", ""), ("part", "parts/*")].map(list).into(),
            results: Vec::new(),
            also_results: self.gets_alignments.then(|| "bam/*".into()).into_iter().collect(),
        });
        let mut spec = pb::JobSpec { steps: STEPS.map(step).into(), workflow, ..<_>::default() };
        name_values(&mut spec).unwrap();
        spec
    }

    pub fn page(&self) -> pb::WorkflowPage {
        let file = |(path, hash): (&Bytes, &Bytes)| pb::File {
            path: path.clone(),
            content: Some(pb::Content { hash: hash.clone(), ..blob(()) }),
            ..Default::default()
        };
        let (sources, present) = self.disk.iter().map(file).partition(|it| is_source(&it.path));
        let values = self.samples.iter().map(|sample| sample.clone().into()).collect();
        pb::WorkflowPage { rows: vec![pb::ListRows { list: 0, values }], sources, present }
    }

    pub fn perform(&mut self, item: &pb::Item, inputs: &[pb::File]) -> Vec<pb::File> {
        let (step, inputs) = (item.step as usize, files(inputs));
        let salt = self.is_flaky[step].then_some(self.performed.len());
        self.performed.push((item.step, item.values.clone(), inputs.clone()));
        let value = str::from_utf8(&item.values[0]).unwrap().rsplit('/').next().unwrap();
        let path = STEPS[step].3.replace("{s}", value).replace("{part/}", value);
        let paths: BTreeSet<String> = PARTS.iter().map(|part| path.replace('*', part)).collect();
        let output = |path: String| {
            let content = blob((&path, &inputs, salt));
            self.ancestry.insert(content.hash.clone(), inputs.clone());
            let kept = !comes_home(&item.keep.as_ref().unwrap().except, path.as_bytes());
            pb::File { path: path.into(), content: Some(content), kept, ..Default::default() }
        };
        paths.into_iter().map(output).collect()
    }

    /// Every result is there, and they descend from one version of every file.
    pub fn check_results(&self) {
        let named = |folder| self.samples.iter().map(move |sample| format!("{folder}/{sample}"));
        let results = named("qc").chain(named("bam").filter(|_| self.gets_alignments));
        let on_disk = |path: String| {
            let hash =
                self.disk.get(path.as_bytes()).unwrap_or_else(|| panic!("{path} is missing"));
            (Bytes::from(path), hash.clone())
        };
        let mut due: Vec<(Bytes, Bytes)> = results.chain(["all".into()]).map(on_disk).collect();
        let mut versions = Files::new();
        while let Some((path, hash)) = due.pop() {
            if is_source(&path) {
                assert_eq!(self.disk[&path], hash, "a result comes from an old {path:?}");
            } else {
                let inputs = self.ancestry.get(&hash);
                due.extend(inputs.unwrap_or_else(|| panic!("no task made this {path:?}")).clone());
            }
            let other = versions.insert(path.clone(), hash.clone());
            assert!(other.is_none_or(|other| other == hash), "results mix versions of {path:?}");
        }
        assert_eq!(versions.len(), 3 * self.samples.len() + 2 * PARTS.len() + 3, "{versions:?}");
    }

    /// A task that comes home may run again for a result that the user has spoilt.
    pub fn check_nothing_was_repeated(&self) {
        let mut seen = BTreeSet::new();
        let is_kept = |step: &u32| ["index", "split", "call"].contains(&STEPS[*step as usize].0);
        for work in self.performed.iter().filter(|(step, ..)| is_kept(step)) {
            assert!(seen.insert(work), "{work:?} ran twice");
        }
    }
}

pub fn files(files: &[pb::File]) -> Files {
    files.iter().map(|file| (file.path.clone(), file.content.clone().unwrap().hash)).collect()
}

fn is_source(path: &[u8]) -> bool {
    path == b"ref" || path.ends_with(b".fq")
}
