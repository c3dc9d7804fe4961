//! Decides whether blobs may be sent now.
//!
//! A sender past its budget waits. A job that could otherwise never move again is admitted all the
//! same, one task at a time. One with no task ready may have a small share beyond the budget, so
//! that a large shared file or another job cannot keep it to that pace. A disk that is short makes
//! senders wait in the same way.

use std::{collections::HashSet, fmt};

use blake3::Hash;
use cluster_proto::ids::{JobId, TaskNumber};

use super::{
    Ledger,
    budget::largest_job,
    room::{ROOM_FOR_BLOBS, ROOM_FOR_NEW_WORK},
};
use crate::{
    edge::Reservation,
    store::{Hold, HoldKind, Result, RowId, Rows, Store},
};

/// Whatever else is in the spool, a job's tasks may have this part of the limit for their inputs.
const SHARES_OF_THE_SPOOL: u64 = 4;

#[derive(Debug)]
pub enum Admission {
    /// The sender must upload the `missing` blobs.
    Admitted {
        missing: Vec<Hash>,
    },
    NoRoom(Shortage),
}

/// Who reserves, and whether waiting could help it.
#[derive(Clone, Copy, Debug)]
pub enum Sender {
    Submitter {
        /// Its job has no task that a node could be given.
        has_none_ready: bool,
        /// Nor any on a node, so it can do nothing until it gets more input.
        is_starved: bool,
    },
    Attempt {
        /// The job's oldest unfinished task, if none older than this one has started.
        oldest: Option<TaskNumber>,
        /// Its files are linked and not sent, which takes no more of the disk.
        is_local: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    pub of_inputs: bool,
    /// The job that holds most of what is in transit.
    pub largest_job: Option<JobId>,
    /// The bytes left, if it is the disk that is short and not the spool.
    pub disk_left: Option<u64>,
    used: u64,
    limit: u64,
}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.of_inputs { "inputs" } else { "outputs" };
        let (used, limit) = (self.used >> 20, self.limit >> 20);
        match self.disk_left.map(|left| left >> 20) {
            Some(left) => write!(
                formatter,
                "the coordinator's disk has no room for these {what}: {left} MiB are left"
            ),
            None => {
                let full = "the coordinator's spool has no room for these";
                write!(formatter, "{full} {what}: {used} of {limit} MiB are in use")?;
                self.largest_job.map_or(Ok(()), |job| write!(formatter, ", most by job {job}"))
            }
        }
    }
}

