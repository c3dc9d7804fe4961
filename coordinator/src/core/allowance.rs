//! How many tasks of a job a node may hold, running and queued.

use super::{
    Core,
    job::Job,
    node::{Credit, Node},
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

impl Core {
    /// How many more tasks may queue on the node, whatever it asks for.
    pub(super) fn backlog_allowance(&self, node: &Node) -> u32 {
        let equal = QUEUED_IN_ALL / self.sessions.len().max(1) as u32;
        let share = equal.max(QUEUED_PER_SLOT * node.slots());
        share.saturating_sub(node.queued).max(QUEUED_IN_ALL.saturating_sub(self.queued))
    }
}

/// Whether one more task of the job would have a chance to start on the node.
pub fn is_below_limits(job: &Job, node: &Node) -> bool {
    let Some(holding) = node.held.get(&job.record.job_key()) else { return true };
    let (spec, slots) = (&job.spec, node.slots());
    // Only slots hold such a job back, so the next one to fall idle is its due.
    if spec.stage_count() == 1
        && job.lending.is_empty()
        && !spec.moves_data()
        && spec.node_limit(slots).or(spec.stage_limit(0)).is_none()
    {
        return true;
    }
    let limit = spec.node_limit(slots).filter(|_| !spec.allows_backlog());
    // The node's tasks may all wait for room in the spool, which only an older one can free.
    let unblocks = spec.needs_collecting()
        && job.requeued.first().is_some_and(|task| Some(task) < holding.tasks.first());
    (unblocks || holding.count() < limit.unwrap_or_else(|| spec.in_flight_limit(slots)))
        && spec.stage_limit(0).is_none_or(|limit| holding.count() - holding.started < limit)
}

/// How many tasks of the job may queue on the node, and on which account.
pub fn queue_room(job: &Job, node: &Node, backlog: u32, prefetch: u32) -> Option<(Credit, u32)> {
    if !job.spec.allows_backlog() {
        return None;
    }
    let holding = node.held.get(&job.record.job_key());
    let (started, held) = holding.map_or((0, 0), |holding| (holding.started, holding.count()));
    let useful = match job.task_micros {
        Some(length) => {
            (QUEUED_MICROS * u64::from(started.max(1)) / length.max(1)).min(u32::MAX.into()) as u32
        }
        None if job.live.is_empty() => TRIAL_RUN,
        None => 0,
    };
    let backlog = backlog.min(useful.saturating_sub(held - started));
    // A node that holds none of the job gets a slot for it by keeping room, not by a long queue.
    let prefetches = job.spec.moves_data() && prefetch > 0 && held > 0;
    match backlog {
        0 => prefetches.then_some((Credit::Prefetch, 1)),
        count => Some((Credit::Backlog, count)),
    }
}
