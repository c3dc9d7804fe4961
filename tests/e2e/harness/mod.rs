//! What every end-to-end test stands on: a sandbox or a fleet, and a user who types into it.

pub mod bucket_server;
mod fleet;
pub mod guest;
pub mod kubernetes;
pub mod pair;
#[allow(dead_code, reason = "no one test uses all of it")]
pub mod postgres;
mod process;
mod sandbox;
mod user;
pub mod wire;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use self::{fleet::*, process::*, sandbox::*, user::*};

/// Only a broken test waits this long, however busy the machine.
const DEADLINE: Duration = Duration::from_secs(60);

/// Waits for a condition, and fails the test if it never comes.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    eventually_within(DEADLINE, what, condition);
}

#[track_caller]
pub fn eventually_within(deadline: Duration, what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true_within(deadline, condition), "timed out waiting until {what}");
}

fn comes_true(condition: impl FnMut() -> bool) -> bool {
    comes_true_within(DEADLINE, condition)
}

fn comes_true_within(deadline: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > deadline {
            return false;
        }
        // Many conditions run a command, so a long wait asks less often.
        let pause = start.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
    true
}
