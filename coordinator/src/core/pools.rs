//! Nodes grouped by what they offer, so that finding one for a job looks at each kind of machine
//! and not at each machine.

use std::collections::{BTreeMap, BTreeSet};

use cluster_proto::{resources::Resources, spec::Spec};

use super::{
    Core,
    node::{Node, NodeId},
    records::NodeRecord,
};

/// Like machines differ by a few megabytes of usable memory.
const MEMORY_STEP: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolId(u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    pub capacity: Resources,
    pub labels: BTreeSet<String>,
    pub capabilities: BTreeSet<String>,
}

impl Profile {
    pub fn of(record: &NodeRecord) -> Self {
        Self {
            capacity: record.capacity.clone().into(),
            labels: record.labels.iter().cloned().collect(),
            capabilities: record.capabilities.iter().cloned().collect(),
        }
    }

    pub fn can_run(&self, spec: &Spec) -> bool {
        let slots = self.capacity.whole_slots();
        spec.wire().required_labels.iter().all(|label| self.labels.contains(label))
            && spec.wire().capabilities.iter().all(|needed| self.capabilities.contains(needed))
            && (0..spec.stage_count()).all(|stage| self.capacity.covers(&spec.holds(stage, slots)))
    }
}

pub struct Pool {
    /// At least what each member offers.
    pub profile: Profile,
    pub members: BTreeSet<NodeId>,
    /// The members that have idle CPU, and those that would queue a task.
    pub idle: BTreeSet<NodeId>,
    pub queueing: BTreeSet<NodeId>,
}

#[derive(Default)]
pub struct Pools {
    pools: BTreeMap<PoolId, Pool>,
    by_profile: BTreeMap<Profile, PoolId>,
    created: u64,
}

impl Pools {
    pub fn join(&mut self, id: NodeId, node: &mut Node) {
        self.leave(id, node);
        let mut profile = node.profile.clone();
        let memory = &mut profile.capacity.memory_bytes;
        *memory = memory.checked_next_multiple_of(MEMORY_STEP).unwrap_or(u64::MAX);
        self.created += 1;
        let pool_id = *self.by_profile.entry(profile.clone()).or_insert(PoolId(self.created));
        let pool = self.pools.entry(pool_id).or_insert_with(|| Pool {
            profile,
            members: BTreeSet::new(),
            idle: BTreeSet::new(),
            queueing: BTreeSet::new(),
        });
        pool.members.insert(id);
        node.pool = Some(pool_id);
    }

    pub fn leave(&mut self, id: NodeId, node: &mut Node) {
        let Some(pool_id) = node.pool.take() else { return };
        let Some(pool) = self.pools.get_mut(&pool_id) else { return };
        for set in [&mut pool.members, &mut pool.idle, &mut pool.queueing] {
            set.remove(&id);
        }
        if pool.members.is_empty() {
            self.by_profile.remove(&pool.profile);
            self.pools.remove(&pool_id);
        }
    }

    /// Files a node under what it now asks for.
    pub fn update(&mut self, id: NodeId, node: &Node) {
        let Some(pool) = node.pool.and_then(|pool| self.pools.get_mut(&pool)) else { return };
        let room = node.room();
        set_member(&mut pool.idle, id, room.is_some_and(|room| room.idle.microslots > 0));
        set_member(&mut pool.queueing, id, room.is_some_and(|room| room.wants_queue()));
    }

    pub fn get(&self, id: PoolId) -> Option<&Pool> {
        self.pools.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.pools.values()
    }

    pub fn matching<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = (PoolId, &'a Pool)> {
        self.pools
            .iter()
            .filter(|(_, pool)| pool.profile.can_run(spec))
            .map(|(id, pool)| (*id, pool))
    }
}

impl Core {
    /// The nodes that are not lost and could run a job, found lazily.
    pub(super) fn capable_nodes<'a>(
        &'a self,
        spec: &'a Spec,
    ) -> impl Iterator<Item = (NodeId, &'a Node)> {
        let named = &spec.wire().nodes;
        let pooled = self.pools.matching(spec).filter(|_| named.is_empty());
        let by_name = named.iter().filter_map(|name| self.names.get(name));
        by_name
            .chain(pooled.flat_map(|(_, pool)| &pool.members))
            .filter_map(|id| Some((*id, self.nodes.get(id)?)))
            .filter(|(_, node)| node.pool.is_some() && node.can_run(spec))
    }
}

pub fn set_member<T: Ord>(set: &mut BTreeSet<T>, value: T, member: bool) {
    if member {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}
