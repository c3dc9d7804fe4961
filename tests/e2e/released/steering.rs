//! Changing and chaining jobs, where the agent or the coordinator is the release's.

use super::{mixed_fleet::mixed_fleet, *};
use crate::client::ALONE_AFTER_THREE;

#[test]
#[ignore = "builds the last release, from git's history"]
fn the_releases_agent_goes_by_new_limits_although_it_knew_the_job() {
    let mut fleet = mixed_fleet(today(), release(), today());
    fleet.save("task", ALONE_AFTER_THREE);
    fleet.prints("submit --detach -j 3 -c 'bash task' 1 2 3 4 5 6 7 8");
    fleet.await_starts(3);
    fleet.prints("change 1 -j 1");
    fleet.restart_coordinator(Signal::KILL);
    fleet.open_gate();
    fleet.prints("wait 1");

    fleet.save("jobs", "touch begun; until [ -e second-gate ]; do sleep 0.02; done\nsleep 600\n");
    fleet.prints("submit --detach --max-running 1 jobs");
    eventually("a task runs", || fleet.path("begun").exists());
    fleet.prints("change 2 --max-running 2 --timeout 0.2");
    eventually("it says why it waits", || fleet.prints("status 2").contains("too old"));
    fleet.save("second-gate", "");
    fleet.exits(1, "wait 2").says("1 succeeded").says("timed out");
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn the_releases_agent_gets_every_job_but_those_that_it_would_misread() {
    let fleet = mixed_fleet(today(), release(), today());
    fleet.prints("submit --detach --mem 50M --max-mem 1G -c echo a");
    assert!(fleet.prints("status 1").contains("the agents are too old"));
    fleet.prints("cancel 1");
    let alert = "submit --singleton --name alert --after-failure 1 -c echo alert";
    assert_eq!(fleet.prints(alert), "alert\n");
}

#[test]
#[ignore = "builds the last release, from git's history"]
fn the_releases_coordinator_refuses_what_it_would_ignore() {
    let fleet = mixed_fleet(release(), today(), today());
    fleet.exits(1, "submit -c false a b");
    fleet.prints(&format!("submit --detach -c {GATED} a"));
    for line in ["retry 1 2", "retry 1 --timeout 1h", "change 2 -j 1"] {
        fleet.exits(3, line).says("too old");
    }
    assert_eq!(fleet.listed("tasks 1")[0]["attempts"], 1);
    for flags in ["--mem 50M --max-mem 1G", "--after-failure 1", "--singleton --name a"] {
        fleet.exits(2, &format!("submit {flags} -c echo a")).says("does not have");
    }
}
