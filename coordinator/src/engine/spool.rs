//! Decides which blobs may be stored and read, and counts the room that they take.
//!
//! Inputs and outputs have a budget each, so that neither can crowd out the other. A job that
//! could otherwise never move again is admitted past the budget, one task at a time. A disk
//! that is short holds senders back in the same way.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

use blake3::Hash;
use cluster_proto::{
    identity::{Caller, Role},
    ids::AttemptId,
    pb::{self, BlobUse},
};
use tonic::Status;

use super::{Engine, Result};
use crate::{
    core::{EndedRecord, JobRecord},
    store::{self, ALL_TASKS, Hold, HoldKind, Store},
};

pub enum Admission {
    Admitted,
    /// Why not, for a caller that will not wait.
    NoRoom(String),
}

pub struct Spool {
    pub limit: u64,
    pub input_bytes: u64,
    deliverable_bytes: u64,
    parked_bytes: u64,
    /// Blobs that lost a hold in this turn.
    released: Vec<Hash>,
    /// The sizes of blobs that are admitted and not yet whole, whose room the disk counts as free.
    awaited: HashMap<Hash, u64>,
}

impl Spool {
    pub fn load(store: &Store, limit: u64) -> store::Result<Self> {
        Ok(Self {
            limit,
            input_bytes: store.held_bytes(HoldKind::Input)?,
            deliverable_bytes: store.held_bytes(HoldKind::Output)?,
            parked_bytes: store.held_bytes(HoldKind::Parked)?,
            released: Vec::new(),
            awaited: HashMap::new(),
        })
    }

    pub fn output_bytes(&self) -> u64 {
        self.deliverable_bytes.saturating_add(self.parked_bytes)
    }

    /// Half the budget stays for outputs that can move.
    pub fn has_room_to_park(&self) -> bool {
        self.parked_bytes < self.limit / 2
    }

    pub fn has_shrunk(&self) -> bool {
        !self.released.is_empty()
    }

    pub fn take_unheld(&mut self, store: &Store) -> store::Result<Vec<Hash>> {
        let mut unheld = Vec::new();
        for hash in self.released.drain(..) {
            if !store.is_held(hash, None)? {
                self.awaited.remove(&hash);
                unheld.push(hash);
            }
        }
        Ok(unheld)
    }

    pub fn release(
        &mut self,
        store: &Store,
        job: u64,
        tasks: &RangeInclusive<u64>,
        kind: HoldKind,
    ) -> store::Result<()> {
        store
            .holds(job, tasks, kind, None)?
            .iter()
            .try_for_each(|hold| self.drop_hold(store, job, hold))
    }

    /// A block of standard input cannot be read again, so it is kept for a retry, outside the budget.
    pub fn release_inputs(
        &mut self,
        store: &Store,
        job: u64,
        tasks: &RangeInclusive<u64>,
        keep: bool,
    ) -> store::Result<()> {
        match keep {
            true => self.convert(store, job, tasks, HoldKind::Input, HoldKind::Log),
            false => self.release(store, job, tasks, HoldKind::Input),
        }
    }

    pub fn keep_outputs_as_logs(&mut self, store: &Store, job: u64) -> store::Result<()> {
        self.convert(store, job, &ALL_TASKS, HoldKind::Output, HoldKind::Log)
    }

    pub fn park(&mut self, store: &Store, job: u64, task: u64) -> store::Result<()> {
        self.convert(store, job, &(task..=task), HoldKind::Output, HoldKind::Parked)
    }

    /// Leaves an ended task only the holds that its result needs.
    pub fn settle_task(
        &mut self,
        store: &Store,
        job: u64,
        task: u64,
        ended: &EndedRecord,
    ) -> store::Result<()> {
        let (result, tasks) = (&ended.result, task..=task);
        let block = ended.item.stdin.as_deref().filter(|_| !ended.state().is_done());
        self.release_inputs(store, job, &tasks, block.is_some())?;
        let files = result.outputs.iter().filter_map(|file| file.content.as_ref());
        let contents = files.chain(&result.stdout).chain(&result.stderr).chain(block);
        let needed: HashSet<Hash> = contents.filter_map(pb::Content::blob).collect();
        for kind in [HoldKind::Output, HoldKind::Log] {
            for hold in store.holds(job, &tasks, kind, None)? {
                if !needed.contains(&hold.hash) {
                    self.drop_hold(store, job, &hold)?;
                }
            }
        }
        Ok(())
    }

    pub fn drop_hold(&mut self, store: &Store, job: u64, hold: &Hold) -> store::Result<()> {
        store.delete_hold(job, hold)?;
        if !store.is_held(hold.hash, Some(hold.kind))? {
            self.released.push(hold.hash);
            if let Some(used) = self.used_mut(hold.kind) {
                *used = used.saturating_sub(hold.size);
            }
        }
        Ok(())
    }

