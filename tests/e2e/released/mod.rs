//! Today's binary beside the last release: on one fleet, and on a home that the release wrote.

mod binary;
mod files;
mod mixed_fleet;
mod standby;
mod steering;
mod upgrade;

use std::path::Path;

use self::binary::release;
use crate::harness::*;

/// Turns each named file into capitals, and prints its name.
const CAPITALS: &str = "--in {} --out {}.out -c 'tr a-z A-Z <{} >{}.out; echo {}'";

fn today() -> &'static Path {
    Path::new(CLUSTER)
}

/// Saves `small`, which travels inside messages, and `large`, which travels as a blob.
fn save_inputs(sandbox: &Sandbox, word: &str) {
    sandbox.save("small", format!("{word}\n"));
    sandbox.save("large", format!("{word}\n").repeat(50_000));
}

#[track_caller]
fn assert_capitals(sandbox: &Sandbox, word: &str) {
    let line = format!("{}\n", word.to_uppercase());
    assert_eq!(sandbox.contents("small.out"), line);
    assert!(sandbox.contents("large.out") == line.repeat(50_000), "large.out is not {line}");
}

#[track_caller]
fn await_end(sandbox: &Sandbox, job: &str) {
    eventually(&format!("job {job} has ended"), || sandbox.job(job)["finished"] == true);
}
