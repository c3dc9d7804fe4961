//! Downloads a task's large outputs into their temporary files, through any outage.

use cluster_proto::{
    pb,
    transfer::{Arrival, TransferError, blocking},
};
use cluster_task::layout::{AtPath, PathError};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    early::{self, EarlyDownloads},
    landing::{Partial, TaskOutputs},
};
use crate::{Client, Result};

pub const DOWNLOADS_AT_ONCE: usize = 16;
/// A larger file is written back while it arrives.
const LARGE_BYTES: u64 = 4 << 20;

/// The outer error is the cluster's; the inner, this task's.
pub async fn download_all(
    client: &Client,
    early: &EarlyDownloads,
    owner: pb::AttemptId,
    TaskOutputs { files, folders }: TaskOutputs,
) -> Result<Result<TaskOutputs, PathError>> {
    let downloads = stream::iter(files).map(|partial| download(client, early, owner, partial));
    let mut downloads = downloads.buffer_unordered(DOWNLOADS_AT_ONCE);
    let mut files = Vec::new();
    while let Some(downloaded) = downloads.try_next().await? {
        match downloaded {
            Ok(partial) => files.push(partial),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(TaskOutputs { files, folders }))
}

async fn download(
    client: &Client,
    early: &EarlyDownloads,
    owner: pb::AttemptId,
    mut partial: Partial,
) -> Result<Result<Partial, PathError>> {
    let file = &partial.target.file;
    let (size, blob) = (file.size(), file.content.as_ref().and_then(pb::Content::blob));
    let Some(hash) = blob else { return Ok(Ok(partial)) };
    loop {
        let created;
        (created, partial) = blocking(move || (partial.create(), partial)).await;
        let written = async {
            let file = created?;
            if let Some(early) = early.take(Arrival { hash, size }).await {
                let path = partial.path.clone();
                return Ok(blocking(move || early::put_at(&path, file, early)).await?);
            }
            let (into, large) = (file.try_clone()?, size > LARGE_BYTES);
            client.transfers().download(owner, hash, size, into, large).await?;
            Ok::<_, TransferError>(file)
        };
        match written.await {
            Ok(file) => {
                let seal = move || partial.seal(&file).at(&partial.target.path).map(|()| partial);
                return Ok(blocking(seal).await);
            }
            Err(error) if error.is_transient() => drop(client.reach().await?),
            Err(TransferError::Peer(status)) if is_refusal(&status) => return Err(status.into()),
            Err(error) => return Ok(Err(PathError::new(&partial.target.path, error))),
        }
    }
}

fn is_refusal(status: &tonic::Status) -> bool {
    matches!(status.code(), tonic::Code::PermissionDenied | tonic::Code::Unauthenticated)
}
