//! Walks a graph as results come in, and says which tasks are done and which can start.
//!
//! A task is *judged* once the hashes of its inputs are known, which takes only records. The bytes
//! matter only if it must run: those that are gone are then made again.

mod dry_run;
mod flow;
mod judge;
mod pins;
mod ready;
mod stale;

use std::collections::{BTreeSet, HashMap, VecDeque};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{ids::JobKey, pb};

pub use self::{dry_run::dry_run, ready::Ready};
use self::{pins::Pins, stale::StaleFiles};
use super::{Disk, Graph, Mistake, Task, disk::is_same, graph::ReadId, record::record};
use crate::key::Digest;

/// What a planner asks of its host.
pub trait World {
    fn record(&mut self, identity: &Digest) -> Option<pb::TaskRecord>;
    /// The record of `next` is about to be asked for, and probably those of `others` soon.
    fn expect_records(&mut self, _next: &Digest, _others: impl Iterator<Item = Digest>) {}
    /// Whether the cluster still has a blob that a task made.
    fn has_bytes(&mut self, hash: Hash, size: u64) -> bool;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A step's tasks are known. Another planner of the same run must give the same `digest`.
    Expanded {
        step: u32,
        count: u32,
        digest: Digest,
    },
    /// A task is done already. It may yet be handed out, if its bytes turn out to be needed.
    Skipped {
        task: Task,
        /// Its results that are not on the user's disk.
        deliver: Vec<pb::File>,
        /// Those that are, without their bytes.
        present: Vec<pb::File>,
        /// What to store with their delivery.
        record: Option<(Digest, pb::TaskRecord)>,
    },
    /// An unfinished task needs this blob. For each blob, this and `Release` take turns.
    Pin {
        hash: Hash,
        size: u64,
    },
    Release(Hash),
    /// Something that the user should know.
    Notice(String),
    /// The run cannot go on, for this reason.
    Fatal(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// For the hashes of its inputs, or for its turn to be judged.
    #[default]
    Waiting,
    /// It must run: it waits for its inputs' bytes, can be taken, or has been.
    Wanted,
    Done,
    /// It has failed, or depends on a task that has.
    Stopped,
}

#[derive(Default)]
struct TaskState {
    phase: Phase,
    /// `record` has its outputs for its present inputs. That stays so while it is made again.
    is_known: bool,
    /// The host has taken it, and not yet said how that went.
    is_out: bool,
    /// The host has heard that it is done.
    has_ended: bool,
    /// How often it has been wanted again for a blob that was lost while pinned.
    losses: u8,
    /// Reads of its own that are not known.
    unknown: u32,
    record: Option<Box<pb::TaskRecord>>,
    /// While it is wanted: its ticket, and why.
    order: Option<Box<(Bytes, pb::Reason)>>,
}

#[derive(Default)]
struct ReadState {
    /// Its makers that are not known, late ones included.
    unknown: u32,
    /// Its readers that are neither done nor stopped. Its blobs are pinned while it has any.
    open: u32,
    /// A maker has stopped.
    is_cut_off: bool,
    /// Each of its blobs is pinned, or its maker is in `awaited`.
    is_secured: bool,
    awaited: BTreeSet<Task>,
    /// Each blob that it pins, and whose that is.
    pinned: Vec<(Hash, Task)>,
    digest: Option<Digest>,
    /// Places in `Disk::sources`.
    sources: Box<[u32]>,
    /// The maker that ran last, and how many tasks had run by then.
    after: Option<(u64, Task)>,
}

#[derive(Default)]
struct StepState {
    tasks: Vec<TaskState>,
    ready: BTreeSet<u32>,
    /// How many tasks were known before its own.
    first: u64,
    /// The latest run to have forced it, or 0, once that has been looked up.
    forced_by: Option<u64>,
    /// It is late, and will never be expanded.
    is_stopped: bool,
}

enum Work {
    Judge(Task),
    /// Sees to the bytes of a wanted task's inputs.
    Supply(Task),
    /// The same, for one whose node could not get them.
    Recheck(Task),
    /// A list's matches are known.
    List(ReadId),
}

pub struct Planner {
    job: JobKey,
    graph: Graph,
    disk: Disk,
    steps: Vec<StepState>,
    reads: Vec<ReadState>,
    pins: Pins,
    /// What has just become possible goes to the front, so that the walk is depth first.
    work: VecDeque<Work>,
    events: Vec<Event>,
    /// Who made each file that no `out` names exactly.
    unnamed_files: HashMap<Bytes, Task>,
    /// The user's patterns for what comes home that no file has turned out to match.
    unmatched: BTreeSet<ReadId>,
    stale: StaleFiles,
    has_stopped_tasks: bool,
    handed_out: usize,
    successes: u64,
    fatal: Option<Mistake>,
}

impl Planner {
    pub fn new(
        job: JobKey,
        spec: &pb::JobSpec,
        pages: Vec<pb::WorkflowPage>,
    ) -> Result<Self, Mistake> {
        let graph = Graph::new(spec, &pages)?;
        let mut planner = Self {
            job,
            steps: graph.steps.iter().map(|_| StepState::default()).collect(),
            graph,
            disk: Disk::new(pages),
            reads: Vec::new(),
            pins: Pins::default(),
            work: VecDeque::new(),
            events: Vec::new(),
            unnamed_files: HashMap::new(),
            unmatched: BTreeSet::new(),
            stale: StaleFiles::default(),
            has_stopped_tasks: false,
            handed_out: 0,
            successes: 0,
            fatal: None,
        };
        planner.begin()?;
        Ok(planner)
    }

