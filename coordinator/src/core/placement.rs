//! Matches nodes that ask for work with jobs that have some.
//!
//! Only what changed is looked at: a node whose demand is new asks the queue for the best job, and
//! a job that has newly become ready is offered to the idle nodes of the pools that suit it.

use std::{collections::BTreeSet, ops::Bound};

use cluster_proto::{
    ids::{AttemptId, JobKey},
    pb::{self, Cause},
    resources::{Resources, SLOT},
};

use super::{
    Core, LiveRecord, Work, Write,
    allowance::{is_below_limits, queue_room},
    attempts::MOST_FAULTS,
    job::{Job, LiveTask, Phase},
    node::{Credit, Node, NodeId, Unseen},
    queue::Standing,
    timers::Timer,
};

/// How far into a job's pending tasks to look for one that suits a node better than the first.
const LOOKAHEAD: usize = 64;
/// With more tasks than this waiting for a different node, the same one will do.
const MOST_AVOIDING: usize = 1_024;

/// Idle slots everywhere are filled before any node gets a task to queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    Slots,
    Queues,
}

/// Room that jobs ahead in the queue cannot use yet, and keep from those behind.
#[derive(Default)]
struct Kept {
    amount: Resources,
    /// Each such job, and what it is short of.
    claims: Vec<(Standing, Resources)>,
}

impl Kept {
    fn claim(
        &mut self,
        standing: Standing,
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
        self.claims.push((standing, short));
    }

    /// Whether queueing a task would give it room that is due to another job.
    fn is_overtaken_by(&self, standing: &Standing, need: &Resources) -> bool {
        self.claims.iter().any(|(ahead, short)| ahead.outranks(standing) && short.overlaps(need))
    }
}

/// Where the next task comes from.
#[derive(Clone, Copy)]
enum Source {
    Requeued(u64),
    Window(usize),
}

impl Core {
    /// Grants what can be granted. It stops early when a job's window runs out, so that a job
    /// further back does not get its turn: load [`Self::take_items_wanted`] and call it again.
    pub fn dispatch(&mut self) {
        self.settle();
        let offered = std::mem::take(&mut self.to_offer);
        let mut nodes = Vec::from_iter(std::mem::take(&mut self.to_fill_first));
        let reported = std::mem::take(&mut self.to_fill);
        for id in &reported {
            if let Some(node) = self.nodes.get(id) {
                self.pools.update(*id, node);
            }
        }
        nodes.iter().for_each(|id| self.fill(*id, Pass::Slots, u32::MAX));
        offered.iter().for_each(|key| self.offer(*key, Pass::Slots));
        reported.iter().for_each(|id| self.fill(*id, Pass::Slots, u32::MAX));
        nodes.extend(reported);
        if self.to_fill.is_empty() && self.to_offer.is_empty() {
            nodes.iter().for_each(|id| self.fill(*id, Pass::Queues, u32::MAX));
            offered.iter().for_each(|key| self.offer(*key, Pass::Queues));
        } else {
            self.to_fill.extend(nodes);
            self.to_offer.extend(offered);
        }
    }

    pub fn has_dispatching_left(&self) -> bool {
        !(self.wanting_items.is_empty()
            && self.unsettled.is_empty()
            && self.to_offer.is_empty()
            && self.to_fill.is_empty()
            && self.to_fill_first.is_empty())
    }

    /// Grants a task of a broadcast to the node that its item names, however busy that is.
    pub(super) fn broadcast(&mut self, key: JobKey, work: Work) {
        let target = self.names.get(&work.item.node).copied().filter(|id| {
            let (node, job) = (self.nodes.get(id), self.jobs.get(&key));
            node.zip(job)
                .is_some_and(|(node, job)| node.session.is_some() && node.can_run(&job.spec))
        });
        match (target, self.jobs.get_mut(&key)) {
            (Some(id), Some(job)) => {
                job.window.push_front(work);
                self.grant(key, id, Source::Window(0), Credit::Idle);
            }
            _ => {
                let detail = format!("{} is not connected", work.item.node);
                self.end_pending(key, work, pb::Outcome::new(Cause::NodeLost, detail));
            }
        }
    }

