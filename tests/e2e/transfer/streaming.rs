//! Bytes that flow on while the coordinator is still storing them, from sources that fail.

use std::{
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
    thread,
    time::Duration,
};

use cluster_proto::{
    pb::{self, blobs_client::BlobsClient},
    transport::Dialer,
};
use tonic::{Code, Status, Streaming};

use super::*;

const SIZE: usize = 16 * MIB;
const STALL_AT: usize = 3 * MIB + MIB / 2;

fn cached_bytes(fleet: &Fleet) -> Vec<usize> {
    let files = nodes_caches(fleet);
    files.iter().flat_map(fs::metadata).map(|file| file.len() as usize).collect()
}

/// Not the coordinator's, which it has with a bucket.
fn nodes_caches(fleet: &Fleet) -> Vec<PathBuf> {
    files_in(&fleet.local_dir().with_file_name("agents"), "cache")
}

/// A job whose input has stalled on its way to the coordinator, and has reached a node so far.
/// Its tasks go on for as long as there is a file called `hold`.
fn stalled_input(fleet: &Fleet, options: &str) -> (Arc<Relay>, Process) {
    fleet.save("input", noise(SIZE));
    let relay = Relay::for_submitter(fleet);
    relay.stall_after(STALL_AT);
    let [whole, hold] = ["input", "hold"].map(|name| fleet.path(name).display().to_string());
    let command = format!("while [ -e {hold} ]; do sleep 0.1; done; cmp input {whole} #{{}}");
    let submit = fleet.begin(&format!("submit {options} -c '{command}'"));
    eventually("its start is on a node", || {
        cached_bytes(fleet).iter().any(|bytes| *bytes >= 2 * MIB)
    });
    (relay, submit)
}

/// Of `node1` and `node2`: the one that has the start of the input, and the other.
fn chosen_and_other(fleet: &Fleet) -> (&'static str, &'static str) {
    let is_first = nodes_caches(fleet)[0].iter().any(|part| part == "node1");
    if is_first { ("node1", "node2") } else { ("node2", "node1") }
}

async fn read_early(fleet: &Fleet, node: &str) -> Result<Streaming<pb::DownloadResponse>, Status> {
    let hash = blake3::hash(&noise(SIZE)).as_bytes().to_vec().into();
    let request = pb::DownloadRequest { hash, arriving: true, ..Default::default() };
    let identity = fleet.local_dir().with_file_name("agents").join(node).join("identity");
    let mut blobs = BlobsClient::new(Dialer::tls(identity).connect().await.unwrap());
    Ok(blobs.download(request).await?.into_inner())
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
    let fleet = Fleet::behind_tunnel("").and_agents(&[1, 1]);
    let (relay, submit) = stalled_input(&fleet, "--in {} input");
    assert_eq!(fleet.job("1")["tasks"]["running"], 0);
    let early = nodes_caches(&fleet)[0].metadata().unwrap().ino();
    relay.go_on();
    ended(submit, 0);
    assert_eq!(cached_bytes(&fleet), [SIZE]);
    assert_eq!(nodes_caches(&fleet)[0].metadata().unwrap().ino(), early);
    assert_eq!(fleet.job("1")["bytes_in"], SIZE);
}

#[test]
fn a_shared_file_flows_on_and_survives_a_cut() {
    let fleet = Fleet::behind_tunnel("").and_agents(&[1, 1, 1]);
    let (relay, submit) = stalled_input(&fleet, "--shared input a b");
    relay.cut(false);
    ended(submit, 0);
}

#[test]
fn a_submitter_that_dies_leaves_no_node_waiting_and_the_next_one_finishes_the_job() {
    let fleet = Fleet::behind_tunnel("").and_agents(&[1]);
    let (relay, submit) = stalled_input(&fleet, "--in {} input");
    drop(submit);
    relay.cut(true);
    eventually("the node gives up", || cached_bytes(&fleet).is_empty());
    fleet.prints("wait 1");
}

