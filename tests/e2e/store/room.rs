//! Every byte is under some limit, and its room comes back.

use std::io::Write;

use super::*;

/// Runs the sweep that comes a second after each start, once jobs are no longer too fresh for it.
fn apply_retention_size(fleet: &mut Fleet, size: &str) {
    let settings = format!("[coordinator]\nretention-size = \"{size}\"\n");
    fs::write(fleet.home().join("config.toml"), settings).unwrap();
    fleet.restart_coordinator(Signal::TERM);
}

#[test]
fn the_blocks_of_a_cancelled_pipe_count_towards_retention() {
    let mut fleet = Fleet::with_agents(&[1]);
    ended(fleet.shell("seq 500000 | cluster submit --detach --pipe -c 'sleep 600'"), 0);
    fleet.prints("cancel 1");
    assert!(blob_count(&fleet) > 1);
    apply_retention_size(&mut fleet, "1M");
    eventually("the job and its blocks are gone", || {
        fleet.job("1").is_null() && blob_count(&fleet) == 0
    });
}

#[test]
fn a_job_that_was_cut_short_gives_its_room_in_the_spool_back() {
    let mut fleet = Fleet::with_options("--spool-limit 1M");
    fleet.add_agent("node", "--slots 1");
    fleet.save("model", vec![1; 900_000]);
    fleet.save("input", vec![2; 500_000]);
    let (submit, mut items) = fleet.begin_piped("submit --shared model -c 'true {}'");
    items.write_all(b"a\n").unwrap();
    eventually("a task has run", || fleet.job("1")["tasks"]["succeeded"] == 1);
    drop(submit);
    eventually("the job is cut short", || fleet.job("1")["finished"] == true);
    fleet.prints("submit --detach --in {} -c 'true {}' input");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn retention_by_size_looks_past_any_number_of_jobs_that_it_must_spare() {
    let mut fleet = Fleet::with_agents(&[4]);
    let jobs = jobs_client(&fleet).await;
    let unread = (0..205).map(|_| async {
        let items = vec![pb::Item { values: vec!["seq 5000".into()], ..Default::default() }];
        jobs.clone().submit(pb::SubmitRequest { items, ..Default::default() }).await.unwrap();
    });
    futures_util::future::join_all(unread).await;
    eventually("they have all run", || fleet.job("205")["finished"] == true);
    fleet.prints("submit --name read -c echo a");
    apply_retention_size(&mut fleet, "1K");
    eventually("the job that was read is deleted", || fleet.job("read").is_null());
    assert_eq!(fleet.prints("logs 1"), numbers(5_000));
}

#[test]
fn the_database_shrinks_when_a_job_is_removed() {
    let fleet = Fleet::with_agents(&[2]);
    fleet.save("items", numbers(200));
    fleet.prints("submit -c 'printf %15000s {}' :::: items");
    let size = || {
        let files = ["cluster.db", "cluster.db-wal"].map(|name| store_folder(&fleet).join(name));
        files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>()
    };
    assert!(size() > 3_000_000);
    fleet.prints("remove 1");
    eventually("the room is back", || size() < 300_000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn undelivered_outputs_stay_although_they_take_most_of_the_spool() {
    let mut fleet = Fleet::with_options("--spool-limit 1M");
    fleet.add_agent("node", "--slots 1");
    fleet.prints("submit --detach --out {} -c 'yes {} | head -c 100000 >{}' 1 2 3 4 5 6 7 8 9");
    eventually("the job has run", || fleet.job("1")["finished"] == true);
    let mut jobs = jobs_client(&fleet).await;
    let undelivered = (1..=9).map(|task| pb::Undelivered { task, detail: "no room".to_owned() });
    let job = find_job(&mut jobs, "1").await.key;
    let request =
        pb::CollectRequest { job, undelivered: undelivered.collect(), ..Default::default() };
    assert_eq!(jobs.collect(request).await.unwrap().get_ref().tasks.unwrap().failed, 9);

    fleet.prints("submit --out {} -c 'head -c 400000 /dev/zero >{}' other");
    fleet.prints("fetch 1 --to roomy");
    assert!((1..=9).all(|task| fleet.contents(format!("roomy/{task}")).len() == 100_000));
    assert_eq!(fleet.job("1")["state"], "succeeded");
    assert_eq!(blob_count(&fleet), 0);
}

#[test]
fn a_full_spool_names_the_job_that_fills_it() {
    let mut fleet = Fleet::with_options("--spool-limit 1M");
    fleet.add_agent("node", "--slots 1");
    fleet.prints("submit --detach --out {} -c 'head -c 900000 /dev/urandom >{}' large");
    eventually("the first job has run", || fleet.job("1")["finished"] == true);
    fleet.prints("submit --detach --out {} -c 'head -c 200000 /dev/urandom >{}' a b c");
    eventually("the second job says why it waits", || {
        fleet.job("2")["reason"]
            .as_str()
            .is_some_and(|reason| reason.contains("most of them job 1's"))
    });
    fleet.prints("remove 1");
    eventually("the second job goes on", || fleet.job("2")["state"] == "succeeded");
}