    pub(super) fn start_delay(&mut self, key: JobKey) {
        if let Some(job) = self.jobs.get_mut(&key)
            && let Some(delay) = job.spec.delay()
        {
            job.delayed = true;
            self.timers.set(Timer::Delay(key), self.now.elapsed + delay);
        }
    }

    pub(super) fn on_delay_over(&mut self, key: JobKey) {
        if let Some(job) = self.jobs.get_mut(&key) {
            job.delayed = false;
            self.unsettled.insert(key);
        }
    }

    /// Spreads a job over the nodes that have room, for as long as it has tasks to give.
    fn offer(&mut self, key: JobKey, pass: Pass) {
        let Some(job) = self.jobs.get(&key) else { return };
        if pass == Pass::Slots {
            let named =
                job.spec.wire().nodes.iter().filter_map(|name| self.names.get(name).copied());
            let homes =
                job.window.iter().take(LOOKAHEAD).filter_map(|work| self.locality.home(work));
            let (named, homes) = (named.collect::<BTreeSet<_>>(), homes.collect::<Vec<_>>());
            homes.into_iter().for_each(|id| self.fill(id, pass, 1));
            named.into_iter().for_each(|id| self.fill(id, pass, u32::MAX));
            self.preempt_backlog_for(key);
        }
        let Some(job) = self.jobs.get(&key).filter(|job| job.spec.wire().nodes.is_empty()) else {
            return;
        };
        let (pools, takers): (Vec<_>, Vec<_>) =
            self.pools.matching(&job.spec).map(|(id, pool)| (id, pool.idle.len() as u64)).unzip();
        let even_share = job.available().div_ceil(takers.iter().sum::<u64>().max(1));
        let even_share = u32::try_from(even_share).unwrap_or(u32::MAX).max(1);
        let quotas: &[u32] =
            if pass == Pass::Slots { &[even_share, u32::MAX] } else { &[u32::MAX] };
        for (quota, pool) in
            quotas.iter().flat_map(|quota| pools.iter().map(move |pool| (*quota, *pool)))
        {
            let mut after = Bound::Unbounded;
            while self.has_tasks_to_offer(key, pass)
                && let Some(pool) = self.pools.get(pool)
                && let takers = if pass == Pass::Slots { &pool.idle } else { &pool.queueing }
                && let Some(&id) = takers.range((after, Bound::Unbounded)).next()
            {
                after = Bound::Excluded(id);
                self.fill(id, pass, quota);
            }
        }
    }

    fn has_tasks_to_offer(&mut self, key: JobKey, pass: Pass) -> bool {
        let Some(job) = self.jobs.get(&key) else { return false };
        if job.seat.is_ready() && job.wants_items() {
            self.to_offer.insert(key);
            return false;
        }
        match pass {
            Pass::Slots => job.seat.is_ready() || (job.is_active() && !job.waiting_on.is_empty()),
            Pass::Queues => job.seat.is_ready() && job.spec.allows_backlog(),
        }
    }

