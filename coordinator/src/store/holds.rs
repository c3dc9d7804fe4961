//! Which tasks need which blobs.

use std::ops::RangeInclusive;

use blake3::Hash;

use super::{Result, Store, number, task_in, task_key, task_keys};

/// The values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldKind {
    Input = 1,
    Output = 2,
    Log = 3,
    /// An output that could not be delivered. It takes room, but nobody is about to collect it.
    Parked = 4,
}

impl HoldKind {
    pub const ALL: [Self; 4] = [Self::Input, Self::Output, Self::Log, Self::Parked];
}

#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub task: u64,
    pub kind: HoldKind,
    pub hash: Hash,
    pub size: u64,
}

impl Store {
    pub fn add_hold(&self, job: u64, hold: &Hold) -> Result<()> {
        let row =
            (task_key(job, hold.task), hold.kind as u8, hold.hash.as_bytes(), hold.size as i64);
        self.execute("INSERT OR IGNORE INTO holds VALUES (?, ?, ?, ?)", row).map(drop)
    }

    pub fn delete_hold(&self, job: u64, hold: &Hold) -> Result<()> {
        let row = (hold.kind as u8, task_key(job, hold.task), hold.hash.as_bytes());
        self.execute("DELETE FROM holds WHERE kind = ? AND key = ? AND hash = ?", row).map(drop)
    }

    /// `limit` is `None` for all.
    pub fn holds(
        &self,
        job: u64,
        tasks: &RangeInclusive<u64>,
        kind: HoldKind,
        limit: Option<u32>,
    ) -> Result<Vec<Hold>> {
        let (first, last) = task_keys(job, tasks);
        let sql =
            "SELECT key, hash, size FROM holds WHERE kind = ? AND key BETWEEN ? AND ? LIMIT ?";
        self.rows(sql, (kind as u8, first, last, limit.map_or(-1, i64::from)), |row| {
            let hash = Hash::from_bytes(row.get(1)?);
            Ok(Hold { task: task_in(row, 0)?, kind, hash, size: number(row, 2)? })
        })
    }

    /// The size that a task's hold states for a blob, if it has one of this kind.
    pub fn held_size(
        &self,
        job: u64,
        task: u64,
        kind: HoldKind,
        hash: Hash,
    ) -> Result<Option<u64>> {
        let sql = "SELECT size FROM holds WHERE kind = ? AND key = ? AND hash = ?";
        self.row(sql, (kind as u8, task_key(job, task), hash.as_bytes()), |row| number(row, 0))
    }

    /// Whether anything holds a blob, in this way or in any.
    pub fn is_held(&self, hash: Hash, kind: Option<HoldKind>) -> Result<bool> {
        let (low, high) = kind.map_or((0, u8::MAX), |kind| (kind as u8, kind as u8));
        let sql =
            "SELECT 1 FROM holds INDEXED BY holds_by_hash WHERE hash = ? AND kind BETWEEN ? AND ?";
        Ok(self.row(sql, (hash.as_bytes(), low, high), |_| Ok(()))?.is_some())
    }

    /// The size of the blobs held in one way, each counted once.
    pub fn held_bytes(&self, kind: HoldKind) -> Result<u64> {
        let sql = "SELECT total(size) FROM (SELECT max(size) AS size FROM holds WHERE kind = ? GROUP BY hash)";
        Ok(self.row(sql, [kind as u8], |row| Ok(row.get::<_, f64>(0)?))?.unwrap_or_default() as u64)
    }
}
