//! Serves the cluster's totals to Prometheus.
//!
//! No label names a job, node or user, so the number of series is fixed, and the endpoint, which
//! has no authentication, gives away only counts.

use std::fmt::Display;

use axum::{Router, extract::State, routing::get};
use cluster_proto::pb;
use http::{HeaderName, StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::Handle;

/// The classic text format: `promtool check metrics` rejects counters written as OpenMetrics.
const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Answers `GET /metrics` until `stop`.
pub async fn serve(
    handle: Handle,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let routes = Router::new().route("/metrics", get(scrape)).with_state(handle);
    // Not a graceful shutdown, which an idle scraper's connection could hold up.
    let served = stop.run_until_cancelled(axum::serve(listener, routes).into_future()).await;
    Ok(served.transpose().map(drop)?)
}

async fn scrape(
    State(handle): State<Handle>,
) -> Result<([(HeaderName, &'static str); 1], String), StatusCode> {
    let cluster = handle.cluster().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(([(CONTENT_TYPE, FORMAT)], exposition(&cluster)))
}

fn exposition(cluster: &pb::Cluster) -> String {
    let totals = cluster.totals.unwrap_or_default();
    let mut page = Page::default();
    page.family("build_info", "The coordinator's version.", "version", [(&*cluster.version, 1)]);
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
    page.0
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
