//! The disk's side of a transfer, done on blocking threads while the network moves on.

use std::{
    fs::File,
    io::{self, Read},
    num::NonZeroU64,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use rustix::{buffer::spare_capacity, fs::Advice};

/// The data in one message: small enough to stay in a CPU's cache on its way through TLS.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// What one trip to a blocking thread reads or writes.
pub(super) const BLOCK_BYTES: usize = 1 << 20;
/// How much of a durable file is written before the disk is asked to start on it.
pub(super) const WRITEBACK_BYTES: u64 = 4 << 20;

/// Starts `work` on a blocking thread now, not when the future is first polled.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> + Send + 'static {
    let thread = tokio::task::spawn_blocking(work);
    async move {
        match thread.await.map_err(|error| error.try_into_panic()) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this future too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

/// Keeps the final sync short. This advice starts writing dirty pages without waiting for them,
/// and drops only clean ones, so what was just written stays cached.
pub(super) fn start_writeback(file: &File, offset: u64, length: u64) {
    let _ = rustix::fs::fadvise(file, offset, NonZeroU64::new(length), Advice::DontNeed);
}

/// Reads `file` from `offset` to its end, one block ahead of the consumer.
pub fn chunks(file: File, offset: u64) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
    fn read_ahead(
        file: File,
        offset: u64,
    ) -> impl Future<Output = (io::Result<Vec<Bytes>>, File, u64)> + Send {
        blocking(move || (read_block(&file, offset), file, offset))
    }
    let first = stream::once(async move { Some(read_ahead(file, offset)) });
    first.flat_map(|first| {
        stream::unfold(first, |reading| async move {
            let (block, file, offset) = reading?.await;
            let Ok(block) = block else {
                return Some((stream::iter(Vec::from_iter(block.err().map(Err))), None));
            };
            let length: usize = block.iter().map(Bytes::len).sum();
            let next = (length >= BLOCK_BYTES).then(|| read_ahead(file, offset + length as u64));
            Some((stream::iter(block.into_iter().map(Ok).collect::<Vec<_>>()), next))
        })
        .flatten()
    })
}

/// A block is short only at the end of the file.
pub(super) fn read_block(file: &File, offset: u64) -> io::Result<Vec<Bytes>> {
    let (mut block, mut length) = (Vec::new(), 0);
    while length < BLOCK_BYTES {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let at = offset.saturating_add(length as u64);
        rustix::io::retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut chunk), at))?;
        if chunk.is_empty() {
            break;
        }
        length += chunk.len();
        block.push(chunk.into());
    }
    Ok(block)
}

/// Reads a file that should hold `size` bytes, few enough to travel inline.
pub fn read_small(file: &File, size: u64) -> io::Result<Bytes> {
    let mut data = Vec::with_capacity(size as usize);
    // Files under /proc claim to be empty, so one byte more is asked for.
    file.take(size + 1).read_to_end(&mut data)?;
    if data.len() as u64 != size {
        return Err(io::Error::other("it does not hold as many bytes as its size says"));
    }
    Ok(data.into())
}

/// Copies the `size` bytes of `from`, by reflink where the filesystem can. `durable` only starts
/// the writeback: the caller syncs.
pub fn copy(from: &File, mut into: &File, size: u64, durable: bool) -> io::Result<()> {
    if rustix::fs::ioctl_ficlone(into, from).is_ok() {
        return Ok(());
    }
    let mut copied = 0;
    while copied < size {
        let step = io::copy(&mut from.take(WRITEBACK_BYTES.min(size - copied)), &mut into)?;
        if step == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if durable {
            start_writeback(into, copied, step);
        }
        copied += step;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use futures_util::TryStreamExt;
    use tonic::Status;

    use super::*;
    use crate::transfer::{Sink, TransferError};

    fn sample(size: usize) -> Vec<u8> {
        (0..size).map(|at| (at % 251) as u8).collect()
    }

    async fn relay(data: &[u8], hash: blake3::Hash, size: usize) -> Result<Vec<u8>, TransferError> {
        let folder = tempfile::tempdir().unwrap();
        let (from, into) = (folder.path().join("from"), folder.path().join("into"));
        std::fs::write(&from, data).unwrap();
        let source = chunks(File::open(from).unwrap(), 0).map_err(Status::from);
        let sink = Sink::new(File::create(&into).unwrap(), hash, size as u64, true);
        sink.receive(Box::pin(source)).await?;
        Ok(std::fs::read(into).unwrap())
    }

    #[tokio::test]
    async fn a_file_of_any_size_arrives_intact() {
        for size in [0, 1, CHUNK_BYTES, BLOCK_BYTES, 5 * BLOCK_BYTES + 1] {
            let data = sample(size);
            assert!(relay(&data, blake3::hash(&data), size).await.unwrap() == data, "{size}");
        }
    }

    #[tokio::test]
    async fn wrong_short_or_surplus_bytes_are_refused() {
        let data = sample(1000);
        let hash = blake3::hash(&data);
        for (hash, size) in [(blake3::hash(b"other"), 1000), (hash, 1001), (hash, 999)] {
            assert!(matches!(relay(&data, hash, size).await, Err(TransferError::Mismatch)));
        }
    }

    #[tokio::test]
    async fn reading_resumes_at_an_offset() {
        let data = sample(BLOCK_BYTES + 10);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&data).unwrap();
        let rest: Vec<Bytes> = chunks(file, 7).try_collect().await.unwrap();
        assert!(rest.concat() == data[7..]);
    }
}
