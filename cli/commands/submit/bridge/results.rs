//! Gives Python each ended task, with all its output, once its files are on disk.

use std::time::Duration;

use bytes::Bytes;
use cluster_client::{Event, EventsWanted, JobHandle};
use cluster_proto::{limits::BATCH_BYTES, pb};
use cluster_task::template::{Templates, Values};
use serde::Serialize;
use tokio::sync::mpsc;

use super::messages::{Replies, Reply};
use crate::{
    error::{Error, Result},
    follow::{self, Contents},
    render,
};

const FIRST_DELIVERY_POLL: Duration = Duration::from_millis(2);
const LONGEST_DELIVERY_POLL: Duration = Duration::from_millis(200);

#[derive(Serialize)]
struct Ending<'a> {
    cause: &'a str,
    description: String,
    exit_code: Option<i32>,
    signal: Option<i32>,
    node: &'a str,
    job: u64,
    /// Empty for a call.
    command: String,
}

/// Fails with the reason if the job was stopped.
pub async fn pass_on(handle: &JobHandle, number: u32, replies: &Replies) -> Result<()> {
    // Python sends only so many items ahead of its results, which bounds this.
    let (ended, mut pages) = mpsc::unbounded_channel();
    let watching = async move {
        let mut events = handle.events(EventsWanted::default()).await?;
        let (mut notices, mut lacks_node) = (Notices::default(), false);
        while let Some(event) = events.next().await? {
            if let Event::Progress { job, ended: tasks } = event {
                notices.print_news(&job);
                ended.send(tasks).ok();
                if lacks_node != (job.stuck && job.obstacle() == pb::Obstacle::NoNode) {
                    lacks_node = !lacks_node;
                    replies.send(number, Reply::LacksNode(lacks_node)).await?;
                }
            }
        }
        Ok::<_, Error>(events.finish().await?)
    };
    let writing = async {
        let spec = handle.job().spec.clone().unwrap_or_default();
        let templates = (!spec.has_residents()).then(|| Templates::parse(&spec));
        let templates = templates.transpose().map_err(Error::cluster)?;
        let contents = Contents::new(handle.client(), handle.job());
        while let Some(tasks) = pages.recv().await {
            let mut encoded = Vec::new();
            for task in tasks {
                let task = once_delivered(handle, task).await?;
                describe(handle, &contents, templates.as_ref(), task)
                    .await?
                    .encode(number, &mut encoded);
                if encoded.len() >= BATCH_BYTES {
                    replies.write(std::mem::take(&mut encoded)).await?;
                }
            }
            replies.write(encoded).await?;
        }
        Ok(())
    };
    let (job, ()) = tokio::try_join!(watching, writing)?;
    let counts = job.tasks.unwrap_or_default();
    match job.state() == pb::JobState::Cancelled || job.lacks_items || counts.cancelled > 0 {
        true if !job.reason.is_empty() => {
            Err(Error::failure(format!("job {} has stopped: {}", job.id, job.reason)))
        }
        _ => Ok(()),
    }
}

/// A file that cannot be put in place fails its task, so the task is read again.
async fn once_delivered(handle: &JobHandle, mut task: pb::Task) -> Result<pb::Task> {
    let is_due = |task: &pb::Task| {
        let has_files =
            |it: &pb::TaskResult| !it.outputs.is_empty() && it.cause() != pb::Cause::Undelivered;
        !task.collected && task.result.as_ref().is_some_and(has_files)
    };
    let mut pause = Duration::ZERO;
    while is_due(&task) {
        tokio::time::sleep(pause).await;
        pause = (2 * pause).clamp(FIRST_DELIVERY_POLL, LONGEST_DELIVERY_POLL);
        task = handle.client().find_task(handle.key().0, task.number, true).await?;
    }
    Ok(task)
}

async fn describe(
    handle: &JobHandle,
    contents: &Contents,
    templates: Option<&Templates>,
    task: pb::Task,
) -> Result<Reply> {
    let result = task.result.unwrap_or_default();
    let outcome = result.outcome.unwrap_or_default();
    let mut ending = String::new();
    if templates.is_some() || outcome.cause() != pb::Cause::Succeeded {
        let slot = result.stages.first().map_or(1, |stage| stage.slot);
        let values =
            Values { values: &task.item.unwrap_or_default().values, task: task.number, slot };
        let command = templates.and_then(|it| it.display(&values).ok()).unwrap_or_default();
        ending = render::json_text(&Ending {
            cause: render::cause_name(outcome.cause()),
            description: render::describe_outcome(&outcome),
            exit_code: outcome.exit_code,
            signal: outcome.signal,
            node: &task.node,
            job: handle.job().id,
            command: String::from_utf8_lossy(&command).into_owned(),
        })?;
    }
    let stdout = read(contents, task.number, result.stdout).await?;
    let stderr = read(contents, task.number, result.stderr).await?;
    Ok(Reply::Result { task: task.number, ending, stdout, stderr })
}

async fn read(contents: &Contents, task: u64, content: Option<pb::Content>) -> Result<Bytes> {
    let content = content.unwrap_or_default();
    if content.blob().is_none() {
        return Ok(content.inline);
    }
    let (mut pieces, mut whole) = (contents.read(task, &content, 0), Vec::new());
    while let Some(piece) = pieces.next().await? {
        whole.extend_from_slice(&piece);
    }
    Ok(whole.into())
}

/// Says what nodes said of the job, and why it cannot go on.
#[derive(Default)]
struct Notices {
    printed: usize,
    explained: String,
}

impl Notices {
    fn print_news(&mut self, job: &pb::Job) {
        for text in job.notices.iter().skip(self.printed) {
            render::notice(false, render::printable(text.as_bytes()));
        }
        self.printed = self.printed.max(job.notices.len());
        // Following the job has just unpaused it.
        let is_over = job.obstacle() == pb::Obstacle::PausedAtStart;
        if job.stuck && !is_over && self.explained != job.reason {
            follow::explain_wait(job, false);
            self.explained.clone_from(&job.reason);
        }
    }
}
