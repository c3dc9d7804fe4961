//! Both real cores and the real store on a simulated clock, network and set of hosts.
//!
//! One seed replays one whole history. `SIMULATION_SEEDS=A..B` picks the seeds, and
//! `SIMULATION_TRACE=1` prints every step.

mod coordinator;
mod disk;
mod faults;
#[path = "../e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
mod harness;
mod heads;
mod history;
mod host;
mod liveness;
mod network;
mod offers;
mod peers;
mod plan;
mod results;
mod scheduling;
mod steering;
mod stores;
mod submitter;
mod workers;
mod workflows;
mod world;

use std::{env, ops::Range, panic, time::Duration};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs a scenario once for each seed, and names the first that fails.
fn for_each_seed(default: Range<u64>, scenario: fn(u64)) {
    let seeds = env::var("SIMULATION_SEEDS").map_or(default, |text| {
        let (first, end) = text.split_once("..").expect("SIMULATION_SEEDS is A..B");
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in seeds {
        if panic::catch_unwind(|| scenario(seed)).is_err() {
            panic!("seed {seed} failed; replay it with SIMULATION_SEEDS={seed}..{}", seed + 1);
        }
    }
}
