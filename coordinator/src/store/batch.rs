//! One turn's writes, and how they become rows.
//!
//! A job's stored bytes are measured here, as its rows come and go, so that they cannot drift.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use cluster_proto::{
    ids::{JobId, JobKey},
    pb,
};
use prost::Message;

use super::{Hold, HoldKind, Result, RowId, Tables, items::Chunk, runs::RunWrites};
use crate::core::{EndedRecord, JobRecord, LiveRecord, NodeRecord};

/// Keeps a row of `endings` within a page.
const ENDINGS_PER_ROW: usize = 512;
pub(super) const EARLIER_ATTEMPTS_PER_TASK: i64 = 8;

/// In each map, `None` deletes the row.
#[derive(Default)]
pub struct Batch {
    changed: bool,
    /// In order, since a key may be used again once its job is removed.
    pub(super) job_events: Vec<JobEvent>,
    pub(super) jobs: BTreeMap<JobKey, Option<JobRecord>>,
    pub(super) definitions: BTreeMap<JobId, Bytes>,
    pub(super) chunks: BTreeMap<RowId, Chunk>,
    /// These jobs lose all their inputs first.
    pub(super) cleared_inputs: BTreeSet<JobId>,
    pub(super) inputs: BTreeMap<RowId, Option<Bytes>>,
    pub(super) cleared_live: BTreeSet<JobId>,
    pub(super) live: BTreeMap<RowId, Option<LiveRecord>>,
    pub(super) ended: BTreeMap<RowId, Box<EndedRecord>>,
    /// For each job, the last sequence and the tasks that ended up to it.
    endings: BTreeMap<JobId, (u64, Vec<u32>)>,
    pub(super) earlier_attempts: Vec<(RowId, Vec<u8>)>,
    /// The value is the blob's size.
    pub(super) holds: BTreeMap<(HoldKind, RowId, [u8; 32]), Option<u64>>,
    pub(super) nodes: BTreeMap<String, Option<NodeRecord>>,
    pub(super) runs: RunWrites,
}

pub(super) enum JobEvent {
    Created { id: JobId, key: JobKey, owner: String, name: String },
    Removed { id: JobId, key: JobKey, keeps_files: bool },
}

/// How much each job's stored bytes change.
#[derive(Default)]
pub(super) struct Growth(BTreeMap<JobId, i64>);

impl Growth {
    pub fn add(&mut self, job: JobId, bytes: i64) {
        let sum = self.0.entry(job).or_default();
        *sum = sum.saturating_add(bytes);
    }

    /// Adds a value's length, and gives the value back.
    pub fn count<T: AsRef<[u8]>>(&mut self, job: JobId, value: T) -> T {
        self.add(job, value.as_ref().len() as i64);
        value
    }

    pub fn take(&mut self, job: JobId) -> i64 {
        self.0.remove(&job).unwrap_or(0)
    }

    pub fn rest(self) -> impl Iterator<Item = (JobId, i64)> {
        self.0.into_iter()
    }
}

impl Batch {
    pub(super) fn create_job(&mut self, id: JobId, key: JobKey, owner: &str, name: &str) {
        let (owner, name) = (owner.to_owned(), name.to_owned());
        self.change().job_events.push(JobEvent::Created { id, key, owner, name });
    }

    pub fn save_job(&mut self, record: JobRecord) {
        self.change().jobs.insert(record.job_key(), Some(record));
    }

    /// Makes a job vanish at once. Its other rows, which may be millions, become garbage.
    pub fn remove_job(&mut self, record: &JobRecord) {
        let (id, key, keeps_files) = (record.job_id(), record.job_key(), record.keeps_files);
        self.change().job_events.push(JobEvent::Removed { id, key, keeps_files });
        self.jobs.insert(key, None);
    }

    pub fn save_definition(&mut self, definition: &pb::JobDefinition) {
        self.change().definitions.insert(JobId(definition.id), definition.encode_to_vec().into());
    }

    /// Appends items after the job's first `after`.
    pub fn add_items(&mut self, job: JobId, after: u64, items: &[pb::Item]) {
        self.change().chunks.extend(Chunk::pack(job, after, items));
    }

    pub fn save_inputs(&mut self, task: RowId, inputs: Option<&pb::Inputs>) {
        self.change().inputs.insert(task, inputs.map(|inputs| inputs.encode_to_vec().into()));
    }

