//! Shows the coordinator that a job's submitter is alive, that a task is waiting for the job, or
//! just that somebody is reading it, so that retention leaves it alone.

use std::{env, time::Duration};

use cluster_proto::pb;
use futures_util::TryStreamExt;

use super::relay::until_broken;
use crate::{client::Client, error::Error};

const AFTER_BREAK: Duration = Duration::from_millis(20);
/// Most readers are done before this, and save the call.
const READER_DELAY: Duration = Duration::from_millis(250);

/// Goes on until it is dropped or refused.
pub async fn attend(client: &Client, job: &pb::Job, as_submitter: bool) -> Error {
    let number = |name: &str| env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
    let needs_submitter = job.open || job.spec.as_ref().is_some_and(|spec| spec.tied);
    let request = pb::AttendRequest {
        job: job.key,
        parent_job_id: number("CLUSTER_JOB"),
        parent_task: number("CLUSTER_TASK"),
        lend_only: !(as_submitter && needs_submitter),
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
