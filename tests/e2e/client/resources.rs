//! What a task holds while it runs, and which nodes may run it.

use super::*;

/// The most tasks that ran at once, of six with these options.
fn most_at_once(sandbox: &Sandbox, options: &str, expected: usize) -> i32 {
    sandbox.save("log", "");
    let wait = format!("until [ $(wc -l <log) -ge {expected} ]; do sleep 0.01; done; sleep 0.05");
    sandbox.prints(&format!(
        "submit {options} -c 'echo + >>log; {wait}; echo - >>log #{{}}' 1 2 3 4 5 6"
    ));
    let (mut running, mut most) = (0, 0);
    for event in sandbox.contents("log").lines() {
        running += if event == "+" { 1 } else { -1 };
        most = most.max(running);
    }
    most
}

#[test]
fn a_node_runs_as_many_tasks_as_fit() {
    let mut fleet = Fleet::with_agents(&[]);
    fleet.add_agent("node", "--slots 4 --memory 1G --resource seats=3");
    for (options, expected) in [
        ("", 4),
        ("--cpus 2", 2),
        ("--cpus all", 1),
        ("--mem 400M", 2),
        ("--resource seats=1", 3),
        ("-j 6", 6),
        ("-j 50%", 2),
        ("-j 6 --cpus 2", 2),
    ] {
        assert_eq!(most_at_once(&fleet, options, expected), expected as i32, "{options}");
    }
}

#[test]
fn each_task_gets_its_own_gpus_and_a_matching_thread_count() {
    let mut fleet = Fleet::with_agents(&[]);
    fleet.add_agent("node", "--slots 4 --resource gpus=4");
    let both = "echo >>began; until [ $(wc -l <began) = 2 ]; do sleep 0.01; done";
    fleet.save("jobs", format!("{both}; echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS\n").repeat(2));
    assert_eq!(sorted(&fleet.prints("submit --gpus 2 --cpus 2 jobs")), ["0,1 2", "2,3 2"]);
}

#[test]
fn a_task_that_outgrows_its_memory_fails_alone() {
    let sandbox = Sandbox::with_slots(2);
    sandbox.save("jobs", "(head -c 100M /dev/zero; sleep 600) | tail\necho fine\n");
    assert_eq!(sandbox.exits(1, "submit --mem 30M jobs").says("out of memory").stdout, "fine\n");
    assert_eq!(sandbox.listed("tasks 1")[0]["cause"], "out_of_memory");
    assert_eq!(sandbox.prints("submit -c cat /proc/self/oom_score_adj"), "1000\n");
}

#[test]
fn labels_and_names_choose_the_nodes() {
    let mut fleet = Fleet::with_agents(&[1]);
    fleet.add_agent("fast", "--slots 1 --label ssd");
    for (option, node) in [("--require ssd", "fast\n"), ("--on node1", "node1\n")] {
        let printed =
            fleet.prints(&format!("submit {option} -c 'echo $CLUSTER_NODE #{{}}' 1 2 3 4"));
        assert_eq!(printed, node.repeat(4));
    }
    fleet.prints("submit --detach --require tape -c true x");
    assert!(fleet.prints("status last").contains("none is labelled tape"));
}

#[test]
fn a_wide_task_starts_among_endless_narrow_ones() {
    let sandbox = Sandbox::with_slots(4);
    sandbox.save("narrow", "sleep 0.03\nsleep 0.07\nsleep 0.11\n".repeat(10_000));
    sandbox.prints("submit --detach narrow");
    eventually("they run", || sandbox.job("1")["tasks"]["succeeded"].as_u64() > Some(4));
    assert_eq!(sandbox.prints("submit --cpus 4 -c echo wide"), "wide\n");
    assert_eq!(sandbox.job("1")["state"], "running");
}

#[test]
fn no_slot_idles_when_short_tasks_turn_into_long_ones() {
    let fleet = Fleet::with_agents(&[1, 1, 1]);
    let long = "echo long $CLUSTER_NODE $$ >>started; until [ -e gate ]; do sleep 0.02; done\n";
    fleet.save("jobs", "/bin/true\n".repeat(300) + &long.repeat(3));
    let submit = fleet.begin("submit jobs");
    fleet.await_starts(3);
    fleet.open_gate();
    ended(submit, 0);
    assert_eq!(fleet.starts().len(), 3);
}

#[test]
fn users_share_the_slots_however_many_jobs_each_has() {
    let mut fleet = Fleet::with_agents(&[]);
    let other = Sandbox::new();
    other.prints(&format!("join --name other {}", fleet.prints("token create --role user")));
    for _ in 0..3 {
        fleet.prints("submit --detach -c sleep 600 600 600 600");
    }
    other.prints("submit --detach -c sleep 600 600 600 600");
    fleet.add_agent("node", "--slots 4");
    eventually("every slot is busy", || fleet.node_named("node")["running"] == 4);
    assert_eq!(other.job("last")["tasks"]["running"], 2);
}
