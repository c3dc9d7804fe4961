//! The one owner of blobs: who holds each, what room they take, and who may read them.
//!
//! A blob's file stays for as long as some task holds it. Inputs and outputs in transit count in a
//! budget each; what a job keeps after that counts in its stored bytes, which retention limits.

mod admission;
mod bucket;
mod budget;
mod folder;
mod partials;
mod room;
mod snapshots;

use std::collections::{HashMap, HashSet};

use blake3::Hash;
use cluster_proto::{ids::JobId, pb};

pub use self::admission::{Admission, Sender, Shortage};
pub use self::bucket::{Bucket, BucketError, parse_bucket};
pub use self::room::ROOM_FOR_BLOBS;
pub(crate) use self::{
    bucket::Objects,
    folder::{BlobFolder, hashes_in},
    partials::{Claim, RESUMABLE_BYTES},
    room::ROOM_FOR_NEW_WORK,
    snapshots::snapshots_in,
};
use self::{budget::Budgets, room::Room};
use crate::{
    core::EndedRecord,
    store::{Hold, HoldKind, Result, RowId, Rows, Store},
};

/// How many files from before this start are looked at in a turn.
const SWEPT_PER_TURN: usize = 500;
/// The holds on what tasks read.
const INPUTS: [HoldKind; 3] = [HoldKind::Input, HoldKind::KeptInput, HoldKind::Source];

/// Where blobs' bytes are. They get there without the ledger, once it has admitted them.
pub trait BlobFiles: Send {
    /// `None` unless the blob is whole and durable.
    fn size(&self, hash: Hash) -> Option<u64>;
    /// Of the disk that the blobs share with the store.
    fn free_bytes(&self) -> u64;
    fn disk_bytes(&self) -> u64;
    /// What an unfinished upload of the blob takes of that disk already.
    fn partial_room(&self, _: Hash) -> u64 {
        0
    }
    /// Why blobs cannot get to their bucket or from it, while any waits for that.
    fn outage(&self) -> Option<String> {
        None
    }
    /// Both of these cover unfinished uploads too.
    fn delete(&self, hash: Hash);
    fn list(&self) -> Box<dyn Iterator<Item = Hash> + Send>;
}

/// Who asks for a blob.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// A user may read all that a task holds.
    User,
    /// An agent may read only what its attempt was granted.
    Attempt,
}

pub struct Ledger {
    files: Box<dyn BlobFiles>,
    budgets: Budgets,
    room: Room,
    /// The sizes of blobs that are admitted and not yet whole, whose room the disk counts as free.
    awaited: HashMap<Hash, u64>,
    /// Blobs that may have no hold left when this turn is committed.
    doubtful: HashSet<Hash>,
    /// Files from before this start, which a crash may have left with no hold.
    unswept: Box<dyn Iterator<Item = Hash> + Send>,
}

impl Ledger {
    pub fn load(store: &Store, files: Box<dyn BlobFiles>, spool_limit: u64) -> Result<Self> {
        Ok(Self {
            budgets: Budgets::load(store.tables(), spool_limit)?,
            room: Room::default(),
            awaited: HashMap::new(),
            doubtful: HashSet::new(),
            unswept: Box::new(files.list().fuse()),
            files,
        })
    }

    pub fn describe(&self, cluster: &mut pb::Cluster) {
        cluster.spool_limit_bytes = self.budgets.limit;
        cluster.spooled_input_bytes = self.budgets.inputs.bytes();
        cluster.spooled_output_bytes =
            self.budgets.outputs.bytes().saturating_add(self.budgets.undelivered.bytes());
        cluster.disk_free_bytes = self.files.free_bytes();
        cluster.bucket_outage = self.outage().unwrap_or_default();
    }

    pub fn outage(&self) -> Option<String> {
        self.files.outage()
    }

    pub fn may_read(&self, store: &Store, access: Access, row: RowId, hash: Hash) -> Result<bool> {
        let kinds: &[HoldKind] = match access {
            Access::User => &HoldKind::ALL,
            Access::Attempt => &INPUTS,
        };
        Ok(held_size(store, kinds, row, hash)?.is_some()
            || held_size(store, kinds, RowId::shared(row.job()), hash)?.is_some())
    }

