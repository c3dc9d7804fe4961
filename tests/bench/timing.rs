//! Times whole commands, and compares contenders in turn.

use std::{
    array, fs,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, pidfd_open},
};
use tempfile::NamedTempFile;

use crate::harness::text;

/// Only a command, a call or a wait that hangs takes this long.
pub const TIME_LIMIT: Duration = Duration::from_secs(300);

/// The seconds from a command's start to its exit. It must succeed. What it prints is dropped.
pub fn time(command: &mut Command) -> f64 {
    time_into(command, Stdio::null())
}

pub fn time_into(command: &mut Command, stdout: impl Into<Stdio>) -> f64 {
    let stderr = NamedTempFile::new().unwrap();
    command.stdout(stdout).stderr(stderr.reopen().unwrap());
    let start = Instant::now();
    let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let status = wait_or_kill(child);
    let seconds = start.elapsed().as_secs_f64();
    let stderr = text(&fs::read(stderr).unwrap());
    let status = status.unwrap_or_else(|| panic!("{command:?} ran out of time: {stderr}"));
    assert!(status.success(), "{command:?} failed: {stderr}");
    seconds
}

/// Returns the moment that it exits, or `None` if it had to be killed at the time limit.
pub fn wait_or_kill(mut child: Child) -> Option<ExitStatus> {
    let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap();
    let limit = Timespec::try_from(TIME_LIMIT).unwrap();
    let ready = retry_on_intr(|| poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&limit)));
    let has_exited = ready.unwrap() > 0;
    if !has_exited {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    has_exited.then_some(status)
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
    let deadline = Instant::now() + TIME_LIMIT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
