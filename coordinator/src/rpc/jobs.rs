//! What users do with jobs.

use std::{sync::Arc, time::Duration};

use cluster_proto::{
    identity::Caller,
    ids::{JobKey, TaskNumber},
    pb::{self, jobs_server::Jobs},
};
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::{
    sync::broadcast::error::RecvError,
    time::{Instant, timeout, timeout_at},
};
use tonic::{Request, Response, Status, Streaming};

use super::{Reply, Stream, dry_run, split};
use crate::{
    driver::{Backlog, Cancellation, Changes, Command, Handle, JobChange, Question},
    edge,
    listing::{JobListing, TaskListing, WatchPage},
};

/// A producer is held back while this many of its items wait, or this many tasks' inputs.
const ITEMS_AHEAD: u64 = 100_000;
const INPUTS_AHEAD: u64 = 10_000;
const CANCEL_WAIT: Duration = Duration::from_secs(10);
/// Why a job waits can change without the job changing, such as when its last node is lost.
const WATCH_REFRESH: Duration = Duration::from_secs(1);

#[tonic::async_trait]
impl Jobs for Handle {
    type AttendStream = Stream<pb::AttendResponse>;
    type BeCollectorStream = Stream<pb::BeCollectorResponse>;
    type DryRunStream = Stream<pb::DryRunResponse>;
    type WatchStream = Stream<pb::WatchResponse>;
    type TailStream = Stream<pb::LiveOutput>;

    async fn submit(&self, request: Request<pb::SubmitRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.require_room(request.encoded_len(), false).await?;
        let key = match request.key {
            0 => JobKey::random().map_err(|error| Status::internal(error.to_string()))?,
            key => JobKey(key),
        };
        let request = Box::new(request);
        self.call(|reply| Command::Submit { caller, key, request, reply }).await.map(Response::new)
    }

    async fn add_items(&self, request: Request<pb::AddItemsRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.require_room(request.encoded_len(), request.hold_back).await?;
        let (key, hold_back) = (JobKey(request.job), request.hold_back && request.open);
        let job = self.change_job(caller, key, JobChange::AddItems(request)).await?;
        if hold_back && job.get_ref().tasks.is_some_and(|tasks| tasks.pending > ITEMS_AHEAD) {
            self.wait_while(key, |backlog| backlog.pending > ITEMS_AHEAD).await?;
        }
        Ok(job)
    }

    async fn provide(&self, request: Request<pb::ProvideRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.require_room(request.encoded_len(), request.hold_back).await?;
        let (key, hold_back) = (JobKey(request.job), request.hold_back);
        let job = self.change_job(caller, key, JobChange::Provide(request)).await?;
        if hold_back && job.get_ref().tasks.is_some_and(|tasks| tasks.pending > INPUTS_AHEAD) {
            self.wait_while(key, |backlog| backlog.queued > INPUTS_AHEAD).await?;
        }
        Ok(job)
    }

    async fn add_to_run(&self, request: Request<pb::AddToRunRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.require_room(request.encoded_len(), false).await?;
        self.change_job(caller, JobKey(request.job), JobChange::AddToRun(request)).await
    }

    async fn dry_run(
        &self,
        request: Request<Streaming<pb::DryRunRequest>>,
    ) -> Reply<Self::DryRunStream> {
        let (caller, requests) = split(request)?;
        dry_run::plan(self, caller, requests).await.map(Response::new)
    }

    async fn attend(&self, request: Request<pb::AttendRequest>) -> Reply<Self::AttendStream> {
        let ((caller, request), guard) = (split(request)?, self.begin_call());
        let changes =
            self.call(|reply| Command::Attend { call: guard.id, caller, request, reply }).await?;
        Ok(open_stream(pb::AttendResponse {}, (guard, changes)))
    }

