//! A workflow's intermediates, which stay on their nodes.

use super::*;

const SIZE: usize = 2 * MIB;

/// `maker` makes an intermediate, and `user` will read it once it is undrained.
fn made(maker_options: &str) -> (Fleet, Process) {
    let mut fleet = Fleet::with_options("--agent-timeout 10m");
    fleet.add_agent("maker", &format!("--slots 1 --label makes {maker_options}"));
    fleet.add_agent("user", "--slots 1 --label uses");
    fleet.prints("drain user");
    fleet.save("whole", noise(SIZE));
    let [whole, runs] = ["whole", "runs"].map(|name| fleet.path(name).display().to_string());
    let steps = format!(
        r#"[[step]]
name = "make"
out = ["middle"]
run = "echo $CLUSTER_NODE >>{runs}; cp {whole} middle"
require = ["makes"]

[[step]]
name = "use"
in = ["middle"]
out = ["verdict"]
run = "cmp middle {whole} && echo same >verdict"
require = ["uses"]
"#
    );
    fleet.save("workflow.toml", steps);
    let run = fleet.begin("run");
    eventually("it is made", || fleet.job("1")["tasks"]["succeeded"] == 1);
    assert_eq!((copies_on(&fleet, "maker").len(), in_spool(&fleet)), (1, 0));
    (fleet, run)
}

fn copies_on(fleet: &Fleet, node: &str) -> Vec<PathBuf> {
    files_in(&agent_dir(fleet, node), "cache")
}

fn in_spool(fleet: &Fleet) -> usize {
    let count = |folder| files_in(&fleet.home().join("coordinator"), folder).len();
    count("blobs") + count("cache")
}

/// Lets the run end. Returns where the intermediate was made, and the bytes that came straight.
fn finish(fleet: &Fleet, run: Process) -> (String, usize) {
    fleet.prints("undrain user");
    ended(run, 0);
    assert_eq!(fleet.contents("verdict"), "same\n");
    eventually("the spool is empty", || in_spool(fleet) == 0);
    let tasks = fleet.listed("tasks 1");
    (fleet.contents("runs"), tasks.last().unwrap()["peer_bytes_in"].as_u64().unwrap() as usize)
}

#[test]
fn an_intermediate_goes_straight_to_its_user_and_outlasts_a_full_cache_only_until_then() {
    let (fleet, run) = made("--cache-limit 1M");
    assert_eq!(finish(&fleet, run), ("maker\n".into(), SIZE));
    eventually("it is freed", || copies_on(&fleet, "maker").is_empty());
}

#[test]
fn an_intermediate_is_relayed_from_a_node_that_serves_nobody() {
    let (fleet, run) = made("--peer-listen off");
    assert_eq!(finish(&fleet, run), ("maker\n".into(), 0));
    let network = &fleet.listed("report 1")[0]["network"];
    let crossed = ["bytes_in", "bytes_out"].map(|way| network[way].as_u64().unwrap() as usize);
    assert_eq!(crossed.map(|bytes| bytes / MIB * MIB), [SIZE; 2]);
}

#[test]
fn an_intermediate_is_found_again_after_the_coordinator_and_its_agent_are_killed() {
    let (mut fleet, run) = made("");
    fleet.stop_agent("maker", Signal::KILL);
    fleet.restart_coordinator(Signal::KILL);
    fleet.await_node("user");
    fleet.prints("undrain user");
    fleet.add_agent("maker", "--slots 1 --label makes");
    assert_eq!(finish(&fleet, run), ("maker\n".into(), SIZE));
}

#[test]
fn a_node_that_leaves_hands_on_what_only_it_has() {
    for (options, signal) in [("", Signal::TERM), ("--lifetime 1h", Signal::USR1)] {
        let (mut fleet, run) = made(options);
        checked(&fleet.stop_agent("maker", signal), 0);
        assert_eq!(in_spool(&fleet), 1);
        fleet.restart_coordinator(Signal::KILL);
        assert_eq!(finish(&fleet, run), ("maker\n".into(), 0));
    }
}

#[test]
fn an_intermediate_that_is_changed_or_whose_node_is_revoked_is_made_again() {
    let (fleet, run) = made("");
    fs::write(&copies_on(&fleet, "maker")[0], vec![0; SIZE]).unwrap();
    assert_eq!(finish(&fleet, run).0, "maker\nmaker\n");

    let (mut fleet, run) = made("");
    fleet.add_agent("other", "--slots 1 --label makes");
    fleet.prints("revoke maker");
    assert_eq!(finish(&fleet, run).0, "maker\nother\n");
}

#[test]
fn chains_of_steps_stay_on_their_nodes() {
    let fleet = Fleet::with_agents(&[1, 1, 1]);
    let steps = r#"[lists]
n = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"]

[[step]]
name = "first"
for = "n"
out = ["{n}.1"]
run = "head -c 2000000 /dev/urandom >{out}"

[[step]]
name = "second"
for = "n"
in = ["{n}.1"]
out = ["{n}.2"]
run = "tr a b <{in} >{out}"

[[step]]
name = "third"
for = "n"
in = ["{n}.2"]
out = ["{n}.3"]
run = "wc -c <{in} >{out}"
"#;
    fleet.save("workflow.toml", steps);
    fleet.prints("run");
    assert_eq!(fleet.contents("l.3"), "2000000\n");
    // Nodes that run out of work at the end take some from the others.
    let moved = fleet.listed("tasks 1").iter().filter(|task| task["bytes_in"] != 0).count();
    assert!(moved <= 8, "{moved} of 24 intermediates moved");
    assert!(fleet.job("1")["bytes_out"].as_u64().unwrap() < 1_000);
}
