//! The coordinator with very many tasks, agents and jobs.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use cluster_proto::{
    pb::{self, jobs_client::JobsClient, nodes_client::NodesClient},
    transport::Dialer,
};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tonic::transport::Channel;

use super::{lines, submit};
use crate::{
    harness::{Fleet, Signal},
    load::Load,
    report::{Report, Target::*},
    timing::{TIME_LIMIT, medians, percentile, time, time_of, wait_until},
    usage,
};

/// A simulated agent answers this at once.
pub fn instant_task(number: usize) -> String {
    format!("./process data/{number}.raw")
}

pub fn throughput(report: &mut Report, rounds: usize) {
    const TASKS: usize = 300_000;
    let fleet = Fleet::with_options("");
    let (_load, coordinator) = (Load::start(&fleet, 8, 16), fleet.coordinator().pid());
    fleet.save("jobs.txt", lines(TASKS, instant_task));
    let [rate, cpu] = medians(rounds, || {
        let before = usage::cpu_seconds(coordinator);
        let seconds = submit(&fleet, "jobs.txt");
        [TASKS as f64 / seconds, 1e6 * (usage::cpu_seconds(coordinator) - before) / TASKS as f64]
    });
    report.check("rate, submit's start to its exit", rate, "tasks/s", AtLeast(100_000.0));
    report.check("coordinator's CPU for each task", cpu, "µs", AtMost(10.0));
    report.check("coordinator's peak memory", usage::peak_mib(coordinator), "MiB", AtMost(64.0));
    web(report, &fleet, rounds);
}

/// Runs one more job, and times what its pages in `cluster web` ask for.
fn web(report: &Report, fleet: &Fleet, rounds: usize) {
    fleet.save("jobs.txt", lines(1_000_000, instant_task));
    submit(fleet, "jobs.txt");
    let job = format!("jobs/{}", fleet.job("last")["id"]);
    let web = fleet.begin("web");
    wait_until("web prints its address", || web.stdout().ends_with('\n'));
    let url = web.stdout();
    for (what, path) in [
        ("overview", "overview".to_owned()),
        ("timeline", format!("{job}/timeline")),
        ("one step of a search that finds nothing", format!("{job}?search=absent")),
    ] {
        let [millis] = medians(rounds, || [1e3 * time_of(|| fetch(url.trim(), &path))]);
        report.note(&format!("web, 1,000,000 tasks: {what}"), millis, "ms");
    }
}

