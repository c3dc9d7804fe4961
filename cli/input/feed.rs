//! Reads items on a thread of their own, and hands over whatever has gathered.
//!
//! A fast producer so fills large batches while the last one is being stored, and a slow one has
//! each item sent at once, with no timer.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
};

use cluster_client::Batch;
use cluster_proto::{limits::BATCH_BYTES, pb};
use prost::Message;
use tokio::sync::Notify;

use super::Items;
use crate::error::{Error, Result};

/// Keeps a batch of tiny items small in memory too.
const BATCH_ITEMS: usize = 16_384;

pub struct Feed {
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Wakes the reading thread.
    room: Condvar,
    /// Wakes the sender.
    ready: Notify,
}

#[derive(Default)]
struct State {
    batch: Batch,
    bytes: usize,
    error: Option<Error>,
}

impl Feed {
    /// Items of a `stream` are handed over as they come; others in full batches.
    pub fn start(items: Items, stream: bool) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let reader = shared.clone();
        thread::Builder::new()
            .name("input".into())
            .spawn(move || reader.fill(items, stream))
            .map_err(|error| Error::failure(format!("cannot start a thread: {error}")))?;
        Ok(Self { shared })
    }

    /// Only the last batch may be empty. An error comes in place of the items read just before it.
    pub async fn next(&mut self) -> Result<Batch> {
        loop {
            self.shared.ready.notified().await;
            let State { batch, error, .. } = std::mem::take(&mut *self.shared.lock());
            self.shared.room.notify_one();
            if let Some(error) = error {
                return Err(error);
            }
            if batch.last || !batch.items.is_empty() {
                return Ok(batch);
            }
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fill(&self, mut items: Items, stream: bool) {
        let read = items.try_for_each(|item| item.map(|item| self.push(item, stream)));
        let mut state = self.lock();
        state.batch.last = true;
        state.error = read.err();
        self.ready.notify_one();
    }

    fn push(&self, item: pb::Item, stream: bool) {
        let mut state = self.lock();
        state.bytes += item.encoded_len();
        state.batch.items.push(item);
        if state.is_full() || (stream && state.batch.items.len() == 1) {
            self.ready.notify_one();
        }
        drop(self.room.wait_while(state, |state| state.is_full()));
    }
}

impl State {
    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.batch.items.len() >= BATCH_ITEMS
    }
}
