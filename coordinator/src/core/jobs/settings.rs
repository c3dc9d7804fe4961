//! Changes to a job's settings: by its user, and as its tasks turn out to need more memory.

use cluster_proto::{
    ids::TaskNumber,
    pb::{self, Cause},
    spec::Spec,
};

use super::Job;
use crate::core::{Turn, Write};

impl Job {
    pub fn revise(&mut self, spec: Spec, turn: &mut Turn) {
        if spec.wire() == self.spec.wire() {
            return;
        }
        self.record.revision += 1;
        if !spec.has_limits_of(&self.spec) {
            self.record.limits_revision = self.record.revision;
        }
        self.change.priority_raised |= spec.wire().priority > self.spec.wire().priority;
        self.change.revised = true;
        self.spec = spec;
        if !self.is_step() {
            self.save_definition(turn);
        }
    }

    /// Whether a live task was granted under other limits than the job has now.
    pub fn has_old_limits(&self, task: TaskNumber) -> bool {
        self.live[&task].record.revision < self.record.limits_revision
    }

    /// The memory for another attempt, if this one outgrew its own and may have more. That is no
    /// more than some node has `offered`, or one task would stall all that come after it.
    pub fn memory_to_try_next(
        &self,
        task: TaskNumber,
        result: &pb::TaskResult,
        offered: impl Iterator<Item = u64>,
    ) -> Option<u64> {
        let outcome = result.outcome.as_ref().filter(|of| of.cause() == Cause::OutOfMemory)?;
        let wire = self.spec.wire();
        if !self.is_wanted(task) || wire.stage_has_own_memory(outcome.stage as usize) {
            return None;
        }
        let had = self.live[&task].record.memory_bytes;
        let next = had.saturating_mul(2).min(wire.max_memory_bytes).min(offered.max()?);
        (next > had).then_some(next)
    }

    /// Has a task run again with at least this much, which every later one starts with too.
    pub fn repeat_with_memory(
        &mut self,
        task: TaskNumber,
        bytes: u64,
        result: pb::TaskResult,
        age_micros: u64,
        turn: &mut Turn,
    ) {
        if bytes > self.spec.wire().task_memory_bytes() {
            self.revise(self.spec.with_learned_memory(bytes), turn);
        }
        self.record.keeps_files |= !result.kept_directory.is_empty();
        self.repeat(task, result, age_micros, false, turn);
    }

    pub(super) fn save_definition(&self, turn: &mut Turn) {
        let definition = self.definition_with(self.spec.wire().clone());
        turn.effects.writes.push(Write::Definition(Box::new(definition)));
    }
}
