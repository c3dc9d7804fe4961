//! The API's paged and streamed calls, in the shapes that the views want.

use std::{ops::RangeInclusive, time::Duration};

use bytes::Bytes;
use cluster_client::Client;
use cluster_proto::{pb, transport};
use tokio::time::timeout;

use crate::error::{Error, Result};

/// A search that finds little stops after this many calls, and can be continued.
const SEARCH_CALLS: usize = 32;

/// Visits, without their output, the tasks whose place in the order of ending is in `sequences`.
pub async fn visit_ended(
    client: &Client,
    job: &pb::Job,
    sequences: RangeInclusive<u64>,
    mut visit: impl FnMut(&[pb::Task]) -> Result<()>,
) -> Result<()> {
    let mut after_sequence = sequences.start().saturating_sub(1);
    let last = job.sequence.min(*sequences.end());
    // A retry takes results back. Until it has a new one, the last place may belong to no task, and
    // only silence shows that all have come.
    let just_retried = !job.finished && job.round_sequence == job.sequence;
    let longest_silence = if just_retried { Duration::from_secs(2) } else { Duration::MAX };
    while after_sequence < last {
        let request = pb::WatchRequest {
            job: job.key,
            after_sequence,
            without_content: true,
            ..<_>::default()
        };
        let watch = move |client: Client| async move { client.jobs().watch(request).await };
        let mut stream = client.persist(watch).await?;
        while after_sequence < last {
            let message = match timeout(longest_silence, stream.message()).await {
                Ok(Ok(Some(message))) => message,
                Ok(Ok(None)) | Err(_) => return Ok(()),
                Ok(Err(status)) if transport::is_transient(&status) => break,
                Ok(Err(status)) => return Err(status.into()),
            };
            let wanted = message.tasks.partition_point(|task| task.sequence <= last);
            visit(&message.tasks[..wanted])?;
            after_sequence = message.tasks.last().map_or(after_sequence, |task| task.sequence);
        }
    }
    Ok(())
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskFilter {
    /// Empty for all.
    pub states: Vec<pb::TaskState>,
    /// Spaces at its ends do not count.
    pub search: String,
    pub after_task: u64,
}

pub struct FoundTasks {
    pub tasks: Vec<pb::Task>,
    /// Where the search would go on, unless it reached the job's end.
    pub next_after: Option<u64>,
}

/// Up to `limit` matching tasks.
pub async fn find_tasks(
    client: &Client,
    job: &pb::Job,
    filter: &TaskFilter,
    limit: usize,
) -> Result<FoundTasks> {
    let mut pages = client.pages(pb::ListTasksRequest {
        job: job.key,
        after_task: filter.after_task,
        states: filter.states.iter().map(|&state| state.into()).collect(),
        search: Bytes::from(filter.search.trim().to_owned()),
        ..<_>::default()
    });
    let mut tasks = Vec::new();
    for _ in 0..SEARCH_CALLS {
        pages.request.limit = u32::try_from(limit - tasks.len()).unwrap_or(u32::MAX);
        tasks.extend(pages.next().await?.unwrap_or_default());
        if !pages.has_more() || tasks.len() >= limit {
            break;
        }
    }
    Ok(FoundTasks { tasks, next_after: pages.has_more().then_some(pages.request.after_task) })
}

pub async fn running_tasks(client: &Client, job: &pb::Job, limit: usize) -> Result<Vec<pb::Task>> {
    if job.tasks.is_none_or(|tasks| tasks.running == 0) {
        return Ok(Vec::new());
    }
    let filter = TaskFilter { states: vec![pb::TaskState::Running], ..TaskFilter::default() };
    Ok(find_tasks(client, job, &filter, limit).await?.tasks)
}

/// With its output and its earlier attempts.
pub async fn task_in_full(client: &Client, job: &pb::Job, number: u64) -> Result<pb::Task> {
    let request = pb::ListTasksRequest {
        job: job.key,
        after_task: number.saturating_sub(1),
        limit: 1,
        with_content: true,
        with_history: true,
        ..<_>::default()
    };
    let listed = client.pages(request).next().await?.unwrap_or_default();
    let task = listed.into_iter().find(|task| task.number == number);
    task.ok_or_else(|| Error::usage(format!("job {} has no task {number}", job.id)))
}

/// Up to `limit` of the newest jobs with an id below `before`, if that is given. Also gives the
/// `before` of the next page, if there is one.
pub async fn newest_jobs(
    client: &Client,
    before: Option<u64>,
    limit: u32,
) -> Result<(Vec<pb::Job>, Option<u64>)> {
    let before_id = before.unwrap_or(0);
    let mut pages = client.pages(pb::ListJobsRequest { before_id, limit, unfinished_only: false });
    let jobs = pages.next().await?.unwrap_or_default();
    Ok((jobs, pages.has_more().then_some(pages.request.before_id)))
}

/// Unlike `Client::find_job`, this waits out an outage.
pub async fn job(client: &Client, id: u64) -> Result<pb::Job> {
    let get = move |client: Client| async move {
        let job = Some(pb::get_job_request::Job::Selector(id.to_string()));
        client.jobs().get_job(pb::GetJobRequest { job }).await
    };
    Ok(client.persist(get).await?)
}
