//! Bytes that flow on while the coordinator is still storing them, from sources that fail.

use std::{
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

use cluster_proto::{
    pb::{self, blobs_client::BlobsClient},
    transport::Dialer,
};

use super::*;

const SIZE: usize = 16 * MIB;
const STALL_AT: usize = 3 * MIB + MIB / 2;

fn cached_bytes(fleet: &Fleet) -> Vec<usize> {
    let files = files_in(&fleet.home(), "cache");
    files.iter().flat_map(fs::metadata).map(|file| file.len() as usize).collect()
}

/// A job whose input has stalled on its way to the coordinator, and has reached `nodes` so far.
fn stalled_input(fleet: &Fleet, options: &str, nodes: usize) -> (Arc<Relay>, Process) {
    fleet.save("input", noise(SIZE));
    let relay = Relay::for_submitter(fleet);
    relay.stall_after(STALL_AT);
    let whole = fleet.path("input");
    let job = format!("submit {options} -c 'cmp input {} #{{}}'", whole.display());
    let submit = fleet.begin(&job);
    eventually("its start is on the nodes", || {
        cached_bytes(fleet).iter().filter(|bytes| **bytes >= 2 * MIB).count() == nodes
    });
    (relay, submit)
}

/// The inode of a file with no name into which the submitter has downloaded something.
fn early_output(submit: &Process) -> Option<u64> {
    let open = fs::read_dir(format!("/proc/{}/fd", submit.pid())).ok()?.flatten();
    let mut files = open.flat_map(|link| fs::metadata(link.path()));
    files.find(|file| file.nlink() == 0 && file.len() >= 2 * MIB as u64).map(|file| file.ino())
}

/// A job whose output has stalled on its way from `node1`, and has reached the submitter so far.
fn stalled_output(fleet: &Fleet) -> (Arc<Relay>, Process, u64) {
    fleet.save("whole", noise(SIZE));
    let relay = Relay::for_agent(fleet, "node1");
    relay.stall_after(STALL_AT);
    let job = format!("submit --out {{}} -c 'cp {} {{}}' made", fleet.path("whole").display());
    let submit = fleet.begin(&job);
    eventually("its start is with the submitter", || early_output(&submit).is_some());
    assert!(!fleet.path("made").exists() && fleet.job("1")["tasks"]["succeeded"] == 0);
    let inode = early_output(&submit).unwrap();
    (relay, submit, inode)
}

#[test]
fn an_input_flows_on_to_the_one_node_that_then_runs_its_task() {
    let fleet = Fleet::with_agents(&[1, 1]);
    let (relay, submit) = stalled_input(&fleet, "--in {} input", 1);
    assert_eq!(fleet.job("1")["tasks"]["running"], 0);
    let early = files_in(&fleet.home(), "cache")[0].metadata().unwrap().ino();
    relay.go_on();
    ended(submit, 0);
    assert_eq!(cached_bytes(&fleet), [SIZE]);
    assert_eq!(files_in(&fleet.home(), "cache")[0].metadata().unwrap().ino(), early);
    assert_eq!(fleet.job("1")["bytes_in"], SIZE);
}

#[test]
fn a_shared_file_flows_on_to_as_many_nodes_as_it_has_tasks_and_survives_a_cut() {
    let fleet = Fleet::with_agents(&[1, 1, 1]);
    let (relay, submit) = stalled_input(&fleet, "--shared input a b", 2);
    relay.cut(false);
    ended(submit, 0);
}

#[test]
fn a_submitter_that_dies_leaves_no_node_waiting_and_the_next_one_finishes_the_job() {
    let fleet = Fleet::with_agents(&[1]);
    let (relay, submit) = stalled_input(&fleet, "--in {} input", 1);
    drop(submit);
    relay.cut(true);
    eventually("the node gives up", || cached_bytes(&fleet).is_empty());
    fleet.prints("wait 1");
}

#[test]
fn an_input_that_is_not_what_its_hash_said_fails_its_task_and_stays_nowhere() {
    let fleet = Fleet::with_agents(&[1]);
    let (relay, submit) = stalled_input(&fleet, "--in {} input", 1);
    let input = fs::File::options().write(true).open(fleet.path("input")).unwrap();
    input.write_all_at(b"changed", SIZE as u64 - 10).unwrap();
    relay.go_on();
    ended(submit, 1).says("it changed while it was being read");
    eventually("it is gone", || cached_bytes(&fleet).is_empty() && partial_bytes(&fleet) == 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_node_that_could_not_run_the_job_cannot_read_its_input_early() {
    let fleet = Fleet::with_agents(&[1, 1]);
    let (_relay, _submit) = stalled_input(&fleet, "--on node1 --in {} input", 1);
    let hash = blake3::hash(&noise(SIZE)).as_bytes().to_vec().into();
    let request = pb::DownloadRequest { hash, arriving: true, ..Default::default() };
    for (node, may_read) in [("node1", true), ("node2", false)] {
        let identity = fleet.local_dir().with_file_name("agents").join(node).join("identity");
        let mut blobs = BlobsClient::new(Dialer::tls(identity).connect().await.unwrap());
        assert_eq!(blobs.download(request.clone()).await.is_ok(), may_read, "{node}");
    }
}

#[test]
fn an_output_flows_on_to_the_submitter_and_gets_its_name_only_with_the_result() {
    let fleet = Fleet::with_agents(&[1]);
    let (relay, submit, early) = stalled_output(&fleet);
    relay.go_on();
    ended(submit, 0);
    assert!(fs::read(fleet.path("made")).unwrap() == noise(SIZE));
    let [made, whole] = ["made", "whole"].map(|name| fleet.path(name).metadata().unwrap());
    assert_eq!((made.ino(), made.mode()), (early, whole.mode()));
}

#[test]
fn a_node_that_dies_in_the_middle_of_an_output_gives_way_to_another() {
    let mut fleet = Fleet::with_options("--agent-timeout 5s");
    fleet.add_agent("node1", "--slots 1");
    let (_stalled, submit, _) = stalled_output(&fleet);
    // Its stalled connection stays open, as if the host had lost power.
    fleet.stop_agent("node1", Signal::KILL);
    fleet.add_agent("node2", "--slots 1");
    ended(submit, 0);
    assert!(fs::read(fleet.path("made")).unwrap() == noise(SIZE));
}
