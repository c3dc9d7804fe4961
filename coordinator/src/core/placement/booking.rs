//! The one place where a live task moves between nodes and phases, so that every count and index
//! moves with it.

use cluster_proto::ids::{JobKey, TaskId};

use super::{Placement, Placer};
use crate::core::{nodes::NodeId, set_member};

/// A node forgets a job that it has no tasks of, once it knows this many.
const JOBS_KNOWN_PER_NODE: usize = 64;

/// A task's place on a node.
#[derive(Clone, Copy, Debug)]
pub struct Booking {
    pub node: NodeId,
    pub phase: Phase,
    /// What it adds to its job's share while it uses a slot.
    pub(super) microslots: u64,
}

/// How far a granted attempt has come, as far as the coordinator knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Sent to fill an idle slot, and expected to start at once.
    Starting,
    /// Queued on the node, from where it can be taken back.
    Queued,
    /// Asked back, for the named node if one is idle.
    Recalled(Option<NodeId>),
    Started,
}

impl Phase {
    pub fn uses_slot(self) -> bool {
        matches!(self, Self::Starting | Self::Started)
    }
}

impl Placer<'_> {
    pub fn mark_started(&mut self, task: TaskId, node: NodeId) {
        self.book(task, node, Phase::Started);
        self.turn.effects.changed.push(task.job);
    }

    /// Takes a live task off its node. The caller ends it or queues it again.
    pub fn unbook(&mut self, task: TaskId) {
        let old = self.placement.job_mut(task.job).bookings.remove(&task.number);
        let old = old.expect("only a task that a node has is taken off it");
        self.placement.count(task, old, false);
        let node = self.placement.node_mut(old.node);
        let here = node.jobs.get_mut(&task.job).expect("a node knows the jobs of its tasks");
        here.tasks.remove(&task.number);
        let is_forgotten = here.tasks.is_empty() && node.jobs.len() > JOBS_KNOWN_PER_NODE;
        if node.isolated == Some(task) {
            self.end_isolation(old.node);
        }
        if is_forgotten {
            self.forget_on_node(task.job, old.node);
        }
    }

    /// Puts a live task on a node, or changes its phase there.
    pub(super) fn book(&mut self, task: TaskId, node: NodeId, phase: Phase) {
        let placed = self.placement.job_mut(task.job);
        let microslots = match placed.bookings.get(&task.number) {
            _ if placed.lending.contains_key(&task.number) => 0,
            Some(old) if old.microslots > 0 => old.microslots,
            _ => self.jobs[task.job].spec().resources_for(0, self.nodes[node].slots()).microslots,
        };
        let booking = Booking { node, phase, microslots };
        if let Some(old) = placed.bookings.insert(task.number, booking) {
            self.placement.count(task, old, false);
        } else {
            placed.nodes.insert(node);
            self.placement
                .node_mut(node)
                .jobs
                .entry(task.job)
                .or_default()
                .tasks
                .insert(task.number);
        }
        self.placement.count(task, booking, true);
    }

    pub(super) fn forget_on_node(&mut self, key: JobKey, id: NodeId) {
        self.placement.job_mut(key).nodes.remove(&id);
        self.placement.node_mut(id).jobs.remove(&key);
        if let Some(session) = self.nodes.session(id) {
            session.forget_job(key);
        }
    }
}

impl Placement {
    /// Counts a booking in, or out of, all that its phase adds to.
    fn count(&mut self, task: TaskId, booking: Booking, is_in: bool) {
        let job = self.jobs.get_mut(&task.job).expect("a booked task has a job");
        let node = self.nodes.get_mut(&booking.node).expect("a booked task has a node");
        let here = node.jobs.get_mut(&task.job).expect("a node knows the jobs of its tasks");
        let step = |count: u32| if is_in { count + 1 } else { count - 1 };
        self.to_rank.insert(task.job);
        if booking.phase.uses_slot() {
            (job.running, job.share) = match is_in {
                true => (job.running + 1, job.share + booking.microslots),
                false => (job.running - 1, job.share - booking.microslots),
            };
        }
        match booking.phase {
            Phase::Started => here.started = step(here.started),
            Phase::Queued => {
                (node.queued, self.queued) = (step(node.queued), step(self.queued));
                set_member(&mut here.queued, task.number, is_in);
                if here.queued.len() == usize::from(is_in) {
                    set_member(&mut job.queued_on, booking.node, is_in);
                }
            }
            Phase::Recalled(Some(idle)) => {
                // The node that it was asked back for may have been forgotten since.
                self.nodes.entry(idle).and_modify(|node| node.awaited = step(node.awaited));
                // That node looks for work again, whatever the answer was.
                self.to_fill_first.extend((!is_in).then_some(idle));
            }
            Phase::Starting | Phase::Recalled(None) => {}
        }
    }
}