    pub fn is_reserved(&self, store: &Store, row: RowId, hash: Hash, size: u64) -> Result<bool> {
        Ok(held_size(store, &HoldKind::ALL, row, hash)? == Some(size))
    }

    pub fn is_output(&self, store: &Store, row: RowId, hash: Hash) -> Result<bool> {
        Ok(store.held_size(HoldKind::Output, row, hash)?.is_some())
    }

    /// Whether a result may name this blob.
    pub fn is_uploaded(&self, store: &Store, row: RowId, hash: Hash, size: u64) -> Result<bool> {
        let kinds = [HoldKind::Output, HoldKind::ReservedLog, HoldKind::Log];
        Ok(held_size(store, &kinds, row, hash)? == Some(size)
            && self.files.size(hash) == Some(size))
    }

    /// Holds a blob that the spool has already, whatever the budgets say.
    pub fn hold(&mut self, store: &mut Store, hold: &Hold) -> Result<()> {
        self.add_hold(store, hold)
    }

    /// `None` unless the spool has the blob whole.
    pub fn size(&self, hash: Hash) -> Option<u64> {
        self.files.size(hash)
    }

    /// Whether the spool has the blob, whoever holds it.
    pub fn is_whole(&self, hash: Hash, size: u64) -> bool {
        self.files.size(hash) == Some(size)
    }

    /// The blob is no longer kept, which may have been all that held it.
    pub fn look_again(&mut self, hash: Hash) {
        self.doubtful.insert(hash);
    }

    /// Whether any task of the job printed more than fits in a row.
    pub fn has_logs(&self, store: &Store, job: JobId) -> Result<bool> {
        Ok(!store.holds(HoldKind::Log, &RowId::all(job), 1)?.is_empty())
    }

    /// The bytes of all jobs' rows, logs and kept inputs.
    pub fn stored_bytes(&self, store: &Store) -> Result<u64> {
        store.tables().stored_bytes()
    }

    /// An upload has ended, well or not. From now on the disk counts its bytes itself.
    pub fn on_stored(&mut self, hash: Hash) {
        self.awaited.remove(&hash);
        // Its task may have ended while it arrived.
        self.doubtful.insert(hash);
    }

    /// Leaves an ended task only the holds that its result needs.
    pub fn on_task_ended(
        &mut self,
        store: &mut Store,
        row: RowId,
        ended: &EndedRecord,
    ) -> Result<()> {
        use HoldKind::{Input, KeptInput, Log, Output, ReservedLog};
        // A block of standard input cannot be read again, so it is kept for a retry.
        let block = ended.item.stdin.as_deref().filter(|_| !ended.state().is_done());
        let block = block.and_then(pb::Content::blob);
        let named: HashSet<Hash> = ended.result.contents().filter_map(pb::Content::blob).collect();
        for kind in [KeptInput, Log, Output, Input, ReservedLog] {
            for hold in store.holds(kind, &(row..=row), usize::MAX)? {
                let is_named = named.contains(&hold.hash);
                match kind {
                    Input | KeptInput if block == Some(hold.hash) => {
                        self.convert(store, &hold, KeptInput)?;
                    }
                    Output if is_named && ended.uncollected => {}
                    Output | Log | ReservedLog if is_named => self.convert(store, &hold, Log)?,
                    _ => self.drop_hold(store, &hold),
                }
            }
        }
        Ok(())
    }

    /// The job's tasks will not run again unless it is retried, and then inputs are provided anew.
    pub fn release_inputs(
        &mut self,
        store: &mut Store,
        job: JobId,
        keep_blocks: bool,
    ) -> Result<()> {
        let shared = RowId::shared(job);
        let rows = if keep_blocks { shared..=shared } else { RowId::all(job) };
        self.release(store, &INPUTS, &rows, usize::MAX).map(drop)
    }

    /// Whatever inputs the job still holds are no longer in transit.
    pub fn on_job_finished(&mut self, store: &mut Store, job: JobId) -> Result<()> {
        self.convert_all(store, &RowId::all(job), HoldKind::Input, HoldKind::KeptInput)
    }

    pub fn keep_outputs_as_logs(&mut self, store: &mut Store, job: JobId) -> Result<()> {
        self.convert_all(store, &RowId::all(job), HoldKind::Output, HoldKind::Log)
    }

