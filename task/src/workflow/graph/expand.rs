//! Fills a step's values into its paths, and refuses those that no task could have.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use cluster_proto::{bucket::is_bucket_path, pb};

use super::{Graph, Read, ReadId, Reader, outputs::Output};
use crate::{
    layout::{TaskLayout, as_path, escapes},
    template::{InputPath, OutputPattern, TemplateError, Values},
    workflow::{
        Key, Mistake, Place, Task,
        definition::template_mistake,
        mistake::shown,
        pattern::{Pattern, UNKNOWN},
    },
};

/// The reads of the step that is being added, by their text and whether that is a glob.
type Seen = HashMap<(Vec<u8>, bool), ReadId>;

impl Read {
    pub(super) fn new(pattern: Pattern, place: Place, step: usize, reader: Reader) -> Self {
        let (makers, late_makers) = Default::default();
        let step = step as u32;
        Self { pattern, written: None, place, step, reader, is_made: false, makers, late_makers }
    }
}

impl Graph {
    /// Adds the tasks of a late step whose lists are now known.
    pub(in crate::workflow) fn expand(&mut self, step: usize) -> Result<(), Mistake> {
        let (first_read, first_output) = (self.reads.len(), self.outputs.all.len());
        self.add_tasks(step)?;
        self.link(first_read, first_output)?;
        for id in &self.expansions[step].awaited_by {
            self.reads[id.0 as usize].late_makers.retain(|late| *late as usize != step);
        }
        Ok(())
    }

    pub(super) fn add_tasks(&mut self, step: usize) -> Result<(), Mistake> {
        self.check_size()?;
        let count = self.combinations(step) as u32;
        // What is in a folder that an earlier task made is known by the time of a late step.
        let is_late = self.steps[step].lists().any(|list| self.was_late(list));
        self.expansions[step].first_output = self.outputs.all.len();
        self.expansions[step].feeds = vec![Vec::new(); count as usize];
        let mut seen = Seen::new();
        for task in (0..count).map(|index| Task { step: step as u32, index }) {
            let values = self.values(task);
            for (nth, input) in self.input_paths(task, &values)?.into_iter().enumerate() {
                let id = input.map(|input| self.add_input(task, nth, input, &mut seen));
                self.expansions[step].inputs.push(id);
            }
            for (nth, pattern) in self.output_paths(task, &values, Pattern::new)? {
                if let Some(other) = self.outputs.clash(task, &pattern, !is_late) {
                    return Err(self.clash(task, nth, &pattern, other));
                }
                self.add_output(step, Some(task.index), nth, pattern);
            }
            self.check_task(task, values)?;
        }
        self.expansions[step].count = Some(count);
        Ok(())
    }

    pub(super) fn add_outlines(&mut self, step: usize) -> Result<(), Mistake> {
        self.check_size()?;
        let (mut inputs, mut outputs) = (HashSet::new(), HashSet::new());
        for index in 0..self.combinations(step) as u32 {
            let task = Task { step: step as u32, index };
            let values = self.values(task);
            for (nth, input) in self.input_paths(task, &values)?.into_iter().enumerate() {
                let Some(InputPath { text, glob }) = input else { continue };
                let pattern = Pattern::outline(glob.as_ref().unwrap_or(&text), glob.is_some());
                if inputs.insert(pattern.clone()) {
                    let is_certain = !text.contains(&UNKNOWN);
                    let place = Place::Step(step, Key::In(nth));
                    let mut read = Read::new(pattern, place, step, Reader::Outline { is_certain });
                    read.written = (is_certain && glob.is_some()).then(|| text.into());
                    let id = self.add_read(read);
                    self.expansions[step].outlines.push(id);
                }
            }
            for (nth, pattern) in self.output_paths(task, &values, Pattern::outline)? {
                if outputs.insert(pattern.clone()) {
                    self.add_output(step, None, nth, pattern);
                }
            }
        }
        Ok(())
    }

    pub(super) fn add_results(&mut self, workflow: &pb::Workflow) -> Result<(), Mistake> {
        let results = workflow.results.iter().zip((0..).map(Place::Result));
        for (text, place) in
            results.chain(workflow.also_results.iter().zip((0..).map(Place::AlsoResult)))
        {
            let pattern = Pattern::new(text, true);
            if pattern.as_glob().is_empty() {
                return Err(Mistake::new(place, format!("{} names no output", shown(text)))
                    .hint("`*` brings every output home"));
            }
            self.add_read(Read::new(pattern, place, self.steps.len(), Reader::Home));
        }
        Ok(())
    }

