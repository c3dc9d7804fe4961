//! Which task is where, and which goes where next.

mod allowance;
mod booking;
mod choice;
mod dispatch;
mod early_inputs;
mod health;
mod invariants;
mod kept_inputs;
mod locality;
mod orders;
mod queue;
mod residents;
mod revision;
mod take_back;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cluster_proto::{
    ids::{JobKey, TaskId, TaskNumber},
    pb,
};
use rustc_hash::FxHashMap;

pub use self::{
    booking::{Booking, Phase},
    choice::Objection,
};
use self::{
    health::{Evidence, Streak},
    kept_inputs::KeptInputs,
    locality::Locality,
    queue::{Queue, QueueEntry},
};
use super::{
    Turn,
    jobs::{Change, Jobs},
    nodes::{NodeId, Nodes},
    timers::Timer,
};

#[derive(Default)]
pub struct Placement {
    jobs: FxHashMap<JobKey, JobPlacement>,
    nodes: FxHashMap<NodeId, NodePlacement>,
    queue: Queue,
    locality: Locality,
    kept_inputs: KeptInputs,
    /// The sum of every node's queued tasks.
    queued: u32,

    /// Jobs that changed since their place in the queue was worked out.
    to_rank: BTreeSet<JobKey>,
    /// Jobs that idle nodes have not been offered yet.
    to_offer: BTreeSet<JobKey>,
    /// Nodes whose demand has not been looked at yet.
    to_fill: BTreeSet<NodeId>,
    /// Nodes that tasks were taken back for, which therefore go first.
    to_fill_first: BTreeSet<NodeId>,
}

/// Where one job's tasks are.
struct JobPlacement {
    entry: QueueEntry,
    bookings: FxHashMap<TaskNumber, Booking>,
    /// The bookings that use a slot, and the CPU that they use.
    running: u64,
    share: u64,
    /// It must wait out `--delay`.
    delayed: bool,
    last_granted: Option<Duration>,
    /// Since when it has had a task ready and been granted none.
    ready_since: Duration,
    /// The nodes that know the job, that have tasks of it queued, and that keep room for it.
    nodes: BTreeSet<NodeId>,
    queued_on: BTreeSet<NodeId>,
    reserved: BTreeSet<NodeId>,
    /// For each task that waits for nested jobs, their number.
    lending: BTreeMap<TaskNumber, u32>,
    evidence: Evidence,
    /// Its tasks that went wrong on a node still wait for another.
    avoids_nodes: bool,
    /// For as long as that: the nodes that have been told to discard an attempt of it.
    discarded_on: BTreeSet<NodeId>,
    /// The nodes that have been told to end its residents, and have not answered.
    ending_on: BTreeSet<NodeId>,
}

/// What is on one node.
#[derive(Default)]
struct NodePlacement {
    jobs: FxHashMap<JobKey, JobOnNode>,
    /// Tasks in `Phase::Queued`, of all jobs.
    queued: u32,
    /// Tasks that have been asked back from others for this node.
    awaited: u32,
    /// The last wide job to have room kept for it here.
    emptied_for: Option<JobKey>,
    /// A task that may be poisonous, beside which no other such task starts.
    isolated: Option<TaskId>,
}

#[derive(Debug, Default)]
struct JobOnNode {
    tasks: BTreeSet<TaskNumber>,
    /// Those in `Phase::Queued`.
    queued: BTreeSet<TaskNumber>,
    started: u32,
    streak: Streak,
}

impl NodePlacement {
    fn count_of(&self, job: JobKey) -> u32 {
        self.jobs.get(&job).map_or(0, |here| here.tasks.len() as u32)
    }
}

impl Placement {
    pub fn has_changes(&self) -> bool {
        !(self.to_rank.is_empty()
            && self.to_offer.is_empty()
            && self.to_fill.is_empty()
            && self.to_fill_first.is_empty())
    }

    pub fn booking(&self, task: TaskId) -> Option<Booking> {
        self.jobs.get(&task.job)?.bookings.get(&task.number).copied()
    }

    pub fn running(&self, job: JobKey) -> u64 {
        self.jobs[&job].running
    }

    pub fn is_delayed(&self, job: JobKey) -> bool {
        self.jobs[&job].delayed
    }

