//! The background process that runs jobs when a home has no fleet.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn submits_that_start_together_share_one_cluster() {
    let sandbox = Sandbox::with_slots(2);
    let submits: Vec<_> =
        (0..6).map(|item| sandbox.begin(&format!("submit -c {GATED} {item}"))).collect();
    eventually("all have a job", || sandbox.listed("status").len() == 6);
    sandbox.await_starts(2);
    assert_eq!(sandbox.starts().len(), 2);
    sandbox.open_gate();
    for (item, submit) in submits.into_iter().enumerate() {
        assert_eq!(ended(submit, 0).stdout, format!("{item}\n"));
    }
    assert_eq!(fs::metadata(sandbox.home()).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn it_exits_when_idle_but_not_before_a_detached_job_ends() {
    let (busy, idle) = (Sandbox::new(), Sandbox::new());
    busy.prints(&format!("submit --detach -c {GATED} a"));
    idle.prints("submit -c echo a");
    eventually("the idle one exits", || idle.local_pid().is_none());
    assert!(is_alive(busy.await_starts(1)[0].pid));
    busy.open_gate();
    assert_eq!(busy.prints("wait 1"), "a\n");
    assert_eq!(idle.prints("logs 1"), "a\n");
}

#[test]
fn a_submit_that_arrives_as_it_exits_runs_once() {
    let sandbox = Sandbox::new();
    for item in 1..=10 {
        let submit = sandbox.begin(&format!("submit -c 'echo {{}} >>ran' {item}"));
        ended(submit, 0);
        send(sandbox.local_pid().unwrap(), Signal::TERM);
    }
    assert_eq!(sandbox.contents("ran"), numbers(10));
}

#[test]
fn it_holds_none_of_its_first_callers_descriptors() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "sleep 600\n");
    let script = "cluster submit --detach jobs 2>&1 7>&1 | cat";
    assert!(ended(sandbox.shell(script), 0).stdout.contains('1'));
    assert_eq!(sandbox.job("1")["finished"], false);
}

#[test]
fn each_job_has_its_own_submitters_directory_environment_and_umask() {
    let sandbox = Sandbox::new();
    let script = r#"set -e; mkdir a b; echo 'echo ${PWD##*/} $ONE/$TWO $(umask)' >jobs
        (cd a; umask 027; ONE=1 cluster submit ../jobs)
        (cd b; umask 002; TWO=2 cluster submit ../jobs)"#;
    assert_eq!(ended(sandbox.shell(script), 0).stdout, "a 1/ 0027\nb /2 0002\n");
}

#[test]
fn after_a_kill_jobs_are_paused_and_only_running_attempts_are_lost() {
    let sandbox = Sandbox::with_slots(1);
    let gated = "echo b $CLUSTER_NODE $$ >>started; until [ -e gate ]; do sleep 0.02; done";
    sandbox.save("jobs", format!("echo a >>ran\n{gated}\necho c >>ran\n"));
    sandbox.prints("submit --detach jobs");
    let running = sandbox.await_starts(1)[0].pid;
    eventually("the first result is stored", || sandbox.job("1")["tasks"]["succeeded"] == 1);
    send(sandbox.local_pid().unwrap(), Signal::KILL);
    eventually("its task dies with it", || !is_alive(running));
    assert_eq!(sandbox.job("1")["state"], "paused");
    assert_eq!(sandbox.started_items(), ["b"]);
    sandbox.open_gate();
    sandbox.prints("wait 1");
    assert_eq!(sandbox.started_items(), ["b", "b"]);
    assert_eq!(sandbox.contents("ran"), "a\nc\n");
}

#[test]
fn a_waiting_submit_rides_through_a_kill() {
    let sandbox = Sandbox::with_slots(1);
    let submit = sandbox.begin(&format!("submit -k -c {GATED} a b"));
    sandbox.await_starts(1);
    send(sandbox.local_pid().unwrap(), Signal::KILL);
    sandbox.await_starts(2);
    sandbox.open_gate();
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
}

#[test]
fn it_has_a_slot_for_each_cpu_that_it_may_use() {
    let sandbox = Sandbox::new();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut one = rustix::thread::CpuSet::new();
    one.set((0..).find(|cpu| allowed.is_set(*cpu)).unwrap());
    rustix::thread::sched_setaffinity(None, &one).unwrap();
    let slots = sandbox.listed("nodes")[0]["slots"].clone();
    rustix::thread::sched_setaffinity(None, &allowed).unwrap();
    assert_eq!(slots, 1);
}

#[test]
fn a_home_too_long_for_a_socket_address_works() {
    let sandbox = Sandbox::new();
    let long = sandbox.path("long".repeat(40));
    fs::create_dir(sandbox.home()).unwrap();
    std::os::unix::fs::symlink(sandbox.home(), &long).unwrap();
    let submit = Process::spawn(sandbox.line("submit -c echo a").env("CLUSTER_HOME", long));
    assert_eq!(ended(submit, 0).stdout, "a\n");
}

#[test]
fn its_damaged_store_is_named_and_never_replaced() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit -c echo a");
    send(sandbox.local_pid().unwrap(), Signal::TERM);
    eventually("it stops", || sandbox.local_pid().is_none());
    let store = sandbox.local_dir().join("store/cluster.db");
    fs::write(&store, "not a database".repeat(1_000)).unwrap();
    sandbox.exits(3, "submit -c echo a").says("cluster.db is damaged");
    assert!(fs::read_to_string(store).unwrap().starts_with("not a database"));
}

#[test]
fn silent_tasks_add_no_files() {
    let sandbox = Sandbox::with_slots(2);
    sandbox.save("jobs", "/bin/true\n".repeat(1_000));
    sandbox.prints("submit jobs");
    let files = ended(sandbox.shell("ls -RA \"$CLUSTER_HOME\""), 0).stdout;
    assert!(files.lines().count() < 100, "{files}");
}

#[test]
fn an_agents_home_runs_jobs_locally_only_when_told_to() {
    let (fleet, node) = (Fleet::with_options(""), Sandbox::new());
    node.prints(&format!("join {}", fleet.prints("token create --role agent").trim()));
    node.exits(3, "submit -c echo a").says("--local");
    node.exits(1, "--local submit -c false a").says("`cluster --local retry 1`");
}

#[test]
fn a_command_with_other_ulimits_than_the_local_cluster_is_told() {
    let sandbox = Sandbox::with_slots(2);
    sandbox.prints(&format!("submit --detach -c {GATED} a"));
    ended(sandbox.shell("ulimit -Sn 200; cluster submit -c true a"), 0).says("other ulimits");
}
