//! Reads jobs and tasks from committed rows, a bounded page at a time.
//!
//! A listing is made on the deciding thread, with a copy of what only the core knows. It can then
//! be read on any thread, from a snapshot of the same commit.

mod jobs;
mod tasks;
mod watch;

use cluster_proto::{ids::TaskNumber, limits, pb};
use prost::Message;

pub use self::{
    jobs::{JobListing, public_spec},
    tasks::TaskListing,
    watch::{WatchPage, watch},
};
use crate::{
    core::{EndedRecord, JobRecord},
    store::{Result, RowId, Tables},
};

const TASKS_PER_PAGE: usize = 2_048;

/// Tasks gathered for one reply.
struct Page {
    tasks: Vec<pb::Task>,
    limit: usize,
    bytes: usize,
    with_content: bool,
}

impl Page {
    fn new(limit: usize, with_content: bool) -> Self {
        Self { tasks: Vec::new(), limit, bytes: 0, with_content }
    }

    fn push(&mut self, mut task: pb::Task) {
        if !self.with_content {
            task.result.iter_mut().for_each(strip_content);
        }
        self.bytes += task.encoded_len();
        self.tasks.push(task);
    }

    fn is_full(&self) -> bool {
        self.tasks.len() >= self.limit || self.bytes >= limits::BATCH_BYTES
    }
}

fn page_limit(asked: u32, most: usize) -> usize {
    if asked == 0 { most } else { most.min(asked as usize) }
}

/// A task whose result still stands.
fn ended_task(tables: &Tables, job: &JobRecord, number: TaskNumber) -> Result<Option<pb::Task>> {
    let ended = tables.ended(RowId::of(job.job_id(), number))?;
    Ok(ended.and_then(|ended| task_if_it_stands(job, number, ended)))
}

fn task_if_it_stands(job: &JobRecord, number: TaskNumber, ended: EndedRecord) -> Option<pb::Task> {
    job.counts_result(ended.state(), ended.round).then(|| pb::Task {
        earlier_attempts: Vec::new(),
        number: number.0,
        state: ended.state().into(),
        item: Some(ended.item),
        node: ended.node,
        attempts: ended.attempts,
        result: Some(ended.result),
        sequence: ended.sequence,
        unix_micros: ended.unix_micros,
        collected: ended.collected,
        after: ended.after,
        input_digest: ended.input_digest,
    })
}

/// Leaves the names and sizes of a result's output and files.
fn strip_content(result: &mut pb::TaskResult) {
    let files = result.outputs.iter_mut().filter_map(|file| file.content.as_mut());
    files
        .chain(&mut result.stdout)
        .chain(&mut result.stderr)
        .for_each(|content| content.inline.clear());
}
