//! A run's steps in `top`, on the page of `web`, and in the progress bar.

use super::{terminal::Terminal, web_server::WebServer};
use crate::{
    harness::*,
    run::{SHOUTS, save_shouts},
};

/// Its second step waits for the gate.
fn gated() -> Sandbox {
    let sandbox = Sandbox::new();
    save_shouts(&sandbox);
    let wait = format!("until [ -e {} ]; do sleep 0.02; done; cat", sandbox.path("gate").display());
    sandbox.save("workflow.toml", SHOUTS.replace("cat", &wait));
    sandbox
}

#[test]
fn the_bar_names_the_step_under_way_and_top_has_a_line_for_each() {
    let sandbox = gated();
    let (bar, run) = Terminal::run_program(&sandbox, "bash", &["-c", "exec cluster run 2>&1"]);
    bar.await_text("join 0/1");
    let (terminal, top) = Terminal::run(&sandbox, &["top"]);
    terminal.await_text("workflow.toml");
    terminal.press("\r");
    terminal.await_text("2 of 2 done");
    terminal.await_text("0 of 1 done · 1 running");
    terminal.press("q");
    sandbox.open_gate();
    ended(top, 0);
    ended(run, 0);
}

#[test]
#[ignore = "needs chromium"]
fn the_page_draws_the_steps_as_a_graph_that_follows_the_run() {
    let sandbox = gated();
    sandbox.prints("run --detach");
    let server = WebServer::start(&sandbox);
    let mut browser = server.browse(&sandbox, "jobs/1");
    browser.await_text("0 of 1 · 1 running");
    assert_eq!(browser.evaluate("document.querySelectorAll('.graph path').length"), 1);
    let [shout, join] = [".step", ".step.running"].map(|step| browser.corner(step)[0]);
    assert!(shout < join);
    sandbox.open_gate();
    browser.await_true("document.querySelector('.step.running') === null");
    browser.await_text("Critical path");
}