    pub fn keep_undelivered(&mut self, store: &mut Store, row: RowId) -> Result<()> {
        self.convert_all(store, &(row..=row), HoldKind::Output, HoldKind::Undelivered)
    }

    pub fn release_outputs(&mut self, store: &mut Store, row: RowId) -> Result<()> {
        let kinds = [HoldKind::Output, HoldKind::Undelivered];
        self.release(store, &kinds, &(row..=row), usize::MAX).map(drop)
    }

    /// Drops up to `limit` holds of a removed job, and returns how many.
    pub fn release_job(&mut self, store: &mut Store, job: JobId, limit: usize) -> Result<usize> {
        self.release(store, &HoldKind::ALL, &RowId::all(job), limit)
    }

    /// Deletes the files that the commit left with no hold, unless they are kept for later tasks.
    /// Files from before this start wait until it `may_sweep`. Returns whether any room was freed.
    pub fn after_commit(
        &mut self,
        store: &Store,
        is_kept: impl Fn(Hash) -> bool,
        may_sweep: bool,
    ) -> Result<bool> {
        let freed = !self.doubtful.is_empty();
        let swept = self.unswept.by_ref().take(if may_sweep { SWEPT_PER_TURN } else { 0 });
        let unkept: Vec<Hash> =
            self.doubtful.drain().chain(swept).filter(|it| !is_kept(*it)).collect();
        let held = store.tables().held_among(&unkept)?;
        for hash in unkept.into_iter().filter(|hash| !held.contains(hash)) {
            self.awaited.remove(&hash);
            self.files.delete(hash);
        }
        Ok(freed)
    }

    /// Counts everything again, and panics at any difference. For tests, just after a commit.
    pub fn check(&self, store: &Store, is_kept: impl Fn(Hash) -> bool) -> Result<()> {
        let tables = store.tables();
        assert_eq!(self.budgets, Budgets::load(tables, self.budgets.limit)?, "the budgets drifted");
        assert_eq!(tables.miscounted_jobs()?, [], "these jobs' stored bytes drifted");
        for hash in self.files.list().chain(self.awaited.keys().copied()) {
            assert!(
                is_kept(hash) || tables.held_among(&[hash])?.contains(&hash),
                "blob {hash} takes room, and nothing holds it"
            );
        }
        Ok(())
    }

    fn add_hold(&mut self, store: &mut Store, hold: &Hold) -> Result<()> {
        if store.held_size(hold.kind, hold.row, hold.hash)?.is_none() {
            self.budgets.add(hold);
            store.batch.add_hold(hold);
        }
        Ok(())
    }

    fn drop_hold(&mut self, store: &mut Store, hold: &Hold) {
        self.budgets.remove(hold);
        store.batch.delete_hold(hold);
        self.doubtful.insert(hold.hash);
    }

    fn release(
        &mut self,
        store: &mut Store,
        kinds: &[HoldKind],
        rows: &Rows,
        limit: usize,
    ) -> Result<usize> {
        let mut released = 0;
        for &kind in kinds {
            for hold in store.holds(kind, rows, limit - released)? {
                self.drop_hold(store, &hold);
                released += 1;
            }
        }
        Ok(released)
    }

    fn convert(&mut self, store: &mut Store, hold: &Hold, kind: HoldKind) -> Result<()> {
        if kind != hold.kind {
            self.add_hold(store, &Hold { kind, ..*hold })?;
            self.drop_hold(store, hold);
            // Nobody is sending it any more, if it never came.
            self.awaited.remove(&hold.hash);
        }
        Ok(())
    }

    fn convert_all(
        &mut self,
        store: &mut Store,
        rows: &Rows,
        from: HoldKind,
        to: HoldKind,
    ) -> Result<()> {
        store
            .holds(from, rows, usize::MAX)?
            .iter()
            .try_for_each(|hold| self.convert(store, hold, to))
    }
}

fn held_size(store: &Store, kinds: &[HoldKind], row: RowId, hash: Hash) -> Result<Option<u64>> {
    kinds.iter().find_map(|kind| store.held_size(*kind, row, hash).transpose()).transpose()
}
