//! One node: what it offers, and whether it takes work.

use std::time::Duration;

use cluster_proto::{
    ids::JobKey,
    pb::{self, NodeState},
    spec::{self, Spec},
};

use super::{
    pools::{PoolId, Profile},
    session::{Demand, Session},
};
use crate::core::NodeRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

pub struct Node {
    pub(super) record: NodeRecord,
    pub(super) profile: Profile,
    /// `None` while it is lost.
    pub(super) pool: Option<PoolId>,
    pub(super) session: Option<Session>,
    /// The greatest `Hello.connection` of the present agent process.
    pub(super) connection: u64,
    pub(super) last_heard: Duration,
    pub(super) quarantine: Option<Quarantine>,
    /// Quarantines since it last proved itself. Each makes the next one longer.
    pub(super) strikes: u32,
    pub(super) load: Option<pb::HostLoad>,
    pub(super) succeeded: u64,
    pub(super) failed: u64,
}

pub(super) struct Quarantine {
    pub job: JobKey,
    pub reason: String,
}

impl Node {
    pub(super) fn new(record: NodeRecord, now: Duration) -> Self {
        Self {
            profile: Profile::of(&record),
            record,
            pool: None,
            session: None,
            connection: 0,
            last_heard: now,
            quarantine: None,
            strikes: 0,
            load: None,
            succeeded: 0,
            failed: 0,
        }
    }

    pub fn record(&self) -> &NodeRecord {
        &self.record
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn slots(&self) -> u32 {
        self.profile.capacity.whole_slots()
    }

    pub fn idle_slots(&self) -> u32 {
        self.session.as_ref().map_or(0, |session| session.demand.idle.whole_slots())
    }

    pub fn free_disk_bytes(&self) -> Option<u64> {
        self.load.filter(|_| self.is_connected()).map(|load| load.disk_free_bytes)
    }

    pub fn can_run(&self, spec: &Spec) -> bool {
        let named = &spec.wire().nodes;
        self.profile.can_run(spec) && (named.is_empty() || named.contains(&self.record.name))
    }

    /// Whether its agent takes a job's new definition while it has tasks of the old one.
    pub fn takes_changes(&self) -> bool {
        self.profile.capabilities.contains(spec::CHANGE)
    }

    pub fn is_lost(&self) -> bool {
        self.record.lost.is_some()
    }

    pub fn is_connected(&self) -> bool {
        self.session.is_some()
    }

    pub fn is_quarantined(&self) -> bool {
        self.quarantine.is_some()
    }

    pub fn takes_work(&self) -> bool {
        self.is_connected() && !self.record.drained && !self.is_quarantined()
    }

    /// Whether it takes work, and has not said that it is short of something.
    pub fn is_healthy(&self) -> bool {
        self.takes_work() && self.session.as_ref().is_some_and(|open| open.withheld.is_empty())
    }

    /// What may be granted to it now.
    pub fn demand(&self) -> Option<&Demand> {
        let session = self.session.as_ref().filter(|_| self.takes_work())?;
        (!session.is_congested()).then_some(&session.demand)
    }

    pub fn state(&self) -> NodeState {
        match self {
            _ if self.is_lost() => NodeState::Lost,
            _ if self.record.drained => NodeState::Draining,
            _ if self.is_quarantined() => NodeState::Quarantined,
            _ => NodeState::Ready,
        }
    }

    /// For people: why it is not simply ready.
    pub fn reason(&self) -> &str {
        match (&self.record.lost, &self.quarantine, &self.session) {
            (Some(reason), ..) => reason,
            (_, Some(quarantine), _) => &quarantine.reason,
            (.., Some(session)) => &session.withheld,
            (.., None) => "waiting for it to reconnect",
        }
    }

    /// Without its counts of tasks.
    pub fn describe(&self, now: Duration) -> pb::Node {
        pb::Node {
            name: self.record.name.clone(),
            state: self.state().into(),
            reason: self.reason().to_owned(),
            connected: self.is_connected(),
            slots: self.slots(),
            idle_slots: self.idle_slots(),
            capacity: Some(self.record.capacity.clone()),
            labels: self.record.labels.clone(),
            capabilities: self.record.capabilities.clone(),
            version: self.record.version.clone(),
            load: self.load.filter(|_| self.is_connected()),
            silent_micros: (now - self.last_heard).as_micros() as u64,
            succeeded: self.succeeded,
            failed: self.failed,
            ..pb::Node::default()
        }
    }
}
