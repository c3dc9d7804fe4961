//! What users do with jobs.

use std::time::Duration;

use cluster_proto::{
    identity::Caller,
    ids::JobKey,
    pb::{self, NodeState, jobs_server::Jobs},
};
use futures_util::{StreamExt, stream};
use tokio::{
    sync::{broadcast::error::RecvError, watch},
    time::{Instant, timeout, timeout_at},
};
use tonic::{Request, Response, Status};

use super::{Farewell, Reply, Stream, split};
use crate::{
    driver::Handle,
    engine::{self, Engine},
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
    type WatchStream = Stream<pb::WatchResponse>;
    type TailStream = Stream<pb::LiveOutput>;

    async fn submit(&self, request: Request<pb::SubmitRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.require_disk(0)?;
        let key = match request.key {
            0 => JobKey::random().map_err(|error| Status::internal(error.to_string()))?,
            key => JobKey(key),
        };
        let submitted = self.change_then(
            move |driver| driver.engine.submit(&caller, key, request),
            move |driver, is_new| Ok((driver.engine.describe_job(key)?, is_new)),
        );
        let (job, is_new) = submitted.await?;
        if is_new {
            tracing::info!("job {} submitted by {}", job.id, job.owner);
        }
        Ok(Response::new(job))
    }

    async fn add_items(&self, request: Request<pb::AddItemsRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.require_disk(0)?;
        let (key, hold_back) = (JobKey(request.job), request.hold_back && request.open);
        let job = self.change_job(key, move |engine| engine.add_items(&caller, request)).await?;
        if hold_back && job.get_ref().tasks.is_some_and(|tasks| tasks.pending > ITEMS_AHEAD) {
            let pending = |job: pb::Job| job.tasks.unwrap_or_default().pending;
            self.wait_until(key, move |engine| {
                Ok(pending(engine.describe_progress(key)?) <= ITEMS_AHEAD)
            })
            .await?;
        }
        Ok(job)
    }

    async fn provide(&self, request: Request<pb::ProvideRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.require_disk(0)?;
        let (key, hold_back) = (JobKey(request.job), request.hold_back);
        let job = self.change_job(key, move |engine| engine.provide(&caller, request)).await?;
        if hold_back && job.get_ref().tasks.is_some_and(|tasks| tasks.pending > INPUTS_AHEAD) {
            self.wait_until(key, move |engine| Ok(engine.core.queued_tasks(key) <= INPUTS_AHEAD))
                .await?;
        }
        Ok(job)
    }

    async fn attend(&self, request: Request<pb::AttendRequest>) -> Reply<Self::AttendStream> {
        let (caller, request) = split(request)?;
        let handle = self.clone();
        // Made on the driver's side, so that it also runs if this call is dropped meanwhile.
        let attending = self.change(move |driver| {
            let attendance = driver.engine.attend(&caller, request)?;
            let farewell = Farewell::new(handle, move |driver| driver.engine.leave(attendance));
            // Retention spares a job that is watched.
            Ok((farewell, driver.watch(JobKey(request.job))))
        });
        Ok(open_stream(pb::AttendResponse {}, attending.await?))
    }

    async fn watch(&self, request: Request<pb::WatchRequest>) -> Reply<Self::WatchStream> {
        let mut position = request.into_inner();
        let key = JobKey(position.job);
        let opened = self.ask(move |driver| {
            let mut page = driver.engine.watch(&mut position)?;
            page.response.job.get_or_insert_default().spec = driver.engine.describe_job(key)?.spec;
            Ok((page, position, driver.watch(key)))
        });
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
        let (key, handle) = (JobKey(job), self.clone());
        let following = self.change(move |driver| {
            driver.engine.describe_progress(key)?;
            driver.engine.core.on_follower_arrived(key, task);
            let farewell =
                Farewell::new(handle, move |driver| driver.engine.core.on_follower_left(key, task));
            Ok((driver.tail(key), farewell))
        });
        let pieces = stream::unfold(following.await?, move |(mut pieces, farewell)| async move {
            loop {
                match pieces.recv().await {
                    Ok(piece)
                        if task == 0
                            || piece.attempt.is_some_and(|attempt| attempt.task == task) =>
                    {
                        return Some((Ok(piece), (pieces, farewell)));
                    }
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
        let (caller, request) = split(request)?;
        let (key, handle) = (JobKey(request.job), self.clone());
        let collecting = self.change(move |driver| {
            let call = driver.engine.be_collector(&caller, request)?;
            let farewell = Farewell::new(handle, move |driver| driver.engine.stop_collecting(call));
            Ok((farewell, driver.watch(key)))
        });
        Ok(open_stream(pb::BeCollectorResponse {}, collecting.await?))
    }

    async fn collect(&self, request: Request<pb::CollectRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        self.change_job(JobKey(request.job), move |engine| engine.collect(&caller, request)).await
    }

    async fn get_job(&self, request: Request<pb::GetJobRequest>) -> Reply<pb::Job> {
        let (caller, request) = split(request)?;
        let found = self.ask(move |driver| {
            let key = driver.engine.find_job(&caller, request)?;
            driver.engine.describe_job(key)
        });
        found.await.map(Response::new)
    }

    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Reply<pb::ListJobsResponse> {
        let request = request.into_inner();
        self.ask(move |driver| driver.engine.list_jobs(request)).await.map(Response::new)
    }

    async fn list_tasks(
        &self,
        request: Request<pb::ListTasksRequest>,
    ) -> Reply<pb::ListTasksResponse> {
        let request = request.into_inner();
        self.ask(move |driver| driver.engine.list_tasks(request)).await.map(Response::new)
    }

    async fn cancel(&self, request: Request<pb::CancelRequest>) -> Reply<pb::CancelResponse> {
        let (caller, pb::CancelRequest { job, tasks }) = split(request)?;
        self.cancel_and_confirm(caller, JobKey(job), tasks).await.map(Response::new)
    }

    async fn set_paused(&self, request: Request<pb::SetPausedRequest>) -> Reply<pb::Job> {
        let (caller, pb::SetPausedRequest { job, paused }) = split(request)?;
        self.change_job(JobKey(job), move |engine| engine.set_paused(&caller, JobKey(job), paused))
            .await
    }

    async fn retry(&self, request: Request<pb::RetryRequest>) -> Reply<pb::Job> {
        let (caller, pb::RetryRequest { job, round }) = split(request)?;
        self.change_job(JobKey(job), move |engine| engine.retry(&caller, JobKey(job), round)).await
    }

    async fn remove(&self, request: Request<pb::RemoveRequest>) -> Reply<pb::RemoveResponse> {
        let (caller, pb::RemoveRequest { job }) = split(request)?;
        self.change(move |driver| driver.engine.remove(&caller, JobKey(job))).await?;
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
    async fn change_job(
        &self,
        key: JobKey,
        change: impl FnOnce(&mut Engine) -> engine::Result<()> + Send + 'static,
    ) -> Reply<pb::Job> {
        let changed = self.change_then(
            |driver| change(&mut driver.engine),
            move |driver, ()| driver.engine.describe_job(key),
        );
        changed.await.map(Response::new)
    }

    /// Asks again after each change to the job, until the answer is yes.
    async fn wait_until(
        &self,
        key: JobKey,
        holds: impl Fn(&mut Engine) -> engine::Result<bool> + Clone + Send + 'static,
    ) -> Result<(), Status> {
        loop {
            let holds = holds.clone();
            let looked = self
                .ask(move |driver| Ok((!holds(&mut driver.engine)?).then(|| driver.watch(key))));
            let Some(mut changes) = looked.await? else { return Ok(()) };
            changes.changed().await.ok();
        }
    }

    async fn cancel_and_confirm(
        &self,
        caller: Caller,
        key: JobKey,
        tasks: Vec<u64>,
    ) -> Result<pb::CancelResponse, Status> {
        let deadline = Instant::now() + CANCEL_WAIT;
        let tasks: std::sync::Arc<[u64]> = tasks.into();
        let holders = move |engine: &Engine, tasks: &[u64]| engine.core.holders(key, tasks);
        let named = tasks.clone();
        let cancelled = self.change(move |driver| {
            driver.engine.cancel(&caller, key, &named)?;
            Ok(holders(&driver.engine, &named))
        });
        let mut nodes = cancelled.await?;
        let named = tasks.clone();
        let confirmed = self.wait_until(key, move |engine| Ok(holders(engine, &named).is_empty()));
        timeout_at(deadline, confirmed).await.unwrap_or(Ok(()))?;
        self.ask(move |driver| {
            let engine = &mut driver.engine;
            let still_holding: std::collections::HashSet<String> =
                holders(engine, &tasks).into_iter().collect();
            // A node that was lost meanwhile holds nothing any more, but has confirmed nothing either.
            let is_lost = |name: &str| {
                engine.core.describe_node(name).is_some_and(|node| node.state() == NodeState::Lost)
            };
            nodes.retain(|name| still_holding.contains(name) || is_lost(name));
            Ok(pb::CancelResponse {
                job: Some(engine.describe_job(key)?),
                unconfirmed_nodes: nodes,
            })
        })
        .await
    }
}

/// Reads the next page only when the last has been sent, so a slow reader costs no memory.
struct Watcher {
    handle: Handle,
    position: pb::WatchRequest,
    changes: watch::Receiver<()>,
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
            let mut position = self.position;
            let read =
                self.handle.ask(move |driver| Ok((driver.engine.watch(&mut position)?, position)));
            let (page, position) = read.await?;
            self.position = position;
            let before = std::mem::take(&mut self.last);
            let response = self.accept(page).await?;
            if !response.tasks.is_empty() || self.last != before {
                return Ok(Some(response));
            }
        }
        Ok(None)
    }

    async fn accept(&mut self, page: engine::WatchPage) -> Result<pb::WatchResponse, Status> {
        self.more = page.more;
        self.last = pb::Job {
            now_unix_micros: 0,
            spec: None,
            ..page.response.job.clone().unwrap_or_default()
        };
        if self.last.finished {
            let key = JobKey(self.position.job);
            self.handle.change(move |driver| Ok(driver.engine.note_followed(key)?)).await?;
        }
        Ok(page.response)
    }
}
