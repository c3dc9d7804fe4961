//! Matches nodes that ask for work with jobs that have some.
//!
//! Only what changed is looked at: a node whose demand is new asks the queue for the best job, and
//! a job that has newly become ready is offered to the idle nodes of the pools that suit it.

use std::{collections::BTreeSet, ops::Bound};

use cluster_proto::{
    ids::{JobKey, TaskId},
    pb::{self, Cause},
    resources::{Resources, SLOT},
};

use super::{
    Phase, Placer,
    choice::LOOKAHEAD,
    queue::{PassedOver, QueuePosition},
};
use crate::core::{
    jobs::NextTask,
    nodes::{GrantKind, NodeId},
};

/// Idle slots everywhere are filled before any node gets a task to queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    Slots,
    Queues,
}

/// Room that jobs ahead in the queue cannot use yet, and keep from those behind.
#[derive(Default)]
struct ReservedRoom {
    amount: Resources,
    /// Each such job, and what it is short of.
    claims: Vec<(QueuePosition, Resources)>,
}

impl ReservedRoom {
    fn claim(
        &mut self,
        job: QueuePosition,
        mut need: Resources,
        idle: &Resources,
        keeps_room: bool,
    ) {
        let mut short = need.clone();
        short.take(idle);
        // A job that waits for a GPU or memory gains nothing from CPUs that fall idle meanwhile.
        if short.memory_bytes > 0 || !short.named().is_empty() {
            (short.microslots, need.microslots) = (0, 0);
        }
        if keeps_room {
            self.amount.add(&need);
        }
        self.claims.push((job, short));
    }

    /// Whether queueing a task would give it room that is due to another job.
    fn is_overtaken_by(&self, job: &QueuePosition, need: &Resources) -> bool {
        self.claims.iter().any(|(ahead, short)| ahead.outranks(job) && short.overlaps(need))
    }
}

