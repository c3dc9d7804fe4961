//! Keeps the holds of the tasks that are under way, which the ledger asks about many times each.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, btree_map::Entry},
    time::{Duration, Instant},
};

use blake3::Hash;
use cluster_proto::ids::JobId;

use super::Session;
use crate::store::{
    Batch, Hold, HoldKind, Result, RowId, Rows,
    values::{Params, Row, Value, number},
};

const TASKS_PER_BLOCK: u64 = 512;
/// A block that was not used for this long is forgotten.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// Sizes, by task, kind and blob.
type Holds = BTreeMap<(RowId, u8, [u8; 32]), u64>;

#[derive(Default)]
pub struct CachedHolds {
    /// No other job has any hold. It is read when it is first needed.
    jobs: Option<BTreeSet<JobId>>,
    /// By first row: all committed holds of some tasks, and when they were last asked for.
    blocks: BTreeMap<RowId, (Holds, Instant)>,
    swept: Option<Instant>,
}

impl CachedHolds {
    pub fn on_commit(&mut self, batch: &Batch) {
        for (&(kind, row, hash), size) in &batch.holds {
            self.jobs.iter_mut().for_each(|jobs| _ = jobs.insert(row.job()));
            if let Some((holds, _)) = self.blocks.get_mut(block_of(row).start()) {
                match size {
                    Some(size) => holds.insert((row, kind as u8, hash), *size),
                    None => holds.remove(&(row, kind as u8, hash)),
                };
            }
        }
        if self.swept.is_none_or(|swept| swept.elapsed() > KEPT_FOR) {
            self.swept = Some(Instant::now());
            self.blocks.retain(|_, (_, used)| used.elapsed() < KEPT_FOR);
        }
    }

    /// These jobs have no row left.
    pub fn forget(&mut self, gone: impl Iterator<Item = JobId>) {
        gone.for_each(|job| self.jobs.iter_mut().for_each(|jobs| _ = jobs.remove(&job)));
    }
}

impl Session {
    /// Up to `limit` holds of one kind, if that takes no query of their own.
    pub fn cached_holds(
        &self,
        kind: HoldKind,
        rows: &Rows,
        limit: usize,
    ) -> Result<Option<Vec<Hold>>> {
        let row = *rows.start();
        if row != *rows.end() {
            return Ok((!self.may_have_holds(row.job())?).then(Vec::new));
        }
        self.with_block(row, |holds| {
            let holds = holds.range((row, kind as u8, [0; 32])..=(row, kind as u8, [u8::MAX; 32]));
            let holds =
                holds.map(|(&(.., hash), &size)| Hold { row, kind, hash: hash.into(), size });
            Some(holds.take(limit).collect())
        })
    }

    pub fn held_size(&self, kind: HoldKind, row: RowId, hash: Hash) -> Result<Option<u64>> {
        self.with_block(row, |holds| holds.get(&(row, kind as u8, *hash.as_bytes())).copied())
    }

    pub fn held_among(&self, hashes: &[Hash]) -> Result<HashSet<Hash>> {
        if hashes.is_empty() {
            return Ok(HashSet::new());
        }
        // In this form only the index by hash can serve it, however common one hash is.
        let sql = "SELECT blob FROM unnest(?) AS blob
                   WHERE blob = (SELECT hash FROM holds WHERE hash >= blob ORDER BY hash LIMIT 1)";
        let hashes = Value::Blobs(hashes.iter().map(|hash| hash.as_bytes().into()).collect());
        let held = self.query_with(sql, vec![hashes])?;
        held.iter().map(|row| Row::Postgres(row).get(0).map(Hash::from_bytes)).collect()
    }

    fn may_have_holds(&self, job: JobId) -> Result<bool> {
        let jobs = &mut self.holds.borrow_mut().jobs;
        if jobs.is_none() {
            let rows = self.query("SELECT DISTINCT key >> 32 FROM holds", [])?;
            let ids = rows.iter().map(|row| number(&Row::Postgres(row), 0).map(JobId));
            *jobs = Some(ids.collect::<Result<_>>()?);
        }
        Ok(jobs.iter().any(|jobs| jobs.contains(&job)))
    }

    fn with_block<T>(&self, row: RowId, read: impl FnOnce(&Holds) -> T) -> Result<T> {
        if !self.may_have_holds(row.job())? {
            return Ok(read(&Holds::new()));
        }
        let (mut cached, rows) = (self.holds.borrow_mut(), block_of(row));
        let (holds, used) = match cached.blocks.entry(*rows.start()) {
            Entry::Occupied(block) => block.into_mut(),
            Entry::Vacant(place) => place.insert((self.load_block(rows)?, Instant::now())),
        };
        *used = Instant::now();
        Ok(read(holds))
    }

    fn load_block(&self, rows: Rows) -> Result<Holds> {
        let sql =
            "SELECT key, kind, hash, size FROM holds WHERE key BETWEEN ? AND ? AND kind = ANY(?)";
        let mut values = rows.into_inner().values();
        values.push(HoldKind::all_as_array());
        let read = |row: Row| Ok(((row.get(0)?, row.get(1)?, row.get(2)?), number(&row, 3)?));
        self.query_with(sql, values)?.iter().map(Row::Postgres).map(read).collect()
    }
}

impl HoldKind {
    /// The index of holds begins with their kind, so a query must name it.
    pub(super) fn all_as_array() -> Value {
        Value::Numbers(Self::ALL.map(|kind| Some(kind as i64)).into())
    }
}

fn block_of(row: RowId) -> Rows {
    let first = row.task().0 / TASKS_PER_BLOCK * TASKS_PER_BLOCK;
    RowId::span(row.job(), &(first..=first + TASKS_PER_BLOCK - 1))
}
