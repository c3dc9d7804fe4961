//! Sums a job's ended tasks one at a time, in memory that does not grow with their number.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use cluster_client::steps::step_of;
use cluster_proto::pb;

use super::{coverage::Coverage, histogram::Histogram};
use crate::{
    monitor::spans::{AttemptSpans, Span},
    render::seconds,
};

/// How many tasks a list of the slowest, or of examples, names.
const LISTED: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// In a run, each step takes the place of a stage.
    by_step: bool,
    /// The task that ran and ended last; 0 if none has.
    pub last_to_end: u64,
    /// Of the last task added.
    pub sequence: u64,
    /// From the first start to the last end.
    pub period: Option<Span>,
    /// When any attempt was under way.
    pub active: Coverage,
    pub durations: Histogram,
    /// Slowest first.
    pub slowest: Vec<pb::Task>,
    pub succeeded: u64,
    /// Those before each task's last.
    pub repeated_attempts: u64,
    pub failures: BTreeMap<FailureKind, Failures>,
    pub stages: Vec<StageTally>,
    pub nodes: BTreeMap<String, NodeTally>,
    /// When any download, and any upload, was under way, and the bytes of those transfers.
    pub link: [Coverage; 2],
    pub link_bytes: f64,
    /// What went straight from node to node.
    pub peer_bytes: u64,
    /// What went from node to node through the coordinator.
    pub relayed_bytes: u64,
    /// Of skipped tasks' files that nodes still had, and sent home.
    pub pulled_bytes: u64,
    pub spool_wait: Coverage,
    /// When the last task began to compute. From then on a free slot had nothing to take.
    pub last_start: i64,
    /// The stages that ended after `last_start`.
    pub tail: BinaryHeap<Reverse<TailStage>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailureKind {
    cause: i32,
    stage: u32,
    exit_code: Option<i32>,
    signal: Option<i32>,
}

#[derive(Clone, Debug, Default)]
pub struct Failures {
    pub count: u64,
    pub first: pb::Outcome,
    pub examples: Vec<u64>,
    pub by_node: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default)]