#[test]
fn an_input_that_is_not_what_its_hash_said_fails_its_task_and_stays_nowhere() {
    let fleet = Fleet::behind_tunnel("").and_agents(&[1]);
    let (relay, submit) = stalled_input(&fleet, "--in {} input");
    let input = fs::File::options().write(true).open(fleet.path("input")).unwrap();
    input.write_all_at(b"changed", SIZE as u64 - 10).unwrap();
    relay.go_on();
    ended(submit, 1).says("it changed while it was being read");
    eventually("it is gone", || cached_bytes(&fleet).is_empty() && partial_bytes(&fleet) == 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn only_the_chosen_node_reads_an_input_early_and_it_is_one_that_may_run_the_job() {
    for options in ["--on node1 --in {} input", "--in {} input", "--shared input a b"] {
        let fleet = Fleet::behind_tunnel("").and_agents(&[1, 1]);
        let _stalled = stalled_input(&fleet, options);
        let (chosen, other) = chosen_and_other(&fleet);
        assert!(chosen == "node1" || !options.contains("--on"));
        assert!(read_early(&fleet, chosen).await.unwrap().message().await.is_ok(), "{options}");
        assert_eq!(read_early(&fleet, other).await.unwrap_err().code(), Code::NotFound);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_early_read_ends_when_the_task_goes_to_another_node() {
    for options in ["--in {} input", "--shared input a"] {
        let fleet = Fleet::behind_tunnel("").and_agents(&[1, 1]);
        fleet.save("hold", "");
        let (relay, submit) = stalled_input(&fleet, options);
        let (chosen, _) = chosen_and_other(&fleet);
        // Unread, it stops at the stream's window.
        let mut slow = read_early(&fleet, chosen).await.unwrap();
        fleet.prints(&format!("submit --detach --on {chosen} -c 'sleep 600 #{{}}' x"));
        eventually("the chosen node is busy", || fleet.job("2")["tasks"]["running"] == 1);
        relay.go_on();
        eventually("the task runs elsewhere", || fleet.job("1")["tasks"]["running"] == 1);
        // For at least as long as the coordinator's last answer is good.
        thread::sleep(Duration::from_millis(300));
        let end = loop {
            match slow.message().await {
                Ok(Some(_)) => {}
                end => break end.map(drop).map_err(|status| status.code()),
            }
        };
        assert_eq!(end, Err(Code::PermissionDenied), "{options}");
        fs::remove_file(fleet.path("hold")).unwrap();
        ended(submit, 0);
    }
}

#[test]
fn a_node_that_is_drained_gets_no_more_of_an_input() {
    let fleet = Fleet::behind_tunnel("").and_agents(&[1, 1]);
    let (relay, submit) = stalled_input(&fleet, "--in {} input");
    let (chosen, other) = chosen_and_other(&fleet);
    fleet.prints(&format!("drain {chosen}"));
    thread::sleep(Duration::from_millis(300));
    relay.go_on();
    ended(submit, 0);
    eventually("one node has it", || cached_bytes(&fleet) == [SIZE]);
    assert_eq!(chosen_and_other(&fleet).0, other);
}

#[test]
fn an_output_flows_on_to_the_submitter_and_gets_its_name_only_with_the_result() {
    let fleet = Fleet::behind_tunnel("").and_agents(&[1]);
    let (relay, submit, early) = stalled_output(&fleet);
    relay.go_on();
    ended(submit, 0);
    assert!(fs::read(fleet.path("made")).unwrap() == noise(SIZE));
    let [made, whole] = ["made", "whole"].map(|name| fleet.path(name).metadata().unwrap());
    assert_eq!((made.ino(), made.mode()), (early, whole.mode()));
}

#[test]
fn a_node_that_dies_in_the_middle_of_an_output_gives_way_to_another() {
    let mut fleet = Fleet::behind_tunnel("--agent-timeout 5s");
    fleet.add_agent("node1", "--slots 1");
    let (_stalled, submit, _) = stalled_output(&fleet);
    // Its stalled connection stays open, as if the host had lost power.
    fleet.stop_agent("node1", Signal::KILL);
    fleet.add_agent("node2", "--slots 1");
    ended(submit, 0);
    assert!(fs::read(fleet.path("made")).unwrap() == noise(SIZE));
}
