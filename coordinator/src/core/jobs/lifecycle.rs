//! A job from submission to its end: items, pauses, cancellation and halts.

use cluster_proto::{
    ids::TaskNumber,
    pb::{self, Cause, TaskState, halt::Threshold},
};

use super::{Job, Role, Work};
use crate::core::{Intake, JobRecord, JobState, Pause, Stop, Turn, Write};

const NOTICES_PER_JOB: usize = 20;
const NOTICE_BYTES: usize = 1_000;

impl Job {
    pub fn add_items(&mut self, count: u64, open: bool, turn: &mut Turn) {
        if count > 0 {
            self.record.fed_unix_micros = turn.now.unix_micros;
        }
        self.record.counts.total += count;
        self.record.set_intake(if open { Intake::Open } else { Intake::Complete });
        self.halt_if_due(turn);
    }

    pub fn add_inputs(&mut self, through: u64, shared: Option<Vec<pb::File>>, turn: &mut Turn) {
        self.record.fed_unix_micros = turn.now.unix_micros;
        self.record.provided = through;
        if let Some(shared) = shared {
            self.shared = shared;
            self.save_definition(turn);
        }
    }

    /// `works` are the tasks up to `through` that have no result. Some end without running.
    pub fn load(&mut self, works: Vec<Work>, through: u64, turn: &mut Turn) {
        self.loaded = through;
        self.window.reserve(works.len());
        for mut work in works {
            // A task that ends here may halt the job.
            if !self.is_active() || self.live.contains_key(&work.task) {
                continue;
            }
            let verdict = work.inputs.as_mut().and_then(|inputs| inputs.outcome.take());
            match work.item.skip.then(|| pb::Outcome::new(Cause::Skipped, "")).or(verdict) {
                Some(outcome) => self.end_pending(work, outcome, turn),
                None => self.window.push_back(work),
            }
        }
    }

    /// Ends the first task of the window without running it.
    pub fn end_next(&mut self, outcome: pb::Outcome, turn: &mut Turn) {
        let work = self.window.pop_front().expect("the caller saw the task");
        self.end_pending(work, outcome, turn);
    }

    pub fn add_notice(&mut self, mut text: String) {
        text.truncate(text.floor_char_boundary(NOTICE_BYTES));
        let notices = &mut self.record.notices;
        if notices.len() < NOTICES_PER_JOB && !notices.contains(&text) {
            notices.push(text);
        }
    }

    /// Cancels a task that has no result. Returns whether a node has it, and must be told.
    pub fn cancel_task(&mut self, work: Work, turn: &mut Turn) -> bool {
        let task = work.task;
        if let Some(live) = self.live.get_mut(&task) {
            live.record.cancelled = true;
            if live.record.granted {
                self.save_live(task, turn);
                return true;
            }
            self.end_as(task, Cause::Cancelled, String::new(), turn);
        } else if self.record.untouched_state(task) == TaskState::Pending {
            self.window.retain(|pending| pending.task != task);
            self.end_pending(work, pb::Outcome::new(Cause::Cancelled, ""), turn);
        }
        false
    }

    /// `None` lets it go on.
    pub fn pause(&mut self, pause: Option<Pause>) {
        if matches!(self.record.state(), JobState::Going | JobState::Paused(_)) {
            self.record.set_state(pause.map_or(JobState::Going, JobState::Paused));
            self.change.paused_or_stopped |= pause.is_some();
        }
    }

    /// For a reason of its own, so that no retry of an earlier job revives it.
    pub fn cancel(&mut self, reason: String, turn: &mut Turn) {
        self.stop(Stop::Cancelled, reason, turn);
        self.record.blocking_job_ids.clear();
    }

