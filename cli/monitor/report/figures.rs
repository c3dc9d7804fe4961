//! The report itself. Its fields are the JSON that scripts rely on.

use std::cmp::Reverse;

use cluster_client::Client;
use cluster_proto::pb;
use serde::Serialize;

use super::{
    JobContext,
    critical_path::{self, CriticalTask},
    histogram::Histogram,
    network::Network,
    node_time::NodeTime,
    remarks,
    tally::{Failures, Tally},
    verdict::{self, Judgement},
};
use crate::{
    error::Result,
    monitor::{node_order, rows::TaskRows},
    render::{self, seconds},
};

const NODES_PER_FAILURE: usize = 3;

#[derive(Debug, Serialize)]
pub struct Report {
    pub id: u64,
    pub name: Option<String>,
    pub state: &'static str,
    /// From the first task's start to the last one's end.
    pub elapsed_seconds: f64,
    /// From submission to the first task's start.
    pub queued_seconds: f64,
    /// Those that ran and ended.
    pub measured_tasks: u64,
    pub repeated_attempts: u64,
    pub slots: u64,
    #[serde(flatten)]
    pub judgement: Judgement,
    pub useful_nodes: Option<u64>,
    pub network: Network,
    pub time: TimeShares,
    pub seconds: Option<Percentiles>,
    pub slowest: Vec<SlowTask>,
    pub failures: Vec<FailureGroup>,
    pub nodes: Vec<NodeUse>,
    pub stages: Vec<StageUse>,
    /// A run has these two, and no `stages`.
    pub steps: Vec<StageUse>,
    pub critical_path: Vec<CriticalTask>,
}

/// Parts of all the nodes' time. They add up to 1.
#[derive(Debug, Serialize)]
pub struct TimeShares {
    pub cpu: f64,
    pub waiting: f64,
    pub network: f64,
    pub stragglers: f64,
    pub input: f64,
    pub other: f64,
}

#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Debug, Serialize)]
pub struct SlowTask {
    pub task: u64,
    pub seconds: f64,
    pub node: String,
    pub command: String,
}

#[derive(Debug, Serialize)]
pub struct FailureGroup {
    pub count: u64,
    pub cause: &'static str,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// For a job with several.
    pub stage: Option<String>,
    /// For a run.
    pub step: Option<String>,
    /// Of one of the tasks.
    pub description: String,
    /// The first few.
    pub tasks: Vec<u64>,
    /// Those with the most.
    pub nodes: Vec<NodeCount>,
}

#[derive(Debug, Serialize)]
pub struct NodeCount {
    pub name: String,
    pub count: u64,
}

#[derive(Debug, Serialize)]
pub struct NodeUse {
    pub name: String,
    pub tasks: u64,
    pub failed: u64,
    /// The part of its time, from its first task on, for which the job kept it full.
    pub busy: f64,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub transfer_seconds: f64,
    pub peak_memory_bytes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

#[derive(Debug, Serialize)]
pub struct StageUse {
    pub name: String,
    pub runs: u64,
    pub seconds: Option<Percentiles>,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub wait_seconds: f64,
    pub peak_memory_bytes: u64,
}

impl Report {
    pub async fn fetch(client: &Client, tally: Tally, context: &JobContext) -> Result<Self> {
        let critical_path =
            critical_path::ending_in(client, &context.job, tally.last_to_end).await?;
        Ok(Self { critical_path, ..Self::new(tally, context) })
    }

