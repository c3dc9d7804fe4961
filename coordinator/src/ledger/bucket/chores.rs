//! What a leader does about the bucket in the background: writes objects' rows, and deletes.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::{Bucket, BucketError, outage::Outage};
use crate::{
    lease::Term,
    store::{ObjectRow, ObjectTable},
};

/// A database that is restored, or a replica that takes over, finds its blobs if it is this fresh.
const KEPT_FOR: Duration = Duration::from_secs(3_600);
const BETWEEN_DELETIONS: Duration = Duration::from_secs(60);
const ROWS_AT_ONCE: usize = 1_000;

/// A row, and who waits until it is committed.
pub type Change = (ObjectRow, Option<oneshot::Sender<()>>);

/// Both chores end with the term. At most a few changes for each blob can be waiting.
pub fn start(bucket: &Bucket, term: &Term, outage: &Outage) -> mpsc::UnboundedSender<Change> {
    let (sender, changes) = mpsc::unbounded_channel();
    let (bucket, term, outage) = (bucket.clone(), term.clone(), outage.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = term.ended() => {}
            () = write_rows(&bucket, &term, &outage, changes) => {}
            () = delete_retired(&bucket) => {}
        }
    });
    sender
}

/// All the changes that are waiting share a commit.
async fn write_rows(
    bucket: &Bucket,
    term: &Term,
    outage: &Outage,
    mut changes: mpsc::UnboundedReceiver<Change>,
) {
    let (mut table, mut batch) = (ObjectTable::new(bucket.database.clone()), Vec::new());
    while changes.recv_many(&mut batch, ROWS_AT_ONCE).await > 0 {
        let (rows, waiting): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let mut tries = outage.tries();
        loop {
            match table.write(term.epoch(), &rows).await {
                Ok(true) => break,
                Ok(false) => return term.end(),
                Err(error) => tries.pause_after(error).await,
            }
        }
        for waiter in waiting.into_iter().flatten() {
            waiter.send(()).ok();
        }
    }
}

async fn delete_retired(bucket: &Bucket) {
    loop {
        if let Err(error) = delete_due(bucket).await {
            tracing::warn!("blobs that are no longer needed stay for now: {error}");
        }
        sleep(BETWEEN_DELETIONS).await;
    }
}

async fn delete_due(bucket: &Bucket) -> Result<(), BucketError> {
    let mut table = ObjectTable::new(bucket.database.clone());
    loop {
        let due = table.retired(KEPT_FOR, ROWS_AT_ONCE).await?;
        if due.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = due.iter().map(|id| bucket.name(*id)).collect();
        bucket.server.delete(&names).await?;
        table.forget(&due).await?;
    }
}
