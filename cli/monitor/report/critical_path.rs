//! The chain of a run's tasks that decided when it ended: each waited for the one before.

use cluster_client::Client;
use cluster_proto::pb;
use serde::Serialize;

use crate::{
    error::Result,
    monitor::{
        rows::TaskRows,
        spans::{AttemptSpans, Span},
    },
    render::{self, seconds},
};

#[derive(Debug, Serialize)]
pub struct CriticalTask {
    pub task: u64,
    pub step: String,
    pub node: String,
    pub command: String,
    pub seconds: f64,
    /// From the end of the task before, or from submission, until its commands began.
    pub wait_seconds: f64,
}

/// First task first. It begins after any that was skipped.
pub async fn ending_in(client: &Client, job: &pb::Job, last: u64) -> Result<Vec<CriticalTask>> {
    let mut tasks: Vec<pb::Task> = Vec::new();
    let mut next = last;
    // A task reads only earlier steps.
    while next != 0 && tasks.len() < job.steps.len() {
        let task = client.find_task(job.key, next, false).await?;
        if render::usage(&task).is_none() {
            break;
        }
        next = task.after;
        tasks.push(task);
    }
    let (rows, mut free_at) = (TaskRows::new(job), job.submitted_unix_micros);
    let link = |task: &pb::Task| {
        let (attempt, row) = (AttemptSpans::of(task)?, rows.row(task));
        let wait = Span { start: free_at, end: attempt.stages[0].start };
        free_at = task.unix_micros;
        Some(CriticalTask {
            task: task.number,
            step: row.step,
            node: row.node,
            command: row.command,
            seconds: seconds(attempt.result.wall_micros()),
            wait_seconds: wait.seconds(),
        })
    };
    Ok(tasks.iter().rev().filter_map(link).collect())
}
