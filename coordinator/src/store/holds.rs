//! The rows in which the ledger records which tasks need which blobs.

use std::collections::HashSet;

use blake3::Hash;

use super::{
    Result, RowId, Rows, Store, Tables,
    values::{Row, number},
};

/// Why a task needs a blob. The values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldKind {
    Input = 1,
    /// Not collected yet.
    Output = 2,
    /// Standard output or error that a result names.
    Log = 3,
    /// An output that could not be put in place. It takes room, but nobody is about to collect it.
    Undelivered = 4,
    /// An input that no task is about to read, such as a block of standard input kept for a retry.
    KeptInput = 5,
    /// A log that an attempt has announced, and that no result names yet.
    ReservedLog = 6,
    /// A user's file that a run has until it ends. Only the disk limits these.
    Source = 7,
}

impl HoldKind {
    pub const ALL: [Self; 7] = [
        Self::Input,
        Self::Output,
        Self::Log,
        Self::Undelivered,
        Self::KeptInput,
        Self::ReservedLog,
        Self::Source,
    ];

    /// Whether the blob counts in its job's stored bytes, and so towards retention.
    pub fn is_stored_with_job(self) -> bool {
        matches!(self, Self::Log | Self::KeptInput)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub row: RowId,
    pub kind: HoldKind,
    pub hash: Hash,
    pub size: u64,
}

impl Store {
    /// Up to `limit` holds of one kind.
    pub(crate) fn holds(&self, kind: HoldKind, rows: &Rows, limit: usize) -> Result<Vec<Hold>> {
        let (first, last) = ((kind, *rows.start(), [0; 32]), (kind, *rows.end(), [u8::MAX; 32]));
        let pending = self.batch.holds.range(first..=last).filter_map(|(&(_, row, hash), size)| {
            Some(Hold { row, kind, hash: hash.into(), size: (*size)? })
        });
        let mut holds: Vec<Hold> = pending.take(limit).collect();
        if holds.len() < limit {
            let changed = self.batch.holds.range(first..=last).count();
            let committed = self.tables.holds(kind, rows, limit.saturating_add(changed))?;
            let is_unchanged =
                |it: &Hold| !self.batch.holds.contains_key(&(kind, it.row, *it.hash.as_bytes()));
            holds.extend(committed.into_iter().filter(is_unchanged).take(limit - holds.len()));
        }
        Ok(holds)
    }

    /// The size that a task's hold states for a blob, if it has one of this kind.
    pub(crate) fn held_size(&self, kind: HoldKind, row: RowId, hash: Hash) -> Result<Option<u64>> {
        if let Some(size) = self.batch.holds.get(&(kind, row, *hash.as_bytes())) {
            return Ok(*size);
        }
        if let Some(session) = self.tables.postgres() {
            return session.held_size(kind, row, hash);
        }
        let sql = "SELECT size FROM holds WHERE kind = ? AND key = ? AND hash = ?";
        self.tables.row(sql, (kind as u8, row, hash.as_bytes()), |row| number(row, 0))
    }
}

impl Tables {
    /// Those of these blobs that any task holds.
    pub(crate) fn held_among(&self, hashes: &[Hash]) -> Result<HashSet<Hash>> {
        if let Some(session) = self.postgres() {
            return session.held_among(hashes);
        }
        let sql = "SELECT 1 FROM holds INDEXED BY holds_by_hash WHERE hash = ? LIMIT 1";
        let if_held = |hash: &Hash| self.row(sql, [hash.as_bytes()], |_| Ok(*hash)).transpose();
        hashes.iter().filter_map(if_held).collect()
    }

    pub(crate) fn visit_holds(&self, kind: HoldKind, mut visit: impl FnMut(Hold)) -> Result<()> {
        let sql = "SELECT key, hash, size FROM holds WHERE kind = ?";
        self.rows(sql, [kind as u8], |row| hold(kind, row).map(&mut visit)).map(drop)
    }

    fn holds(&self, kind: HoldKind, rows: &Rows, limit: usize) -> Result<Vec<Hold>> {
        if let Some(session) = self.postgres()
            && let Some(holds) = session.cached_holds(kind, rows, limit)?
        {
            return Ok(holds);
        }
        let sql = "SELECT key, hash, size FROM holds WHERE kind = ? AND key BETWEEN ? AND ?
                   ORDER BY key, hash LIMIT ?";
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.rows(sql, (kind as u8, rows.start(), rows.end(), limit), |row| hold(kind, row))
    }

    pub(super) fn has_holds(&self, kinds: &[HoldKind], rows: &Rows) -> Result<bool> {
        let sql = "SELECT 1 FROM holds WHERE kind = ? AND key BETWEEN ? AND ? LIMIT 1";
        kinds.iter().try_fold(false, |found, kind| {
            Ok(found || self.sum(sql, (*kind as u8, rows.start(), rows.end()))? > 0)
        })
    }
}

fn hold(kind: HoldKind, row: &Row) -> Result<Hold> {
    Ok(Hold { row: row.get(0)?, kind, hash: Hash::from_bytes(row.get(1)?), size: number(row, 2)? })
}
