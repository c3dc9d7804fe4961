//! Times whole commands, and compares contenders in turn.

use std::{
    array,
    process::Command,
    time::{Duration, Instant},
};

/// The seconds from a command's start to its exit. It must succeed.
pub fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let seconds = start.elapsed().as_secs_f64();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {stderr}");
    seconds
}

/// The seconds that `work` takes.
pub fn time_of(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// A median, and the range of the samples that it is the median of.
#[derive(Clone, Copy)]
pub struct Figure {
    pub median: f64,
    pub range: Option<(f64, f64)>,
}

impl From<f64> for Figure {
    fn from(only: f64) -> Self {
        Self { median: only, range: None }
    }
}

/// Each figure over the rounds. A round runs every contender once, and a ratio is taken within
/// it, so that a machine whose speed drifts treats them alike.
pub fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [Figure; N] {
    let rounds: Vec<_> = (0..rounds).map(|_| round()).collect();
    array::from_fn(|figure| {
        let samples = || rounds.iter().map(|round| round[figure]);
        let range = samples().reduce(f64::min).zip(samples().reduce(f64::max));
        Figure { median: percentile(samples().collect(), 50), range }
    })
}

/// Runs the contenders in a random order, so that none always follows the same one.
pub fn in_any_order<const N: usize>(contenders: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let (mut order, mut figures): ([usize; N], _) = (array::from_fn(|index| index), [0.0; N]);
    fastrand::shuffle(&mut order);
    order.into_iter().for_each(|index| figures[index] = contenders[index]());
    figures
}

/// By nearest rank.
pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// Looks every few milliseconds, so that the wait can be timed.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
