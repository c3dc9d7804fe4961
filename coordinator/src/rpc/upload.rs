//! Takes in one blob: as bytes, from its start or where it was cut, or as a file on this host.

use std::{ffi::OsStr, fs, io, os::unix::ffi::OsStrExt, path::PathBuf, sync::Arc};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    identity::Caller,
    pb,
    transfer::{Chunk, Sink, TransferError, blocking},
};
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::{
    Stream,
    arrivals::{Arrival, Arrivals},
    blobs::only_local,
};
use crate::{
    driver::{Command, Handle},
    edge::{BlobName, EarlyReader},
    ledger::{BlobFiles, Claim, RESUMABLE_BYTES, ROOM_FOR_BLOBS, ROOM_FOR_NEW_WORK},
};

/// Has the ledger look at the blob's files, however the upload ends.
struct Upload {
    handle: Handle,
    hash: Hash,
    size: u64,
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.handle.send(Command::BlobStored(self.hash));
    }
}

pub async fn receive(
    handle: &Handle,
    arrivals: &Arrivals,
    caller: Caller,
    mut messages: Streaming<pb::UploadRequest>,
) -> Result<(), Status> {
    let mut first = messages.message().await?.unwrap_or_default();
    let no_header = || Status::invalid_argument("an upload must open with a header");
    let header = first.header.take().ok_or_else(no_header)?;
    let blob = BlobName::check(header.owner, &header.hash)?;
    let (hash, size, is_local) = (blob.hash, header.size, caller == Caller::Local);
    let early_reader =
        handle.call(|reply| Command::BeginUpload { caller, blob, size, reply }).await?;
    let upload = Upload { handle: handle.clone(), hash, size };
    if !header.local_path.is_empty() {
        let source = PathBuf::from(OsStr::from_bytes(&header.local_path));
        return if is_local { upload.adopt(source).await } else { Err(only_local()) };
    }

    let (blobs, offset) = (handle.blobs(), header.offset);
    let needed = size.saturating_sub(blobs.partial_room(hash));
    if blobs.free_bytes() < needed.saturating_add(ROOM_FOR_NEW_WORK) {
        return Err(handle.full_disk());
    }
    let chunks = stream::iter([Ok(first)]).chain(messages).map(|message| {
        let pb::UploadRequest { data, plain_size, .. } = message?;
        Chunk { data, plain_size }.into_plain()
    });
    let claim = match size > RESUMABLE_BYTES && offset <= size {
        true => blobs.partials().claim(hash, header.sender).await,
        false => None,
    };
    match claim {
        Some(claim) => {
            let early = early_reader.map(|reader| (blob, reader));
            upload.resume(claim, offset, chunks.boxed(), arrivals, early).await?;
        }
        None if offset == 0 => {
            upload.take_whole(chunks.boxed()).await?;
            arrivals.on_stored(hash);
        }
        None => return Err(cannot_resume()),
    }
    send_to_bucket(handle, hash, size).await
}

/// Takes in a kept blob, which the coordinator has asked a node for.
pub async fn store(
    handle: &Handle,
    hash: Hash,
    size: u64,
    chunks: Stream<Bytes>,
) -> Result<(), Status> {
    if handle.blobs().free_bytes() < size.saturating_add(ROOM_FOR_BLOBS) {
        return Err(handle.full_disk());
    }
    Upload { handle: handle.clone(), hash, size }.take_whole(chunks).await?;
    send_to_bucket(handle, hash, size).await
}

/// The sender waits for this, however long the bucket is away.
async fn send_to_bucket(handle: &Handle, hash: Hash, size: u64) -> Result<(), Status> {
    if !handle.blobs().has_bucket() {
        return Ok(());
    }
    let upload = Upload { handle: handle.clone(), hash, size };
    handle.blobs().send_to_bucket(hash, size).await.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => unwanted(),
        io::ErrorKind::Interrupted => Status::unavailable(error.to_string()),
        // The sender still has it, and tries again.
        io::ErrorKind::InvalidData => {
            tracing::error!("{error}");
            Status::unavailable(error.to_string())
        }
        _ => upload.explain(error),
    })
}

/// Each ends on a blocking thread, where the ledger hears of the file even if the caller hangs up.
impl Upload {
    async fn adopt(self, source: PathBuf) -> Result<(), Status> {
        blocking(move || {
            let adopted = self.handle.blobs().adopt(&source, self.hash, self.size);
            adopted.map_err(|error| self.explain(error))
        })
        .await
    }

    async fn take_whole(self, chunks: Stream<Bytes>) -> Result<(), Status> {
        let temporary = self.handle.blobs().partials().temporary();
        let (file, path) = temporary.map_err(|error| self.explain(error))?.into_parts();
        let received = Sink::new(file, self.hash, self.size, true).receive(chunks).await;
        received.map_err(|error| self.explain(error))?;
        blocking(move || {
            let published = self.handle.blobs().publish_temporary(path, self.hash);
            published.map_err(|error| self.explain(error))
        })
        .await
    }

    async fn resume(
        self,
        claim: Claim,
        offset: u64,
        chunks: Stream<Bytes>,
        arrivals: &Arrivals,
        early: Option<(BlobName, EarlyReader)>,
    ) -> Result<(), Status> {
        let (opened, claim) = blocking(move || (claim.open(offset), claim)).await;
        let file = opened.map_err(|error| self.explain(error))?.ok_or_else(cannot_resume)?;
        // Nobody should be held to this upload's pace if another has stored the blob meanwhile.
        let early = early.filter(|_| self.handle.blobs().size(self.hash) != Some(self.size));
        let _announced = early.zip(file.try_clone().ok()).map(|((blob, reader), file)| {
            arrivals.announce(Arrival {
                blob,
                size: self.size,
                reader,
                file: Arc::new(file),
                written: claim.written.subscribe(),
                overtaken: CancellationToken::new(),
            })
        });
        let sink = Sink::new(file, self.hash, self.size, true);
        let receiving = sink.resuming(offset, claim.written.clone()).receive(chunks);
        let received = claim.stop.run_until_cancelled(receiving).await.ok_or_else(unwanted)?;
        blocking(move || {
            let stored =
                received.and_then(|()| Ok(self.handle.blobs().publish(&claim.path, self.hash)?));
            let is_worthless = match &stored {
                Err(TransferError::Disk(_)) => true,
                // A stream that was cut may also just end.
                Err(TransferError::Mismatch) => *claim.written.borrow() == self.size,
                Err(TransferError::Peer(_)) | Ok(()) => false,
            };
            if is_worthless {
                fs::remove_file(&claim.path).ok();
            }
            stored.map_err(|error| match error {
                TransferError::Disk(error)
                    if error.kind() == io::ErrorKind::NotFound && claim.stop.is_cancelled() =>
                {
                    unwanted()
                }
                error => self.explain(error),
            })
        })
        .await
    }

    fn explain(&self, error: impl Into<TransferError>) -> Status {
        match error.into() {
            TransferError::Disk(error) => self.handle.blobs().write_error(&error),
            other => other.into(),
        }
    }
}

fn cannot_resume() -> Status {
    Status::out_of_range("the upload cannot go on from there, and must start again")
}

fn unwanted() -> Status {
    Status::aborted("no task needs that data any more")
}