impl Ledger {
    /// Gives the task at `row` a hold on every blob of the reservation, or on none.
    pub fn reserve(
        &mut self,
        store: &mut Store,
        row: RowId,
        sender: Sender,
        reservation: &Reservation,
    ) -> Result<Admission> {
        let Reservation { blobs, wait, .. } = reservation;
        let holds = blobs.iter().map(|&(kind, hash, size)| Hold { row, kind, hash, size });
        let holds: Vec<Hold> = holds.collect();
        let of_inputs = matches!(sender, Sender::Submitter { .. });
        let budgets = &self.budgets;
        let (kind, tally, used) = match of_inputs {
            true => (HoldKind::Input, &budgets.inputs, budgets.inputs.bytes()),
            false => (HoldKind::Output, &budgets.outputs, budgets.used_by_outputs()),
        };
        let no_room = |disk_left| {
            let largest_job = match of_inputs {
                true => largest_job(&[tally]),
                false => largest_job(&[tally, &budgets.undelivered]),
            };
            let limit = budgets.limit;
            Ok(Admission::NoRoom(Shortage { of_inputs, largest_job, disk_left, used, limit }))
        };

        let wanted = total(holds.iter().filter(|hold| hold.kind == kind && !tally.has(hold.hash)));
        let fits = wanted == 0 || used.saturating_add(wanted) <= budgets.limit;
        let is_own_share = matches!(sender, Sender::Submitter { has_none_ready: true, .. })
            && !row.is_shared()
            && tally.unshared_bytes(row.job()).saturating_add(wanted)
                <= budgets.limit / SHARES_OF_THE_SPOOL;
        if !(fits || (*wait && (is_own_share || would_stall(store, row.job(), sender)?))) {
            return no_room(None);
        }

        // A file of another size is damaged, and the upload replaces it, or else the upload fails.
        let is_missing = |hold: &Hold| self.files.size(hold.hash) != Some(hold.size);
        let less_partial = |hold: Hold| Hold {
            size: hold.size.saturating_sub(self.files.partial_room(hold.hash)),
            ..hold
        };
        let missing: Vec<Hold> =
            holds.iter().copied().filter(is_missing).map(less_partial).collect();
        let on_disk = self.files.free_bytes();
        let free = on_disk.saturating_sub(ROOM_FOR_BLOBS);
        let own: HashSet<Hash> = missing.iter().map(|hold| hold.hash).collect();
        let others = self.awaited.iter().filter(|(hash, _)| !own.contains(*hash));
        let room = others.fold(free, |room, (_, size)| room.saturating_sub(*size));
        let bytes = total(missing.iter());
        let is_linked = matches!(sender, Sender::Attempt { is_local: true, .. });
        // On a full disk, failing a task for its upload would fail them all.
        if (self.is_disk_full() && !missing.is_empty())
            || (*wait && !is_linked && self.fits_once_room_is_made(store, bytes, on_disk)?)
            || !self.disk_admits(store, row.job(), sender, *wait, bytes, room)?
        {
            return no_room(Some(room));
        }
        holds.iter().try_for_each(|hold| self.add_hold(store, hold))?;
        // A blob that cannot fit is about to be refused, and must not hold up others meanwhile.
        let fitting = missing.iter().filter(|hold| hold.size <= free);
        self.awaited.extend(fitting.map(|hold| (hold.hash, hold.size)));
        Ok(Admission::Admitted { missing: missing.iter().map(|hold| hold.hash).collect() })
    }

    /// Whether an upload would be refused because the disk has filled, and not for its own size.
    fn fits_once_room_is_made(&self, store: &Store, bytes: u64, free: u64) -> Result<bool> {
        let lacking = bytes.saturating_add(ROOM_FOR_NEW_WORK).saturating_sub(free);
        Ok((1..self.files.disk_bytes()).contains(&bytes)
            && lacking > 0
            && (free < ROOM_FOR_BLOBS || lacking <= self.removable_bytes(store)?))
    }

    /// Whether to try writing `bytes` now. What never fits is let through once waiting cannot help,
    /// so that its upload fails its task.
    fn disk_admits(
        &self,
        store: &Store,
        job: JobId,
        sender: Sender,
        wait: bool,
        bytes: u64,
        room: u64,
    ) -> Result<bool> {
        if bytes == 0 || !wait {
            return Ok(bytes <= room);
        }
        // Inputs leave as much again for outputs, and an output leaves room for an older task's.
        let is_input = matches!(sender, Sender::Submitter { .. });
        let kept = bytes.saturating_add(if is_input { self.budgets.inputs.bytes() } else { 0 });
        if bytes.saturating_add(kept) <= room {
            return Ok(true);
        }
        let awaits_collection = is_input && bytes > room && has_outputs(store, &RowId::all(job))?;
        Ok(!awaits_collection && would_stall(store, job, sender)?)
    }
}

/// Whether nothing that the job has would ever free room for this sender.
fn would_stall(store: &Store, job: JobId, sender: Sender) -> Result<bool> {
    match sender {
        Sender::Submitter { is_starved, .. } => Ok(is_starved),
        Sender::Attempt { oldest: None, .. } => Ok(false),
        // Outputs after the oldest task do not count: a reader that keeps order cannot take them yet.
        Sender::Attempt { oldest: Some(oldest), .. } => {
            Ok(!has_outputs(store, &RowId::span(job, &(0..=oldest.0 - 1)))?)
        }
    }
}

fn has_outputs(store: &Store, rows: &Rows) -> Result<bool> {
    Ok(!store.holds(HoldKind::Output, rows, 1)?.is_empty())
}

fn total<'a>(holds: impl Iterator<Item = &'a Hold>) -> u64 {
    holds.map(|hold| hold.size).fold(0, u64::saturating_add)
}
