//! The coordinator with its store in PostgreSQL, which shares the two CPUs.

use std::time::Duration;

use super::{lines, scale::instant_task, submit};
use crate::{
    delay,
    harness::{Fleet, Sandbox, SharedStore},
    load::Load,
    report::{Report, Target::*},
    timing::{Figure, medians},
    usage,
};

const TASKS: usize = 200_000;

pub fn throughput(report: &mut Report, rounds: usize) {
    let [near, cpu, commits] = measure(SharedStore::start(), rounds);
    report.check("rate, submit's start to its exit", near, "tasks/s", AtLeast(30_000.0));
    report.note("coordinator's CPU for each task", cpu, "µs");
    report.note("tasks in each commit", commits, "tasks");

    let mut store = SharedStore::start();
    let proxy = delay::proxy(store.postgres.address(), Duration::from_millis(2));
    store.url = store.postgres.url_at(proxy);
    let [far, _, commits] = measure(store, rounds);
    report.check("rate, with 2 ms of round trip to it", far, "tasks/s", AtLeast(15_000.0));
    report.note("tasks in each commit", commits, "tasks");
}

/// Tasks a second, the coordinator's µs for each, and tasks in each commit.
fn measure(store: SharedStore, rounds: usize) -> [Figure; 3] {
    let mut fleet = Fleet::on(Some(store), Sandbox::new(), "");
    let (_load, coordinator) = (Load::start(&fleet, 8, 16), fleet.coordinator().pid());
    fleet.save("jobs.txt", lines(TASKS, instant_task));
    let spent = |fleet: &mut Fleet| {
        let commits = fleet.shared_store().postgres.sql("SELECT count FROM commits");
        (usage::cpu_seconds(coordinator), commits.parse::<f64>().unwrap())
    };
    medians(rounds, || {
        let (before, seconds, after) =
            (spent(&mut fleet), submit(&fleet, "jobs.txt"), spent(&mut fleet));
        let tasks = TASKS as f64;
        [tasks / seconds, 1e6 * (after.0 - before.0) / tasks, tasks / (after.1 - before.1)]
    })
}
