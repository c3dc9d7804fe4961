//! A task's attempts: how each begins, and whether its end means another try or the task's one
//! accepted result.

use cluster_proto::{
    ids::TaskNumber,
    outcome::Fault,
    pb::{self, Cause, TaskState},
};

use super::{Job, LiveTask, NextTask, Work};
use crate::core::{EndedRecord, Ending, JobRecord, LiveRecord, Turn, Write};

/// A task ends once nodes have reported this many faults of their own under it.
const MOST_FAULTS: u32 = 3;
/// Or after this many if the last node vanished, so that a poisonous task cannot take down node
/// after node. It is more, since in a wave of crashes some innocent task is hit three times.
const MOST_LOSSES: u32 = 5;

impl LiveTask {
    /// Whether so many nodes have vanished under it that one more would end it.
    pub fn may_be_poisonous(&self) -> bool {
        self.record.faults + 1 >= MOST_LOSSES
    }
}

impl Job {
    pub fn begin_attempt(&mut self, next: NextTask, node: &str, turn: &mut Turn) -> TaskNumber {
        let task = match next {
            NextTask::Requeued(task) => task,
            NextTask::InWindow(index) => {
                let work = self.window.remove(index).expect("the caller saw the task");
                let record = LiveRecord { attempt: work.earlier_attempts, ..LiveRecord::default() };
                let task = work.task;
                self.live.insert(task, LiveTask { work, record });
                task
            }
        };
        let terms = (self.record.revision, self.spec.wire().task_memory_bytes());
        let record = &mut self.live_mut(task).record;
        (record.revision, record.memory_bytes) = terms;
        record.attempt += 1;
        node.clone_into(&mut record.node);
        record.since_unix_micros = turn.now.unix_micros;
        if self.record.started_unix_micros == 0 {
            self.record.started_unix_micros = turn.now.unix_micros;
        }
        turn.totals.granted += 1;
        self.mark_granted(task, turn);
        task
    }

    /// Takes up an attempt that was given up on, since its node is back with it.
    pub fn resume_attempt(&mut self, task: TaskNumber, turn: &mut Turn) {
        self.live_mut(task).record.faults -= 1;
        self.mark_granted(task, turn);
    }

    /// Takes the result of a task's current attempt.
    pub fn end_attempt(
        &mut self,
        task: TaskNumber,
        mut result: pb::TaskResult,
        age_micros: u64,
        turn: &mut Turn,
    ) {
        let (cause, ran) = (result.cause(), !result.stages.is_empty());
        if ran {
            let latest = result.wall_micros();
            self.task_micros =
                Some(self.task_micros.map_or(latest, |usual| usual - usual / 4 + latest / 4));
        }
        self.record.keeps_files |= !result.kept_directory.is_empty();
        self.compare_shared_objects(&result);
        let &pb::JobSpec { retries, broadcast, .. } = self.spec.wire();
        let (at_most_once, is_wanted) = (self.spec.at_most_once(), self.is_wanted(task));
        let is_step = self.is_step();
        let record = &mut self.live_mut(task).record;
        let again = match cause.fault() {
            // Its run must make the input again.
            _ if cause == Cause::InputLost && is_step => false,
            Some(Fault::Task) => {
                record.failures += 1;
                record.failures <= retries
            }
            Some(Fault::Node) if ran && at_most_once => {
                let detail = result.outcome.take().map(|outcome| outcome.detail);
                result.outcome =
                    Some(pb::Outcome::new(Cause::NodeLost, detail.unwrap_or_default()));
                false
            }
            Some(Fault::Node) => {
                record.faults += u32::from(cause != Cause::NodeStopped);
                record.faults < MOST_FAULTS
            }
            Some(Fault::Submitter) | None => false,
        };
        if again && is_wanted && !broadcast {
            return self.repeat(task, result, age_micros, cause != Cause::NodeStopped, turn);
        }
        if again && cause.fault() == Some(Fault::Node) && !broadcast {
            result.outcome = Some(pb::Outcome::new(Cause::Cancelled, ""));
        }
        self.end_live(task, result, age_micros, turn);
    }

