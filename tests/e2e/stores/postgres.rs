//! The store on a real PostgreSQL, when the server, the link or another leader gets in its way.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use cluster_coordinator::{
    core::{EndedRecord, JobRecord},
    lease::{Epoch, Term},
    store::{Database, RowId, Store, StoreError},
};
use cluster_proto::{
    ids::{JobId, JobKey, TaskNumber},
    pb,
    tls::Fingerprint,
};

use crate::harness::{postgres::*, *};

pub fn prepare(database: &Database, authority: &str) -> Result<(), StoreError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(database.prepare(Fingerprint::of(authority.as_bytes())))
}

pub fn open(server: &PostgresServer, url: &str, epoch: u64) -> (Store, Term) {
    let (database, term) = (server.database(url), Term::unopposed(Epoch(epoch)));
    prepare(&database, "ours").unwrap();
    (Store::open_postgres(&database, term.clone()).unwrap(), term)
}

/// With one task, which has ended.
fn add_job(store: &mut Store, key: u64) -> JobId {
    let id = store.create_job(JobKey(key), "ada", "");
    store.batch.save_job(JobRecord::damaged(id, JobKey(key), "ada".into(), true));
    let ended = EndedRecord { sequence: 1, ..EndedRecord::default() };
    store.batch.end_task(RowId::of(id, TaskNumber(1)), ended.into());
    id
}

/// A proxy that fails when it is told to.
struct Link {
    address: SocketAddr,
    /// The next reply is lost, and its connection with it.
    loses_reply: Arc<AtomicBool>,
    /// After this many more bytes, the server hears nothing more on that connection.
    stalls_after: Arc<AtomicU64>,
}

