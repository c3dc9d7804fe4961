//! Sends a task to the node that has most of its kept inputs.
//!
//! Another node takes it only once it has been idle for as long as the files would take to move.

use std::time::Duration;

use cluster_proto::ids::{AttemptId, JobKey};
use rustc_hash::FxHashMap;

use super::{Placement, Placer, choice::LOOKAHEAD, locality::shorten};
use crate::core::{
    Core, Work,
    jobs::NextTask,
    nodes::{GrantKind, NodeId},
    timers::Timer,
};

/// Twice this many blobs are remembered at most.
const GENERATION: usize = 100_000;
/// Of a task that gathers more, so many come from everywhere that its place hardly matters.
const INPUTS_WEIGHED: usize = 32;
/// A guess at what a move costs: this, and its bytes at a gigabit.
const LEAST_MOVE: Duration = Duration::from_millis(20);
const BYTES_PER_MICROSECOND: u64 = 100;

#[derive(Default)]
pub struct KeptInputs {
    recent: FxHashMap<u64, Holders>,
    older: FxHashMap<u64, Holders>,
    /// Nodes that have left a slot idle for the sake of files elsewhere, and since when.
    idle_since: FxHashMap<NodeId, Duration>,
}

#[derive(Clone, Copy)]
enum Holders {
    Few([NodeId; 2]),
    /// Such as an index that every task reads, and that soon is on every node.
    Many,
}

impl KeptInputs {
    fn note(&mut self, blob: u64, node: NodeId) {
        let holders = match self.holders(blob) {
            None => Holders::Few([node; 2]),
            Some(Holders::Few(both)) if both.contains(&node) => Holders::Few(both),
            Some(Holders::Few([first, second])) if first == second => Holders::Few([first, node]),
            Some(_) => Holders::Many,
        };
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(blob, holders);
    }

    fn holders(&self, blob: u64) -> Option<Holders> {
        self.recent.get(&blob).or_else(|| self.older.get(&blob)).copied()
    }

    /// How many bytes of the task's kept inputs each node has.
    fn bytes_by_node(&self, work: &Work) -> Vec<(NodeId, u64)> {
        let mut totals: Vec<(NodeId, u64)> = Vec::new();
        let kept = work.files().iter().filter(|file| file.kept).take(INPUTS_WEIGHED);
        for content in kept.filter_map(|file| file.content.as_ref()) {
            let holders = shorten(&content.hash).and_then(|blob| self.holders(blob));
            let Some(Holders::Few(both)) = holders else { continue };
            for node in &both[usize::from(both[0] == both[1])..] {
                match totals.iter_mut().find(|(at, _)| at == node) {
                    Some((_, bytes)) => *bytes = bytes.saturating_add(content.size),
                    None => totals.push((*node, content.size)),
                }
            }
        }
        totals
    }
}

impl Core {
    pub fn note_kept_copy(&mut self, hash: &[u8], node: &str) {
        if let Some((blob, node)) = shorten(hash).zip(self.nodes.named(node)) {
            self.placement.kept_inputs.note(blob, node);
        }
    }

    /// The work of a task that has been granted and has not ended.
    pub fn work_of(&self, attempt: AttemptId) -> Option<&Work> {
        self.jobs.live_task(attempt.task_id()).map(|live| &live.work)
    }
}

impl Placement {
    /// The node that the task would best go to, if any.
    pub(super) fn home(&self, work: &Work) -> Option<NodeId> {
        let most = self.kept_inputs.bytes_by_node(work).into_iter().max_by_key(|(_, bytes)| *bytes);
        most.map(|(node, _)| node).or_else(|| self.locality.home(work))
    }
}

impl Placer<'_> {
    /// The task that the node should get in place of `next`, if it should get any now.
    pub(super) fn mind_kept_inputs(
        &mut self,
        key: JobKey,
        id: NodeId,
        next: NextTask,
        kind: GrantKind,
    ) -> Option<NextTask> {
        let (job, now) = (&self.jobs[key], self.turn.now.elapsed);
        let kept = &self.placement.kept_inputs;
        // What it costs to run a task here, and not where most of its bytes are.
        let cost = |work: &Work| {
            let totals = kept.bytes_by_node(work);
            let here = totals.iter().find(|(at, _)| *at == id).map_or(0, |(_, bytes)| *bytes);
            let could_run = |at: &NodeId| {
                self.nodes
                    .get(*at)
                    .is_some_and(|node| node.is_healthy() && node.can_run(job.spec()))
            };
            let most = totals.iter().filter(|(at, _)| could_run(at)).map(|(_, bytes)| *bytes).max();
            most.unwrap_or(0).saturating_sub(here)
        };
        let (index, bytes) = match next {
            NextTask::InWindow(index) if cost(&job.window()[index]) > 0 => {
                let costs = job.window().iter().take(LOOKAHEAD).map(cost).enumerate();
                costs.min_by_key(|(_, bytes)| *bytes)?
            }
            _ => return self.end_wait(id, kind, next),
        };
        if bytes > 0 {
            if kind != GrantKind::Idle {
                return None;
            }
            let since = *self.placement.kept_inputs.idle_since.entry(id).or_insert(now);
            let due = since + LEAST_MOVE + Duration::from_micros(bytes / BYTES_PER_MICROSECOND);
            if now < due {
                // Another job's task may be due sooner, so the node looks again as time passes.
                let soon = now + LEAST_MOVE.max((now - since) / 2);
                self.turn.timers.set(Timer::Patience(id), due.min(soon));
                return None;
            }
        }
        self.end_wait(id, kind, NextTask::InWindow(index))
    }

    pub fn end_patience(&mut self, id: NodeId) {
        self.placement.to_fill.insert(id);
    }

    pub(super) fn forget_patience(&mut self, id: NodeId) {
        if self.placement.kept_inputs.idle_since.remove(&id).is_some() {
            self.turn.timers.clear(Timer::Patience(id));
        }
    }

    /// A node with several idle slots has waited with all of them.
    fn end_wait(&mut self, id: NodeId, kind: GrantKind, next: NextTask) -> Option<NextTask> {
        if kind != GrantKind::Idle || self.nodes[id].idle_slots() <= 1 {
            self.forget_patience(id);
        }
        Some(next)
    }
}
