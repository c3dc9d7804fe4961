//! Which of several coordinators leads.

mod term;

pub use self::term::{Epoch, Term, uptime};
