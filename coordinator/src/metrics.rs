//! Serves the cluster's totals to Prometheus.
//!
//! No label names a job, node or user, so the number of series is fixed, and the endpoint, which
//! has no authentication, gives away only counts.

use std::fmt::Display;

use axum::{Router, extract::State, routing::get};
use cluster_proto::{VERSION, pb};
use http::{HeaderName, StatusCode, header::CONTENT_TYPE};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use crate::{Handle, lease::Term};

/// The classic text format: `promtool check metrics` rejects counters written as OpenMetrics.
const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone)]
struct Sources {
    handle: watch::Receiver<Option<Handle>>,
    leadership: Option<watch::Receiver<pb::Leadership>>,
}

impl Sources {
    fn leader(&self) -> Option<Handle> {
        self.handle.borrow().clone().filter(|handle| handle.term().is_none_or(Term::holds))
    }
}

/// Answers `GET /metrics` and `GET /leader` until `stop`. A standby has no `handle`, and a
/// coordinator with a store of its own no `leadership`.
pub async fn serve(
    handle: watch::Receiver<Option<Handle>>,
    leadership: Option<watch::Receiver<pb::Leadership>>,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/leader", get(probe))
        .with_state(Sources { handle, leadership });
    // Not a graceful shutdown, which an idle scraper's connection could hold up.
    let served = stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await;
    Ok(served.transpose().map(drop)?)
}

/// For a load balancer.
async fn probe(State(sources): State<Sources>) -> (StatusCode, &'static str) {
    match sources.leader() {
        Some(_) => (StatusCode::OK, "leader\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "standby\n"),
    }
}

/// Only the leader describes the cluster, so that a sum over coordinators counts nothing twice.
async fn scrape(
    State(sources): State<Sources>,
) -> Result<([(HeaderName, &'static str); 1], String), StatusCode> {
    let answer = match sources.leader() {
        Some(handle) => Some(handle.cluster().await),
        None => None,
    };
    // It may have ceased to lead meanwhile.
    let answer = answer.filter(|_| sources.leader().is_some());
    let cluster = answer.transpose().map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let mut page = Page::default();
    page.family("build_info", "The coordinator's version.", "version", [(VERSION, 1)]);
    page.single("leader", "1 if this coordinator leads, else 0.", u8::from(cluster.is_some()));
    if let Some(leadership) = &sources.leadership {
        describe_leadership(&leadership.borrow(), &mut page);
    }
    if let Some(cluster) = cluster {
        describe_cluster(&cluster, &mut page);
    }
    Ok(([(CONTENT_TYPE, FORMAT)], page.0))
}

fn describe_leadership(leadership: &pb::Leadership, page: &mut Page) {
    let others = leadership.coordinators.iter().filter(|it| it.address != leadership.leader);
    let count = |is_away| others.clone().filter(|other| other.is_away == is_away).count();
    page.single("epoch", "Grows each time that a coordinator begins to lead.", leadership.epoch);
    page.family(
        "standbys",
        "Coordinators other than the leader, by state.",
        "state",
        [("ready", count(false)), ("away", count(true))],
    );
}

fn describe_cluster(cluster: &pb::Cluster, page: &mut Page) {
    let totals = cluster.totals.unwrap_or_default();
    page.family(
        "nodes",
        "Nodes, by state.",
        "state",
        [
            ("ready", cluster.ready_nodes),
            ("draining", cluster.draining_nodes),
            ("quarantined", cluster.quarantined_nodes),
            ("lost", cluster.lost_nodes),
        ],
    );
    page.single("slots", "Slots of ready nodes.", cluster.slots);
    page.single("idle_slots", "Idle slots of ready nodes.", cluster.idle_slots);
    page.single("unfinished_jobs", "Jobs that have not finished.", cluster.unfinished_jobs);
    page.family(
        "tasks",
        "Tasks of unfinished jobs, by state.",
        "state",
        [("pending", cluster.pending_tasks), ("running", cluster.running_tasks)],
    );
    page.family(
        "tasks_ended_total",
        "Tasks that ended, by state.",
        "state",
        [("succeeded", totals.succeeded), ("failed", totals.failed), ("lost", totals.lost)],
    );
    page.single("attempts_granted_total", "Attempts granted to nodes.", totals.granted);
    page.single("attempts_repeated_total", "Attempts that were queued again.", totals.repeated);
    page.single("nodes_lost_total", "Times that a node was declared lost.", totals.nodes_lost);
    page.family(
        "transferred_bytes_total",
        "Task data that crossed to nodes (in) and from them (out).",
        "direction",
        [("in", totals.bytes_in), ("out", totals.bytes_out)],
    );
    page.family(
        "spool_bytes",
        "Inputs and outputs that the coordinator holds.",
        "direction",
        [("in", cluster.spooled_input_bytes), ("out", cluster.spooled_output_bytes)],
    );
    page.single("spool_limit_bytes", "The budget of each direction.", cluster.spool_limit_bytes);
    page.single("disk_free_bytes", "Free space under the store.", cluster.disk_free_bytes);
    page.single("commits_total", "Commits to the store.", totals.commits);
    page.single("commit_seconds_total", "Time in commits.", totals.commit_micros as f64 / 1e6);
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, help);
        self.0 += &format!("cluster_{name} {value}\n");
    }

    fn family<'a, T: Display>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (&'a str, T)>,
    ) {
        self.describe(name, help);
        for (key, value) in series {
            self.0 += &format!("cluster_{name}{{{label}=\"{key}\"}} {value}\n");
        }
    }

    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP cluster_{name} {help}\n# TYPE cluster_{name} {kind}\n");
    }
}