    /// Takes back an attempt that provably never started, at no cost to the task.
    pub fn undo_attempt(&mut self, task: TaskNumber, turn: &mut Turn) {
        self.live_mut(task).record.attempt -= 1;
        if self.spec.wire().broadcast {
            return self.end_as(task, Cause::NodeLost, "the node did not answer".to_owned(), turn);
        }
        self.live_mut(task).record.node.clear();
        self.requeue(task, turn);
    }

    /// Gives up on an attempt that may have started. `may_return` says that its agent may be alive.
    pub fn lose_attempt(&mut self, task: TaskNumber, why: &str, may_return: bool, turn: &mut Turn) {
        let (at_most_once, is_wanted) = (self.spec.at_most_once(), self.is_wanted(task));
        let record = &mut self.live_mut(task).record;
        record.faults += 1;
        record.adoptable = may_return;
        if is_wanted && at_most_once {
            self.end_as(task, Cause::NodeLost, format!("{why}, and the task may have run"), turn);
        } else if is_wanted && record.faults >= MOST_LOSSES {
            let detail = format!("{why}; {MOST_LOSSES} attempts at this task have been lost");
            self.end_as(task, Cause::NodeLost, detail, turn);
        } else {
            let lost = pb::TaskResult::bare(pb::Outcome::new(Cause::NodeLost, why));
            self.add_to_history(task, lost, 0, turn);
            if !may_return {
                self.live_mut(task).record.node.clear();
            }
            turn.totals.repeated += u64::from(is_wanted);
            self.requeue(task, turn);
        }
    }

    pub(super) fn save_live(&self, task: TaskNumber, turn: &mut Turn) {
        let record = self.live[&task].record.clone();
        turn.effects.writes.push(Write::Live { job: self.record.job_id(), task, record });
    }

    /// Ends a live task that no node has.
    pub(super) fn end_as(
        &mut self,
        task: TaskNumber,
        cause: Cause,
        detail: String,
        turn: &mut Turn,
    ) {
        self.end_live(task, pb::TaskResult::bare(pb::Outcome::new(cause, detail)), 0, turn);
    }

    /// Ends a task that was never granted in this round.
    pub(super) fn end_pending(&mut self, work: Work, outcome: pb::Outcome, turn: &mut Turn) {
        self.end(work, None, pb::TaskResult::bare(outcome), 0, turn);
    }

    /// Queues a task again after an attempt that gave this result.
    pub(super) fn repeat(
        &mut self,
        task: TaskNumber,
        result: pb::TaskResult,
        age_micros: u64,
        avoids_node: bool,
        turn: &mut Turn,
    ) {
        self.add_to_history(task, result, age_micros, turn);
        if !avoids_node {
            self.live_mut(task).record.node.clear();
        }
        turn.totals.repeated += 1;
        self.requeue(task, turn);
    }

    pub(super) fn is_wanted(&self, task: TaskNumber) -> bool {
        !self.live[&task].record.cancelled && !self.record.is_stopped()
    }

    /// Each node looks them up for itself, and again for a retry.
    fn compare_shared_objects(&mut self, result: &pb::TaskResult) {
        let digest = result.objects.as_ref().map_or(&[][..], |objects| &objects.shared_digest);
        let JobRecord { id, counts, shared_objects, .. } = &mut self.record;
        if digest.len() != blake3::OUT_LEN || shared_objects == digest {
            return;
        }
        if shared_objects.is_empty() || counts.succeeded + counts.skipped == 0 {
            *shared_objects = digest.to_vec();
        } else if result.cause() == Cause::Succeeded {
            let notice = format!(
                "warning: a --shared object has changed, and tasks have succeeded with each version; \
                 to run all with the new one, submit the job again with `--resume {id}`"
            );
            self.add_notice(notice);
        }
    }

    fn add_to_history(&self, task: TaskNumber, result: pb::TaskResult, age: u64, turn: &mut Turn) {
        let live = &self.live[&task].record;
        let attempt = pb::EarlierAttempt {
            attempt: live.attempt,
            round: self.record.round,
            node: live.node.clone(),
            started_unix_micros: live
                .since_unix_micros
                .saturating_add_unsigned(result.queued_micros),
            ended_unix_micros: turn.now.unix_micros.saturating_sub_unsigned(age),
            stderr_end: result.last_of_stderr(),
            outcome: result.outcome,
        };
        let (job, attempt) = (self.record.job_id(), Box::new(attempt));
        turn.effects.writes.push(Write::EarlierAttempt { job, task, attempt });
    }

