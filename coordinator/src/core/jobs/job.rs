//! One unfinished job: its record, a window of its pending tasks, and its live ones.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::RangeInclusive,
};

use bytes::Bytes;
use cluster_proto::{
    ids::{JobKey, TaskId, TaskNumber},
    pb,
    spec::{BUCKETS, Spec},
};

use super::{Residents, Role};
use crate::core::{Ending, JobRecord, JobState, LiveRecord};

/// A window starts small, since most jobs are, and doubles with each load.
const FIRST_WINDOW: u64 = 32;
/// About the most pending tasks in memory for one job, and for all together.
const LARGEST_WINDOW: u64 = 4_096;
const ALL_WINDOWS: u64 = 65_536;

/// The parts of a job that nodes are sent.
#[derive(Clone, Debug)]
pub struct Definition {
    pub spec: Spec,
    pub shared: Vec<pb::File>,
}

/// What a task runs on.
#[derive(Clone, Debug)]
pub struct Work {
    pub task: TaskNumber,
    pub item: pb::Item,
    pub inputs: Option<Box<pb::Inputs>>,
    /// Attempts in earlier rounds.
    pub earlier_attempts: u32,
}

impl Work {
    pub fn files(&self) -> &[pb::File] {
        self.inputs.as_ref().map_or(&[], |inputs| &inputs.files)
    }

    pub fn input_digest(&self) -> Bytes {
        self.inputs.as_ref().map(|inputs| inputs.digest.clone()).unwrap_or_default()
    }
}

/// A request for the tasks in a range that have no result. A shorter answer will do.
#[derive(Clone, Debug)]
pub struct ItemsWanted {
    pub job: JobKey,
    pub tasks: RangeInclusive<u64>,
}

/// A task that has been granted and has not ended.
#[derive(Debug)]
pub struct LiveTask {
    pub work: Work,
    pub record: LiveRecord,
}

/// Which task to grant.
#[derive(Clone, Copy)]
pub enum NextTask {
    Requeued(TaskNumber),
    InWindow(usize),
}

/// What happened to a job that placement cannot tell from its state.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub task_requeued: bool,
    pub paused_or_stopped: bool,
    /// Its settings are others now.
    pub revised: bool,
    pub priority_raised: bool,
}

pub struct Job {
    pub(super) record: JobRecord,
    pub(super) spec: Spec,
    pub(super) shared: Vec<pb::File>,
    pub(super) role: Role,
    /// Results on their way from a step to its run's planner.
    pub(super) endings: Vec<Ending>,

    /// Tasks that have never been granted in this round, in order.
    pub(super) window: VecDeque<Work>,
    /// This many tasks have been loaded or passed over.
    pub(super) loaded: u64,
    window_size: u64,
    pub(super) live: BTreeMap<TaskNumber, LiveTask>,
    /// The live tasks that no node has.
    pub(super) requeued: BTreeSet<TaskNumber>,

    /// How long its recent tasks ran, once one has.
    pub(super) task_micros: Option<u64>,
    pub(super) residents: Residents,
    pub(super) change: Change,
}

impl Job {
    pub fn new(record: JobRecord, definition: Definition, live: Vec<(Work, LiveRecord)>) -> Self {
        let requeued = live.iter().filter(|(_, record)| !record.granted);
        Self {
            loaded: record.taken,
            role: Role::of(&record),
            endings: Vec::new(),
            record,
            spec: definition.spec,
            shared: definition.shared,
            window: VecDeque::new(),
            window_size: FIRST_WINDOW,
            requeued: requeued.map(|(work, _)| work.task).collect(),
            live: live
                .into_iter()
                .map(|(work, record)| (work.task, LiveTask { work, record }))
                .collect(),
            task_micros: None,
            residents: Residents::Working,
            change: Change::default(),
        }
    }

    pub fn key(&self) -> JobKey {
        self.record.job_key()
    }

