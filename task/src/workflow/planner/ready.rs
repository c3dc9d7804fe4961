//! Hands out a task that can start, with its values and the files for its scratch directory.

use std::collections::BTreeMap;

use bytes::Bytes;
use cluster_proto::pb;

use super::Planner;
use crate::{
    layout::{Input, TaskLayout, as_path, path_bytes},
    workflow::{
        Task,
        disk::is_same,
        graph::{ReadId, word},
        mistake::shown,
    },
};

#[derive(Clone, Debug)]
pub struct Ready {
    pub task: Task,
    pub item: pb::Item,
    /// Its inputs from the user's disk, by their names in scratch.
    pub sources: Vec<pb::File>,
    /// Its inputs from other tasks.
    pub made: Vec<pb::File>,
    /// What `record` and `Planner::on_succeeded` need back.
    pub ticket: Bytes,
    /// Globs for the outputs that come home.
    pub results: Vec<Bytes>,
    pub reason: pb::Reason,
    /// The last task of this run that it had to wait for.
    pub after: Option<Task>,
    /// Why it cannot run after all, so that it must fail.
    pub problem: Option<String>,
}

impl Planner {
    pub fn ready_count(&self, step: u32) -> usize {
        if self.fatal.is_some() { 0 } else { self.steps[step as usize].ready.len() }
    }

    /// The step's first task that can start.
    pub fn take_ready(&mut self, step: u32) -> Option<Ready> {
        let ready = self.fatal.is_none().then(|| &mut self.steps[step as usize].ready)?;
        let task = Task { step, index: ready.pop_first()? };
        self.handed_out += 1;
        let state = self.state_mut(task);
        state.is_out = true;
        let (ticket, reason) = *state.order.clone().expect("a ready task is wanted");
        let after = self.graph.inputs(task).filter_map(|id| self.read(id).after).max();
        let mut ready = Ready {
            task,
            item: pb::Item::default(),
            sources: Vec::new(),
            made: Vec::new(),
            ticket,
            results: self.graph.results_of(task).iter().map(|it| it.as_glob()).collect(),
            reason,
            after: after.map(|(_, maker)| maker),
            problem: None,
        };
        if let Err(problem) = self.fill(&mut ready) {
            (ready.item, ready.problem) = (self.describe(task), Some(problem));
        }
        Some(ready)
    }

    /// A task of an expanded step, for people. In its `{in}` a glob stays one.
    pub fn describe(&self, task: Task) -> pb::Item {
        let values = self.graph.values(task);
        let values = self.graph.with_paths(task, values, self.graph.declared_inputs(task));
        pb::Item { values, step: task.step, ..Default::default() }
    }

    /// A task whose inputs are known, as it runs.
    pub(super) fn item(&self, task: Task) -> Result<pb::Item, String> {
        let mut words = Vec::new();
        if self.graph.step(task).names_inputs {
            for (id, input) in self.places(task)? {
                let pattern = &self.graph.read(id).pattern;
                let is_glob = pattern.glob().is_some();
                for found in if is_glob { self.matches(id) } else { vec![pattern.plain.clone()] } {
                    let slash: &[u8] = if pattern.is_folder { b"/" } else { b"" };
                    words.push(word(&[&in_scratch(input.as_ref(), &found), slash].concat().into()));
                }
            }
        }
        let values = self.graph.with_paths(task, self.graph.values(task), words);
        Ok(pb::Item { values, step: task.step, ..Default::default() })
    }

    /// Each input, with its layout if it may have another name in scratch.
    fn places(&self, task: Task) -> Result<Vec<(ReadId, Option<Input>)>, String> {
        let values = self.graph.values(task);
        let mut inputs = Vec::new().into_iter();
        if self.graph.leaves_folder(task, &values) {
            let templates = &self.graph.step(task).keys.templates;
            inputs = TaskLayout::new(templates, 1, &values)?.inputs.into_iter();
        }
        Ok(self.graph.inputs(task).map(|id| (id, inputs.next())).collect())
    }

    fn fill(&self, ready: &mut Ready) -> Result<(), String> {
        let mut placed: BTreeMap<Bytes, (pb::File, bool)> = BTreeMap::new();
        for (id, input) in self.places(ready.task)? {
            let read = self.graph.read(id);
            if self.files(id).next().is_none() {
                return Err(format!("no earlier step made {}", shown(&read.pattern.text())));
            }
            for file in self.files(id) {
                let blob = file.content.as_ref().and_then(pb::Content::blob);
                let is_gone = read.is_made && blob.is_some_and(|hash| !self.pins.has(hash));
                let copy = self.disk.copy_of(file).filter(|_| is_gone);
                let found = read.pattern.matched(&file.path).expect("it was selected");
                let rest = file.path[found.len()..]
                    .strip_prefix(b"/")
                    .unwrap_or(&file.path[found.len()..]);
                let above = in_scratch(input.as_ref(), &file.path.slice(..found.len()));
                let slash: &[u8] = if above.is_empty() || rest.is_empty() { b"" } else { b"/" };
                let path = Bytes::from([&above[..], slash, rest].concat());
                let file = pb::File { path: path.clone(), ..copy.unwrap_or(file).clone() };
                let is_made = read.is_made && copy.is_none();
                let (first, _) = placed.entry(path).or_insert_with(|| (file.clone(), is_made));
                if !is_same(first, &file) {
                    return Err(format!(
                        "two of its inputs are named {} in scratch",
                        shown(&file.path)
                    ));
                }
            }
        }
        for (file, is_made) in placed.into_values().filter(|(file, _)| !file.path.is_empty()) {
            if is_made { &mut ready.made } else { &mut ready.sources }.push(file);
        }
        ready.item = self.item(ready.task)?;
        let templates = &self.graph.step(ready.task).keys.templates;
        templates.check(&ready.item.values).map_err(|error| error.to_string())
    }
}

fn in_scratch(input: Option<&Input>, found: &Bytes) -> Bytes {
    input.map_or_else(|| found.clone(), |input| path_bytes(&input.scratch_of(as_path(found))))
}
