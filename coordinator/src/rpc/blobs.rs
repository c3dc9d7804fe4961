//! Uploads and downloads. Their bytes never pass through the driver.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::ffi::OsStrExt,
    sync::{Arc, Mutex, PoisonError},
};

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{
    identity::Caller,
    ids::JobKey,
    pb::{self, blobs_server::Blobs},
    transfer::{self, Chunk, LinkSpeed},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Status, Streaming};

use super::{ASK_AGAIN, Reply, Stream, arrivals::Arrivals, relay::Relays, split, upload};
use crate::{
    copies::TicketId,
    driver::{Command, Handle, Question},
    edge::{BlobName, EarlyReader, Reservation},
    ledger::Admission,
};

pub struct Service {
    handle: Handle,
    arrivals: Arrivals,
    relays: Relays,
    /// Of the link to each member that has downloaded anything.
    speeds: Mutex<HashMap<String, LinkSpeed>>,
}

impl Service {
    pub fn new(handle: Handle) -> Self {
        let (arrivals, relays, speeds) = Default::default();
        Self { handle, arrivals, relays, speeds }
    }

    fn describe_missing(&self, missing: &[Hash]) -> pb::ReserveResponse {
        let bytes = |hash: &Hash| Bytes::copy_from_slice(hash.as_bytes());
        let partial = missing.iter().filter_map(|hash| {
            let stored = self.handle.blobs().partials().length(*hash);
            (stored > 0).then(|| pb::PartialBlob { hash: bytes(hash), stored })
        });
        let (missing, partial) = (missing.iter().map(bytes).collect(), partial.collect());
        pb::ReserveResponse { missing, partial, takes_zstd: true }
    }

    fn send(
        &self,
        to: &Caller,
        plain: Stream<Bytes>,
        wish: pb::Compression,
    ) -> Stream<pb::DownloadResponse> {
        let mut speeds = self.speeds.lock().unwrap_or_else(PoisonError::into_inner);
        let chunks = speeds.entry(to.name().to_owned()).or_default().compress(plain, wish);
        let reply = |Chunk { data, plain_size }| pb::DownloadResponse {
            data,
            plain_size,
            ..Default::default()
        };
        chunks.map_ok(reply).boxed()
    }
}

#[tonic::async_trait]
impl Blobs for Service {
    type WatchArrivalsStream = Stream<pb::Arrival>;
    type DownloadStream = Stream<pb::DownloadResponse>;
    type HoldSnapshotStream = Stream<pb::Snapshot>;

    async fn reserve(&self, request: Request<pb::ReserveRequest>) -> Reply<pb::ReserveResponse> {
        let (caller, request) = split(request)?;
        let call = Arc::new((caller, Reservation::check(&request)?));
        loop {
            let freed = self.handle.signals().spool_freed.notified();
            match self.handle.call(|reply| Command::Reserve(Arc::clone(&call), reply)).await? {
                Admission::Admitted { missing } => {
                    return Ok(Response::new(self.describe_missing(&missing)));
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
        let (caller, messages) = split(request)?;
        upload::receive(&self.handle, &self.arrivals, caller, messages).await?;
        Ok(Response::new(pb::UploadResponse {}))
    }

    async fn relay(
        &self,
        request: Request<Streaming<pb::RelayRequest>>,
    ) -> Reply<pb::RelayResponse> {
        let (caller, messages) = split(request)?;
        self.relays.write(&self.handle, caller, messages).await?;
        Ok(Response::new(pb::RelayResponse {}))
    }

    async fn watch_arrivals(
        &self,
        request: Request<pb::WatchArrivalsRequest>,
    ) -> Reply<Self::WatchArrivalsStream> {
        let (caller, request) = split(request)?;
        Ok(Response::new(self.arrivals.watch(EarlyReader::new(&caller, JobKey(request.job)))))
    }

    async fn download(&self, request: Request<pb::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (caller, request) = split(request)?;
        if request.want_local_path && caller != Caller::Local {
            return Err(only_local());
        }
        if let ticket @ 1.. = request.relay_ticket {
            let chunks = self.relays.read(&self.handle, caller, TicketId(ticket), request.offset);
            return chunks.await.map(Response::new);
        }
        let blob @ BlobName { hash, .. } = BlobName::check(request.owner, &request.hash)?;
        if request.arriving {
            let reader = EarlyReader::new(&caller, blob.owner.job());
            let chunks = self.arrivals.read(&self.handle, reader, hash, request.offset)?;
            return Ok(Response::new(self.send(&caller, chunks, request.compression())));
        }
        self.handle.ask(|reply| Question::MayDownload(caller.clone(), blob, reply)).await?;
        let path = self.handle.blobs().path(hash);
        let local_path = Bytes::copy_from_slice(path.as_os_str().as_bytes());
        let unreadable = move |error: io::Error| {
            let message = format!("the coordinator cannot read {}: {error}", path.display());
            match error.kind() {
                io::ErrorKind::NotFound => Status::not_found(message),
                io::ErrorKind::Interrupted => Status::unavailable(message),
                _ => Status::data_loss(message),
            }
        };
        self.handle.blobs().fetch_from_bucket(hash).await.map_err(&unreadable)?;
        let file = File::open(self.handle.blobs().path(hash)).map_err(&unreadable)?;
        Ok(Response::new(if request.want_local_path {
            stream::iter([Ok(pb::DownloadResponse { local_path, ..Default::default() })]).boxed()
        } else {
            let chunks = transfer::chunks(file, request.offset).map_err(unreadable);
            self.send(&caller, chunks.boxed(), request.compression())
        }))
    }

    async fn hold_snapshot(
        &self,
        _: Request<pb::HoldSnapshotRequest>,
    ) -> Reply<Self::HoldSnapshotStream> {
        let blobs = self.handle.blobs().clone();
        if blobs.has_bucket() {
            return Err(Status::failed_precondition(
                "this cluster's state is in PostgreSQL and a bucket: back those up with their own tools",
            ));
        }
        let reader = self.handle.ask(Question::Reader).await?;
        let snapshot = transfer::blocking(move || blobs.snapshot(&reader)).await;
        let snapshot = snapshot.map_err(|error| self.handle.blobs().write_error(&error))?;
        let reply = stream::iter([Ok(snapshot.describe())]);
        let hold = stream::once(async move {
            let _snapshot = snapshot;
            std::future::pending().await
        });
        Ok(Response::new(reply.chain(hold).boxed()))
    }
}

pub fn only_local() -> Status {
    Status::permission_denied("only the local cluster passes files by path")
}
