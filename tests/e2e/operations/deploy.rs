//! `cluster deploy`, over a real sshd to machines with real systemd.

use super::machine::{Machine, as_user, boot};
use crate::harness::*;

/// Runs until `/tmp/gate-open` exists on its node.
const BUSY: &str = "echo 'touch /tmp/begun-$$; until test -e /tmp/gate-open; do sleep 0.05; done' \
                    | cluster submit --detach";

fn start_head(head: &Machine) {
    head.prints("cluster init --address 10.0.0.1:7447; cluster service start coordinator");
}

fn busy_pair() -> [Machine; 2] {
    let [head, node] = boot(["head", "node1"]);
    head.trust("node1", "root@10.0.0.2", &node);
    start_head(&head);
    head.prints("cluster deploy node1 -- --slots 1");
    head.prints(BUSY);
    node.awaits("ls /tmp/begun-*");
    [head, node]
}

#[test]
#[ignore = "needs root"]
fn three_commands_make_a_fleet() {
    let [head, node1, node2] = boot(["head", "node1", "node2"]);
    node2.add_user("alice");
    node2.prints("loginctl enable-linger alice");
    node1.prints("echo 'printf Welcome' >.bashrc");
    head.trust("node1", "root@10.0.0.2", &node1);
    head.trust("node2", "alice@10.0.0.3", &node2);
    start_head(&head);

    let started = [
        "node1: started, as node node1 in a system unit",
        "node2: started, as node node2 in a user unit",
    ];
    assert_eq!(sorted(&head.prints("cluster deploy node1 node2")), started);
    let users = |expected: [&str; 2]| {
        let run = |node| head.prints(&format!("echo id -un | cluster submit --on {node}"));
        assert_eq!(["node1", "node2"].map(run), expected);
    };
    users(["cluster", "alice"]);
    assert_eq!(head.prints("cluster deploy node1 node2").matches("unchanged").count(), 2);

    let installed = head.prints("cluster deploy --install node1 node2");
    assert_eq!(installed.matches("upgraded").count(), 2);
    node1.prints("systemctl is-enabled cluster-agent");
    node2.prints("systemctl restart user@$(id -u alice)");
    users(["cluster", "alice"]);
    for node in [node1, node2] {
        assert_eq!(node.prints("find /root /home -name '.cluster-deploy*'"), "");
        let places = "/proc/[0-9]*/cmdline /proc/[0-9]*/environ /etc/systemd /run/systemd /run/log";
        assert_eq!(node.prints(&format!("grep -rasl 'cluster[1]_' {places} || true")), "");
    }
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_lets_tasks_finish_and_keeps_the_settings() {
    let [head, node] = busy_pair();
    head.prints("cp bin/cluster newer; echo a newer build >>newer");

    for (signal, code) in [("INT", 130), ("HUP", 129)] {
        let interrupted = head.begin("echo $$ >deployer; exec ./newer deploy node1");
        eventually("it waits", || interrupted.stderr().contains("node1: draining 1 task"));
        head.prints(&format!("kill -{signal} $(cat deployer)"));
        ended(interrupted, code);
        assert_eq!(head.json("cluster nodes --json")["state"], "ready");
    }

    let upgrade = head.begin("./newer deploy node1 --json");
    eventually("it waits", || upgrade.stderr().contains("node1: draining 1 task"));
    assert_eq!(head.json("cluster nodes --json")["state"], "draining");
    node.prints("touch /tmp/gate-open");
    assert!(ended(upgrade, 0).stdout.contains(r#""result":"upgraded""#));

    let task = head.json("cluster tasks last --json");
    assert_eq!((&task["state"], &task["attempts"]), (&"succeeded".into(), &1.into()));
    let listed = head.json("cluster nodes --json");
    assert_eq!((&listed["state"], &listed["slots"]), (&"ready".into(), &1.into()));
    let running = "tail -c 14 /proc/$(systemctl show --value -p MainPID cluster-agent)/exe";
    assert_eq!(node.prints(running), "a newer build");

    head.prints("cluster drain node1");
    head.exits(0, "./newer deploy node1").says("still drained: `cluster undrain node1`");
}

#[test]
#[ignore = "needs root"]
fn a_drain_that_times_out_runs_the_task_again_and_a_revoked_host_is_enrolled_anew() {
    let [head, node] = busy_pair();
    head.prints("cluster deploy node1 --drain-timeout 0.1 -- --slots 2");
    node.prints("touch /tmp/gate-open");
    head.prints("cluster wait last");
    assert_eq!(head.json("cluster tasks last --json")["attempts"], 2);

    head.prints("cluster revoke node1");
    node.awaits("! systemctl is-active cluster-agent");
    head.exits(0, "cluster deploy node1").says("keeping the earlier settings, --slots=2");
    assert_eq!(head.json("cluster nodes --json")["slots"], 2);
    assert_eq!(head.prints("echo hostname | cluster submit"), "node1");
}

#[test]
#[ignore = "needs root"]
fn a_drained_node_that_shows_as_lost_stays_drained() {
    let [head, node] = boot(["head", "node1"]);
    head.trust("node1", "root@10.0.0.2", &node);
    head.prints("cluster init --address 10.0.0.1:7447");
    head.prints("cluster service start coordinator -- --agent-timeout 5s");
    head.prints("cluster deploy node1; cluster drain node1");
    node.prints("systemctl kill --kill-who=main --signal=STOP cluster-agent");
    eventually("it is lost", || head.json("cluster nodes --json")["state"] == "lost");
    head.exits(0, "cluster deploy node1 -- --slots 1").says("still drained");
    assert_eq!(head.json("cluster nodes --json")["state"], "draining");
}

#[test]
#[ignore = "needs root"]
fn a_unit_file_that_hosts_share_is_replaced_whole_and_only_by_one_that_works() {
    let [head, node] = boot(["head", "node1"]);
    node.add_user("alice");
    node.prints("loginctl enable-linger alice; install bin/cluster /usr/local/bin");
    head.trust("node1", "alice@10.0.0.2", &node);
    start_head(&head);
    head.prints("cluster deploy --install node1 -- --slots 1");
    let alice = |script: &str| as_user("alice", script);
    let file = ".config/systemd/user/cluster-agent.service";

    // What a deploy to another host leaves in the shared home.
    node.prints(&alice(&format!(
        "mkdir -p .local/state/cluster/hosts/node2/agents; sed -i s/slots=1/slots=2/ {file}
         ln {file} opened"
    )));
    assert!(head.prints("cluster deploy node1 -- --slots 2").contains("upgraded"));
    assert_eq!(head.json("cluster nodes --json")["slots"], 2);

    head.exits(0, "cluster deploy node1 -- --slots 3").says("share this unit (node2)");
    node.prints(&alice(&format!("grep slots=2 opened; grep slots=3 {file}")));

    let identify = alice(&format!("stat -c '%i %y' {file}"));
    let before = node.prints(&identify);
    head.prints("cluster revoke node1");
    node.exits(1, &alice("cluster service install agent -- --slots 4")).says("did not start");
    assert_eq!(node.prints(&identify), before);
    node.exits(0, &alice("cluster service uninstall agent")).says("share this unit (node2)");
}

#[test]
#[ignore = "needs root"]
fn each_host_that_fails_is_named_with_its_cause() {
    let [head, node] = boot(["head", "node1"]);
    for user in ["guarded", "foreign", "alice"] {
        node.add_user(user);
        head.trust(user, &format!("{user}@10.0.0.2"), &node);
    }
    node.prints(
        r#"mount --bind ~guarded ~guarded; mount -o remount,bind,noexec ~guarded
           sed -i 's|^|command="setarch linux32 sh -c \\"$SSH_ORIGINAL_COMMAND\\"" |' \
               ~foreign/.ssh/authorized_keys"#,
    );
    start_head(&head);

    let report = head.exits(1, "cluster deploy guarded foreign nobody@alice alice");
    assert_eq!(report.stdout, "alice: started, as node node1 in a user unit\n");
    report
        .says("guarded: error: it cannot run this program")
        .says("foreign: error: it is Linux ")
        .says("Permission denied (publickey")
        .says("alice: warning: it will stop when you log out")
        .says("3 of 4 hosts failed");
}

#[test]
fn mistakes_are_found_before_any_host_is_reached() {
    let sandbox = Sandbox::new();
    let deploy = |rest: &str| sandbox.exits(2, &format!("deploy --ssh false {rest}"));
    deploy("a").says("belongs to no fleet");
    deploy("a -- --slots none").says("--slots");
    deploy("a -- --join x").says("takes no --join");
    deploy("a b -- --name c").says("one --name");
}

#[test]
fn no_more_hosts_than_jobs_are_worked_on_at_once() {
    let fleet = Fleet::with_options("");
    fleet.save("ssh", "echo >>begun; until test -e gate; do sleep 0.02; done; exit 255");
    let deploy = fleet.begin("deploy --ssh 'sh ssh' --jobs 2 a b c d e");
    eventually("two have begun", || fleet.contents("begun").len() >= 2);
    fleet.prints("nodes");
    assert_eq!(fleet.contents("begun").len(), 2);
    fleet.open_gate();
    ended(deploy, 1).says("5 of 5 hosts failed");
    assert_eq!(fleet.contents("begun").len(), 5);
}
