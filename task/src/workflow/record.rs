//! The ticket that a task runs under, and the record that it becomes if the task succeeds.
//!
//! A ticket is the task's identity, the length of its key, the key, and a hash of each input.

use bytes::Bytes;
use cluster_proto::{ids::JobKey, pb};

use super::disk::in_order;
use crate::key::Digest;

pub(super) fn ticket(identity: &Digest, asked: &pb::TaskRecord) -> Bytes {
    let mut ticket = [identity, &[asked.key.len() as u8][..], &asked.key].concat();
    asked.inputs.iter().for_each(|input| ticket.extend_from_slice(input));
    ticket.into()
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
    let inputs = inputs.chunks(size_of::<Digest>()).map(Bytes::copy_from_slice).collect();
    let key = Bytes::copy_from_slice(key);
    Some((*identity, pb::TaskRecord { key, inputs, outputs: in_order(outputs), job: job.0 }))
}
