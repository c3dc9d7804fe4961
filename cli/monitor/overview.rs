//! The cluster at a glance, refreshed by polling: nodes, jobs, rates and recent failures.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use cluster_client::Client;
use cluster_proto::pb::{self, TaskState};
use serde::Serialize;
use tokio::time::sleep;

use super::{
    node_order,
    queries::{self, TaskFilter},
    rates::{RateSample, Rates},
    rows::{JobRow, NodeRow, TaskRow, TaskRows},
};
use crate::error::Result;

const NODES: usize = 500;
const UNFINISHED_JOBS: usize = 500;
const JOBS_PER_PAGE: u32 = 50;
const FAILURES: usize = 20;
/// Failures are looked for among this many of a job's latest results, in this many jobs.
const FAILURE_WINDOW: u64 = 2_000;
const FAILING_JOBS: usize = 5;
/// Between the two readings that the first rate comes from.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Overview {
    pub address: String,
    /// Which may be more than `nodes` lists.
    pub node_count: u64,
    pub ready_nodes: u64,
    pub slots: u64,
    pub unfinished_jobs: u64,
    pub pending_tasks: u64,
    pub running_tasks: u64,
    /// Oldest first, and never empty once fetched.
    pub history: Vec<RateSample>,
    pub nodes: Vec<NodeRow>,
    /// On the first page: those that run, the other unfinished ones, then the newest.
    pub jobs: Vec<JobRow>,
    /// Where the page of older jobs starts, if there is one.
    pub next_before: Option<u64>,
    /// Newest first.
    pub failures: Vec<TaskRow>,
    pub now_unix_micros: i64,
}

#[derive(Default)]
pub struct OverviewFetcher {
    rates: Rates,
    /// By job key, with the job's round and number of failures when they were fetched.
    failures: BTreeMap<u64, ((u32, u64), Vec<TaskRow>)>,
}

impl OverviewFetcher {
    /// With `before`, the jobs listed are those with a lower id.
    pub async fn refresh(&mut self, client: &Client, before: Option<u64>) -> Result<Overview> {
        let mut cluster = client.reach().await?;
        if self.rates.restart_if_stale(Instant::now(), &cluster) {
            sleep(FIRST_INTERVAL).await;
            cluster = client.reach().await?;
        }
        self.rates.note(Instant::now(), &cluster);
        let mut nodes = client.all_nodes().await?;
        nodes.sort_by(|a, b| node_order::compare(&a.name, &b.name));
        let first_page = first_jobs(client).await?;
        let failures = self.recent_failures(client, &first_page.0).await;
        let (jobs, next_before) = match before {
            Some(_) => queries::newest_jobs(client, before, JOBS_PER_PAGE).await?,
            None => first_page,
        };

        let unready = [cluster.draining_nodes, cluster.quarantined_nodes, cluster.lost_nodes];
        Ok(Overview {
            address: if client.is_local() { "local".to_owned() } else { client.dialer().address() },
            node_count: unready.into_iter().chain([cluster.ready_nodes]).map(u64::from).sum(),
            ready_nodes: cluster.ready_nodes.into(),
            slots: cluster.slots,
            unfinished_jobs: cluster.unfinished_jobs,
            pending_tasks: cluster.pending_tasks,
            running_tasks: cluster.running_tasks,
            history: self.rates.history(),
            nodes: nodes.iter().take(NODES).map(NodeRow::new).collect(),
            failures,
            next_before,
            jobs: jobs.iter().map(JobRow::new).collect(),
            now_unix_micros: cluster.now_unix_micros,
        })
    }

    async fn recent_failures(&mut self, client: &Client, jobs: &[pb::Job]) -> Vec<TaskRow> {
        let count = |job: &pb::Job| job.tasks.map_or(0, |tasks| tasks.failed + tasks.lost);
        // A retry may end with as many failures as before, for other reasons.
        let version = |job: &pb::Job| (job.round, count(job));
        let mut failing: Vec<_> = jobs.iter().filter(|job| count(job) > 0).collect();
        failing.sort_by_key(|job| (job.finished, Reverse(job.finished_unix_micros)));
        failing.truncate(FAILING_JOBS);
        self.failures.retain(|key, (known, _)| {
            failing.iter().any(|job| job.key == *key && version(job) == *known)
        });
        for job in failing {
            // The job may just have been removed, which is no reason to show nothing at all.
            if !self.failures.contains_key(&job.key)
                && let Ok(rows) = latest_failures(client, job).await
            {
                self.failures.insert(job.key, (version(job), rows));
            }
        }
        let mut rows: Vec<_> = self.failures.values().flat_map(|(_, rows)| rows).cloned().collect();
        rows.sort_by_key(|row| Reverse(row.unix_micros));
        rows.truncate(FAILURES);
        rows
    }
}

/// The first page of jobs, and where the next one starts.
async fn first_jobs(client: &Client) -> Result<(Vec<pb::Job>, Option<u64>)> {
    // All of them, since the one that runs is often the oldest.
    let unfinished = pb::ListJobsRequest { unfinished_only: true, ..<_>::default() };
    let mut jobs = client.pages(unfinished).all().await?;
    jobs.sort_by_key(|job| job.tasks.is_none_or(|tasks| tasks.running == 0));
    jobs.truncate(UNFINISHED_JOBS);
    let (mut newest, next_before) = queries::newest_jobs(client, None, JOBS_PER_PAGE).await?;
    newest.retain(|job| jobs.iter().all(|listed| listed.key != job.key));
    jobs.extend(newest);
    Ok((jobs, next_before))
}

async fn latest_failures(client: &Client, job: &pb::Job) -> Result<Vec<TaskRow>> {
    let states = [TaskState::Failed, TaskState::Lost];
    let mut failed = Vec::new();
    let latest = job.sequence.saturating_sub(FAILURE_WINDOW)..=job.sequence;
    queries::visit_ended(client, job, latest, |tasks| {
        failed.extend(tasks.iter().filter(|task| states.contains(&task.state())).cloned());
        Ok(())
    })
    .await?;
    if failed.is_empty() {
        let filter = TaskFilter { states: states.to_vec(), ..TaskFilter::default() };
        failed = queries::find_tasks(client, job, &filter, FAILURES).await?.tasks;
    }
    let rows = TaskRows::new(job);
    Ok(failed.iter().rev().take(FAILURES).map(|task| rows.row(task)).collect())
}
