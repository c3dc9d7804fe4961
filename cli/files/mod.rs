//! The submitter's side of `--in`, `--out` and `--shared`: reading inputs and delivering outputs.

mod claims;
mod delivery;
mod destination;
mod fit;
mod landing;
mod lookahead;
mod provide;
mod record;
mod scan;

use std::path::Path;

use bytes::Bytes;
use cluster_proto::{
    ids::JobKey,
    limits, pb,
    transfer::{Blob, Source, StoreError, blocking},
};
use cluster_task::{layout::TaskLayout, template::Templates};
pub use delivery::Delivery;
pub use provide::{ProvideOptions, provide_inputs};
pub use record::{forget_submission, record_items, record_submission};
pub use scan::Digests;

use crate::{
    client::Client,
    error::{Error, Result},
};

/// Stores a block of standard input for `--pipe`. With `wait`, all earlier items must be added.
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
        Err(StoreError::SpoolFull(reason)) => Err(fit::refusal(reason)),
        Err(error) => Err(Error::cluster(format!("cannot store block {task}: {error}"))),
    }
}

/// Whether everything that a task's `--out` names is there, seen from the current directory.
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

fn owner(job: JobKey, task: u64) -> pb::AttemptId {
    pb::AttemptId { job: job.0, task, attempt: 0 }
}

/// A page of the tasks that have yet to run.
async fn list_pending(
    client: &Client,
    job: JobKey,
    after_task: u64,
) -> Result<pb::ListTasksResponse> {
    let states = vec![pb::TaskState::Pending.into()];
    let request = pb::ListTasksRequest { job: job.0, after_task, states, ..Default::default() };
    client.list_tasks(&request).await
}
