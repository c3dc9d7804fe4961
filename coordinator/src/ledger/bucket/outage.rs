//! Knows whether any blob is waiting out a failure, and which.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

const BETWEEN_TRIES: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Outage(Arc<watch::Sender<Waiting>>);

#[derive(Default)]
struct Waiting {
    count: usize,
    latest_reason: String,
}

/// One piece of work, which counts as waiting from a failure until it gets on or is dropped.
pub struct Tries<'a> {
    outage: &'a Outage,
    has_failed: bool,
}

impl Outage {
    pub fn tries(&self) -> Tries<'_> {
        Tries { outage: self, has_failed: false }
    }

    pub fn reason(&self) -> Option<String> {
        let waiting = self.0.borrow();
        (waiting.count > 0).then(|| waiting.latest_reason.clone())
    }

    /// Returns the reason, once there is one.
    pub async fn begun(&self) -> String {
        let mut changes = self.0.subscribe();
        let waiting = changes.wait_for(|waiting| waiting.count > 0).await;
        waiting.expect("this has the sender").latest_reason.clone()
    }
}

impl Tries<'_> {
    pub async fn pause_after(&mut self, error: impl ToString) {
        self.note_failure(error);
        tokio::time::sleep(BETWEEN_TRIES).await;
    }

    pub fn note_failure(&mut self, error: impl ToString) {
        let is_first = !std::mem::replace(&mut self.has_failed, true);
        self.outage.0.send_modify(|waiting| {
            waiting.latest_reason = error.to_string();
            if waiting.count == 0 {
                tracing::warn!("blobs wait for the bucket: {}", waiting.latest_reason);
            }
            waiting.count += usize::from(is_first);
        });
    }

    pub fn note_progress(&mut self) {
        if std::mem::take(&mut self.has_failed) {
            self.outage.0.send_modify(|waiting| {
                waiting.count -= 1;
                if waiting.count == 0 {
                    tracing::info!("no blob waits for the bucket any more");
                }
            });
        }
    }
}

impl Drop for Tries<'_> {
    fn drop(&mut self) {
        self.note_progress();
    }
}
