//! Who is there to do the work: every known node, its connection and what it asks for. Nothing
//! here knows which tasks a node has.

mod membership;
mod node;
mod outbox;
mod pools;
mod scalers;
mod session;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Bound, Index},
    time::Duration,
};

use cluster_proto::{
    ids::{JobKey, TaskId},
    pb,
    spec::Spec,
};
use rustc_hash::FxHashMap;

pub use self::{
    membership::{Refusal, Silence},
    node::{Node, NodeId},
    pools::{Pools, Profile},
    scalers::Shape,
    session::{GrantKind, Session},
};
use self::{node::Quarantine, outbox::Outbox, scalers::Scalers};
use super::{SessionId, Turn, Write, timers::Timer};

const FIRST_QUARANTINE: Duration = Duration::from_secs(30);
const LONGEST_QUARANTINE: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct Nodes {
    by_id: FxHashMap<NodeId, Node>,
    by_name: BTreeMap<String, NodeId>,
    by_session: FxHashMap<SessionId, NodeId>,
    added: u32,
    pools: Pools,
    with_orders: BTreeSet<NodeId>,
    pub scalers: Scalers,
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.by_id[&id]
    }
}

impl Nodes {
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.by_id.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn of_session(&self, session: SessionId) -> Option<NodeId> {
        self.by_session.get(&session).copied()
    }

    pub fn connected_count(&self) -> usize {
        self.by_session.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.by_id.values()
    }

    /// In the order of their names.
    pub fn after(&self, name: &str) -> impl Iterator<Item = NodeId> {
        self.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(_, id)| *id)
    }

    pub fn pools(&self) -> &Pools {
        &self.pools
    }

    /// The nodes that are not lost and could run a job, found lazily.
    pub fn capable<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = (NodeId, &'a Node)> {
        let named = &spec.wire().nodes;
        let pooled = self.pools.matching(spec).filter(|_| named.is_empty());
        let by_name = named.iter().filter_map(|name| self.named(name));
        by_name
            .chain(pooled.flat_map(|(_, pool)| pool.members.iter().copied()))
            .map(|id| (id, &self[id]))
            .filter(|(_, node)| !node.is_lost() && node.can_run(spec))
    }

    /// Files a node in its pool under what it now asks for.
    pub fn update_pool(&mut self, id: NodeId) {
        self.pools.update(id, &self.by_id[&id]);
    }

    /// A node's connection, to give it orders. What a node misses while it has none is made good
    /// when it next says hello.
    pub fn session(&mut self, id: NodeId) -> Option<&mut Session> {
        let session = node_mut(&mut self.by_id, id).session.as_mut()?;
        self.with_orders.insert(id);
        Some(session)
    }

    pub fn orders(&mut self, id: NodeId) -> Option<&mut Outbox> {
        self.session(id).map(|session| &mut session.outbox)
    }

    /// Acknowledges a report's results and its ping.
    pub fn answer(&mut self, id: NodeId, finished: &[pb::Finished], ping: u64) {
        let orders = self.orders(id).expect("a report came on its session");
        if !finished.is_empty() {
            orders.verdicts().acknowledged.extend(finished.iter().filter_map(|done| done.attempt));
        }
        if ping != 0 {
            orders.current().pong = ping;
        }
    }

    /// Returns the tasks meant for idle slots that the agent has now seen.
    pub fn hear(
        &mut self,
        id: NodeId,
        demand: pb::Demand,
        load: Option<pb::HostLoad>,
        turn: &Turn,
    ) -> Vec<TaskId> {
        let node = node_mut(&mut self.by_id, id);
        node.last_heard = turn.now.elapsed;
        node.load = load.or(node.load);
        node.session.as_mut().expect("a report came on its session").set_demand(demand)
    }

    /// Has every node delete what it keeps for a job.
    pub fn announce_removal(&mut self, job: JobKey) {
        for (id, node) in &mut self.by_id {
            if let Some(session) = &mut node.session {
                session.outbox.current().removed_jobs.push(job.0);
                self.with_orders.insert(*id);
            }
        }
    }

    pub fn send_all_orders(&mut self, turn: &mut Turn) {
        for id in std::mem::take(&mut self.with_orders) {
            if let Some(session) = self.by_id.get_mut(&id).and_then(|node| node.session.as_mut()) {
                session.send_orders(turn);
            }
        }
    }

    pub fn set_drained(&mut self, id: NodeId, drained: bool, turn: &mut Turn) {
        let record = &mut node_mut(&mut self.by_id, id).record;
        record.drained = drained;
        turn.effects.writes.push(Write::Node(record.clone().into()));
    }

    /// `ends_streak` says that the node had been failing, and has now proved itself.
    pub fn count_success(&mut self, id: NodeId, ends_streak: bool) {
        let node = node_mut(&mut self.by_id, id);
        node.succeeded += 1;
        if ends_streak {
            node.strikes = 0;
        }
    }

    pub fn count_failure(&mut self, id: NodeId) {
        node_mut(&mut self.by_id, id).failed += 1;
    }

    pub fn quarantine(&mut self, id: NodeId, job: JobKey, reason: String, turn: &mut Turn) {
        let node = node_mut(&mut self.by_id, id);
        turn.effects.log.push(format!("node {} is quarantined: {reason}", node.name()));
        node.quarantine = Some(Quarantine { job, reason });
        let length = FIRST_QUARANTINE.saturating_mul(2_u32.saturating_pow(node.strikes));
        node.strikes += 1;
        turn.set_timer(Timer::Quarantine(id), length.min(LONGEST_QUARANTINE));
    }

    /// Returns the job that the node was quarantined for, if it was.
    pub fn end_quarantine(&mut self, id: NodeId, turn: &mut Turn) -> Option<JobKey> {
        let node = self.by_id.get_mut(&id)?;
        let quarantine = node.quarantine.take()?;
        turn.timers.clear(Timer::Quarantine(id));
        turn.effects.log.push(format!("node {} is out of quarantine", node.name()));
        Some(quarantine.job)
    }

    pub fn check_invariants(&self) {
        for (id, node) in &self.by_id {
            assert_eq!(self.named(node.name()), Some(*id));
            assert_eq!(node.pool.is_none(), node.is_lost(), "only a lost node has no pool");
            assert!(!node.is_lost() || node.session.is_none());
        }
        for (session, id) in &self.by_session {
            assert_eq!(self[*id].session.as_ref().map(|open| open.id), Some(*session));
        }
    }
}

fn node_mut(by_id: &mut FxHashMap<NodeId, Node>, id: NodeId) -> &mut Node {
    by_id.get_mut(&id).expect("only a known node is changed")
}
