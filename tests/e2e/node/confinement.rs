//! Callers of one local cluster who were given different CPUs, GPUs or batch jobs.

use super::*;

/// Keeps a cluster that was started with this prefix running, with one of its two slots busy.
fn started_by(prefix: &str) -> Sandbox {
    let sandbox = Sandbox::with_slots(2);
    script(&sandbox, &format!("{prefix} cluster submit --detach -c {GATED} a"));
    sandbox.await_starts(1);
    sandbox
}

/// Stops the cluster, and waits for its further agents to follow.
fn stop(sandbox: &Sandbox) {
    send(sandbox.local_pid().unwrap(), Signal::TERM);
    script(
        sandbox,
        "for lock in ../home/hosts/*/local/{,agents/*/}lock; do flock $lock true; done",
    );
}

#[test]
fn each_caller_gets_only_its_own_gpus() {
    let given = |list| format!("CLUSTER_AGENT_RESOURCE=gpus=2 CUDA_VISIBLE_DEVICES={list}");
    let sandbox = started_by(&given("0,1"));
    let seen = |list, options| {
        let submit = format!("cluster submit {options} -c printenv CUDA_VISIBLE_DEVICES");
        script(&sandbox, &format!("{} {submit}", given(list)))
    };
    assert_eq!(seen("2,3", ""), "2,3\n");
    assert_eq!(sandbox.listed("nodes").len(), 1, "jobs without GPUs share one node's slots");
    assert_eq!(seen("2,3", "--gpus 1"), "2\n");
    assert_eq!(seen("0,1", "--gpus 1"), "0\n");
    stop(&sandbox);
}

#[test]
fn each_caller_gets_only_its_own_cpus() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let one = (0..).find(|cpu| allowed.is_set(*cpu)).unwrap();
    let sandbox = started_by("");
    let submit = "cluster submit -c 'grep Cpus_allowed_list {}' /proc/self/status";
    let seen = script(&sandbox, &format!("taskset -c {one} {submit}"));
    assert_eq!(seen, format!("Cpus_allowed_list:\t{one}\n"));
    if allowed.count() > 1 {
        stop(&sandbox);
    }
}

#[test]
fn a_retry_from_elsewhere_keeps_to_the_submitters_cpus_and_gpus() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let one = (0..).find(|cpu| allowed.is_set(*cpu)).unwrap();
    let sandbox = Sandbox::new();
    let shows = "echo $CUDA_VISIBLE_DEVICES; grep Cpus_allowed_list /proc/self/status";
    sandbox.save("jobs", format!("{shows}; test -e mended\n"));
    let given = |list| format!("CLUSTER_AGENT_RESOURCE=gpus=2 CUDA_VISIBLE_DEVICES={list}");
    let submit = format!("{} taskset -c {one} cluster submit --gpus 1 jobs", given("2,3"));
    ended(sandbox.shell(&submit), 1);
    sandbox.stop_local_cluster();

    sandbox.save("mended", "");
    let seen = script(&sandbox, &format!("{} cluster retry last", given("0,1,2,3")));
    assert_eq!(seen, format!("2\nCpus_allowed_list:\t{one}\n"));
    stop(&sandbox);
}

#[test]
fn each_batch_job_has_an_agent_of_its_own_and_a_later_one_can_retry_its_work() {
    let sandbox = started_by("SLURM_JOB_ID=1");
    sandbox.save("jobs", "grep -z ^SLURM_JOB_ID /proc/$PPID/environ; test -e mended\n");
    let failed = ended(sandbox.shell("SLURM_JOB_ID=2 cluster submit jobs"), 1);
    assert_eq!(failed.stdout, "SLURM_JOB_ID=2\0");
    stop(&sandbox);
    assert_eq!(sandbox.listed("nodes").len(), 1);

    sandbox.save("mended", "");
    assert_eq!(script(&sandbox, "SLURM_JOB_ID=3 cluster retry 2"), "SLURM_JOB_ID=3\0");
    stop(&sandbox);
}