    pub fn stop(&mut self, stop: Stop, reason: String, turn: &mut Turn) {
        match (self.record.state(), stop) {
            (JobState::Going | JobState::Paused(_), _)
            | (JobState::Stopping(Stop::Halted), Stop::Cancelled) => {}
            (JobState::Stopping(_) | JobState::Finished(_), _) => return,
        }
        self.record.set_state(JobState::Stopping(stop));
        self.record.reason = reason;
        self.record.blocking_job_ids.clear();
        self.cut_short();
        self.window = Default::default();
        self.change.paused_or_stopped = true;
        for task in self.requeued.iter().copied().collect::<Vec<TaskNumber>>() {
            self.end_as(task, Cause::Cancelled, String::new(), turn);
        }
    }

    /// The submitter could not put a task's outputs in place, or has now managed to.
    pub fn recount_delivery(
        &mut self,
        task: TaskNumber,
        from: TaskState,
        to: TaskState,
        turn: &mut Turn,
    ) {
        self.record.recount_in_step(task, Some(from), Some(to));
        *self.record.count_mut(from) -= 1;
        *self.record.count_mut(to) += 1;
        self.halt_if_due(turn);
    }

    pub fn count_outputs_freed(&mut self) {
        let JobRecord { abandoned, uncollected, .. } = &mut self.record;
        let count = if *abandoned > 0 { abandoned } else { uncollected };
        // Format 1 did not count what was abandoned.
        *count = count.saturating_sub(1);
    }

    /// Closes it without its last item, if it is open.
    pub(super) fn cut_short(&mut self) {
        if self.record.intake() == Intake::Open {
            self.record.set_intake(Intake::CutShort);
        }
    }

    pub(super) fn halt_if_due(&mut self, turn: &mut Turn) {
        let Some(halt) = self.spec.wire().halt else { return };
        let counts = &self.record.counts;
        let failures = (counts.failed + counts.lost).saturating_sub(self.record.failures_left_out);
        let due = match halt.threshold {
            Some(Threshold::Failures(limit)) => failures >= limit,
            Some(Threshold::Percent(percent)) => {
                self.record.intake() != Intake::Open
                    && failures * 100 >= counts.total * u64::from(percent)
            }
            None => false,
        };
        if due && failures > 0 {
            let tasks = if failures == 1 { "task" } else { "tasks" };
            let stop = if halt.now { Stop::HaltedNow } else { Stop::Halted };
            self.stop(stop, format!("halted after {failures} failed {tasks}"), turn);
        }
    }

    /// Returns whether it has finished just now.
    pub(super) fn finish_if_done(&mut self, turn: &mut Turn) -> bool {
        let record = &self.record;
        // Nobody is there to provide the inputs of a job that was just cut short.
        let abandoned = record.may_reopen() && self.available() == 0;
        let (is_busy, has_no_more) = match &self.role {
            Role::Run { steps, is_exhausted } => {
                (!steps.is_empty() || self.has_endings(), *is_exhausted)
            }
            Role::Plain | Role::Step { .. } => (!self.live.is_empty(), record.tasks_left() == 0),
        };
        let is_done = !is_busy
            && record.intake() != Intake::Open
            && (record.is_stopped() || abandoned || has_no_more);
        if record.is_finished() || !is_done || self.waits_for_residents() {
            return false;
        }
        self.record.set_state(JobState::Finished(self.record.stop()));
        self.record.finished_unix_micros = turn.now.unix_micros;
        if !self.is_step() {
            self.release_data(turn);
        }
        true
    }

    fn release_data(&mut self, turn: &mut Turn) {
        let (record, pipe) = (&mut self.record, self.spec.wire().pipe);
        if (self.spec.moves_data() || record.run.is_some()) && !record.may_reopen() {
            turn.effects.writes.push(Write::ReleaseInputs { job: record.job_id(), pipe });
        }
        if pipe && !self.spec.has_outputs() && record.stop() == Some(Stop::Cancelled) {
            record.abandoned += std::mem::take(&mut record.uncollected);
            turn.effects.writes.push(Write::AbandonOutputs { job: record.job_id() });
        }
    }
}
