//! Reads blobs from the coordinator, resuming where a broken connection left off.

use std::{fs::File, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tonic::{Status, Streaming};

use super::{
    Arrival, Chunk, Plain, Sink, TransferError, Transfers, blocking, copy,
    link::{Link, Retries},
    queue::Progress,
};
use crate::{ids::JobKey, paths::as_path, pb};

impl Transfers {
    /// Writes a blob to the empty file `into`, verified.
    pub async fn download(
        &self,
        owner: pb::AttemptId,
        hash: blake3::Hash,
        size: u64,
        into: File,
        durable: bool,
    ) -> Result<(), TransferError> {
        let Some(path) = self.local_path(owner, hash).await? else {
            let chunks = self.read_from(owner, hash, 0);
            let sink = Sink::new(into, hash, size, durable);
            let receiving = |progress: Progress| sink.receive(progress.follow(chunks));
            return self.in_turn(size, receiving).await;
        };
        blocking(move || {
            copy(&File::open(path)?, &into, size, durable)?;
            if into.metadata()?.len() != size {
                return Err(TransferError::Mismatch);
            }
            if durable {
                into.sync_all()?;
            }
            Ok(())
        })
        .await
    }

    /// Lets a download of this size, from whatever source, take its turn with the others.
    pub async fn in_turn<F: Future>(
        &self,
        size: u64,
        download: impl FnOnce(Progress) -> F,
    ) -> F::Output {
        self.downloads.run(size, download).await
    }

    /// Like `download`, for a blob that `watch_arrivals` has named.
    pub async fn download_arriving(
        &self,
        job: Option<JobKey>,
        arrival @ Arrival { hash, size }: Arrival,
        into: File,
        durable: bool,
    ) -> Result<(), TransferError> {
        Sink::new(into, hash, size, durable).receive(self.read_arriving(job, arrival)).await
    }

    /// Its bytes, not verified. They come at the pace of the upload, so they take no turn from other
    /// downloads, and they are not asked for again.
    pub fn read_arriving(&self, job: Option<JobKey>, arrival: Arrival) -> Plain {
        let owner = pb::AttemptId { job: job.map_or(0, |job| job.0), ..Default::default() };
        self.read(pb::DownloadRequest { arriving: true, ..request(owner, arrival.hash, 0) })
    }

    /// A blob's bytes from `offset` on, not verified.
    pub fn read_from(&self, owner: pb::AttemptId, hash: blake3::Hash, offset: u64) -> Plain {
        self.read(request(owner, hash, offset))
    }

    /// Streams content from `offset`. Its last item is an error if the size is wrong or, where it
    /// is read from the start, the hash.
    pub fn open(
        &self,
        owner: pb::AttemptId,
        content: &pb::Content,
        offset: u64,
    ) -> BoxStream<'static, Result<Bytes, Status>> {
        let Some(hash) = content.blob() else {
            let start = offset.min(content.inline.len() as u64) as usize;
            return stream::iter([Ok(content.inline.slice(start..))]).boxed();
        };
        let expected = content.size.saturating_sub(offset);
        let reading = (self.read_from(owner, hash, offset), Box::new(blake3::Hasher::new()));
        stream::try_unfold(reading, move |(mut chunks, mut hasher)| async move {
            match chunks.try_next().await? {
                Some(chunk) if hasher.count() + chunk.len() as u64 <= expected => {
                    hasher.update(&chunk);
                    Ok(Some((chunk, (chunks, hasher))))
                }
                None if hasher.count() == expected && (offset > 0 || hasher.finalize() == hash) => {
                    Ok(None)
                }
                _ => Err(TransferError::Mismatch.into()),
            }
        })
        .boxed()
    }

    /// Where the local cluster keeps a blob, to read and never to change. `None` on a fleet.
    pub async fn local_path(
        &self,
        owner: pb::AttemptId,
        hash: blake3::Hash,
    ) -> Result<Option<PathBuf>, TransferError> {
        if !self.is_local() {
            return Ok(None);
        }
        let request = pb::DownloadRequest { want_local_path: true, ..request(owner, hash, 0) };
        let reply = Download::new(&self.downlink, request).next().await?;
        let path = reply.map(|reply| reply.local_path).filter(|path| !path.is_empty());
        Ok(path.map(|path| as_path(&path).to_owned()))
    }

    pub(super) fn read(&self, request: pb::DownloadRequest) -> Plain {
        Download::new(&self.downlink, request).into_stream()
    }
}

fn request(owner: pb::AttemptId, hash: blake3::Hash, offset: u64) -> pb::DownloadRequest {
    let hash = Bytes::copy_from_slice(hash.as_bytes());
    pb::DownloadRequest { owner: Some(owner), hash, offset, ..Default::default() }
}

/// One blob's plain bytes, from whatever serves `Blobs.Download` at the far end of a link.
struct Download {
    source: Arc<Link>,
    /// Its offset moves on with each reply.
    request: pb::DownloadRequest,
    replies: Option<Streaming<pb::DownloadResponse>>,
}

impl Download {
    fn new(source: &Arc<Link>, request: pb::DownloadRequest) -> Self {
        Self { source: source.clone(), request, replies: None }
    }

    fn into_stream(self) -> BoxStream<'static, Result<Bytes, Status>> {
        stream::try_unfold(self, |mut download| async move {
            Ok(download.next().await?.map(|reply| (reply.data, download)))
        })
        .boxed()
    }

    async fn next(&mut self) -> Result<Option<pb::DownloadResponse>, TransferError> {
        let mut retries = Retries::new(self.source.patient);
        loop {
            match self.try_next().await {
                Ok(reply) => return Ok(reply),
                Err(status) if self.request.arriving || self.request.relay_ticket != 0 => {
                    return Err(status.into());
                }
                Err(status) => retries.after(status.into()).await?,
            }
        }
    }

    async fn try_next(&mut self) -> Result<Option<pb::DownloadResponse>, Status> {
        let mut replies = match self.replies.take() {
            Some(replies) => replies,
            None => {
                let (mut request, dialer) = (self.request.clone(), &self.source.dialer);
                self.source
                    .call(|mut blobs| async move {
                        request.set_compression(dialer.compression());
                        blobs.download(request).await
                    })
                    .await?
            }
        };
        let Some(reply) = replies.message().await? else { return Ok(None) };
        let data = Chunk { data: reply.data, plain_size: reply.plain_size }.into_plain()?;
        self.request.offset += data.len() as u64;
        self.replies = Some(replies);
        Ok(Some(pb::DownloadResponse { data, plain_size: 0, ..reply }))
    }
}
