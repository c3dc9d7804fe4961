//! Streams that keep their order, take their time, and may break.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Towards {
    Coordinator,
    Agent,
}

pub struct Stream {
    pub host: usize,
    /// When the last message in each direction arrives.
    arrivals: [Duration; 2],
    /// What is still on its way is lost.
    pub broken: bool,
}

impl Stream {
    pub fn new(host: usize) -> Self {
        Self { host, arrivals: [Duration::ZERO; 2], broken: false }
    }

    /// When a message arrives that could at the earliest, given that it overtakes none.
    pub fn arrival(&mut self, towards: Towards, earliest: Duration) -> Duration {
        let last = &mut self.arrivals[towards as usize];
        *last = earliest.max(*last);
        *last
    }
}
