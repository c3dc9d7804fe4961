//! Tells nodes what to do with the tasks that they have.

use cluster_proto::ids::{AttemptId, JobKey, TaskId, TaskNumber};

use super::{Phase, Placer};
use crate::core::{Stop, nodes::NodeId};

impl Placer<'_> {
    pub fn order_cancel(&mut self, task: TaskId) {
        let (node, attempt) = self.whereabouts(task).expect("only a granted task is cancelled");
        if let Some(orders) = self.nodes.orders(node) {
            orders.verdicts().cancel.push(attempt.into());
        }
    }

    /// For an attempt that a node has just named in its hello, and that is not its own any more.
    pub fn order_discard(&mut self, id: NodeId, attempt: AttemptId) {
        if let Some(orders) = self.nodes.orders(id) {
            orders.verdicts().discard.push(attempt.into());
        }
        if !self.nodes[id].takes_changes()
            && let Some(placed) = self.placement.jobs.get_mut(&attempt.job)
        {
            placed.discarded_on.insert(id);
            self.start_avoidance(attempt.job);
        }
    }

    /// Asks for the live output of one task, or of all that nodes have of a job.
    pub fn order_live_output(&mut self, job: JobKey, only: Option<TaskNumber>) {
        let tasks = only.map_or_else(|| self.booked(job), |number| vec![TaskId { job, number }]);
        for task in tasks {
            if let Some((node, attempt)) = self.whereabouts(task)
                && let Some(orders) = self.nodes.orders(node)
            {
                orders.current().follow.push(attempt.into());
            }
        }
    }

    /// A task has begun, or ceased, to wait for a job of its own.
    pub fn set_lending(&mut self, task: TaskId, begins: bool) {
        let lending = &mut self.placement.job_mut(task.job).lending;
        let waits = lending.remove(&task.number).unwrap_or(0);
        let waits = if begins { waits + 1 } else { waits.saturating_sub(1) };
        lending.extend((waits > 0).then_some((task.number, waits)));
        // The caller's word for which task it runs in may be out of date.
        let Some(booking) = self.placement.booking(task) else { return };
        if booking.phase.uses_slot() {
            // What is lent no longer counts in its owner's share, against the job that it waits for.
            self.book(task, booking.node, booking.phase);
        }
        if let Some(orders) = self.nodes.orders(booking.node) {
            orders.set_lending(task.attempt(self.jobs[task].record.attempt), waits > 0);
        }
    }

    /// Books an attempt as queued until the agent says otherwise, and repeats the orders about it
    /// that the last connection may have lost.
    pub fn adopt_attempt(&mut self, id: NodeId, attempt: AttemptId) {
        let task = attempt.task_id();
        self.book(task, id, Phase::Queued);
        let job = &self.jobs[task.job];
        let is_outdated = self.jobs[task].record.revision != job.record().revision;
        if self.kills_tasks(task.job) || self.jobs[task].record.cancelled {
            self.order_cancel(task);
        } else if is_outdated
            || !(job.spec().wire().broadcast || job.is_active() && self.nodes[id].takes_work())
        {
            self.recall(task, id, None);
        }
        if is_outdated {
            self.redefine_on(task.job, id);
        }
        let orders = self.nodes.orders(id).expect("the node has just said hello");
        if self.jobs.is_followed(task) {
            orders.current().follow.push(attempt.into());
        }
        if self.placement.jobs[&task.job].lending.contains_key(&task.number) {
            orders.set_lending(attempt, true);
        }
    }

    /// Asks a paused or stopped job's tasks back, or has them killed.
    pub(super) fn withdraw_job(&mut self, key: JobKey) {
        if self.kills_tasks(key) {
            self.booked(key).into_iter().for_each(|task| self.order_cancel(task));
        } else {
            let nodes = self.placement.jobs[&key].nodes.clone();
            nodes.into_iter().for_each(|id| self.recall_from(key, id));
        }
    }

    fn kills_tasks(&self, key: JobKey) -> bool {
        matches!(self.jobs[key].record().stop(), Some(Stop::Cancelled | Stop::HaltedNow))
    }

    fn booked(&self, key: JobKey) -> Vec<TaskId> {
        let job = &self.jobs[key];
        let granted = job.live().iter().filter(|(_, live)| live.record.granted);
        granted.map(|(task, _)| job.task_id(*task)).collect()
    }

    fn whereabouts(&self, task: TaskId) -> Option<(NodeId, AttemptId)> {
        Some((self.placement.booking(task)?.node, task.attempt(self.jobs[task].record.attempt)))
    }
}
