//! One job's queues and counts on this node, and the limits on them.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use cluster_proto::{ids::AttemptId, pb::Cause, resources::Resources, spec::Spec};

use super::{RunId, slots::Numbers, task::Task};

/// A task's number, by which a job's tasks are ordered, and its run.
pub type Entry = (u64, RunId);

pub struct Job {
    pub spec: Arc<Spec>,
    pub stages: Vec<Stage>,
    /// Tasks that have not started, in order.
    pub queue: VecDeque<Entry>,
    /// Started tasks that have no result yet.
    pub in_flight: BTreeSet<Entry>,
    /// Of those, the ones whose inputs are still coming.
    pub fetching: usize,
    pub used_microslots: u64,
    /// Under `-j N` its slot numbers run from 1 to N, whatever else the node does.
    pub own_numbers: Option<Numbers>,
    /// Discarded runs whose processes are not dead yet. The same task may have been granted again.
    pub dying: usize,
    /// Failures that may halt the job, until the coordinator has answered them.
    pub unanswered_failures: BTreeSet<AttemptId>,
    /// It is dropped once it has no task.
    pub forgotten: bool,
    /// Within one walk: the fetching tasks that have set their need aside.
    pub claimed: usize,
    node_limit: usize,
    /// Tasks that started under a higher limit may outlast it.
    highest_node_limit: usize,
    in_flight_limit: usize,
}

pub struct Stage {
    /// Of a task that is granted now.
    pub need: Resources,
    /// Started tasks that are ready for this stage, oldest first.
    pub waiting: VecDeque<RunId>,
    pub running: usize,
    /// Within one walk: its next task did not fit, and has set its need aside.
    pub passed_over: bool,
    /// Slots have been kept idle for its next task, which must not lose them to a tie.
    pub reserving: bool,
    limit: usize,
}

impl Job {
    pub fn new(spec: Arc<Spec>, slots: u32) -> Self {
        let stages = (0..spec.stage_count()).map(|stage| Stage {
            need: spec.resources_for(stage, slots),
            waiting: VecDeque::new(),
            running: 0,
            passed_over: false,
            reserving: false,
            limit: bound(spec.stage_limit(stage)),
        });
        let node_limit = spec.node_limit(slots);
        // A resident keeps the number that it started with.
        let has_own_numbers =
            node_limit.is_some() || spec.wire().broadcast || spec.wire().has_residents();
        Self {
            stages: stages.collect(),
            queue: VecDeque::new(),
            in_flight: BTreeSet::new(),
            fetching: 0,
            used_microslots: 0,
            own_numbers: has_own_numbers.then(Numbers::default),
            dying: 0,
            unanswered_failures: BTreeSet::new(),
            forgotten: false,
            claimed: 0,
            node_limit: bound(node_limit),
            highest_node_limit: bound(node_limit),
            in_flight_limit: spec.in_flight_limit(slots) as usize,
            spec,
        }
    }

    /// Takes new settings. The stages themselves never change.
    pub fn revise(&mut self, spec: Arc<Spec>, slots: u32) {
        for (index, stage) in self.stages.iter_mut().enumerate() {
            stage.need = spec.resources_for(index, slots);
        }
        self.node_limit = bound(spec.node_limit(slots));
        self.highest_node_limit = self.highest_node_limit.max(self.node_limit);
        self.in_flight_limit = spec.in_flight_limit(slots) as usize;
        self.spec = spec;
    }

    /// A task keeps the memory that it was granted with. Its share of the CPUs follows `-j`.
    pub fn need_of(&self, task: &Task, stage: usize) -> Resources {
        let mut need = self.stages[stage].need.clone();
        if !Arc::ptr_eq(&task.spec, &self.spec) {
            need.memory_bytes = task.spec.needs()[stage].memory_bytes;
        }
        need
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    /// Whether none of its tasks may start for the moment.
    pub fn is_paused(&self) -> bool {
        self.dying > 0 || !self.unanswered_failures.is_empty()
    }

    pub fn note_end(&mut self, attempt: AttemptId, cause: Cause) {
        if self.spec.wire().halt.is_some() && cause.fault().is_some() {
            self.unanswered_failures.insert(attempt);
        }
    }

    pub fn needs_preparing(&self) -> bool {
        self.stages.len() > 1 || self.spec.moves_data()
    }

    /// Tasks between the launch of their first stage and the end of their last.
    pub fn computing(&self) -> usize {
        let running: usize = self.stages.iter().map(|stage| stage.running).sum();
        running + self.stages[1..].iter().map(|stage| stage.waiting.len()).sum::<usize>()
    }

    /// Whether `-j` and the stage's own limit allow one more of it, beside `others` to come.
    pub fn has_room(&self, stage: usize, others: usize) -> bool {
        self.stages[stage].running + others < self.stages[stage].limit
            && (stage > 0 || self.computing() + others < self.node_limit)
    }

    pub fn within_limits(&self) -> bool {
        self.computing() <= self.highest_node_limit
            && self.stages.iter().all(|stage| stage.running <= stage.limit)
    }

    /// Whether the bound on tasks in flight lets this queued task start.
    pub fn admits(&self, entry: Entry) -> bool {
        // Uploads may wait for spool space that only the job's oldest task can free.
        let unblocks_uploads = || {
            self.fetching + self.stages[0].waiting.len() + self.computing() == 0
                && self.in_flight.first().is_some_and(|oldest| entry < *oldest)
        };
        self.in_flight.len() < self.in_flight_limit || unblocks_uploads()
    }

    pub fn enqueue(&mut self, entry: Entry) {
        self.queue.insert(self.queue.partition_point(|queued| *queued < entry), entry);
    }

    pub fn dequeue(&mut self, entry: Entry) {
        if let Ok(index) = self.queue.binary_search(&entry) {
            self.queue.remove(index);
        }
    }
}

fn bound(limit: Option<u32>) -> usize {
    limit.map_or(usize::MAX, |limit| limit as usize)
}