pub struct StageTally {
    pub durations: Histogram,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub wait_seconds: f64,
    pub preemptions: f64,
    pub peak_memory_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct NodeTally {
    pub tasks: u64,
    pub failed: u64,
    pub first_start: i64,
    pub highest_slot: u32,
    /// For each stage.
    pub wall_seconds: Vec<f64>,
    /// Of tasks that have not ended.
    pub running_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub transfers: Coverage,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TailStage {
    pub end: i64,
    pub start: i64,
    pub node: String,
    pub stage: usize,
    pub task: u64,
    pub task_micros: u64,
}

impl Tally {
    pub fn new(job: &pb::Job) -> Self {
        Self { by_step: !job.steps.is_empty(), ..Self::default() }
    }

    /// Where a task's stage is counted.
    fn place(&self, task: &pb::Task, stage: usize) -> usize {
        if self.by_step { step_of(task) } else { stage }
    }

    pub fn add(&mut self, task: &pb::Task) {
        self.sequence = self.sequence.max(task.sequence);
        self.succeeded += u64::from(task.state() == pb::TaskState::Succeeded);
        self.repeated_attempts += u64::from(task.attempts.saturating_sub(1));
        let outcome = task.result.as_ref().and_then(|result| result.outcome.as_ref());
        let failure = outcome.filter(|outcome| outcome.cause().fault().is_some());
        if let Some(outcome) = failure {
            self.add_failure(task, outcome);
        }
        if let Some(result) =
            task.result.as_ref().filter(|_| task.state() == pb::TaskState::Skipped)
        {
            self.pulled_bytes = self.pulled_bytes.saturating_add(result.bytes_out);
        }
        let Some(attempt) = AttemptSpans::of(task) else { return };
        let result = attempt.result;
        self.durations.add(result.wall_micros());
        self.add_if_slow(task);
        self.last_to_end = task.number;
        self.add_stages(task, result);
        self.add_spans(task, attempt.whole, &attempt.stages, result.wall_micros());
        self.spool_wait.add(attempt.spool_wait);
        let from_peers = result.peer_bytes_in.min(result.bytes_in);
        self.peer_bytes = self.peer_bytes.saturating_add(from_peers);
        self.relayed_bytes = self.relayed_bytes.saturating_add(result.relayed_bytes_in);
        // The time of a download that other nodes shared in says nothing of the coordinator's link.
        let download = attempt.download.filter(|_| from_peers == 0);
        let directions = [(download, result.bytes_in), (attempt.upload, result.bytes_out)];
        for (link, (span, bytes)) in self.link.iter_mut().zip(directions) {
            let Some(span) = span else { continue };
            link.add(span);
            self.link_bytes += bytes as f64;
        }
        let step = self.by_step.then(|| step_of(task));
        self.node(task, attempt.whole.start).add(&attempt, step, failure.is_some());
    }

    /// Counts a task that has not ended as occupying its node until `now`.
    pub fn add_running(&mut self, task: &pb::Task, now: i64) {
        let span = Span { start: task.unix_micros.min(now), end: now };
        self.add_spans(task, span, &[span], span.micros());
        self.node(task, span.start).running_seconds += span.seconds();
    }

    fn node(&mut self, task: &pb::Task, start: i64) -> &mut NodeTally {
        let fresh = || NodeTally { first_start: start, ..NodeTally::default() };
        let node = self.nodes.entry(task.node.clone()).or_insert_with(fresh);
        node.first_start = node.first_start.min(start);
        node
    }

    fn add_failure(&mut self, task: &pb::Task, outcome: &pb::Outcome) {
        let &pb::Outcome { cause, stage, exit_code, signal, .. } = outcome;
        let stage = self.place(task, stage as usize) as u32;
        let kind = FailureKind { cause, stage, exit_code, signal };
        let fresh =
            || Failures { first: pb::Outcome { stage, ..outcome.clone() }, ..Failures::default() };
        let failures = self.failures.entry(kind).or_insert_with(fresh);
        failures.count += 1;
        failures.examples.push(task.number);
        failures.examples.sort_unstable();
        failures.examples.truncate(LISTED);
        if !task.node.is_empty() {
            *failures.by_node.entry(task.node.clone()).or_default() += 1;
        }
    }

    fn add_if_slow(&mut self, task: &pb::Task) {
        let wall = |task: &pb::Task| task.result.as_ref().map_or(0, pb::TaskResult::wall_micros);
        let place = self.slowest.partition_point(|slower| wall(slower) >= wall(task));
        if place < LISTED {
            self.slowest.insert(place, task.clone());
            self.slowest.truncate(LISTED);
        }
    }

    fn add_stages(&mut self, task: &pb::Task, result: &pb::TaskResult) {
        for (index, usage) in result.stages.iter().enumerate() {
            let place = self.place(task, index);
            self.stages.resize_with(self.stages.len().max(place + 1), StageTally::default);
            let stage = &mut self.stages[place];
            match (self.by_step, index) {
                (false, _) => stage.durations.add(usage.wall_micros),
                (true, 0) => stage.durations.add(result.wall_micros()),
                (true, _) => {}
            }
            stage.wall_seconds += seconds(usage.wall_micros);
            stage.cpu_seconds += seconds(usage.cpu_micros);
            stage.wait_seconds += seconds(usage.wait_micros);
            stage.preemptions += usage.preemptions as f64;
            stage.peak_memory_bytes = stage.peak_memory_bytes.max(usage.peak_memory_bytes);
        }
    }

    fn add_spans(&mut self, task: &pb::Task, whole: Span, stages: &[Span], task_micros: u64) {
        let period = self.period.get_or_insert(whole);
        *period = Span { start: period.start.min(whole.start), end: period.end.max(whole.end) };
        self.active.add(whole);

        self.last_start = self.last_start.max(stages.first().map_or(0, |first| first.start));
        for (stage, &Span { start, end }) in stages.iter().enumerate() {
            let (stage, node, task) = (self.place(task, stage), task.node.clone(), task.number);
            self.tail.push(Reverse(TailStage { end, start, node, stage, task, task_micros }));
        }
        while self.tail.peek().is_some_and(|Reverse(stage)| stage.end <= self.last_start) {
            self.tail.pop();
        }
    }
}

impl NodeTally {
    fn add(&mut self, attempt: &AttemptSpans, step: Option<usize>, failed: bool) {
        let result = attempt.result;
        self.tasks += 1;
        self.failed += u64::from(failed);
        self.bytes_in = self.bytes_in.saturating_add(result.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(result.bytes_out);
        self.cpu_seconds += seconds(result.cpu_micros());
        for (stage, usage) in result.stages.iter().enumerate() {
            let place = step.unwrap_or(stage);
            self.wall_seconds.resize(self.wall_seconds.len().max(place + 1), 0.0);
            self.wall_seconds[place] += seconds(usage.wall_micros);
            self.highest_slot = self.highest_slot.max(usage.slot);
            self.peak_memory_bytes = self.peak_memory_bytes.max(usage.peak_memory_bytes);
        }
        attempt
            .download
            .into_iter()
            .chain(attempt.upload)
            .for_each(|span| self.transfers.add(span));
    }
}