    fn add_hold(&mut self, store: &Store, job: u64, hold: &Hold) -> store::Result<()> {
        if let Some(used) = self.used_mut(hold.kind)
            && !store.is_held(hold.hash, Some(hold.kind))?
        {
            *used = used.saturating_add(hold.size);
        }
        store.add_hold(job, hold)
    }

    fn convert(
        &mut self,
        store: &Store,
        job: u64,
        tasks: &RangeInclusive<u64>,
        from: HoldKind,
        to: HoldKind,
    ) -> store::Result<()> {
        store.holds(job, tasks, from, None)?.iter().try_for_each(|hold| {
            self.add_hold(store, job, &Hold { kind: to, ..*hold })?;
            self.drop_hold(store, job, hold)
        })
    }

    fn used_mut(&mut self, kind: HoldKind) -> Option<&mut u64> {
        match kind {
            HoldKind::Input => Some(&mut self.input_bytes),
            HoldKind::Output => Some(&mut self.deliverable_bytes),
            HoldKind::Parked => Some(&mut self.parked_bytes),
            HoldKind::Log => None,
        }
    }
}

impl Engine {
    pub fn reserve(&mut self, caller: &Caller, request: &pb::ReserveRequest) -> Result<Admission> {
        self.reserve_on_disk(caller, request, &HashSet::new(), u64::MAX)
    }

    /// Also finds room for the `missing` blobs, on a disk that has `free` bytes to spare.
    pub fn reserve_on_disk(
        &mut self,
        caller: &Caller,
        request: &pb::ReserveRequest,
        missing: &HashSet<Hash>,
        free: u64,
    ) -> Result<Admission> {
        let owner = AttemptId::from(request.owner.unwrap_or_default());
        let record = self.writable_job(caller, owner)?;
        let holds = request
            .blobs
            .iter()
            .map(|blob| hold_for(owner, blob))
            .collect::<Result<Vec<_>, _>>()?;
        self.flush()?;
        let (kind, used, what) = match owner.attempt {
            0 => (HoldKind::Input, self.spool.input_bytes, "inputs"),
            _ => (HoldKind::Output, self.spool.output_bytes(), "outputs"),
        };
        let mut wanted = 0_u64;
        for hold in holds.iter().filter(|hold| hold.kind == kind) {
            if !self.store.is_held(hold.hash, Some(kind))? {
                wanted = wanted.saturating_add(hold.size);
            }
        }
        let fits = wanted == 0 || used.saturating_add(wanted) <= self.spool.limit;
        if !(fits || (request.wait && self.would_stall(&record, owner)?)) {
            if kind == HoldKind::Output {
                self.core.on_spool_refused(owner.job);
            }
            let (used, limit) = (used >> 20, self.spool.limit >> 20);
            return Ok(Admission::NoRoom(format!(
                "the coordinator's spool has no room for these {what}: {used} of {limit} MiB are in use"
            )));
        }
        let arriving = || holds.iter().filter(|hold| missing.contains(&hold.hash));
        let sizes = arriving().filter(|hold| hold.kind == kind).map(|hold| hold.size);
        let bytes = sizes.fold(0, u64::saturating_add);
        let others = self.spool.awaited.iter().filter(|(hash, _)| !missing.contains(*hash));
        let room = others.fold(free, |room, (_, size)| room.saturating_sub(*size));
        if !self.disk_admits(&record, owner, request.wait, bytes, room)? {
            if kind == HoldKind::Output {
                self.core.on_spool_refused(owner.job);
            }
            return Ok(Admission::NoRoom(format!(
                "the coordinator's disk has no room for these {what}: {} MiB are left",
                room >> 20
            )));
        }
        holds.iter().try_for_each(|hold| self.spool.add_hold(&self.store, record.id, hold))?;
        // A blob that cannot fit is about to be refused, and must not hold up others meanwhile.
        let fitting = arriving().filter(|hold| hold.size <= free);
        self.spool.awaited.extend(fitting.map(|hold| (hold.hash, hold.size)));
        if !record.has_blobs
            && let Some(record) = self.core.record_mut(owner.job)
        {
            record.has_blobs = true;
        }
        Ok(Admission::Admitted)
    }

    /// From now on the disk counts this blob itself.
    pub fn on_blob_stored(&mut self, hash: Hash) {
        self.spool.awaited.remove(&hash);
    }

