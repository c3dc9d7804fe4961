//! What earlier releases stored and sent, which this one must still understand.
//!
//! Each `format-N` folder beside this file was written by the release that brought in store format
//! N, and is never edited. Every run also writes one in today's format and checks it the same way.
//! To keep that one, after adding a migration step or changing one that is not released yet:
//!
//! ```sh
//! KEEP_FIXTURE=1 cargo test --test compatibility todays_format
//! ```

#[path = "../e2e/harness/mod.rs"]
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod harness;
mod schema;
mod store;
mod wire;

use std::{
    fs,
    path::{Path, PathBuf},
};

use cluster_coordinator::store::FORMAT_VERSION;

/// The newest format that a release has written. Raise it when releasing.
const LAST_RELEASED: u32 = 1;

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/compatibility/format-{version}"))
}

fn released() -> impl Iterator<Item = PathBuf> {
    (1..=FORMAT_VERSION).map(fixture)
}

#[test]
fn every_released_store_opens_and_its_jobs_go_on() {
    (1..=FORMAT_VERSION).for_each(|version| store::check(&fixture(version), version));
}

#[test]
fn every_released_message_means_what_it_did() {
    released().for_each(|fixture| wire::check(&fixture));
}

#[test]
fn nothing_that_a_release_had_is_gone_from_the_protocol() {
    released().for_each(|fixture| schema::check(&fixture));
}

#[test]
fn todays_format_makes_a_fixture() {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("format-{FORMAT_VERSION}"));
    let kept = std::env::var_os("KEEP_FIXTURE").map(|_| FORMAT_VERSION);
    assert!(kept.is_none_or(|version| version > LAST_RELEASED), "a released fixture never changes");
    let fixture = kept.map_or(scratch, fixture);
    fs::remove_dir_all(&fixture).ok();
    fs::create_dir_all(&fixture).unwrap();
    schema::write(&fixture);
    wire::write(&fixture);
    store::write(&fixture);
    store::check(&fixture, FORMAT_VERSION);
}
