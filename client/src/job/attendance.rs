//! Shows the coordinator that a job's submitter is alive, that a task is waiting for the job, or
//! just that somebody is reading it, so that retention leaves it alone.

use std::time::Duration;

use cluster_proto::pb;
use futures_util::TryStreamExt;

use super::{JobHandle, watch::until_broken};
use crate::{Client, Error};

const AFTER_BREAK: Duration = Duration::from_millis(20);
/// Most readers are done before this, and save the call.
const READER_DELAY: Duration = Duration::from_millis(250);

/// The task that the caller runs in, which lends its slots while it waits.
#[derive(Clone, Copy, Debug)]
pub struct ParentTask {
    pub job_id: u64,
    pub task: u64,
}

impl JobHandle {
    /// Goes on until it is dropped or refused.
    pub async fn attend(&self, parent: Option<ParentTask>) -> Error {
        let Self { client, job, .. } = self;
        let needs_submitter = job.open || job.spec.as_ref().is_some_and(|spec| spec.tied);
        let request = pb::AttendRequest {
            job: job.key,
            parent_job_id: parent.map_or(0, |parent| parent.job_id),
            parent_task: parent.map_or(0, |parent| parent.task),
            lend_only: !(self.started_job && needs_submitter),
        };
        if request.lend_only && request.parent_task == 0 {
            tokio::time::sleep(READER_DELAY).await;
        }
        loop {
            let client = client.clone();
            let call = move |client: Client| async move { client.jobs().attend(request).await };
            let replies = until_broken(async move { client.persist(call).await });
            if let Err(error) = replies.try_for_each(async |_| Ok(())).await {
                return error;
            }
            tokio::time::sleep(AFTER_BREAK).await;
        }
    }
}
