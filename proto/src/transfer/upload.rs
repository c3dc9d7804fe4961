//! Gives the coordinator the blobs that it lacks.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    path::PathBuf,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError, Weak},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::oneshot;
use tonic::Code;

use super::{
    Chunk, LinkSpeed, TransferError, Transfers, blocking, chunks,
    disk::CHUNK_BYTES,
    queue::{Progress, TransferQueue},
};
use crate::{paths::path_bytes, pb};

/// One task's blobs that are offered to the queue at once.
const AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub struct Blob {
    pub hash: blake3::Hash,
    pub size: u64,
    pub usage: pb::BlobUse,
    pub source: Source,
}

#[derive(Clone, Debug)]
pub enum Source {
    Memory(Bytes),
    File(PathBuf),
    /// A file that nothing will write to again, so that the local cluster may link it.
    Finished(PathBuf),
}

#[derive(Debug, Default)]
pub struct Stored {
    /// The time spent asking, and waiting for room in the spool.
    pub reserving: Duration,
    /// What the coordinator lacked.
    pub new_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Only without `wait`.
    #[error("{0}")]
    SpoolFull(String),
    #[error("{0}")]
    Reserve(TransferError),
    /// `index` says which of the blobs.
    #[error("{error}")]
    Upload { index: usize, error: TransferError },
}

impl StoreError {
    pub fn is_transient(&self) -> bool {
        match self {
            Self::SpoolFull(_) => false,
            Self::Reserve(error) | Self::Upload { error, .. } => error.is_transient(),
        }
    }
}

/// When a blob was last uploaded from this process. It is locked during an upload.
type Uploaded = tokio::sync::Mutex<Option<Instant>>;

/// A blob that the coordinator lacks.
#[derive(Clone, Copy)]
struct Missing {
    /// Which of the blobs.
    index: usize,
    /// How much of it a cut upload has left there.
    stored: u64,
    compression: pb::Compression,
}

pub(super) struct Uploads {
    /// `UploadHeader.sender`.
    sender: u64,
    speed: LinkSpeed,
    queue: TransferQueue,
    /// Tasks that share a blob are all told that it is missing, and only one should send it.
    wanted: Mutex<HashMap<blake3::Hash, Weak<Uploaded>>>,
}

impl Default for Uploads {
    fn default() -> Self {
        let (speed, queue, wanted) = Default::default();
        // Without one, an upload that is cut may have to start again.
        Self { sender: getrandom::u64().unwrap_or(0), speed, queue, wanted }
    }
}

impl Uploads {
    fn want(&self, blobs: &[Blob]) -> Vec<Arc<Uploaded>> {
        let mut wanted = self.wanted.lock().unwrap_or_else(PoisonError::into_inner);
        wanted.retain(|_, uploaded| uploaded.strong_count() > 0);
        let share = |blob: &Blob| {
            let known = wanted.entry(blob.hash).or_default();
            let uploaded = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&uploaded);
            uploaded
        };
        blobs.iter().map(share).collect()
    }
}

impl Transfers {
    /// Reserves all of a task's blobs and uploads those that the coordinator lacks. `wait` is that
    /// of `ReserveRequest`.
    pub async fn store(
        &self,
        owner: pb::AttemptId,
        blobs: &[Blob],
        wait: bool,
    ) -> Result<Stored, StoreError> {
        let uploaded = self.uploads.want(blobs);
        let mut stored = Stored::default();
        let mut retries = self.retries();
        loop {
            let asked = Instant::now();
            let missing = self.reserve(owner, blobs, wait).await;
            stored.reserving += asked.elapsed();
            let sent = match missing {
                Ok(missing) => {
                    let bytes = missing.iter().map(|blob| blobs[blob.index].size).sum();
                    stored.new_bytes = stored.new_bytes.max(bytes);
                    self.send_missing(owner, blobs, missing, &uploaded, asked).await
                }
                Err(error) => Err(error),
            };
            match sent {
                Ok(true) => return Ok(stored),
                Ok(false) => {}
                Err(StoreError::Reserve(error)) => {
                    retries.after(error).await.map_err(StoreError::Reserve)?;
                }
                Err(StoreError::Upload { index, error }) => {
                    let given_up = retries.after(error).await;
                    given_up.map_err(|error| StoreError::Upload { index, error })?;
                }
                Err(full) => return Err(full),
            }
        }
    }

