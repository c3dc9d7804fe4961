//! Agents with a lifetime or a notice, and what they leave behind.

use std::fs;

use crate::harness::*;

fn members(fleet: &Fleet) -> Vec<String> {
    let agents = fleet.listed("certs").into_iter().filter(|member| member["role"] == "agent");
    agents.map(|member| member["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_agent_leaves_at_the_end_of_its_lifetime_and_spends_no_retry() {
    let mut fleet = Fleet::with_options("");
    let submit = fleet.begin(&format!("submit -c {GATED} a"));
    // More often than a task may be lost, and each for long enough to start it.
    while fleet.starts().len() < 6 {
        fleet.exits(0, "agent --name lent --lifetime 1.5s");
        assert!(fleet.listed("nodes").is_empty() && members(&fleet).is_empty());
    }
    assert!(fleet.starts().iter().all(|start| !is_alive(start.pid)));
    let host = fs::read_dir(fleet.home().join("hosts")).unwrap().next().unwrap().unwrap();
    assert_eq!(fs::read_dir(host.path().join("agents")).unwrap().count(), 0);
    fleet.open_gate();
    fleet.add_agent("kept", "");
    assert_eq!(ended(submit, 0).stdout, "a\n");
}

#[test]
fn an_agent_hands_on_its_intermediates_at_the_end_of_its_lifetime() {
    let mut fleet = Fleet::with_options("");
    let steps = "[[step]]\nname = 'make'\nout = ['middle']\nrequire = ['makes']\n\
                 run = 'head -c 2000000 /dev/urandom >middle'\n\
                 [[step]]\nname = 'use'\nin = ['middle']\nout = ['size']\nrequire = ['uses']\n\
                 run = 'wc -c <middle >size'\n";
    fleet.save("workflow.toml", steps);
    fleet.prints("run --detach");
    while fleet.job("1")["tasks"]["succeeded"] == 0 {
        fleet.exits(0, "agent --name lent --label makes --lifetime 1.5s");
    }
    // No node is left that could make it again.
    fleet.add_agent("kept", "--label uses");
    fleet.prints("wait 1");
    assert_eq!(fleet.contents("size"), "2000000\n");
}

#[test]
fn an_agent_takes_no_task_whose_timeout_would_outlast_it() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("lent", "--lifetime 1h");
    let long = fleet.begin("submit --name long --timeout 2h --once -c 'echo $CLUSTER_NODE'");
    eventually("the job says why it waits", || {
        fleet.job("long")["reason"].to_string().contains("lent, leaves within its --timeout")
    });
    assert_eq!(fleet.prints("submit --timeout 30m --once -c 'echo $CLUSTER_NODE'"), "lent\n");
    fleet.add_agent("kept", "");
    assert_eq!(ended(long, 0).stdout, "kept\n");
}

#[test]
fn after_sigusr1_an_agent_finishes_what_runs_and_takes_no_more() {
    let mut fleet = Fleet::with_options("");
    let spot = fleet.begin("agent --name spot --slots 1");
    let submit = fleet.begin(&format!("submit -k -c {GATED} a b"));
    fleet.await_starts(1);
    spot.signal(Signal::USR1);
    eventually("it has notice", || {
        fleet.node_named("spot")["reason"].to_string().contains("leaves")
    });
    fleet.open_gate();
    ended(spot, 0);
    assert_eq!(fleet.started_items(), ["a"]);
    assert!(fleet.listed("nodes").is_empty());
    fleet.add_agent("kept", "");
    assert_eq!(ended(submit, 0).stdout, "a\nb\n");
    assert_eq!(fleet.started_items(), ["a", "b"]);
}

/// Stands for Slurm's daemon on a busy node: it signals the task long before the agent.
const STEP_DAEMON: &str = "echo -n slurmstepd >/proc/$$/comm
    SLURM_JOB_ID=1 cluster agent --name lent & agent=$!
    until [ -s task ] || ((SECONDS > 60)); do sleep 0.05; done
    kill $(<task); for ((end = SECONDS + 4; SECONDS < end;)); do :; done
    kill $agent; wait $agent";

#[test]
fn a_task_that_slurm_ends_long_before_its_agent_runs_again() {
    let mut fleet = Fleet::with_options("");
    fleet.save(
        "t.sh",
        "trap 'exit 0' TERM; [ -e task ] || { sleep 600 & echo $$ >task; wait; }; echo a",
    );
    let submit = fleet.begin("submit --once -c 'bash t.sh'");
    ended(fleet.shell(STEP_DAEMON), 0);
    fleet.add_agent("kept", "");
    assert_eq!(ended(submit, 0).stdout, "a\n");
}

#[test]
fn a_temporary_identity_that_is_revoked_is_not_kept_and_never_comes_back() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("lent", "--temporary");
    fleet.stop_agent("lent", Signal::KILL);
    fleet.restart_coordinator(Signal::KILL);
    assert_eq!(members(&fleet), ["lent"]);
    fleet.prints("revoke lent");
    fleet.restart_coordinator(Signal::KILL);
    fleet.exits(3, "agent --name lent").says("revoked");
    assert!(fleet.listed("nodes").is_empty() && members(&fleet).is_empty());
}

#[test]
fn tasks_do_not_inherit_the_agents_rank() {
    let mut fleet = Fleet::with_options("");
    let names = ["SLURM_PROCID", "SLURM_STEP_ID", "PMI_RANK", "PMIX_RANK", "SLURM_JOB_ID"];
    fleet.export(names.map(|name| (name, "7".to_owned())));
    fleet.add_agent("rank7", "");
    let seen = fleet.prints("submit --once -c 'env | grep -e ^SLURM -e ^PMI'");
    assert_eq!(seen, "SLURM_JOB_ID=7\n");
}
