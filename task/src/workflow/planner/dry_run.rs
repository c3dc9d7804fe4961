//! Lists what a run would do, by planning it as far as that goes with no task running.

use bytes::Bytes;
use cluster_proto::{
    ids::JobKey,
    pb::{self, ReasonKind},
};

use super::{
    Event, Phase, Planner, World,
    judge::{kind_of, reason},
};
use crate::{
    key::{Part, TaskKey},
    workflow::{Mistake, Task, graph::ReadId},
};

/// Each task that would run, or might, with its reason.
pub fn dry_run(
    spec: &pb::JobSpec,
    pages: Vec<pb::WorkflowPage>,
    world: &mut impl World,
) -> Result<pb::DryRunResponse, Mistake> {
    // No job has this key, so no record is its own.
    let mut planner = Planner::new(JobKey(0), spec, pages)?;
    let mut notices = planner.settle(world)?;
    for step in 0..planner.steps.len() as u32 {
        // One that runs only to bring a result home is taken to make what it made before.
        for index in 0..planner.steps[step as usize].tasks.len() as u32 {
            let kind = planner.state(Task { step, index }).order.as_ref().map(|it| it.1.kind());
            if matches!(kind, Some(ReasonKind::ResultMissing | ReasonKind::ResultChanged)) {
                planner.announce(Task { step, index }, false, world);
            }
        }
        notices.extend(planner.settle(world)?);
    }
    // A task that waits for one input will need its others too, if it runs.
    for id in (0..planner.reads.len() as u32).map(ReadId) {
        let is_certain = planner.graph.read(id).is_certain();
        if is_certain && planner.read(id).open > 0 {
            planner.secure(id, world);
        }
    }
    notices.extend(planner.settle(world)?);
    let mut planned = Vec::new();
    for step in 0..planner.steps.len() as u32 {
        if let Some(list) = planner.graph.late_lists(step as usize).next() {
            let glob = planner.graph.read(list).pattern.text();
            let item = Some(pb::Item { step, ..Default::default() });
            planned.push(pb::PlannedTask {
                item,
                reason: Some(reason(ReasonKind::ListPending, glob)),
            });
        }
        for index in 0..planner.steps[step as usize].tasks.len() as u32 {
            planned.extend(planner.planned(Task { step, index }, world));
        }
    }
    notices.extend(planner.settle(world)?);
    Ok(pb::DryRunResponse { tasks: planned, notices })
}

impl Planner {
    /// Returns the notices.
    fn settle(&mut self, world: &mut impl World) -> Result<Vec<String>, Mistake> {
        let mut notices = Vec::new();
        while self.has_work() {
            for event in self.advance(world, 1 << 10) {
                notices.extend(if let Event::Notice(text) = event { Some(text) } else { None });
            }
        }
        self.fatal.take().map_or(Ok(notices), Err)
    }

    fn planned(&mut self, task: Task, world: &mut impl World) -> Option<pb::PlannedTask> {
        let (item, reason) = match (self.state(task).phase, &self.state(task).order) {
            (Phase::Done, _) => return None,
            (_, Some(order)) => {
                (self.item(task).unwrap_or_else(|_| self.describe(task)), order.1.clone())
            }
            (_, None) => {
                self.forced_by(task, world);
                self.load_record(task, &self.identity(task), world);
                self.mention_replacements(task);
                (self.describe(task), self.why_waiting(task))
            }
        };
        Some(pb::PlannedTask { item: Some(item), reason: Some(reason) })
    }

    /// What is sure to make a task run if there is such a thing, and otherwise what it waits for.
    fn why_waiting(&mut self, task: Task) -> pb::Reason {
        let changed_input = self.changed_input(task);
        let inputs = || self.graph.inputs(task).map(|id| (id, &self.graph.read(id).pattern));
        let changed = || {
            let old = TaskKey::from_bytes(&self.state(task).record.as_ref()?.key)?;
            let part = old.difference(&self.key(task, &self.describe(task), b"")?)?;
            let names_matches = self.graph.step(task).names_inputs
                && inputs().any(|(_, pattern)| pattern.glob().is_some() || pattern.escapes());
            let is_unsure = part == Part::Inputs || (part == Part::Commands && names_matches);
            (!is_unsure).then(|| kind_of(part))
        };
        if let Some(kind) = self.why_unrecorded(task).or_else(changed) {
            return reason(kind, Bytes::new());
        }
        if let Some(id) = changed_input {
            return reason(ReasonKind::InputChanged, self.graph.read(id).pattern.text());
        }
        let pending = inputs().find(|(id, _)| self.read(*id).unknown > 0);
        reason(ReasonKind::InputPending, pending.map(|(_, it)| it.text()).unwrap_or_default())
    }

    /// One that is known already, and is not as the task last had it.
    fn changed_input(&mut self, task: Task) -> Option<ReadId> {
        let old = self.state(task).record.as_ref()?.inputs.clone();
        let mut inputs = Vec::from_iter(self.graph.inputs(task)).into_iter().zip(old);
        let changed =
            inputs.find(|(id, old)| self.read(*id).unknown == 0 && **old != self.digest(*id));
        changed.map(|(id, _)| id)
    }
}
