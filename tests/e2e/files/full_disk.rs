//! A disk that fills up: an error that names the path, and never a shortened success.

use super::*;

/// Runs a script in a mount namespace in which the folder `small` holds only 16 MiB.
fn with_small_disk(site: &Sandbox, script: &str) -> Printed {
    // The local cluster must be gone with the namespace, and the harness cannot see this home.
    let stop = "cat $CLUSTER_HOME/hosts/*/local/lock | xargs kill";
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=16m tmpfs small; trap '{stop}' EXIT; {script}"
    );
    Process::spawn(site.program("unshare").args(["--mount", "bash", "-ec", &script])).exits(0)
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_under_an_output_fails_that_task_until_there_is_room() {
    let site = Sandbox::new();
    let ran = with_small_disk(
        &site,
        "cluster submit --out small/{} -c 'head -c {} /dev/zero >small/{}' 1000 20000000 || echo $?
         ls -A small; cluster fetch last --to roomy; wc -c <roomy/small/20000000",
    );
    assert_eq!(ran.says("small/20000000: No space left").stdout, "1\n1000\n20000000\n");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_under_a_node_fails_only_the_tasks_that_do_not_fit() {
    let site = Sandbox::new();
    site.save("large", noise(20 << 20, 1));
    site.save("tiny", "tiny\n");
    let ran = with_small_disk(
        &site,
        "export CLUSTER_HOME=$PWD/small/home
         cluster submit -j1 --in {} -c 'cat {}' large tiny || echo $?
         cluster submit -c 'head -c {} /dev/zero' 20000000 >printed || echo $?
         cluster submit -c echo still working",
    );
    let ran = ran.says("task 1").says("small/home").says("No space left");
    assert_eq!(sorted(&ran.stdout), ["1", "1", "still", "tiny", "working"]);
}

#[test]
#[ignore = "needs root"]
fn a_batch_far_larger_than_the_coordinators_disk_flows_through_it() {
    let (site, port) = (Sandbox::new(), Port::reserve());
    (10..50).for_each(|seed| site.save(format!("data/{seed}"), noise(3 << 20, seed)));
    site.save("data/30-huge", noise(50 << 20, 1));
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=40m tmpfs small; trap 'kill $(jobs -p); wait' EXIT
         node=$CLUSTER_HOME; export CLUSTER_HOME=$PWD/small/home
         cluster init --address {}; cluster coordinator &
         until cluster status; do sleep .05; done; token=$(cluster token create --role agent)
         CLUSTER_HOME=$node cluster join $token --name node
         CLUSTER_HOME=$node cluster agent --name node --slots 2 &
         cluster submit --in {{}} --out out/{{/}} -c 'tac {{}} >out/{{/}}' data/*",
        port.address()
    );
    let ran = Process::spawn(site.program("unshare").args(["--mount", "bash", "-ec", &script]));
    ran.exits(1).says("data/30-huge: cannot upload it").says("No space left");
    assert_eq!(site.list("out").len(), 40);
}

#[test]
#[ignore = "needs root"]
fn a_run_says_that_a_file_on_a_node_does_not_fit_the_coordinators_disk_and_ends_once_it_does() {
    let (site, port) = (Sandbox::new(), Port::reserve());
    let make = "[[step]]\nname = 'make'\nout = ['middle']\nrun = 'head -c 12M /dev/zero >middle'\n";
    let count = "[[step]]\nname = 'count'\nin = ['middle']\nout = ['n']\nrun = 'wc middle >n'\n";
    site.save("workflow.toml", format!("{make}{count}"));
    site.save("shorter", make);
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=40m tmpfs small; trap 'kill $(jobs -p); wait' EXIT
         node=$CLUSTER_HOME; export CLUSTER_HOME=$PWD/small/home
         cluster init --address {}; cluster coordinator &
         until cluster status; do sleep .05; done; token=$(cluster token create --role agent)
         CLUSTER_HOME=$node cluster join $token --name node
         CLUSTER_HOME=$node cluster agent --name node --slots 1 &
         cluster run; cp shorter workflow.toml; head -c 22M /dev/zero >small/filler
         cluster run & run=$!
         until cluster status last --json | grep -q 'disk is full'; do kill -0 $run; sleep .1; done
         rm small/filler; wait $run",
        port.address()
    );
    let ran = Process::spawn(site.program("unshare").args(["--mount", "bash", "-ec", &script]));
    ran.exits(0).says("cannot take a file from its node");
    assert_eq!(site.path("middle").metadata().unwrap().len(), 12 << 20);
}

/// Starts a job whose small outputs cannot all fit, and waits until they have filled the disk.
const FILL_THE_STORE: &str = "
    export CLUSTER_HOME=$PWD/small/home CLUSTER_AGENT_SLOTS=2
    seq 500 | cluster submit --detach -c 'printf %15000s {}' >/dev/null
    until cluster status 1 --json | grep -q 'disk is full'; do sleep .1; done";

#[test]
#[ignore = "needs root"]
fn a_job_that_has_filled_the_store_can_be_cancelled_and_removed() {
    let script = format!(
        "head -c 6M /dev/zero >small/filler; {FILL_THE_STORE}
         cluster cancel 1 >&2; cluster remove 1 >&2
         until cluster submit -c echo again; do sleep .1; done"
    );
    assert_eq!(with_small_disk(&Sandbox::new(), &script).stdout, "again\n");
}

#[test]
#[ignore = "needs root"]
fn a_job_that_has_filled_the_store_goes_on_whole_once_there_is_room() {
    let script = format!(
        "head -c 6M /dev/zero >small/filler; {FILL_THE_STORE}
         mount -o remount,size=64m small; cluster wait -k 1 | wc -c"
    );
    assert_eq!(with_small_disk(&Sandbox::new(), &script).stdout, "7500000\n");
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_another_program_fills_leaves_status_cancel_and_remove_working() {
    let ran = with_small_disk(
        &Sandbox::new(),
        "export CLUSTER_HOME=$PWD/small/home
         cluster submit --detach -c 'touch started; sleep 600' a >&2
         until [ -e started ]; do sleep .1; done
         cat /dev/zero >small/filler || true
         cluster status >&2; cluster cancel 1 >&2; cluster remove 1 >&2
         cluster submit -c echo refused || echo $?
         rm small/filler; cluster submit -c echo again",
    );
    assert_eq!(ran.says("No space left").stdout, "3\nagain\n");
}
