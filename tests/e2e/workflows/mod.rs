//! What the coordinator does for a run: restarts, lost nodes, failures, steering and small disks.

mod api;
mod disks;
mod failures;
mod forcing;
mod losses;
mod older;
mod restarts;
mod sequels;
pub mod site;
mod steering;
