//! What a delegated cgroup costs each task, in a guest whose kernel is ours to set up.

use std::{env, fs};

use crate::{
    harness::guest::Guest,
    report::{Report, Target::*},
    timing::medians,
};

/// Few, since the guest is some twenty times slower than its host.
const TASKS: usize = 200;

pub fn spawn(report: &mut Report, rounds: usize) {
    if env::var_os("TEST_GUEST").is_none() {
        return report.skip("the guest of `. .ci/containers`");
    }
    let guest = Guest::new("../bench/scenarios/cgroup.sh", &[]);
    fs::write(guest.path("size"), format!("{rounds} {TASKS}\n")).unwrap();
    let output = guest.run();
    let rounds = output.lines().count();
    let mut times = output.split_whitespace().map(|micros| micros.parse::<f64>().unwrap() / 1e6);
    let [without, with, ratio, limited_ratio] = medians(rounds, || {
        let [without, with, limited_without, limited_with] =
            [(); 4].map(|()| TASKS as f64 / times.next().unwrap());
        [without, with, with / without, limited_with / limited_without]
    });
    report.note("rounds that there was time for", rounds as f64, "");
    report.note("without a cgroup", without, "tasks/s");
    report.note("with a delegated cgroup", with, "tasks/s");
    report.check("with over without", ratio, "times", AtLeast(0.95));
    report.check("the same, under --mem", limited_ratio, "times", AtLeast(0.95));
}