    pub fn clear_inputs(&mut self, job: JobId) {
        self.change().cleared_inputs.insert(job);
        self.inputs.extract_if(RowId::all(job), |_, _| true).for_each(drop);
    }

    pub fn save_live(&mut self, task: RowId, record: Option<LiveRecord>) {
        self.change().live.insert(task, record);
    }

    /// For a job that could not be loaded, and so has none in this batch.
    pub fn clear_live(&mut self, job: JobId) {
        self.change().cleared_live.insert(job);
    }

    /// Gives a task its result, as the next of its job to end.
    pub fn end_task(&mut self, task: RowId, record: Box<EndedRecord>) {
        let (sequence, tasks) = self.endings.entry(task.job()).or_default();
        *sequence = record.sequence;
        tasks.push(task.task().0 as u32);
        self.amend_ended(task, record);
    }

    pub fn amend_ended(&mut self, task: RowId, record: Box<EndedRecord>) {
        self.change().ended.insert(task, record);
    }

    pub fn add_earlier_attempt(&mut self, task: RowId, attempt: &pb::EarlierAttempt) {
        self.change().earlier_attempts.push((task, attempt.encode_to_vec()));
    }

    /// Only the ledger calls this and [`Self::delete_hold`].
    pub(crate) fn add_hold(&mut self, hold: &Hold) {
        self.change().holds.insert((hold.kind, hold.row, *hold.hash.as_bytes()), Some(hold.size));
    }

    pub(crate) fn delete_hold(&mut self, hold: &Hold) {
        self.change().holds.insert((hold.kind, hold.row, *hold.hash.as_bytes()), None);
    }

    pub fn save_node(&mut self, name: String, record: Option<NodeRecord>) {
        self.change().nodes.insert(name, record);
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.changed
    }

    /// The rows of `endings`.
    pub(super) fn endings(&self) -> impl Iterator<Item = (RowId, Vec<u8>)> {
        self.endings.iter().flat_map(|(&job, (last, tasks))| {
            let mut sequence = last - tasks.len() as u64;
            tasks.chunks(ENDINGS_PER_ROW).map(move |run| {
                sequence += run.len() as u64;
                let (row, _) = RowId::after(job, sequence);
                (row, run.iter().flat_map(|task| task.to_le_bytes()).collect())
            })
        })
    }

    /// To SQLite, where a statement for each row costs little.
    pub(super) fn write(&self, tables: &Tables) -> Result<()> {
        let mut growth = Growth::default();
        self.job_events.iter().try_for_each(|event| tables.apply_job_event(event))?;
        self.write_work(tables, &mut growth)?;
        self.runs.write(tables)?;
        self.runs.pages.iter().for_each(|(row, page)| growth.add(row.job(), page.len() as i64));
        self.write_live(tables)?;
        self.write_tasks(tables, &mut growth)?;
        self.write_holds(tables, &mut growth)?;
        for record in self.jobs.values().flatten() {
            tables.save_job(record, growth.take(record.job_id()))?;
        }
        for (job, bytes) in growth.rest() {
            let sql = "UPDATE jobs SET stored_bytes = stored_bytes + ? WHERE id = ?";
            tables.execute(sql, (bytes, job.0 as i64))?;
        }
        for (name, record) in &self.nodes {
            match record.as_ref().map(Message::encode_to_vec) {
                Some(record) => {
                    tables.execute("REPLACE INTO nodes VALUES (?, ?)", (name, record))?
                }
                None => tables.execute("DELETE FROM nodes WHERE name = ?", [name])?,
            };
        }
        Ok(())
    }

    pub(super) fn change(&mut self) -> &mut Self {
        self.changed = true;
        self
    }

