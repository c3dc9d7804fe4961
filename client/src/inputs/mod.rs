//! The submitter's side of inputs: reading and storing them.

pub mod digest;
mod scan;

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;
use cluster_proto::{
    ids::JobKey,
    limits, pb,
    transfer::{Blob, Source, StoreError, TransferError, blocking},
};
pub use scan::{Manifest, Scanner, SharedFiles, list};

use crate::{Client, Error, Notice, Result, history::History};

/// Between looks at a job that was cut short, and is about to be reopened.
pub const UNTIL_REOPENED: Duration = Duration::from_millis(200);

/// In place of such outputs of the jobs before it, the job reads whatever was at their paths.
pub fn mention_outputs_elsewhere(client: &Client, spec: &pb::JobSpec) -> Result<()> {
    let (history, mut tasks) = (History::of(client), HashSet::new());
    for job in spec.also_after_jobs.iter().chain([&spec.after_job]).filter(|job| **job != 0) {
        history.read_successes(JobKey(*job), &mut 0, |success| {
            if success.redirected && !success.inherited {
                tasks.insert((job, success.task));
            } else {
                tasks.remove(&(job, success.task));
            }
            Ok(())
        })?;
    }
    if !tasks.is_empty() {
        client.notify(Notice::OutputsTaken { tasks: tasks.len() as u64 });
    }
    Ok(())
}

/// Whether tasks wait for their files to be provided.
pub fn are_declared(spec: &pb::JobSpec) -> bool {
    spec.files.as_ref().is_some_and(|files| !files.inputs.is_empty() || !files.shared.is_empty())
}

/// Stores a block of standard input. With `wait`, all earlier items must be added.
pub async fn store_block(
    client: &Client,
    job: JobKey,
    task: u64,
    block: Bytes,
    wait: bool,
) -> Result<pb::Content> {
    if block.len() <= limits::INLINE_BYTES {
        return Ok(pb::Content::from_inline(block));
    }
    let (size, data) = (block.len() as u64, block.clone());
    let hash = blocking(move || blake3::hash(&data)).await;
    let blob = Blob { hash, size, usage: pb::BlobUse::Input, source: Source::Memory(block) };
    loop {
        match store(client, owner(job, task), std::slice::from_ref(&blob), wait).await? {
            Ok(()) => return Ok(pb::Content::from_blob(hash, size)),
            Err(StoreError::SpoolFull(reason)) => return Err(Error::SpoolFull(reason)),
            Err(cause) if has_ended(&cause) && takes_items(&client.get_job(job).await?) => {
                tokio::time::sleep(UNTIL_REOPENED).await;
            }
            Err(cause) => return Err(Error::BlockNotStored { block: task, cause }),
        }
    }
}

/// A submitter that slept finds its job cut short, and is about to reopen it.
fn takes_items(job: &pb::Job) -> bool {
    job.open || (job.cut_short && job.round == 0)
}

/// Whether blobs were refused because their job has ended.
pub fn has_ended(error: &StoreError) -> bool {
    let (StoreError::Reserve(error) | StoreError::Upload { error, .. }) = error else {
        return false;
    };
    matches!(error, TransferError::Peer(status) if status.code() == tonic::Code::Aborted)
}

/// Stores blobs through any outage. The outer error is the cluster's; the inner, this task's.
pub async fn store(
    client: &Client,
    owner: pb::AttemptId,
    blobs: &[Blob],
    wait: bool,
) -> Result<Result<(), StoreError>> {
    loop {
        match client.transfers().store(owner, blobs, wait).await {
            Err(error) if error.is_transient() => drop(client.reach().await?),
            stored => return Ok(stored.map(drop)),
        }
    }
}

pub fn owner(job: JobKey, task: u64) -> pb::AttemptId {
    pb::AttemptId { job: job.0, task, attempt: 0 }
}
