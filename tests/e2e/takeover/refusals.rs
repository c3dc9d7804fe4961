//! Coordinators that are started wrongly, and would otherwise lose work.

use super::*;

#[test]
fn the_flags_of_a_shared_store_go_together_and_no_password_is_repeated() {
    let sandbox = Sandbox::new();
    let (port, blobs) = (Port::reserve(), "--blobs s3://data/blobs");
    let store = format!("--store postgres://ada@{}/queue", port.address());
    let refused = |options: &str| sandbox.exits(2, &format!("coordinator {options}"));
    refused(&store).says("--store needs --blobs");
    refused(blobs).says("--blobs needs --store");
    refused(&format!("--advertise {}", port.address())).says("--advertise needs --store");
    refused(&format!("{store} {blobs}")).says("a copy of coordinator/authority");
    let with_password = refused(&format!("{} {blobs}", store.replace("ada", "ada:hunter2")));
    assert!(!with_password.says("password").stderr.contains("hunter2"));
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn no_coordinator_starts_on_another_store_than_its_home_has_used() {
    let mut pair = Pair::prepare(false);
    let alone = pair.begin("coordinator");
    eventually("it listens", || alone.stderr().contains("listening"));
    pair.prints("submit --detach -c true x");
    drop(alone);
    let run = |pair: &Pair, index, line: &str| Process::spawn(&mut pair.on_head(index, line));
    let shared = format!("coordinator {}", pair.shared_options(0));
    ended(run(&pair, 0, &shared), 1).says("cluster migrate");

    pair.start_head(1);
    pair.await_takeover_by(1);
    pair.heads[1].stop(Signal::TERM);
    ended(run(&pair, 1, "coordinator"), 1).says(&format!("state is in {}", pair.postgres.url()));
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_standby_with_the_leaders_address_is_refused() {
    let mut pair = Pair::prepare(false);
    pair.start_head(0);
    pair.await_leader();
    let port = Port::reserve();
    let line = format!("coordinator {} --listen {}", pair.shared_options(1), port.address());
    ended(Process::spawn(&mut pair.on_head(1, &line)), 1).says("its own --advertise");
    pair.prints("status");
}
