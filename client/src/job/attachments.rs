//! Stores the large parts of requests for residents, and only once those that many tasks share.

use std::collections::HashMap;

use blake3::Hash;
use bytes::Bytes;
use cluster_proto::{pb, transfer::blocking};

use super::JobHandle;
use crate::{Result, inputs::store_block};

/// What a job keeps until its end takes at most this part of the spool.
const SPOOL_SHARE: u64 = 8;
const MOST_REMEMBERED: usize = 10_000;
/// What is stored for this task is held by the whole job.
const WHOLE_JOB: u64 = 0;

pub struct Attachments<'a> {
    handle: &'a JobHandle,
    /// With whether the job holds it.
    seen: HashMap<Hash, bool>,
    room: u64,
}

impl<'a> Attachments<'a> {
    pub async fn new(handle: &'a JobHandle) -> Result<Self> {
        let room = handle.client.reach().await?.spool_limit_bytes / SPOOL_SHARE;
        Ok(Self { handle, seen: HashMap::new(), room })
    }

    /// Call it once all earlier tasks have been added. Bytes that come a second time stay for the
    /// rest of the job, and from then on cost no call.
    pub async fn store(&mut self, task: u64, bytes: Bytes) -> Result<pb::Content> {
        let (size, data) = (bytes.len() as u64, bytes.clone());
        let hash = blocking(move || blake3::hash(&data)).await;
        let holder = match self.seen.get(&hash) {
            Some(true) => return Ok(pb::Content::from_blob(hash, size)),
            Some(false) if size <= self.room => WHOLE_JOB,
            _ => task,
        };
        let content =
            store_block(&self.handle.client, self.handle.key(), holder, bytes, true).await?;
        if self.seen.len() >= MOST_REMEMBERED {
            self.seen.retain(|_, is_held| *is_held);
        }
        if content.blob().is_some() {
            self.seen.insert(hash, holder == WHOLE_JOB);
            self.room -= if holder == WHOLE_JOB { size } else { 0 };
        }
        Ok(content)
    }
}
