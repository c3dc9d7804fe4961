//! Builds planners on threads of their own, so that a large workflow delays no heartbeat.

use std::{
    panic,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::engine::{BuiltPlanner, Errand};

#[derive(Default)]
pub struct Errands(Vec<(Instant, JoinHandle<BuiltPlanner>)>);

impl Errands {
    pub fn start(&mut self, errand: Errand) {
        self.0.push((Instant::now(), thread::spawn(|| errand.run())));
    }

    /// How long the driver may sleep before it looks for answers: a part of what they have taken.
    pub fn patience(&self) -> Duration {
        let part = |(began, _): &(Instant, _)| began.elapsed() / 16 + Duration::from_micros(500);
        self.0.iter().map(part).min().unwrap_or(Duration::MAX)
    }

    pub fn take_answers(&mut self) -> impl Iterator<Item = BuiltPlanner> {
        let ended = self.0.extract_if(.., |(_, thread)| thread.is_finished());
        ended.map(|(_, thread)| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    }
}