    /// The blobs to upload, one for each hash.
    async fn reserve(
        &self,
        owner: pb::AttemptId,
        blobs: &[Blob],
        wait: bool,
    ) -> Result<Vec<Missing>, StoreError> {
        let mut seen = HashSet::new();
        let distinct = blobs.iter().filter(|blob| seen.insert((blob.hash, blob.usage)));
        let references = distinct.map(|blob| pb::BlobRef {
            hash: Bytes::copy_from_slice(blob.hash.as_bytes()),
            size: blob.size,
            r#use: blob.usage.into(),
        });
        let request = pb::ReserveRequest { owner: Some(owner), blobs: references.collect(), wait };
        let reply = self.uplink.call(|mut blobs| async move { blobs.reserve(request).await }).await;
        let reply = reply.map_err(|status| match status.code() {
            Code::ResourceExhausted if !wait => StoreError::SpoolFull(status.message().to_owned()),
            _ => StoreError::Reserve(status.into()),
        })?;
        let mut missing: HashSet<Bytes> = reply.missing.into_iter().collect();
        let partial: HashMap<Bytes, u64> =
            reply.partial.into_iter().map(|blob| (blob.hash, blob.stored)).collect();
        let compression = match reply.takes_zstd {
            true => self.uplink.dialer.compression(),
            false => pb::Compression::Unspecified,
        };
        let describe = |(index, blob): (usize, &Blob)| {
            let stored = partial.get(&missing.take(blob.hash.as_slice())?).copied().unwrap_or(0);
            Some(Missing { index, stored: stored.min(blob.size), compression })
        };
        Ok(blobs.iter().enumerate().filter_map(describe).collect())
    }

    /// False if another task sent some of them meanwhile: only asking again shows that they stayed.
    async fn send_missing(
        &self,
        owner: pb::AttemptId,
        blobs: &[Blob],
        missing: Vec<Missing>,
        uploaded: &[Arc<Uploaded>],
        asked: Instant,
    ) -> Result<bool, StoreError> {
        let send = |missing @ Missing { index, .. }: Missing| async move {
            let mut uploaded = uploaded[index].lock().await;
            if uploaded.is_some_and(|at| at > asked) {
                return Ok(false);
            }
            let sent = self.upload(owner, &blobs[index], missing).await;
            sent.map_err(|error| StoreError::Upload { index, error })?;
            *uploaded = Some(Instant::now());
            Ok(true)
        };
        let sending = stream::iter(missing).map(send).buffer_unordered(AT_ONCE);
        sending.try_fold(true, |all, sent| async move { Ok(all && sent) }).await
    }

    async fn upload(
        &self,
        owner: pb::AttemptId,
        blob: &Blob,
        missing: Missing,
    ) -> Result<(), TransferError> {
        let header = pb::UploadHeader {
            owner: Some(owner),
            hash: Bytes::copy_from_slice(blob.hash.as_bytes()),
            size: blob.size,
            sender: self.uploads.sender,
            ..Default::default()
        };
        if let (Source::Finished(path), true) = (&blob.source, self.is_local()) {
            let header = pb::UploadHeader { local_path: path_bytes(path), ..header.clone() };
            match self.send(header, stream::empty().boxed()).await {
                // No link spans filesystems.
                Err(error) if !error.is_transient() => tracing::debug!("cannot link: {error}"),
                linked => return linked,
            }
        }
        let send_from = |offset: u64| {
            let header = pb::UploadHeader { offset, ..header.clone() };
            let sending = move |progress: Progress| async move {
                let plain = progress.follow(blob.source.read(offset).await?);
                self.send(header, self.uploads.speed.compress(plain, missing.compression)).await
            };
            self.uploads.queue.run(blob.size - offset, sending)
        };
        match send_from(missing.stored).await {
            // What was stored has gone, or is another sender's, or is wrong.
            Err(TransferError::Peer(status))
                if missing.stored > 0
                    && matches!(status.code(), Code::OutOfRange | Code::DataLoss) =>
            {
                send_from(0).await
            }
            sent => sent,
        }
    }

    async fn send(
        &self,
        header: pb::UploadHeader,
        data: BoxStream<'static, io::Result<Chunk>>,
    ) -> Result<(), TransferError> {
        // A request stream cannot fail. It ends short, and the cause comes back this way.
        let (failed, mut failure) = oneshot::channel();
        let data = stream::unfold((data, failed), |(mut data, failed)| async move {
            match data.next().await? {
                Ok(Chunk { data: bytes, plain_size }) => Some((
                    pb::UploadRequest { header: None, data: bytes, plain_size },
                    (data, failed),
                )),
                Err(error) => {
                    let _ = failed.send(error);
                    None
                }
            }
        });
        let first = pb::UploadRequest { header: Some(header), ..Default::default() };
        let requests = Requests(stream::iter([first]).chain(data).boxed());
        let reply = self.uplink.call(|mut blobs| async move { blobs.upload(requests).await }).await;
        match (reply, failure.try_recv()) {
            (Ok(_), _) => Ok(()),
            (Err(_), Ok(error)) => Err(error.into()),
            (Err(status), Err(_)) => Err(status.into()),
        }
    }
}

/// Hides the box's lifetime, which keeps the compiler from proving that an upload is `Send`.
struct Requests(BoxStream<'static, pb::UploadRequest>);

impl Stream for Requests {
    type Item = pb::UploadRequest;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl Source {
    async fn read(&self, offset: u64) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        match self.clone() {
            Self::Memory(data) => {
                let starts = (offset as usize..data.len()).step_by(CHUNK_BYTES);
                let cut = move |at| Ok(data.slice(at..data.len().min(at + CHUNK_BYTES)));
                Ok(stream::iter(starts.map(cut)).boxed())
            }
            Self::File(path) | Self::Finished(path) => {
                Ok(chunks(blocking(move || File::open(path)).await?, offset).boxed())
            }
        }
    }
}
