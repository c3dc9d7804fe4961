//! Following jobs, the commands after `submit`, the local cluster, and faults of real processes.

mod agent_faults;
mod commands;
mod control;
mod coordinator_faults;
mod hosts;
mod local_cluster;
mod output;
mod resources;
mod scheduling;
mod signals;
mod summary;

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use crate::harness::*;
