//! Uploads and downloads. Their bytes never pass through the driver.

use std::{
    collections::HashSet, ffi::OsStr, fs::File, io, os::unix::ffi::OsStrExt, path::Path, sync::Arc,
    time::Duration,
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    identity::Caller,
    ids::AttemptId,
    pb::{self, blobs_server::Blobs},
    transfer,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming};

use super::{DISK_RESERVE, Reply, Stream, split};
use crate::{
    driver::{Driver, Handle},
    engine::Admission,
};

/// A task can also become admissible with no room freed, by becoming its job's oldest.
const ASK_AGAIN: Duration = Duration::from_millis(250);
/// Blobs stop short of the reserve, or the store's own growth would get other calls refused.
const KEPT_FREE: u64 = 2 * DISK_RESERVE;

#[tonic::async_trait]
impl Blobs for Handle {
    type DownloadStream = Stream<pb::DownloadResponse>;

    async fn reserve(&self, request: Request<pb::ReserveRequest>) -> Reply<pb::ReserveResponse> {
        let call = Arc::new(split(request)?);
        loop {
            let (freed, asked) = (self.spool_freed().notified(), Arc::clone(&call));
            let missing: HashSet<Hash> = self.missing(&call.1).collect();
            let blobs = self.blobs().clone();
            let reserve = move |driver: &mut Driver| {
                let free =
                    blobs.free_bytes().map_or(u64::MAX, |free| free.saturating_sub(KEPT_FREE));
                driver.engine.reserve_on_disk(&asked.0, &asked.1, &missing, free)
            };
            match self.change(reserve).await? {
                Admission::Admitted => break,
                Admission::NoRoom(why) if !call.1.wait => {
                    return Err(Status::resource_exhausted(why));
                }
                Admission::NoRoom(_) => drop(tokio::time::timeout(ASK_AGAIN, freed).await),
            }
        }
        let missing =
            self.missing(&call.1).map(|hash| Bytes::copy_from_slice(hash.as_bytes())).collect();
        Ok(Response::new(pb::ReserveResponse { missing }))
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
        let (owner, hash, size) = (
            AttemptId::from(header.owner.unwrap_or_default()),
            parse_hash(&header.hash)?,
            header.size,
        );
        let is_local = caller == Caller::Local;
        self.change(move |driver| driver.engine.authorise_upload(&caller, owner, hash, size))
            .await?;

        let blobs = self.blobs().clone();
        let stored = if header.local_path.is_empty() {
            self.require_disk(size)?;
            let upload = blobs.begin().map_err(|error| self.disk_error(&error))?;
            let file = upload.as_file().try_clone().map_err(|error| self.disk_error(&error))?;
            let chunks =
                stream::iter([Ok(first.data)]).chain(messages.map_ok(|message| message.data));
            transfer::receive(chunks, file, hash, size, true)
                .await
                .map_err(|error| self.upload_error(error))?;
            spawn_blocking(move || blobs.publish(upload, hash)).await
        } else if is_local {
            spawn_blocking(move || {
                blobs.adopt(Path::new(OsStr::from_bytes(&header.local_path)), hash, size)
            })
            .await
        } else {
            return Err(only_local());
        };
        stored
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| self.disk_error(&error))?;
        self.ask(move |driver| {
            driver.engine.on_blob_stored(hash);
            // Its task may have ended while it arrived.
            Ok(driver.sweep(hash)?)
        })
        .await?;
        Ok(Response::new(pb::UploadResponse {}))
    }

    async fn download(&self, request: Request<pb::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (caller, request) = split(request)?;
        if request.want_local_path && caller != Caller::Local {
            return Err(only_local());
        }
        let (owner, hash) =
            (AttemptId::from(request.owner.unwrap_or_default()), parse_hash(&request.hash)?);
        self.ask(move |driver| driver.engine.authorise_download(&caller, owner, hash)).await?;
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

impl Handle {
    fn missing(&self, request: &pb::ReserveRequest) -> impl Iterator<Item = Hash> {
        let hashes = request.blobs.iter().flat_map(|blob| Hash::from_slice(&blob.hash));
        hashes.filter(|hash| !self.blobs().path(*hash).exists())
    }

    fn upload_error(&self, error: transfer::TransferError) -> Status {
        match error {
            transfer::TransferError::Disk(error) => self.disk_error(&error),
            other => other.into(),
        }
    }
}

fn parse_hash(bytes: &[u8]) -> Result<Hash, Status> {
    Hash::from_slice(bytes).map_err(|_| Status::invalid_argument("a hash has 32 bytes"))
}

fn only_local() -> Status {
    Status::permission_denied("only the local cluster passes files by path")
}
