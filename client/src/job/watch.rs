//! Reads a job's endings, and its live output, across any outage and with nothing repeated.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cluster_proto::{pb, transport};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, sleep};
use tonic::Streaming;

use crate::{Client, Error, Result};

/// Asking again makes nodes send running tasks' output from its start.
const BETWEEN_REPLAYS: Duration = Duration::from_secs(1);
const AFTER_BREAK: Duration = Duration::from_millis(20);
const UNTIL_REOPENED: Duration = Duration::from_millis(200);

#[allow(clippy::large_enum_variant, reason = "one at a time, and mostly the large one")]
pub enum Event {
    /// The job as it is now, and the tasks that have ended since the last event.
    Progress { job: pb::Job, ended: Vec<pb::Task> },
    /// Of a running task. Pieces may repeat or go missing.
    Output(pb::LiveOutput),
}

pub struct Watch {
    client: Client,
    position: pb::WatchRequest,
    pages: Option<BoxStream<'static, Result<pb::WatchResponse>>>,
    live: Option<Live>,
    ended: TaskSet,
    /// The sequence after which it began.
    began_after: u64,
    continuity: Continuity,
    /// Whether this process has yet to close the job, now and when it last asked for pages.
    adding: Arc<AtomicBool>,
    asked_while_adding: bool,
}

/// A store that goes back in time uses sequences again, so other endings may take those that were
/// passed. A task whose ending was lost then ends a second time, which gives that away.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Continuity {
    Unbroken,
    Broken,
    Doubted,
    /// Up to this sequence, it is looking for tasks that it has missed.
    Reread(u64),
}

/// A bit for each task.
#[derive(Default)]
struct TaskSet(Vec<u64>);

struct Live {
    pieces: BoxStream<'static, Result<pb::LiveOutput>>,
    /// The one task that it shows, or 0 for all.
    task: u64,
    /// When to ask for what went missing.
    replay: Option<Instant>,
}

impl Watch {
    pub fn new(client: &Client, position: pb::WatchRequest, live: bool) -> Self {
        let task = live_task(&position);
        let live =
            live.then(|| Live { pieces: tail(client, position.job, task), task, replay: None });
        Self {
            client: client.clone(),
            position,
            pages: None,
            live,
            ended: TaskSet::default(),
            began_after: position.after_sequence,
            continuity: Continuity::Unbroken,
            adding: Arc::default(),
            asked_while_adding: false,
        }
    }

    /// While `adding`, a job that was cut short has not finished: its submitter only slept.
    pub(super) fn outlasting_absence(self, adding: Arc<AtomicBool>) -> Self {
        Self { adding, ..self }
    }

    /// Has running tasks' output sent again from its start, since a piece went missing.
    pub fn replay_output(&mut self) {
        if let Some(live) = &mut self.live {
            live.replay.get_or_insert_with(|| Instant::now() + BETWEEN_REPLAYS);
        }
    }

    /// The last event is the one whose job has finished.
    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if self.pages.is_none() {
                self.asked_while_adding = self.adding.load(Ordering::Relaxed);
            }
            let pages = self.pages.get_or_insert_with(|| watch(&self.client, self.position));
            let page = match &mut self.live {
                None => pages.try_next().await?,
                Some(live) => tokio::select! {
                    biased;
                    page = pages.try_next() => page?,
                    piece = live.next(&self.client, &self.position, &self.ended) => {
                        return piece.map(Event::Output);
                    }
                },
            };
            let Some(pb::WatchResponse { job: Some(mut job), mut tasks }) = page else {
                self.pages = None;
                if self.continuity == Continuity::Unbroken {
                    self.continuity = Continuity::Broken;
                }
                sleep(AFTER_BREAK).await;
                continue;
            };
            if job.finished {
                self.pages = None;
                if job.cut_short && job.round == 0 && self.asked_while_adding {
                    job.finished = false;
                    sleep(UNTIL_REOPENED).await;
                }
            }
            tasks.retain(|task| self.pass(task));
            if job.finished && self.continuity == Continuity::Doubted {
                job.finished = false;
                self.continuity = Continuity::Reread(self.position.after_sequence);
                self.position.after_sequence = self.began_after;
            }
            return Ok(Event::Progress { job, ended: tasks });
        }
    }

    /// Says whether this ending is news.
    fn pass(&mut self, task: &pb::Task) -> bool {
        let is_first = self.ended.insert(task.number);
        if self.position.in_task_order {
            self.position.after_task = task.number;
            return true;
        }
        self.position.after_sequence = task.sequence;
        match self.continuity {
            Continuity::Reread(until) if task.sequence <= until => return is_first,
            Continuity::Broken if !is_first => self.continuity = Continuity::Doubted,
            _ => {}
        }
        true
    }
}

impl TaskSet {
    /// Says whether it was not there yet.
    fn insert(&mut self, task: u64) -> bool {
        let (is_new, (word, bit)) = (!self.contains(task), place(task));
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= bit;
        is_new
    }

    fn contains(&self, task: u64) -> bool {
        let (word, bit) = place(task);
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }
}

impl Live {
    async fn next(
        &mut self,
        client: &Client,
        at: &pb::WatchRequest,
        ended: &TaskSet,
    ) -> Result<pb::LiveOutput> {
        loop {
            let replay = self.replay.take_if(|due| *due <= Instant::now()).is_some();
            if replay || self.task != live_task(at) {
                self.task = live_task(at);
                self.pieces = tail(client, at.job, self.task);
            }
            let piece = match self.replay {
                None => self.pieces.try_next().await?,
                Some(due) => match tokio::time::timeout_at(due, self.pieces.try_next()).await {
                    Ok(piece) => piece?,
                    Err(_) => continue,
                },
            };
            let Some(piece) = piece else {
                self.pieces = stream::pending().boxed();
                self.replay = Some(Instant::now() + AFTER_BREAK);
                continue;
            };
            // A piece may arrive after its task's ending.
            if !ended.contains(piece.attempt.unwrap_or_default().task) {
                return Ok(piece);
            }
        }
    }
}

/// In task order, only the task whose turn it is may show.
fn live_task(position: &pb::WatchRequest) -> u64 {
    if position.in_task_order { position.after_task + 1 } else { 0 }
}

fn place(task: u64) -> (usize, u64) {
    ((task as u32 / 64) as usize, 1 << (task % 64))
}

fn watch(
    client: &Client,
    request: pb::WatchRequest,
) -> BoxStream<'static, Result<pb::WatchResponse>> {
    let client = client.clone();
    let call = move |client: Client| async move { client.jobs().watch(request).await };
    until_broken(async move { client.persist(call).await })
}

fn tail(client: &Client, job: u64, task: u64) -> BoxStream<'static, Result<pb::LiveOutput>> {
    let (client, request) = (client.clone(), pb::TailRequest { job, task });
    let call = move |client: Client| async move { client.jobs().tail(request).await };
    until_broken(async move { client.persist(call).await })
}

/// A call's messages, which simply end if its connection breaks.
pub fn until_broken<T: Send + 'static>(
    call: impl Future<Output = Result<Streaming<T>>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let messages = |messages: Streaming<T>| {
        let intact = |message: &Result<T, _>| !message.as_ref().is_err_and(transport::is_transient);
        messages.take_while(move |message| std::future::ready(intact(message))).map_err(Error::from)
    };
    stream::once(call).map_ok(messages).try_flatten().boxed()
}
