//! Workers that go from one task to the next without waiting for their agent.

use super::*;

#[test]
fn each_task_runs_once_in_a_slot_of_its_own_though_its_agent_freezes_among_them() {
    let fleet = Fleet::with_agents(&[]);
    let agent = Process::spawn(fleet.line("agent --name a --slots 2").env("CLUSTER_LOG", "debug"));
    fleet.save("items", numbers(300));
    let freeze = format!("if [ {{}} = 150 ]; then kill -STOP {}; fi", agent.pid());
    let template =
        format!("mkdir {{%}} && echo {{}} a $$ >>started; {freeze}; rmdir {{%}}; echo {{}}");
    let submit = fleet.begin(&format!("submit -k -c '{template}' :::: items"));
    let process = procfs::process::Process::new(agent.pid() as i32).unwrap();
    eventually("the agent is frozen", || process.stat().unwrap().state == 'T');
    agent.signal(Signal::CONT);
    assert_eq!(ended(submit, 0).stdout, numbers(300));
    assert_eq!(fleet.started_items(), sorted(&numbers(300)));
    assert!(agent.stderr().contains("a worker took the offer"));
}

#[test]
fn a_long_task_keeps_no_queued_one_waiting() {
    let sandbox = Sandbox::with_slots(2);
    let line = |number| match number {
        100 => "until [ $(wc -l <done) = 199 ]; do sleep 0.02; done\n",
        _ => "seq 1 >>done\n",
    };
    sandbox.save("jobs", (0..200).map(line).collect::<String>());
    sandbox.prints("submit jobs");
    assert_eq!(sandbox.contents("done").lines().count(), 199);
}

#[test]
fn no_task_is_lost_with_the_workers_that_die_among_them() {
    let sandbox = Sandbox::with_slots(2);
    let line = |number| match number % 70 {
        0 => format!("[ $CLUSTER_ATTEMPT = 1 ] && kill -9 $PPID $$; echo {number}\n"),
        _ => format!("seq {number} {number}\n"),
    };
    sandbox.save("jobs", (1..=200).map(line).collect::<String>());
    assert_eq!(sandbox.prints("submit -k jobs"), numbers(200));
}
