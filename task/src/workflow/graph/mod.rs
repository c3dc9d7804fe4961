//! A workflow's tasks, and whose outputs each of their inputs may match.
//!
//! A step whose lists depend on what earlier tasks make is *late*. Until it is expanded into tasks,
//! *outlines* stand for its paths: globs for all that they may come to.

mod doubts;
mod expand;
mod link;
mod lists;
mod outputs;
mod sources;

use bytes::Bytes;
use cluster_proto::pb;

pub(super) use self::expand::word;
use self::{lists::List, outputs::Outputs};
use super::{
    Mistake, Place, Task,
    definition::{self, Step},
    pattern::Pattern,
};

/// A place in `Graph::reads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ReadId(pub u32);

/// A pattern that is read, once for all of a step's tasks that have it. So a step that gathers
/// another's files costs the sum of their tasks, and not the product.
pub(super) struct Read {
    pub pattern: Pattern,
    /// The path that a glob is as written, which counts if the user has it and the glob would miss it.
    written: Option<Bytes>,
    pub place: Place,
    /// It sees the outputs of the steps before this one.
    pub step: u32,
    pub reader: Reader,
    /// It means files of this run, and not the user's.
    pub is_made: bool,
    /// The tasks that may make a match.
    pub makers: Vec<Task>,
    /// The late steps that may, which are not expanded yet.
    pub late_makers: Vec<u32>,
}

pub(super) enum Reader {
    /// These of the step's.
    Tasks(Vec<u32>),
    /// The tasks that a late step will have. It `is_certain` if no unknown value is in it.
    Outline { is_certain: bool },
    /// With the matches that are known without running anything, whose makers it leaves out.
    List { list: usize, matches: Vec<Bytes> },
    /// The user, who wants the matches brought home.
    Home,
}

/// What a step has come to.
#[derive(Default)]
pub(super) struct Expansion {
    /// How many tasks it has, once that is known.
    pub count: Option<u32>,
    /// For each task, one for each `in`: none for an empty cell.
    inputs: Vec<Option<ReadId>>,
    /// Where its tasks' outputs start, in order.
    first_output: usize,
    /// For each task, the reads that it is a maker of.
    feeds: Vec<Vec<ReadId>>,
    /// While it is late: the reads that wait for its tasks to be known, and its own outlines.
    pub awaited_by: Vec<ReadId>,
    pub outlines: Vec<ReadId>,
}

pub struct Graph {
    pub(super) directory: Bytes,
    pub(super) steps: Vec<Step>,
    pub(super) expansions: Vec<Expansion>,
    pub(super) reads: Vec<Read>,
    lists: Vec<List>,
    outputs: Outputs,
    /// Outputs that no step reads come home.
    has_default_results: bool,
    links: u64,
}

impl Graph {
    /// Of the pages it takes only the rows.
    pub fn new(spec: &pb::JobSpec, pages: &[pb::WorkflowPage]) -> Result<Self, Mistake> {
        let workflow = spec.workflow.clone().unwrap_or_default();
        let steps = definition::parse(spec, &workflow.lists)?;
        let mut graph = Self {
            directory: workflow.directory.clone(),
            expansions: steps.iter().map(|_| Expansion::default()).collect(),
            steps,
            reads: Vec::new(),
            lists: List::all(&workflow.lists, pages)?,
            outputs: Outputs::default(),
            has_default_results: workflow.results.is_empty(),
            links: 0,
        };
        for step in 0..graph.steps.len() {
            graph.open_lists(step)?;
            if graph.can_expand(step) { graph.add_tasks(step) } else { graph.add_outlines(step) }?;
        }
        graph.add_results(&workflow)?;
        graph.link(0, 0)?;
        graph.check_lists_are_no_outputs(&workflow.lists)?;
        Ok(graph)
    }

    /// How many tasks are known so far.
    #[allow(clippy::len_without_is_empty, reason = "a workflow has a step")]
    pub fn len(&self) -> u64 {
        self.expansions.iter().filter_map(|step| step.count).map(u64::from).sum()
    }

    /// The earlier steps whose files a step may read, in order.
    pub fn after(&self, step: usize) -> Vec<u32> {
        let of_lists = self.steps[step].lists().filter_map(|list| self.lists[list].read);
        let expansion = &self.expansions[step];
        let inputs = expansion.inputs.iter().flatten().chain(&expansion.outlines);
        let mut reads: Vec<ReadId> = inputs.copied().chain(of_lists).collect();
        reads.sort_unstable();
        reads.dedup();
        let makers = reads.into_iter().map(|id| self.read(id)).flat_map(|read| {
            read.makers.iter().map(|maker| maker.step).chain(read.late_makers.iter().copied())
        });
        makers.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// Whether some `out` can stand for a file.
    pub fn may_make(&self, path: &[u8]) -> bool {
        self.outputs.holding(path, |_| true).is_some()
    }

    pub(super) fn read(&self, id: ReadId) -> &Read {
        &self.reads[id.0 as usize]
    }

    pub(super) fn step(&self, task: Task) -> &Step {
        &self.steps[task.step as usize]
    }

    /// In the order written.
    pub(super) fn inputs(&self, task: Task) -> impl Iterator<Item = ReadId> {
        let count = self.step(task).inputs.len();
        let inputs = &self.expansions[task.step as usize].inputs;
        inputs[task.index as usize * count..][..count].iter().flatten().copied()
    }

    /// The same, each once.
    pub(super) fn distinct_inputs(&self, task: Task) -> Vec<ReadId> {
        let mut inputs: Vec<ReadId> = self.inputs(task).collect();
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    pub(super) fn outputs(&self, task: Task) -> impl Iterator<Item = &Pattern> {
        self.own_outputs(task).iter().map(|output| &output.pattern)
    }

    fn own_outputs(&self, task: Task) -> &[outputs::Output] {
        let count = self.step(task).outputs_are_files.len();
        let first = self.expansions[task.step as usize].first_output;
        &self.outputs.all[first + task.index as usize * count..][..count]
    }

    /// Those of a task's files that come home.
    pub(super) fn results_of(&self, task: Task) -> Vec<&Pattern> {
        self.own_outputs(task).iter().flat_map(|output| self.results_among(output)).collect()
    }

    fn results_among<'a>(
        &'a self,
        output: &'a outputs::Output,
    ) -> impl Iterator<Item = &'a Pattern> {
        let by_default = (self.has_default_results && !output.is_read).then_some(&output.pattern);
        by_default.into_iter().chain(output.results.iter().map(|id| &self.read(*id).pattern))
    }

    pub(super) fn feeds(&self, task: Task) -> &[ReadId] {
        &self.expansions[task.step as usize].feeds[task.index as usize]
    }

    /// The task that declares exactly this path as an output.
    pub(super) fn maker_of(&self, path: &[u8]) -> Option<Task> {
        self.outputs.exactly(path)?.task()
    }
}

impl Read {
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = Task> {
        let indexes = if let Reader::Tasks(indexes) = &self.reader { &indexes[..] } else { &[] };
        indexes.iter().map(|index| Task { step: self.step, index: *index })
    }
}
