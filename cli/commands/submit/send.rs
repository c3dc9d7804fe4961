//! Sends a job the rest of its input, while earlier items already run.

use cluster_client::{Batch, JobHandle};
use futures_util::{StreamExt, stream};

use super::plan::Pace;
use crate::{error::Result, input::feed::Feed};

/// Combinations past this many are held back, like a stream's items.
const EAGER_COMBINATIONS: u64 = 10_000_000;

/// Sends what is left of `first`, the remaining items, and every task's input files.
pub async fn send_rest(handle: &JobHandle, first: Batch, feed: Feed, pace: Pace) -> Result<()> {
    let job = handle.job();
    let holds_back = |sent| pace.is_stream || (pace.is_product && sent >= EAGER_COMBINATIONS);
    let items = async {
        match (job.open, job.spec.as_ref().is_some_and(|spec| spec.pipe)) {
            (false, _) => Ok(()),
            (true, false) => send_rows(handle, feed, holds_back).await,
            (true, true) => {
                let later = stream::try_unfold((feed, first.last), async |(mut feed, ended)| {
                    if ended {
                        return Result::Ok(None);
                    }
                    let Batch { items, last } = feed.next().await?;
                    Ok(Some((items, (feed, last))))
                });
                handle.add_blocks(first.items, later.boxed(), pace.is_stream).await
            }
        }
    };
    tokio::try_join!(items, async { Ok(handle.provide_inputs().await?) }).map(drop)
}

async fn send_rows(
    handle: &JobHandle,
    mut feed: Feed,
    holds_back: impl Fn(u64) -> bool,
) -> Result<()> {
    let mut sent = handle.job().tasks.map_or(0, |tasks| tasks.total);
    loop {
        let (batch, hold_back) = (feed.next().await?, holds_back(sent));
        sent += batch.items.len() as u64;
        if !handle.add(batch, hold_back).await? {
            return Ok(());
        }
    }
}
