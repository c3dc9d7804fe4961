//! Nodes grouped by what they offer, so that finding one for a job looks at each kind of machine
//! and not at each machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
};

use cluster_proto::{resources::Resources, spec::Spec};

use super::{Node, NodeId};
use crate::core::{NodeRecord, set_member};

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
            && spec.wire().agent_capabilities().all(|needed| self.capabilities.contains(needed))
            && (0..spec.stage_count())
                .all(|stage| self.capacity.covers(&spec.resources_for(stage, slots)))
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

impl Index<PoolId> for Pools {
    type Output = Pool;

    fn index(&self, id: PoolId) -> &Pool {
        &self.pools[&id]
    }
}

impl Pools {
    pub(super) fn join(&mut self, id: NodeId, node: &mut Node) {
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

    pub(super) fn leave(&mut self, id: NodeId, node: &mut Node) {
        let Some(pool_id) = node.pool.take() else { return };
        let pool = self.pools.get_mut(&pool_id).expect("a pool lasts while it has members");
        for set in [&mut pool.members, &mut pool.idle, &mut pool.queueing] {
            set.remove(&id);
        }
        if pool.members.is_empty() {
            self.by_profile.remove(&pool.profile);
            self.pools.remove(&pool_id);
        }
    }

    /// Files a node under what it now asks for.
    pub(super) fn update(&mut self, id: NodeId, node: &Node) {
        // A lost node is in none.
        let Some(pool) = node.pool.and_then(|pool| self.pools.get_mut(&pool)) else { return };
        let demand = node.demand();
        set_member(&mut pool.idle, id, demand.is_some_and(|demand| demand.idle_microslots() > 0));
        set_member(&mut pool.queueing, id, demand.is_some_and(|demand| demand.wants_queue()));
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
