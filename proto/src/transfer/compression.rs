//! Compresses chunks with zstd, each by itself, for as long as the link is slower than doing so.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tonic::Status;

use super::blocking;
use crate::{limits::PLAIN_CHUNK_BYTES, pb::Compression, transport::STREAM_WINDOW_BYTES};

/// In bytes a second. One core keeps ahead of a gigabit link at the fast level, and of a slow one
/// at the thorough level.
const FAST_LINK: f64 = 150e6;
const SLOW_LINK: f64 = 25e6;
const FAST_LEVEL: i32 = 1;
const THOROUGH_LEVEL: i32 = 3;
/// Buffers take this much of a stream at once, whatever the link.
const BUFFERED_BYTES: u64 = STREAM_WINDOW_BYTES as u64;
const MEASURED_BYTES: u64 = 4 << 20;
const MEASUREMENT_LASTS: Duration = Duration::from_secs(60);
/// If this much of a chunk does not shrink, the rest is not tried.
const SAMPLE_BYTES: usize = 8 << 10;
/// Many tiny frames that are not read at once end an HTTP/2 connection.
const LEAST_BYTES: usize = 1 << 10;
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;

/// Part of a blob as it travels: the two fields of an upload's or a download's message.
pub struct Chunk {
    pub data: Bytes,
    /// 0 unless `data` is compressed.
    pub plain_size: u32,
}

impl Chunk {
    fn plain(data: Bytes) -> Self {
        Self { data, plain_size: 0 }
    }

    fn compress(data: Bytes, level: i32) -> Self {
        let shrink = |bytes: &[u8]| {
            let packed = zstd::bulk::compress(bytes, level).ok();
            packed.filter(|packed| packed.len() < bytes.len() - bytes.len() / 10)
        };
        let middle = &data[data.len() / 2..];
        let sample = middle.get(..SAMPLE_BYTES).unwrap_or(middle);
        let is_promising = data.len() > 2 * LEAST_BYTES && shrink(sample).is_some();
        let Some(mut packed) = is_promising.then(|| shrink(&data)).flatten() else {
            return Self::plain(data);
        };
        if packed.len() < LEAST_BYTES {
            packed.extend([SKIPPABLE_FRAME, LEAST_BYTES as u32].map(u32::to_le_bytes).concat());
            packed.extend([0; LEAST_BYTES]);
        }
        Self { data: packed.into(), plain_size: data.len() as u32 }
    }

    /// It never makes more than `plain_size` bytes, whatever the data says of itself.
    pub fn into_plain(self) -> Result<Bytes, Status> {
        let size = self.plain_size as usize;
        if size == 0 {
            return Ok(self.data);
        }
        if size > PLAIN_CHUNK_BYTES {
            return Err(Status::invalid_argument("a chunk may unpack to at most 1 MiB"));
        }
        match zstd::bulk::decompress(&self.data, size) {
            Ok(plain) if plain.len() == size => Ok(plain.into()),
            _ => Err(Status::data_loss("a chunk does not unpack to its declared size")),
        }
    }
}

/// How fast one link takes data. Clones share what they have measured.
#[derive(Clone, Default)]
pub struct LinkSpeed(Arc<Mutex<Measurements>>);

#[derive(Default)]
struct Measurements {
    bytes: u64,
    waited: Duration,
    /// In bytes a second.
    latest: Option<(f64, Instant)>,
}

