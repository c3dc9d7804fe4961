//! What earlier releases stored and sent, which this one must still understand.
//!
//! Each `format-N` folder beside this file was written by the release that brought in store format
//! N, and is never edited. Every run also writes one in today's format and checks it the same way.
//! To keep that one, after adding a migration step:
//!
//! ```sh
//! cargo test --test compatibility todays_format
//! cp -r target/tmp/format-N tests/compatibility/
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

fn released() -> impl Iterator<Item = PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility");
    (1..=FORMAT_VERSION).map(move |version| folder.join(format!("format-{version}")))
}

#[test]
fn every_released_store_opens_and_its_jobs_go_on() {
    released().for_each(|fixture| store::check(&fixture));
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
    let fixture = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("format-{FORMAT_VERSION}"));
    fs::remove_dir_all(&fixture).ok();
    fs::create_dir_all(&fixture).unwrap();
    schema::write(&fixture);
    wire::write(&fixture);
    store::write(&fixture);
    store::check(&fixture);
}