    /// Checks that the caller has reserved this blob.
    pub fn authorise_upload(
        &mut self,
        caller: &Caller,
        owner: AttemptId,
        hash: Hash,
        size: u64,
    ) -> Result<()> {
        let record = self.writable_job(caller, owner)?;
        match self.held_size(record.id, &[owner.task], hash)? {
            Some(reserved) if reserved == size => Ok(()),
            _ => Err(Status::failed_precondition("the blob has not been reserved").into()),
        }
    }

    /// Checks that the blob belongs to the task, and for an agent that the task is its own.
    pub fn authorise_download(
        &mut self,
        caller: &Caller,
        owner: AttemptId,
        hash: Hash,
    ) -> Result<()> {
        if owner.attempt > 0 || is_agent(caller) {
            self.require_holder(caller, owner)?;
        }
        let record = self.record(owner.job)?;
        match self.held_size(record.id, &[owner.task, 0], hash)? {
            Some(_) => Ok(()),
            None => {
                Err(Status::not_found(format!("job {} no longer has that data", record.id)).into())
            }
        }
    }

    fn held_size(&self, job: u64, tasks: &[u64], hash: Hash) -> store::Result<Option<u64>> {
        let places = tasks.iter().flat_map(|task| HoldKind::ALL.map(|kind| (*task, kind)));
        places
            .map(|(task, kind)| self.store.held_size(job, task, kind, hash))
            .find_map(Result::transpose)
            .transpose()
    }

    /// The job that a submitter may add inputs to, or an agent outputs.
    fn writable_job(&mut self, caller: &Caller, owner: AttemptId) -> Result<JobRecord> {
        if owner.attempt > 0 || is_agent(caller) {
            self.require_holder(caller, owner)?;
            return self.record(owner.job);
        }
        let record = self.own_job(caller, owner.job)?;
        self.core.reopen(owner.job);
        if record.is_stopped() || self.core.record(owner.job).is_none_or(|record| record.finished) {
            return Err(Status::aborted(format!("job {} has ended", record.id)).into());
        }
        Ok(record)
    }

    fn require_holder(&self, caller: &Caller, attempt: AttemptId) -> Result<(), Status> {
        match (caller, self.core.holder(attempt)) {
            (Caller::Local, Some(_)) => Ok(()),
            (Caller::Member { name, role: Role::Agent }, Some(holder)) if name == holder => Ok(()),
            _ => Err(Status::permission_denied("that attempt is not the caller's")),
        }
    }

    /// Whether to try writing `bytes` now. What never fits is let through once waiting cannot help,
    /// so that its upload fails its task.
    fn disk_admits(
        &self,
        record: &JobRecord,
        owner: AttemptId,
        wait: bool,
        bytes: u64,
        room: u64,
    ) -> store::Result<bool> {
        if bytes == 0 || !wait {
            return Ok(bytes <= room);
        }
        // Inputs leave as much again for outputs, and an output leaves room for an older task's.
        let is_input = owner.attempt == 0;
        let kept = bytes.saturating_add(if is_input { self.spool.input_bytes } else { 0 });
        if bytes.saturating_add(kept) <= room {
            return Ok(true);
        }
        let awaits_collection = is_input
            && bytes > room
            && !self.store.holds(record.id, &ALL_TASKS, HoldKind::Output, Some(1))?.is_empty();
        Ok(!awaits_collection && self.would_stall(record, owner)?)
    }

    /// Whether nothing that the job has would ever free room for this task.
    fn would_stall(&self, record: &JobRecord, owner: AttemptId) -> store::Result<bool> {
        if owner.attempt == 0 {
            return Ok(self.core.is_starved(owner.job));
        }
        let Some(oldest) = self.core.oldest_task_if_first(owner.job, owner.task) else {
            return Ok(false);
        };
        // Outputs after the oldest task do not count: a reader that keeps order cannot take them yet.
        Ok(self.store.holds(record.id, &(0..=oldest - 1), HoldKind::Output, Some(1))?.is_empty())
    }
}

fn is_agent(caller: &Caller) -> bool {
    matches!(caller, Caller::Member { role: Role::Agent, .. })
}

fn hold_for(owner: AttemptId, blob: &pb::BlobRef) -> Result<Hold, Status> {
    let kind = match (blob.r#use(), owner.attempt) {
        (BlobUse::Input, 0) => HoldKind::Input,
        (BlobUse::Output, 1..) => HoldKind::Output,
        (BlobUse::Log, 1..) => HoldKind::Log,
        _ => {
            return Err(Status::invalid_argument(
                "submitters store inputs, and agents outputs and logs",
            ));
        }
    };
    let hash = Hash::from_slice(&blob.hash)
        .map_err(|_| Status::invalid_argument("a hash has 32 bytes"))?;
    Ok(Hold { task: owner.task, kind, hash, size: blob.size })
}
