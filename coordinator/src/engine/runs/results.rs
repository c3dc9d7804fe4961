//! Takes the results of a run's tasks: records each success, and tells the planner.

use bytes::Bytes;
use cluster_proto::{
    ids::JobKey,
    pb::{self, Cause},
};
use cluster_task::{key::Digest, workflow};

use super::{Engine, Run};
use crate::{
    core::{EndedRecord, Ending, JobRecord},
    store::{Result, RowId},
};

/// A task fails once its inputs have vanished this often between its grant and its start.
const MOST_LOSSES: u32 = 10;

impl Engine {
    /// Whether a file that the run must deliver stays on its node for lack of room here.
    pub(in crate::engine) fn lacks_room_to_deliver(&self, key: JobKey) -> bool {
        let due = self.runs.by_key.get(&key).into_iter().flat_map(|run| &run.redeliveries);
        due.flat_map(|due| due.blobs()).any(|(hash, _)| self.copies.lacks_room_for(hash))
    }

    /// A run's `input_digest` finds the task's record. Until its files are home, that must not
    /// tell a retry that it is done.
    pub(in crate::engine) fn forget_undelivered(&mut self, job: &JobRecord, ended: &EndedRecord) {
        if let (Some(_), Ok(identity)) = (&job.run, ended.input_digest[..].try_into()) {
            self.store.batch.save_task_record(&job.owner, identity, None);
        }
    }

    pub(super) fn judge_results(&mut self, key: JobKey, run: &mut Run) -> Result<()> {
        let endings = self.core.take_step_endings(key);
        if endings.is_empty() {
            return Ok(());
        }
        let is_misjudged = |task| run.misjudged.contains(task) && !run.handed_out.contains(task);
        // What such a task has made may differ from what the planner has gone by.
        let is_outdated = endings.iter().map(|ending| &ending.task).any(is_misjudged);
        for ending in endings {
            run.misjudged.remove(&ending.task);
            self.judge(key, run, ending)?;
        }
        if is_outdated {
            self.reset(run);
        }
        // Their files must be pinned before their nodes hear that the results are accepted.
        if run.planner.is_some() { self.plan(key, run, 0) } else { Ok(()) }
    }

    /// For a job that has just been submitted.
    pub(in crate::engine) fn record_forced_steps(&mut self, key: JobKey) {
        let forced = self.core.spec(key).map(|spec| workflow::forced_steps(key, spec.wire()));
        forced.into_iter().flatten().for_each(|step| drop(self.save_task_record(key, step)));
    }

    /// Returns what finds it again.
    pub(super) fn save_task_record(
        &mut self,
        key: JobKey,
        (identity, record): (Digest, pb::TaskRecord),
    ) -> Bytes {
        let owner = &self.core.record(key).expect("the core has the run").owner;
        self.store.batch.save_task_record(owner, identity, Some(&record));
        Bytes::copy_from_slice(&identity)
    }

    fn judge(&mut self, key: JobKey, run: &mut Run, mut ending: Ending) -> Result<()> {
        let (task, is_awaited) =
            (self.task_of(key, ending.task), run.handed_out.remove(&ending.task));
        let EndedRecord { item, result, input_digest, .. } = &mut *ending.record;
        let (ticket, keep) = (std::mem::take(input_digest), item.keep.take().unwrap_or_default());
        match result.cause() {
            Cause::Succeeded => {
                let outputs = result.outputs.clone();
                result.outputs.retain(|file| workflow::comes_home(&keep.except, &file.path));
                if let Some(record) = workflow::record(&ticket, outputs.clone(), key) {
                    *input_digest = self.save_task_record(key, record);
                }
                if is_awaited {
                    self.ask_planner(key, run, |planner, facts| {
                        planner.on_succeeded(task, &ticket, outputs, facts);
                    })?;
                }
            }
            Cause::InputLost if run.may_wait_again(&ending) => {
                self.flush()?;
                let row = RowId::of(ending.job, ending.task);
                self.store.batch.save_live(row, None);
                self.store.batch.save_inputs(row, None);
                // Were its number used again, this result would pass for the next attempt's if it
                // came twice.
                let (attempts, round) = (ending.record.attempts, EndedRecord::VOID);
                let result = pb::TaskResult::bare(pb::Outcome::new(Cause::InputLost, ""));
                let void = EndedRecord { attempts, round, result, ..Default::default() };
                self.store.batch.amend_ended(row, void.into());
                if is_awaited {
                    run.planner().on_input_lost(task);
                }
                return Ok(());
            }
            _ if is_awaited => run.planner().on_failed(task),
            _ => {}
        }
        self.core.on_task_judged(key, ending);
        Ok(())
    }
}

impl Run {
    fn may_wait_again(&mut self, ending: &Ending) -> bool {
        let losses = self.losses.entry(ending.task).or_default();
        *losses += 1;
        *losses < MOST_LOSSES
    }
}
