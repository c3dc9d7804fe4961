//! What every end-to-end test stands on: a sandbox or a fleet, and a user who types into it.

pub mod bucket_server;
mod fleet;
pub mod kubernetes;
mod process;
mod sandbox;
mod user;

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
    assert!(comes_true(condition), "timed out waiting until {what}");
}

fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > DEADLINE {
            return false;
        }
        // Many conditions run a command, so a long wait asks less often.
        let pause = start.elapsed() / 10;
        thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
    true
}
