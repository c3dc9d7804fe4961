//! How bulk data gets through: the cache, the spool, detached jobs and crashes.

use super::*;

const COPY: &str = "--in {} --out {}.out -c 'cp {} {}.out'";

/// Saves the files `data/1` and so on, and returns their names for a command line.
fn save_inputs(site: &Sandbox, count: u64, size: usize) -> String {
    (1..=count).for_each(|seed| site.save(format!("data/{seed}"), noise(size, seed)));
    (1..=count).map(|seed| format!(" data/{seed}")).collect()
}

#[track_caller]
fn assert_copied(site: &Sandbox, folder: &str, count: u64, size: usize) {
    for seed in 1..=count {
        assert!(site.read(format!("{folder}/{seed}.out")) == noise(size, seed), "{seed}");
    }
    assert!(!site.list(folder).iter().any(|name| name.ends_with(".part")));
}

#[test]
fn an_input_that_many_tasks_and_jobs_share_crosses_once_per_node() {
    let fleet = Fleet::with_agents(&[1, 1]);
    fleet.save("model", noise(1 << 20, 1));
    let meet =
        "touch $HERE/$CLUSTER_NODE; until [ -e $HERE/node1 -a -e $HERE/node2 ]; do sleep .02; done";
    for (option, crossed) in [("--in", 2 << 20), ("--shared", 0)] {
        let submit = format!("cluster submit --env HERE=$PWD {option} model -c '{meet} #{{}}'");
        fleet.shell(&format!("seq 60 | {submit}")).exits(0);
        assert_eq!(fleet.job("last")["bytes_in"], crossed);
    }
}

#[test]
fn an_input_of_every_task_crosses_once_though_it_exceeds_the_cache() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("node", "--slots 1 --cache-limit 100K");
    fleet.save("model", noise(1 << 20, 1));
    fleet.shell("seq 10 | cluster submit --max-running 1 --in model -c true").exits(0);
    assert_eq!(fleet.job("last")["bytes_in"], 1 << 20);
}

#[test]
fn wait_delivers_for_the_owner_in_any_home_and_only_follows_for_others() {
    let fleet = Fleet::with_agents(&[1]);
    let (ada, elsewhere) = (Sandbox::new(), Sandbox::new());
    ada.prints(&format!("join {} --name ada", fleet.prints("token create --role user").trim()));
    let copy =
        format!("mkdir $CLUSTER_HOME; cp -a {}/identity $CLUSTER_HOME", ada.home().display());
    elsewhere.shell(&copy).exits(0);
    for (command, collector) in [("wait", &ada), ("wait", &elsewhere), ("fetch", &*fleet)] {
        let job = ada.prints("submit --detach --out {} -c 'echo made >{}' a");
        fleet.exits(0, &format!("wait {}", job.trim())).says("belongs to ada");
        assert!(fleet.list(".").is_empty());
        collector.prints(&format!("{command} {}", job.trim()));
        assert_eq!(collector.contents("a"), "made\n");
    }
}

#[test]
fn a_batch_far_larger_than_the_spool_flows_through_a_submitter_that_is_suspended() {
    let mut fleet = Fleet::with_options("--spool-limit 1M");
    fleet.add_agent("node", "--slots 2 --cache-limit 1M");
    let inputs = save_inputs(&fleet, 40, 400_000);
    fleet.exits(3, &format!("submit --detach {COPY} {inputs}")).says("spool");
    let submit = fleet.begin(&format!("submit {COPY} {inputs}"));
    eventually("an output has come", || fleet.path("data/1.out").exists());
    submit.signal(Signal::STOP);
    eventually("the job waits for it", || fleet.job("last")["reason"].as_str() > Some(""));
    submit.signal(Signal::CONT);
    submit.exits(0);
    assert_copied(&fleet, "data", 40, 400_000);
}

#[test]
fn a_file_larger_than_the_spool_still_gets_through() {
    let mut fleet = Fleet::with_options("--spool-limit 100K");
    fleet.add_agent("node", "--slots 2");
    let inputs = save_inputs(&fleet, 3, 500_000);
    fleet.prints(&format!("submit {COPY} {inputs}"));
    assert_copied(&fleet, "data", 3, 500_000);
}

#[test]
fn a_detached_job_needs_its_inputs_no_more_and_wait_or_fetch_delivers() {
    everywhere(|site| {
        for (collect, folder) in [("wait last", "data"), ("fetch last --to got", "got/data")] {
            let inputs = save_inputs(site, 3, 100_000);
            site.prints(&format!("submit --detach {COPY} {inputs}"));
            fs::remove_dir_all(site.path("data")).unwrap();
            eventually("the job succeeds", || site.job("last")["state"] == "succeeded");
            site.prints(collect);
            assert_copied(site, folder, 3, 100_000);
        }
        site.exits(0, "fetch last").says("collected before");
    });
}

#[test]
fn transfers_survive_kills_of_the_coordinator_the_agent_and_the_submitter() {
    let mut fleet = Fleet::with_options("--spool-limit 4M");
    fleet.add_agent("node", "--slots 2");
    let inputs = save_inputs(&fleet, 48, 1 << 20);
    let delivered = |fleet: &Fleet, count: usize| {
        let outputs = || fleet.list("data").iter().filter(|name| name.ends_with(".out")).count();
        eventually("more outputs have come", || outputs() >= count);
    };
    let submit = fleet.begin(&format!("submit {COPY} {inputs}"));
    delivered(&fleet, 4);
    fleet.restart_coordinator(Signal::KILL);
    delivered(&fleet, 14);
    fleet.stop_agent("node", Signal::KILL);
    fleet.add_agent("node", "--slots 2");
    delivered(&fleet, 24);
    drop(submit);
    fleet.prints("wait last");
    assert_copied(&fleet, "data", 48, 1 << 20);
    fleet.assert_scratch_empties();
}

#[test]
fn a_later_job_reads_its_inputs_once_the_earlier_one_has_delivered() {
    everywhere(|site| {
        site.prints("submit --detach --name first --out {} -c 'echo made >{}' a");
        let second = site.begin(&format!("submit --after first {COPY} a"));
        eventually("it waits", || site.job("last")["id"] == 2);
        site.prints("wait first");
        second.exits(0);
        assert_eq!(site.contents("a.out"), "made\n");
    });
}

#[test]
fn an_interrupt_keeps_the_outputs_of_finished_tasks() {
    let site = Sandbox::with_slots(2);
    let submit = site.begin("submit -k --out {} -c 'sleep {}; touch {}' 600 0");
    eventually("one task has ended", || site.job("last")["tasks"]["succeeded"] == 1);
    submit.signal(Signal::INT);
    submit.exits(130);
    assert_eq!(site.list("."), ["0"]);
}
