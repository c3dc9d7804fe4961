//! What the coordinator does for a run: restarts, lost nodes, failures, steering and small disks.

mod api;
mod disks;
mod failures;
mod losses;
mod restarts;
mod sequels;
mod site;
mod steering;
