//! Fills the cache with large inputs while the coordinator is still receiving them.

use cluster_proto::transfer::{Arrival, blocking, watch_arrivals};
use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tonic::transport::Channel;

use super::Staging;

const AT_ONCE: usize = 4;

impl Staging {
    /// Goes on until `channel` breaks. An older coordinator tells of nothing.
    pub async fn fetch_early(&self, channel: Channel) {
        if self.0.transfers.is_local() {
            return;
        }
        let Ok(arrivals) = watch_arrivals(channel, None).await else { return };
        let room = &Semaphore::new(AT_ONCE);
        // The stream shares the session's connection, so it is never left unread.
        let fetch = |arrival| async move {
            if let Ok(_turn) = room.try_acquire() {
                self.fetch_arriving(arrival).await;
            }
        };
        arrivals.for_each_concurrent(None, fetch).await;
    }

    async fn fetch_arriving(&self, arrival @ Arrival { hash, size }: Arrival) {
        let space = self.0.space.clone();
        if !self.0.cache.could_keep(size) || !blocking(move || space.has_plenty(size)).await {
            return;
        }
        let pin = self.0.cache.pin(hash, size);
        let fetch = |into| async move {
            let fetched = self.0.peers.fetch_arriving(arrival, into).await;
            fetched.map_err(|error| {
                tracing::debug!("cannot fetch {hash} early: {error}");
                Default::default()
            })
        };
        // A task that needs the blob fetches it itself, and reports any fault that remains.
        pin.fill_early(fetch).await.ok();
    }
}