    fn mark_granted(&mut self, task: TaskNumber, turn: &mut Turn) {
        let record = &mut self.live_mut(task).record;
        (record.granted, record.adoptable) = (true, false);
        self.requeued.remove(&task);
        self.save_live(task, turn);
    }

    fn requeue(&mut self, task: TaskNumber, turn: &mut Turn) {
        if !self.is_wanted(task) {
            return self.end_as(task, Cause::Cancelled, String::new(), turn);
        }
        self.live_mut(task).record.granted = false;
        self.requeued.insert(task);
        self.change.task_requeued = true;
        self.save_live(task, turn);
    }

    fn end_live(&mut self, task: TaskNumber, result: pb::TaskResult, age: u64, turn: &mut Turn) {
        let live = self.live.remove(&task).expect("a task ends once");
        self.requeued.remove(&task);
        self.end(live.work, Some(live.record), result, age, turn);
    }

    fn end(
        &mut self,
        work: Work,
        live: Option<LiveRecord>,
        mut result: pb::TaskResult,
        age_micros: u64,
        turn: &mut Turn,
    ) {
        let state = result.cause().final_state();
        let keeps_logs = self.spec.has_logs() && result.cause().fault() == Some(Fault::Task);
        if state != TaskState::Succeeded && !keeps_logs {
            result.outputs.clear();
        }
        count_in_totals(&mut turn.totals, state, &result);
        let piped = self.spec.wire().pipe && result.stdout.as_ref().is_some_and(|out| out.size > 0);
        let was_live = live.is_some();
        let (attempts, node) =
            live.map_or((work.earlier_attempts, String::new()), |live| (live.attempt, live.node));
        let record = Box::new(EndedRecord {
            round: self.record.round,
            sequence: self.record.sequence + 1,
            attempts,
            node,
            unix_micros: turn.now.unix_micros.saturating_sub_unsigned(age_micros),
            input_digest: work.input_digest(),
            after: work.inputs.as_ref().map_or(0, |inputs| inputs.after),
            item: work.item,
            uncollected: piped || !result.outputs.is_empty(),
            collected: false,
            result,
        });
        count_in_job(&mut self.record, &record);
        let ending = Ending {
            job: self.record.job_id(),
            task: work.task,
            record,
            was_live,
            has_inputs: self.spec.has_inputs() || self.is_step(),
            has_blobs: self.record.has_blobs,
        };
        if self.is_step() {
            return self.endings.push(ending);
        }
        turn.effects.writes.push(Write::Ended(ending));
        if matches!(state, TaskState::Failed | TaskState::Lost) {
            self.halt_if_due(turn);
        }
    }
}

fn count_in_totals(totals: &mut pb::Totals, state: TaskState, result: &pb::TaskResult) {
    totals.succeeded += u64::from(state == TaskState::Succeeded);
    totals.failed += u64::from(state == TaskState::Failed);
    totals.lost += u64::from(state == TaskState::Lost);
    totals.bytes_in = totals.bytes_in.saturating_add(result.bytes_in);
    totals.bytes_out = totals.bytes_out.saturating_add(result.bytes_out);
}

pub(super) fn count_in_job(record: &mut JobRecord, ended: &EndedRecord) {
    let result = &ended.result;
    record.sequence = ended.sequence;
    *record.count_mut(ended.state()) += 1;
    record.uncollected += u64::from(ended.uncollected);
    record.discarding_tasks += u64::from(result.discarded_files);
    for (sum, part) in [
        (&mut record.bytes_in, result.bytes_in),
        (&mut record.bytes_out, result.bytes_out),
        (&mut record.wall_micros, result.wall_micros()),
        (&mut record.cpu_micros, result.cpu_micros()),
    ] {
        *sum = sum.saturating_add(part);
    }
}
