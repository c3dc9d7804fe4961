//! How long work pauses when a leader is lost, and what many such losses do to a job.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

use super::{lines, submit};
use crate::{
    harness::{Signal, ended, is_alive, pair::Pair},
    load::Load,
    report::{Report, Target::*},
    timing::{medians, wait_until},
};

/// A frozen leader is the worst: it closes no connection.
const LOSSES: [Signal; 3] = [Signal::KILL, Signal::STOP, Signal::TERM];

/// Signals the leader, runs `meanwhile`, and has it stand by for the next.
fn lose_leader<T>(pair: &mut Pair, signal: Signal, meanwhile: impl FnOnce(&Pair) -> T) -> T {
    let leader = pair.await_standby();
    pair.heads[leader].process().signal(signal);
    let outcome = meanwhile(pair);
    pair.await_takeover_by(1 - leader);
    if signal == Signal::STOP {
        pair.heads[leader].process().signal(Signal::CONT);
    } else {
        pair.heads[leader].stop(Signal::KILL);
        pair.start_head(leader);
    }
    outcome
}

pub fn pause<const AGENTS: u64, const TASKS: usize>(report: &mut Report, rounds: usize) {
    let mut pair = Pair::start();
    let load = Load::start(&pair, AGENTS, 1);
    // About 2,000 tasks end each second, and not all at one moment.
    let length = |number| AGENTS as f64 / 2e3 * (50 + number * 37 % 101) as f64 / 1e2;
    pair.save("jobs.txt", lines(TASKS, |number| format!("sleep {}", length(number))));
    submit(&pair, "--detach jobs.txt");
    for (signal, name) in LOSSES.into_iter().zip(["kill -9", "freeze", "SIGTERM"]) {
        let [first, all] = medians(rounds.min(3), || {
            pair.await_standby();
            // Agents find a standby that has come back in their own time.
            thread::sleep(Duration::from_secs(8));
            let welcomed = load.welcomed();
            lose_leader(&mut pair, signal, |_| {
                let start = Instant::now();
                wait_until("an agent is back", || load.welcomed() > welcomed);
                let granted = load.granted();
                wait_until("a task is granted", || load.granted() > granted);
                let first = start.elapsed().as_secs_f64();
                wait_until("every agent is back", || load.welcomed() >= welcomed + AGENTS);
                [first, start.elapsed().as_secs_f64()]
            })
        });
        let most = if signal == Signal::TERM { 1.0 } else { 5.0 };
        report.check(&format!("{name}, until a task is granted"), first, "s", AtMost(most));
        report.check(&format!("{name}, until every agent is back"), all, "s", AtMost(5.0));
    }
    assert_eq!(pair.job("last")["finished"], false, "the load ran out");
}

/// Every run of a task appends a line to one log. No agent is harmed, so none may run twice.
pub fn soak(report: &mut Report, _rounds: usize) {
    const TASKS: usize = 20_000;
    const TAKEOVERS: usize = 50;
    let mut pair = Pair::start();
    (1..=3).for_each(|number| pair.add_agent(&format!("node{number}"), "--slots 2"));
    let items = lines(TASKS, |number| format!("{number:05}"));
    pair.save("items", &items);
    // Every hundredth output is a blob, of 100,000 empty lines.
    let command =
        "echo {} >>log; echo {}; sleep 0.01; case {} in *00) yes \"\" | head -100000;; esac";
    let submit = pair.begin(&format!("submit -c '{command}' :::: items"));
    let is_running = || is_alive(submit.pid());
    let mut in_time = 0;
    for takeover in 1..=TAKEOVERS {
        let moment = (takeover * 100 - fastrand::usize(..100)) * TASKS / TAKEOVERS / 125;
        let logged = || pair.contents("log").len() / "00042\n".len();
        wait_until("the job goes on", || logged() >= moment || !is_running());
        in_time += usize::from(is_running());
        lose_leader(&mut pair, fastrand::choice(LOSSES).unwrap(), |_| ());
    }
    wait_until("the job ends", || !is_running());
    let printed = ended(submit, 0).stdout;
    report.check("takeovers while work remained", in_time as f64, "", AtLeast(TAKEOVERS as f64));
    for (what, text) in [("not run", &pair.contents("log")), ("output not printed", &printed)] {
        let mut counts = HashMap::<&str, usize>::new();
        text.lines().for_each(|line| *counts.entry(line).or_default() += 1);
        let wrong = items.lines().filter(|item| counts.get(item) != Some(&1)).count();
        report.check(&format!("{what} exactly once"), wrong as f64, "tasks", AtMost(0.0));
    }
    let stray = printed.len().abs_diff(items.len() + TASKS / 100 * 100_000);
    report.check("output missing or repeated", stray as f64, "bytes", AtMost(0.0));
}
