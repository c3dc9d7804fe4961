//! Lays a job's attempts out in lanes: one for each slot, and as many as its transfers need.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use cluster_proto::pb;
use serde::Serialize;

use super::spans::{AttemptSpans, Span};

/// Bars wait in a queue of this length to be put in order of their start.
const REORDER_WINDOW: usize = 1 << 16;
/// A slot runs one stage at a time, so an overlap up to this long only shows that one result took
/// longer to arrive than another.
const JITTER_MICROS: i64 = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Track {
    Download,
    Slot,
    /// Tasks that have not ended, and fit in no slot's lane.
    Running,
    Upload,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub node: String,
    pub track: Track,
    /// The slot's number; otherwise 0.
    pub slot: u32,
    /// Tells apart lanes that are otherwise the same, from 0.
    pub row: usize,
}

impl Lane {
    pub fn label(&self) -> String {
        let name = match self.track {
            Track::Download => "download".to_owned(),
            Track::Slot => format!("slot {}", self.slot),
            Track::Running => "running".to_owned(),
            Track::Upload => "upload".to_owned(),
        };
        if self.row == 0 { name } else { format!("{name} ({})", self.row + 1) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bar {
    pub span: Span,
    pub lane: Lane,
    pub task: u64,
    pub stage: usize,
    pub failed: bool,
    /// Only its node knows its slot and stage.
    pub is_running: bool,
}

/// Takes tasks in the order in which they ended, and gives bars that never overlap in a lane.
#[derive(Default)]
pub struct Lanes {
    /// In a run, a bar's `stage` is its task's step.
    by_step: bool,
    waiting: BinaryHeap<Reverse<Bar>>,
    /// Placed last, when it is known which slots are free.
    running: BinaryHeap<Reverse<Bar>>,
    /// When each row is free again, by its first lane.
    free_at: BTreeMap<Lane, Vec<i64>>,
}

impl Lanes {
    pub fn new(job: &pb::Job) -> Self {
        Self { by_step: !job.steps.is_empty(), ..Self::default() }
    }

    pub fn add_ended(&mut self, task: &pb::Task) {
        let Some(attempt) = AttemptSpans::of(task) else { return };
        let failed_stage = attempt.result.cause().fault().map(|_| attempt.stages.len() - 1);
        for (stage, (span, usage)) in attempt.stages.iter().zip(&attempt.result.stages).enumerate()
        {
            let failed = failed_stage == Some(stage);
            let stage = if self.by_step { cluster_client::steps::step_of(task) } else { stage };
            let bar = Bar { stage, failed, ..bar(task, *span, Track::Slot, usage.slot) };
            self.waiting.push(Reverse(bar));
        }
        for (span, track) in [(attempt.download, Track::Download), (attempt.upload, Track::Upload)]
        {
            self.waiting.extend(span.map(|span| Reverse(bar(task, span, track, 0))));
        }
    }

    pub fn add_running(&mut self, task: &pb::Task, now: i64) {
        let span = Span { start: task.unix_micros.min(now), end: now };
        self.running.push(Reverse(Bar { is_running: true, ..bar(task, span, Track::Running, 0) }));
    }

    /// The bars that need wait no longer. Taking them keeps memory flat.
    pub fn settled(&mut self) -> impl Iterator<Item = Bar> {
        std::iter::from_fn(|| (self.waiting.len() > REORDER_WINDOW).then(|| self.place())?)
    }

    pub fn finish(mut self) -> impl Iterator<Item = Bar> {
        std::iter::from_fn(move || self.place().or_else(|| self.place_running()))
    }

    /// A running task most likely has the slot that came free nearest to its start.
    fn place_running(&mut self) -> Option<Bar> {
        let Reverse(mut bar) = self.running.pop()?;
        let Span { start, end } = bar.span;
        let free = self.free_at.iter_mut().filter(|(lane, rows)| {
            let is_free = rows[0] <= start.saturating_add(JITTER_MICROS);
            is_free && lane.track == Track::Slot && lane.node == bar.lane.node
        });
        let Some((lane, rows)) = free.min_by_key(|(_, rows)| rows[0].abs_diff(start)) else {
            self.waiting.push(Reverse(bar));
            return self.place();
        };
        let free_at = std::mem::replace(&mut rows[0], i64::MAX);
        bar.span = Span { start: start.max(free_at), end: end.max(free_at) };
        bar.lane = lane.clone();
        Some(bar)
    }

    fn place(&mut self) -> Option<Bar> {
        let Reverse(mut bar) = self.waiting.pop()?;
        let slack = if bar.lane.track == Track::Slot { JITTER_MICROS } else { 0 };
        let rows = self.free_at.entry(bar.lane.clone()).or_default();
        let latest = bar.span.start.saturating_add(slack);
        let row = rows.iter().position(|free_at| *free_at <= latest).unwrap_or_else(|| {
            rows.push(bar.span.start);
            rows.len() - 1
        });
        let start = bar.span.start.max(rows[row]);
        bar.span = Span { start, end: start.saturating_add_unsigned(bar.span.micros()) };
        bar.lane.row = row;
        rows[row] = bar.span.end;
        Some(bar)
    }
}

fn bar(task: &pb::Task, span: Span, track: Track, slot: u32) -> Bar {
    let lane = Lane { node: task.node.clone(), track, slot, row: 0 };
    Bar { span, lane, task: task.number, stage: 0, failed: false, is_running: false }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::fake_tasks::{EPOCH, FakeTask};

    fn bars(tasks: &[pb::Task]) -> Vec<Bar> {
        let mut lanes = Lanes::default();
        tasks.iter().for_each(|task| lanes.add_ended(task));
        lanes.finish().collect()
    }

    #[test]
    fn a_result_that_arrived_early_stays_in_its_slot_at_full_length() {
        let bars = bars(&[FakeTask::at(0.0, 1.0).task(1), FakeTask::at(0.9, 1.0).task(2)]);
        assert_eq!(bars[0].lane, bars[1].lane);
        assert_eq!(bars[1].span, Span::ending(bars[0].span.end + 1_000_000, 1_000_000));
    }

    #[test]
    fn a_running_task_takes_a_free_slots_lane_if_there_is_one() {
        let mut lanes = Lanes::default();
        lanes.add_ended(&FakeTask::at(0.0, 2.0).task(1));
        lanes.add_ended(&FakeTask { slot: 2, ..FakeTask::at(0.0, 5.0) }.task(2));
        for (number, start) in [(3, 0), (4, 2), (5, 5), (6, 6)] {
            let unix_micros = EPOCH + start * 1_000_000;
            let task = pb::Task { number, node: "a".into(), unix_micros, ..<_>::default() };
            lanes.add_running(&task, EPOCH + 9_000_000);
        }
        let running = lanes.finish().filter(|bar| bar.is_running);
        let labels: Vec<_> = running.map(|bar| bar.lane.label()).collect();
        assert_eq!(labels, ["running", "slot 1", "slot 2", "running (2)"]);
    }

    #[test]
    fn transfers_at_the_same_time_get_a_row_each() {
        let fetching =
            |start| FakeTask { download: 2.0, bytes: 1 << 20, ..FakeTask::at(start, 0.1) };
        let bars = bars(&[fetching(2.0).task(1), fetching(3.0).task(2), fetching(5.0).task(3)]);
        let downloads = bars.iter().filter(|bar| bar.lane.track == Track::Download);
        let labels: Vec<_> = downloads.map(|bar| bar.lane.label()).collect();
        assert_eq!(labels, ["download", "download (2)", "download"]);
    }
}
