//! Reads blobs from the coordinator, resuming where a broken connection left off.

use std::{fs::File, path::PathBuf};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tonic::{Status, Streaming};

use super::{TransferError, Transfers, blocking, copy, queue::Progress, receive};
use crate::{paths::as_path, pb};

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
            let chunks = self.resuming(request(owner, hash, 0));
            let receiving =
                |progress: Progress| receive(progress.follow(chunks), into, hash, size, durable);
            return self.downloads.run(size, receiving).await;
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
        let reading =
            (self.resuming(request(owner, hash, offset)), Box::new(blake3::Hasher::new()));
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
        let reply = Download { transfers: self.clone(), request, replies: None }.next().await?;
        let path = reply.map(|reply| reply.local_path).filter(|path| !path.is_empty());
        Ok(path.map(|path| as_path(&path).to_owned()))
    }

    fn resuming(&self, request: pb::DownloadRequest) -> BoxStream<'static, Result<Bytes, Status>> {
        let download = Download { transfers: self.clone(), request, replies: None };
        stream::try_unfold(download, |mut download| async move {
            Ok(download.next().await?.map(|reply| (reply.data, download)))
        })
        .boxed()
    }
}

fn request(owner: pb::AttemptId, hash: blake3::Hash, offset: u64) -> pb::DownloadRequest {
    let hash = Bytes::copy_from_slice(hash.as_bytes());
    pb::DownloadRequest { owner: Some(owner), hash, offset, want_local_path: false }
}

struct Download {
    transfers: Transfers,
    /// Its offset moves on with each reply.
    request: pb::DownloadRequest,
    replies: Option<Streaming<pb::DownloadResponse>>,
}

impl Download {
    async fn next(&mut self) -> Result<Option<pb::DownloadResponse>, TransferError> {
        let mut retries = self.transfers.retries();
        loop {
            match self.try_next().await {
                Ok(reply) => return Ok(reply),
                Err(status) => retries.after(status.into()).await?,
            }
        }
    }

    async fn try_next(&mut self) -> Result<Option<pb::DownloadResponse>, Status> {
        let mut replies = match self.replies.take() {
            Some(replies) => replies,
            None => {
                let request = self.request.clone();
                self.transfers
                    .downlink
                    .call(|mut blobs| async move { blobs.download(request).await })
                    .await?
            }
        };
        let reply = replies.message().await?;
        self.request.offset += reply.as_ref().map_or(0, |reply| reply.data.len() as u64);
        self.replies = Some(replies);
        Ok(reply)
    }
}
