//! Following jobs, the commands after `submit`, the local cluster, and faults of real processes.

mod agent_faults;
mod chains;
mod change;
mod commands;
mod control;
mod coordinator_faults;
mod hosts;
mod local_cluster;
mod more_memory;
mod output;
mod resources;
mod retry;
mod scheduling;
mod settings;
mod signals;
mod summary;

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use crate::harness::*;

/// A script whose first three items wait for the gate. Any later one fails unless it runs alone.
pub const ALONE_AFTER_THREE: &str = "mkdir -p running; touch running/$1
    echo $1 $CLUSTER_NODE $$ >>started; until [ -e gate ]; do sleep 0.02; done; sleep 0.05
    others=$(ls running); rm running/$1; [ $1 -le 3 ] || [ \"$others\" = $1 ]";
