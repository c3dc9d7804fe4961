//! `cluster service`, under real system and user managers.

use serde_json::json;

use super::machine::{Machine, as_user, boot};
use crate::harness::Sandbox;

const INIT: &str = "cluster init --address 127.0.0.1:7447";

/// Kills an agent in the middle of a task that has left a process in another session.
fn kill_a_busy_agent(machine: &Machine, wrap: impl Fn(&str) -> String) {
    let task = "test $CLUSTER_ATTEMPT = 2 || { (setsid sleep 998 &); sleep 999; }";
    machine.prints(&wrap(&format!("echo '{task}' | cluster submit --detach")));
    let sleepers = "grep -alsE '^sleep.99[89]' /proc/[0-9]*/cmdline | wc -l";
    machine.awaits(&format!("test $({sleepers}) = 2"));
    let status = wrap("cluster service status agent --json");
    let before = machine.json(&status);
    machine.prints(&format!("kill -9 {}", before["pid"]));

    machine.prints(&wrap("cluster wait last"));
    assert_eq!(machine.prints(sleepers), "0");
    let after = machine.json(&status);
    assert_ne!(after["pid"], before["pid"]);
    assert_eq!(after["restarts"], 1);
}

#[test]
#[ignore = "needs root"]
fn system_units_keep_tasks_from_the_keys_and_restart_a_killed_agent() {
    let [head] = boot(["head"]);
    head.prints(INIT);
    head.exits(0, "cluster service start coordinator").says("run by cluster-coordinator");
    head.prints("cluster service start agent -- --slots 2 --memory 1G --nice 7");
    head.exits(0, "cluster service start agent").says("already running");
    head.exits(2, "cluster service start agent -- --slots 3").says("other settings");

    let seen = head
        .prints("echo 'id -un; nice; env | grep -c -e NOTIFY -e WATCHDOG; true' | cluster submit");
    assert_eq!(seen, "cluster\n7\n0");
    let secrets = "/var/lib/cluster-coordinator/coordinator /root/.local/state/cluster/identity";
    let refused = head.exits(1, &format!("ls -d {secrets}; cluster submit -c ls {secrets}"));
    assert!(refused.says("Permission denied").stdout.lines().count() == 2);
    let limits = head.prints("systemctl show --value -p MemoryMax -p WatchdogUSec cluster-agent");
    assert_eq!(limits, "1min\n1073741824");
    head.awaits("journalctl -u cluster-agent -p info..info | grep 'connected to the coordinator'");
    head.awaits("test $(systemctl show --value -p StatusText cluster-agent) = accepted");
    assert!(head.prints("cluster doctor").contains("the agent's system unit is running"));

    head.prints(&format!("CLUSTER_HOME=other {INIT}"));
    head.exits(2, "CLUSTER_HOME=other cluster service start coordinator").says("another cluster");
    head.exits(2, "CLUSTER_HOME=other cluster service start agent").says("the cluster at");

    kill_a_busy_agent(&head, str::to_owned);
    head.prints("cluster service stop agent; cluster service stop coordinator");
    assert!(head.exits(1, "cluster service status agent").stdout.contains("stopped"));
    assert_eq!(head.prints("systemctl list-units --all --no-legend 'cluster-*'"), "");
}

#[test]
#[ignore = "needs root"]
fn user_units_need_a_manager_and_restart_a_killed_agent() {
    let [head] = boot(["head"]);
    head.add_user("alice");
    head.prints("mv bin/cluster /usr/local/bin");
    let alice = |script: &str| as_user("alice", script);
    head.prints(&alice(INIT));
    head.exits(1, &alice("cluster service start coordinator")).says("enable-linger alice");

    head.prints("loginctl enable-linger alice");
    // In any order.
    head.exits(0, &alice("cluster service start agent --user")).says("roles protect nothing");
    head.prints(&alice("cluster service start coordinator"));
    assert_eq!(head.prints(&alice("echo id -un | cluster submit")), "alice");
    kill_a_busy_agent(&head, alice);
    let elsewhere = format!("export CLUSTER_HOME=other; {INIT}; cluster service start coordinator");
    head.exits(2, &alice(&elsewhere)).says("belongs to the home /home/alice/.local/state/cluster");

    head.prints(&alice("cluster service install coordinator; cluster service install agent"));
    let verify = "XDG_RUNTIME_DIR=/run/user/$UID systemd-analyze --user verify .config/systemd/user/*.service";
    assert_eq!(head.exits(0, &alice(verify)).stderr, "");
    // As at a boot.
    head.prints("systemctl restart user@$(id -u alice)");
    head.awaits(&alice("cluster service status coordinator"));
    assert_eq!(head.prints(&alice("echo echo back | cluster submit")), "back");
    head.prints(&alice("cluster service uninstall agent; cluster service uninstall coordinator"));
    assert_eq!(head.prints("find /home/alice/.config -name '*.service'"), "");
}

#[test]
#[ignore = "needs root"]
fn installed_units_verify_hold_no_token_and_are_sandboxed() {
    let [head] = boot(["head"]);
    head.prints(INIT);
    head.prints("printf '[agent]\\nlabel = \"ssd\"\\n' >.local/state/cluster/config.toml");
    head.prints("cluster service install coordinator");
    head.prints(
        "cluster token create --role agent | cluster service install agent -- --join - --slots 1",
    );
    assert_eq!(head.prints("echo echo hi | cluster submit --require ssd"), "hi");

    let units = "/etc/systemd/system/cluster-*.service";
    assert_eq!(head.exits(0, &format!("systemd-analyze verify {units}")).stderr, "");
    assert!(!head.prints(&format!("cat {units}")).contains("join"));
    head.prints("systemd-analyze security --threshold=20 cluster-coordinator");
    assert_eq!(
        head.prints("systemctl is-enabled cluster-agent cluster-coordinator"),
        "enabled\nenabled"
    );

    head.prints("cluster service stop agent; cluster service start agent");
    assert_eq!(head.json("cluster service status agent --json")["arguments"][0], "--slots=1");
    head.prints("cluster revoke head");
    head.awaits("systemctl is-failed cluster-agent");
    assert!(head.exits(3, "cluster doctor").stdout.contains("the agent's system unit is failed"));
    head.prints("cluster service uninstall agent; cluster service uninstall coordinator");
    assert_eq!(head.prints("find /etc/systemd -name 'cluster*'"), "");
}

