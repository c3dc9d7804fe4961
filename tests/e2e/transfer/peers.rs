//! Files that go from node to node, and sources that fail in the middle of one.

use std::{net::SocketAddr, os::unix::fs::FileExt, sync::Arc};

use cluster_proto::{
    pb,
    tls::{Credentials, PublicKey},
    transfer::read_from_peer,
    transport::Dialer,
};
use futures_util::TryStreamExt;
use procfs::{net::TcpState, process::FDTarget};

use super::*;
use crate::rig;

/// Too small to flow on while it is uploaded, so that the test decides who fetches it when.
const SIZE: usize = 7 * MIB;
const STALL_AT: usize = 4 * MIB + MIB / 2;

fn fleet_of(agents: &[&str]) -> Fleet {
    // No test may pass by waiting for a node to be lost.
    let mut fleet = Fleet::behind_tunnel("--agent-timeout 10m");
    for (options, number) in agents.iter().zip(1..) {
        fleet.add_agent(&format!("node{number}"), &format!("--slots 1 {options}"));
    }
    fleet.save("input", noise(SIZE));
    fleet
}

/// A job whose tasks fail unless they get the right bytes.
fn comparing(sandbox: &Sandbox, options: &str) -> String {
    let whole = sandbox.path("input");
    format!("submit --shared input -c 'cmp input {} #{{}}' {options}", whole.display())
}

fn run_on(fleet: &Fleet, node: &str) -> usize {
    fleet.prints(&comparing(fleet, &format!("--on {node} a")));
    from_peers(fleet)
}

/// Of the last job, whose tasks must each have run once.
fn from_peers(fleet: &Fleet) -> usize {
    let tasks = fleet.listed("tasks last");
    assert!(tasks.iter().all(|task| task["attempts"] == 1), "{tasks:?}");
    tasks.iter().map(|task| task["peer_bytes_in"].as_u64().unwrap() as usize).sum()
}

/// The one file in a node's cache, once that has at least `bytes`.
fn await_cached(fleet: &Fleet, node: &str, bytes: usize) -> PathBuf {
    let mut found = None;
    eventually(&format!("{node} has {bytes} bytes"), || {
        let is_long = |file: &PathBuf| file.metadata().is_ok_and(|it| it.len() >= bytes as u64);
        found = files_in(&agent_dir(fleet, node), "cache").into_iter().find(is_long);
        found.is_some()
    });
    found.unwrap()
}

/// `node1` has the start of the input, and its link to the coordinator has stalled.
fn stalled_source(fleet: &Fleet) -> (Arc<Relay>, Process, PathBuf) {
    let relay = Relay::for_agent(fleet, "node1");
    relay.stall_after(STALL_AT);
    let first = fleet.begin("submit --shared input --on node1 -c 'true {}' a");
    (relay, first, await_cached(fleet, "node1", 4 * MIB))
}

/// A job on `node2`, which has read from `node1` all that is there so far.
fn follower(fleet: &Fleet) -> Process {
    let second = fleet.begin(&comparing(fleet, "--on node2 a"));
    await_cached(fleet, "node2", 3 * MIB);
    second
}

/// The local addresses of a process's TCP sockets in this state.
fn sockets(process: &Process, state: TcpState) -> Vec<SocketAddr> {
    let process = procfs::process::Process::new(process.pid() as i32).unwrap();
    let open: Vec<FDTarget> = process.fd().unwrap().flatten().map(|file| file.target).collect();
    let all = process.tcp().unwrap().into_iter().filter(|socket| socket.state == state);
    let own = all.filter(|socket| open.contains(&FDTarget::Socket(socket.inode)));
    own.map(|socket| socket.local_address).collect()
}

fn peer_address(agent: &Process) -> SocketAddr {
    let mut listening = Vec::new();
    eventually("the agent listens", || {
        listening = sockets(agent, TcpState::Listen);
        !listening.is_empty()
    });
    listening[0]
}

