//! Asks agents to give back tasks that they have queued.
//!
//! A task that has started stays: only the agent can know which side won that race.

use std::cmp::Ordering;

use cluster_proto::{
    ids::{JobKey, TaskId},
    resources::Resources,
};

use super::{Phase, Placer, allowance::QUEUED_MICROS};
use crate::core::nodes::NodeId;

/// How many jobs of a group an idle node considers, beside those that it may have enough of.
const JOBS_TRIED: usize = 8;

impl Placer<'_> {
    /// Stops counting on a node that takes no more work for now.
    pub fn withdraw_from(&mut self, id: NodeId) {
        self.nodes.update_pool(id);
        for key in self.placement.nodes[&id].jobs.keys().copied().collect::<Vec<_>>() {
            self.recall_from(key, id);
        }
        self.offer_elsewhere();
    }

    /// Finds work for a node that has idle slots, apart from `reserved`, when no job has any pending.
    pub(super) fn take_back_for(&mut self, id: NodeId, reserved: &Resources) {
        let mut idle = self.nodes[id].demand().expect("the node asked for work").idle.clone();
        idle.take(reserved);
        let mut claimed = 0;
        while let Some((task, from)) = self.find_queued_for(id, &idle) {
            idle.take(&self.jobs[task.job].spec().resources_for(0, self.nodes[id].slots()));
            claimed += 1;
            // Tasks that are already on their way take the first of the room.
            if claimed > self.placement.nodes[&id].awaited {
                self.recall(task, from, Some(id));
            }
        }
    }

    /// Clears nodes' queues of tasks that should not start before those of a job that is new, or
    /// has a higher priority now.
    pub(super) fn clear_queues_for(&mut self, key: JobKey) {
        if !self.placement.jobs[&key].entry.is_ready() {
            return;
        }
        let gives_way = |other: &JobKey| {
            let job = &self.jobs[*other];
            match job.spec().wire().priority.cmp(&self.jobs[key].spec().wire().priority) {
                Ordering::Less => true,
                // Other queues are gone in a moment, but a prefetched task may be as long as any.
                Ordering::Equal => {
                    self.placement.running(*other) > 0
                        && job.spec().moves_data()
                        && job.task_micros().is_none_or(|length| length > QUEUED_MICROS)
                }
                Ordering::Greater => false,
            }
        };
        let behind: Vec<_> =
            self.placement.queue.backlogged(JOBS_TRIED).filter(gives_way).collect();
        for other in behind {
            for id in self.placement.jobs[&other].queued_on.clone() {
                if self.nodes[id].can_run(self.jobs[key].spec()) {
                    self.recall_from(other, id);
                }
            }
        }
    }

    /// Asks back every task of a job that has not started on a node.
    pub(super) fn recall_from(&mut self, key: JobKey, id: NodeId) {
        let (job, bookings) = (&self.jobs[key], &self.placement.jobs[&key].bookings);
        if job.spec().wire().broadcast {
            return;
        }
        let here = self.placement.nodes[&id].jobs[&key].tasks.iter();
        let unstarted =
            here.filter(|task| matches!(bookings[task].phase, Phase::Starting | Phase::Queued));
        for task in unstarted.map(|task| job.task_id(*task)).collect::<Vec<_>>() {
            self.recall(task, id, None);
        }
    }

    pub(super) fn recall(&mut self, task: TaskId, from: NodeId, for_node: Option<NodeId>) {
        self.book(task, from, Phase::Recalled(for_node));
        if let Some(orders) = self.nodes.orders(from) {
            orders.verdicts().recall.push(task.attempt(self.jobs[task].record.attempt).into());
        }
    }

    /// A task that is queued on another node and would start at once on this one, and that node.
    fn find_queued_for(&self, id: NodeId, idle: &Resources) -> Option<(TaskId, NodeId)> {
        let (node, placed) = (&self.nodes[id], &self.placement.nodes[&id]);
        let would_start = |key: &JobKey| {
            let (spec, slots) = (self.jobs[*key].spec(), node.slots());
            let limits =
                [spec.node_limit(slots), spec.stage_limit(0), Some(spec.in_flight_limit(slots))];
            let count = placed.count_of(*key) + placed.awaited;
            !spec.wire().broadcast
                && !self.placement.jobs[key].evidence.suspects(id)
                && !self.placement.keeps_old_limits(&self.jobs[*key], id, self.nodes)
                && limits.into_iter().flatten().all(|limit| count < limit)
                && idle.covers(&spec.resources_for(0, slots))
                && node.can_run(spec)
                && node.demand().is_some_and(|demand| !demand.is_outlasted_by(spec))
        };
        let jobs = self.placement.queue.backlogged(JOBS_TRIED + placed.jobs.len());
        jobs.take_while(|_| idle.microslots > 0).filter(would_start).find_map(|job| {
            let from = *self.placement.jobs[&job].queued_on.iter().find(|other| **other != id)?;
            // The newest is the one that its node would get to last.
            let number = *self.placement.nodes[&from].jobs[&job].queued.last()?;
            Some((TaskId { job, number }, from))
        })
    }
}
