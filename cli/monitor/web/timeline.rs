//! A stretch of a job's timeline, of a size that a browser draws at once whatever the job's.

use std::collections::BTreeMap;

use cluster_client::Client;
use serde::Serialize;

use crate::{
    error::Result,
    monitor::{
        lanes::{Lane, Lanes, Track},
        queries,
        spans::Span,
        trace::stage_labels,
    },
    render::printable,
};

/// The stages of the tasks in one stretch, in all.
const STAGES: u64 = 4_000;
const RUNNING_TASKS: usize = 500;
const LANES: usize = 300;

#[derive(Serialize)]
pub struct Timeline {
    /// Places in the order of ending: those shown, and the job's latest.
    first: u64,
    through: u64,
    latest: u64,
    stages: Vec<String>,
    lanes: Vec<Row>,
    hidden_lanes: usize,
}

#[derive(Serialize)]
struct Row {
    node: String,
    label: String,
    track: Track,
    /// Start and end in seconds since the job was submitted, task, stage, whether it failed, and
    /// whether it still runs.
    bars: Vec<(f64, f64, u64, usize, bool, bool)>,
}

impl Timeline {
    pub async fn fetch(client: &Client, id: u64, through: Option<u64>) -> Result<Self> {
        let job = queries::job(client, id).await?;
        let stages = stage_labels(&job.spec.clone().unwrap_or_default());
        let tasks = STAGES / stages.len() as u64;
        let through = through.unwrap_or(u64::MAX).max(tasks).min(job.sequence);
        let first = through.saturating_sub(tasks) + 1;

        let mut lanes = Lanes::default();
        queries::visit_ended(client, &job, first..=through, |tasks| {
            tasks.iter().for_each(|task| lanes.add_ended(task));
            Ok(())
        })
        .await?;
        if through == job.sequence {
            for task in queries::running_tasks(client, &job, RUNNING_TASKS).await? {
                lanes.add_running(&task, job.now_unix_micros);
            }
        }

        let since_submit = |end| Span { start: job.submitted_unix_micros, end }.seconds();
        let mut by_lane = BTreeMap::<Lane, Vec<_>>::new();
        for bar in lanes.finish() {
            let (start, end) = (since_submit(bar.span.start), since_submit(bar.span.end));
            by_lane.entry(bar.lane).or_default().push((
                start,
                end,
                bar.task,
                bar.stage,
                bar.failed,
                bar.is_running,
            ));
        }
        let hidden_lanes = by_lane.len().saturating_sub(LANES);
        let rows = by_lane.into_iter().take(LANES).map(|(lane, bars)| Row {
            node: printable(lane.node.as_bytes()),
            label: lane.label(),
            track: lane.track,
            bars,
        });
        Ok(Self {
            first,
            through,
            latest: job.sequence,
            stages,
            lanes: rows.collect(),
            hidden_lanes,
        })
    }
}