    pub fn task_id(&self, number: TaskNumber) -> TaskId {
        TaskId { job: self.key(), number }
    }

    pub fn record(&self) -> &JobRecord {
        &self.record
    }

    /// For what the core has no part in, such as noting that it has blobs.
    pub fn record_mut(&mut self) -> &mut JobRecord {
        &mut self.record
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// As agents are sent it.
    pub fn definition(&self) -> pb::JobDefinition {
        let mut spec = self.spec.wire().for_agents();
        if spec.needs_capability(BUCKETS) {
            spec.started_unix_micros = self.record.round_unix_micros;
        }
        self.definition_with(spec)
    }

    pub(super) fn definition_with(&self, spec: pb::JobSpec) -> pb::JobDefinition {
        pb::JobDefinition {
            key: self.record.key,
            id: self.record.id,
            spec: Some(spec),
            shared: self.shared.clone(),
        }
    }

    pub fn window(&self) -> &VecDeque<Work> {
        &self.window
    }

    pub fn live(&self) -> &BTreeMap<TaskNumber, LiveTask> {
        &self.live
    }

    pub fn requeued(&self) -> &BTreeSet<TaskNumber> {
        &self.requeued
    }

    pub fn task_micros(&self) -> Option<u64> {
        self.task_micros
    }

    pub fn granted(&self) -> u64 {
        (self.live.len() - self.requeued.len()) as u64
    }

    /// At most how many tasks could be granted now.
    pub fn available(&self) -> u64 {
        (self.requeued.len() + self.window.len()) as u64 + self.unloaded()
    }

    pub fn oldest_unfinished(&self) -> TaskNumber {
        let pending = self.window.front().map_or(TaskNumber(self.loaded + 1), |work| work.task);
        self.live.first_key_value().map_or(pending, |(task, _)| pending.min(*task))
    }

    /// Whether it may start tasks.
    pub fn is_active(&self) -> bool {
        self.record.state() == JobState::Going && !self.record.waits_for_job && !self.is_held_back()
    }

    pub fn is_at_max_running(&self) -> bool {
        let limit = self.spec.wire().max_running;
        limit > 0 && self.granted() >= u64::from(limit)
    }

    pub fn wants_items(&self) -> bool {
        self.is_active() && self.window.is_empty() && self.unloaded() > 0
    }

    pub(super) fn next_load(&mut self, jobs: usize) -> RangeInclusive<u64> {
        let largest = (ALL_WINDOWS / jobs as u64).clamp(FIRST_WINDOW, LARGEST_WINDOW);
        let size = self.window_size.min(largest);
        self.window_size = size * 2;
        self.loaded + 1..=self.loaded + size.min(self.unloaded())
    }

    pub(super) fn saved_record(&mut self) -> JobRecord {
        self.record.taken = self.window.front().map_or(self.loaded, |work| work.task.0 - 1);
        self.record.clone()
    }

    pub(super) fn live_mut(&mut self, task: TaskNumber) -> &mut LiveTask {
        self.live.get_mut(&task).expect("a task that a node had is live")
    }

    pub(super) fn check_invariants(&self) {
        assert!(!self.record.is_finished(), "a finished job is let go");
        let known = self.record.ended_tasks() + (self.live.len() + self.window.len()) as u64;
        assert!(known <= self.record.counts.total);
        assert!(self.window.iter().all(|work| !self.live.contains_key(&work.task)));
        let ungranted = self.live.iter().filter(|(_, live)| !live.record.granted);
        assert!(ungranted.map(|(task, _)| task).eq(&self.requeued));
    }

    /// Tasks that could be loaded from the store now.
    fn unloaded(&self) -> u64 {
        let record = &self.record;
        if !matches!(self.role, Role::Plain) {
            return 0;
        }
        let limit = if self.spec.has_inputs() { record.provided } else { record.counts.total };
        limit.saturating_sub(self.loaded)
    }
}
