//! What both live views show on opening a job or a task.

use cluster_client::Client;
use cluster_proto::pb::{self, TaskState};
use serde::Serialize;

use super::{
    output::{self, Output},
    queries::{self, TaskFilter},
    rows::{JobRow, StageRow, TaskRow, TaskRows},
};
use crate::error::{Error, Result};

/// The ways to narrow a list of tasks by state.
pub const FILTERS: [(&str, &[TaskState]); 5] = [
    ("all", &[]),
    ("failed", &[TaskState::Failed, TaskState::Lost]),
    ("running", &[TaskState::Running]),
    ("pending", &[TaskState::Pending]),
    ("succeeded", &[TaskState::Succeeded, TaskState::Skipped]),
];

#[derive(Clone, Debug, Default, Serialize)]
pub struct JobPage {
    pub job: JobRow,
    pub tasks: Vec<TaskRow>,
    /// Where the next page starts, if there may be one.
    pub next_after: Option<u64>,
}

impl JobPage {
    pub async fn fetch(
        client: &Client,
        id: u64,
        filter: &TaskFilter,
        limit: usize,
    ) -> Result<Self> {
        let job = queries::job(client, id).await?;
        let found = queries::find_tasks(client, &job, filter, limit).await?;
        let rows = TaskRows::new(&job);
        Ok(Self {
            job: JobRow::new(&job),
            tasks: found.tasks.iter().map(|task| rows.row(task)).collect(),
            next_after: found.next_after,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TaskPage {
    pub task: TaskRow,
    pub stages: Vec<StageRow>,
    pub stdout: Output,
    pub stderr: Output,
}

impl TaskPage {
    pub async fn fetch(client: &Client, id: u64, number: u64) -> Result<Self> {
        let job = queries::job(client, id).await?;
        let request = pb::ListTasksRequest {
            job: job.key,
            after_task: number.saturating_sub(1),
            limit: 1,
            with_content: true,
            ..<_>::default()
        };
        let listed = client.pages(request).next().await?.unwrap_or_default();
        let task = listed.into_iter().find(|task| task.number == number);
        let task = task.ok_or_else(|| Error::usage(format!("job {id} has no task {number}")))?;

        let attempt = pb::AttemptId { job: job.key, task: number, attempt: task.attempts };
        let [stdout, stderr] = match &task.result {
            Some(result) => [
                output::stored(client, attempt, result.stdout.as_ref()).await,
                output::stored(client, attempt, result.stderr.as_ref()).await,
            ],
            None if task.state() == TaskState::Running => output::live(client, attempt).await?,
            None => Default::default(),
        };
        let stages = StageRow::of_pipeline(&job, &task).unwrap_or_default();
        Ok(Self { task: TaskRows::new(&job).row(&task), stages, stdout, stderr })
    }
}