impl LinkSpeed {
    /// Makes `plain` ready for this link, and measures how long the link keeps it waiting.
    pub fn compress<E: Send + 'static>(
        &self,
        plain: BoxStream<'static, Result<Bytes, E>>,
        wish: Compression,
    ) -> BoxStream<'static, Result<Chunk, E>> {
        if wish == Compression::Unspecified {
            return plain.map_ok(Chunk::plain).boxed();
        }
        let speed = self.clone();
        let compress = move |data: Result<Bytes, E>| {
            let chunk = data.map(|data| match speed.level(wish) {
                Some(level) => Err(blocking(move || Chunk::compress(data, level))),
                None => Ok(Chunk::plain(data)),
            });
            async move {
                match chunk? {
                    Ok(plain) => Ok(plain),
                    Err(compressing) => Ok(compressing.await),
                }
            }
        };
        let start = (plain.map(compress).buffered(2), self.clone(), 0, None::<(u64, Instant)>);
        let measured = stream::unfold(start, |(mut chunks, speed, sent, last)| async move {
            if let Some((bytes, handed_over)) = last.filter(|_| sent > BUFFERED_BYTES) {
                speed.note(bytes, handed_over.elapsed());
            }
            let chunk: Result<Chunk, E> = chunks.next().await?;
            let bytes = chunk.as_ref().map_or(0, |chunk| chunk.data.len() as u64);
            Some((chunk, (chunks, speed, sent + bytes, Some((bytes, Instant::now())))))
        });
        measured.boxed()
    }

    fn level(&self, wish: Compression) -> Option<i32> {
        let latest = self.lock().latest.filter(|(_, at)| at.elapsed() < MEASUREMENT_LASTS);
        match latest.map(|(speed, _)| speed) {
            Some(..SLOW_LINK) => Some(THOROUGH_LEVEL),
            // Within a host, a speed like that means busy CPUs.
            Some(..FAST_LINK) | None if wish == Compression::ZstdUnlessFast => Some(FAST_LEVEL),
            _ => None,
        }
    }

    fn note(&self, bytes: u64, waited: Duration) {
        let mut sums = self.lock();
        sums.bytes += bytes;
        sums.waited += waited;
        if sums.bytes >= MEASURED_BYTES {
            let speed = sums.bytes as f64 / sums.waited.as_secs_f64();
            *sums = Measurements { latest: Some((speed, Instant::now())), ..Default::default() };
        }
    }

    fn lock(&self) -> MutexGuard<'_, Measurements> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use Compression::{Unspecified, ZstdIfSlow, ZstdUnlessFast};

    use super::*;

    fn text() -> Bytes {
        (0..20_000).map(|line| format!("line {line}\n")).collect::<String>().into()
    }

    /// The bytes that `data` takes on a link, which must give it back whole.
    async fn on_the_link(
        data: &Bytes,
        megabytes_a_second: Option<u32>,
        wish: Compression,
    ) -> usize {
        let speed = LinkSpeed::default();
        if let Some(megabytes) = megabytes_a_second {
            speed.note(10_000_000, Duration::from_secs(10) / megabytes);
        }
        let plain = stream::iter([Ok::<_, ()>(data.clone())]).boxed();
        let chunk = speed.compress(plain, wish).next().await.unwrap().unwrap();
        let bytes = chunk.data.len();
        assert!(chunk.into_plain().unwrap() == data);
        bytes
    }

    #[tokio::test]
    async fn text_is_compressed_only_where_the_link_is_slower_than_that() {
        for (speed, wish, is_compressed) in [
            (Some(12), Unspecified, false),
            (None, ZstdIfSlow, false),
            (Some(100), ZstdIfSlow, false),
            (Some(12), ZstdIfSlow, true),
            (None, ZstdUnlessFast, true),
            (Some(100), ZstdUnlessFast, true),
            (Some(1_000), ZstdUnlessFast, false),
        ] {
            let bytes = on_the_link(&text(), speed, wish).await;
            assert_eq!(bytes < text().len(), is_compressed, "{speed:?} {wish:?}");
        }
    }

    #[tokio::test]
    async fn random_bytes_stay_plain_and_zeros_make_no_tiny_message() {
        let mut random = vec![0; 100_000];
        fastrand::fill(&mut random);
        assert_eq!(on_the_link(&random.into(), Some(1), ZstdIfSlow).await, 100_000);
        let zeros = on_the_link(&vec![0; 100_000].into(), Some(1), ZstdIfSlow).await;
        assert!((LEAST_BYTES..3 * LEAST_BYTES).contains(&zeros));
    }

    #[test]
    fn a_chunk_must_unpack_to_its_declared_size_which_is_bounded() {
        let unpacks = |plain: usize, plain_size: usize| {
            let data = zstd::bulk::compress(&vec![0; plain], 1).unwrap().into();
            Chunk { data, plain_size: plain_size as u32 }.into_plain().is_ok()
        };
        assert!(unpacks(PLAIN_CHUNK_BYTES, PLAIN_CHUNK_BYTES));
        assert!(!unpacks(PLAIN_CHUNK_BYTES + 1, PLAIN_CHUNK_BYTES + 1));
        assert!(!unpacks(1_001, 1_000) && !unpacks(999, 1_000));
        assert!(Chunk { data: text(), plain_size: 1_000 }.into_plain().is_err());
    }
}
