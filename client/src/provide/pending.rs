//! The items of tasks that have yet to get their inputs.

use std::{
    fs::File,
    io::{BufReader, Read},
    sync::Arc,
};

use cluster_proto::{limits, pb, transfer::blocking};
use prost::Message;

use crate::{Client, Result, record::Record};

const TASKS_PER_PAGE: usize = 1024;

/// A place in the record's list of items.
pub struct PendingItems {
    record: Arc<Record>,
    /// Absent in a record without the list, or once the list has proved incomplete.
    reader: Option<BufReader<File>>,
    /// The reader is past this task's item.
    position: u64,
}

pub struct Page {
    /// Only their numbers and items.
    pub tasks: Vec<pb::Task>,
    /// It leaves out no pending task up to this one.
    pub through: u64,
}

impl PendingItems {
    pub fn new(record: &Arc<Record>) -> Self {
        Self { record: record.clone(), reader: record.item_list(), position: 0 }
    }

    /// The next tasks after `after_task`, of those that `job` has.
    pub async fn page(&mut self, client: &Client, job: &pb::Job, after_task: u64) -> Result<Page> {
        let total = job.tasks.map_or(0, |tasks| tasks.total);
        if after_task < self.position {
            *self = Self::new(&self.record);
        }
        // After a retry, only the coordinator knows which tasks are pending.
        if let Some(mut reader) = self.reader.take().filter(|_| job.round == 0) {
            let (record, position) = (self.record.clone(), self.position);
            let read = blocking(move || {
                read_page(&mut reader, &record, position, after_task, total).zip(Some(reader))
            });
            if let Some((page, reader)) = read.await {
                (self.reader, self.position) = (Some(reader), page.through);
                return Ok(page);
            }
        }
        let states = vec![pb::TaskState::Pending.into()];
        let request = pb::ListTasksRequest { job: job.key, after_task, states, ..<_>::default() };
        let mut pages = client.pages(request);
        let tasks = pages.next().await?.unwrap_or_default();
        Ok(Page { tasks, through: pages.request.after_task })
    }
}

fn read_page(
    reader: &mut impl Read,
    record: &Record,
    position: u64,
    after_task: u64,
    total: u64,
) -> Option<Page> {
    let (mut page, mut bytes) = (Page { tasks: Vec::new(), through: position }, 0);
    while page.through < total && page.tasks.len() < TASKS_PER_PAGE && bytes < limits::BATCH_BYTES {
        let (mut length, mut encoded) = ([0; 4], Vec::new());
        reader.read_exact(&mut length).ok()?;
        reader.take(u32::from_le_bytes(length).into()).read_to_end(&mut encoded).ok()?;
        page.through += 1;
        if page.through > after_task {
            bytes += encoded.len();
            let item = pb::Item::decode(&encoded[..]).ok();
            let item = item.filter(|item| record.has_item(page.through, item))?;
            page.tasks.push(pb::Task { number: page.through, item: Some(item), ..<_>::default() });
        }
    }
    Some(page)
}
