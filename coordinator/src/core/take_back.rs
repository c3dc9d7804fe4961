//! Asks agents to give back tasks that they have queued.
//!
//! A task that has started stays: only the agent can know which side won that race.

use std::cmp::Ordering;

use cluster_proto::{ids::JobKey, resources::Resources};

use super::{
    Core,
    allowance::QUEUED_MICROS,
    job::{Job, Phase},
    node::{Node, NodeId},
};

/// How many jobs of a lane an idle node considers.
const JOBS_TRIED: usize = 8;

impl Core {
    /// Finds work for a node that has idle slots, apart from `kept`, when no job has any pending.
    pub(super) fn take_back_for(&mut self, id: NodeId, kept: &Resources) {
        let Some(room) = self.nodes.get(&id).and_then(Node::room) else { return };
        let mut idle = room.idle.clone();
        idle.take(kept);
        let mut claimed = 0;
        while let Some(node) = self.nodes.get(&id)
            && let Some((job, victim, task)) = self.find_queued_for(id, node, &idle)
        {
            let key = job.record.job_key();
            idle.take(&job.spec.holds(0, node.slots()));
            claimed += 1;
            // Tasks that are already on their way take the first of the room.
            if claimed > node.awaited {
                self.recall(key, task, victim, Some(id));
            }
        }
    }

    /// Clears nodes' queues of tasks that should not start before those of this job.
    pub(super) fn preempt_backlog_for(&mut self, key: JobKey) {
        let newcomer = self.jobs.get(&key).filter(|job| job.seat.is_ready() && job.live.is_empty());
        let Some(priority) = newcomer.map(|job| job.spec.wire().priority) else { return };
        // Other queues are gone in a moment, but a prefetched task may be as long as any.
        let prefetches_long_tasks = |job: &Job| {
            job.spec.moves_data() && job.task_micros.is_none_or(|length| length > QUEUED_MICROS)
        };
        let gives_way = |job: &Job| match job.spec.wire().priority.cmp(&priority) {
            Ordering::Less => true,
            Ordering::Equal => job.running > 0 && prefetches_long_tasks(job),
            Ordering::Greater => false,
        };
        let heads = self.queue.backlogged().flat_map(|jobs| jobs.iter().take(JOBS_TRIED));
        let behind: Vec<JobKey> =
            heads.filter(|other| self.jobs.get(other).is_some_and(gives_way)).copied().collect();
        for other in behind {
            let nodes = self.jobs.get(&other).map(|job| job.waiting_on.clone()).unwrap_or_default();
            for id in nodes {
                let rivals = self.nodes.get(&id).zip(self.jobs.get(&key));
                if rivals.is_some_and(|(node, job)| node.can_run(&job.spec)) {
                    self.recall_from(other, id);
                }
            }
        }
    }

    pub(super) fn recall_job(&mut self, key: JobKey) {
        let nodes = self.jobs.get(&key).map(|job| job.nodes.clone()).unwrap_or_default();
        nodes.into_iter().for_each(|id| self.recall_from(key, id));
    }

    /// Stops counting on a node that takes no more work for now.
    pub(super) fn withdraw(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get(&id) else { return };
        self.pools.update(id, node);
        for key in node.held.keys().copied().collect::<Vec<_>>() {
            self.recall_from(key, id);
        }
        // A task that was waiting for this node in particular must now settle for another.
        self.to_offer.extend(self.queue.heads());
    }

    /// Asks back every task of a job that has not started on a node.
    pub(super) fn recall_from(&mut self, key: JobKey, id: NodeId) {
        let holding = self.nodes.get(&id).and_then(|node| node.held.get(&key));
        let (Some(holding), Some(job)) = (holding, self.jobs.get(&key)) else { return };
        let unstarted = |task: &u64| {
            let booking = job.live.get(task).and_then(|live| live.booking);
            booking.is_some_and(|booking| matches!(booking.phase, Phase::Starting | Phase::Waiting))
        };
        if !job.spec.wire().broadcast {
            for task in holding.tasks.iter().copied().filter(unstarted).collect::<Vec<_>>() {
                self.recall(key, task, id, None);
            }
        }
    }

    pub(super) fn recall(
        &mut self,
        key: JobKey,
        task: u64,
        from: NodeId,
        for_node: Option<NodeId>,
    ) {
        self.book(key, task, from, Phase::Recalled(for_node));
        if let Some(attempt) = self.jobs.get(&key).and_then(|job| job.attempt_id(task))
            && let Some(orders) = self.orders(from)
        {
            orders.verdicts().recall.push(attempt.into());
        }
    }

    /// A task that is queued on another node and would start at once on this one.
    fn find_queued_for(
        &self,
        id: NodeId,
        node: &Node,
        idle: &Resources,
    ) -> Option<(&Job, NodeId, u64)> {
        let would_start = |job: &&Job| {
            let (spec, slots) = (&job.spec, node.slots());
            let limits =
                [spec.node_limit(slots), spec.stage_limit(0), Some(spec.in_flight_limit(slots))];
            let held = node.held_of(job.record.job_key()) + node.awaited;
            !spec.wire().broadcast
                && !job.evidence.suspects(id)
                && limits.into_iter().flatten().all(|limit| held < limit)
                && idle.covers(&spec.holds(0, slots))
                && node.can_run(spec)
        };
        let keys = self.queue.backlogged().flat_map(|jobs| jobs.iter().take(JOBS_TRIED));
        keys.filter_map(|key| self.jobs.get(key)).filter(would_start).find_map(|job| {
            let victim = *job.waiting_on.iter().find(|other| **other != id)?;
            // The newest is the one that its node would get to last.
            let task = self.nodes.get(&victim)?.held.get(&job.record.job_key())?.waiting.last()?;
            Some((job, victim, *task))
        })
    }
}
