//! One node: what it has, what it holds, and what it asks for.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use cluster_proto::{ids::JobKey, limits, pb, resources::Resources, spec::Spec};
use rustc_hash::FxHashMap;

use super::{
    effects::{Outbox, SessionId},
    health::{Quarantine, Streak},
    pools::{PoolId, Profile},
    records::NodeRecord,
};

/// Grants pause while an agent has this much of them left to read.
const UNSEEN_BYTES: usize = 8 * limits::BATCH_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

pub struct Node {
    pub record: NodeRecord,
    pub profile: Profile,
    /// `None` while it is lost.
    pub pool: Option<PoolId>,
    pub session: Option<Session>,
    /// The greatest `Hello.connection` of the present agent process.
    pub connection: u64,
    pub last_heard: Duration,
    pub held: FxHashMap<JobKey, Holding>,
    /// Tasks in `Phase::Waiting`, of all jobs.
    pub queued: u32,
    /// The last wide job to have room kept for it here.
    pub keeper: Option<JobKey>,
    /// Tasks that have been asked back from others for this node.
    pub awaited: u32,
    pub quarantine: Option<Quarantine>,
    /// Quarantines since it last proved itself. Each makes the next one longer.
    pub strikes: u32,
    pub load: Option<pb::HostLoad>,
    pub succeeded: u64,
    pub failed: u64,
}

/// What one node has of one job.
#[derive(Debug, Default)]
pub struct Holding {
    pub tasks: BTreeSet<u64>,
    /// Those in `Phase::Waiting`.
    pub waiting: BTreeSet<u64>,
    pub started: u32,
    /// The job's definition has been sent on the present connection.
    pub defined: bool,
    pub streak: Streak,
}

impl Holding {
    pub fn count(&self) -> u32 {
        self.tasks.len() as u32
    }
}

pub struct Session {
    pub id: SessionId,
    pub outbox: Outbox,
    pub room: Room,
    pub withheld: String,
    /// Another process has asked for the node's name.
    pub challenge: Option<Challenge>,
    grants_sent: u64,
    unseen: VecDeque<Unseen>,
    unseen_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Challenge {
    pub since: Duration,
    pub answered: bool,
}

/// What a node has asked for and not been granted.
#[derive(Clone, Debug, Default)]
pub struct Room {
    pub idle: Resources,
    pub backlog: u32,
    pub prefetch: u32,
}

/// The part of a node's demand that a grant answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credit {
    Idle,
    Backlog,
    Prefetch,
}

/// A grant that the agent's last report did not yet account for.
#[derive(Debug)]
pub struct Unseen {
    pub job: JobKey,
    pub task: u64,
    pub credit: Credit,
    pub need: Resources,
    pub bytes: usize,
}

impl Room {
    fn spend(&mut self, grant: &Unseen) {
        // A task that was meant to queue still takes a slot that fell idle while it travelled.
        self.idle.take(&grant.need);
        match grant.credit {
            Credit::Idle => {}
            Credit::Backlog => self.backlog = self.backlog.saturating_sub(1),
            Credit::Prefetch => self.prefetch = self.prefetch.saturating_sub(1),
        }
    }

    pub fn wants_queue(&self) -> bool {
        self.backlog > 0 || self.prefetch > 0
    }
}

impl Session {
    pub fn new(id: SessionId) -> Self {
        Self {
            id,
            outbox: Outbox::default(),
            room: Room::default(),
            withheld: String::new(),
            challenge: None,
            grants_sent: 0,
            unseen: VecDeque::new(),
            unseen_bytes: 0,
        }
    }

    pub fn is_congested(&self) -> bool {
        self.unseen_bytes >= UNSEEN_BYTES
    }

    pub fn record_grant(&mut self, grant: Unseen) {
        self.room.spend(&grant);
        self.grants_sent += 1;
        self.unseen_bytes += grant.bytes;
        self.unseen.push_back(grant);
    }

    /// Takes a new demand. Returns the tasks meant for idle slots that the agent has now seen.
    pub fn set_demand(&mut self, demand: pb::Demand) -> Vec<(JobKey, u64)> {
        let still_unseen = self.grants_sent.saturating_sub(demand.grants_seen) as usize;
        let mut seen = Vec::new();
        for grant in self.unseen.drain(..self.unseen.len().saturating_sub(still_unseen)) {
            self.unseen_bytes -= grant.bytes;
            if grant.credit == Credit::Idle {
                seen.push((grant.job, grant.task));
            }
        }
        self.withheld = demand.withheld;
        self.room = Room {
            idle: demand.idle.unwrap_or_default().into(),
            backlog: demand.backlog.min(limits::BACKLOG),
            prefetch: demand.prefetch.min(limits::BACKLOG),
        };
        self.unseen.iter().for_each(|grant| self.room.spend(grant));
        seen
    }
}

impl Node {
    pub fn new(record: NodeRecord, now: Duration) -> Self {
        Self {
            profile: Profile::of(&record),
            record,
            pool: None,
            session: None,
            connection: 0,
            last_heard: now,
            held: FxHashMap::default(),
            queued: 0,
            keeper: None,
            awaited: 0,
            quarantine: None,
            strikes: 0,
            load: None,
            succeeded: 0,
            failed: 0,
        }
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        self.session.as_mut()
    }

    pub fn slots(&self) -> u32 {
        self.profile.capacity.whole_slots()
    }

    pub fn can_run(&self, spec: &Spec) -> bool {
        let named = &spec.wire().nodes;
        self.profile.can_run(spec) && (named.is_empty() || named.contains(&self.record.name))
    }

    pub fn takes_work(&self) -> bool {
        self.session.is_some() && !self.record.drained && self.quarantine.is_none()
    }

    /// What may be granted to it now.
    pub fn room(&self) -> Option<&Room> {
        let session = self.session.as_ref().filter(|_| self.takes_work())?;
        (!session.is_congested()).then_some(&session.room)
    }

    pub fn held_of(&self, job: JobKey) -> u32 {
        self.held.get(&job).map_or(0, Holding::count)
    }
}