fn fetch(site: &str, path: &str) {
    let (address, secret) = site.trim_start_matches("http://").split_once('/').unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("GET /{secret}api/{path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert_eq!(reply.split(' ').nth(1), Some("200"), "{reply}");
}

pub fn million(report: &mut Report, rounds: usize) {
    let [stored, started, memory] = medians(rounds, || store_lines(1_000_000).1);
    report.check("all lines stored", stored, "s", AtMost(2.5));
    report.check("first task started", started, "s", AtMost(0.5));
    report.check("coordinator's peak memory", memory, "MiB", AtMost(64.0));
}

pub fn ten_million(report: &mut Report, _rounds: usize) {
    let (_, [.., smaller]) = store_lines(1_000_000);
    let (mut fleet, [stored, started, memory]) = store_lines(10_000_000);
    report.note("all lines stored", stored, "s");
    report.note("first task started", started, "s");
    report.check("coordinator's peak memory", memory, "MiB", AtMost(64.0));
    report.check("that over its peak with a million", memory / smaller, "times", AtMost(1.1));
    report.check("status", time(&mut fleet.line("status last")), "s", AtMost(1.0));
    let restart = time_of(|| {
        fleet.restart_coordinator(Signal::KILL);
        time(&mut fleet.line("status last"));
    });
    report.check("kill -9, restart and status", restart, "s", AtMost(1.0));
    fleet.await_agents();
    report.check("cancel", time(&mut fleet.line("cancel last")), "s", AtMost(1.0));
}

/// The seconds until all lines are stored and until a real agent runs the first, and the
/// coordinator's peak memory.
fn store_lines(count: usize) -> (Fleet, [f64; 3]) {
    let fleet = Fleet::with_agents(&[2]);
    let rest = lines(count - 1, |number| format!("sleep 600.{number}"));
    fleet.save("jobs.txt", format!("touch started\n{rest}"));
    let (stored, started) = thread::scope(|scope| {
        let marker = fleet.path("started");
        let started =
            scope.spawn(move || time_of(|| wait_until("a task runs", || marker.exists())));
        (submit(&fleet, "--detach jobs.txt"), started.join().unwrap())
    });
    let memory = usage::peak_mib(fleet.coordinator().pid());
    (fleet, [stored, started, memory])
}

pub fn agents<const AGENTS: u64>(report: &mut Report, _rounds: usize) {
    const TASKS: usize = 1_000_000;
    /// Tasks a second. The load generator, on its one CPU, can still do this for 10,000 agents.
    const STEADY_RATE: f64 = 2_000.0;
    let mut fleet = Fleet::with_options("");
    let load = Load::start(&fleet, AGENTS, 1);

    fleet.save("jobs.txt", lines(TASKS, instant_task));
    submit(&fleet, "--detach jobs.txt");
    let (before, start) = (load.acknowledged(), Instant::now());
    let ((), response) = load.with_response_millis(|| thread::sleep(Duration::from_secs(2)));
    let rate = (load.acknowledged() - before) as f64 / start.elapsed().as_secs_f64();
    match AGENTS {
        1_000 => report.check("instant tasks: peak rate", rate, "tasks/s", AtLeast(40_000.0)),
        _ => report.note("instant tasks: peak rate", rate, "tasks/s"),
    }
    report.note("instant tasks: mean response to a report", response, "ms");
    let slowest = percentile(status_millis(&fleet, 20), 100);
    assert!(load.acknowledged() < TASKS as u64, "the load ran out");
    report.note("instant tasks: the slowest of 20 calls of status", slowest, "ms");
    time(&mut fleet.line("cancel last"));

    // Lengths differ, so that the agents do not all report at one moment.
    let mean_seconds = AGENTS as f64 / STEADY_RATE;
    let length = |number| format!("sleep {}", mean_seconds * (50 + number * 37 % 101) as f64 / 1e2);
    fleet.save("jobs.txt", lines(200 * STEADY_RATE as usize, length));
    submit(&fleet, "--detach jobs.txt");
    thread::sleep(Duration::from_secs_f64(1.0 + mean_seconds));
    let (before, start) = (load.acknowledged(), Instant::now());
    let (samples, response) = load.with_response_millis(|| status_millis(&fleet, 200));
    let rate = (load.acknowledged() - before) as f64 / start.elapsed().as_secs_f64();
    report.note("steady load: rate", rate, "tasks/s");
    report.note("steady load: mean response to a report", response, "ms");
    report.note("steady load: status, mean", samples.iter().sum::<f64>() / 200.0, "ms");
    let p99 = percentile(samples, 99);
    report.check("steady load: status, 99th percentile", p99, "ms", AtMost(100.0));
    let memory = usage::peak_mib(fleet.coordinator().pid());
    report.check("coordinator's peak memory", memory, "MiB", AtMost(1024.0));

    let (lost_before, welcomed) = (totals(&fleet).nodes_lost, load.welcomed());
    let seconds = time_of(|| {
        fleet.restart_coordinator(Signal::KILL);
        wait_until("every agent is back", || load.welcomed() >= welcomed + AGENTS);
    });
    report.check("kill -9 and restart, until every agent is back", seconds, "s", AtMost(15.0));
    let lost = lost_before + totals(&fleet).nodes_lost;
    report.check("declared lost", lost as f64, "agents", AtMost(0.0));
}

fn status_millis(fleet: &Fleet, calls: usize) -> Vec<f64> {
    let status = || {
        thread::sleep(Duration::from_millis(10));
        1e3 * time(&mut fleet.line("status"))
    };
    std::iter::repeat_with(status).take(calls).collect()
}

pub fn queued_jobs(report: &mut Report, rounds: usize) {
    const TASKS: usize = 200_000;
    const JOBS: usize = 10_000;
    let rate = |prepare: &dyn Fn(&Fleet)| {
        let fleet = Fleet::with_options("");
        prepare(&fleet);
        let load = Load::start(&fleet, 8, 16);
        let seconds = time_of(|| wait_until("all is done", || load.acknowledged() >= TASKS as u64));
        TASKS as f64 / seconds
    };
    let one_job = |fleet: &Fleet| {
        fleet.save("jobs.txt", lines(TASKS, instant_task));
        submit(fleet, "--detach --priority 1 jobs.txt");
    };
    let [alone, ahead, spread, ahead_ratio, spread_ratio] = medians(rounds, || {
        let alone = rate(&one_job);
        let ahead = rate(&|fleet| {
            one_job(fleet);
            queue_jobs(fleet, JOBS, &["sleep 600".to_owned()]);
        });
        let tasks: Vec<_> = (0..TASKS / JOBS).map(instant_task).collect();
        let spread = rate(&|fleet| queue_jobs(fleet, JOBS, &tasks));
        [alone, ahead, spread, ahead / alone, spread / alone]
    });
    report.note("one job alone", alone, "tasks/s");
    report.note("with 10,000 jobs waiting behind it", ahead, "tasks/s");
    report.note("its tasks spread over 10,000 equal jobs", spread, "tasks/s");
    report.check("with jobs behind it, over alone", ahead_ratio, "times", AtLeast(0.8));
    report.check("spread over jobs, over alone", spread_ratio, "times", AtLeast(0.85));
}

/// Through the API, since a command for each job would take minutes.
fn queue_jobs(fleet: &Fleet, count: usize, commands: &[String]) {
    let item =
        |command: &String| pb::Item { values: vec![command.clone().into()], ..Default::default() };
    let items = commands.iter().map(item).collect();
    let request = pb::SubmitRequest { spec: Some(Default::default()), items, ..Default::default() };
    call(fleet, async |channel| {
        let submit =
            async |_| drop(JobsClient::new(channel.clone()).submit(request.clone()).await.unwrap());
        stream::iter(0..count).for_each_concurrent(64, submit).await;
    });
}

fn totals(fleet: &Fleet) -> pb::Totals {
    let ask = async |channel| NodesClient::new(channel).get_cluster(pb::GetClusterRequest {}).await;
    call(fleet, ask).unwrap().into_inner().totals.unwrap()
}

fn call<T>(fleet: &Fleet, calls: impl AsyncFnOnce(Channel) -> T) -> T {
    let dialer = Dialer::tls(fleet.home().join("identity"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let calls = async { calls(dialer.connect().await.unwrap()).await };
    runtime.block_on(async { timeout(TIME_LIMIT, calls).await.expect("the calls ran out of time") })
}
