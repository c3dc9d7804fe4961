//! Adds Python's items to their job. All that came during one call goes in the next.

use std::mem;

use cluster_client::{Attachments, Batch, Client, JobHandle};
use cluster_proto::{limits::BATCH_BYTES, pb};
use prost::Message;
use tokio::sync::OwnedSemaphorePermit;

use super::{Queue, messages::Work};
use crate::error::Result;

pub struct Queued {
    pub work: Work,
    pub _room: OwnedSemaphorePermit,
}

/// Tasks can be cancelled after the job is closed too. If it is stopped, its events will tell.
pub async fn send(handle: &JobHandle, first: Queued, mut queue: Queue) -> Result<()> {
    let has_residents = handle.job().spec.as_ref().is_some_and(pb::JobSpec::has_residents);
    let mut attachments = Attachments::new(handle).await?;
    let mut batch = Unsent { handle, items: Vec::new(), bytes: 0, is_open: true };
    let (mut next, mut task) = (Some(first), 0);
    while let Some(Queued { work, _room }) = next {
        match work {
            Work::Item { .. } if !batch.is_open => {}
            Work::Item { values, data, attachments: parts } => {
                task += 1;
                let mut request = pb::Request { data, attachments: Vec::new() };
                for part in parts {
                    batch.flush().await?;
                    request.attachments.push(attachments.store(task, part).await?);
                }
                let request = has_residents.then(|| request.into());
                let item = pb::Item { values, request, ..Default::default() };
                batch.bytes += item.encoded_len();
                batch.items.push(item);
            }
            Work::Cancel(tasks) => {
                batch.flush().await?;
                cancel(handle, tasks).await?;
            }
            Work::Close => {
                batch.flush().await?;
                handle.close().await?;
            }
        }
        if batch.bytes >= BATCH_BYTES || queue.is_empty() {
            batch.flush().await?;
        }
        next = queue.recv().await;
    }
    Ok(())
}

struct Unsent<'a> {
    handle: &'a JobHandle,
    items: Vec<pb::Item>,
    bytes: usize,
    is_open: bool,
}

impl Unsent<'_> {
    async fn flush(&mut self) -> Result<()> {
        if mem::take(&mut self.bytes) > 0 || !self.items.is_empty() {
            let batch = Batch { items: mem::take(&mut self.items), last: false };
            self.is_open = self.handle.add(batch, true).await?;
        }
        Ok(())
    }
}

async fn cancel(handle: &JobHandle, tasks: Vec<u64>) -> Result<()> {
    // To name none is to cancel the whole job.
    if !tasks.is_empty() {
        let request = &pb::CancelRequest { job: handle.key().0, tasks };
        let call = |client: Client| async move { client.jobs().cancel(request.clone()).await };
        handle.client().persist(call).await?;
    }
    Ok(())
}
