//! How an attempt ends: what it leaves running, its limits, and an agent that stops under it.

use cluster_proto::{
    pb::{self, jobs_client::JobsClient},
    transport::Dialer,
};

use super::*;

#[test]
fn what_reads_from_a_process_substitution_runs_to_its_end() {
    let sandbox = Sandbox::new();
    sandbox.save("inner.sh", "echo deep > >(sleep 1.5; cat >from-script)");
    let line = "{ sleep 600 & echo own; } > >(cat >copy; exec <&-; sleep 6; mv copy from-line)";
    let moved_on = "echo late > >(cat >first; sh -c 'sleep 3; cat' <first >second); sleep 1";
    sandbox.save("jobs", format!("{line}\nbash inner.sh\n{moved_on}\n"));
    sandbox.prints("submit -j3 jobs");
    let written = ["from-line", "from-script", "second"].map(|name| sandbox.contents(name));
    assert_eq!(written, ["own\n", "deep\n", "late\n"]);
}

#[test]
fn a_daemon_beside_a_process_substitution_is_not_taken_for_its_reader() {
    let sandbox = Sandbox::new();
    let daemon = "setsid -f sh -c 'exec <&-; : >up; exec sleep 600' <&-";
    sandbox.save("jobs", format!("echo > >(cat); {daemon}; until [ -e up ]; do :; done\n"));
    sandbox.exits(0, "submit jobs").says("were killed");
}

#[test]
fn a_reader_that_overruns_the_timeout_fails_its_task() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "echo a > >(sleep 600)\n");
    sandbox.exits(1, "submit --timeout 2 jobs").says("--timeout allows 2s");
}

#[test]
fn what_is_left_in_the_background_is_killed_and_named() {
    let sandbox = Sandbox::new();
    let started = "until [ $(</proc/$!/comm) = sleep ]; do :; done";
    sandbox.save("jobs", format!("sleep 600 & {started}\necho | sleep 600 & {started}\n"));
    sandbox.prints("submit -j2 jobs");
    for task in sandbox.listed("tasks last") {
        assert_eq!(task["detail"], "killed what it left running: sleep");
    }
}

#[tokio::test]
async fn a_result_names_what_was_killed_and_ends_with_the_last_of_a_long_standard_error() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.save("jobs", "sleep 600 <jobs & seq 20000 >&2; echo > >(cat); exit 3\n");
    fleet.exits(1, "submit jobs");
    let channel = Dialer::tls(fleet.home().join("identity")).connect().await.unwrap();
    let mut jobs = JobsClient::new(channel);
    let job = jobs.list_jobs(pb::ListJobsRequest::default()).await.unwrap().get_ref().jobs[0].key;
    let request = pb::ListTasksRequest { job, with_content: true, ..Default::default() };
    let result =
        jobs.list_tasks(request).await.unwrap().into_inner().tasks.remove(0).result.unwrap();
    assert_eq!(result.killed_processes, ["sleep"]);
    assert_eq!(result.stderr_end.len(), 1024);
    assert!(result.stderr_end.ends_with(b"\n20000\n"));
}

#[test]
fn a_timed_out_task_has_the_signal_that_ended_it() {
    let sandbox = Sandbox::new();
    for (line, signal) in [("sleep 600", 15), ("trap '' TERM; sleep 600; :", 9)] {
        sandbox.save("jobs", line);
        sandbox.exits(1, "submit --timeout 3 jobs");
        assert_eq!(first_task(&sandbox)["signal"], signal);
    }
}

#[test]
fn a_task_that_is_signalled_with_its_agent_is_handed_back_whatever_its_status() {
    let mut fleet = Fleet::with_agents(&[4]);
    let waits =
        "echo {} $CLUSTER_NODE $$ >>started; until [ -e gate ]; do read -t 0.1 <>fifo; done";
    script(&fleet, "mkfifo fifo");
    let submit =
        fleet.begin(&format!("submit -k -c 'trap \"exit 0\" TERM; {waits}; echo {{}}' a b c d"));
    let starts = fleet.await_starts(4);
    // It finds the signal and its tasks' results together.
    fleet.agent("node1").signal(Signal::STOP);
    starts.iter().for_each(|start| send(start.pid, Signal::TERM));
    eventually("they have exited", || !starts.iter().any(|start| is_alive(start.pid)));
    fleet.agent("node1").signal(Signal::TERM);
    fleet.stop_agent("node1", Signal::CONT);
    fleet.open_gate();
    fleet.add_agent("node1", "--slots 4");
    assert_eq!(ended(submit, 0).stdout, "a\nb\nc\nd\n");
}

#[test]
fn after_a_kill_of_its_agent_the_old_attempt_is_dead_before_the_next_starts() {
    let mut fleet = Fleet::with_agents(&[2]);
    let first = "trap '' TERM; echo a $CLUSTER_NODE $$ >>started; exec sleep 600";
    let next = "read _ _ old <started; ! kill -0 $old";
    fleet.save("jobs", format!("if [ $CLUSTER_ATTEMPT = 1 ]; then {first}; else {next}; fi"));
    let submit = fleet.begin("submit jobs");
    fleet.await_starts(1);
    fleet.stop_agent("node1", Signal::KILL);
    fleet.add_agent("node1", "--slots 2");
    ended(submit, 0);
}

#[test]
fn nothing_starts_after_the_failure_that_halts_a_job() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "true\nfalse\n: >after\n");
    for when in ["now", "soon"].repeat(4) {
        sandbox.exits(1, &format!("submit -j1 --halt {when},fail=1 jobs"));
        assert!(!sandbox.path("after").exists());
    }
}

#[test]
fn nor_after_a_missing_output_that_halts_it() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", format!(": >1\ntrue\n: >3 >{}\n", sandbox.path("after").display()));
    sandbox.exits(1, "submit -j1 --halt soon,fail=1 --out {#} jobs").says("did not make it");
    assert!(sandbox.path("1").exists() && !sandbox.path("after").exists());
}

#[test]
fn the_debug_log_follows_a_task_from_its_grant_to_its_acknowledgement() {
    let fleet = Fleet::with_agents(&[]);
    let agent = Process::spawn(fleet.line("agent --name node").env("CLUSTER_LOG", "debug"));
    fleet.exits(1, "submit -c 'exit {}' 0 3");
    let steps = || {
        let log = agent.stderr();
        let lines = log.lines().filter_map(|line| line.split_once("job 1 task 2 attempt 1: "));
        lines.map(|(_, step)| format!("{step}\n")).collect::<String>()
    };
    eventually("its result is acknowledged", || steps().ends_with("acknowledged\n"));
    assert!(steps().starts_with("granted\n") && steps().contains("exit code 3"), "{}", steps());
}
