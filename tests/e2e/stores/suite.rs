//! What any store must do, run on SQLite, on PostgreSQL, and on that through a pooler.

use std::{iter, ops::ControlFlow};

use cluster_coordinator::{
    core::{EndedRecord, JobRecord},
    store::{RowId, Store},
};
use cluster_proto::{
    ids::{JobId, JobKey, TaskNumber},
    pb,
};

use super::postgres::open;
use crate::harness::postgres::PostgresServer;

const SUITE: [fn(&mut Store); 6] = [
    names_are_any_text_and_keys_may_be_used_again,
    history_is_the_latest_attempts,
    items_are_found_in_chunks_of_any_size,
    results_of_any_size_are_read_in_any_order_and_as_last_written,
    task_records_are_read_as_last_written,
    a_reader_sees_one_commit,
];

#[test]
fn sqlite_passes_the_suite() {
    let folder = tempfile::tempdir().unwrap();
    pass_suite(Store::open(folder.path()).unwrap());
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn postgres_passes_the_suite_with_and_without_a_pooler() {
    let server = PostgresServer::start();
    let pooler = server.pooler();
    for url in [server.url(), pooler.url()] {
        pass_suite(open(&server, &url, 1).0);
        let rows = "SELECT (SELECT count(*) FROM chunks) + (SELECT count(*) FROM ended)";
        assert_eq!(server.sql(rows), "0");
        server.sql("DROP SCHEMA cluster CASCADE");
    }
}

fn pass_suite(mut store: Store) {
    for case in SUITE {
        case(&mut store);
        assert_eq!(store.tables().miscounted_jobs().unwrap(), []);
        for job in store.tables().jobs(None, false, usize::MAX).unwrap() {
            store.batch.remove_job(&job);
        }
        store.commit().unwrap();
        while store.delete_garbage(false).unwrap() {}
        assert_eq!(store.removed_jobs().unwrap(), []);
        assert_eq!(store.tables().stored_bytes().unwrap(), 0);
    }
}

fn add_job(store: &mut Store, key: u64, name: &str) -> JobRecord {
    let id = store.create_job(JobKey(key), "ada", name);
    let record = JobRecord::damaged(id, JobKey(key), "ada".into(), true);
    store.batch.save_job(record.clone());
    record
}

fn row(job: JobId, task: u64) -> RowId {
    RowId::of(job, TaskNumber(task))
}

fn names_are_any_text_and_keys_may_be_used_again(store: &mut Store) {
    let names = ["a\0b", "A\0b", "é'?$1\\", "e\u{301}"];
    for (name, key) in names.into_iter().zip(u64::MAX - 9..) {
        add_job(store, key, name);
    }
    let mut first = add_job(store, 7, "");
    first.keeps_files = true;
    store.batch.remove_job(&first);
    let second = add_job(store, 7, "");
    store.commit().unwrap();
    store.batch.remove_job(&second);
    let third = add_job(store, 7, "");
    store.commit().unwrap();

    let newest = |name| store.tables().newest_job("ada", name).unwrap();
    for (name, key) in names.into_iter().zip(u64::MAX - 9..) {
        assert_eq!(newest(Some(name)), Some(JobKey(key)));
    }
    assert_eq!([newest(None), newest(Some("a"))], [Some(JobKey(7)), None]);
    assert_eq!(store.job(JobKey(7)).unwrap().unwrap().id, third.id);
    assert_eq!(store.tombstones_among(&[7, 8]).unwrap(), [7]);
    store.roll_back().unwrap();
    assert_eq!(store.last_job_id(), third.id);
}

fn history_is_the_latest_attempts(store: &mut Store) {
    let task = row(add_job(store, 1, "").job_id(), 1);
    assert_eq!(store.tables().earlier_attempts(task).unwrap(), []);
    for attempt in 1..=11 {
        let earlier = pb::EarlierAttempt { attempt, ..Default::default() };
        store.batch.add_earlier_attempt(task, &earlier);
        if attempt % 3 == 2 {
            store.commit().unwrap();
        }
    }
    let history = store.tables().earlier_attempts(task).unwrap();
    assert!(history.iter().map(|earlier| earlier.attempt).eq(4..=11));
    assert_eq!(store.tables().stored_bytes().unwrap(), 16);

    store.batch.remove_job(&store.job(JobKey(1)).unwrap().unwrap());
    store.commit().unwrap();
    while store.delete_garbage(false).unwrap() {}
    assert_eq!(store.tables().earlier_attempts(task).unwrap(), []);
}

fn items_are_found_in_chunks_of_any_size(store: &mut Store) {
    let job = add_job(store, 1, "").job_id();
    let item = |bytes| pb::Item { values: vec![vec![b'x'; bytes].into()], ..Default::default() };
    // Each of these is a chunk, as when items trickle in.
    (0..5_000).for_each(|after| store.batch.add_items(job, after, &[item(1)]));
    store.batch.add_items(job, 5_000, &vec![item(900_000); 6]);
    store.batch.add_items(job, 5_006, &vec![item(2); 2_000]);
    store.commit().unwrap();
    for tasks in [1..=7_006, 4_999..=5_007, 7_006..=7_006] {
        let mut seen = Vec::new();
        let visit = |task: TaskNumber, _: &[u8]| {
            seen.push(task.0);
            Ok(ControlFlow::Continue(()))
        };
        store.tables().visit_items(job, &tasks, visit).unwrap();
        assert!(seen.into_iter().eq(tasks));
    }
    assert_eq!(store.load_task(row(job, 5_003)).unwrap().item, item(900_000));
    store.batch.drop_items_after(job, 5_006);
    store.commit().unwrap();
    assert!(store.load_task(row(job, 5_007)).is_err());
}

fn results_of_any_size_are_read_in_any_order_and_as_last_written(store: &mut Store) {
    let job = add_job(store, 1, "").job_id();
    assert!(store.ended(row(job, 2)).unwrap().is_none());
    let order: Vec<u64> = (1..=1_200).map(|step| step * 7 % 1_201).collect();
    for (&task, sequence) in order.iter().zip(1..) {
        let node = "n".repeat(if task % 200 == 0 { 3 << 20 } else { 1 });
        let record = EndedRecord { sequence, node, ..Default::default() };
        store.batch.end_task(row(job, task), record.into());
    }
    store.commit().unwrap();

    let reader = store.open_reader().unwrap();
    for after in [0, 511, 512, 1_200] {
        for tables in [store.tables(), &reader] {
            let endings = tables.endings_after(job, after as u64, usize::MAX).unwrap();
            assert!(endings.iter().map(|(_, task)| &task.0).eq(&order[after..]));
        }
    }
    let tasks = Vec::from_iter(iter::once(&9_999).chain(&order).map(|task| row(job, *task)));
    let mut seen = 0;
    let visit = |place: usize, ended: EndedRecord| {
        seen += 1;
        assert_eq!([place as u64, ended.sequence], [seen; 2]);
        seen < 1_100
    };
    store.tables().visit_ended_among(&tasks, visit).unwrap();
    assert_eq!(seen, 1_100);
    let mut seen = Vec::new();
    let visit = |task: TaskNumber, _| {
        seen.push(task.0);
        true
    };
    store.tables().visit_ended(RowId::all(job), visit).unwrap();
    assert!(seen.into_iter().eq(1..=1_200));

    for task in [2, 200, 400, 600, 800, 401] {
        let ended = store.ended(row(job, task)).unwrap().unwrap();
        store.batch.amend_ended(row(job, task), EndedRecord { node: "b".into(), ..ended }.into());
        store.commit().unwrap();
        assert_eq!(store.ended(row(job, task)).unwrap().unwrap().node, "b");
    }
    // By now the first endings are no longer in any memory.
    store
        .batch
        .end_task(row(job, 1_201), EndedRecord { sequence: 1_201, ..Default::default() }.into());
    store.commit().unwrap();
    for after in [1_199, 1_200] {
        let endings = store.tables().endings_after(job, after, 9).unwrap();
        assert!(endings.iter().map(|(sequence, _)| *sequence).eq(after + 1..=1_201));
    }
}

fn task_records_are_read_as_last_written(store: &mut Store) {
    let job_of = |store: &Store, owner, task| {
        let later = (0..9).map(|next| [next; 16]);
        store.tables().expect_task_records(owner, &[task; 16], later).unwrap();
        store.task_record(owner, &[task; 16]).unwrap().map(|record| record.job)
    };
    assert_eq!(job_of(store, "ada", 1), None);
    for job in [Some(1), Some(2), None] {
        let record = job.map(|job| pb::TaskRecord { job, ..Default::default() });
        store.batch.save_task_record("ada", [2; 16], record.as_ref());
        store.commit().unwrap();
        assert_eq!([job_of(store, "ada", 2), job_of(store, "bo", 2)], [job, None]);
    }
}

fn a_reader_sees_one_commit(store: &mut Store) {
    let reader = store.open_reader().unwrap();
    let task = row(add_job(store, 1, "").job_id(), 1);
    let seen =
        || (reader.jobs(None, false, 10).unwrap().len(), reader.ended(task).unwrap().is_some());
    store.commit().unwrap();
    add_job(store, 2, "");
    store.batch.end_task(task, EndedRecord { sequence: 1, ..Default::default() }.into());
    reader.begin_snapshot().unwrap();
    store.commit().unwrap();
    assert_eq!(seen(), (1, false));
    reader.begin_snapshot().unwrap();
    assert_eq!(seen(), (2, true));
}
