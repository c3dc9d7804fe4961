//! Plans a workflow: which tasks it has, what each waits for, and which are done already.
//!
//! A `Graph` follows from the definition and its lists, and finds their mistakes. A `Planner` walks
//! one as results come in. Neither reads a file or a clock.

mod definition;
mod disk;
mod graph;
mod mistake;
mod pattern;
mod planner;
mod record;
mod sieve;
#[cfg(test)]
mod tests;

pub use self::{
    definition::name_values,
    disk::Disk,
    graph::Graph,
    mistake::{Key, Mistake, Place},
    pattern::comes_home,
    planner::{Event, Planner, Ready, World, dry_run},
    record::{forced_steps, record},
};

/// In all of a workflow's steps.
pub const MOST_TASKS: u64 = 10_000_000;
/// The inputs and outputs of all tasks, and apart from that the pairs of them that may match.
pub const MOST_PATHS: u64 = 50_000_000;

/// Both count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    pub step: u32,
    pub index: u32,
}
