//! `cluster agent` and `cluster coordinator` in the foreground.

use std::fs;

use crate::harness::*;

#[test]
fn machines_come_and_go_on_one_token_with_names_of_their_own() {
    let fleet = Fleet::with_options("");
    let token = fleet.prints("token create --role agent --uses 2");
    let job = fleet.begin(&format!("submit -c {GATED} a b"));
    eventually("the job waits", || fleet.job("last")["tasks"]["total"] == 2);

    let machines = [Sandbox::new(), Sandbox::new(), Sandbox::new()];
    let join = format!("agent --slots 1 --idle-timeout 2 --join {token}");
    let agents = [machines[0].begin(&join), machines[1].begin(&join)];
    let starts = fleet.await_starts(2);
    assert_ne!(starts[0].node, starts[1].node);
    machines[2].exits(3, &join).says("token");

    fleet.open_gate();
    ended(job, 0);
    for agent in agents {
        ended(agent, 0);
    }
    assert!(fleet.listed("nodes").is_empty());
}

#[test]
fn a_second_agent_on_one_identity_is_refused_and_the_first_goes_on() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.exits(2, "agent --name node1").says("another agent is already running");
    let clone = r#"cp -a "$CLUSTER_HOME" clone; CLUSTER_HOME=clone cluster agent --name node1"#;
    ended(fleet.shell(clone), 3).says("node1").says("stop the other agent");
    assert_eq!(fleet.prints("submit -c echo alive"), "alive\n");
}

#[test]
fn an_agent_waits_to_enrol_and_its_token_stays_out_of_tasks() {
    let mut fleet = Fleet::with_options("");
    let token = fleet.prints("token create --role agent");
    assert!(fleet.stop_coordinator(Signal::TERM).status.success());

    let machine = Sandbox::new();
    machine.exits(3, &format!("agent --join-timeout 0 --join {token}")).says("cannot reach");
    let agent = Process::spawn(machine.line("agent").env("CLUSTER_AGENT_JOIN", &token));
    eventually("it says why it waits", || agent.stderr().contains("waiting to enrol"));
    fleet.start_coordinator();
    assert!(!fleet.prints("submit -c 'env # {}' x").contains(token.trim()));
    agent.signal(Signal::TERM);
    ended(agent, 0);
}

#[test]
fn daemons_raise_their_limit_on_open_files_but_tasks_keep_it() {
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    sandbox.prints(&format!("init --address {}", port.address()));
    let start = |daemon| sandbox.shell(&format!("ulimit -Sn 200; exec cluster {daemon}"));
    let daemons = ["coordinator", "agent"].map(start);
    port.await_listener();
    assert_eq!(sandbox.prints("submit -c 'ulimit -Sn # {}' x"), "200\n");
    for daemon in daemons {
        let limits = fs::read_to_string(format!("/proc/{}/limits", daemon.pid())).unwrap();
        let row = limits.lines().find_map(|row| row.strip_prefix("Max open files")).unwrap();
        let soft_and_hard: Vec<_> = row.split_whitespace().collect();
        assert_eq!(soft_and_hard[0], soft_and_hard[1]);
    }
}

#[test]
fn a_daemon_that_cannot_start_says_what_to_do() {
    let stranger = Sandbox::new();
    stranger.exits(2, "coordinator").says("cluster init");
    stranger.exits(2, "agent").says("--join TOKEN");

    let fleet = Fleet::on_sqlite("");
    fleet.exits(1, "coordinator").says("stop it first");
    let token = fleet.prints("token create --role user");
    stranger.exits(2, &format!("agent --join {token}")).says("--role agent");
    stranger.prints(&format!("init --address {}", fleet.address()));
    stranger.exits(1, "coordinator").says("cannot listen").says("what has the port");
}

#[test]
fn an_identity_under_an_earlier_host_name_is_pointed_out() {
    let (fleet, host) = (Fleet::with_options(""), Sandbox::new());
    host.prints(&format!("join --name node1 {}", fleet.prints("token create --role agent")));
    ended(host.shell(r#"cd "$CLUSTER_HOME/hosts" && mv * former"#), 0);
    host.exits(2, "agent").says("hosts/former holds the agent node1").says("rename it to");
}

#[test]
fn a_disk_error_at_the_start_gives_a_status_that_systemd_restarts() {
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    sandbox.prints(&format!("init --address {}", port.address()));
    // Nothing is mapped at address 0, so reading this fails with EIO.
    let spoil = |files: &str| {
        let script =
            format!(r#"cd "$CLUSTER_HOME"; for f in {files}; do ln -sf /proc/self/mem $f; done"#);
        ended(sandbox.shell(&script), 0);
    };
    spoil("coordinator/authority/*");
    sandbox.exits(1, "coordinator").says("Input/output error");
    spoil("config.toml");
    for daemon in ["agent", "coordinator"] {
        sandbox.exits(1, daemon).says("config.toml: Input/output error");
    }
}
