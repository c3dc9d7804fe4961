//! The first level as a plain state machine: time and events go in, effects come out.
//!
//! Nothing here reads a clock, a file or a socket, and every collection iterates in a fixed order,
//! so one sequence of events always gives the same effects. A turn is [`Core::advance`], any
//! events, [`Core::dispatch`] with the items that it asks for, and [`Core::take_effects`].

mod allowance;
mod attempts;
mod booking;
mod effects;
mod health;
mod invariants;
mod job;
mod lifecycle;
mod locality;
mod node;
mod obstacles;
mod placement;
mod pools;
mod presence;
mod queue;
mod records;
mod sessions;
mod take_back;
mod timers;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cluster_proto::{ids::JobKey, pb};
use rustc_hash::FxHashMap;

pub use self::{
    effects::{Effects, Ending, SessionId, Write},
    job::{Definition, ItemsWanted, Work},
    lifecycle::PAUSED_AT_START,
    records::{EndedRecord, JobRecord, LiveRecord, NodeRecord, Stop},
    sessions::Refusal,
    view::describe_job,
};
use self::{
    job::Job,
    locality::Locality,
    node::{Node, NodeId},
    pools::Pools,
    queue::Queue,
    timers::{Timer, Timers},
};

/// The time, on two clocks. Decisions use only `elapsed`, so a jump of the wall clock moves no lease.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub elapsed: Duration,
    pub unix_micros: i64,
}

pub struct Core {
    now: Now,
    agent_timeout: Duration,
    /// When this coordinator last began to listen, after a start or a stall. Silence before that
    /// is not held against anyone.
    listening_since: Duration,
    timers: Timers,

    /// Unfinished jobs, and for part of a turn a finished one that is being changed.
    jobs: FxHashMap<JobKey, Job>,
    queue: Queue,
    /// Jobs that changed since their place in the queue was worked out.
    unsettled: BTreeSet<JobKey>,
    /// Jobs whose record changed in this turn.
    unsaved: BTreeSet<JobKey>,
    wanting_items: BTreeSet<JobKey>,
    /// Jobs that idle nodes have not been offered yet.
    to_offer: BTreeSet<JobKey>,
    /// For each job, those that run after it.
    dependants: FxHashMap<JobKey, Vec<JobKey>>,
    attendants: FxHashMap<JobKey, u32>,
    /// Readers of live output, by job and task, where task 0 stands for all.
    followers: FxHashMap<(JobKey, u64), u32>,

    nodes: FxHashMap<NodeId, Node>,
    names: BTreeMap<String, NodeId>,
    sessions: FxHashMap<SessionId, NodeId>,
    next_node: u32,
    /// The sum of every node's queued tasks.
    queued: u32,
    pools: Pools,
    locality: Locality,
    /// Nodes whose demand has not been looked at yet.
    to_fill: BTreeSet<NodeId>,
    /// Nodes that tasks were taken back for, which therefore go first.
    to_fill_first: BTreeSet<NodeId>,
    with_orders: BTreeSet<NodeId>,

    totals: pb::Totals,
    effects: Effects,
}

impl Core {
    pub fn new(now: Now, agent_timeout: Duration) -> Self {
        Self {
            now,
            agent_timeout,
            listening_since: now.elapsed,
            timers: Timers::default(),
            jobs: FxHashMap::default(),
            queue: Queue::default(),
            unsettled: BTreeSet::new(),
            unsaved: BTreeSet::new(),
            wanting_items: BTreeSet::new(),
            to_offer: BTreeSet::new(),
            dependants: FxHashMap::default(),
            attendants: FxHashMap::default(),
            followers: FxHashMap::default(),
            nodes: FxHashMap::default(),
            names: BTreeMap::new(),
            sessions: FxHashMap::default(),
            next_node: 0,
            queued: 0,
            pools: Pools::default(),
            locality: Locality::default(),
            to_fill: BTreeSet::new(),
            to_fill_first: BTreeSet::new(),
            with_orders: BTreeSet::new(),
            totals: pb::Totals::default(),
            effects: Effects::default(),
        }
    }

    pub fn now(&self) -> Now {
        self.now
    }

    /// Starts a turn.
    pub fn advance(&mut self, now: Now) {
        if now.elapsed.saturating_sub(self.now.elapsed) > 2 * self.longest_sleep() {
            self.listening_since = now.elapsed;
        }
        self.now = now;
        while let Some(timer) = self.timers.pop_due(now.elapsed) {
            match timer {
                Timer::Silence(node) => self.on_silence_timer(node),
                Timer::Quarantine(node) => self.end_quarantine(node),
                Timer::Isolation(node) => self.end_isolation(node),
                Timer::Delay(job) => self.on_delay_over(job),
                Timer::MaxTime(job) => self.on_max_time(job),
                Timer::Absence(job) => self.on_absence_timer(job),
                Timer::Suspicion(job) => self.on_suspicion_timer(job),
            }
        }
    }

    /// When the next turn is due, even if nothing happens.
    pub fn next_turn(&self) -> Duration {
        if self.has_dispatching_left() {
            return self.now.elapsed;
        }
        let latest = self.now.elapsed + self.longest_sleep();
        self.timers.next_due().map_or(latest, |due| due.min(latest))
    }

    /// Changes to tasks and nodes so far, for a caller that is about to read the store.
    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.effects.writes)
    }

    /// Ends a turn. Nothing but the writes may be acted on before they are committed.
    pub fn take_effects(&mut self) -> Effects {
        self.settle();
        for key in std::mem::take(&mut self.unsaved) {
            if let Some(job) = self.jobs.get_mut(&key) {
                self.effects.writes.push(Write::Job(job.saved_record()));
                self.effects.changed.push(key);
            }
        }
        for id in std::mem::take(&mut self.with_orders) {
            self.send_orders(id);
        }
        std::mem::take(&mut self.effects)
    }

    /// Turns come at least this often, which is how a stall can be told from a quiet spell.
    fn longest_sleep(&self) -> Duration {
        (self.agent_timeout / 8).clamp(Duration::from_millis(10), Duration::from_secs(5))
    }

    /// A job that is about to change.
    fn job_mut(&mut self, key: JobKey) -> Option<&mut Job> {
        let job = self.jobs.get_mut(&key)?;
        self.unsettled.insert(key);
        self.unsaved.insert(key);
        Some(job)
    }

    /// The orders being gathered for a node, unless it is not connected. What it misses then is
    /// made good when it next says hello.
    fn orders(&mut self, id: NodeId) -> Option<&mut effects::Outbox> {
        let session = self.nodes.get_mut(&id)?.session_mut()?;
        self.with_orders.insert(id);
        Some(&mut session.outbox)
    }

    fn send_orders(&mut self, id: NodeId) {
        if let Some(session) = self.nodes.get_mut(&id).and_then(Node::session_mut) {
            let to = session.id;
            self.effects.orders.extend(session.outbox.drain().map(|orders| (to, orders)));
        }
    }
}
