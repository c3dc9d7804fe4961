//! A stretch of a job's timeline, of a size that a browser draws at once whatever the job's.

use std::collections::BTreeMap;

use cluster_client::Client;
use serde::Serialize;

use crate::{
    error::Result,
    monitor::{
        lanes::{Lane, Lanes, Track},
        node_order, queries,
        spans::Span,
        trace::stage_labels,
    },
    render::printable,
};

/// The stages of the tasks in one stretch, in all.
const STAGES: u64 = 4_000;
/// Tasks that ran during a stretch but ended after it, or have not ended: this many of each.
const OVERLAPPING_TASKS: usize = 500;
const LANES: usize = 300;
const SHORTEST_PERIOD_SECONDS: f64 = 1e-3;

#[derive(Serialize)]
pub struct Timeline {
    /// Places in the order of ending: those shown, and the job's latest. A retry leaves some empty.
    first: u64,
    through: u64,
    latest: u64,
    shown_tasks: u64,
    total_tasks: u64,
    period: Period,
    stages: Vec<String>,
    lanes: Vec<Row>,
    hidden_lanes: usize,
}

/// In seconds since the job was submitted.
#[derive(Serialize)]
struct Period {
    from: f64,
    to: f64,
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
        let spec = job.spec.clone().unwrap_or_default();
        let stages = stage_labels(&spec);
        let of_steps = spec.steps.iter().map(|step| step.stages.len().max(1));
        let tasks = STAGES / of_steps.max().unwrap_or(stages.len()) as u64;
        let through = through.unwrap_or(u64::MAX).max(tasks).min(job.sequence);
        let first = through.saturating_sub(tasks) + 1;

        let mut ended = Vec::new();
        let last_read = job.sequence.min(through + OVERLAPPING_TASKS as u64);
        queries::visit_ended(client, &job, first..=last_read, |tasks| {
            ended.extend_from_slice(tasks);
            Ok(())
        })
        .await?;
        let mut running = queries::running_tasks(client, &job, OVERLAPPING_TASKS).await?;
        if last_read < job.sequence {
            running.retain(|task| {
                ended.last().is_some_and(|last| task.unix_micros <= last.unix_micros)
            });
        }
        let mut lanes = Lanes::new(&job);
        ended.iter().for_each(|task| lanes.add_ended(task));
        running.iter().for_each(|task| lanes.add_running(task, job.now_unix_micros));
        let bars: Vec<_> = lanes.finish().collect();

        // Beyond the stretch's first and last result, lanes would look idle for want of its neighbours.
        let shown = &ended[..ended.partition_point(|task| task.sequence <= through)];
        let from = shown.first().filter(|_| first > 1).map(|task| task.unix_micros);
        let to = shown.last().filter(|_| through < job.sequence).map(|task| task.unix_micros);
        let since_submit = |end| Span { start: job.submitted_unix_micros, end }.seconds();
        let from = from.or(bars.iter().map(|bar| bar.span.start).min()).map_or(0.0, since_submit);
        let to = to.or(bars.iter().map(|bar| bar.span.end).max()).map_or(0.0, since_submit);

        let mut by_lane = BTreeMap::<Lane, Vec<_>>::new();
        for bar in bars {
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
        let mut by_lane = Vec::from_iter(by_lane);
        by_lane.sort_by(|(a, _), (b, _)| node_order::compare(&a.node, &b.node));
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
            shown_tasks: shown.len() as u64,
            total_tasks: job.tasks.map_or(0, |tasks| tasks.total),
            period: Period { from, to: to.max(from + SHORTEST_PERIOD_SECONDS) },
            stages,
            lanes: rows.collect(),
            hidden_lanes,
        })
    }
}
