//! The cluster at a glance, refreshed by polling: nodes, jobs, rates and recent failures.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use cluster_client::Client;
use cluster_proto::pb::{self, TaskState};
use serde::Serialize;

use super::{
    queries::{self, TaskFilter},
    rows::{JobRow, NodeRow, TaskRow, TaskRows},
};
use crate::error::Result;

const NODES: usize = 500;
const JOBS: u32 = 50;
const FAILURES: usize = 20;
/// Failures are looked for among this many of a job's latest results, in this many jobs.
const FAILURE_WINDOW: u64 = 2_000;
const FAILING_JOBS: usize = 5;
const SAMPLES: usize = 240;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(900);
/// Rates are averaged over this many samples, or tasks of a few seconds would make them flicker.
const SMOOTHING: usize = 5;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Overview {
    pub address: String,
    /// Which may be more than `nodes` lists.
    pub node_count: u64,
    pub ready_nodes: u64,
    pub slots: u64,
    pub pending_tasks: u64,
    pub running_tasks: u64,
    /// Oldest first, and never empty once fetched.
    pub history: Vec<RateSample>,
    pub nodes: Vec<NodeRow>,
    /// Unfinished ones first, then the newest.
    pub jobs: Vec<JobRow>,
    /// Newest first.
    pub failures: Vec<TaskRow>,
    pub now_unix_micros: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct RateSample {
    pub busy_slots: u64,
    pub tasks_per_second: f64,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

#[derive(Default)]
pub struct OverviewFetcher {
    rates: Rates,
    /// By job, with the number of failures that it had when they were fetched.
    failures: BTreeMap<u64, (u64, Vec<TaskRow>)>,
}

impl OverviewFetcher {
    pub async fn refresh(&mut self, client: &Client) -> Result<Overview> {
        let cluster = client.reach().await?;
        self.rates.note(Instant::now(), &cluster);
        let nodes = client.all_nodes().await?;
        let mut jobs = queries::newest_jobs(client, JOBS, true).await?;
        let mut newest = queries::newest_jobs(client, JOBS, false).await?;
        newest.retain(|job| jobs.iter().all(|listed| listed.key != job.key));
        jobs.extend(newest);

        let unready = [cluster.draining_nodes, cluster.quarantined_nodes, cluster.lost_nodes];
        Ok(Overview {
            address: if client.is_local() { "local".to_owned() } else { client.dialer().address() },
            node_count: unready.into_iter().chain([cluster.ready_nodes]).map(u64::from).sum(),
            ready_nodes: cluster.ready_nodes.into(),
            slots: cluster.slots,
            pending_tasks: cluster.pending_tasks,
            running_tasks: cluster.running_tasks,
            history: self.rates.history.iter().copied().collect(),
            nodes: nodes.iter().take(NODES).map(NodeRow::new).collect(),
            failures: self.recent_failures(client, &jobs).await,
            jobs: jobs.iter().map(JobRow::new).collect(),
            now_unix_micros: cluster.now_unix_micros,
        })
    }

    async fn recent_failures(&mut self, client: &Client, jobs: &[pb::Job]) -> Vec<TaskRow> {
        let count = |job: &pb::Job| job.tasks.map_or(0, |tasks| tasks.failed + tasks.lost);
        let failing: Vec<_> = jobs.iter().filter(|job| count(job) > 0).take(FAILING_JOBS).collect();
        self.failures.retain(|key, _| failing.iter().any(|job| job.key == *key));
        for job in failing {
            let is_known = self.failures.get(&job.key).is_some_and(|known| known.0 == count(job));
            // The job may just have been removed, which is no reason to show nothing at all.
            if !is_known && let Ok(rows) = latest_failures(client, job).await {
                self.failures.insert(job.key, (count(job), rows));
            }
        }
        let mut rows: Vec<_> = self.failures.values().flat_map(|(_, rows)| rows).cloned().collect();
        rows.sort_by_key(|row| Reverse(row.unix_micros));
        rows.truncate(FAILURES);
        rows
    }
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

#[derive(Default)]
struct Rates {
    readings: VecDeque<(Instant, pb::Totals)>,
    history: VecDeque<RateSample>,
}

impl Rates {
    fn note(&mut self, now: Instant, cluster: &pb::Cluster) {
        let totals = cluster.totals.unwrap_or_default();
        match self.readings.back() {
            Some((last, _)) if now.duration_since(*last) < SAMPLE_INTERVAL => return,
            // A restarted coordinator counts from zero.
            Some((_, last)) if totals.commits < last.commits => self.readings.clear(),
            _ => {}
        }
        let (since, before) = self.readings.front().copied().unwrap_or((now, totals));
        let rate = |count: fn(&pb::Totals) -> u64| {
            let seconds = now.duration_since(since).as_secs_f64().max(f64::EPSILON);
            count(&totals).saturating_sub(count(&before)) as f64 / seconds
        };
        self.history.push_back(RateSample {
            busy_slots: cluster.slots.saturating_sub(cluster.idle_slots),
            tasks_per_second: rate(|totals| totals.succeeded + totals.failed + totals.lost),
            bytes_in_per_second: rate(|totals| totals.bytes_in),
            bytes_out_per_second: rate(|totals| totals.bytes_out),
        });
        self.readings.push_back((now, totals));
        self.readings.drain(..self.readings.len().saturating_sub(SMOOTHING));
        self.history.drain(..self.history.len().saturating_sub(SAMPLES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_recover_at_once_after_a_coordinator_restart() {
        let (mut rates, start) = (Rates::default(), Instant::now());
        for (second, succeeded) in (0..).zip([100, 110, 120, 0, 10]) {
            let totals = pb::Totals { succeeded, commits: succeeded, ..<_>::default() };
            let cluster = pb::Cluster { totals: Some(totals), ..<_>::default() };
            rates.note(start + Duration::from_secs(second), &cluster);
        }
        let seen: Vec<_> = rates.history.iter().map(|sample| sample.tasks_per_second).collect();
        assert_eq!(seen, [0.0, 10.0, 10.0, 0.0, 10.0]);
    }
}
