//! `--max-mem` doubles what a task may use, and remembers it for the tasks that follow.

use super::*;

/// Holds its item in MiB for long enough to be measured, however busy the machine, unless this is
/// the attempt that its second column names.
const HOLD: &str =
    "'(head -c {1}M /dev/zero; [ $CLUSTER_ATTEMPT = {2} ] || sleep 600) | tail -n1 >/dev/null'";

#[test]
fn it_spends_no_retry_and_later_tasks_start_with_more_even_after_a_crash() {
    let mut fleet = Fleet::with_agents(&[1]);
    let limits = "--delay 1h --mem 20M --max-mem 1G";
    fleet.prints(&format!("submit --detach {limits} -c {HOLD} ::: 25 25 :::+ 2 1"));
    eventually("it has learned", || fleet.job("1")["settings"]["learned_memory_bytes"] == 40 << 20);
    fleet.restart_coordinator(Signal::KILL);
    fleet.prints("change 1 --delay 0");
    fleet.prints("wait 1");
    let tasks = fleet.listed("tasks 1");
    assert_eq!([&tasks[0]["attempts"], &tasks[1]["attempts"]], [2, 1]);
    assert!(fleet.prints("status 1").contains("now start with 40.00 MiB"));
}

#[test]
fn it_stops_at_the_maximum_and_a_retry_may_go_beyond() {
    let sandbox = Sandbox::new();
    let ran = sandbox.exits(1, &format!("submit --mem 10M --max-mem 30M -c {HOLD} ::: 60 :::+ 4"));
    ran.says("allows 30 MiB").says("after 3 attempts").says("`cluster retry 1 --max-mem 60M`");
    sandbox.prints("retry 1 --mem 200M");
}

#[test]
fn it_stops_at_what_the_largest_node_has() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent("node", "--slots 1 --memory 30M");
    let submit = format!("submit --mem 20M --max-mem 1G -c {HOLD} ::: 60 1 :::+ 9 1");
    fleet.exits(1, &submit).says("allows 30 MiB").says("1 succeeded");
}

#[test]
fn it_needs_a_smaller_amount_to_start_from() {
    let sandbox = Sandbox::new();
    sandbox.exits(2, "submit --max-mem 1G -c echo a").says("needs --mem");
    sandbox.exits(2, "submit --mem 2G --max-mem 1G -c echo a").says("less than --mem");
    sandbox.save("own.toml", "[[stage]]\nrun = 'echo {}'\nmem = '20M'\n");
    sandbox.exits(2, "submit --pipeline own.toml --mem 20M --max-mem 1G a").says("own `mem`");
}
