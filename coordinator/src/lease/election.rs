//! Decides when to renew the lease and when to take it. It is handed the time and the replies.
//!
//! No two clocks are compared. A leader counts its lease from before it asks for a renewal, and a
//! standby counts its patience from after it has seen that renewal. So the lease ends first, unless
//! one clock is a tenth faster than the other. Requests may be lost, or arrive at any later time.

use std::{num::NonZeroU64, time::Duration};

use super::Epoch;

pub const LEASE_TIME: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_millis(2_200);
const BETWEEN_RENEWALS: Duration = Duration::from_millis(250);
/// The longest that a lease which was handed over lies unclaimed.
const BETWEEN_READS: Duration = Duration::from_millis(100);
/// A holder that has just died may have left a renewal or two on their way.
const BEATS_OF_THE_LIVING: u32 = 3;

/// Random for each run of a coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(pub NonZeroU64);

/// The one row that all coordinators watch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub epoch: Epoch,
    /// Counts renewals.
    pub beat: u64,
    pub holder: Option<Holder>,
    /// Where members reach the holder.
    pub address: String,
}

/// Each is answered with the row that it leaves, or with nothing if its condition fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseRequest {
    Read,
    /// Begins a higher epoch, if the row still has these.
    Take {
        epoch: Epoch,
        beat: u64,
    },
    /// Adds a beat, if the sender holds this epoch.
    Renew(Epoch),
    /// Leaves it with no holder, if the sender is that.
    Release,
}

#[derive(Debug)]
pub struct Election {
    own: Holder,
    role: Role,
    /// The last request, and when it was made.
    asked: (LeaseRequest, Duration),
}

#[derive(Debug)]
enum Role {
    Standby(Option<Sighting>),
    Leader { epoch: Epoch, until: Duration },
}

#[derive(Debug)]
struct Sighting {
    lease: Lease,
    unchanged_since: Duration,
    /// Seen in its epoch.
    beats: u32,
}

impl Election {
    pub fn new(own: Holder) -> Self {
        Self { own, role: Role::Standby(None), asked: (LeaseRequest::Read, Duration::ZERO) }
    }

    /// The epoch in which it leads, and until when.
    pub fn term(&self, now: Duration) -> Option<(Epoch, Duration)> {
        match self.role {
            Role::Leader { epoch, until } if now < until => Some((epoch, until)),
            _ => None,
        }
    }

    /// The address of another coordinator that has been seen to renew the lease.
    pub fn living_leader(&self) -> Option<&str> {
        let Role::Standby(Some(Sighting { lease, beats, .. })) = &self.role else { return None };
        (*beats >= BEATS_OF_THE_LIVING && self.is_anothers(lease)).then_some(&lease.address)
    }

    /// When to make the next request, once the last has been answered or given up.
    pub fn next_request(&self) -> Duration {
        let (_, asked) = self.asked;
        match &self.role {
            Role::Leader { .. } => asked + BETWEEN_RENEWALS,
            Role::Standby(Some(seen)) if self.asked.0 == LeaseRequest::Read => {
                self.free_from(seen).min(asked + BETWEEN_READS)
            }
            Role::Standby(_) => asked + BETWEEN_READS,
        }
    }

    pub fn request(&mut self, now: Duration) -> LeaseRequest {
        if self.term(now).is_none() {
            self.step_down();
        }
        let request = match &self.role {
            Role::Leader { epoch, .. } => LeaseRequest::Renew(*epoch),
            Role::Standby(Some(seen)) if self.free_from(seen) <= now => {
                LeaseRequest::Take { epoch: seen.lease.epoch, beat: seen.lease.beat }
            }
            Role::Standby(_) => LeaseRequest::Read,
        };
        self.asked = (request, now);
        request
    }

    /// Only the last request's reply may be given.
    pub fn on_reply(&mut self, now: Duration, reply: Option<Lease>) {
        let (request, asked) = self.asked;
        let is_leader = self.term(now).is_some();
        self.role = match (request, reply) {
            (LeaseRequest::Read, Some(lease)) => Role::Standby(Some(self.sight(lease, now))),
            // A term that has lapsed is over, even if nobody made use of that.
            (LeaseRequest::Renew(_), Some(_)) if !is_leader => Role::Standby(None),
            (LeaseRequest::Take { .. } | LeaseRequest::Renew(_), Some(Lease { epoch, .. })) => {
                Role::Leader { epoch, until: asked + LEASE_TIME }
            }
            (LeaseRequest::Release, _) | (_, None) => Role::Standby(None),
        };
    }

    /// Ends its term, if it has one. It stands again, for a new one.
    pub fn step_down(&mut self) {
        if let Role::Leader { .. } = self.role {
            self.role = Role::Standby(None);
        }
    }

    fn sight(&self, lease: Lease, now: Duration) -> Sighting {
        let (unchanged_since, beats) = match &self.role {
            Role::Standby(Some(seen)) if seen.lease == lease => (seen.unchanged_since, seen.beats),
            Role::Standby(Some(seen)) if seen.lease.epoch == lease.epoch => {
                (now, seen.beats.saturating_add(1))
            }
            _ => (now, 0),
        };
        Sighting { lease, unchanged_since, beats }
    }

    fn free_from(&self, seen: &Sighting) -> Duration {
        seen.unchanged_since + if self.is_anothers(&seen.lease) { PATIENCE } else { Duration::ZERO }
    }

    fn is_anothers(&self, lease: &Lease) -> bool {
        lease.holder.is_some_and(|holder| holder != self.own)
    }
}
