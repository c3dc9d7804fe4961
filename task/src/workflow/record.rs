//! The ticket that a task runs under, and the record that it becomes if the task succeeds.
//!
//! A ticket is the task's identity, the length of its key, the key, a hash of each input, and the
//! record's `forced_by`.

use bytes::Bytes;
use cluster_proto::{ids::JobKey, pb};

use super::disk::in_order;
use crate::key::{Digest, digest};

pub(super) fn ticket(identity: &Digest, asked: &pb::TaskRecord) -> Bytes {
    let mut ticket = [identity, &[asked.key.len() as u8][..], &asked.key].concat();
    asked.inputs.iter().for_each(|input| ticket.extend_from_slice(input));
    ticket.extend(asked.forced_by.to_le_bytes());
    ticket.into()
}

/// What to store for a new run: that it is the latest to have forced each of these steps. Their
/// tasks are then not done until they have run, in this run or any later one.
pub fn forced_steps(job: JobKey, spec: &pb::JobSpec) -> Vec<(Digest, pb::TaskRecord)> {
    let directory = spec.workflow.as_ref().map_or(&[][..], |workflow| &workflow.directory);
    let forced = spec.steps.iter().filter(|step| step.step.as_ref().is_some_and(|it| it.forced));
    let record = pb::TaskRecord { job: job.0, ..Default::default() };
    forced.map(|step| (step_identity(directory, &step.name), record.clone())).collect()
}

/// No task has it, since a step's name is never empty.
pub(super) fn step_identity(directory: &[u8], step: &str) -> Digest {
    digest([directory, b"", b"", step.as_bytes()])
}

/// What to store for a success, and under which identity. `None` if `ticket` is none.
pub fn record(
    ticket: &[u8],
    outputs: Vec<pb::File>,
    job: JobKey,
) -> Option<(Digest, pb::TaskRecord)> {
    let (identity, rest) = ticket.split_first_chunk()?;
    let (length, rest) = rest.split_first()?;
    let (key, inputs) = rest.split_at_checked(usize::from(*length))?;
    let (inputs, forced_by) = inputs.as_chunks::<{ size_of::<Digest>() }>();
    let record = pb::TaskRecord {
        key: Bytes::copy_from_slice(key),
        inputs: inputs.iter().map(|input| Bytes::copy_from_slice(input)).collect(),
        outputs: in_order(outputs),
        job: job.0,
        forced_by: forced_by.try_into().map_or(0, u64::from_le_bytes),
    };
    Some((*identity, record))
}
