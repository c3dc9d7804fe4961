//! What becomes of a task when an attempt ends: another try, or its one accepted result.

use cluster_proto::{
    ids::JobKey,
    outcome::Fault,
    pb::{self, Cause, TaskState, halt::Threshold},
};
use prost::Message;

use super::{Core, EndedRecord, Ending, LiveRecord, Stop, Work, Write, job::Job, node::NodeId};

/// A task ends once nodes have reported this many faults of their own under it.
pub const MOST_FAULTS: u32 = 3;
/// Or after this many if the last node vanished, so that a poisonous task cannot take down node
/// after node. It is more, since in a wave of crashes some innocent task is hit three times.
const MOST_LOSSES: u32 = 5;

impl Core {
    /// Takes the result of a task's current attempt.
    pub(super) fn on_result(
        &mut self,
        node: NodeId,
        key: JobKey,
        task: u64,
        mut result: pb::TaskResult,
        age_micros: u64,
    ) {
        let cause = result.cause();
        self.judge_node(node, key, &result);
        self.unbook(key, task);
        let Some(job) = self.job_mut(key) else { return };
        let Some(live) = job.live.get_mut(&task) else { return };
        let ran = !result.stages.is_empty();
        if ran {
            let latest = result.wall_micros();
            job.task_micros =
                Some(job.task_micros.map_or(latest, |usual| usual - usual / 4 + latest / 4));
        }
        job.record.keeps_files |= !result.kept_directory.is_empty();
        let record = &mut live.record;
        let wanted = !record.cancelled && !job.record.is_stopped() && !job.spec.wire().broadcast;
        let again = match cause.fault() {
            Some(Fault::Task) => {
                record.failures += 1;
                record.failures <= job.spec.wire().retries
            }
            Some(Fault::Node) if ran && job.spec.at_most_once() => {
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
        if again && wanted {
            if cause == Cause::NodeStopped {
                record.node.clear();
            }
            self.totals.repeated += 1;
            return self.requeue(key, task);
        }
        if again && cause.fault() == Some(Fault::Node) && !job.spec.wire().broadcast {
            result.outcome = Some(pb::Outcome::new(Cause::Cancelled, ""));
        }
        self.end_live(key, task, result, age_micros);
    }

    /// Takes back an attempt that provably never started, at no cost to the task.
    pub(super) fn on_never_started(&mut self, key: JobKey, task: u64) {
        self.unbook(key, task);
        let Some(job) = self.job_mut(key) else { return };
        let Some(live) = job.live.get_mut(&task) else { return };
        live.record.attempt -= 1;
        if job.spec.wire().broadcast {
            return self.end_as(key, task, Cause::NodeLost, "the node did not answer".to_owned());
        }
        live.record.node.clear();
        self.requeue(key, task);
    }

    /// Gives up on an attempt that may have started. `may_return` says that its agent may be alive.
    pub(super) fn on_attempt_lost(&mut self, key: JobKey, task: u64, why: &str, may_return: bool) {
        self.unbook(key, task);
        let Some(job) = self.job_mut(key) else { return };
        let Some(live) = job.live.get_mut(&task) else { return };
        let record = &mut live.record;
        record.faults += 1;
        record.adoptable = may_return;
        let unwanted = record.cancelled || job.record.is_stopped();
        if !unwanted && job.spec.at_most_once() {
            self.end_as(key, task, Cause::NodeLost, format!("{why}, and the task may have run"));
        } else if !unwanted && record.faults >= MOST_LOSSES {
            let detail = format!("{why}; {MOST_LOSSES} attempts at this task have been lost");
            self.end_as(key, task, Cause::NodeLost, detail);
        } else {
            if !may_return {
                record.node.clear();
            }
            self.totals.repeated += u64::from(!unwanted);
            self.requeue(key, task);
        }
    }

    fn requeue(&mut self, key: JobKey, task: u64) {
        let Some(job) = self.job_mut(key) else { return };
        let Some(live) = job.live.get_mut(&task) else { return };
        if live.record.cancelled || job.record.is_stopped() {
            return self.end_as(key, task, Cause::Cancelled, String::new());
        }
        live.record.granted = false;
        job.requeued.insert(task);
        self.to_offer.insert(key);
        self.save_live(key, task);
    }

    /// Ends a live task that no node holds.
    pub(super) fn end_as(&mut self, key: JobKey, task: u64, cause: Cause, detail: String) {
        self.end_live(key, task, pb::TaskResult::bare(pb::Outcome::new(cause, detail)), 0);
    }

    fn end_live(&mut self, key: JobKey, task: u64, result: pb::TaskResult, age_micros: u64) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        let Some(live) = job.live.remove(&task) else { return };
        job.requeued.remove(&task);
        self.end(key, live.work, Some(live.record), result, age_micros);
    }

    /// Ends a task that was never granted in this round.
    pub(super) fn end_pending(&mut self, key: JobKey, work: Work, outcome: pb::Outcome) {
        self.end(key, work, None, pb::TaskResult::bare(outcome), 0);
    }

    fn end(
        &mut self,
        key: JobKey,
        work: Work,
        live: Option<LiveRecord>,
        mut result: pb::TaskResult,
        age_micros: u64,
    ) {
        let state = result.cause().final_state();
        if state != TaskState::Succeeded {
            result.outputs.clear();
        }
        self.count_in_totals(state, &result);
        let unix_micros = self.now.unix_micros.saturating_sub_unsigned(age_micros);
        let Some(job) = self.job_mut(key) else { return };
        let piped = job.spec.wire().pipe && result.stdout.as_ref().is_some_and(|out| out.size > 0);
        let was_live = live.is_some();
        let (attempts, node) =
            live.map_or((work.earlier_attempts, String::new()), |live| (live.attempt, live.node));
        let record = EndedRecord {
            round: job.record.round,
            sequence: job.record.sequence + 1,
            attempts,
            node,
            unix_micros,
            input_digest: work.input_digest(),
            item: work.item,
            uncollected: piped || !result.outputs.is_empty(),
            collected: false,
            result,
        };
        count_in_job(job, &record);
        let ending = Ending {
            job: job.record.id,
            task: work.task,
            record,
            was_live,
            has_inputs: job.spec.has_inputs(),
            has_blobs: job.record.has_blobs,
        };
        self.effects.writes.push(Write::Ended(Box::new(ending)));
        if matches!(state, TaskState::Failed | TaskState::Lost) {
            self.halt_if_due(key);
        }
    }

    fn count_in_totals(&mut self, state: TaskState, result: &pb::TaskResult) {
        let totals = &mut self.totals;
        totals.succeeded += u64::from(state == TaskState::Succeeded);
        totals.failed += u64::from(state == TaskState::Failed);
        totals.lost += u64::from(state == TaskState::Lost);
        totals.bytes_in = totals.bytes_in.saturating_add(result.bytes_in);
        totals.bytes_out = totals.bytes_out.saturating_add(result.bytes_out);
    }

    pub(super) fn halt_if_due(&mut self, key: JobKey) {
        let Some(Job { record, spec, .. }) = self.jobs.get(&key) else { return };
        let Some(halt) = spec.wire().halt else { return };
        let failures = record.counts.failed + record.counts.lost;
        let due = match halt.threshold {
            Some(Threshold::Failures(limit)) => failures >= limit,
            Some(Threshold::Percent(percent)) => {
                !record.open && failures * 100 >= record.counts.total * u64::from(percent)
            }
            None => false,
        };
        if due && failures > 0 {
            let tasks = if failures == 1 { "task" } else { "tasks" };
            let stop = if halt.now { Stop::HaltedNow } else { Stop::Halted };
            self.stop_job(key, stop, format!("halted after {failures} failed {tasks}"));
        }
    }
}

fn count_in_job(job: &mut Job, ended: &EndedRecord) {
    let (record, result) = (&mut job.record, &ended.result);
    record.sequence = ended.sequence;
    *record.count_mut(ended.state()) += 1;
    record.uncollected += u64::from(ended.uncollected);
    record.discarding_tasks += u64::from(result.discarded_files);
    let kept_stdout = result.stdout.iter().filter(|_| !job.spec.wire().pipe);
    let logs = kept_stdout.chain(&result.stderr).filter(|log| !log.hash.is_empty());
    let stored = logs.fold(ended.encoded_len() as u64, |sum, log| sum.saturating_add(log.size));
    for (sum, part) in [
        (&mut record.bytes_in, result.bytes_in),
        (&mut record.bytes_out, result.bytes_out),
        (&mut record.wall_micros, result.wall_micros()),
        (&mut record.cpu_micros, result.cpu_micros()),
        (&mut record.stored_bytes, stored),
    ] {
        *sum = sum.saturating_add(part);
    }
}
