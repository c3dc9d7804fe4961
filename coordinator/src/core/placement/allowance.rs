//! How many tasks of a job a node may have, running and queued.

use super::Placer;
use crate::core::{
    jobs::Job,
    nodes::{GrantKind, NodeId},
};

/// How many tasks of a new job may queue on a node before any is known to be short.
const TRIAL_RUN: u32 = 32;
/// A node's backlog follows its fastest job, so each job may queue only this much work for each
/// task that it runs there.
pub const QUEUED_MICROS: u64 = 250_000;
/// Once this many tasks are queued on all nodes together, each gets only its share. When the
/// coordinator is the bottleneck, nodes see a long round trip and ask for ever more, which would
/// add only memory and delay.
const QUEUED_IN_ALL: u32 = 8_192;
/// The least share, however many nodes there are.
const QUEUED_PER_SLOT: u32 = 4;

impl Placer<'_> {
    /// Whether one more task of the job would have a chance to start on the node.
    pub(super) fn is_below_limits(&self, job: &Job, id: NodeId) -> bool {
        let Some(here) = self.placement.nodes[&id].jobs.get(&job.key()) else { return true };
        let (spec, slots) = (job.spec(), self.nodes[id].slots());
        // Only slots hold such a job back, so the next one to fall idle is its due.
        if spec.stage_count() == 1
            && !spec.moves_data()
            && spec.node_limit(slots).or(spec.stage_limit(0)).is_none()
            && self.placement.jobs[&job.key()].lending.is_empty()
        {
            return true;
        }
        let count = here.tasks.len() as u32;
        let limit = spec.node_limit(slots).filter(|_| !spec.allows_backlog());
        // The node's tasks may all wait for room in the spool, which only an older one can free.
        let unblocks = spec.needs_collecting()
            && job.requeued().first().is_some_and(|task| Some(task) < here.tasks.first());
        (unblocks || count < limit.unwrap_or_else(|| spec.in_flight_limit(slots)))
            && spec.stage_limit(0).is_none_or(|limit| count - here.started < limit)
    }

    /// How many tasks of the job may queue on a node that asks for these numbers, and as what.
    pub(super) fn queue_room(
        &self,
        job: &Job,
        id: NodeId,
        backlog: u32,
        prefetch: u32,
    ) -> Option<(GrantKind, u32)> {
        if !job.spec().allows_backlog() {
            return None;
        }
        let here = self.placement.nodes[&id].jobs.get(&job.key());
        let (started, count) = here.map_or((0, 0), |here| (here.started, here.tasks.len() as u32));
        let useful = match job.task_micros() {
            Some(length) => QUEUED_MICROS * u64::from(started.max(1)) / length.max(1),
            None if job.live().is_empty() => TRIAL_RUN.into(),
            None => 0,
        };
        let useful = u32::try_from(useful).unwrap_or(u32::MAX).saturating_sub(count - started);
        // A node that has none of the job gets a slot for it by keeping room, not by a long queue.
        let prefetches = job.spec().moves_data() && prefetch > 0 && count > 0;
        match backlog.min(useful).min(self.backlog_allowance(id)) {
            0 => prefetches.then_some((GrantKind::Prefetch, 1)),
            count => Some((GrantKind::Backlog, count)),
        }
    }

    /// How many more tasks may queue on the node, whatever it asks for.
    fn backlog_allowance(&self, id: NodeId) -> u32 {
        let equal = QUEUED_IN_ALL / self.nodes.connected_count().max(1) as u32;
        let share = equal.max(QUEUED_PER_SLOT * self.nodes[id].slots());
        let unused = QUEUED_IN_ALL.saturating_sub(self.placement.queued);
        share.saturating_sub(self.placement.nodes[&id].queued).max(unused)
    }
}
