//! The page of `web` in a real browser: large and live output, and figures that go stale.

use std::time::Duration;

use super::{browser::Browser, delay, web_server::WebServer};
use crate::harness::*;

const STALE: &str = "may be out of date";

/// A task that runs each script that the test saves as `step1`, `step2` and so on.
fn submit_stepped_task(sandbox: &Sandbox) {
    let steps = "for n in 1 2 3 4; do until [ -e step$n ]; do sleep 0.05; done; . ./step$n; done";
    sandbox.save("commands", steps);
    sandbox.prints("submit --detach commands");
}

fn step(sandbox: &Sandbox, number: u32, script: &str) {
    sandbox.save("script", script);
    std::fs::rename(sandbox.path("script"), sandbox.path(format!("step{number}"))).unwrap();
}

fn await_fresh(browser: &mut Browser) {
    eventually("the notice goes", || !browser.text().contains(STALE));
}

#[test]
#[ignore = "needs chromium"]
fn an_error_after_many_warnings_and_all_of_a_long_command_show() {
    let fleet = Fleet::with_agents(&[1]);
    let padding = "x".repeat(700);
    fleet
        .save("commands", format!("seq 99999 >&2; echo fatal$((6*7)) >&2; exit 3 # {padding} end"));
    fleet.exits(1, "submit commands");
    let server = WebServer::start(&fleet);
    let mut browser = server.browse(&fleet, "jobs/1/tasks/1");
    browser.await_text("99999\nfatal42");
    browser.await_text(&format!("{padding} end"));
    browser.await_text("cluster logs has all");
    let hidden_below = "['pre', ''].map((inner) => document.querySelector(`.output ${inner}`)
        .getBoundingClientRect().bottom).reduce((a, b) => a - b)";
    browser.await_true(&format!("{hidden_below} <= 0"));
}

#[test]
#[ignore = "needs chromium"]
fn a_selection_in_live_output_stays_as_more_comes() {
    let sandbox = Sandbox::new();
    submit_stepped_task(&sandbox);
    step(&sandbox, 1, "echo alpha beta");
    let server = WebServer::start(&sandbox);
    let mut browser = server.browse(&sandbox, "jobs/1/tasks/1");
    browser.await_text("alpha beta");
    browser.evaluate(
        "{ const text = document.querySelector('.output pre').firstChild;
           getSelection().setBaseAndExtent(text, 6, text, 10) }",
    );

    for (number, script, shown) in [(2, "echo gamma", "gamma"), (3, "seq 99999", "paused while")] {
        step(&sandbox, number, script);
        browser.await_text(shown);
        assert_eq!(browser.evaluate("getSelection().toString()"), "beta");
    }
    browser.evaluate("getSelection().removeAllRanges()");
    browser.await_text("\n99999");
}

#[test]
#[ignore = "needs chromium"]
fn a_suspended_server_or_agent_is_noticed_and_the_output_stays() {
    let mut fleet = Fleet::with_options("--agent-timeout 10m");
    fleet.add_agent("node1", "--slots 1");
    submit_stepped_task(&fleet);
    step(&fleet, 1, "echo alpha");
    let server = WebServer::start(&fleet);
    let mut browser = server.browse(&fleet, "jobs/1/tasks/1");
    browser.await_text("alpha");

    let suspended =
        [(fleet.agent("node1"), "node1 has been silent"), (&server.process, "No answer")];
    for (process, notice) in suspended {
        process.signal(Signal::STOP);
        browser.await_text(notice);
        let text = browser.text();
        assert!(text.contains(STALE) && text.contains("alpha"), "{text}");
        process.signal(Signal::CONT);
        await_fresh(&mut browser);
    }
    step(&fleet, 2, "echo beta");
    browser.await_text("alpha\nbeta");
}

#[test]
#[ignore = "needs chromium"]
fn the_end_of_large_live_output_arrives_over_a_slow_link() {
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    let far_away = delay::proxy(port.address(), Duration::from_millis(600));
    sandbox.prints(&format!("init --address {far_away}"));
    let _coordinator = sandbox.begin(&format!("coordinator --listen {}", port.address()));
    port.await_listener();
    let _agent = sandbox.begin("agent --name node1 --slots 1");
    submit_stepped_task(&sandbox);
    step(&sandbox, 1, "seq 300000");
    let server = WebServer::start(&sandbox);
    let mut browser = server.browse(&sandbox, "jobs/1/tasks/1");
    browser.await_text("\n300000");
    step(&sandbox, 2, "echo more");
    browser.await_text("\n300000\nmore");
}

#[test]
#[ignore = "needs chromium"]
fn a_zoom_into_a_large_running_job_keeps_its_bars() {
    let sandbox = Sandbox::with_slots(2);
    let stages = "-c 'true {}' ".repeat(8);
    let (submit, mut items) = sandbox.begin_piped(&format!("submit {stages}"));
    let mut run_more = |total: u32| {
        std::io::Write::write_all(&mut items, numbers(600).as_bytes()).unwrap();
        eventually("they have run", || sandbox.job("1")["tasks"]["succeeded"] == total);
    };
    run_more(600);
    let server = WebServer::start(&sandbox);
    let mut browser = server.browse(&sandbox, "jobs/1");
    browser.await_text("Showing 500 of 600 tasks");
    let [left, top] = browser.corner("canvas");
    browser.drag([left + 200.0, top + 30.0], [left + 600.0, top + 30.0]);
    browser.await_text("Zoom out");
    let picture = "document.querySelector('canvas').toDataURL()";
    let before = browser.evaluate(picture);

    run_more(1_200);
    browser.await_text("Showing 500 of 1,200 tasks");
    assert!(browser.evaluate(picture) == before, "the zoomed lanes have changed");
    drop(items);
    ended(submit, 0);
}
