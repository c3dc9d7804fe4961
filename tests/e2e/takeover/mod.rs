//! Two coordinators on one database, which take over from each other.

mod faults;
mod programs;
mod refusals;

use crate::harness::{pair::Pair, *};