    /// The wide job that a node is being emptied for.
    pub fn reserved_for(&self, node: NodeId) -> Option<JobKey> {
        let is_waiting =
            |key: &JobKey| self.jobs.get(key).is_some_and(|placed| placed.reserved.contains(&node));
        self.nodes[&node].emptied_for.filter(is_waiting)
    }

    pub fn knows_job(&self, node: NodeId, job: JobKey) -> bool {
        self.nodes[&node].jobs.contains_key(&job)
    }

    /// The nodes that have any of these tasks, or of the job if none are named.
    pub fn nodes_with(&self, job: JobKey, tasks: &[TaskNumber]) -> BTreeSet<NodeId> {
        let placed = &self.jobs[&job];
        let has_any = |id: &NodeId| self.nodes[id].count_of(job) > 0;
        match tasks {
            [] => placed.nodes.iter().copied().filter(has_any).collect(),
            _ => tasks.iter().filter_map(|task| Some(placed.bookings.get(task)?.node)).collect(),
        }
    }

    pub fn tasks_on(&self, node: NodeId) -> Vec<TaskId> {
        let jobs = self.nodes[&node].jobs.iter();
        jobs.flat_map(|(&job, here)| here.tasks.iter().map(move |&number| TaskId { job, number }))
            .collect()
    }

    /// How many tasks a node runs, and how many it has queued.
    pub fn counts_on(&self, node: NodeId) -> (u32, u32) {
        let placed = &self.nodes[&node];
        let all: usize = placed.jobs.values().map(|here| here.tasks.len()).sum();
        (all as u32 - placed.queued, placed.queued)
    }

    /// A node that is known already stays as it is.
    pub fn add_node(&mut self, id: NodeId) {
        self.nodes.entry(id).or_default();
    }

    /// A node that has no tasks has been lost, and knows no job any more.
    pub fn clear_node(&mut self, id: NodeId) {
        for key in std::mem::take(&mut self.node_mut(id).jobs).into_keys() {
            self.job_mut(key).nodes.remove(&id);
        }
    }

    fn job_mut(&mut self, key: JobKey) -> &mut JobPlacement {
        self.jobs.get_mut(&key).expect("a job is placed for as long as it is in memory")
    }

    fn node_mut(&mut self, id: NodeId) -> &mut NodePlacement {
        self.nodes.get_mut(&id).expect("a node is placed for as long as it is known")
    }
}

/// Placement at work, with the other parts in hand.
pub struct Placer<'a> {
    placement: &'a mut Placement,
    jobs: &'a mut Jobs,
    nodes: &'a mut Nodes,
    turn: &'a mut Turn,
}

impl<'a> Placer<'a> {
    pub fn new(
        placement: &'a mut Placement,
        jobs: &'a mut Jobs,
        nodes: &'a mut Nodes,
        turn: &'a mut Turn,
    ) -> Self {
        Self { placement, jobs, nodes, turn }
    }

    /// Takes up a job, with the tasks that nodes had when it was stored.
    pub fn add_job(&mut self, key: JobKey) {
        let job = &self.jobs[key];
        let placed = JobPlacement {
            entry: self.placement.queue.add(job),
            bookings: FxHashMap::default(),
            running: 0,
            share: 0,
            delayed: false,
            last_granted: None,
            ready_since: self.turn.now.elapsed,
            nodes: BTreeSet::new(),
            queued_on: BTreeSet::new(),
            reserved: BTreeSet::new(),
            lending: BTreeMap::new(),
            evidence: Evidence::default(),
            avoids_nodes: false,
            discarded_on: BTreeSet::new(),
            ending_on: BTreeSet::new(),
        };
        self.placement.jobs.insert(key, placed);
        let granted = job.live().iter().filter(|(_, live)| live.record.granted);
        let granted: Vec<_> = granted
            .filter_map(|(task, live)| {
                Some((job.task_id(*task), self.nodes.named(&live.record.node)?))
            })
            .collect();
        if job.record().started_unix_micros != 0 {
            self.start_delay(key);
            self.start_avoidance(key);
        }
        granted.into_iter().for_each(|(task, node)| self.book(task, node, Phase::Started));
    }

