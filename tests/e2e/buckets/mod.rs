//! Inputs and outputs at `s3://`, against a real server.

mod faults;
mod paths;
mod races;
mod resume;
mod rivals;
mod throttling;

use crate::harness::{bucket_server::*, *};

/// Turns each object into capitals in the bucket `results`, and prints its name.
const CAPITALS: &str =
    "--in {} --out s3://results/{/} -c 'tr a-z A-Z <{} >_s3_/results/{/}; echo {/}'";

/// A user of the local cluster who has the server's keys.
fn user_of(server: &BucketServer) -> Sandbox {
    let mut sandbox = Sandbox::with_slots(2);
    sandbox.export(server.variables());
    sandbox
}

/// A fleet in which only the agents, of two slots each, have the server's keys.
fn fleet_with(server: &BucketServer, options: &str, nodes: &[&str]) -> Fleet {
    let mut fleet = Fleet::with_options(options);
    fleet.export(server.variables());
    nodes.iter().for_each(|name| fleet.add_agent(name, "--slots 2"));
    fleet.export([]);
    fleet
}

fn as_options(variables: &[(&str, String)]) -> String {
    variables.iter().map(|(name, value)| format!("--env '{name}={value}' ")).collect()
}

fn random_megabytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; (count << 20) + 17];
    fastrand::fill(&mut bytes);
    bytes
}