impl Link {
    fn to(server: &PostgresServer) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address());
        let (loses_reply, stalls_after) = (Arc::default(), Arc::new(AtomicU64::new(u64::MAX)));
        let link = Self { address: listener.local_addr().unwrap(), loses_reply, stalls_after };
        let (loses_reply, stalls_after) = (link.loses_reply.clone(), link.stalls_after.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(target).unwrap();
                let (loses_reply, stalls_after) = (loses_reply.clone(), stalls_after.clone());
                Self::relay(&near, &far, move |length| {
                    let left = stalls_after.load(SeqCst).saturating_sub(length as u64);
                    stalls_after.store(left, SeqCst);
                    left > 0
                });
                let client = near.try_clone().unwrap();
                Self::relay(&far, &near, move |_| {
                    // By then the whole transaction is on its way: it is sent in one piece.
                    !loses_reply.swap(false, SeqCst) || client.shutdown(Shutdown::Both).is_err()
                });
            }
        });
        link
    }

    fn relay(from: &TcpStream, to: &TcpStream, passes: impl Fn(usize) -> bool + Send + 'static) {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                if passes(length) {
                    to.write_all(&buffer[..length]).ok();
                }
            }
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_password_an_unverified_server_another_cluster_and_a_newer_format_are_refused() {
    let (server, sandbox) = (PostgresServer::start(), Sandbox::new());
    let try_with = |name: &str, value: &str| {
        let variables = server.variables();
        let usual = |wanted: &str| Some(variables.iter().find(|it| it.0 == wanted)?.1.clone());
        let variable = |wanted: &str| match wanted {
            "PGPASSWORD" if name == "PGPASSFILE" => None,
            _ if wanted == name => Some(value.to_owned()),
            _ => usual(wanted),
        };
        prepare(&Database::new(&server.url(), variable).unwrap(), "ours")
    };
    let refusal = |result: Result<(), StoreError>, words: &str| {
        let error = result.unwrap_err();
        assert!(!error.may_pass() && error.to_string().contains(words), "{error}");
        assert!(!error.to_string().contains("hunter2"));
    };
    refusal(try_with("PGPASSWORD", "hunter2"), "password authentication failed");
    refusal(try_with("PGPASSWORD", ""), "password missing");
    refusal(try_with("PGSSLROOTCERT", "system"), "the server is not verified");
    refusal(prepare(&server.database(&format!("{}2", server.url())), "ours"), "does not exist");

    sandbox.save("pgpass", format!("*:*:queue:ada:{DATABASE_PASSWORD}\n"));
    sandbox.program("chmod").args(["644", "pgpass"]).status().unwrap();
    refusal(try_with("PGPASSFILE", sandbox.path("pgpass").to_str().unwrap()), "mode 600");
    sandbox.program("chmod").args(["600", "pgpass"]).status().unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                try_with("PGPASSFILE", sandbox.path("pgpass").to_str().unwrap()).unwrap()
            });
        }
    });

    let database = server.database(&server.url());
    refusal(prepare(&database, "theirs"), "belongs to another cluster");
    server.sql("UPDATE about SET format = 99");
    refusal(prepare(&database, "ours"), "has format version 99");
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn a_poolers_refusal_is_no_outage() {
    let server = PostgresServer::start();
    let (pooler, variables) = (server.pooler(), server.variables());
    let guessing = Database::new(&pooler.url(), |name| match name {
        "PGPASSWORD" => Some("hunter2".to_owned()),
        _ => Some(variables.iter().find(|it| it.0 == name)?.1.clone()),
    });
    let with = |ending| server.database(&format!("{}{ending}", pooler.url()));
    for (database, words) in [
        (guessing.unwrap(), "PGPASSWORD"),
        (with("2"), "no such database"),
        (with("?sslmode=disable"), "SSL required"),
        (with("?options=-cjit%3Doff"), "unsupported startup parameter"),
    ] {
        let error = prepare(&database, "ours").unwrap_err();
        assert!(!error.may_pass() && error.to_string().contains(words), "{error}");
    }
    prepare(&server.database(&pooler.url()), "ours").unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_server_is_found_among_several_by_its_socket_and_by_another_name_only_if_asked() {
    let (server, closed) = (PostgresServer::start(), Port::reserve());
    let try_at = |url: &str| prepare(&server.database(url), "ours");
    let (closed, address, port) = (closed.address(), server.address(), server.address().port());
    try_at(&format!("postgres://ada@{closed},{address}/queue")).unwrap();
    assert!(try_at(&server.url_at(closed)).unwrap_err().may_pass());
    let socket = server.sql("SHOW unix_socket_directories");
    try_at(&format!("postgres://ada@:{port}/queue?host={socket}")).unwrap();

    let alias = format!("postgres://ada@alias.invalid:{port}/queue?hostaddr=127.0.0.1");
    assert!(try_at(&alias).unwrap_err().to_string().contains("the server is not verified"));
    try_at(&format!("{alias}&sslmode=verify-ca")).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn loads_that_were_expected_need_no_round_trip_and_outlast_no_commit() {
    let server = PostgresServer::start();
    let (mut store, _) = open(&server, &server.url(), 1);
    let item = |job: JobId| pb::Item { values: vec![job.to_string().into()], ..Default::default() };
    let jobs = [1, 2, 3].map(|key| add_job(&mut store, key));
    for job in jobs {
        store.batch.save_definition(&pb::JobDefinition { id: job.0, ..Default::default() });
        store.batch.add_items(job, 0, &vec![item(job); 3]);
        store.batch.save_live(RowId::of(job, TaskNumber(2)), Some(Default::default()));
    }
    store.commit().unwrap();
    // Any query that is sent meanwhile fails.
    let hide = |from, to| server.sql(&format!("ALTER SCHEMA {from} RENAME TO {to}"));
    let offline = |loads: &dyn Fn(JobId)| {
        hide("cluster", "hidden");
        jobs.into_iter().for_each(loads);
        hide("hidden", "cluster");
    };

    store.expect_windows(&jobs.map(|job| (job, 3..=3))).unwrap();
    offline(&|job| {
        let record = JobRecord::damaged(job, JobKey(job.0), "ada".into(), false);
        assert_eq!(store.load_window(&record, false, &(3..=3)).unwrap().works[0].item, item(job));
    });
    store.expect_tasks(jobs[0], &[TaskNumber(3)]).unwrap();
    offline(&|job| {
        assert_eq!(store.load_task(RowId::of(job, TaskNumber(3))).is_ok(), job == jobs[0])
    });
    store.expect_jobs(&jobs).unwrap();
    offline(&|job| {
        assert_eq!(store.definition(job).unwrap().id, job.0);
        assert_eq!(store.load_live(job, false).unwrap()[0].0.item, item(job));
    });
    store.batch.save_live(RowId::of(jobs[0], TaskNumber(2)), None);
    store.commit().unwrap();
    assert!(store.load_live(jobs[0], false).unwrap().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_whose_reply_was_lost_counts_once() {
    let server = PostgresServer::start();
    let link = Link::to(&server);
    let (mut store, _) = open(&server, &server.url_at(link.address), 1);
    for key in 1..=4 {
        add_job(&mut store, key);
        link.loses_reply.store(key % 2 == 0, SeqCst);
        assert!(store.commit().unwrap());
        assert!(!link.loses_reply.load(SeqCst));
    }
    assert_eq!(server.sql("SELECT count, (SELECT count(*) FROM ended) FROM commits"), "4|4");
    assert_eq!(store.tables().miscounted_jobs().unwrap(), []);
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn reads_and_commits_wait_while_the_server_is_away_until_the_term_ends() {
    let mut server = PostgresServer::start();
    let pooler = server.pooler();
    for (epoch, url) in [(1, server.url()), (2, pooler.url())] {
        let (mut store, term) = open(&server, &url, epoch);
        add_job(&mut store, epoch);
        server.stop();
        thread::scope(|scope| {
            scope.spawn(|| server.resume());
            assert!(store.commit().unwrap());
        });
        server.stop();
        thread::scope(|scope| {
            scope.spawn(|| server.resume());
            assert!(store.job(JobKey(epoch)).unwrap().is_some());
        });
        server.stop();
        thread::scope(|scope| {
            scope.spawn(|| term.end());
            assert!(store.job(JobKey(epoch)).unwrap_err().may_pass());
        });
        server.resume();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_leader_that_stalls_in_a_commit_blocks_no_successor_and_changes_nothing() {
    let server = PostgresServer::start();
    let link = Link::to(&server);
    let (mut old, term) = open(&server, &server.url_at(link.address), 1);
    let job = add_job(&mut old, 1);
    old.batch.add_page(job, 1, vec![0; 1 << 20].into());
    link.stalls_after.store(500_000, SeqCst);
    let stalled = thread::spawn(move || old.commit().map(drop));
    let has_lock = "SELECT count(*) FROM pg_locks WHERE relation = 'jobs'::regclass";
    eventually("the commit stalls", || {
        link.stalls_after.load(SeqCst) == 0 && server.sql(has_lock) != "0"
    });

    let (mut new, _) = open(&server, &server.url(), 2);
    assert_eq!(add_job(&mut new, 2), job);
    new.commit().unwrap();
    term.end();
    stalled.join().unwrap().unwrap_err();
    assert_eq!(server.sql("SELECT key, (SELECT count(*) FROM pages) FROM jobs"), "2|0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_is_committed_under_an_old_epoch_or_over_lost_commits() {
    let server = PostgresServer::start();
    let is_stopped = |epoch, change: &str| {
        let (mut store, term) = open(&server, &server.url(), epoch);
        add_job(&mut store, 10 + epoch);
        store.commit().unwrap();
        server.sql(change);
        add_job(&mut store, 1);
        let error = store.commit().unwrap_err();
        assert!(!term.holds());
        assert_eq!(server.sql("SELECT count(*) FROM jobs WHERE key = 1"), "0");
        error
    };
    assert!(matches!(is_stopped(1, "UPDATE lease SET epoch = 2"), StoreError::Deposed { .. }));
    let lose = "UPDATE commits SET count = count - 1";
    assert!(matches!(is_stopped(2, lose), StoreError::WentBack { .. }));
    let late = Store::open_postgres(&server.database(&server.url()), Term::unopposed(Epoch(1)));
    assert!(matches!(late.map(drop), Err(StoreError::Deposed { .. })));
}
