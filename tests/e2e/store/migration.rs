//! `cluster migrate`, from SQLite to PostgreSQL and a bucket.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use cluster_coordinator::store::FORMAT_VERSION;

use super::{bucket::Servers, files_under, store_folder};
use crate::{
    harness::*,
    workflows::site::{CHAIN, Site, joined},
};

fn original(sandbox: &Sandbox) -> BTreeMap<PathBuf, blake3::Hash> {
    let hash = |file: PathBuf| (file.clone(), blake3::hash(&fs::read(file).unwrap()));
    files_under(&sandbox.home().join("coordinator/store")).into_iter().map(hash).collect()
}

fn fleet_on_sqlite(servers: &Servers) -> Fleet {
    let mut sandbox = Sandbox::new();
    servers.export_to(&mut sandbox);
    Fleet::on(None, sandbox, "")
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn a_crashed_store_moves_whole_after_an_interruption_and_its_tasks_are_adopted() {
    let servers = Servers::start();
    let (mut fleet, flags) = (fleet_on_sqlite(&servers), servers.flags("data/one"));
    let migrate = format!("migrate {flags}");
    fleet.add_agent("node1", "--slots 2");
    let (user, token) = (Sandbox::new(), fleet.prints("token create --role user --uses 2"));
    user.prints(&format!("join --name ada {token}"));
    fleet.prints("revoke ada");
    fleet.prints("submit --name '\\N and é' -c seq 8000 9000");
    let waiting = fleet.begin(&format!("submit -k -c {GATED} a b c"));
    fleet.await_starts(2);
    fleet.prints("submit --detach -c true removed");
    fleet.prints("cancel 3");
    fleet.prints("remove 3");
    let job = fleet.job("1");
    fleet.exits(1, &migrate).says("another coordinator is using");
    fleet.stop_coordinator(Signal::KILL);
    let before = original(&fleet);

    fleet.exits(1, &format!("migrate {}", servers.flags("absent/one"))).says("no such bucket");

    // It is killed with its blobs sent, and some of its rows.
    let (locker, interrupted) = begin_blocked(&servers, &fleet, "tombstones", &migrate);
    interrupted.signal(Signal::KILL);
    interrupted.finish();
    unblock(&servers, locker);
    let mut standby = Sandbox::new();
    servers.export_to(&mut standby);
    fs::create_dir_all(standby.home().join("coordinator")).unwrap();
    copy(fleet.home().join("coordinator/authority"), standby.home().join("coordinator"));
    standby.exits(1, &format!("coordinator {flags}")).says("run `cluster migrate` again");

    fleet.exits(0, &migrate).says("2 blobs");
    assert_eq!(servers.objects_of(&numbers(9_000)).len(), 1);
    fleet.exits(0, &migrate).says("already");
    fleet.exits(1, "coordinator").says("give --store and --blobs");

    let _coordinator = fleet.begin(&format!("coordinator {flags}"));
    fleet.open_gate();
    assert_eq!(ended(waiting, 0).stdout, "a\nb\nc\n");
    assert_eq!(fleet.started_items(), ["a", "b", "c"]);
    assert_eq!((&fleet.job("1")["name"], &fleet.job("1")["tasks"]), (&job["name"], &job["tasks"]));
    assert!(fleet.prints("logs 1") == numbers(8_000) + &numbers(9_000));
    user.exits(3, "status").says("revoked");
    Sandbox::new().prints(&format!("join --name bob {token}"));
    assert_eq!(fleet.prints("submit --detach -c true x"), "4\n");
    assert_eq!(original(&fleet), before);
    assert!(!fleet.home().join("coordinator/migrating").exists());
}

#[test]
#[ignore = "needs PostgreSQL, pgbouncer and minio"]
fn each_formats_store_moves_whole_through_a_pooler_and_its_jobs_go_on() {
    (1..=FORMAT_VERSION).for_each(migrate_fixture);
}

fn migrate_fixture(version: u32) {
    let servers = Servers::start();
    let (pooler, port, mut fleet) = (servers.database.pooler(), Port::reserve(), Sandbox::new());
    let flags = format!("--store {} --blobs s3://data", pooler.url());
    servers.export_to(&mut fleet);
    // The fixture has no authority, and its members keep their names.
    fleet.prints(&format!("init --address {} --name heir", port.address()));
    fs::remove_dir_all(fleet.home().join("coordinator/store")).unwrap();
    let fixture =
        format!("{}/tests/compatibility/format-{version}/store", env!("CARGO_MANIFEST_DIR"));
    copy(fixture.into(), fleet.home().join("coordinator"));
    let before = original(&fleet);
    fleet.prints(&format!("migrate {flags}"));

    let old = "--retention-age 36500d --agent-timeout 4s";
    let _coordinator = fleet.begin(&format!("coordinator {flags} {old}"));
    eventually("it leads", || !fleet.job("1").is_null());
    let names: Vec<_> = fleet.listed("status").iter().map(|job| job["name"].clone()).collect();
    let all = ["later", "blocks", "files", "running", "failed", "done"];
    assert_eq!(names, if version == 1 { &all[2..] } else { &all[..] });
    assert!(fleet.prints("logs 1") == numbers(3) + &numbers(5_000));
    assert_eq!(fleet.listed("tasks 2 --state failed")[0]["exit_code"], 3);
    let _agent = fleet.begin("agent --name new --slots 2");
    if version > 1 {
        assert_eq!(fleet.listed("tasks 2 2")[0]["earlier_attempts"][0]["node"], "old");
        assert_eq!(fleet.prints("retry 5"), "5000\n");
    }
    fleet.prints("retry 2");
    assert_eq!(fleet.prints("wait -k 3"), "a\nb\n");
    fleet.prints("wait 4");
    fleet.prints("fetch 4");
    assert!(fleet.contents("data.out").lines().rev().eq(numbers(5_000).lines()));
    if version > 1 {
        assert_eq!(fleet.prints("wait 6"), "last\n");
    }
    assert_eq!(original(&fleet), before);
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn a_run_goes_on_after_its_store_has_moved_and_its_records_are_known() {
    let servers = Servers::start();
    let (mut fleet, flags) =
        (fleet_on_sqlite(&servers).and_agents(&[3]), servers.flags("data/one"));
    fleet.save_workflow(CHAIN);
    fleet.save("hold-count-a", "");
    fleet.prints("run --detach");
    fleet.await_successes("1", 5);
    fleet.await_start_of("count-a");
    fleet.stop_coordinator(Signal::KILL);
    fleet.prints(&format!("migrate {flags}"));

    let _coordinator = fleet.begin(&format!("coordinator {flags}"));
    fleet.delete("hold-count-a");
    eventually("it leads", || !fleet.job("1").is_null());
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("all.txt"), joined());
    assert_eq!(fleet.take_starts().len(), 7);
    fleet.prints("run");
    assert_eq!(fleet.take_starts(), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn a_migration_whose_bucket_fails_says_so_and_can_be_run_again() {
    let mut servers = Servers::start();
    let (mut fleet, flags) =
        (fleet_on_sqlite(&servers).and_agents(&[1]), servers.flags("data/one"));
    let migrate = format!("migrate {flags}");
    fleet.prints("submit -c seq 9000");
    fleet.stop_coordinator(Signal::TERM);
    fleet.exits(1, &format!("migrate {}", servers.flags("absent/one")));

    // It gets as far as its first blob.
    let (locker, failing) = begin_blocked(&servers, &fleet, "objects", &migrate);
    servers.bucket.stop();
    unblock(&servers, locker);
    ended(failing, 1).says("cannot reach the server").says("run this again");
    servers.bucket.resume();
    fleet.exits(0, &migrate).says("1 blob");
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn nothing_is_migrated_over_other_work_or_with_a_damaged_blob() {
    let servers = Servers::start();
    let (mut fleet, flags) = (fleet_on_sqlite(&servers), servers.flags("data/one"));
    let migrate = format!("migrate {flags}");
    fleet.add_agent("node1", "--slots 1");
    fleet.prints("submit -c seq 9000");
    fleet.stop_coordinator(Signal::TERM);
    let hash = blake3::hash(numbers(9_000).as_bytes());
    let blob = store_folder(&fleet).join(format!("blobs/{hash}"));
    fs::write(&blob, "spoiled").unwrap();
    fleet.exits(1, &migrate).says(&format!("{} is damaged", blob.display()));
    fs::write(&blob, numbers(9_000)).unwrap();
    fleet.prints(&migrate);

    fs::remove_file(fleet.home().join("coordinator/shared-store")).unwrap();
    fleet.start_coordinator();
    fleet.prints("submit -c true back-on-sqlite");
    fleet.stop_coordinator(Signal::TERM);
    fleet.exits(1, &migrate).says("has been used since");
    servers.database.sql("DELETE FROM cluster.migration; UPDATE cluster.lease SET epoch = 1");
    fleet.exits(1, &migrate).says("a coordinator has used");
}

/// Locks a table, and starts a command that then waits for it. Returns the locker first.
fn begin_blocked(servers: &Servers, fleet: &Fleet, table: &str, line: &str) -> (Process, Process) {
    let lock = format!("BEGIN; LOCK cluster.{table}; SELECT pg_sleep(600)");
    let locker = Process::spawn(&mut servers.database.psql("queue", &lock));
    let has_lock = |is_granted: bool| {
        let sql = format!(
            "SELECT count(*) FROM pg_locks
             WHERE relation = 'cluster.{table}'::regclass AND granted = {is_granted}"
        );
        servers.database.sql(&sql).trim() == "1"
    };
    eventually("a table is locked", || has_lock(true));
    let blocked = fleet.begin(line);
    eventually("the command waits for it", || has_lock(false));
    (locker, blocked)
}

fn unblock(servers: &Servers, locker: Process) {
    let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    servers.database.sql(sql);
    locker.finish();
}

fn copy(folder: PathBuf, into: PathBuf) {
    ended(Process::spawn(Command::new("cp").arg("-R").args([folder, into])), 0);
}
