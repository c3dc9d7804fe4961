//! Jobs' items, in chunks, and the loads that join them to their input files.

use std::ops::{ControlFlow, RangeInclusive};

use cluster_proto::{
    ids::{JobId, TaskNumber},
    limits,
    pb::{self, Cause},
};
use prost::Message;

use super::{
    Result, RowId, Store, StoreError, Tables,
    postgres::Column,
    values::{blob, task_in},
};
use crate::core::{JobRecord, LiveRecord, Work};

/// Large enough that storing a million items is a few thousand inserts, and small enough that
/// finding one item is quick.
const CHUNK_ITEMS: u32 = 512;
const CHUNK_BYTES: usize = 32 << 10;

/// Length-delimited items. Its row is that of the last one's task.
#[derive(Default)]
pub struct Chunk {
    pub count: u32,
    pub items: Vec<u8>,
}

impl Chunk {
    pub fn pack(job: JobId, after: u64, items: &[pb::Item]) -> Vec<(RowId, Self)> {
        let (mut chunks, mut chunk) = (Vec::new(), Self::default());
        for (item, task) in items.iter().zip(after + 1..) {
            prost::encoding::encode_varint(item.encoded_len() as u64, &mut chunk.items);
            item.encode_raw(&mut chunk.items);
            chunk.count += 1;
            if chunk.count == CHUNK_ITEMS
                || chunk.items.len() >= CHUNK_BYTES
                || task == after + items.len() as u64
            {
                chunks.push((RowId::of(job, TaskNumber(task)), std::mem::take(&mut chunk)));
            }
        }
        chunks
    }
}

/// The tasks of a range that have no result in this round.
pub struct Window {
    pub works: Vec<Work>,
    /// The places in `works` of those that have one from an earlier round.
    pub voided: Vec<usize>,
    /// Where the range was cut, to bound the window's size.
    pub through: u64,
}

/// Is shown each item, still encoded, until it breaks.
pub trait Visitor: FnMut(TaskNumber, &[u8]) -> Result<ControlFlow<()>> {}
impl<F: FnMut(TaskNumber, &[u8]) -> Result<ControlFlow<()>>> Visitor for F {}

