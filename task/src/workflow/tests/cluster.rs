//! A pretend cluster and disk, which hold a planner to its side of the bargain.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use blake3::Hash;
use cluster_proto::{ids::JobKey, pb};

use super::{Text, text};
use crate::{
    key::Digest,
    layout::as_path,
    template::{OutputPattern, Templates, Values},
    workflow::{
        Event, Graph, Mistake, Planner, Ready, World, comes_home, dry_run, pattern::Pattern, record,
    },
};

/// Paths with their contents, each of which travels as a blob.
pub type Files = BTreeMap<String, u64>;

pub fn file(path: &str, content: u64) -> pb::File {
    let mut hash = [0; 32];
    hash[..8].copy_from_slice(&content.to_le_bytes());
    let content = Some(pb::Content::from_blob(hash.into(), 8));
    pb::File { path: path.to_owned().into(), content, ..Default::default() }
}

fn content(hash: &[u8]) -> u64 {
    u64::from_le_bytes(*hash.first_chunk().unwrap())
}

pub fn contents<'a>(files: impl IntoIterator<Item = &'a pb::File>) -> Files {
    let entry = |file: &pb::File| (text(&file.path), content(&file.content.as_ref().unwrap().hash));
    files.into_iter().map(entry).collect()
}

pub fn mix(parts: impl std::fmt::Debug) -> u64 {
    content(blake3::hash(format!("{parts:?}").as_bytes()).as_bytes())
}

#[derive(Default)]
pub struct Cluster {
    pub disk: Files,
    pub blobs: BTreeSet<u64>,
    records: HashMap<Digest, pb::TaskRecord>,
    jobs: u64,
}

impl World for Cluster {
    fn record(&mut self, identity: &Digest) -> Option<pb::TaskRecord> {
        self.records.get(identity).cloned()
    }

    fn has_bytes(&mut self, hash: Hash, _: u64) -> bool {
        self.blobs.contains(&content(hash.as_bytes()))
    }
}

impl Cluster {
    pub fn with(paths: &str) -> Self {
        let disk = paths.split_whitespace().map(|path| (path.to_owned(), mix(path))).collect();
        Self { disk, ..Self::default() }
    }

    /// What a client would send: only the files that the graph asks for.
    fn submission(&self, workflow: &Text) -> Result<(pb::JobSpec, pb::WorkflowPage), Mistake> {
        let spec = workflow.named()?;
        let mut page = pb::WorkflowPage { rows: workflow.rows.clone(), ..Default::default() };
        for (at, list) in (0..).zip(&spec.workflow.as_ref().unwrap().lists) {
            let glob = Pattern::new(&list.files, true);
            let paths = self.disk.keys().filter(|_| !list.files.is_empty());
            let values =
                paths.filter_map(|path| Some(glob.matched(path.as_bytes())?.to_vec().into()));
            page.rows.push(pb::ListRows { list: at, values: values.collect() });
        }
        let graph = Graph::new(&spec, std::slice::from_ref(&page))?;
        [page.sources, page.present] = [graph.sources(), graph.results()].map(|wanted| {
            let is_wanted = |path: &str| {
                let path = as_path(path.as_bytes());
                wanted.iter().any(|it| path.starts_with(&it.place.origin) || it.may_hold(path))
            };
            self.disk
                .iter()
                .filter(|(path, _)| is_wanted(path))
                .map(|(at, it)| file(at, *it))
                .collect()
        });
        Ok((spec, page))
    }

    pub fn start(&mut self, workflow: &Text) -> Result<Run<'_>, Mistake> {
        let (spec, page) = self.submission(workflow)?;
        self.start_with(spec, page)
    }

    pub fn start_with(
        &mut self,
        spec: pb::JobSpec,
        page: pb::WorkflowPage,
    ) -> Result<Run<'_>, Mistake> {
        self.jobs += 1;
        let planner = Planner::new(JobKey(self.jobs), &spec, vec![page.clone()])?;
        let templates = spec.steps.iter().map(|step| Templates::parse(step).unwrap()).collect();
        let (pinned, fatal) = Default::default();
        Ok(Run { cluster: self, planner, spec, page, templates, pinned, fatal })
    }

    /// Runs a workflow to its end, and gives the commands that ran with their reasons.
    pub fn run(&mut self, workflow: &Text) -> Vec<String> {
        let mut run = self.start(workflow).unwrap();
        let ran = run.finish();
        assert_eq!(run.fatal, None);
        ran
    }

    pub fn dry_run(&mut self, workflow: &Text) -> Vec<String> {
        let (spec, page) = self.submission(workflow).unwrap();
        let line = |task: pb::PlannedTask| {
            let (item, reason) = (task.item.unwrap(), task.reason.unwrap());
            let step = &spec.steps[item.step as usize];
            let shown = Templates::parse(step).unwrap().display(&values(&item));
            explained(&shown.map_or(step.name.clone(), |it| text(&it)), &reason)
        };
        dry_run(&spec, vec![page], self).unwrap().tasks.into_iter().map(line).collect()
    }
}

