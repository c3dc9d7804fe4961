//! What a node does with its tasks and its host: endings, inputs, shortages, and old kernels.

mod cgroups;
mod confinement;
mod endings;
mod images;
mod inputs;
mod line_generator;
mod offers;
mod old_hosts;
mod persistence;
mod residents;
mod simple_lines;

use std::fs;

use serde_json::Value;

use crate::harness::*;

fn first_task(sandbox: &Sandbox) -> Value {
    sandbox.listed("tasks last").remove(0)
}

/// The standard output of a script that must succeed.
#[track_caller]
fn script(sandbox: &Sandbox, script: &str) -> String {
    ended(sandbox.shell(script), 0).stdout
}
