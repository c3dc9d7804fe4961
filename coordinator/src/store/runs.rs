//! What runs are planned from: their pages, and the records of their owners' tasks.

use std::collections::BTreeMap;

use bytes::Bytes;
use cluster_proto::{
    ids::{JobId, TaskNumber},
    pb,
};
use prost::Message;

use super::{
    Batch, Result, RowId, Store, StoreError, Tables,
    values::{Row, blob, message},
};
use crate::core::{LiveRecord, Work};

/// What finds a task again in a later run.
pub type Identity = [u8; 16];

/// The part of a batch that only runs write.
#[derive(Default)]
pub struct RunWrites {
    /// These jobs first lose the items that come after the row.
    pub(super) last_items: BTreeMap<JobId, RowId>,
    pub(super) pages: BTreeMap<RowId, Bytes>,
    /// By owner. `None` deletes the row.
    pub(super) task_records: BTreeMap<String, BTreeMap<Identity, Option<Bytes>>>,
}

impl Batch {
    pub fn add_page(&mut self, job: JobId, page: u32, encoded: Bytes) {
        self.change().runs.pages.insert(page_row(job, page), encoded);
    }

    /// Deletes the items that a job stored beyond its first `tasks`, and never counted.
    pub fn drop_items_after(&mut self, job: JobId, tasks: u64) {
        let (last, end) = RowId::after(job, tasks);
        self.chunks.extract_if(last..=end, |row, _| *row > last).for_each(drop);
        self.change().runs.last_items.entry(job).or_insert(last);
    }

    pub fn save_task_record(
        &mut self,
        owner: &str,
        task: Identity,
        record: Option<&pb::TaskRecord>,
    ) {
        let records = self.change().runs.task_records.entry(owner.to_owned()).or_default();
        records.insert(task, record.map(|record| record.encode_to_vec().into()));
    }
}

impl RunWrites {
    pub(super) fn write(&self, tables: &Tables) -> Result<()> {
        for (row, page) in &self.pages {
            tables.execute("INSERT INTO pages VALUES (?, ?)", (row, &page[..]))?;
        }
        for (owner, records) in &self.task_records {
            for (task, record) in records {
                match record.as_deref() {
                    Some(record) => tables.execute(
                        "INSERT INTO task_records VALUES (?, ?, ?)
                         ON CONFLICT DO UPDATE SET record = excluded.record",
                        (owner, task, record),
                    )?,
                    None => tables.execute(
                        "DELETE FROM task_records WHERE owner = ? AND identity = ?",
                        (owner, task),
                    )?,
                };
            }
        }
        Ok(())
    }
}

impl Store {
    /// An encoded `WorkflowPage`.
    pub fn page(&self, job: JobId, page: u32) -> Result<Bytes> {
        let row = page_row(job, page);
        if let Some(encoded) = self.batch.runs.pages.get(&row) {
            return Ok(encoded.clone());
        }
        let read = |row: &Row| blob(row, 0).map(Bytes::copy_from_slice);
        self.tables
            .row("SELECT page FROM pages WHERE key = ?", [row], read)?
            .ok_or_else(|| StoreError::Record(format!("page {page} of job {job} is missing")))
    }

    pub fn task_record(&self, owner: &str, task: &Identity) -> Result<Option<pb::TaskRecord>> {
        match self.batch.runs.task_records.get(owner).and_then(|records| records.get(task)) {
            Some(encoded) => Ok(encoded.clone().map(pb::TaskRecord::decode).transpose()?),
            None => self.tables.task_record(owner, task),
        }
    }

    /// A run's tasks that were live at the last commit. Their items are stored with their inputs.
    pub fn load_live_of_run(&self, job: JobId) -> Result<Vec<(Work, LiveRecord)>> {
        let load = |(task, record): (TaskNumber, LiveRecord)| {
            let missing = || StoreError::Record(format!("task {task} of job {job} has no inputs"));
            let mut inputs = self.inputs(RowId::of(job, task))?.ok_or_else(missing)?;
            let item = inputs.item.take().ok_or_else(missing)?;
            Ok((Work { task, item, inputs: Some(Box::new(inputs)), earlier_attempts: 0 }, record))
        };
        self.tables.live_tasks(job)?.into_iter().map(load).collect()
    }
}

impl Tables {
    /// Says that the record of `task` is about to be read, and probably those of `others` soon.
    pub fn expect_task_records(
        &self,
        owner: &str,
        task: &Identity,
        others: impl Iterator<Item = Identity>,
    ) -> Result<()> {
        self.postgres().map_or(Ok(()), |session| session.task_record(owner, task, others).map(drop))
    }

    /// A record that is damaged counts as none, so that its task runs again and replaces it.
    pub fn task_record(&self, owner: &str, task: &Identity) -> Result<Option<pb::TaskRecord>> {
        if let Some(session) = self.postgres() {
            let encoded = session.task_record(owner, task, std::iter::empty())?;
            return Ok(encoded.and_then(|encoded| pb::TaskRecord::decode(encoded).ok()));
        }
        let sql = "SELECT record FROM task_records WHERE owner = ? AND identity = ?";
        Ok(self.row(sql, (owner, task), |row| Ok(message(row, 0).ok()))?.flatten())
    }
}

fn page_row(job: JobId, page: u32) -> RowId {
    RowId::of(job, TaskNumber(page.into()))
}
