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
    let fleet = Fleet::on_sqlite("").and_agents(&[2]);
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
    fleet.prints("submit --detach --out {} -c 'head -c 100000 /dev/urandom >{}' 1 2 3 4 5 6 7 8 9");
    eventually("the job has run", || fleet.job("1")["state"] == "succeeded");
    let mut jobs = jobs_client(&fleet).await;
    let undelivered = (1..=9).map(|task| pb::Undelivered { task, detail: "no room".to_owned() });
    let job = find_job(&mut jobs, "1").await.key;
    let request =
        pb::CollectRequest { job, undelivered: undelivered.collect(), ..Default::default() };
    assert_eq!(jobs.collect(request).await.unwrap().get_ref().tasks.unwrap().failed, 9);

    fleet.prints("submit --out {} -c 'head -c 400000 /dev/zero >{}' other");
    fleet.prints("fetch 1 --to roomy");
    let size = |task| fleet.path(format!("roomy/{task}")).metadata().unwrap().len();
    assert!((1..=9).all(|task| size(task) == 100_000));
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

#[test]
fn a_job_fills_every_slot_although_its_shared_file_and_another_job_fill_the_spool() {
    let mut fleet = Fleet::with_options("--spool-limit 1M");
    fleet.add_agent("node", "--slots 3");
    fleet.save("parked", vec![0; 1_000_000]);
    fleet.prints("submit --detach --require absent --in {} -c 'true {}' parked");
    fleet.save("model", vec![9; 2_000_000]);
    (1..=3).for_each(|input| fleet.save(input.to_string(), vec![input; 25_000]));
    let _submit = fleet.begin("submit --shared model --in {} -c 'sleep 600 #{}' 1 2 3");
    eventually("all three run", || fleet.job("2")["tasks"]["running"] == 3);
}

#[test]
fn a_job_whose_own_inputs_fill_the_spool_says_so_beside_an_idle_slot() {
    let mut fleet = Fleet::with_options("--spool-limit 1M");
    fleet.add_agent("node", "--slots 2");
    (1..=2).for_each(|input| fleet.save(input.to_string(), vec![input; 700_000]));
    let _submit = fleet.begin("submit --in {} -c 'sleep 600 #{}' 1 2");
    eventually("it says what would help", || {
        fleet.job("1")["hint"].as_str().is_some_and(|hint| hint.contains("--spool-limit"))
    });
}

#[test]
#[ignore = "needs root"]
fn output_that_has_filled_a_fleets_disk_waits_and_no_task_runs_twice() {
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=32m tmpfs small; trap 'kill $(jobs -p); wait' EXIT
         node=$CLUSTER_HOME; export CLUSTER_HOME=$PWD/small/home
         cluster init --address {} >&2; cluster coordinator &
         until cluster status >&2; do sleep .05; done; token=$(cluster token create --role agent)
         CLUSTER_HOME=$node cluster join $token --name node >&2
         CLUSTER_HOME=$node cluster agent --name node --slots 4 &
         seq 12 | cluster submit --detach -c \"echo {{}} >>$PWD/ran; head -c 3M /dev/urandom\" >&2
         until [ $(du -sm small | cut -f1) -ge 25 ] && cluster status 1 --json | grep -q 'disk is full'
         do sleep .1; done
         mount -o remount,size=128m small; cluster wait 1 | wc -c; wc -l <ran",
        port.address()
    );
    let ran = Process::spawn(sandbox.program("unshare").args(["--mount", "bash", "-ec", &script]));
    assert_eq!(ended(ran, 0).stdout, format!("{}\n12\n", 36 << 20));
}