#[test]
fn a_shared_file_leaves_the_coordinator_once_and_the_report_counts_only_that() {
    let fleet = fleet_of(&["", "", ""]);
    let (whole, gate) = (fleet.path("input"), fleet.path("gate"));
    let (whole, gate) = (whole.display(), gate.display());
    let command = format!("cmp input {whole} && until [ -e {gate} ]; do sleep 0.05; done #{{}}");
    let submit = fleet.begin(&format!("submit --shared input -c '{command}' a b c"));
    ["node1", "node2", "node3"].iter().for_each(|node| drop(await_cached(&fleet, node, SIZE)));
    fleet.open_gate();
    ended(submit, 0);
    assert_eq!(from_peers(&fleet), 2 * SIZE);
    let network = &fleet.listed("report last")[0]["network"];
    assert_eq!([&network["bytes_in"], &network["peer_bytes"]], [SIZE, 2 * SIZE]);
}

#[test]
fn a_node_that_serves_nobody_has_no_port_and_still_fetches_from_others() {
    let fleet = fleet_of(&["--peer-listen off", "", "--peer-listen off"]);
    assert_eq!(["node1", "node2", "node3"].map(|node| run_on(&fleet, node)), [0, 0, SIZE]);
    assert_eq!(sockets(fleet.agent("node1"), TcpState::Listen), []);
}

#[test]
fn a_port_that_is_named_is_used_and_one_that_is_taken_stops_the_agent() {
    let port = Port::reserve();
    let fleet = fleet_of(&[&format!("--peer-listen {}", port.address()), ""]);
    assert_eq!(peer_address(fleet.agent("node1")), port.address());
    assert_eq!(["node1", "node2"].map(|node| run_on(&fleet, node)), [0, SIZE]);
    let taken = format!("agent --name node3 --peer-listen {}", port.address());
    fleet.exits(2, &taken).says("cannot listen at --peer-listen");
    fleet.exits(2, "agent --name node3 --peer-listen nowhere").says("HOST:PORT");
}

#[test]
fn a_source_that_is_killed_frozen_or_stuck_is_passed_over_and_its_bytes_are_not_sent_again() {
    for signal in [Signal::KILL, Signal::STOP, Signal::CONT] {
        let fleet = fleet_of(&["", ""]);
        let _stalled = stalled_source(&fleet);
        let second = follower(&fleet);
        fleet.agent("node1").signal(signal);
        ended(second, 0);
        assert!((3 * MIB..SIZE).contains(&from_peers(&fleet)), "{signal:?}");
    }
}

#[test]
fn wrong_bytes_from_a_source_are_fetched_again() {
    let fleet = fleet_of(&["", ""]);
    let (relay, _first, partial) = stalled_source(&fleet);
    fs::File::options().write(true).open(partial).unwrap().write_all_at(b"wrong", 9).unwrap();
    let second = follower(&fleet);
    relay.go_on();
    ended(second, 0);
    from_peers(&fleet);
    assert!(fleet.agent("node2").stderr().contains("another node sent wrong bytes"));
}

#[test]
fn a_copy_that_was_changed_or_deleted_is_not_served() {
    let fleet = fleet_of(&["", "", ""]);
    assert_eq!(["node1", "node2"].map(|node| run_on(&fleet, node)), [0, SIZE]);
    let [changed, deleted] = ["node1", "node2"].map(|node| await_cached(&fleet, node, SIZE));
    fs::remove_file(&changed).unwrap();
    fs::write(changed, vec![0; SIZE]).unwrap();
    fs::remove_file(deleted).unwrap();
    assert_eq!(run_on(&fleet, "node3"), 0);
    assert!(!fleet.agent("node3").stderr().contains("wrong bytes"));
}

#[test]
fn a_transfer_between_nodes_survives_a_restart_of_the_coordinator() {
    let mut fleet = fleet_of(&["", ""]);
    let (relay, _first, _) = stalled_source(&fleet);
    let second = follower(&fleet);
    fleet.restart_coordinator(Signal::KILL);
    relay.cut(true);
    ended(second, 0);
    assert!(from_peers(&fleet) >= 3 * MIB);
}

