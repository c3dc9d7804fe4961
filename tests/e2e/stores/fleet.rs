//! A real coordinator whose database refuses it, or forgets what it was told.

use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_coordinator_exits_with_the_reason_when_its_database_is_not_for_it() {
    let (mut store, sandbox) = (SharedStore::start(), Sandbox::new());
    sandbox.prints(&format!("init --address {}", Port::reserve().address()));
    let refusal = |store: &SharedStore, change: Option<(&str, &str)>, words: &str| {
        let line = format!("coordinator --store {} --blobs s3://data/blobs", store.url);
        let mut command = sandbox.line(&line);
        command.envs(store.postgres.variables()).envs(store.buckets.variables()).envs(change);
        let output = Process::spawn(&mut command).finish();
        let said = text(&output.stderr);
        assert!(!output.status.success() && said.contains(words), "{said}");
        assert!(!said.contains("hunter2"), "{said}");
    };
    refusal(&store, Some(("PGPASSWORD", "hunter2")), "password authentication failed");
    refusal(&store, Some(("PGSSLROOTCERT", "system")), "the server is not verified");
    super::postgres::prepare(&store.postgres.database(&store.url), "theirs").unwrap();
    refusal(&store, None, "belongs to another cluster");
    store.postgres.sql("UPDATE about SET format = 99");
    refusal(&store, None, "has format version 99");
    store.url = store.url.replace("ada@", "ada:hunter2@");
    refusal(&store, None, "PGPASSWORD");
}

#[test]
#[ignore = "needs PostgreSQL and MinIO"]
fn a_database_that_goes_back_in_time_under_a_coordinator_is_a_restored_backup() {
    let mut fleet = Fleet::on(Some(SharedStore::start()), Sandbox::new(), "");
    fleet.add_agent("node1", "--slots 1");
    assert_eq!(fleet.prints("submit --name kept -c echo a"), "a\n");
    fleet.shared_store().postgres.back_up();
    assert_eq!(fleet.prints("submit --name lost -c echo b"), "b\n");
    fleet.shared_store().postgres.restore();
    assert_eq!(fleet.prints("submit --name new -c echo c"), "c\n");
    assert_eq!([&fleet.job("1")["name"], &fleet.job("2")["name"]], ["kept", "new"]);
    assert_eq!(fleet.prints("logs 1 1"), "a\n");
}