impl Placer<'_> {
    pub fn dispatch(&mut self) {
        let offered = std::mem::take(&mut self.placement.to_offer);
        let mut nodes = Vec::from_iter(std::mem::take(&mut self.placement.to_fill_first));
        let mut reported = std::mem::take(&mut self.placement.to_fill);
        reported.retain(|id| self.nodes.get(*id).is_some());
        reported.iter().for_each(|id| self.nodes.update_pool(*id));
        nodes.iter().for_each(|id| self.fill(*id, Pass::Slots, u32::MAX));
        offered.iter().for_each(|key| self.offer(*key, Pass::Slots));
        reported.iter().for_each(|id| self.fill(*id, Pass::Slots, u32::MAX));
        nodes.extend(reported);
        if self.placement.to_fill.is_empty() && self.placement.to_offer.is_empty() {
            nodes.iter().for_each(|id| self.fill(*id, Pass::Queues, u32::MAX));
            offered.iter().for_each(|key| self.offer(*key, Pass::Queues));
        } else {
            self.placement.to_fill.extend(nodes);
            self.placement.to_offer.extend(offered);
        }
    }

    /// Grants each task of a broadcast to the node that its item names, however busy that is.
    pub fn broadcast(&mut self, key: JobKey) {
        while let Some(work) = self.jobs[key].window().front() {
            let takes_it = |id: &NodeId| {
                self.nodes[*id].is_connected() && self.nodes[*id].can_run(self.jobs[key].spec())
            };
            if let Some(id) = self.nodes.named(&work.item.node).filter(takes_it) {
                self.grant(key, id, NextTask::InWindow(0), GrantKind::Idle);
            } else {
                let detail = format!("{} is not connected", work.item.node);
                self.jobs
                    .change(key)
                    .end_next(pb::Outcome::new(Cause::NodeLost, detail), self.turn);
            }
        }
    }

    /// Spreads a job over the nodes that have room, for as long as it has tasks to give.
    fn offer(&mut self, key: JobKey, pass: Pass) {
        if pass == Pass::Slots {
            let job = &self.jobs[key];
            let named = job.spec().wire().nodes.iter().filter_map(|name| self.nodes.named(name));
            let upcoming = job.window().iter().take(LOOKAHEAD);
            let homes = upcoming.filter_map(|work| self.placement.home(work));
            let (named, homes) = (named.collect::<BTreeSet<_>>(), homes.collect::<Vec<_>>());
            homes.into_iter().for_each(|id| self.fill(id, pass, 1));
            named.into_iter().for_each(|id| self.fill(id, pass, u32::MAX));
            if self.jobs[key].live().is_empty() {
                self.clear_queues_for(key);
            }
        }
        let job = &self.jobs[key];
        if !job.spec().wire().nodes.is_empty() {
            return;
        }
        let pools = self.nodes.pools().matching(job.spec());
        let (pools, takers): (Vec<_>, Vec<_>) =
            pools.map(|(id, pool)| (id, pool.idle.len() as u64)).unzip();
        let even_share = job.available().div_ceil(takers.iter().sum::<u64>().max(1));
        let even_share = u32::try_from(even_share).unwrap_or(u32::MAX).max(1);
        let quotas: &[u32] =
            if pass == Pass::Slots { &[even_share, u32::MAX] } else { &[u32::MAX] };
        for (quota, pool) in
            quotas.iter().flat_map(|quota| pools.iter().map(move |pool| (*quota, *pool)))
        {
            let mut after = Bound::Unbounded;
            while self.has_tasks_to_offer(key, pass)
                && let pool = &self.nodes.pools()[pool]
                && let takers = if pass == Pass::Slots { &pool.idle } else { &pool.queueing }
                && let Some(&id) = takers.range((after, Bound::Unbounded)).next()
            {
                after = Bound::Excluded(id);
                self.fill(id, pass, quota);
            }
        }
    }

    fn has_tasks_to_offer(&mut self, key: JobKey, pass: Pass) -> bool {
        let (job, placed) = (&self.jobs[key], &self.placement.jobs[&key]);
        let is_ready = placed.entry.is_ready();
        if is_ready && job.wants_items() {
            self.placement.to_offer.insert(key);
            return false;
        }
        match pass {
            Pass::Slots => is_ready || (job.is_active() && !placed.queued_on.is_empty()),
            Pass::Queues => is_ready && job.spec().allows_backlog(),
        }
    }

    /// Grants a node up to `quota` tasks, from the best jobs that it can run. The node may have been
    /// forgotten since it asked.
    fn fill(&mut self, id: NodeId, pass: Pass, mut quota: u32) {
        let mut passed = PassedOver::default();
        let mut reserved = ReservedRoom::default();
        while quota > 0
            && let Some(node) = self.nodes.get(id)
            && let Some(demand) = node.demand()
            && (demand.idle_microslots() > reserved.amount.microslots
                || (pass == Pass::Queues && demand.wants_queue()))
        {
            let best =
                self.placement.queue.best(&mut passed, |key| node.can_run(self.jobs[key].spec()));
            let emptied_for = self.emptied_for(id).filter(|wide| !passed.contains(wide.job()));
            let Some(position) = best.into_iter().chain(emptied_for).min() else {
                self.take_back_for(id, &reserved.amount);
                break;
            };
            let key = position.job();
            let job = &self.jobs[key];
            if job.wants_items() {
                self.placement.to_fill.insert(id);
                break;
            }
            if self.placement.next_task(job, id, self.nodes).is_err() {
                passed.add(position);
                continue;
            }
            let need = job.spec().resources_for(0, node.slots());
            let mut idle = demand.idle_for(job.spec().wire().priority).clone();
            idle.take(&reserved.amount);
            let below_limits = self.is_below_limits(job, id);
            let granted;
            if below_limits && idle.covers(&need) {
                granted = self.grant_run(key, id, GrantKind::Idle, 1);
            } else if pass == Pass::Queues
                && !reserved.is_overtaken_by(&position, &need)
                && let Some((kind, count)) =
                    self.queue_room(job, id, demand.backlog, demand.prefetch)
            {
                granted = self.grant_run(key, id, kind, count.min(quota));
            } else if idle.covers(&need) {
                granted = 0;
            } else {
                // When its own tasks end here, they leave the room that its next one needs.
                let keeps_room = self.placement.nodes[&id].count_of(key) == 0;
                if below_limits && self.reserve(key, id, keeps_room && need.microslots > SLOT) {
                    reserved.claim(position, need, &idle, keeps_room);
                }
                passed.add_for_lack_of_room(position);
                continue;
            }
            quota -= granted;
            if granted == 0 {
                passed.add(position);
            }
        }
        if self.nodes.get(id).is_some() {
            self.nodes.update_pool(id);
        }
    }

    /// Lets a job that does not fit keep room on a node, so that smaller tasks cannot starve it.
    ///
    /// It gets a node for each pending task. In case those are busy with long tasks, it gets as
    /// many again after a second, and then each minute.
    fn reserve(&mut self, key: JobKey, id: NodeId, is_wide: bool) -> bool {
        let placed = self.placement.job_mut(key);
        let waited = (self.turn.now.elapsed - placed.ready_since).as_secs();
        let nodes_per_task = 1 + waited.min(1) + waited / 60;
        if (placed.reserved.len() as u64)
            < self.jobs[key].available().saturating_mul(nodes_per_task)
        {
            placed.reserved.insert(id);
        }
        let is_reserved = placed.reserved.contains(&id);
        if is_reserved && is_wide && self.emptied_for(id).is_none() {
            self.placement.node_mut(id).emptied_for = Some(key);
        }
        is_reserved
    }

    /// A job that a node is being emptied for stays first among its priority, or the jobs that
    /// gave up their slots would, for that very reason, outrank it and take them back.
    fn emptied_for(&self, id: NodeId) -> Option<QueuePosition> {
        let key = self.placement.reserved_for(id)?;
        let placed = &self.placement.jobs[&key];
        placed.entry.foremost_position().filter(|_| self.nodes[id].can_run(self.jobs[key].spec()))
    }

    /// Grants up to `count` tasks of one job, and returns how many.
    fn grant_run(&mut self, key: JobKey, id: NodeId, kind: GrantKind, count: u32) -> u32 {
        let mut granted = 0;
        while granted < count
            && self.nodes[id].demand().is_some()
            && let Ok(next) = self.placement.next_task(&self.jobs[key], id, self.nodes)
            && let Some(next) = self.mind_kept_inputs(key, id, next, kind)
        {
            self.grant(key, id, next, kind);
            granted += 1;
        }
        if granted == 0 {
            return 0;
        }
        self.start_delay(key);
        self.placement.node_mut(id).emptied_for.take_if(|wide| *wide == key);
        let served = self.placement.queue.tick();
        let placed = self.placement.job_mut(key);
        placed.ready_since = self.turn.now.elapsed;
        placed.reserved.remove(&id);
        placed.entry.mark_served(served);
        self.update_queue();
        granted
    }

    fn grant(&mut self, key: JobKey, id: NodeId, next: NextTask, kind: GrantKind) {
        let number = self.jobs.change(key).begin_attempt(next, self.nodes[id].name(), self.turn);
        let task = TaskId { job: key, number };
        self.book(task, id, if kind == GrantKind::Idle { Phase::Starting } else { Phase::Queued });
        let (job, live) = (&self.jobs[key], &self.jobs[task]);
        self.placement.locality.note(&live.work, id);
        let grant = pb::Grant {
            attempt: Some(task.attempt(live.record.attempt).into()),
            item: Some(live.work.item.clone()),
            inputs: live.work.files().to_vec(),
        };
        let need = job.spec().resources_for(0, self.nodes[id].slots());
        let session = self.nodes.session(id).expect("only a connected node is granted a task");
        session.grant(grant, kind, need, || job.definition());
        if live.may_be_poisonous() {
            self.isolate(task, id);
        }
        if self.jobs.is_followed(task) {
            self.order_live_output(key, Some(number));
        }
    }
}