#[test]
fn revoking_a_node_cuts_what_another_is_sending_it() {
    let fleet = fleet_of(&["", ""]);
    let _stalled = stalled_source(&fleet);
    let (source, address) = (fleet.agent("node1"), peer_address(fleet.agent("node1")));
    let _second = follower(&fleet);
    // So that it cannot hang up by itself.
    fleet.agent("node2").signal(Signal::STOP);
    fleet.prints("revoke node2");
    eventually("the source hangs up", || {
        !sockets(source, TcpState::Established).contains(&address)
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_ticket_gives_nothing_to_any_other_member_or_to_another_cluster() {
    let (fleet, foreign) = (fleet_of(&["", "", ""]), Fleet::with_options(""));
    let identity = |node| agent_dir(&fleet, node).join("identity");
    let key_of = |node| Credentials::load(&identity(node)).unwrap().certificate().key;
    run_on(&fleet, "node1");
    let address = peer_address(fleet.agent("node1"));
    let read = async |dir: PathBuf, key: PublicKey| {
        let chunks = read_from_peer(&dir, address, key, pb::PeerRequest { ticket: 1, offset: 0 });
        chunks.try_collect::<Vec<_>>().await.unwrap_or_default().len()
    };
    // They wait at the source when the first ticket, which is node2's, gets there.
    let others =
        [identity("node3"), fleet.home().join("identity"), foreign.home().join("identity")];
    let reads = futures_util::future::join_all(others.map(|dir| read(dir, key_of("node1"))));
    let job = fleet.begin(&comparing(&fleet, "--on node2 a"));
    assert_eq!(reads.await, [0; 3]);
    ended(job, 0);
    assert_eq!(from_peers(&fleet), SIZE);
    assert_eq!(read(identity("node2"), key_of("node1")).await, 0, "a ticket works once");

    let request = pb::PeerRequest::default();
    let impostor = read_from_peer(&identity("node2"), address, key_of("node3"), request);
    assert!(impostor.try_collect::<Vec<_>>().await.unwrap_err().message().contains("certificate"));
    fs::write(fleet.home().join("identity/address"), address.to_string()).unwrap();
    let dialled = Dialer::tls(fleet.home().join("identity")).connect().await;
    assert!(dialled.is_err(), "an agent passed as the coordinator");
}

#[test]
#[ignore = "needs root"]
fn nodes_behind_a_firewall_fetch_from_the_coordinator_even_if_it_comes_down_in_mid_transfer() {
    let (hosts, sandbox) = (rig::hosts::<4>().unwrap(), Sandbox::new());
    sandbox.prints(&format!("init --address {}:7447", hosts[0].address()));
    sandbox.save("input", noise(SIZE));
    let begin =
        |host: usize, line: &str| Process::spawn(&mut hosts[host].enter(&sandbox.line(line)));
    let _coordinator = begin(0, "coordinator --agent-timeout 10m");
    let _agents = [1, 2, 3].map(|host| begin(host, &format!("agent --name node{host} --slots 1")));
    let printed = |line| text(&begin(0, line).finish().stdout);
    eventually("all are connected", || printed("nodes --json").lines().count() == 3);
    let job = |node| begin(0, &comparing(&sandbox, &format!("--on {node} a")));
    let from_peers = || {
        let task: serde_json::Value = serde_json::from_str(&printed("tasks last --json")).unwrap();
        task["peer_bytes_in"].as_u64().unwrap() as usize
    };
    ended(job("node1"), 0);
    hosts[2].limit(16).unwrap();
    let second = job("node2");
    eventually("it is under way", || hosts[2].bytes_crossed().unwrap() > MIB as u64);
    hosts[1..].iter().for_each(|host| host.isolate().unwrap());
    ended(second, 0);
    assert!((1..SIZE).contains(&from_peers()));
    ended(job("node3"), 0);
    assert_eq!(from_peers(), 0);
}
