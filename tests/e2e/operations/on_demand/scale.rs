//! `cluster scale slurm` against a real Slurm, and against stand-ins that hang or lie.

use std::{fs, os::unix::fs::PermissionsExt};

use super::*;
use crate::operations::machine::{as_user, boot};

impl Login<Slurm> {
    fn queue(&self, options: &str) -> Vec<String> {
        let rows = self.prints(&format!("squeue --noheader --format %i {options}"));
        sorted(&rows).into_iter().map(String::from).collect()
    }
}

/// A fleet whose `sbatch` is this script, and whose `squeue` lists nothing.
fn with_sbatch(script: &str) -> Fleet {
    let mut fleet = Fleet::with_options("");
    for (name, script) in [("bin/sbatch", script), ("bin/squeue", "")] {
        fleet.save(name, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(fleet.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", fleet.path("bin").display(), std::env::var("PATH").unwrap());
    fleet.export([("PATH", path)]);
    fleet
}

#[test]
fn only_tasks_that_could_start_on_such_a_node_count() {
    let fleet = with_sbatch("");
    let preview = || {
        let line = "scale slurm --dry-run --max-nodes 50 --cpus 4 --mem 8G --time 1h --label ssd";
        fleet.exits(0, line).stderr
    };
    let submit = |options: &str| {
        fleet.prints(&format!("submit --detach {options} -c true ::: 1 2 3 4 5 6 7 8"));
    };
    for unfit in ["--cpus 5", "--mem 9G", "--gpus 1", "--require tape", "--timeout 2h", "--after 1"]
    {
        submit(unfit);
    }
    submit("");
    fleet.prints("pause last");
    assert!(preview().contains("0 tasks could start: it would ask for 0 nodes"));
    let fit = [
        ("--require ssd", 8, 2),
        ("--mem 4G", 16, 6),
        ("-j 1", 24, 14),
        ("--max-running 2", 26, 15),
    ];
    for (options, tasks, nodes) in fit {
        submit(options);
        let expected = format!("{tasks} tasks could start: it would ask for {nodes} nodes");
        assert!(preview().contains(&expected), "{options}: {}", preview());
    }
    assert!(fleet.listed("token list").is_empty());
}

#[test]
fn scale_says_when_only_their_timeout_keeps_tasks_from_its_nodes() {
    let fleet = with_sbatch("");
    let line = "scale slurm --max-nodes 1 --time 1h";
    fleet.prints("submit --detach --timeout 2h --cpus 2 --once -c true");
    assert!(!fleet.exits(0, &format!("{line} --dry-run")).stderr.contains("--timeout"));
    fleet.prints("submit --detach --timeout 2h --once -c true");
    let warning = "--timeout is over the 3510s that --time leaves";
    fleet.exits(0, &format!("{line} --dry-run")).says(warning);
    let scale = fleet.begin(line);
    eventually("it says so", || scale.stderr().contains(warning));
}

#[test]
fn an_sbatch_that_hangs_or_lies_is_reported_and_tried_again() {
    let fleet = with_sbatch(
        "case $* in *--test-only*) exit; esac; echo $$ >>calls\n\
         case $(wc -l <calls) in 1) exec sleep 600;; 2) echo Welcome;; *) echo 77; esac",
    );
    fleet.prints("submit --detach --once -c true");
    let scale = fleet.begin("scale slurm --max-nodes 1 --call-timeout 2s");
    for words in ["sbatch did not answer within 2s", "answered: \"Welcome\"", "no longer listed"] {
        eventually(words, || fleet.job("last")["reason"].as_str().unwrap().contains(words));
    }
    assert!(fleet.contents("calls").lines().all(|pid| !is_alive(pid.parse().unwrap())));
    fleet.exits(1, "scale slurm --max-nodes 1").says("another process");
    scale.signal(Signal::TERM);
    ended(scale, 0);
    assert!(fleet.listed("token list").is_empty());
    assert_eq!(fleet.job("last")["stuck"], true);
}

#[test]
fn options_that_would_hide_requests_or_multiply_nodes_are_refused() {
    let fleet = with_sbatch("");
    let line = "scale slurm --dry-run --max-nodes 1 -- --time-min=5 --mem-per-cpu 1G -A me";
    fleet.exits(0, line);
    let refused = [
        ("-N4", "--max-nodes"),
        ("--array=1-9", "--max-nodes"),
        ("-M other", "SLURM_CLUSTERS"),
        ("--time 5", "give --time before"),
        ("--job-name=mine", "`scale` sets it"),
    ];
    for (option, hint) in refused {
        fleet.exits(2, &format!("{line} {option}")).says(hint);
    }
}

#[test]
fn a_provider_that_fails_while_scale_stops_is_asked_again() {
    let fleet = with_sbatch(
        "case $* in *--test-only*) exit; esac\n\
         echo \"7|PENDING|Priority|$(echo \"$*\" | grep -o 'cluster-[0-9a-f]*-1 ' | tr -d ' ')\" >queue; echo 7",
    );
    fleet.save("bin/squeue", "#!/bin/sh\ntouch queue; cat queue\n");
    fleet.save("bin/scancel", "#!/bin/sh\nif mkdir failed; then exit 1; fi; : >queue\n");
    fs::set_permissions(fleet.path("bin/scancel"), fs::Permissions::from_mode(0o755)).unwrap();
    let scale = fleet.begin("scale slurm --min-nodes 1 --max-nodes 1");
    eventually("it has asked", || scale.stderr().contains("as 7"));
    scale.signal(Signal::TERM);
    ended(scale, 0).says("scancel failed");
    assert_eq!(fleet.contents("queue"), "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn no_more_nodes_are_asked_for_a_job_with_an_image_once_one_had_no_runtime() {
    let login = Login::to_slurm();
    let _coordinator = login.start_fleet();
    login.prints("cluster submit --detach --image absent --once -c true");
    let scale = login
        .begin("cluster scale slurm --max-nodes 1 --idle-timeout 3s -- --export=PATH=/nowhere");
    eventually("a node has joined", || scale.stderr().contains("has joined"));
    eventually("it has gone", || login.queue("").is_empty() && login.has_no_trace_of_agents());
    assert_eq!(login.listed("status last")[0]["stuck"], true);
}

#[test]
#[ignore = "needs root and Slurm"]
fn nodes_come_for_work_survive_a_restart_of_scale_and_go_after_it() {
    let login = Login::to_slurm();
    let _coordinator = login.start_fleet();
    let line = "cluster scale slurm --max-nodes 3 --cpus 4 --mem 1G --time 10m --idle-timeout 2s";
    let scale = login.begin(line);
    eventually("it is known", || ended(login.begin("cluster nodes"), 0).stderr.contains("Slurm"));
    assert!(login.queue("--states all").is_empty());

    let submit = login.begin(&format!("seq 40 | cluster submit -k -c {GATED}"));
    login.sandbox.await_starts(8);
    let is_coming = || {
        let said = ended(login.begin("cluster nodes"), 0).stderr;
        said.contains("1 machine is on its way from Slurm")
    };
    eventually("the third waits for room", is_coming);
    let [first, second, third] = login.queue("").try_into().unwrap();
    let token = login.prints("cat $CLUSTER_HOME/scale/*-3.token");
    let seen = login.prints(&format!("scontrol show job; scontrol write batch_script {third} -"));
    assert!(!seen.contains(&token));
    assert_eq!(login.prints("stat -c %a $CLUSTER_HOME/scale/*-3.token"), "600\n");

    scale.signal(Signal::KILL);
    scale.finish();
    let _scale = login.begin(line);
    // This is how Slurm ends a job at its limit, or for one that matters more.
    login.prints(&format!("scancel {first}"));
    login.sandbox.await_starts(12);
    eventually(
        "another is asked for",
        || matches!(&login.queue("")[..], [one, two, _] if [one, two] == [&second, &third]),
    );
    assert_eq!(login.queue("--states all").len(), 4);
    login.sandbox.open_gate();
    assert_eq!(ended(submit, 0).stdout, numbers(40));
    eventually("all have gone", || login.queue("").is_empty() && login.has_no_trace_of_agents());
}

#[test]
#[ignore = "needs root and Slurm"]
fn tasks_that_exit_0_when_slurm_ends_their_node_run_again() {
    ["", "--full --signal TERM"].into_iter().for_each(tasks_run_again_after_scancel);
}

fn tasks_run_again_after_scancel(options: &str) {
    let login = Login::to_slurm();
    let _coordinator = login.start_fleet();
    let _scale = login.begin("cluster scale slurm --max-nodes 2 --cpus 4");
    let task =
        r#"'trap "exit 0" TERM; test -e gate || { sleep 600 & echo >>ready; wait; }; echo {}'"#;
    let submit = login.begin(&format!("seq 8 | cluster submit -k -c {task}"));
    eventually("all run", || login.sandbox.contents("ready").lines().count() == 8);
    login.prints(&format!("touch gate; scancel {options} $(squeue --noheader --format %i)"));
    assert_eq!(ended(submit, 0).stdout, numbers(8));
}

#[test]
#[ignore = "needs root and Slurm"]
fn stopping_scale_gives_back_what_runs_and_what_waits() {
    let login = Login::to_slurm();
    let _coordinator = login.start_fleet();
    let scale = login.begin("cluster scale slurm --min-nodes 3 --max-nodes 5 --cpus 4");
    eventually("two have joined", || login.listed("nodes").len() == 2);
    eventually("one waits", || login.queue("").len() == 3);
    scale.signal(Signal::TERM);
    ended(scale, 0);
    assert!(login.queue("").is_empty() && login.has_no_trace_of_agents());
}

#[test]
#[ignore = "needs root and Slurm"]
fn what_slurm_has_against_a_request_is_shown_in_its_words() {
    let login = Login::to_slurm();
    let _coordinator = login.start_fleet();
    let scale = login.begin("cluster scale slurm --max-nodes 1 -- --partition=nowhere");
    eventually("it is said with no work", || scale.stderr().contains("invalid partition"));
    login.prints("cluster submit --detach --once -c true");
    login.await_reason("last", "invalid partition");
    scale.signal(Signal::TERM);
    ended(scale, 0);

    let scale = login.begin("cluster scale slurm --max-nodes 1 -- --partition=closed");
    login.await_reason("last", "1 machine is on its way from Slurm (PartitionDown)");
    login.prints("cluster cancel last");
    eventually("it is withdrawn", || login.queue("").is_empty() && login.has_no_trace_of_agents());
    drop(scale);

    login.prints("cluster submit --detach --once -c true");
    let _scale = login.begin("CLUSTER_AGENT_NICE=99 exec cluster scale slurm --max-nodes 1");
    login.await_reason("last", "CLUSTER_AGENT_NICE");
}

#[test]
#[ignore = "needs root"]
fn scale_runs_as_a_users_service_with_its_words_and_its_path() {
    let [head] = boot(["head"]);
    head.add_user("alice");
    head.prints("mv bin/cluster /usr/local/bin; loginctl enable-linger alice");
    let alice = |script: &str| as_user("alice", script);
    head.prints(&alice(
        "cluster init --address 127.0.0.1:7447; mkdir own; ln -s /bin/true own/squeue",
    ));
    head.prints(&alice(
        "(echo '#!/bin/sh'; echo 'echo $* >&2; exit 1') >own/sbatch; chmod +x own/sbatch",
    ));
    let start = "PATH=$PWD/own:$PATH cluster service start scale";
    head.prints(&alice(&format!("{start} -- slurm --max-nodes 2 -- --partition=odd")));
    head.prints(&alice("cluster service start coordinator"));
    head.awaits(&alice("cluster nodes 2>&1 | grep 'Slurm gives no machine.*--partition=odd'"));
    head.exits(2, &alice(&format!("{start} -- slurm --max-nodes 3"))).says("other settings");
    head.prints(&alice("cluster service stop scale"));
    head.exits(0, &alice(start)).says("keeping the earlier settings");
}
