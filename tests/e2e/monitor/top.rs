//! `top`, in a pseudo-terminal.

use super::terminal::Terminal;
use crate::harness::*;

const ENTER: &str = "\r";
const LEFT: &str = "\x1b[D";

#[test]
fn keys_lead_to_a_tasks_output_whose_control_characters_show_as_text() {
    let sandbox = Sandbox::new();
    sandbox.save("commands", "echo fine\nprintf 'be\\146ore\\033[2Jafter\\n' >&2; exit 3\n");
    sandbox.exits(1, "submit --name nightly commands");
    let (terminal, top) = Terminal::run(&sandbox, &["top"]);
    terminal.await_text("nightly");
    terminal.await_text("exit code 3");

    terminal.press(ENTER);
    terminal.await_text("echo fine");
    terminal.press(&format!("j{ENTER}"));
    terminal.await_text(r"before\x1b[2Jafter");
    terminal.press(&format!("{LEFT}/fine{ENTER}"));
    eventually("the search leaves one task", || {
        let screen = terminal.screen();
        screen.contains("echo fine") && !screen.contains("printf")
    });

    terminal.press("q");
    ended(top, 0);
    eventually("the terminal is restored", || terminal.is_restored());
}

#[test]
fn a_resize_redraws_the_screen_and_a_signal_restores_it() {
    let fleet = Fleet::with_agents(&[2]);
    let (terminal, top) = Terminal::run(&fleet, &["top"]);
    terminal.await_text("node1");
    assert!(!terminal.screen().contains("NET OUT"));

    terminal.resize(4, 12);
    eventually("the keys are on the last row", || {
        terminal.screen().lines().nth(3).is_some_and(|row| row.contains("move"))
    });
    terminal.resize(40, 140);
    terminal.await_text("NET OUT");

    top.signal(Signal::TERM);
    ended(top, 143);
    eventually("the terminal is restored", || terminal.is_restored());
}

#[test]
fn both_the_summary_and_an_open_job_outlive_the_coordinator() {
    let mut fleet = Fleet::with_agents(&[2]);
    fleet.prints(&format!("submit --detach -c {GATED} a b"));
    let (summary, _summary) = Terminal::run(&fleet, &["top"]);
    let (job, _job) = Terminal::run(&fleet, &["top", "last"]);
    summary.await_text("2/2 slots busy");
    job.await_text("2 running");

    fleet.stop_coordinator(Signal::KILL);
    summary.await_text("reconnecting");
    job.await_text("reconnecting");
    fleet.start_coordinator();
    fleet.open_gate();
    summary.await_text("succeeded");
    job.await_text("2 of 2 done");
}

#[test]
fn a_running_tasks_output_shows_as_it_comes() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit --detach -c 'echo half{}; until [ -e gate ]; do sleep 0.05; done' way");
    let (terminal, _top) = Terminal::run(&sandbox, &["top", "last"]);
    terminal.await_text("1 running");
    terminal.press(ENTER);
    terminal.await_text("stdout\n  halfway");
}

#[test]
fn without_a_terminal_it_points_to_json() {
    Sandbox::new().exits(2, "top").says("--json");
}
