//! One connection from an agent: what it asks for, less the grants that are on their way to it.

use std::{collections::VecDeque, time::Duration};

use cluster_proto::{
    ids::{AttemptId, JobKey, TaskId},
    limits, pb,
    resources::Resources,
    spec::Spec,
};
use rustc_hash::FxHashSet;

use super::outbox::Outbox;
use crate::core::{SessionId, Turn};

/// Grants pause while an agent has this much of them left to read.
const IN_FLIGHT_BYTES: usize = 8 * limits::BATCH_BYTES;

pub struct Session {
    pub(super) id: SessionId,
    pub(super) outbox: Outbox,
    pub(super) demand: Demand,
    pub(super) withheld: String,
    /// Another process has asked for the node's name.
    pub(super) challenge: Option<Challenge>,
    /// The jobs whose definition has been sent on this connection.
    defined: FxHashSet<JobKey>,
    grants_sent: u64,
    in_flight: VecDeque<GrantInFlight>,
    in_flight_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Challenge {
    pub since: Duration,
    pub answered: bool,
}

/// What a node has asked for and not been granted.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub idle: Resources,
    /// A priority for which the node keeps room, and what a higher one finds idle.
    reserved: Option<(i32, Resources)>,
    pub backlog: u32,
    pub prefetch: u32,
    /// Until the node stops its tasks, if it is to leave.
    time_left: Option<Duration>,
}

/// The part of a node's demand that a grant answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantKind {
    Idle,
    Backlog,
    Prefetch,
}

/// A grant that the agent's last report did not yet account for.
#[derive(Debug)]
struct GrantInFlight {
    task: TaskId,
    kind: GrantKind,
    need: Resources,
    bytes: usize,
}

impl Demand {
    pub fn idle_for(&self, priority: i32) -> &Resources {
        let outranked = self.reserved.as_ref().filter(|(kept_for, _)| priority > *kept_for);
        outranked.map_or(&self.idle, |(_, idle)| idle)
    }

    /// The most CPU that any job would find idle.
    pub fn idle_microslots(&self) -> u64 {
        self.idle_for(i32::MAX).microslots
    }

    /// Whether the node would leave before a task of this job had used its time limit.
    pub fn is_outlasted_by(&self, spec: &Spec) -> bool {
        self.time_left.is_some_and(|left| spec.outlasts(left))
    }

    pub fn wants_queue(&self) -> bool {
        self.backlog > 0 || self.prefetch > 0
    }

    fn spend(&mut self, grant: &GrantInFlight) {
        // A task that was meant to queue still takes a slot that fell idle while it travelled.
        self.idle.take(&grant.need);
        self.reserved.iter_mut().for_each(|(_, idle)| idle.take(&grant.need));
        match grant.kind {
            GrantKind::Idle => {}
            GrantKind::Backlog => self.backlog = self.backlog.saturating_sub(1),
            GrantKind::Prefetch => self.prefetch = self.prefetch.saturating_sub(1),
        }
    }
}

impl Session {
    pub(super) fn new(id: SessionId) -> Self {
        Self {
            id,
            outbox: Outbox::default(),
            demand: Demand::default(),
            withheld: String::new(),
            challenge: None,
            defined: FxHashSet::default(),
            grants_sent: 0,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
        }
    }

    /// Sends a grant, after its job's definition if the agent lacks that.
    pub fn grant(
        &mut self,
        grant: pb::Grant,
        kind: GrantKind,
        need: Resources,
        definition: impl FnOnce() -> pb::JobDefinition,
    ) {
        let task = AttemptId::from(grant.attempt.unwrap_or_default()).task_id();
        let bytes = self.outbox.grant(self.defined.insert(task.job).then(definition), grant);
        let grant = GrantInFlight { task, kind, need, bytes };
        self.demand.spend(&grant);
        self.grants_sent += 1;
        self.in_flight_bytes += bytes;
        self.in_flight.push_back(grant);
    }

    /// Sends a job's definition now, unless the agent has it.
    pub fn define_job(&mut self, job: JobKey, definition: impl FnOnce() -> pb::JobDefinition) {
        if self.defined.insert(job) {
            self.outbox.define(definition());
        }
    }

    pub fn forget_job(&mut self, job: JobKey) {
        self.defined.remove(&job);
        self.outbox.forget(job);
    }

    pub(super) fn is_congested(&self) -> bool {
        self.in_flight_bytes >= IN_FLIGHT_BYTES
    }

    /// Takes a new demand. Returns the tasks meant for idle slots that the agent has now seen.
    pub(super) fn set_demand(&mut self, demand: pb::Demand) -> Vec<TaskId> {
        if let Some(challenge) = &mut self.challenge {
            challenge.answered = true;
        }
        let unseen = self.grants_sent.saturating_sub(demand.grants_seen) as usize;
        let mut seen = Vec::new();
        for grant in self.in_flight.drain(..self.in_flight.len().saturating_sub(unseen)) {
            self.in_flight_bytes -= grant.bytes;
            if grant.kind == GrantKind::Idle {
                seen.push(grant.task);
            }
        }
        self.withheld = demand.withheld;
        self.demand = Demand {
            idle: demand.idle.unwrap_or_default().into(),
            reserved: demand
                .reserved
                .map(|room| (room.priority, room.idle.unwrap_or_default().into())),
            backlog: demand.backlog.min(limits::BACKLOG),
            prefetch: demand.prefetch.min(limits::BACKLOG),
            time_left: demand.seconds_left.map(Duration::from_secs),
        };
        self.in_flight.iter().for_each(|grant| self.demand.spend(grant));
        seen
    }

    pub(super) fn send_orders(&mut self, turn: &mut Turn) {
        turn.effects.orders.extend(self.outbox.drain().map(|orders| (self.id, orders)));
    }
}
