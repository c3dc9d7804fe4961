//! Uploads and downloads. Their bytes never pass through the driver.

use std::{ffi::OsStr, fs::File, io, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use bytes::Bytes;
use cluster_proto::{
    identity::Caller,
    pb::{self, blobs_server::Blobs},
    transfer,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming};

use super::{ASK_AGAIN, Reply, Stream, split};
use crate::{
    driver::{Command, Handle, Question},
    edge::{BlobName, Reservation},
    ledger::{Admission, BlobFiles, ROOM_FOR_NEW_WORK},
};

#[tonic::async_trait]
impl Blobs for Handle {
    type DownloadStream = Stream<pb::DownloadResponse>;

    async fn reserve(&self, request: Request<pb::ReserveRequest>) -> Reply<pb::ReserveResponse> {
        let (caller, request) = split(request)?;
        let call = Arc::new((caller, Reservation::check(&request)?));
        loop {
            let freed = self.signals().spool_freed.notified();
            match self.call(|reply| Command::Reserve(Arc::clone(&call), reply)).await? {
                Admission::Admitted { missing } => {
                    let missing =
                        missing.iter().map(|hash| Bytes::copy_from_slice(hash.as_bytes()));
                    return Ok(Response::new(pb::ReserveResponse { missing: missing.collect() }));
                }
                Admission::NoRoom(why) if !request.wait => {
                    return Err(Status::resource_exhausted(why.to_string()));
                }
                Admission::NoRoom(_) => drop(tokio::time::timeout(ASK_AGAIN, freed).await),
            }
        }
    }

    async fn upload(
        &self,
        request: Request<Streaming<pb::UploadRequest>>,
    ) -> Reply<pb::UploadResponse> {
        let (caller, mut messages) = split(request)?;
        let first = messages.message().await?.unwrap_or_default();
        let header = first
            .header
            .ok_or_else(|| Status::invalid_argument("an upload must open with a header"))?;
        let blob = BlobName::check(header.owner, &header.hash)?;
        let (hash, size, is_local) = (blob.hash, header.size, caller == Caller::Local);
        self.call(|reply| Command::BeginUpload { caller, blob, size, reply }).await?;

        let write_error = |error: io::Error| self.blobs().write_error(&error);
        let upload = if header.local_path.is_empty() {
            if self.blobs().free_bytes() < size.saturating_add(ROOM_FOR_NEW_WORK) {
                return Err(self.full_disk());
            }
            let upload = self.blobs().begin().map_err(write_error)?;
            let file = upload.as_file().try_clone().map_err(write_error)?;
            let chunks =
                stream::iter([Ok(first.data)]).chain(messages.map_ok(|message| message.data));
            transfer::receive(chunks, file, hash, size, true).await.map_err(
                |error| match error {
                    transfer::TransferError::Disk(error) => self.blobs().write_error(&error),
                    other => other.into(),
                },
            )?;
            Some(upload)
        } else if is_local {
            None
        } else {
            return Err(only_local());
        };
        // On that thread the ledger hears of the file even if the caller hangs up meanwhile.
        let handle = self.clone();
        let stored = spawn_blocking(move || {
            let source = Path::new(OsStr::from_bytes(&header.local_path));
            let stored = match upload {
                Some(upload) => handle.blobs().publish(upload, hash),
                None => handle.blobs().adopt(source, hash, size),
            };
            handle.send(Command::BlobStored(hash));
            stored
        });
        stored.await.unwrap_or_else(|error| Err(error.into())).map_err(write_error)?;
        Ok(Response::new(pb::UploadResponse {}))
    }

    async fn download(&self, request: Request<pb::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (caller, request) = split(request)?;
        if request.want_local_path && caller != Caller::Local {
            return Err(only_local());
        }
        let blob @ BlobName { hash, .. } = BlobName::check(request.owner, &request.hash)?;
        self.ask(|reply| Question::MayDownload(caller, blob, reply)).await?;
        let path = self.blobs().path(hash);
        let local_path = Bytes::copy_from_slice(path.as_os_str().as_bytes());
        let unreadable = move |error: io::Error| {
            let message = format!("the coordinator cannot read {}: {error}", path.display());
            if error.kind() == io::ErrorKind::NotFound {
                Status::not_found(message)
            } else {
                Status::data_loss(message)
            }
        };
        let file = File::open(self.blobs().path(hash)).map_err(&unreadable)?;
        Ok(Response::new(if request.want_local_path {
            stream::iter([Ok(pb::DownloadResponse { local_path, ..Default::default() })]).boxed()
        } else {
            let chunks = transfer::chunks(file, request.offset).map_err(unreadable);
            chunks.map_ok(|data| pb::DownloadResponse { data, ..Default::default() }).boxed()
        }))
    }
}

fn only_local() -> Status {
    Status::permission_denied("only the local cluster passes files by path")
}