pub struct Run<'a> {
    pub cluster: &'a mut Cluster,
    pub planner: Planner,
    spec: pb::JobSpec,
    page: pb::WorkflowPage,
    templates: Vec<Templates>,
    pub pinned: BTreeSet<u64>,
    pub fatal: Option<String>,
}

impl Run<'_> {
    pub fn advance(&mut self, budget: usize) {
        for event in self.planner.advance(self.cluster, budget) {
            match event {
                Event::Pin { hash, .. } => assert!(self.pinned.insert(content(hash.as_bytes()))),
                Event::Release(hash) => assert!(self.pinned.remove(&content(hash.as_bytes()))),
                Event::Skipped { deliver, record, .. } => {
                    assert!(contents(&deliver).values().all(|it| self.cluster.blobs.contains(it)));
                    self.cluster.disk.extend(contents(&deliver));
                    self.cluster.records.extend(record);
                }
                Event::Fatal(problem) => self.fatal = Some(problem),
                _ => {}
            }
        }
    }

    pub fn take(&mut self, step: u32) -> Option<Ready> {
        self.advance(0);
        let ready = self.planner.take_ready(step)?;
        let made = contents(&ready.made);
        assert!(
            made.values().all(|it| self.pinned.contains(it)),
            "an input is not pinned: {ready:?}"
        );
        Some(ready)
    }

    /// A task of the last step that has one.
    pub fn next(&mut self) -> Option<Ready> {
        self.advance(usize::MAX);
        (0..self.templates.len() as u32).rev().find_map(|step| self.take(step))
    }

    pub fn command(&self, ready: &Ready) -> String {
        text(&self.templates[ready.task.step as usize].display(&values(&ready.item)).unwrap())
    }

    pub fn succeed(&mut self, ready: &Ready, made: &Files) {
        let outputs: Vec<pb::File> = made.iter().map(|(path, it)| file(path, *it)).collect();
        self.cluster.blobs.extend(made.values());
        let results = outputs.iter().filter(|file| comes_home(&ready.results, &file.path));
        self.cluster.disk.extend(contents(results));
        self.cluster.records.extend(record(
            &ready.ticket,
            outputs.clone(),
            JobKey(self.cluster.jobs),
        ));
        self.planner.on_succeeded(ready.task, &ready.ticket, outputs, self.cluster);
        self.advance(0);
    }

    /// Makes each declared output from the inputs alone: two files for a glob or folder.
    pub fn perform(&mut self, ready: &Ready) {
        let inputs = contents(ready.sources.iter().chain(&ready.made));
        let outputs =
            self.templates[ready.task.step as usize].outputs(&values(&ready.item)).unwrap();
        let paths = outputs.into_iter().flat_map(|output| {
            let (OutputPattern::Path(path) | OutputPattern::Glob(path)) = output;
            let path = text(&path) + if path.ends_with(b"/") { "*" } else { "" };
            ["0", "1"].map(|name| path.replace('*', name))
        });
        let made = paths.map(|path| (path.clone(), mix((path, &inputs)))).collect();
        self.succeed(ready, &made);
    }

    pub fn finish(&mut self) -> Vec<String> {
        let mut ran = Vec::new();
        while let Some(ready) = self.next() {
            let command = self.command(&ready);
            match &ready.problem {
                None if !command.starts_with("false") => self.perform(&ready),
                _ => self.planner.on_failed(ready.task),
            }
            ran.push(ready.problem.clone().unwrap_or_else(|| explained(&command, &ready.reason)));
        }
        assert!(self.planner.is_idle());
        assert!(self.fatal.is_some() || self.pinned.is_empty(), "pins are left");
        ran
    }

    pub fn lose(&mut self, blob: u64) {
        self.cluster.blobs.remove(&blob);
        self.planner.on_bytes_lost(file("", blob).content.unwrap().blob().unwrap());
    }

    pub fn restart(&mut self) {
        let pinned = self.planner.pinned().map(|hash| content(hash.as_bytes()));
        assert_eq!(pinned.collect::<BTreeSet<_>>(), std::mem::take(&mut self.pinned));
        let job = JobKey(self.cluster.jobs);
        self.planner = Planner::new(job, &self.spec, vec![self.page.clone()]).unwrap();
    }
}

fn values(item: &pb::Item) -> Values<'_> {
    Values { values: &item.values, task: 1, slot: 1 }
}

fn explained(command: &str, reason: &pb::Reason) -> String {
    format!("{command}: {:?} {}", reason.kind(), text(&reason.path)).trim_end().to_owned()
}
