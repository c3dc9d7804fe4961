//! Blobs that can be read while they are still being stored.
//!
//! This only ever saves time. Whatever goes wrong, the reader gives up, and downloads the blob in
//! the usual way once a grant or a result names it.

use std::{fs::File, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::ready, stream, stream::BoxStream};
use tokio::{sync::watch, time::timeout};
use tonic::{Status, transport::Channel};

use super::{TransferError, blocking, disk::read_block};
use crate::{
    ids::JobKey,
    pb::{self, blobs_client::BlobsClient},
};

/// For a source that is frozen, and whose connection outlasts that.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arrival {
    pub hash: blake3::Hash,
    pub size: u64,
}

/// Tells of a job's outputs or, with no job, of inputs for this node, until the connection breaks.
pub async fn watch_arrivals(
    channel: Channel,
    job: Option<JobKey>,
) -> Result<BoxStream<'static, Arrival>, Status> {
    let request = pb::WatchArrivalsRequest { job: job.map_or(0, |job| job.0) };
    let replies = BlobsClient::new(channel).watch_arrivals(request).await?.into_inner();
    let check = |reply: pb::Arrival| {
        Some(Arrival { hash: blake3::Hash::from_slice(&reply.hash).ok()?, size: reply.size })
    };
    Ok(replies.scan((), move |(), reply| ready(reply.ok().and_then(check))).boxed())
}

/// Reads a file from `offset` to `size` as it is `written`. It fails if the writer stops or stalls.
pub fn follow(
    file: Arc<File>,
    offset: u64,
    size: u64,
    written: watch::Receiver<u64>,
) -> BoxStream<'static, Result<Bytes, Status>> {
    let blocks =
        stream::try_unfold((file, written, offset), move |(file, mut written, at)| async move {
            if at >= size {
                return Ok(None);
            }
            let grown = timeout(PATIENCE, written.wait_for(|length| *length > at)).await;
            let has_grown = grown.is_ok_and(|grown| grown.is_ok());
            let reading = file.clone();
            let block = match has_grown {
                true => {
                    blocking(move || read_block(&reading, at)).await.map_err(TransferError::Disk)?
                }
                false => Vec::new(),
            };
            match block.iter().map(|chunk| chunk.len() as u64).sum() {
                0 => Err(Status::aborted("the blob's upload has stopped")),
                length => Ok(Some((stream::iter(block).map(Ok), (file, written, at + length)))),
            }
        });
    blocks.try_flatten().boxed()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[tokio::test]
    async fn a_reader_gets_what_is_written_and_fails_when_the_writer_goes_before_the_end() {
        let (file, written) = (Arc::new(tempfile::tempfile().unwrap()), watch::Sender::new(0));
        let [mut whole, mut cut] =
            [4, 5].map(|size| follow(file.clone(), 0, size, written.subscribe()));
        for (part, length) in [("ab", 2), ("cd", 4)] {
            (&*file).write_all(part.as_bytes()).unwrap();
            written.send_replace(length);
            for reader in [&mut whole, &mut cut] {
                assert_eq!(reader.next().await.unwrap().unwrap(), part);
            }
        }
        drop(written);
        assert!(whole.next().await.is_none());
        assert!(cut.next().await.unwrap().is_err());
    }
}