    pub fn new(mut tally: Tally, context: &JobContext) -> Self {
        let job = &context.job;
        let spec = context.spec.wire();
        context.running.iter().for_each(|task| tally.add_running(task, job.now_unix_micros));
        let node_time = NodeTime::new(&tally, context);
        let can_judge = verdict::has_enough(&tally, &node_time);
        let network = Network::new(&tally, &node_time, context, can_judge);
        let mut judgement = verdict::judge(&tally, &node_time, &network, context);
        remarks::add(&mut judgement, &tally, &node_time, context);
        let rows = TaskRows::new(job);

        let slowest = tally.slowest.iter().map(|task| SlowTask {
            task: task.number,
            seconds: seconds(task.result.as_ref().map_or(0, pb::TaskResult::wall_micros)),
            node: task.node.clone(),
            command: rows.row(task).command,
        });
        let mut failures: Vec<_> =
            tally.failures.values().map(|group| FailureGroup::new(group, spec)).collect();
        failures.sort_by_key(|group| Reverse(group.count));

        let uses = stage_uses(&tally, context);
        let (stages, steps) =
            if spec.steps.is_empty() { (uses, Vec::new()) } else { (Vec::new(), uses) };

        Self {
            id: job.id,
            name: Some(spec.name.clone()).filter(|name| !name.is_empty()),
            state: render::job_state(job.state()),
            elapsed_seconds: node_time.elapsed,
            queued_seconds: context.queued_seconds(),
            measured_tasks: tally.durations.count(),
            repeated_attempts: tally.repeated_attempts,
            slots: node_time.slots,
            judgement,
            useful_nodes: network.useful_nodes,
            network,
            time: TimeShares::new(&node_time, verdict::cpu_use(&tally, &node_time)),
            seconds: Percentiles::new(&tally.durations),
            slowest: slowest.collect(),
            failures,
            nodes: node_uses(&tally, &node_time),
            stages,
            steps,
            critical_path: Vec::new(),
        }
    }
}

impl TimeShares {
    fn new(node_time: &NodeTime, cpu_use: f64) -> Self {
        let other = node_time.out_of_tasks
            + node_time.starting
            + node_time.other_jobs
            + node_time.held_back;
        Self {
            cpu: node_time.share(node_time.busy * cpu_use),
            waiting: node_time.share(node_time.busy * (1.0 - cpu_use)),
            network: node_time.share(node_time.network),
            stragglers: node_time.share(node_time.stragglers),
            input: node_time.share(node_time.input),
            other: node_time.share(other),
        }
    }
}

impl Percentiles {
    fn new(durations: &Histogram) -> Option<Self> {
        let [min, p50, p90, p99, max] =
            [0, 50, 90, 99, 100].map(|percent| seconds(durations.percentile(percent)));
        (durations.count() > 0).then_some(Self { min, p50, p90, p99, max })
    }
}

impl FailureGroup {
    fn new(group: &Failures, spec: &pb::JobSpec) -> Self {
        let outcome = &group.first;
        let counts = group.by_node.iter();
        let mut nodes: Vec<_> =
            counts.map(|(name, &count)| NodeCount { name: name.clone(), count }).collect();
        nodes.sort_by_key(|node| Reverse(node.count));
        nodes.truncate(NODES_PER_FAILURE);
        let is_stage_fault = outcome.exit_code.is_some() || outcome.signal.is_some();
        Self {
            count: group.count,
            cause: render::cause_name(outcome.cause()),
            exit_code: outcome.exit_code,
            signal: outcome.signal,
            stage: (spec.stages.len() > 1 && is_stage_fault)
                .then(|| render::stage_name(spec, outcome.stage as usize)),
            step: spec.steps.get(outcome.stage as usize).map(|step| step.name.clone()),
            description: render::describe_outcome(outcome),
            tasks: group.examples.clone(),
            nodes,
        }
    }
}

fn node_uses(tally: &Tally, node_time: &NodeTime) -> Vec<NodeUse> {
    let nodes = tally.nodes.iter().map(|(name, node)| NodeUse {
        name: name.clone(),
        tasks: node.tasks,
        failed: node.failed,
        busy: node_time.busy_by_node.get(name).copied().unwrap_or(0.0),
        // `sum` of nothing is -0.0.
        wall_seconds: node.wall_seconds.iter().fold(0.0, |sum, wall| sum + wall),
        cpu_seconds: node.cpu_seconds,
        transfer_seconds: node.transfers.seconds(),
        peak_memory_bytes: node.peak_memory_bytes,
        bytes_in: node.bytes_in,
        bytes_out: node.bytes_out,
    });
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by(|a, b| node_order::compare(&a.name, &b.name));
    nodes
}

fn stage_uses(tally: &Tally, context: &JobContext) -> Vec<StageUse> {
    let stages = tally.stages.iter().enumerate().map(|(index, stage)| StageUse {
        name: context.part_name(index),
        runs: stage.durations.count(),
        seconds: Percentiles::new(&stage.durations),
        wall_seconds: stage.wall_seconds,
        cpu_seconds: stage.cpu_seconds,
        wait_seconds: stage.wait_seconds,
        peak_memory_bytes: stage.peak_memory_bytes,
    });
    // A step whose tasks were all skipped has no figures.
    stages.filter(|stage| stage.runs > 0).collect()
}