    /// Judges about `budget` tasks, and gives all that has happened since the last call.
    pub fn advance(&mut self, world: &mut impl World, budget: usize) -> Vec<Event> {
        for _ in 0..budget {
            let Some(work) = self.work.pop_front().filter(|_| self.fatal.is_none()) else { break };
            match work {
                Work::Judge(task) => self.judge(task, world),
                Work::Supply(task) => self.supply(task, world),
                Work::Recheck(task) => self.recheck(task, world),
                Work::List(read) => self.on_list_known(read, world),
            }
        }
        if self.has_nothing_to_run() {
            self.check_results();
        }
        if self.has_stale_files_to_find() {
            self.find_stale_files(budget);
        }
        std::mem::take(&mut self.events)
    }

    /// Whether `advance` has anything to do or to tell.
    pub fn has_work(&self) -> bool {
        let is_check_due = !self.unmatched.is_empty() && self.has_nothing_to_run();
        !self.events.is_empty()
            || self.has_stale_files_to_find()
            || (self.fatal.is_none() && (!self.work.is_empty() || is_check_due))
    }

    /// Whether the run is over: each task is done, has failed, or depends on one that has.
    pub fn is_idle(&self) -> bool {
        !self.has_work() && self.has_nothing_to_run()
    }

    fn has_nothing_to_run(&self) -> bool {
        let is_spent = || self.work.is_empty() && self.steps.iter().all(|it| it.ready.is_empty());
        self.handed_out == 0 && (self.fatal.is_some() || is_spent())
    }

    /// A task that was taken has succeeded under `ticket`, which may be out of date by now.
    pub fn on_succeeded(
        &mut self,
        task: Task,
        ticket: &[u8],
        outputs: Vec<pb::File>,
        world: &mut impl World,
    ) {
        self.take_back(task);
        let (_, made) = record(ticket, outputs, self.job).expect("tickets come from planners");
        let state = self.state(task);
        if state.phase == Phase::Stopped {
            return;
        }
        let is_as_ordered = state.order.as_ref().is_some_and(|order| order.0 == ticket);
        let is_unchanged = state.record.as_ref().is_some_and(|known| {
            known.outputs.len() == made.outputs.len()
                && known.outputs.iter().zip(&made.outputs).all(|(old, new)| is_same(old, new))
        });
        if !(is_as_ordered && is_unchanged) {
            self.forget(task);
        }
        let state = self.state_mut(task);
        (state.record, state.has_ended) = (Some(Box::new(made)), true);
        if is_as_ordered {
            self.successes += 1;
            self.finish(task, true, world);
        } else {
            self.set_phase(task, Phase::Waiting);
            self.work.push_front(Work::Judge(task));
        }
    }

    /// A task has failed or been cancelled, whether or not it was taken.
    pub fn on_failed(&mut self, task: Task) {
        self.take_back(task);
        if self.state(task).phase != Phase::Done {
            self.stop(vec![task]);
        }
    }

    /// A task that was taken could not get an input. It will be ready again once that exists.
    pub fn on_input_lost(&mut self, task: Task) {
        self.take_back(task);
        self.work.push_front(Work::Recheck(task));
    }

    fn take_back(&mut self, task: Task) {
        self.handed_out -= usize::from(std::mem::take(&mut self.state_mut(task).is_out));
    }

    fn fail(&mut self, mistake: Mistake) {
        if self.fatal.is_none() {
            let hint = mistake.hint.as_ref().map_or(String::new(), |hint| format!("; {hint}"));
            self.events.push(Event::Fatal(format!("{mistake}{hint}")));
            self.fatal = Some(mistake);
        }
    }

    fn state(&self, task: Task) -> &TaskState {
        &self.steps[task.step as usize].tasks[task.index as usize]
    }

    fn state_mut(&mut self, task: Task) -> &mut TaskState {
        &mut self.steps[task.step as usize].tasks[task.index as usize]
    }

    fn read(&self, id: ReadId) -> &ReadState {
        &self.reads[id.0 as usize]
    }

    fn read_mut(&mut self, id: ReadId) -> &mut ReadState {
        &mut self.reads[id.0 as usize]
    }

    /// In order of path.
    fn outputs(&self, task: Task) -> &[pb::File] {
        self.state(task).record.as_ref().map_or(&[], |record| &record.outputs)
    }

    /// The files of a read that is known, maker by maker.
    fn files(&self, id: ReadId) -> impl Iterator<Item = &pb::File> {
        let read = self.graph.read(id);
        let made = read.makers.iter().flat_map(|maker| read.pattern.select(self.outputs(*maker)));
        self.read(id).sources.iter().map(|place| &self.disk.sources[*place as usize]).chain(made)
    }

    /// What a read that is known matches, in order.
    fn matches(&self, id: ReadId) -> Vec<Bytes> {
        let pattern = &self.graph.read(id).pattern;
        let found =
            |file: &pb::File| pattern.matched(&file.path).map(|it| file.path.slice(..it.len()));
        let mut matches: Vec<Bytes> = self.files(id).filter_map(found).collect();
        matches.sort();
        matches.dedup();
        matches
    }
}
