//! One unfinished job: its record, a window of its pending tasks, and its live ones.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::RangeInclusive,
    time::Duration,
};

use bytes::Bytes;
use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb,
    spec::Spec,
};

use super::{
    health::Evidence,
    node::NodeId,
    queue::Seat,
    records::{JobRecord, LiveRecord},
};

/// A window starts small, since most jobs are, and doubles with each load.
const FIRST_WINDOW: u64 = 32;
/// About the most pending tasks in memory for one job, and for all together.
const LARGEST_WINDOW: u64 = 4_096;
const ALL_WINDOWS: u64 = 65_536;

/// The parts of a job that nodes are sent, and that change at most once in a round.
#[derive(Clone, Debug)]
pub struct Definition {
    pub spec: Spec,
    pub shared: Vec<pb::File>,
}

/// What a task runs on.
#[derive(Clone, Debug, Default)]
pub struct Work {
    pub task: u64,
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

/// How far a granted attempt has come, as far as the coordinator knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Sent to fill an idle slot, and expected to start at once.
    Starting,
    /// Queued on the node, from where it can be taken back.
    Waiting,
    /// Asked back, for the named node if one is idle.
    Recalled(Option<NodeId>),
    Started,
}

impl Phase {
    pub fn holds_slot(self) -> bool {
        matches!(self, Self::Starting | Self::Started)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Booking {
    pub node: NodeId,
    pub phase: Phase,
    /// What it adds to its job's share while it holds a slot.
    pub microslots: u64,
}

#[derive(Debug)]
pub struct LiveTask {
    pub work: Work,
    pub record: LiveRecord,
    /// `None` while it is queued again.
    pub booking: Option<Booking>,
}

pub struct Job {
    pub record: JobRecord,
    pub spec: Spec,
    pub shared: Vec<pb::File>,

    /// Tasks that have never been granted in this round, in order.
    pub window: VecDeque<Work>,
    /// Tasks up to this one have been loaded or passed over.
    pub loaded: u64,
    window_size: u64,
    pub live: BTreeMap<u64, LiveTask>,
    /// The live tasks that no node holds.
    pub requeued: BTreeSet<u64>,
    /// The live tasks that hold a slot, and the CPU that they hold.
    pub running: u64,
    pub share: u64,

    pub seat: Seat,
    /// How long its recent tasks ran, once one has.
    pub task_micros: Option<u64>,
    /// It must wait out `--delay`.
    pub delayed: bool,
    /// Since when it has had a task ready and been granted none.
    pub waiting_since: Duration,
    /// The nodes that know the job, that have tasks of it `Waiting`, and that keep room for it.
    pub nodes: BTreeSet<NodeId>,
    pub waiting_on: BTreeSet<NodeId>,
    pub reserved: BTreeSet<NodeId>,
    /// For each task that waits for nested jobs, their number.
    pub lending: BTreeMap<u64, u32>,
    pub evidence: Evidence,
    /// When an output last found no room in the spool.
    pub spool_refused: Option<Duration>,
}

impl Job {
    pub fn new(record: JobRecord, definition: Definition, seat: Seat, now: Duration) -> Self {
        Self {
            loaded: record.taken,
            record,
            spec: definition.spec,
            shared: definition.shared,
            window: VecDeque::new(),
            window_size: FIRST_WINDOW,
            live: BTreeMap::new(),
            requeued: BTreeSet::new(),
            running: 0,
            share: 0,
            seat,
            task_micros: None,
            delayed: false,
            waiting_since: now,
            nodes: BTreeSet::new(),
            waiting_on: BTreeSet::new(),
            reserved: BTreeSet::new(),
            lending: BTreeMap::new(),
            evidence: Evidence::default(),
            spool_refused: None,
        }
    }

    pub fn saved_record(&mut self) -> JobRecord {
        self.record.taken = self.window.front().map_or(self.loaded, |work| work.task - 1);
        self.record.clone()
    }

    pub fn attempt_id(&self, task: u64) -> Option<AttemptId> {
        let live = self.live.get(&task)?;
        Some(AttemptId { job: self.record.job_key(), task, attempt: live.record.attempt })
    }

    pub fn granted(&self) -> u64 {
        (self.live.len() - self.requeued.len()) as u64
    }

    /// Tasks that could be loaded from the store now.
    pub fn unloaded(&self) -> u64 {
        let record = &self.record;
        let limit = if self.spec.has_inputs() { record.provided } else { record.counts.total };
        limit.saturating_sub(self.loaded)
    }

    /// At most how many tasks could be granted now.
    pub fn available(&self) -> u64 {
        (self.requeued.len() + self.window.len()) as u64 + self.unloaded()
    }

    pub fn oldest_unfinished(&self) -> u64 {
        let pending = self.window.front().map_or(self.loaded + 1, |work| work.task);
        self.live.first_key_value().map_or(pending, |(task, _)| pending.min(*task))
    }

    pub fn is_active(&self) -> bool {
        let record = &self.record;
        !(record.paused || record.is_stopped() || record.waits_for_job || record.finished)
    }

    pub fn is_at_max_running(&self) -> bool {
        let limit = self.spec.wire().max_running;
        limit > 0 && self.granted() >= u64::from(limit)
    }

    pub fn is_ready(&self) -> bool {
        self.is_active() && !self.delayed && !self.is_at_max_running() && self.available() > 0
    }

    pub fn wants_items(&self) -> bool {
        self.is_active() && self.window.is_empty() && self.unloaded() > 0
    }

    pub fn next_load(&mut self, jobs: usize) -> RangeInclusive<u64> {
        let largest = (ALL_WINDOWS / jobs as u64).clamp(FIRST_WINDOW, LARGEST_WINDOW);
        let size = self.window_size.min(largest);
        self.window_size = size * 2;
        self.loaded + 1..=self.loaded + size.min(self.unloaded())
    }

    pub fn has_nothing_left(&self) -> bool {
        let record = &self.record;
        // Nobody is there to provide the inputs of a job that was just cut short.
        let abandoned = record.cut_short && record.round == 0 && self.available() == 0;
        self.live.is_empty()
            && !record.open
            && (record.is_stopped() || abandoned || record.ended_tasks() >= record.counts.total)
    }
}
