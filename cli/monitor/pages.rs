//! What both live views show on opening a job or a task.

use cluster_client::Client;
use cluster_proto::pb::{self, TaskState};
use serde::Serialize;

use super::{
    history::AttemptHistory,
    output::{self, LiveOutputs, Output},
    queries::{self, TaskFilter},
    rows::{self, JobRow, StageRow, TaskRow, TaskRows},
    steps::StepRow,
};
use crate::{error::Result, render::printable};

/// The ways to narrow a list of tasks by state.
pub const FILTERS: [(&str, &[TaskState]); 6] = [
    ("all", &[]),
    ("failed", &[TaskState::Failed, TaskState::Lost]),
    ("running", &[TaskState::Running]),
    ("pending", &[TaskState::Pending]),
    ("succeeded", &[TaskState::Succeeded, TaskState::Skipped]),
    ("cancelled", &[TaskState::Cancelled]),
];
/// A search's matches are counted up to this many.
const COUNTED_MATCHES: usize = 1_000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct JobPage {
    pub job: JobRow,
    pub steps: Vec<StepRow>,
    pub tasks: Vec<TaskRow>,
    /// Where the next page starts, if there may be one.
    pub next_after: Option<u64>,
    /// On all pages.
    pub matches: u64,
    /// Counting stopped before the job's end.
    pub may_match_more: bool,
}

impl JobPage {
    pub async fn fetch(
        client: &Client,
        id: u64,
        filter: &TaskFilter,
        limit: usize,
    ) -> Result<Self> {
        let job = queries::job(client, id).await?;
        // One more than is shown tells whether the next page would have any.
        let mut found = queries::find_tasks(client, &job, filter, limit + 1).await?;
        let (matches, may_match_more) = match (filter.search.trim(), filter.after_task) {
            ("", _) => (count_in_states(&job, &filter.states), false),
            (_, 0) if found.tasks.len() <= limit => {
                (found.tasks.len() as u64, found.next_after.is_some())
            }
            _ => {
                let from_start = TaskFilter { after_task: 0, ..filter.clone() };
                let all = queries::find_tasks(client, &job, &from_start, COUNTED_MATCHES).await?;
                (all.tasks.len() as u64, all.next_after.is_some())
            }
        };
        if found.tasks.len() > limit {
            found.tasks.truncate(limit);
            found.next_after = found.tasks.last().map(|task| task.number);
        }
        let rows = TaskRows::new(&job);
        Ok(Self {
            job: JobRow::new(&job),
            steps: StepRow::all(&job),
            tasks: found.tasks.iter().map(|task| rows.row(task)).collect(),
            next_after: found.next_after,
            matches,
            may_match_more,
        })
    }
}

fn count_in_states(job: &pb::Job, states: &[TaskState]) -> u64 {
    let tasks = job.tasks.unwrap_or_default();
    let count = |state: &TaskState| match state {
        TaskState::Unspecified => 0,
        TaskState::Pending => tasks.pending,
        TaskState::Running => tasks.running,
        TaskState::Succeeded => tasks.succeeded,
        TaskState::Failed => tasks.failed,
        TaskState::Cancelled => tasks.cancelled,
        TaskState::Lost => tasks.lost,
        TaskState::Skipped => tasks.skipped,
    };
    if states.is_empty() { tasks.total } else { states.iter().map(count).sum() }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TaskPage {
    pub task: TaskRow,
    /// All of it, with its line breaks.
    pub command: String,
    pub stages: Vec<StageRow>,
    pub history: AttemptHistory,
    pub stdout: Output,
    pub stderr: Output,
    /// The output is that of a running task, as far as it has come.
    pub is_live: bool,
    /// Why the output may be out of date, or what befell a task that did not fail.
    pub warning: String,
}

impl TaskPage {
    pub async fn fetch(client: &Client, live: &LiveOutputs, id: u64, number: u64) -> Result<Self> {
        let job = queries::job(client, id).await?;
        let task = queries::task_in_full(client, &job, number).await?;
        let is_running = task.state() == TaskState::Running;
        let attempt = pb::AttemptId { job: job.key, task: number, attempt: task.attempts };
        let [stdout, stderr] = match &task.result {
            Some(result) => [
                output::stored(client, attempt, result.stdout.as_ref()).await,
                output::stored(client, attempt, result.stderr.as_ref()).await,
            ],
            None if is_running => live.read(client, attempt).await,
            None => Default::default(),
        };
        let nodes = if is_running { client.all_nodes().await? } else { Vec::new() };
        let silence = nodes.iter().find(|node| node.name == task.node).and_then(rows::silence);
        let rows = TaskRows::new(&job);
        let row = rows.row(&task);
        let warning = silence
            .map(|silence| format!("{} has been {silence}, so this may be out of date.", row.node));
        let outcome = task.result.as_ref().and_then(|result| result.outcome.as_ref());
        // A failed task's detail is part of its failure.
        let detail = outcome.filter(|outcome| outcome.cause().fault().is_none());
        let warning = warning.or(detail.map(|outcome| printable(outcome.detail.as_bytes())));
        Ok(Self {
            task: row,
            command: rows.whole_command(&task),
            stages: StageRow::of_pipeline(&job, &task).unwrap_or_default(),
            history: AttemptHistory::new(&job, &task),
            stdout,
            stderr,
            is_live: is_running,
            warning: warning.unwrap_or_default(),
        })
    }
}
