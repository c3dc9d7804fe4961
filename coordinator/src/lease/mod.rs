//! Which of several coordinators leads.

mod election;
mod term;

pub use self::{
    election::{Election, Holder, LEASE_TIME, Lease, LeaseRequest},
    term::{Epoch, Term, uptime},
};
