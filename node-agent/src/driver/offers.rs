//! The pipe in which offered stages wait. Each is one packet, so exactly one reader gets it: a
//! worker that takes it, or the agent that withdraws it.

use std::{
    os::fd::{AsRawFd, OwnedFd},
    time::Duration,
};

use prost::Message;
use rustix::pipe::{PIPE_BUF, PipeFlags, pipe_with};

use crate::{core::RunId, worker::wire};

/// A worker says at once what it has taken, so after this it was the dead one that took it.
const SILENCE: Duration = Duration::from_secs(1);

pub struct Offers {
    /// Its two ends. Without packet pipes no offer is ever taken.
    pipe: Option<(OwnedFd, OwnedFd)>,
    open: Vec<(RunId, Place)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// The pipe had no room for it, or for one before it.
    Agent,
    PipeOrWorker,
    /// A worker had read it when one died.
    InDoubt {
        until: Duration,
    },
}

impl Offers {
    pub fn new() -> Self {
        let pipe = pipe_with(PipeFlags::DIRECT | PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok();
        Self { pipe, open: Vec::new() }
    }

    /// By which a worker opens the pipe.
    pub fn path(&self) -> Option<String> {
        let (reader, _) = self.pipe.as_ref()?;
        // In a namespace with its parent's /proc, this is not the id that the process has.
        let own = std::fs::read_link("/proc/self").ok()?;
        Some(format!("/proc/{}/fd/{}", own.display(), reader.as_raw_fd()))
    }

    pub fn add(&mut self, offer: &wire::Offer) {
        let may_go = offer.encoded_len() <= PIPE_BUF
            && self.open.iter().all(|(_, place)| *place != Place::Agent);
        let write = |(_, writer): &(_, OwnedFd)| rustix::io::write(writer, &offer.encode_to_vec());
        let is_written = may_go && self.pipe.as_ref().is_some_and(|pipe| write(pipe).is_ok());
        let place = if is_written { Place::PipeOrWorker } else { Place::Agent };
        self.open.push((RunId(offer.stage.run), place));
    }

    /// Says whether it was open.
    pub fn close(&mut self, run: RunId) -> bool {
        self.open.extract_if(.., |(open, _)| *open == run).count() > 0
    }

    /// Gives those that no worker has read.
    pub fn withdraw(&mut self) -> Vec<RunId> {
        let mut returned = self.close_all(|place| place == Place::Agent);
        while let Some(offer) = self.pipe.as_ref().and_then(|(reader, _)| wire::read_offer(reader))
        {
            let run = RunId(offer.stage.run);
            returned.extend(self.close(run).then_some(run));
        }
        returned
    }

    /// A worker has died, perhaps with an offer in hand. It tells before it starts one.
    pub fn withdraw_after_death(&mut self, now: Duration) -> Vec<RunId> {
        let returned = self.withdraw();
        let read = self.open.iter_mut().filter(|(_, place)| *place == Place::PipeOrWorker);
        read.for_each(|(_, place)| *place = Place::InDoubt { until: now + SILENCE });
        returned
    }

    /// Gives those that a dead worker must have had.
    pub fn settle_doubts(&mut self, now: Duration) -> Vec<RunId> {
        self.close_all(|place| matches!(place, Place::InDoubt { until } if until <= now))
    }

    /// When to call [`Self::settle_doubts`].
    pub fn deadline(&self) -> Option<Duration> {
        let deadlines = self.open.iter().filter_map(|(_, place)| match place {
            Place::InDoubt { until } => Some(*until),
            _ => None,
        });
        deadlines.min()
    }

    fn close_all(&mut self, is_due: impl Fn(Place) -> bool) -> Vec<RunId> {
        self.open.extract_if(.., |(_, place)| is_due(*place)).map(|(run, _)| run).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_death_leaves_live_workers_the_whole_time_to_say_what_they_took() {
        let mut offers = Offers::new();
        for (run, died_at) in [(1, Duration::ZERO), (3, SILENCE / 2)] {
            for run in [run, run + 1] {
                let stage = wire::Stage { run, ..Default::default() };
                offers.add(&wire::Offer { stage, start_by_micros: 1 });
            }
            wire::read_offer(&offers.pipe.as_ref().unwrap().0).unwrap();
            assert_eq!(offers.withdraw_after_death(died_at), [RunId(run + 1)]);
        }
        assert_eq!(offers.settle_doubts(SILENCE), [RunId(1)]);
        assert_eq!(offers.deadline(), Some(SILENCE * 3 / 2));
        assert!(offers.close(RunId(3)));
        assert_eq!(offers.deadline(), None);
    }
}
