//! The coordinator's Prometheus endpoint.

use super::http_request;
use crate::harness::*;

fn metered_fleet() -> (Fleet, Port) {
    let port = Port::reserve();
    let fleet = Fleet::with_options(&format!("--metrics {}", port.address()));
    port.await_listener();
    (fleet, port)
}

fn scrape(port: &Port) -> String {
    let (status, page) = http_request(port.address(), "GET /metrics", "localhost");
    assert_eq!(status, 200);
    page
}

fn series(page: &str) -> Vec<&str> {
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    samples.map(|sample| sample.rsplit_once(' ').unwrap().0).collect()
}

#[test]
fn nodes_and_jobs_change_the_values_but_never_add_a_series() {
    let (mut fleet, port) = metered_fleet();
    let before = scrape(&port);
    fleet.add_agent("first", "--slots 2");
    fleet.add_agent("second", "--slots 3");
    fleet.prints("submit --name good -c 'exit {}' 0 0");
    fleet.exits(1, "submit --name bad -c 'exit {}' 0 1");

    let after = scrape(&port);
    assert_eq!(series(&before), series(&after));
    for sample in [
        r#"cluster_nodes{state="ready"} 2"#,
        "cluster_slots 5",
        r#"cluster_tasks_ended_total{state="succeeded"} 3"#,
        r#"cluster_tasks_ended_total{state="failed"} 1"#,
    ] {
        assert!(after.lines().any(|line| line == sample), "no `{sample}` in:\n{after}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (fleet, port) = metered_fleet();
    fleet.save("metrics", scrape(&port));
    ended(fleet.shell("promtool check metrics <metrics"), 0);
}
