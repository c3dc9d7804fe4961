//! Says where a job's time went, and whether more machines would help.
//!
//! A `Tally` sums the tasks, a `NodeTime` accounts for the nodes' time from it, and the verdict
//! names its largest loss.

mod coverage;
mod critical_path;
mod figures;
mod histogram;
mod network;
mod node_time;
mod occupancy;
mod remarks;
mod tally;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

use std::collections::BTreeMap;

use cluster_client::Client;
use cluster_proto::{pb, spec::Spec};
pub use figures::Report;
pub use network::parse_link_speed;
pub use tally::Tally;
pub use text::print;

use super::{queries, spans::Span};
use crate::{
    error::{Error, Result},
    render::{self, seconds},
};

/// How many of the newest jobs are checked for having shared the nodes.
const OTHER_JOBS: u32 = 200;
const RUNNING_TASKS: usize = 100_000;

/// What a report needs beside the job's ended tasks.
pub struct JobContext {
    job: pb::Job,
    spec: Spec,
    /// Those of a run's steps.
    steps: Vec<Spec>,
    running: Vec<pb::Task>,
    nodes: BTreeMap<String, pb::Node>,
    other_jobs: Vec<pb::Job>,
    is_local: bool,
    link_bits_per_second: Option<f64>,
}

impl JobContext {
    pub async fn fetch(
        client: &Client,
        job: pb::Job,
        link_bits_per_second: Option<f64>,
    ) -> Result<Self> {
        let checked = |spec| {
            Spec::new(spec).map_err(|error| {
                Error::cluster(format!("cannot report on job {}: {error}", job.id))
            })
        };
        let spec = checked(job.spec.clone().unwrap_or_default())?;
        let unnamed =
            |step: &pb::JobSpec| pb::JobSpec { name: String::new(), step: None, ..step.clone() };
        let steps = spec.wire().steps.iter().map(unnamed).map(checked).collect::<Result<_>>()?;
        let running = queries::running_tasks(client, &job, RUNNING_TASKS).await?;
        let nodes = client.all_nodes().await?;
        let (mut other_jobs, _) = queries::newest_jobs(client, None, OTHER_JOBS).await?;
        other_jobs.retain(|other| other.key != job.key && other.started_unix_micros != 0);
        Ok(Self {
            job,
            spec,
            steps,
            running,
            nodes: nodes.into_iter().map(|node| (node.name.clone(), node)).collect(),
            other_jobs,
            is_local: client.is_local(),
            link_bits_per_second,
        })
    }

    /// The name of a stage, or in a run of the step that takes its place.
    fn part_name(&self, index: usize) -> String {
        match self.spec.wire().steps.get(index) {
            Some(step) => render::printable(step.name.as_bytes()),
            None => render::stage_name(self.spec.wire(), index),
        }
    }

    fn part_noun(&self) -> &'static str {
        if self.steps.is_empty() { "stage" } else { "step" }
    }

    /// From submission until the first task started, or for as long as none has.
    fn queued_seconds(&self) -> f64 {
        let job = &self.job;
        let end = match job.started_unix_micros {
            0 if job.finished => job.finished_unix_micros,
            0 => job.now_unix_micros,
            started => started,
        };
        Span { start: job.submitted_unix_micros, end }.seconds()
    }

    /// The node-seconds that other jobs took from this many nodes during `period`, supposing that
    /// each spread its work evenly over its time and over the cluster.
    fn taken_by_other_jobs(&self, period: Span, nodes: usize) -> f64 {
        let slots: f64 = self.nodes.values().map(|node| f64::from(node.slots)).sum();
        let slot_seconds = self.other_jobs.iter().map(|other| {
            let end =
                if other.finished { other.finished_unix_micros } else { other.now_unix_micros };
            let life = Span { start: other.started_unix_micros, end };
            let running = other.tasks.map_or(0, |tasks| tasks.running) as f64;
            let at_once = seconds(other.wall_micros) / life.seconds().max(f64::EPSILON);
            at_once.max(running) * life.within(period).seconds()
        });
        slot_seconds.sum::<f64>() / slots.max(1.0) * nodes as f64
    }
}