    async fn watch(&self, request: Request<pb::WatchRequest>) -> Reply<Self::WatchStream> {
        let opened = self.ask(|reply| Question::FirstPage(request.into_inner(), reply));
        let (page, position, changes) = opened.await?;
        let mut watcher = Watcher {
            handle: self.clone(),
            position,
            changes,
            more: false,
            last: pb::Job::default(),
        };
        let first = watcher.accept(page).await?;
        let rest = stream::try_unfold(watcher, |mut watcher| async {
            Ok(watcher.next().await?.map(|next| (next, watcher)))
        });
        Ok(Response::new(stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    async fn tail(&self, request: Request<pb::TailRequest>) -> Reply<Self::TailStream> {
        let pb::TailRequest { job, task } = request.into_inner();
        let (key, only) = (JobKey(job), (task > 0).then_some(TaskNumber(task)));
        let guard = self.begin_call();
        let pieces = self.call(|reply| Command::Tail { call: guard.id, key, only, reply }).await?;
        let is_wanted = move |piece: &pb::LiveOutput| {
            only.is_none_or(|task| piece.attempt.is_some_and(|attempt| attempt.task == task.0))
        };
        let pieces = stream::unfold((pieces, guard), move |(mut pieces, guard)| async move {
            loop {
                match pieces.recv().await {
                    Ok(piece) if is_wanted(&piece) => return Some((Ok(piece), (pieces, guard))),
                    Ok(_) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        Ok(Response::new(pieces.boxed()))
    }

    async fn be_collector(
        &self,
        request: Request<pb::BeCollectorRequest>,
    ) -> Reply<Self::BeCollectorStream> {
        let ((caller, request), guard) = (split(request)?, self.begin_call());
        let changes = self
            .call(|reply| Command::BeCollector { call: guard.id, caller, request, reply })
            .await?;
        Ok(open_stream(pb::BeCollectorResponse {}, (guard, changes)))
    }

    async fn collect(&self, request: Request<pb::CollectRequest>) -> Reply<pb::Job> {
        let (caller, mut request) = split(request)?;
        // It becomes part of a task, which must fit in a page.
        request
            .undelivered
            .iter_mut()
            .for_each(|failure| edge::shorten(&mut failure.detail, edge::TEXT_BYTES));
        self.change_job(caller, JobKey(request.job), JobChange::Collect(request)).await
    }

    async fn get_job(&self, request: Request<pb::GetJobRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.ask(|reply| Question::Job(caller, request, reply)).await.map(Response::new)
    }

    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Reply<pb::ListJobsResponse> {
        let question = |reader, reply| Question::ListJobs(request.into_inner(), reader, reply);
        self.list(question, JobListing::read).await.map(Response::new)
    }

    async fn list_tasks(
        &self,
        request: Request<pb::ListTasksRequest>,
    ) -> Reply<pb::ListTasksResponse> {
        let question = |reader, reply| Question::ListTasks(request.into_inner(), reader, reply);
        self.list(question, TaskListing::read).await.map(Response::new)
    }

    async fn cancel(&self, request: Request<pb::CancelRequest>) -> Reply<pb::CancelResponse> {
        let (caller, pb::CancelRequest { job, tasks }) = split(request)?;
        let (key, deadline) = (JobKey(job), Instant::now() + CANCEL_WAIT);
        let tasks: Arc<[TaskNumber]> = tasks.into_iter().map(TaskNumber).collect();
        let nodes =
            self.call(|reply| Command::Cancel { caller, key, tasks: tasks.clone(), reply }).await?;
        loop {
            let (tasks, nodes) = (tasks.clone(), nodes.clone());
            let Cancellation { response, changes } =
                self.ask(|reply| Question::Cancellation { key, tasks, nodes, reply }).await?;
            match changes.filter(|_| Instant::now() < deadline) {
                Some(mut changes) => drop(timeout_at(deadline, changes.changed()).await),
                None => return Ok(Response::new(response)),
            }
        }
    }

    async fn set_paused(&self, request: Request<pb::SetPausedRequest>) -> Reply<pb::Job> {
        let (caller, pb::SetPausedRequest { job, paused }) = split(request)?;
        self.change_job(caller, JobKey(job), JobChange::SetPaused(paused)).await
    }

    async fn change(&self, request: Request<pb::ChangeRequest>) -> Reply<pb::Job> {
        let (caller, pb::ChangeRequest { job, settings }) = split(request)?;
        let change = JobChange::Settings(settings.unwrap_or_default());
        self.change_job(caller, JobKey(job), change).await
    }

    async fn retry(&self, request: Request<pb::RetryRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.change_job(caller, JobKey(request.job), JobChange::Retry(request)).await
    }

    async fn remove(&self, request: Request<pb::RemoveRequest>) -> Reply<pb::RemoveResponse> {
        let (caller, pb::RemoveRequest { job }) = split(request)?;
        self.call(|reply| Command::Remove { caller, key: JobKey(job), reply }).await?;
        Ok(Response::new(pb::RemoveResponse {}))
    }
}

/// Sends one message, and keeps `guard` until the caller hangs up.
fn open_stream<T: Send + 'static>(first: T, guard: impl Send + 'static) -> Response<Stream<T>> {
    let open = stream::once(async move {
        let _guard = guard;
        std::future::pending().await
    });
    Response::new(stream::iter([Ok(first)]).chain(open).boxed())
}

impl Handle {
    /// Makes a change, and replies with the job as it is after the commit.
    async fn change_job(&self, caller: Caller, key: JobKey, change: JobChange) -> Reply<pb::Job> {
        self.call(|reply| Command::ChangeJob { caller, key, change, reply })
            .await
            .map(Response::new)
    }

    /// Asks again after each change to the job.
    async fn wait_while(&self, key: JobKey, is_long: fn(&Backlog) -> bool) -> Result<(), Status> {
        loop {
            let mut backlog = self.ask(|reply| Question::Backlog(key, reply)).await?;
            if !is_long(&backlog) {
                return Ok(());
            }
            backlog.changes.changed().await.ok();
        }
    }
}

/// Reads the next page only when the last has been sent, so a slow reader costs no memory.
struct Watcher {
    handle: Handle,
    position: pb::WatchRequest,
    changes: Changes,
    more: bool,
    /// The job as last sent, without its clock and specification.
    last: pb::Job,
}

impl Watcher {
    async fn next(&mut self) -> Result<Option<pb::WatchResponse>, Status> {
        while !self.last.finished {
            if !self.more {
                timeout(WATCH_REFRESH, self.changes.changed()).await.ok();
            }
            self.changes.mark_unchanged();
            let position = self.position;
            let (page, position) =
                self.handle.ask(|reply| Question::NextPage(position, reply)).await?;
            self.position = position;
            let before = std::mem::take(&mut self.last);
            let response = self.accept(page).await?;
            if !response.tasks.is_empty() || self.last != before {
                return Ok(Some(response));
            }
        }
        Ok(None)
    }

    async fn accept(&mut self, page: WatchPage) -> Result<pb::WatchResponse, Status> {
        self.more = page.more;
        self.last = pb::Job {
            now_unix_micros: 0,
            spec: None,
            ..page.response.job.clone().unwrap_or_default()
        };
        if self.last.finished {
            let key = JobKey(self.position.job);
            self.handle.call(|reply| Command::NoteFollowed(key, reply)).await?;
        }
        Ok(page.response)
    }
}