#[test]
#[ignore = "needs root"]
fn a_failed_start_shows_the_journals_reason() {
    let [head] = boot(["head"]);
    head.exits(2, "cluster service start coordinator").says("cluster init");
    head.exits(2, "cluster service start agent").says("--join TOKEN");
    head.prints(INIT);
    head.exits(2, "cluster service start coordinator -- --spool-limit lots").says("--spool-limit");
    let elsewhere = "cluster service start coordinator -- --listen 10.0.0.9:7447";
    head.exits(1, elsewhere).says("the journal says").says("cannot listen on 10.0.0.9:7447");
    assert_eq!(head.prints("systemctl list-units --all --no-legend 'cluster-*'"), "");
    head.prints("systemctl mask cluster-coordinator");
    head.exits(1, "cluster service install coordinator").says("systemctl unmask");
    head.prints("systemctl unmask cluster-coordinator");
    head.prints("cluster service start coordinator; cluster nodes");
}

#[test]
#[ignore = "needs root"]
fn settings_outlast_a_restart_and_a_failed_change_and_the_program_is_renewed() {
    let [head] = boot(["head"]);
    let arguments = || head.json("cluster service status coordinator --json")["arguments"].clone();
    let kept = json!(["--retention-age=90d"]);
    head.prints(INIT);
    head.prints("cluster service start coordinator -- --retention-age 90d");
    head.prints("cluster service stop coordinator");
    for action in ["start", "install"] {
        head.exits(0, &format!("cluster service {action} coordinator")).says("earlier settings");
        assert_eq!(arguments(), kept);
        let broken = "cluster service install coordinator -- --metrics 10.0.0.9:9447";
        head.exits(1, broken).says("cannot listen").says("runs again");
        assert_eq!(arguments(), kept);
        let at_boot = head.prints("systemctl is-enabled cluster-coordinator") == "enabled";
        assert_eq!(at_boot, action == "install");
    }

    head.prints("cp bin/cluster newer; echo a newer build >>newer");
    head.prints("./newer service stop coordinator && ./newer service start coordinator");
    let running = "tail -c 14 /proc/$(systemctl show --value -p MainPID cluster-coordinator)/exe";
    assert_eq!(head.prints(running), "a newer build");

    head.prints("cluster service uninstall coordinator; cluster service start coordinator");
    assert_eq!(arguments(), json!([]));
}

#[test]
#[ignore = "needs root"]
fn a_revoked_system_agent_fails_to_start_until_it_has_joined_again() {
    let [head] = boot(["head"]);
    head.prints(INIT);
    head.prints("cluster service start coordinator");
    for action in ["start", "install"] {
        head.prints(&format!("cluster service {action} agent; cluster revoke head"));
        head.awaits("! systemctl is-active cluster-agent");
        head.exits(1, "cluster service start agent").says("head was revoked");
        head.prints("cluster token create --role agent | cluster join -");
        head.prints("cluster service start agent");
        assert_eq!(head.prints("echo id -un | cluster submit"), "cluster");
    }
}

#[test]
#[ignore = "needs root"]
fn a_system_units_own_file_limits_its_memory_and_is_checked() {
    let [head] = boot(["head"]);
    let configure = |line: &str| {
        head.prints(&format!("printf '[agent]\\n{line}' >/var/lib/cluster-agent/config.toml"))
    };
    head.prints(INIT);
    head.prints("cluster service start coordinator; cluster service start agent");
    configure(r#"memory = "1G""#);
    head.prints("cluster service install agent");
    assert_eq!(head.prints("systemctl show --value -p MemoryMax cluster-agent"), "1073741824");
    configure("slot = 1");
    assert!(head.exits(1, "cluster doctor").stdout.contains("cluster-agent/config.toml:2"));
}

#[test]
#[ignore = "needs root"]
fn services_start_where_the_tools_are_those_of_systemd_239() {
    let [head] = boot(["head"]);
    head.prints(
        r#"printf '%s\n' '#!/bin/sh' 'case "$*" in *--version) exec echo systemd 239; esac' \
               'exec /usr/bin/systemctl "$@"' >bin/systemctl
           chmod +x bin/systemctl; ln -s /bin/false bin/systemd-run"#,
    );
    head.prints(INIT);
    for action in ["start", "install"] {
        head.prints(&format!(
            "cluster service {action} coordinator; cluster service {action} agent"
        ));
        assert_eq!(head.prints("echo id -un | cluster submit"), "cluster");
        let units = head.prints("systemctl cat cluster-agent cluster-coordinator");
        assert!(units.contains("ProtectSystem=") && units.contains("RestartPreventExitStatus="));
        assert!(!units.contains("ProtectProc=") && !units.contains("OOMPolicy="));
    }
}

#[test]
#[ignore = "needs root"]
fn without_systemd_it_names_the_foreground_command() {
    let sandbox = Sandbox::new();
    let script = "unshare --mount sh -c 'mount -t tmpfs empty /run && cluster service start agent'";
    crate::harness::ended(sandbox.shell(script), 2)
        .says("not running systemd")
        .says("`cluster agent`");
}
