//! Jobs' items, in chunks, and the input files provided for them.

use std::ops::{ControlFlow, RangeInclusive};

use cluster_proto::pb;
use prost::Message;

use super::{
    ALL_TASKS, Result, Store, StoreError, blob, message, number, task_in, task_key, task_keys,
};

/// Large enough that storing a million items is a few thousand inserts, and small enough that
/// finding one item is quick.
const CHUNK_ITEMS: u64 = 512;
const CHUNK_BYTES: usize = 32 << 10;

impl Store {
    /// Appends items after task `after`, and returns their size.
    pub fn add_items(&self, job: u64, after: u64, items: &[pb::Item]) -> Result<u64> {
        let (mut chunk, mut count, mut bytes) = (Vec::new(), 0, 0);
        for (item, task) in items.iter().zip(after + 1..) {
            prost::encoding::encode_varint(item.encoded_len() as u64, &mut chunk);
            item.encode_raw(&mut chunk);
            count += 1;
            if count == CHUNK_ITEMS
                || chunk.len() >= CHUNK_BYTES
                || task == after + items.len() as u64
            {
                self.execute(
                    "INSERT INTO chunks VALUES (?, ?, ?)",
                    (task_key(job, task), count as i64, &chunk),
                )?;
                bytes += chunk.len() as u64;
                chunk.clear();
                count = 0;
            }
        }
        Ok(bytes)
    }

    /// Shows `visit` each item in a range, still encoded, until it breaks.
    pub fn visit_items(
        &self,
        job: u64,
        tasks: &RangeInclusive<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(
            "SELECT key, count, items FROM chunks WHERE key BETWEEN ? AND ? ORDER BY key",
        )?;
        let mut chunks = statement.query(task_keys(job, &(*tasks.start()..=*ALL_TASKS.end())))?;
        while let Some(row) = chunks.next()? {
            let (last, mut rest) = (task_in(row, 0)?, blob(row, 2)?);
            for task in (last + 1).saturating_sub(number(row, 1)?)..=last.min(*tasks.end()) {
                let length = prost::decode_length_delimiter(&mut rest)?;
                let item = rest.split_off(..length).ok_or_else(|| {
                    StoreError::Record(format!("an item of job {job} is cut off"))
                })?;
                if task >= *tasks.start() && visit(task, item)?.is_break() {
                    return Ok(());
                }
            }
            if last >= *tasks.end() {
                break;
            }
        }
        Ok(())
    }

    pub fn save_inputs(&self, job: u64, inputs: &pb::Inputs) -> Result<()> {
        let row = (task_key(job, inputs.task), inputs.encode_to_vec());
        self.execute("INSERT OR REPLACE INTO inputs VALUES (?, ?)", row).map(drop)
    }

    pub fn inputs(&self, job: u64, task: u64) -> Result<Option<pb::Inputs>> {
        self.row("SELECT inputs FROM inputs WHERE key = ?", [task_key(job, task)], |row| {
            message(row, 0)
        })
    }

    pub fn delete_inputs(&self, job: u64, tasks: &RangeInclusive<u64>) -> Result<()> {
        self.execute("DELETE FROM inputs WHERE key BETWEEN ? AND ?", task_keys(job, tasks))
            .map(drop)
    }
}