    fn write_work(&self, tables: &Tables, growth: &mut Growth) -> Result<()> {
        for (&job, definition) in &self.definitions {
            growth.add(job, tables.save_definition(job, definition)?);
        }
        for (&job, last) in &self.runs.last_items {
            let sql = "DELETE FROM chunks WHERE key > ? AND key <= ? RETURNING length(items)";
            growth.add(job, -tables.sum(sql, (last, RowId::all(job).end()))?);
        }
        for (row, Chunk { count, items }) in &self.chunks {
            tables.execute("INSERT INTO chunks VALUES (?, ?, ?)", (row, count, items))?;
            growth.add(row.job(), items.len() as i64);
        }
        let delete = "DELETE FROM inputs WHERE key BETWEEN ? AND ? RETURNING length(inputs)";
        for &job in &self.cleared_inputs {
            growth.add(job, -tables.sum(delete, RowId::all(job).into_inner())?);
        }
        for (row, inputs) in &self.inputs {
            growth.add(
                row.job(),
                -tables.sum("SELECT length(inputs) FROM inputs WHERE key = ?", [row])?,
            );
            match inputs.as_deref() {
                Some(inputs) => {
                    tables.execute("REPLACE INTO inputs VALUES (?, ?)", (row, inputs))?
                }
                None => tables.execute("DELETE FROM inputs WHERE key = ?", [row])?,
            };
            growth.add(row.job(), inputs.as_ref().map_or(0, Bytes::len) as i64);
        }
        Ok(())
    }

    fn write_live(&self, tables: &Tables) -> Result<()> {
        // Neighbouring tasks tend to end together, and then take one statement.
        let gone = self.live.iter().filter(|(_, record)| record.is_none()).map(|(row, _)| *row);
        let gone: Vec<RowId> = gone.collect();
        let runs = gone.chunk_by(|row, next| row.precedes(*next));
        let runs = runs.map(|run| run[0]..=run[run.len() - 1]);
        for rows in self.cleared_live.iter().map(|job| RowId::all(*job)).chain(runs) {
            tables.execute("DELETE FROM live WHERE key BETWEEN ? AND ?", rows.into_inner())?;
        }
        let (mut save, mut encoded) =
            (tables.sqlite().prepare_cached("REPLACE INTO live VALUES (?, ?)")?, Vec::new());
        for (row, record) in
            self.live.iter().filter_map(|(row, record)| Some((row, record.as_ref()?)))
        {
            save.execute((row, encode(record, &mut encoded)))?;
        }
        Ok(())
    }

    fn write_tasks(&self, tables: &Tables, growth: &mut Growth) -> Result<()> {
        let mut encoded = Vec::new();
        let mut insert =
            tables.sqlite().prepare_cached("INSERT OR IGNORE INTO ended VALUES (?, ?, ?, ?)")?;
        for (row, record) in &self.ended {
            let state = i32::from(record.state());
            let values = (row, state, record.round, encode(&**record, &mut encoded));
            if insert.execute(values)? == 0 {
                let before = tables.sum("SELECT length(record) FROM ended WHERE key = ?", [row])?;
                tables.execute("REPLACE INTO ended VALUES (?, ?, ?, ?)", values)?;
                growth.add(row.job(), -before);
            }
            growth.add(row.job(), encoded.len() as i64);
        }
        for (row, tasks) in self.endings() {
            let tasks = growth.count(row.job(), tasks);
            tables.execute("INSERT INTO endings VALUES (?, ?)", (row, tasks))?;
        }
        for (row, attempt) in &self.earlier_attempts {
            let sql = "SELECT coalesce(max(position), 0) + 1 FROM earlier_attempts WHERE key = ?";
            let position = tables.sum(sql, [row])?;
            let sql = "INSERT INTO earlier_attempts VALUES (?, ?, ?)";
            tables.execute(sql, (row, position, attempt))?;
            let sql = "DELETE FROM earlier_attempts WHERE key = ? AND position <= ?
                       RETURNING length(attempt)";
            let dropped = tables.sum(sql, (row, position - EARLIER_ATTEMPTS_PER_TASK))?;
            growth.add(row.job(), attempt.len() as i64 - dropped);
        }
        Ok(())
    }

    fn write_holds(&self, tables: &Tables, growth: &mut Growth) -> Result<()> {
        for (&(kind, row, hash), size) in &self.holds {
            let id = (row, kind as u8, hash);
            if kind.is_stored_with_job() {
                let sql = "SELECT size FROM holds WHERE key = ? AND kind = ? AND hash = ?";
                growth.add(row.job(), size.unwrap_or(0) as i64 - tables.sum(sql, id)?);
            }
            match size {
                Some(size) => {
                    let values = (row, kind as u8, hash, *size as i64);
                    tables.execute("REPLACE INTO holds VALUES (?, ?, ?, ?)", values)?
                }
                None => tables
                    .execute("DELETE FROM holds WHERE key = ? AND kind = ? AND hash = ?", id)?,
            };
        }
        Ok(())
    }
}

fn encode<'a>(record: &impl Message, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    record.encode(buffer).expect("a vector grows");
    buffer
}
