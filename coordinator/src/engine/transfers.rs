//! Checks who is sending or reading a blob, and lets the ledger decide the rest.

use blake3::Hash;
use cluster_proto::{
    identity::{Caller, Role},
    ids::{AttemptId, JobId, JobKey},
};
use tonic::Status;

use super::{Engine, Result};
use crate::{
    edge::{BlobName, BlobOwner, EarlyReader, Reservation},
    ledger::{Access, Admission, Sender},
    store::{HoldKind, RowId},
};

/// Smaller blobs follow each other closely enough to keep both links busy.
const READ_EARLY_BYTES: u64 = 8 << 20;

impl Engine {
    pub fn reserve(&mut self, caller: &Caller, reservation: &Reservation) -> Result<Admission> {
        let (owner, key) = (reservation.owner, self.job_of(reservation.owner));
        let row = self.writable_row(caller, owner)?;
        self.flush()?;
        let sender = match owner {
            BlobOwner::Attempt(attempt) => {
                let oldest = self.core.oldest_task_if_first(attempt.task_id());
                Sender::Attempt { oldest, is_local: *caller == Caller::Local }
            }
            _ => Sender::Submitter {
                has_none_ready: self.core.queued_tasks(key) == 0,
                is_starved: self.core.is_starved(key),
            },
        };
        let of_run = self.as_sources(reservation);
        let reservation = of_run.as_ref().unwrap_or(reservation);
        let admission = self.ledger.reserve(&mut self.store, row, sender, reservation)?;
        match admission {
            Admission::NoRoom(shortage) if reservation.wait => {
                self.shortages.insert(key, (self.core.now().elapsed, shortage));
            }
            Admission::NoRoom(_) => {}
            Admission::Admitted { .. } => {
                if self.core.record(key).is_some_and(|record| !record.has_blobs)
                    && let Some(record) = self.core.record_mut(key)
                {
                    record.has_blobs = true;
                }
            }
        }
        Ok(admission)
    }

    /// Returns who may read the blob while it arrives.
    pub fn authorise_upload(
        &mut self,
        caller: &Caller,
        blob: BlobName,
        size: u64,
    ) -> Result<Option<EarlyReader>> {
        let (row, job) = (self.writable_row(caller, blob.owner)?, blob.owner.job());
        if !self.ledger.is_reserved(&self.store, row, blob.hash, size)? {
            return Err(Status::failed_precondition("the blob has not been reserved").into());
        }
        let task = match blob.owner {
            _ if size < READ_EARLY_BYTES || *caller == Caller::Local => return Ok(None),
            // What a task prints cannot be taken back, so only files go on before their result.
            BlobOwner::Attempt(_) => {
                let is_file = self.ledger.is_output(&self.store, row, blob.hash)?
                    && self.core.spec(job).is_some_and(|spec| !spec.wire().pipe);
                return Ok(is_file.then_some(EarlyReader::UserOf(job)));
            }
            BlobOwner::Job(_) if self.is_run(job) => return Ok(None),
            BlobOwner::Job(_) => None,
            BlobOwner::Task(task) => Some(task.number),
        };
        Ok(self.core.choose_early_reader(job, task, blob.hash.as_bytes()).map(EarlyReader::Node))
    }

    /// `blob` is as its uploader named it, and `node` is the one that was chosen then.
    pub fn authorise_early_read(&mut self, node: &str, blob: BlobName) -> Result<()> {
        let key = blob.owner.job();
        let task = if let BlobOwner::Task(task) = blob.owner { Some(task.number) } else { None };
        let row = row_of(JobId(self.record(key)?.id), blob.owner);
        // A task that has ended holds no inputs.
        let is_needed = self.ledger.may_read(&self.store, Access::Attempt, row, blob.hash)?;
        match is_needed && self.core.may_go_on_reading(node, key, task) {
            true => Ok(()),
            false => Err(Status::permission_denied("that task will not come to the caller").into()),
        }
    }

    pub fn on_blob_stored(&mut self, hash: Hash) {
        self.ledger.on_stored(hash);
        self.note_possible_source(hash);
        if self.is_kept_in_spool(hash) {
            self.copies.on_stored(hash);
        }
    }

    pub fn authorise_download(&mut self, caller: &Caller, blob: BlobName) -> Result<()> {
        let access = self.access(caller, blob.owner)?;
        if self.is_kept_input(blob) {
            return Ok(());
        }
        let job = JobId(self.record(self.job_of(blob.owner))?.id);
        match self.ledger.may_read(&self.store, access, row_of(job, blob.owner), blob.hash)? {
            true => Ok(()),
            false => Err(Status::not_found(format!("job {job} no longer has that data")).into()),
        }
    }

    /// Where a submitter may add inputs, or an agent outputs.
    fn writable_row(&mut self, caller: &Caller, owner: BlobOwner) -> Result<RowId> {
        let key = self.job_of(owner);
        if let Access::Attempt = self.access(caller, owner)? {
            return Ok(row_of(JobId(self.record(key)?.id), owner));
        }
        let record = self.own_job(caller, key)?;
        self.core.reopen(key);
        if record.is_stopped() || self.core.record(key).is_none_or(|record| record.is_finished()) {
            return Err(Status::aborted(format!("job {} has ended", record.id)).into());
        }
        Ok(row_of(record.job_id(), owner))
    }

    /// An agent may name a step, whose rows and blobs are its run's.
    fn job_of(&self, owner: BlobOwner) -> JobKey {
        match owner {
            BlobOwner::Attempt(attempt) => self.core.owner_of(attempt.job),
            BlobOwner::Job(_) | BlobOwner::Task(_) => owner.job(),
        }
    }

    fn is_run(&self, key: JobKey) -> bool {
        self.core.record(key).is_some_and(|record| record.run.is_some())
    }

    /// What a user sends for a run stays until its end, so it cannot count as in transit.
    fn as_sources(&self, reservation: &Reservation) -> Option<Reservation> {
        let blobs = reservation.blobs.iter().map(|&(_, hash, size)| (HoldKind::Source, hash, size));
        matches!(reservation.owner, BlobOwner::Job(key) if self.is_run(key))
            .then(|| Reservation { blobs: blobs.collect(), ..*reservation })
    }

    /// An agent acts only for attempts that are its own, and nobody else acts for any.
    fn access(&self, caller: &Caller, owner: BlobOwner) -> Result<Access, Status> {
        let node_of = |attempt: AttemptId| self.core.node_with(attempt);
        match (caller, owner) {
            (Caller::Local, BlobOwner::Attempt(attempt)) if node_of(attempt).is_some() => {
                Ok(Access::Attempt)
            }
            (Caller::Member { name, role: Role::Agent }, BlobOwner::Attempt(attempt))
                if node_of(attempt) == Some(name) =>
            {
                Ok(Access::Attempt)
            }
            (Caller::Member { role: Role::Agent, .. }, _) | (_, BlobOwner::Attempt(_)) => {
                Err(Status::permission_denied("that attempt is not the caller's"))
            }
            _ => Ok(Access::User),
        }
    }
}

fn row_of(job: JobId, owner: BlobOwner) -> RowId {
    match owner {
        BlobOwner::Job(_) => RowId::shared(job),
        BlobOwner::Task(task) => RowId::of(job, task.number),
        BlobOwner::Attempt(attempt) => RowId::of(job, attempt.task_id().number),
    }
}
