//! A coordinator whose blobs are in a bucket.

use std::fs;

use cluster_coordinator::{
    lease::Epoch,
    store::{
        ObjectId, ObjectRow,
        ObjectState::{Begun, Retired, Whole},
        ObjectTable,
    },
};
use cluster_proto::tls::Fingerprint;

use super::files_under;
use crate::harness::{bucket_server::BucketServer, postgres::PostgresServer, *};

/// A database and a bucket, with no cluster in them yet.
pub struct Servers {
    pub database: PostgresServer,
    pub bucket: BucketServer,
}

impl Servers {
    pub fn start() -> Self {
        Self { database: PostgresServer::start(), bucket: BucketServer::start() }
    }

    pub fn export_to(&self, sandbox: &mut Sandbox) {
        let variables = self.database.variables().into_iter().chain(self.bucket.variables());
        sandbox.export(variables.chain([("AWS_MAX_ATTEMPTS", "1".into())]));
    }

    pub fn flags(&self, prefix: &str) -> String {
        format!("--store {} --blobs s3://{prefix}", self.database.url())
    }

    /// The objects that have these bytes, as `BUCKET/KEY`.
    pub fn objects_of(&self, contents: &str) -> Vec<String> {
        let hash = blake3::hash(contents.as_bytes()).to_hex();
        let keys = self.bucket.keys("data").into_iter();
        keys.filter(|key| key.contains(hash.as_str())).map(|key| format!("data/{key}")).collect()
    }

    fn fleet(&self) -> Fleet {
        let mut sandbox = Sandbox::new();
        self.export_to(&mut sandbox);
        let mut fleet = Fleet::on(None, sandbox, &self.flags("data/one"));
        fleet.add_agent("node1", "--slots 2");
        fleet
    }

    fn await_retired(&self, count: usize) {
        let sql = "SELECT count(*) FROM cluster.objects WHERE state = 3";
        eventually("objects are retired", || self.database.sql(sql).trim() == count.to_string());
    }
}

/// The next leader has nothing but the authority.
fn move_to_another_host(fleet: &mut Fleet, signal: Signal) {
    fleet.stop_coordinator(signal);
    fs::remove_dir_all(fleet.home().join("coordinator/cache")).unwrap();
    fleet.start_coordinator();
}

