//! The pipe in which offered stages wait. Each is one packet, so exactly one reader gets it: a
//! worker that takes it, or the agent that withdraws it.

use std::{
    os::fd::{AsRawFd, OwnedFd},
    task::Context,
    time::Duration,
};

use prost::Message;
use rustix::pipe::{PIPE_BUF, PipeFlags, pipe_with};

use super::{Alarm, now};
use crate::{core::RunId, worker::wire};

/// A worker says at once what it has taken, so after this it was the dead one that took it.
const SILENCE: Duration = Duration::from_secs(1);

pub struct Offers {
    /// Its two ends. Without packet pipes no offer is ever taken.
    pipe: Option<(OwnedFd, OwnedFd)>,
    open: Vec<(RunId, Place)>,
    alarm: Alarm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// The pipe had no room for it, or for one before it.
    Agent,
    PipeOrWorker,
    /// A worker had read it when one died.
    InDoubt,
}

impl Offers {
    pub fn new() -> Self {
        let pipe = pipe_with(PipeFlags::DIRECT | PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok();
        Self { pipe, open: Vec::new(), alarm: Alarm::new() }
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
        let mut returned = self.close_all(Place::Agent);
        while let Some(offer) = self.pipe.as_ref().and_then(|(reader, _)| wire::read_offer(reader))
        {
            let run = RunId(offer.stage.run);
            returned.extend(self.close(run).then_some(run));
        }
        returned
    }

    /// A worker has died, perhaps with an offer in hand. It tells before it starts one.
    pub fn withdraw_after_death(&mut self) -> Vec<RunId> {
        let (returned, now) = (self.withdraw(), now());
        self.open.iter_mut().for_each(|(_, place)| *place = Place::InDoubt);
        self.alarm.set(Some(now + SILENCE), now);
        returned
    }

    /// Gives those that a dead worker must have had.
    pub fn poll(&mut self, context: &mut Context) -> Vec<RunId> {
        if self.alarm.poll(context) { self.close_all(Place::InDoubt) } else { Vec::new() }
    }

    fn close_all(&mut self, place: Place) -> Vec<RunId> {
        self.open.extract_if(.., |(_, its)| *its == place).map(|(run, _)| run).collect()
    }
}