    pub(super) fn add_read(&mut self, read: Read) -> ReadId {
        self.reads.push(read);
        ReadId(self.reads.len() as u32 - 1)
    }

    fn add_input(&mut self, task: Task, nth: usize, input: InputPath, seen: &mut Seen) -> ReadId {
        let (step, is_glob) = (task.step as usize, input.glob.is_some());
        let (text, written) = match input.glob {
            Some(glob) => (glob, Some(input.text.into())),
            None => (input.text, None),
        };
        let id = *seen.entry((text, is_glob)).or_insert_with_key(|(text, _)| {
            let (pattern, place) = (Pattern::new(text, is_glob), Place::Step(step, Key::In(nth)));
            self.add_read(Read {
                written,
                ..Read::new(pattern, place, step, Reader::Tasks(vec![]))
            })
        });
        if let Reader::Tasks(readers) = &mut self.reads[id.0 as usize].reader
            && readers.last() != Some(&task.index)
        {
            readers.push(task.index);
        }
        id
    }

    fn add_output(&mut self, step: usize, index: Option<u32>, nth: usize, pattern: Pattern) {
        let (step, nth) = (step as u32, nth as u32);
        self.outputs.add(Output { pattern, step, index, nth, is_read: false, results: Vec::new() });
    }

    /// One for each `in`.
    fn input_paths(&self, task: Task, values: &[Bytes]) -> Result<Vec<Option<InputPath>>, Mistake> {
        let path = |(nth, template): (usize, &crate::template::Templates)| {
            let unfit = |error| self.unfit(task, Key::In(nth), &error);
            template.check(values).map_err(unfit)?;
            let path =
                template.input_paths(&Values { values, task: 1, slot: 1 }).map_err(unfit)?.pop();
            path.iter().try_for_each(|path| self.check_path(task, Key::In(nth), &path.text))?;
            Ok(path)
        };
        self.step(task).inputs.iter().enumerate().map(path).collect()
    }

    fn output_paths(
        &self,
        task: Task,
        values: &[Bytes],
        new: fn(&[u8], bool) -> Pattern,
    ) -> Result<Vec<(usize, Pattern)>, Mistake> {
        let step = self.step(task);
        let paths = step.keys.templates.outputs(&Values { values, task: 1, slot: 1 });
        let paths = paths.map_err(|error| self.unfit(task, Key::Out(0), &error))?;
        let output = |(nth, path): (usize, OutputPattern)| {
            let is_glob = matches!(path, OutputPattern::Glob(_));
            let (OutputPattern::Path(text) | OutputPattern::Glob(text)) = path;
            self.check_path(task, Key::Out(nth), &text)?;
            let mut pattern = new(&text, is_glob);
            pattern.is_file = step.outputs_are_files[nth];
            if pattern.escapes() || (pattern.plain.is_empty() && pattern.glob().is_none()) {
                return Err(self.outside(task, nth, &text));
            }
            if is_glob && step.names_outputs && Pattern::new(&text, true).glob().is_some() {
                let problem = format!("cannot put the glob {} in {{out}}", shown(&pattern.text()));
                return Err(self
                    .mistake(task, Key::Out(nth), problem)
                    .hint("write the paths in the command itself, or make a folder the output"));
            }
            Ok((nth, pattern))
        };
        paths.into_iter().enumerate().map(output).collect()
    }

    fn check_path(&self, task: Task, key: Key, text: &[u8]) -> Result<(), Mistake> {
        let problem = match text {
            [] => "has an empty path".into(),
            _ if text.contains(&0) => format!("has a NUL byte in {}", shown(text)),
            _ if is_bucket_path(text) => {
                let problem = format!("names {}, but a workflow cannot use a bucket", shown(text));
                return Err(self
                    .mistake(task, key, problem)
                    .hint("use `cluster submit` for that step"));
            }
            _ => return Ok(()),
        };
        Err(self.mistake(task, key, problem))
    }