    /// Grants a node up to `quota` tasks, from the best jobs that it can run.
    fn fill(&mut self, id: NodeId, pass: Pass, mut quota: u32) {
        let mut passed: Vec<Standing> = Vec::new();
        let mut kept = Kept::default();
        while quota > 0
            && let Some(node) = self.nodes.get(&id)
            && let Some(room) = node.room()
            && (room.idle.microslots > kept.amount.microslots
                || (pass == Pass::Queues && room.wants_queue()))
        {
            let suits = |key| self.jobs.get(&key).is_some_and(|job| node.can_run(&job.spec));
            let best = self.queue.best(&passed, suits);
            let Some(standing) = best.into_iter().chain(self.keeper_of(id, node, &passed)).min()
            else {
                self.take_back_for(id, &kept.amount);
                break;
            };
            let key = standing.job();
            let Some(job) = self.jobs.get(&key) else { break };
            if job.wants_items() {
                self.to_fill.insert(id);
                break;
            }
            if job.evidence.suspects(id) || self.next_source(job, id).is_none() {
                passed.push(standing);
                continue;
            }
            let need = job.spec.holds(0, node.slots());
            let mut idle = room.idle.clone();
            idle.take(&kept.amount);
            let below_limits = is_below_limits(job, node);
            let overtakes = kept.is_overtaken_by(&standing, &need);
            let backlog = room.backlog.min(self.backlog_allowance(node));
            let queue_room = queue_room(job, node, backlog, room.prefetch)
                .filter(|_| pass == Pass::Queues && !overtakes);
            if below_limits && idle.covers(&need) {
                quota -= self.grant_run(key, id, Credit::Idle, 1);
            } else if let Some((credit, count)) = queue_room {
                quota -= self.grant_run(key, id, credit, count.min(quota));
            } else {
                if below_limits {
                    // When its own tasks end here, they leave the room that its next one needs.
                    let keeps_room = node.held_of(key) == 0;
                    if self.reserve(key, id, keeps_room && need.microslots > SLOT) {
                        kept.claim(standing, need, &idle, keeps_room);
                    }
                }
                passed.push(standing);
            }
        }
        if let Some(node) = self.nodes.get(&id) {
            self.pools.update(id, node);
        }
    }

    /// Lets a job that does not fit keep room on a node, so that smaller tasks cannot starve it.
    ///
    /// It gets a node for each pending task. In case those are busy with long tasks, it gets as
    /// many again after a second, and then each minute.
    fn reserve(&mut self, key: JobKey, id: NodeId, is_wide: bool) -> bool {
        let Some(job) = self.jobs.get_mut(&key) else { return false };
        let waited = (self.now.elapsed - job.waiting_since).as_secs();
        let nodes_per_task = 1 + waited.min(1) + waited / 60;
        if (job.reserved.len() as u64) < job.available().saturating_mul(nodes_per_task) {
            job.reserved.insert(id);
        }
        let is_reserved = job.reserved.contains(&id);
        let has_keeper = |node| self.keeper_of(id, node, &[]).is_some();
        if is_reserved && is_wide && !self.nodes.get(&id).is_some_and(has_keeper) {
            self.nodes.entry(id).and_modify(|node| node.keeper = Some(key));
        }
        is_reserved
    }

    /// The wide job that a node is being emptied for. It stays first among its priority, or the
    /// jobs that gave up their slots would, for that very reason, outrank it and take them back.
    fn keeper_of(&self, id: NodeId, node: &Node, passed: &[Standing]) -> Option<Standing> {
        let key = node.keeper.filter(|key| passed.iter().all(|other| other.job() != *key))?;
        let job = self.jobs.get(&key).filter(|job| job.reserved.contains(&id))?;
        job.seat.foremost_standing().filter(|_| node.can_run(&job.spec))
    }

    /// Grants up to `count` tasks of one job, and returns how many.
    fn grant_run(&mut self, key: JobKey, id: NodeId, credit: Credit, count: u32) -> u32 {
        let mut granted = 0;
        while granted < count
            && self.nodes.get(&id).is_some_and(|node| node.room().is_some())
            && let Some(source) = self.jobs.get(&key).and_then(|job| self.next_source(job, id))
        {
            self.grant(key, id, source, credit);
            granted += 1;
        }
        self.start_delay(key);
        let now = self.now;
        if let Some(job) = self.jobs.get_mut(&key) {
            job.waiting_since = now.elapsed;
            job.reserved.remove(&id);
            self.queue.mark_served(job);
        }
        if let Some(node) = self.nodes.get_mut(&id) {
            node.keeper.take_if(|keeper| *keeper == key);
        }
        self.settle();
        granted
    }

