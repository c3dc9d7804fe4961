//! The coordinator's Prometheus endpoint.

use super::http_request;
use crate::harness::{pair::Pair, *};

fn metered_fleet() -> (Fleet, Port) {
    let port = Port::reserve();
    let fleet = Fleet::with_options(&format!("--metrics {}", port.address()));
    port.await_listener();
    eventually("it leads", || scrape(&port).contains("\ncluster_leader 1"));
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
        "cluster_leader 1",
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

#[test]
#[ignore = "needs PostgreSQL, MinIO and promtool"]
fn only_the_leader_describes_the_cluster_and_passes_the_probe() {
    let (mut pair, ports) = (Pair::prepare(false), [Port::reserve(), Port::reserve()]);
    for (index, port) in ports.iter().enumerate() {
        pair.options = format!("--metrics {}", port.address());
        pair.start_head(index);
        port.await_listener();
        pair.await_leader();
    }
    let shows = |index: usize, sample: &str| {
        eventually(sample, || scrape(&ports[index]).lines().any(|line| line == sample));
    };
    let probe = |index: usize| http_request(ports[index].address(), "GET /leader", "localhost").0;
    for (index, sample) in [(0, "cluster_leader 1"), (1, "cluster_leader 0")] {
        shows(index, sample);
        shows(index, r#"cluster_standbys{state="ready"} 1"#);
        pair.save("metrics", scrape(&ports[index]));
        ended(pair.shell("promtool check metrics <metrics"), 0);
    }
    assert_eq!([probe(0), probe(1)], [200, 503]);
    assert!(!scrape(&ports[1]).contains("cluster_slots"));

    pair.heads[0].stop(Signal::KILL);
    shows(1, "cluster_slots 0");
    shows(1, r#"cluster_standbys{state="away"} 1"#);
    assert_eq!(probe(1), 200);
}
