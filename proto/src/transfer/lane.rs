//! Lets large transfers take turns.
//!
//! Four files that share a slow link all arrive at the end. In turn, the first arrives after a
//! quarter of that time, and its task computes while the others cross.

use std::{pin::pin, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

/// The bytes under way at once: enough for small blobs to hide each other's round trips.
const WINDOW_BYTES: u32 = 4 << 20;
/// Bounds the number of transfers, and so of open files.
const LEAST_BYTES: u32 = WINDOW_BYTES / 32;
/// After this long a transfer goes on beside the next, so that a huge one holds up no others.
const TURN: Duration = Duration::from_secs(10);

pub(super) struct Lane {
    window: Semaphore,
}

impl Default for Lane {
    fn default() -> Self {
        Self { window: Semaphore::new(WINDOW_BYTES as usize) }
    }
}

impl Lane {
    pub(super) async fn run<T>(&self, size: u64, transfer: impl Future<Output = T>) -> T {
        let share = size.clamp(LEAST_BYTES.into(), WINDOW_BYTES.into()) as u32;
        let turn = self.window.acquire_many(share).await;
        let mut transfer = pin!(transfer);
        if let Ok(done) = timeout(TURN, &mut transfer).await {
            return done;
        }
        drop(turn);
        transfer.await
    }
}
