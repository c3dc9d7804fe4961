//! What the page fetches. Every request only reads, and does a bounded amount of work.
//!
//! The page and these replies ship in one binary, so they may change together in any release.
//! `assets/api.d.ts` gives their types to the page.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use cluster_client::Client;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::timeout};

use super::timeline::Timeline;
use crate::{
    error::{Error, Exit, Result},
    monitor::{
        output::LiveOutputs,
        overview::OverviewFetcher,
        pages::{FILTERS, JobPage, TaskPage},
        queries::{self, TaskFilter},
        report::{JobContext, Report, Tally},
    },
};

/// Calls wait out an outage, but the page should hear of it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(8);
const TASKS_PER_PAGE: usize = 50;
/// A large job's report is built up over several requests, this many tasks at a time.
const TALLY_STEP: u64 = 50_000;
const KEPT_TALLIES: usize = 8;

struct Shared {
    client: Client,
    overviews: Mutex<OverviewFetcher>,
    live_outputs: LiveOutputs,
    /// By job key and round, the most recently used last.
    tallies: Mutex<VecDeque<((u64, u32), Tally)>>,
}

#[derive(Deserialize)]
struct PathIds {
    job: u64,
    #[serde(default)]
    task: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    state: String,
    search: String,
    after: u64,
    /// Only jobs with a lower id; 0 for the first page.
    before: u64,
    /// A job's name, or `last`.
    selector: String,
    /// The last task of a timeline, by its place in the order of ending.
    through: Option<u64>,
}

#[derive(Serialize)]
struct PartialReport {
    /// The share of the job's tasks read so far. `report` comes once all have been.
    read: f64,
    report: Option<Report>,
}

pub fn routes(client: Client) -> Router {
    let shared = Shared {
        client,
        overviews: Mutex::default(),
        live_outputs: LiveOutputs::default(),
        tallies: Mutex::default(),
    };
    Router::new()
        .route("/overview", get(overview))
        .route("/job-id", get(job_id))
        .route("/jobs/{job}", get(job))
        .route("/jobs/{job}/report", get(report))
        .route("/jobs/{job}/timeline", get(timeline))
        .route("/jobs/{job}/tasks/{task}", get(task))
        .with_state(Arc::new(shared))
}

async fn overview(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
) -> Response {
    let before = Some(parameters.before).filter(|id| *id > 0);
    reply(async { shared.overviews.lock().await.refresh(&shared.client, before).await }).await
}

async fn job_id(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
) -> Response {
    reply(async {
        shared.client.reach().await?;
        Ok(shared.client.find_job(&parameters.selector).await?.id)
    })
    .await
}

async fn job(
    State(shared): State<Arc<Shared>>,
    Path(ids): Path<PathIds>,
    Query(parameters): Query<Parameters>,
) -> Response {
    let chosen = FILTERS.into_iter().find(|(name, _)| *name == parameters.state);
    let states = chosen.map(|(_, states)| states.to_vec()).unwrap_or_default();
    let filter = TaskFilter { states, search: parameters.search, after_task: parameters.after };
    reply(JobPage::fetch(&shared.client, ids.job, &filter, TASKS_PER_PAGE)).await
}

async fn task(State(shared): State<Arc<Shared>>, Path(ids): Path<PathIds>) -> Response {
    reply(TaskPage::fetch(&shared.client, &shared.live_outputs, ids.job, ids.task)).await
}

async fn timeline(
    State(shared): State<Arc<Shared>>,
    Path(ids): Path<PathIds>,
    Query(parameters): Query<Parameters>,
) -> Response {
    reply(Timeline::fetch(&shared.client, ids.job, parameters.through)).await
}

async fn report(State(shared): State<Arc<Shared>>, Path(ids): Path<PathIds>) -> Response {
    reply(advance_report(&shared, ids.job)).await
}

async fn advance_report(shared: &Shared, id: u64) -> Result<PartialReport> {
    let client = &shared.client;
    let mut tallies = shared.tallies.lock().await;
    let job = queries::job(client, id).await?;
    let name = (job.key, job.round);
    let kept = tallies.iter().position(|(kept, _)| *kept == name);
    let entry = kept.and_then(|index| tallies.remove(index)).unwrap_or((name, Tally::new(&job)));
    if tallies.len() >= KEPT_TALLIES {
        tallies.pop_front();
    }
    let (_, tally) = tallies.push_back_mut(entry);

    let last = job.sequence.min(tally.sequence + TALLY_STEP);
    queries::visit_ended(client, &job, tally.sequence + 1..=last, |tasks| {
        tasks.iter().for_each(|task| tally.add(task));
        Ok(())
    })
    .await?;
    tally.sequence = tally.sequence.max(last);
    if last < job.sequence {
        return Ok(PartialReport { read: last as f64 / job.sequence as f64, report: None });
    }
    let context = JobContext::fetch(client, job, None).await?;
    let report = Report::fetch(client, tally.clone(), &context).await?;
    Ok(PartialReport { read: 1.0, report: Some(report) })
}

async fn reply(work: impl Future<Output = Result<impl Serialize>>) -> Response {
    let silent = |_| Err(Error::cluster("the coordinator does not answer"));
    match timeout(REPLY_TIMEOUT, work).await.unwrap_or_else(silent) {
        Ok(value) => Json(value).into_response(),
        Err(error) if error.exit == Exit::Usage => {
            (StatusCode::NOT_FOUND, error.message).into_response()
        }
        Err(error) => (StatusCode::BAD_GATEWAY, error.message).into_response(),
    }
}