fn await_waiting(fleet: &Fleet) {
    eventually("it waits", || fleet.coordinator().stderr().contains("blobs wait for the bucket"));
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn inputs_outputs_and_logs_outlast_the_coordinators_disk() {
    let servers = Servers::start();
    let mut fleet = servers.fleet();
    // Large enough to go in parts.
    let data = numbers(1_500_000);
    fleet.save("data", &data);
    fleet.prints("submit -c seq 9000");
    fleet.prints("submit --detach --in {} --out {}.out -c 'sed s/1/one/ {} >{}.out' data");
    eventually("its output is stored", || fleet.job("2")["tasks"]["succeeded"] == 1);
    fleet.prints("drain node1");
    fleet.save("later", numbers(7_000));
    fleet.prints("submit --detach --in {} -c 'wc -l <{}' later");

    move_to_another_host(&mut fleet, Signal::KILL);
    fleet.prints("undrain node1");
    assert!(fleet.prints("logs 1") == numbers(9_000));
    fleet.prints("wait 2");
    assert!(fleet.contents("data.out").replace("one", "1") == data);
    assert_eq!(fleet.prints("wait 3"), "7000\n");
    let cache = fleet.home().join("coordinator/cache");
    eventually("only the log is left on the disk", || files_under(&cache).len() == 1);
    fleet.exits(2, "backup saved").says("is in PostgreSQL");
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn while_the_bucket_is_away_only_blobs_wait_and_then_they_go_on() {
    let mut servers = Servers::start();
    let mut fleet = servers.fleet();
    servers.bucket.stop();
    let printing = fleet.begin("submit -c seq 9000");
    await_waiting(&fleet);
    assert_eq!(fleet.prints("submit -c echo small"), "small\n");
    assert_eq!(fleet.job("1")["tasks"]["succeeded"], 0);
    let status = fleet.prints("status 1");
    assert!(status.contains("wait for the coordinator's bucket: s3://data/one/"), "{status}");
    servers.bucket.resume();
    assert!(ended(printing, 0).stdout == numbers(9_000));
    assert_eq!(fleet.listed("tasks 1")[0]["attempts"], 1);
    assert!(fleet.coordinator().stderr().contains("no blob waits"));

    move_to_another_host(&mut fleet, Signal::TERM);
    fleet.await_agents();
    servers.bucket.stop();
    let reading = fleet.begin("logs 1");
    await_waiting(&fleet);
    servers.bucket.resume();
    assert!(ended(reading, 0).stdout == numbers(9_000));
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn status_and_doctor_name_a_bucket_that_has_fallen_silent() {
    let servers = Servers::start();
    let fleet = servers.fleet();
    servers.bucket.signal(Signal::STOP);
    fleet.save("data", numbers(9_000));
    let submit = fleet.begin("submit --in {} -c 'wc -l <{}' data");
    await_waiting(&fleet);
    let words = "the coordinator's bucket: s3://data/one does not answer";
    let doctor = || text(&fleet.begin("doctor").finish().stdout);
    assert!(fleet.prints("status 1").contains(words) && doctor().contains(words));
    servers.bucket.signal(Signal::CONT);
    assert_eq!(ended(submit, 0).stdout, "9000\n");
    assert!(!doctor().contains("coordinator's bucket"));
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn a_blob_that_is_damaged_while_it_waits_for_the_bucket_is_asked_for_again() {
    let mut servers = Servers::start();
    let (mut fleet, log) = (servers.fleet(), numbers(9_000));
    servers.bucket.stop();
    fleet.prints("submit --detach -c seq 9000");
    await_waiting(&fleet);
    let copy = format!("coordinator/cache/{}", blake3::hash(log.as_bytes()));
    fs::write(fleet.home().join(copy), log.replace('7', "8")).unwrap();
    servers.bucket.resume();
    eventually("it ends", || fleet.job("1")["finished"] == true);
    move_to_another_host(&mut fleet, Signal::KILL);
    assert!(fleet.prints("logs 1") == log);
    assert_eq!(fleet.listed("tasks 1")[0]["attempts"], 1);
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn a_late_deletion_takes_neither_the_same_blob_sent_anew_nor_anybody_elses_object() {
    let servers = Servers::start();
    let foreign = format!("data/one/blobs/{}.{:016x}", blake3::hash(b"foreign"), 1);
    servers.bucket.put(&foreign, "foreign");
    let (mut fleet, log) = (servers.fleet(), numbers(9_000));
    fleet.prints("submit -c seq 9000");
    let first = servers.objects_of(&log);
    fleet.prints("remove 1");
    servers.await_retired(1);
    fleet.prints("submit -c seq 9000");
    move_to_another_host(&mut fleet, Signal::TERM);
    fleet.await_agents();
    assert_eq!(servers.objects_of(&log).len(), 2);

    servers.database.sql("UPDATE cluster.objects SET since = since - interval '61 minutes'");
    move_to_another_host(&mut fleet, Signal::TERM);
    servers.await_retired(0);
    let left = servers.objects_of(&log);
    assert!(left.len() == 1 && left != first, "{left:?}");
    assert!(fleet.prints("logs 2") == log);
    assert_eq!(servers.bucket.get(&foreign), b"foreign");
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn an_object_that_was_changed_or_deleted_is_named_and_never_served() {
    let servers = Servers::start();
    let mut fleet = servers.fleet();
    fleet.prints("submit -c seq 8000");
    fleet.prints("submit -c seq 9000");
    let [changed, deleted] =
        [8_000, 9_000].map(|last| servers.objects_of(&numbers(last)).remove(0));
    servers.bucket.put(&changed, numbers(8_000).replace('7', "8"));
    servers.bucket.delete(&deleted);
    move_to_another_host(&mut fleet, Signal::TERM);
    for (job, object) in [(1, changed), (2, deleted)] {
        let output = fleet.begin(&format!("logs {job}")).finish();
        assert!(!output.status.success() && output.stdout.is_empty());
        let said = text(&output.stderr);
        assert!(said.contains(&format!("s3://{object} is missing or damaged")), "{said}");
    }
    assert!(fleet.prints("submit -c seq 8000") == numbers(8_000));
    assert!(fleet.prints("logs 1") == numbers(8_000));
}

#[test]
#[ignore = "needs PostgreSQL and minio"]
fn a_prefix_that_is_not_this_databases_is_refused_by_name() {
    let servers = Servers::start();
    let mut fleet = servers.fleet();
    fleet.stop_coordinator(Signal::TERM);
    let refuses = |prefix: &str, reason: &str| {
        fleet.exits(1, &format!("coordinator {}", servers.flags(prefix))).says(reason);
    };
    refuses("data/two", "are not in s3://data/two: give --blobs s3://data/one");
    refuses("absent/one", "there is no such bucket");
    let owner = text(&servers.bucket.get("data/one/cluster.toml"));
    servers.bucket.put("data/other/cluster.toml", owner.replace("cluster = \"", "cluster = \"0"));
    refuses("data/other", "s3://data/other has the blobs of another cluster");
    servers.bucket.put("data/older/cluster.toml", owner.replace("id = \"", "id = \"0"));
    refuses("data/older", "are not in s3://data/older");

    // As with a slip in a standby's URL, which would otherwise lead a second, empty cluster.
    servers.database.sql("CREATE DATABASE queue2 OWNER ada");
    let (url, line) = (servers.database.url(), "coordinator --blobs s3://data/one --store");
    fleet.exits(1, &format!("{line} {url}2")).says(&format!("has the blobs of {url}, and {url}2"));

    let with_keys =
        fleet.exits(2, &format!("coordinator {}", servers.flags("id:hunter2@data/one")));
    assert!(!with_keys.stderr.contains("hunter2"));
    let mut wrong_keys = fleet.line(&format!("coordinator {}", servers.flags("data/one")));
    let refused = ended(Process::spawn(wrong_keys.env("AWS_SECRET_ACCESS_KEY", "guessed")), 1);
    assert_eq!(refused.stderr.matches("does not accept the keys").count(), 1, "{}", refused.stderr);
    assert!(!refused.stderr.contains("guessed"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deposed_leader_can_neither_add_an_object_nor_retire_one_and_none_comes_back() {
    let server = PostgresServer::start();
    let database = server.database(&server.url());
    database.prepare(Fingerprint::of(b"authority")).await.unwrap();
    let mut table = ObjectTable::new(database);
    let row = |nonce, state| ObjectRow {
        id: ObjectId { hash: blake3::hash(b"x"), nonce },
        size: 1,
        state,
    };
    let states = || server.sql("SELECT nonce, state FROM objects ORDER BY nonce");

    server.sql("UPDATE lease SET epoch = 1");
    let rows = [row(1, Whole), row(2, Retired), row(u64::MAX, Begun), row(u64::MAX, Whole)];
    assert!(table.write(Epoch(1), &rows).await.unwrap());
    assert!(table.write(Epoch(1), &[row(2, Whole)]).await.unwrap());
    assert_eq!(states(), "-1|2\n1|2\n2|3");

    server.sql("UPDATE lease SET epoch = 2");
    assert!(!table.write(Epoch(1), &[row(1, Retired), row(3, Whole)]).await.unwrap());
    assert_eq!(states(), "-1|2\n1|2\n2|3");
}
