//! Lets large transfers take turns.
//!
//! Four files that share a slow link all arrive at the end. In turn, the first arrives after a
//! quarter of that time, and its task computes while the others cross.

use std::{future::pending, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;

/// The bytes under way at once: enough for small blobs to hide each other's round trips.
const WINDOW_BYTES: u32 = 4 << 20;
/// Bounds the number of transfers, and so of open files.
const LEAST_BYTES: u32 = WINDOW_BYTES / 32;
/// With this much to go, the next transfer starts, so that the link is never idle between two.
const TAIL_BYTES: u64 = 512 << 10;
/// After this long a transfer goes on beside the next, so that a huge one holds up no others.
const TURN: Duration = Duration::from_secs(10);

pub(super) struct TransferQueue {
    window: Semaphore,
}

impl Default for TransferQueue {
    fn default() -> Self {
        Self { window: Semaphore::new(WINDOW_BYTES as usize) }
    }
}

impl TransferQueue {
    pub(super) async fn run<F: Future>(
        &self,
        size: u64,
        transfer: impl FnOnce(Progress) -> F,
    ) -> F::Output {
        let share = size.clamp(LEAST_BYTES.into(), (WINDOW_BYTES - LEAST_BYTES).into()) as u32;
        let turn = self.window.acquire_many(share).await;
        let in_tail = CancellationToken::new();
        let transfer = transfer(Progress { left: size, in_tail: in_tail.clone() });
        let make_way = async {
            let tail = async {
                let mut turn = turn.ok()?;
                in_tail.cancelled().await;
                drop(turn.split((share - LEAST_BYTES) as usize));
                pending::<Option<()>>().await
            };
            timeout(TURN, tail).await.ok();
            pending().await
        };
        tokio::select! {
            done = transfer => done,
            never = make_way => never,
        }
    }
}

/// Tells the queue when a transfer is nearly over.
pub struct Progress {
    left: u64,
    in_tail: CancellationToken,
}

impl Progress {
    pub fn follow<E: 'static>(
        mut self,
        chunks: BoxStream<'static, Result<Bytes, E>>,
    ) -> BoxStream<'static, Result<Bytes, E>> {
        let count = move |chunk: &Bytes| {
            self.left = self.left.saturating_sub(chunk.len() as u64);
            if self.left <= TAIL_BYTES {
                self.in_tail.cancel();
            }
        };
        chunks.inspect_ok(count).boxed()
    }
}
