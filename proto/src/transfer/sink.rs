//! Writes a blob to a file as it arrives, from whatever source, and verifies it.

use std::{fs::File, io, os::unix::fs::FileExt, pin::Pin};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use rustix::{fs::FallocateFlags, io::Errno};
use tokio::sync::watch;
use tonic::Status;

use super::{
    TransferError, blocking,
    disk::{BLOCK_BYTES, CHUNK_BYTES, WRITEBACK_BYTES, start_writeback},
    hashing::hash_range,
};

pub struct Sink {
    file: File,
    hash: blake3::Hash,
    size: u64,
    durable: bool,
    hasher: blake3::Hasher,
    /// The bytes that the file holds from an earlier try.
    kept: u64,
    /// Writeback has been started up to here.
    flushed: u64,
    written: Option<watch::Sender<u64>>,
}

impl Sink {
    /// `file` must be empty.
    pub fn new(file: File, hash: blake3::Hash, size: u64, durable: bool) -> Box<Self> {
        let hasher = blake3::Hasher::new();
        Box::new(Self { file, hash, size, durable, hasher, kept: 0, flushed: 0, written: None })
    }

    /// Goes on after the `kept` bytes that the file holds, which are verified with the rest.
    /// `written` is told the file's length, and is dropped only once the last write has ended.
    pub fn resuming(mut self: Box<Self>, kept: u64, written: watch::Sender<u64>) -> Box<Self> {
        (self.kept, self.written) = (kept, Some(written));
        self
    }

    /// Writes `chunks`, and checks the whole file against the hash and size.
    pub async fn receive(
        mut self: Box<Self>,
        mut chunks: impl Stream<Item = Result<Bytes, Status>> + Unpin,
    ) -> Result<(), TransferError> {
        type Writing = Pin<Box<dyn Future<Output = io::Result<Box<Sink>>> + Send>>;
        let (size, mut received) = (self.size, self.kept);
        let mut writing: Writing = match size > BLOCK_BYTES as u64 || received > 0 {
            true => Box::pin(blocking(move || self.begin().map(|()| self))),
            false => Box::pin(std::future::ready(Ok(self))),
        };
        let (mut block, mut block_bytes) = (Vec::new(), 0);
        while let Some(chunk) = chunks.try_next().await? {
            received += chunk.len() as u64;
            if received > size {
                // The file may be filled again, and no late write may spoil what was verified then.
                writing.await?;
                return Err(TransferError::Mismatch);
            }
            // A tiny chunk may keep a whole network buffer alive, so it counts for more.
            block_bytes += chunk.len().max(CHUNK_BYTES / 16);
            block.push(chunk);
            if block_bytes >= BLOCK_BYTES {
                let (mut sink, full) = (writing.await?, std::mem::take(&mut block));
                writing = Box::pin(blocking(move || sink.write(&full).map(|()| sink)));
                block_bytes = 0;
            }
        }
        let mut sink = writing.await?;
        blocking(move || {
            sink.write(&block)?;
            if received != size || sink.hasher.finalize() != sink.hash {
                return Err(TransferError::Mismatch);
            }
            if sink.durable {
                sink.file.sync_all()?;
            }
            Ok(())
        })
        .await
    }

    /// Finds a full disk now, and not after gigabytes have crossed the network.
    fn begin(&mut self) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, self.size) {
            Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
            // Not every filesystem can, and the writes will tell of anything else.
            _ => hash_range(&self.file, 0..self.kept, &mut self.hasher),
        }
    }

    fn write(&mut self, block: &[Bytes]) -> io::Result<()> {
        for chunk in block {
            self.file.write_all_at(chunk, self.hasher.count())?;
            self.hasher.update(chunk);
        }
        if let Some(written) = &self.written {
            written.send_replace(self.hasher.count());
        }
        let unflushed = self.hasher.count() - self.flushed;
        if self.durable && unflushed >= WRITEBACK_BYTES {
            start_writeback(&self.file, self.flushed, unflushed);
            self.flushed += unflushed;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_write_is_under_way_once_too_many_bytes_have_been_refused() {
        let (block, (written, growth)) = (Bytes::from(vec![0; BLOCK_BYTES]), watch::channel(0));
        let (file, hash) = (tempfile::tempfile().unwrap(), blake3::hash(&block));
        let sink = Sink::new(file, hash, BLOCK_BYTES as u64, false).resuming(0, written);
        let ended = sink.receive(futures_util::stream::iter([Ok(block.clone()), Ok(block)])).await;
        assert!(matches!(ended, Err(TransferError::Mismatch)));
        assert!(growth.has_changed().is_err(), "the writer is still there");
    }
}