    /// Finds what would fail the task on its node before any command started.
    fn check_task(&self, task: Task, values: Vec<Bytes>) -> Result<(), Mistake> {
        let step = self.step(task);
        let templates = &step.keys.templates;
        if self.leaves_folder(task, &values) {
            let layout = TaskLayout::new(templates, 1, &values).map_err(|problem| {
                self.mistake(task, Key::In(0), format!("cannot use {problem}"))
            })?;
            if let Some(nth) =
                layout.outputs.iter().position(|it| it.place.origin != it.place.scratch)
            {
                return Err(self.outside(
                    task,
                    nth,
                    &crate::layout::path_bytes(&layout.outputs[nth].place.origin),
                ));
            }
        }
        let values = self.with_paths(task, values, self.declared_inputs(task));
        templates.check(&values).map_err(|error| {
            let values = Values { values: &values, task: 1, slot: 1 };
            let stage = (0..step.stages).find(|stage| templates.expand(*stage, &values).is_err());
            self.unfit(task, Key::Run(stage.unwrap_or(0)), &error)
        })
    }

    /// Whether a path of the task may have another name in scratch than in the workflow's folder.
    pub(in crate::workflow) fn leaves_folder(&self, task: Task, values: &[Bytes]) -> bool {
        values.iter().any(|value| escapes(as_path(value)))
            || self.inputs(task).any(|id| self.read(id).pattern.escapes())
    }

    pub(in crate::workflow) fn declared_inputs(&self, task: Task) -> impl Iterator<Item = Bytes> {
        self.inputs(task).map(|id| word(&self.read(id).pattern.text()))
    }

    /// An item's values: the lists', then those of `{in}` and `{out}` if a command has them.
    pub(in crate::workflow) fn with_paths(
        &self,
        task: Task,
        mut values: Vec<Bytes>,
        inputs: impl IntoIterator<Item = Bytes>,
    ) -> Vec<Bytes> {
        let step = self.step(task);
        if step.names_inputs {
            values.extend(inputs);
            values.pop_if(|_| step.reads_image);
        }
        if step.names_outputs {
            values.push(Bytes::new());
            values.extend(self.outputs(task).map(|output| word(&output.text())));
        }
        values
    }

    fn outside(&self, task: Task, nth: usize, path: &[u8]) -> Mistake {
        let path: Vec<u8> = path.iter().map(|it| if *it == UNKNOWN { b'*' } else { *it }).collect();
        let problem =
            format!("has the output {}, which is not inside the workflow's folder", shown(&path));
        self.mistake(task, Key::Out(nth), problem).hint(
            "a value in an output may not start with / or hold `..`; {name/} is its last part",
        )
    }

    fn clash(&self, task: Task, nth: usize, ours: &Pattern, other: &Output) -> Mistake {
        let (path, theirs) = (shown(&ours.text()), shown(&other.pattern.text()));
        let name = &self.steps[other.step as usize].name;
        let (problem, hint) = match other.task() {
            Some(same) if same == task => (format!("names the output {path} twice"), None),
            _ if ours.as_glob() != other.pattern.as_glob() => (
                format!(
                    "has the output {path}, which overlaps {theirs} of a task of step `{name}`"
                ),
                Some("a folder that is an output belongs to one task"),
            ),
            _ if other.step == task.step => (
                format!("has two tasks with the output {path}"),
                Some("put a value of each list in the path, and see that no list has one twice"),
            ),
            _ => (format!("has the output {path}, as step `{name}` does"), None),
        };
        Mistake { hint: hint.map(Into::into), ..self.mistake(task, Key::Out(nth), problem) }
    }

    fn unfit(&self, task: Task, key: Key, error: &TemplateError) -> Mistake {
        let mut mistake =
            template_mistake(Place::Step(task.step as usize, key), &self.step(task).name, error);
        let values: Vec<String> = self.values(task).iter().take(8).map(|it| shown(it)).collect();
        if !values.is_empty() {
            mistake.problem += &format!(" (for {})", values.join(", "));
        }
        mistake
    }

    fn mistake(&self, task: Task, key: Key, problem: String) -> Mistake {
        let problem = format!("step `{}` {problem}", self.step(task).name);
        Mistake::new(Place::Step(task.step as usize, key), problem)
    }
}

/// A path as a command's argument, where it must not be empty or look like an option.
pub(in crate::workflow) fn word(path: &Bytes) -> Bytes {
    match path[..] {
        [] | [b'/'] => Bytes::from_static(b"."),
        [b'-', ..] => [b"./", &path[..]].concat().into(),
        _ => path.clone(),
    }
}