    pub fn on_job_changed(&mut self, key: JobKey, change: Change) {
        if change.paused_or_stopped {
            self.withdraw_job(key);
        }
        if change.revised {
            self.on_revised(key, change);
        }
        if change.task_requeued {
            self.start_avoidance(key);
            self.placement.to_offer.insert(key);
        }
        self.end_residents_if_due(key);
        self.placement.to_rank.insert(key);
    }

    /// For new tasks of a job that was ready already, perhaps only with some that idle nodes must
    /// not repeat.
    pub fn offer_again(&mut self, key: JobKey) {
        self.placement.to_offer.insert(key);
    }

    /// Brings every changed job's place in the queue up to date.
    pub fn update_queue(&mut self) {
        while let Some(key) = self.placement.to_rank.pop_first() {
            self.rank(key);
        }
    }

    /// Lets go of a finished job.
    pub fn remove_job(&mut self, key: JobKey) {
        self.rank(key);
        for node in self.placement.jobs[&key].nodes.clone() {
            self.forget_on_node(key, node);
        }
        let placed = self.placement.jobs.remove(&key).expect("a job is let go once");
        self.placement.queue.remove(&placed.entry);
        self.placement.to_rank.remove(&key);
        self.placement.to_offer.remove(&key);
        for timer in [Timer::Delay, Timer::Suspicion, Timer::Avoidance, Timer::Residents] {
            self.turn.timers.clear(timer(key));
        }
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.placement.nodes.remove(&id);
        self.turn.timers.clear(Timer::Isolation(id));
        self.forget_patience(id);
    }

    pub fn on_demand(&mut self, id: NodeId, demand: pb::Demand, load: Option<pb::HostLoad>) {
        let was_healthy = self.nodes[id].is_healthy();
        for task in self.nodes.hear(id, demand, load, self.turn) {
            // It was sent for an idle slot and has not started, so another node may do better.
            let booking = self.placement.booking(task);
            if booking.is_some_and(|at| at.node == id && at.phase == Phase::Starting) {
                self.book(task, id, Phase::Queued);
                self.placement.to_offer.insert(task.job);
            }
        }
        if was_healthy && !self.nodes[id].is_healthy() {
            self.offer_elsewhere();
        }
        self.placement.to_fill.insert(id);
    }

    pub fn on_disconnected(&mut self, id: NodeId) {
        // Nothing can be asked back over a broken stream, and any of it may start meanwhile.
        for task in self.placement.tasks_on(id) {
            self.book(task, id, Phase::Started);
        }
        self.withdraw_from(id);
        self.lose_sight_of_residents(id);
    }

    pub fn end_delay(&mut self, key: JobKey) {
        self.placement.job_mut(key).delayed = false;
        self.placement.to_rank.insert(key);
    }

    fn start_delay(&mut self, key: JobKey) {
        self.placement.job_mut(key).last_granted = Some(self.turn.now.elapsed);
        if self.jobs[key].spec().delay().is_some() {
            self.apply_delay(key);
        }
    }

    /// Holds the job back until its delay has passed since its last grant.
    fn apply_delay(&mut self, key: JobKey) {
        let placed = self.placement.job_mut(key);
        let ends = placed.last_granted.zip(self.jobs[key].spec().delay());
        let ends = ends.map(|(last, delay)| last + delay).filter(|at| *at > self.turn.now.elapsed);
        placed.delayed = ends.is_some();
        match ends {
            Some(at) => self.turn.timers.set(Timer::Delay(key), at),
            None => self.turn.timers.clear(Timer::Delay(key)),
        }
    }

    /// A task that was waiting for one node in particular must now settle for another.
    fn offer_elsewhere(&mut self) {
        self.placement.to_offer.extend(self.placement.queue.heads());
    }

    fn rank(&mut self, key: JobKey) {
        let Placement { jobs, queue, to_fill, to_offer, .. } = &mut *self.placement;
        let placed = jobs.get_mut(&key).expect("only a job in memory is ranked");
        let was_ready = placed.entry.is_ready();
        queue.update(&self.jobs[key], placed);
        if !placed.entry.is_ready() {
            to_fill.append(&mut placed.reserved);
        } else if !was_ready {
            placed.ready_since = self.turn.now.elapsed;
            to_offer.insert(key);
        }
    }
}
