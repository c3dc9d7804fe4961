//! The one place where a live task moves between nodes and phases, so that every count and index
//! moves with it.

use cluster_proto::ids::{AttemptId, JobKey};

use super::{
    Core, Write,
    job::{Booking, Job, Phase},
    node::{Holding, NodeId},
    pools::set_member,
};

/// A node forgets a job that it holds nothing of, once it knows this many.
const JOBS_KNOWN_PER_NODE: usize = 64;

impl Core {
    /// The booking of an attempt, if it is the task's current one and this node holds it.
    pub(super) fn booking(&self, node: NodeId, id: AttemptId) -> Option<Booking> {
        let live = self.jobs.get(&id.job)?.live.get(&id.task)?;
        live.booking.filter(|booking| booking.node == node && live.record.attempt == id.attempt)
    }

    /// Puts a live task on a node, or changes its phase there.
    pub(super) fn book(&mut self, key: JobKey, task: u64, id: NodeId, phase: Phase) {
        let (Some(job), Some(node)) = (self.jobs.get_mut(&key), self.nodes.get_mut(&id)) else {
            return;
        };
        let Some(live) = job.live.get_mut(&task) else { return };
        let slots = node.slots();
        let microslots = match live.booking {
            _ if job.lending.contains_key(&task) => 0,
            Some(old) if old.microslots > 0 => old.microslots,
            _ => job.spec.holds(0, slots).microslots,
        };
        let booking = Booking { node: id, phase, microslots };
        let old = live.booking.replace(booking);
        let [was, is] = [old, Some(booking)].map(queued_count);
        node.queued = node.queued + is - was;
        self.queued = self.queued + is - was;
        let holding = node.held.entry(key).or_insert_with(|| {
            job.nodes.insert(id);
            Holding::default()
        });
        match old {
            Some(old) => leave_phase(job, holding, task, old),
            None => {
                holding.tasks.insert(task);
                job.requeued.remove(&task);
            }
        }
        enter_phase(job, holding, task, booking);
        self.unsettled.insert(key);
        if let Phase::Recalled(Some(idle)) = phase
            && let Some(node) = self.nodes.get_mut(&idle)
        {
            node.awaited += 1;
        }
        self.answer_recall(old);
    }

    /// Takes a live task off its node. The caller ends it or queues it again.
    pub(super) fn unbook(&mut self, key: JobKey, task: u64) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        let Some(old) = job.live.get_mut(&task).and_then(|live| live.booking.take()) else {
            return;
        };
        let Some(node) = self.nodes.get_mut(&old.node) else { return };
        node.queued -= queued_count(Some(old));
        self.queued -= queued_count(Some(old));
        let crowded = node.held.len() > JOBS_KNOWN_PER_NODE;
        let Some(holding) = node.held.get_mut(&key) else { return };
        holding.tasks.remove(&task);
        leave_phase(job, holding, task, old);
        if crowded && holding.tasks.is_empty() {
            job.nodes.remove(&old.node);
            self.forget_on_node(key, old.node);
        }
        self.answer_recall(Some(old));
    }

    pub(super) fn forget_on_node(&mut self, key: JobKey, id: NodeId) {
        let forgotten = self.nodes.get_mut(&id).and_then(|node| node.held.remove(&key));
        if forgotten.is_some()
            && let Some(orders) = self.orders(id)
        {
            orders.forget(key);
        }
    }

    pub(super) fn save_live(&mut self, key: JobKey, task: u64) {
        let Some(job) = self.job_mut(key) else { return };
        let Some(live) = job.live.get(&task) else { return };
        let write = Write::Live { job: job.record.id, task, record: live.record.clone() };
        self.effects.writes.push(write);
    }

    /// Every task that a node holds.
    pub(super) fn held_by(&self, id: NodeId) -> Vec<(JobKey, u64)> {
        let holdings = self.nodes.get(&id).into_iter().flat_map(|node| &node.held);
        holdings.flat_map(|(key, held)| held.tasks.iter().map(|task| (*key, *task))).collect()
    }

    /// Lets the node that a task was asked back for look for work again, whatever the answer was.
    fn answer_recall(&mut self, old: Option<Booking>) {
        if let Some(Booking { phase: Phase::Recalled(Some(idle)), .. }) = old
            && let Some(node) = self.nodes.get_mut(&idle)
        {
            node.awaited -= 1;
            self.to_fill_first.insert(idle);
        }
    }
}

fn queued_count(booking: Option<Booking>) -> u32 {
    booking.is_some_and(|booking| booking.phase == Phase::Waiting).into()
}

fn enter_phase(job: &mut Job, holding: &mut Holding, task: u64, booking: Booking) {
    if booking.phase.holds_slot() {
        job.running += 1;
        job.share += booking.microslots;
    }
    match booking.phase {
        Phase::Started => holding.started += 1,
        Phase::Waiting => set_waiting(job, holding, task, booking.node, true),
        Phase::Starting | Phase::Recalled(_) => {}
    }
}

fn leave_phase(job: &mut Job, holding: &mut Holding, task: u64, booking: Booking) {
    if booking.phase.holds_slot() {
        job.running -= 1;
        job.share -= booking.microslots;
    }
    match booking.phase {
        Phase::Started => holding.started -= 1,
        Phase::Waiting => set_waiting(job, holding, task, booking.node, false),
        Phase::Starting | Phase::Recalled(_) => {}
    }
}

fn set_waiting(job: &mut Job, holding: &mut Holding, task: u64, node: NodeId, waiting: bool) {
    let had_none = holding.waiting.is_empty();
    set_member(&mut holding.waiting, task, waiting);
    if had_none != holding.waiting.is_empty() {
        set_member(&mut job.waiting_on, node, had_none);
    }
}
