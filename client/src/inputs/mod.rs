//! The submitter's side of inputs: reading, storing and providing them.

mod lookahead;
mod pending;
mod provide;
mod room;
mod scan;

use std::path::Path;

use bytes::Bytes;
use cluster_proto::{
    ids::JobKey,
    limits, pb,
    transfer::{Blob, Source, StoreError, blocking},
};
use cluster_task::{layout::TaskLayout, template::Templates};
pub use provide::{ProvideOptions, provide};
pub use scan::{Digests, SharedFiles};

use crate::{Client, Error, Result};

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
    match store(client, owner(job, task), &[blob], wait).await? {
        Ok(()) => Ok(pb::Content::from_blob(hash, size)),
        Err(StoreError::SpoolFull(reason)) => Err(Error::SpoolFull(reason)),
        Err(cause) => Err(Error::BlockNotStored { block: task, cause }),
    }
}

/// Whether everything that a task declares as output is there, seen from the current directory.
pub fn outputs_present(templates: &Templates, task: u64, values: &[Bytes]) -> bool {
    TaskLayout::new(templates, task, values)
        .is_ok_and(|layout| all_present(Path::new("."), &layout))
}

fn all_present(directory: &Path, layout: &TaskLayout) -> bool {
    layout.outputs.iter().all(|output| {
        let path = directory.join(&output.place.origin);
        match &output.glob {
            Some(glob) => glob.find(&path).is_ok_and(|found| !found.is_empty()),
            None => path.exists(),
        }
    })
}

/// Stores blobs through any outage. The outer error is the cluster's; the inner, this task's.
async fn store(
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