impl Store {
    pub fn load_window(
        &self,
        record: &JobRecord,
        has_inputs: bool,
        tasks: &RangeInclusive<u64>,
    ) -> Result<Window> {
        let (job, mut bytes) = (record.job_id(), 0);
        let ended = self.ended_states(job, tasks)?;
        let mut window = Window { works: Vec::new(), voided: Vec::new(), through: *tasks.end() };
        self.visit_items(job, tasks, |task, item| {
            match ended.get(&task) {
                _ if !record.is_in_round(task) => return Ok(ControlFlow::Continue(())),
                Some(&(state, round)) if record.counts_result(state, round) => {
                    return Ok(ControlFlow::Continue(()));
                }
                Some(_) => window.voided.push(window.works.len()),
                None => {}
            }
            let work = self.work(RowId::of(job, task), has_inputs, item)?;
            bytes += item.len() + work.inputs.as_ref().map_or(0, |inputs| inputs.encoded_len());
            window.works.push(work);
            if bytes < limits::BATCH_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            window.through = task.0;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(window)
    }

    /// The tasks that were live at the last commit.
    pub fn load_live(&self, job: JobId, has_inputs: bool) -> Result<Vec<(Work, LiveRecord)>> {
        let mut live = Vec::new();
        let records = self.tables.live_tasks(job)?;
        // Live tasks come in runs, and a run's items are in the same few chunks.
        for run in records.chunk_by(|(task, _), (next, _)| next.0 - task.0 < CHUNK_ITEMS.into()) {
            let tasks = run[0].0.0..=run[run.len() - 1].0.0;
            let mut run = run.iter().peekable();
            self.visit_items(job, &tasks, |task, item| {
                if let Some((_, record)) = run.next_if(|(wanted, _)| *wanted == task) {
                    live.push((self.work(RowId::of(job, task), has_inputs, item)?, record.clone()));
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(live)
    }

    /// One task's item, with no inputs.
    pub fn load_task(&self, task: RowId) -> Result<Work> {
        let mut work = None;
        self.visit_items(task.job(), &(task.task().0..=task.task().0), |_, item| {
            work = Some(self.work(task, false, item)?);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(work.expect("a visit finds each item of its range, or fails"))
    }

    fn work(&self, task: RowId, has_inputs: bool, item: &[u8]) -> Result<Work> {
        let missing = || pb::Inputs {
            outcome: Some(pb::Outcome::new(Cause::BadInput, "its inputs were not provided")),
            ..pb::Inputs::default()
        };
        let inputs = match has_inputs {
            true => Some(Box::new(self.inputs(task)?.unwrap_or_else(missing))),
            false => None,
        };
        Ok(Work { task: task.task(), item: pb::Item::decode(item)?, inputs, earlier_attempts: 0 })
    }

    pub(super) fn inputs(&self, task: RowId) -> Result<Option<pb::Inputs>> {
        match self.batch.inputs.get(&task) {
            Some(encoded) => Ok(encoded.clone().map(pb::Inputs::decode).transpose()?),
            None if self.batch.cleared_inputs.contains(&task.job()) => Ok(None),
            None => self.tables.message(Column::Inputs, task),
        }
    }

    fn visit_items(
        &self,
        job: JobId,
        tasks: &RangeInclusive<u64>,
        visit: impl Visitor,
    ) -> Result<()> {
        let mut walk = Walk { job, left: tasks.clone(), visit };
        self.tables.walk(&mut walk)?;
        let (first, last) = RowId::after(job, *walk.left.start());
        for (row, chunk) in self.batch.chunks.range(first..=last) {
            if walk.left.is_empty() {
                break;
            }
            walk.chunk(row.task(), chunk.count, &chunk.items)?;
        }
        walk.finish()
    }
}

impl Tables {
    pub fn visit_items(
        &self,
        job: JobId,
        tasks: &RangeInclusive<u64>,
        visit: impl Visitor,
    ) -> Result<()> {
        let mut walk = Walk { job, left: tasks.clone(), visit };
        self.walk(&mut walk)?;
        walk.finish()
    }

    fn walk(&self, walk: &mut Walk<impl Visitor>) -> Result<()> {
        if walk.left.is_empty() {
            return Ok(());
        }
        let (first, last) = RowId::after(walk.job, *walk.left.start());
        let expected = (walk.left.end() - walk.left.start()).div_ceil(CHUNK_ITEMS.into()) + 1;
        self.scan("chunks", &["count", "items"], first..=last, expected as usize, |row| {
            walk.chunk(task_in(row, 0)?, row.get(1)?, blob(row, 2)?)?;
            Ok(!walk.left.is_empty())
        })
    }
}

/// A pass over chunks, which fails rather than leave out an item.
struct Walk<V> {
    job: JobId,
    left: RangeInclusive<u64>,
    visit: V,
}

impl<V: Visitor> Walk<V> {
    fn chunk(&mut self, last: TaskNumber, count: u32, mut rest: &[u8]) -> Result<()> {
        let end = *self.left.end();
        for task in (last.0 + 1).saturating_sub(count.into())..=last.0.min(end) {
            let length = prost::decode_length_delimiter(&mut rest)?;
            let item = rest.split_off(..length).filter(|_| task <= *self.left.start());
            let item = item.ok_or_else(|| self.missing())?;
            if task == *self.left.start() {
                if (self.visit)(TaskNumber(task), item)?.is_break() {
                    self.left = end + 1..=end;
                    break;
                }
                self.left = task + 1..=end;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        if self.left.is_empty() { Ok(()) } else { Err(self.missing()) }
    }

    fn missing(&self) -> StoreError {
        StoreError::Record(format!("item {} of job {} is missing", self.left.start(), self.job))
    }
}
