//! An agent goes on through passing trouble, and runs fewer tasks while it is short of something.

use super::*;

#[test]
fn an_agent_waits_out_another_cluster_at_its_address() {
    let (mut fleet, other) = (Fleet::with_agents(&[1]), Sandbox::new());
    fleet.stop_coordinator(Signal::TERM);
    other.prints(&format!("init --address {}", fleet.address()));
    let stranger = other.begin("coordinator");
    eventually("it meets the other", || fleet.agent("node1").stderr().contains("another cluster"));
    drop(stranger);
    fleet.start_coordinator();
    assert_eq!(fleet.prints("submit -c echo a"), "a\n");
}

#[test]
fn an_agent_waits_out_a_home_that_cannot_be_read() {
    let mut fleet = Fleet::with_agents(&[1]);
    let identity = fleet.local_dir().with_file_name("agents").join("node1/identity");
    fs::rename(&identity, fleet.path("away")).unwrap();
    fleet.restart_coordinator(Signal::KILL);
    eventually("it says so", || fleet.agent("node1").stderr().contains("cannot use"));
    fs::rename(fleet.path("away"), &identity).unwrap();
    assert_eq!(fleet.prints("submit -c echo a"), "a\n");
}

#[test]
fn an_agent_makes_its_folders_again_after_they_were_deleted() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.prints("submit -c echo a");
    let work = fleet.local_dir().with_file_name("agents").join("node1/work");
    for (name, bytes) in [("small", 100_000), ("large", 1_000_000)] {
        for folder in ["scratch", "cache", "output"] {
            fs::remove_dir_all(work.join(folder)).unwrap();
        }
        fleet.save(name, vec![b'a'; bytes]);
        assert_eq!(fleet.prints(&format!("submit --in {{}} -c 'cat {{}}' {name}")).len(), bytes);
    }
}

#[test]
fn a_node_short_of_descriptors_runs_fewer_tasks_and_says_so() {
    let fleet = Fleet::with_agents(&[]);
    let _agent = fleet.shell("ulimit -n 64; exec cluster agent --name node --slots 40");
    let submit = fleet.begin(&format!("submit -k -c {GATED} {}", numbers(40).replace('\n', " ")));
    eventually("it says why", || fleet.prints("nodes").contains("fewer tasks"));
    fleet.open_gate();
    assert_eq!(ended(submit, 0).stdout, numbers(40));
    assert_eq!(fleet.node_named("node")["failed"], 0);
    eventually("it is over", || !fleet.prints("nodes").contains("fewer tasks"));
}

#[test]
#[ignore = "needs root"]
fn a_node_short_of_processes_runs_fewer_tasks() {
    let sandbox = Sandbox::with_slots(40);
    sandbox.save("jobs", "sleep 0.2\n".repeat(60));
    // The limit counts all of a user's processes, and nobody else has this id.
    let user = 2_000_000 + std::process::id();
    let as_user =
        format!("setpriv --reuid {user} --regid {user} --clear-groups prlimit --nproc=40");
    script(
        &sandbox,
        &format!("cp {CLUSTER} .; chown -R {user} ..; {as_user} ./cluster submit jobs"),
    );
    assert_eq!(script(&sandbox, "grep -c 'worker.*died' ../home/hosts/*/local/log; :"), "0\n");
}

#[test]
#[ignore = "needs root"]
fn the_local_cluster_starts_and_answers_on_a_full_disk() {
    let sandbox = Sandbox::new();
    sandbox.save(
        "test.sh",
        r#"mkdir small; mount -t tmpfs -o size=16m tmpfs small; export CLUSTER_HOME=$PWD/small/home
        stop() { kill $(cat small/home/hosts/*/local/lock); flock small/home/hosts/*/local/lock true; }
        trap stop EXIT
        cluster submit -c echo a; stop
        cat /dev/zero >small/filler || cluster logs 1"#,
    );
    assert_eq!(script(&sandbox, "unshare --mount bash -e test.sh"), "a\na\n");
}

#[test]
#[ignore = "needs root"]
fn with_no_spare_room_left_a_command_says_so_and_answers_once_there_is_room() {
    let sandbox = Sandbox::new();
    sandbox.save(
        "test.sh",
        r#"mkdir small; mount -t tmpfs -o size=24m tmpfs small; export CLUSTER_HOME=$PWD/small/home
        stop() { kill $(cat small/home/hosts/*/local/lock); flock small/home/hosts/*/local/lock true; }
        trap stop EXIT
        cluster submit -c echo a; stop
        rm small/home/hosts/*/local/store/spare; cat /dev/zero >small/filler || :
        cluster logs 1 2>first & until grep -q 'is full' first; do sleep 0.05; done; kill -9 $!
        cluster logs 1 2>second & until grep -q 'is full' second; do sleep 0.05; done
        rm small/filler; wait $!"#,
    );
    assert_eq!(script(&sandbox, "unshare --mount bash -e test.sh"), "a\na\n");
}

#[test]
#[ignore = "needs root"]
fn gpus_whose_device_files_appear_late_are_found() {
    let fleet = Fleet::with_agents(&[]);
    let own_devices = "mount -t tmpfs tmpfs /dev; mknod -m 666 /dev/null c 1 3";
    let agent = fleet.shell(&format!(
        "exec env -u CUDA_VISIBLE_DEVICES unshare --mount sh -ec '{own_devices}; exec cluster agent --name node'"
    ));
    fleet.await_node("node");
    fs::write(format!("/proc/{}/root/dev/nvidia0", agent.pid()), "").unwrap();
    assert_eq!(fleet.prints("submit --gpus 1 -c printenv CUDA_VISIBLE_DEVICES"), "0\n");
}

/// The first name server and the first address are sockets of the test's that never answer.
#[test]
#[ignore = "needs root and python3"]
fn a_silent_name_server_and_a_silent_address_do_not_hide_the_coordinator() {
    let sandbox = Sandbox::new();
    sandbox.save("resolv.conf", "nameserver 127.0.0.2\noptions timeout:6 attempts:1\n");
    sandbox.save("nsswitch.conf", "hosts: dns files\n");
    sandbox.save("hosts", "::1 head.test\n127.0.0.1 head.test\n");
    sandbox.save(
        "silent.py",
        "import signal; from socket import *\n\
         names = socket(AF_INET, SOCK_DGRAM); names.bind(('127.0.0.2', 53))\n\
         first = create_server(('::1', 7447), family=AF_INET6)\n\
         open('listening', 'w'); signal.pause()",
    );
    sandbox.save(
        "test.sh",
        "ip link set lo up; python3 silent.py &
         for file in resolv.conf nsswitch.conf hosts; do mount --bind $file /etc/$file; done
         until [ -e listening ]; do sleep 0.02; done
         cluster init --address head.test:7447 >&2; cluster coordinator --listen 127.0.0.1:7447 &
         until (: </dev/tcp/127.0.0.1/7447); do sleep 0.02; done
         cluster nodes",
    );
    script(&sandbox, "exec unshare --net --mount --pid --fork --kill-child bash -e test.sh");
}