    fn next_source(&self, job: &Job, id: NodeId) -> Option<Source> {
        let mut requeued = job.requeued.iter().take(LOOKAHEAD);
        if let Some(task) = requeued
            .find(|task| job.live.get(task).is_some_and(|live| self.may_repeat(job, live, id)))
        {
            return Some(Source::Requeued(*task));
        }
        job.window.front()?;
        if !job.spec.has_inputs() {
            return Some(Source::Window(0));
        }
        let homes = || job.window.iter().take(LOOKAHEAD).map(|work| self.locality.home(work));
        let cached_here = homes().position(|home| home == Some(id));
        Some(Source::Window(
            cached_here.or_else(|| homes().position(|home| home.is_none())).unwrap_or(0),
        ))
    }

    /// Whether a task that is queued again should go to this node.
    fn may_repeat(&self, job: &Job, live: &LiveTask, id: NodeId) -> bool {
        if may_be_poisonous(&live.record) && self.timers.is_set(Timer::Isolation(id)) {
            return false;
        }
        // A node that was merely away is as good as any, once it is back.
        let went_wrong_here = !live.record.adoptable
            && self.nodes.get(&id).is_some_and(|node| node.record.name == live.record.node);
        let elsewhere = |(other, node): (NodeId, &Node)| {
            other != id && node.takes_work() && !job.evidence.suspects(other)
        };
        !went_wrong_here
            || job.requeued.len() > MOST_AVOIDING
            || !self.capable_nodes(&job.spec).any(elsewhere)
    }

    fn grant(&mut self, key: JobKey, id: NodeId, source: Source, credit: Credit) {
        let (Some(job), Some(node)) = (self.jobs.get_mut(&key), self.nodes.get_mut(&id)) else {
            return;
        };
        let live = match source {
            Source::Requeued(task) => job.live.get_mut(&task),
            Source::Window(index) => job.window.remove(index).map(|work| {
                let record = LiveRecord { attempt: work.earlier_attempts, ..LiveRecord::default() };
                job.live.entry(work.task).or_insert(LiveTask { work, record, booking: None })
            }),
        };
        let Some(LiveTask { work, record, .. }) = live else { return };
        record.attempt += 1;
        record.node.clone_from(&node.record.name);
        (record.granted, record.adoptable) = (true, false);
        record.since_unix_micros = self.now.unix_micros;
        let (task, isolated) = (work.task, may_be_poisonous(record));
        self.effects.writes.push(Write::Live { job: job.record.id, task, record: record.clone() });
        self.locality.note(work, id);
        if job.record.started_unix_micros == 0 {
            job.record.started_unix_micros = self.now.unix_micros;
        }

        let attempt = pb::AttemptId::from(AttemptId { job: key, task, attempt: record.attempt });
        let grant = pb::Grant {
            attempt: Some(attempt),
            item: Some(work.item.clone()),
            inputs: work.files().to_vec(),
        };
        let definition =
            node.held.get(&key).is_none_or(|holding| !holding.defined).then(|| pb::JobDefinition {
                key: key.0,
                id: job.record.id,
                spec: Some(job.spec.wire().clone()),
                shared: job.shared.clone(),
            });
        let need = job.spec.holds(0, node.slots());
        self.book(
            key,
            task,
            id,
            if credit == Credit::Idle { Phase::Starting } else { Phase::Waiting },
        );
        let followed = self.is_followed(key, task);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        if let Some(holding) = node.held.get_mut(&key) {
            holding.defined = true;
        }
        if let Some(session) = &mut node.session {
            let bytes = session.outbox.grant(definition, grant);
            session.outbox.current().follow.extend(followed.then_some(attempt));
            session.record_grant(Unseen { job: key, task, credit, need, bytes });
        }
        self.with_orders.insert(id);
        self.unsaved.insert(key);
        self.totals.granted += 1;
        if isolated {
            self.begin_isolation(id);
        }
    }
}

fn may_be_poisonous(record: &LiveRecord) -> bool {
    record.faults + 1 >= MOST_FAULTS
}
