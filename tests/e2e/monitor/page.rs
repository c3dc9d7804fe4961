//! The page of `web` in a real browser: Back, the keyboard, addresses and a phone's width.

use serde_json::{Value, json};

use super::{browser::Browser, web_server::WebServer};
use crate::harness::*;

const FIRST_TASK: &str = "document.querySelector('tbody td').textContent";
const AXIS: &str = "document.querySelector('.axis').textContent";
const FOCUS: &str = "document.activeElement";

fn await_timeline(browser: &mut Browser) {
    browser.await_true(&format!("{AXIS} !== ''"));
}

#[test]
#[ignore = "needs chromium"]
fn back_returns_to_the_same_stretch_zoom_page_and_scroll() {
    let sandbox = Sandbox::with_slots(40);
    sandbox.save("items", numbers(1_100));
    sandbox.prints("submit -c 'sleep 0.2' -c 'true {}' -c 'true {}' -c 'true {}' :::: items");
    let server = WebServer::start(&sandbox);
    let mut browser = server.browse(&sandbox, "jobs/1");
    browser.await_text("Showing 1,000 of 1,100 tasks");
    browser.await_text("Median task");

    browser.focus("input[type=range]");
    browser.press("Home");
    browser.await_true("location.hash.includes('through=1000')");
    // The first stretch begins with the job, and the last, which was on show, does not.
    browser.await_true(
        "performance.getEntriesByType('resource').some((r) => r.name.endsWith('=1000'))",
    );
    let [left, top] = browser.corner("canvas");
    browser.drag([left + 300.0, top + 30.0], [left + 500.0, top + 30.0]);
    browser.await_text("Zoom out");
    for first_task in [51, 101] {
        browser.click("Next");
        browser.await_true(&format!("{FIRST_TASK} === '{first_task}'"));
    }
    browser.evaluate("document.querySelector('.timeline').scrollTop = 60; scrollTo(0, 900)");
    let view = format!(
        "JSON.stringify([{FIRST_TASK}, {AXIS}, scrollY, document.querySelector('.timeline').scrollTop,
            document.querySelector('input[type=range]').value])"
    );
    let before = browser.evaluate(&view);
    assert!(before.as_str().unwrap().contains(",900,60,"), "{before}");
    let axis_offset = "['.axis', '.timeline'].map((box) => document.querySelector(box)
        .getBoundingClientRect().top).reduce((a, b) => a - b)";
    assert_eq!(browser.evaluate(axis_offset), 0, "the time axis stays in view");

    browser.click("true 120");
    browser.await_text("Standard output");
    browser.evaluate("history.back()");
    browser.await_true(&format!("{view} === {before}"));
    browser.await_text("page 3");
    browser.click("Previous");
    browser.await_true(&format!("{FIRST_TASK} === '51'"));
}

#[test]
#[ignore = "needs chromium"]
fn the_keyboard_alone_zooms_the_timeline_opens_a_task_and_turns_pages() {
    let sandbox = Sandbox::with_slots(1);
    sandbox.save("items", numbers(110));
    sandbox.prints("submit -c 'echo said {}' :::: items");
    let server = WebServer::start(&sandbox);
    let mut browser = server.browse(&sandbox, "jobs/1");
    await_timeline(&mut browser);
    let tab_to = |browser: &mut Browser, condition: &str| {
        eventually(&format!("Tab leads to where {condition}"), || {
            browser.press("Tab");
            browser.evaluate(&format!("{FOCUS}.{condition}")) == true
        });
    };

    tab_to(&mut browser, "tagName === 'CANVAS'");
    let whole = browser.evaluate(AXIS);
    browser.press("ArrowRight");
    browser.press("+");
    browser.await_true(&format!("{AXIS} !== {whole}"));
    browser.press("Escape");
    browser.await_true(&format!("{AXIS} === {whole}"));
    browser.press("ArrowRight");
    let text = browser.text();
    let task = text.split("Task ").nth(1).and_then(|rest| rest.split(':').next()).unwrap();
    assert_ne!(task, "1", "{text}");
    browser.press("Enter");
    browser.await_text(&format!("Standard output\nsaid {task}\n"));
    browser.evaluate("history.back()");
    browser.await_true(&format!("{FOCUS}.tagName === 'CANVAS'"));

    tab_to(&mut browser, "textContent === 'Next'");
    for first_task in [51, 101] {
        browser.press("Enter");
        browser.await_true(&format!("{FIRST_TASK} === '{first_task}'"));
        assert_eq!(browser.evaluate(&format!("{FOCUS}.textContent")), "Next");
    }
    browser.press("Enter");
    browser.await_text("page 3");
}

#[test]
#[ignore = "needs chromium"]
fn on_a_phone_long_names_paths_and_errors_wrap() {
    let mut fleet = Fleet::with_options("");
    fleet.add_agent(&format!("{}-10", "h".repeat(37)), "--slots 2");
    let path = format!("{}/{}", "d".repeat(120), "f".repeat(129));
    fleet.exits(1, &format!("submit --out {{}} -c 'sleep 0.3; echo {{}} >&2' {path}"));
    let server = WebServer::start(&fleet);
    let mut browser = server.browse(&fleet, "");
    browser.narrow_to(390);

    // Whatever is wider than its box is either cut off or makes the page scroll sideways.
    let overflowing = "[...document.querySelectorAll('html, body *:not(svg *)')]
        .filter((box) => box.clientWidth > 0 && box.scrollWidth > box.clientWidth + 1)
        .map((box) => box.outerHTML.slice(0, 80))";
    let views = [("", "Recent failures"), ("jobs/1", "1 failed"), ("jobs/1/tasks/1", "Standard")];
    for (view, text) in views {
        browser.evaluate(&format!("location.hash = '#/{view}'"));
        browser.await_text(text);
        browser.await_true("document.querySelector('.bad:not(:empty)') && innerWidth === 390");
        if view == "jobs/1" {
            await_timeline(&mut browser);
            browser.await_true(&format!("{FIRST_TASK} === '1'"));
        }
        assert_eq!(browser.evaluate(overflowing), json!([]), "{view}");
        assert!(browser.text().contains(&path), "{view}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn last_opens_the_newest_job_whose_tasks_can_be_filtered_and_searched() {
    let fleet = Fleet::with_options("");
    fleet.save("items", numbers(200));
    fleet.prints("submit --detach -c 'echo {}' one");
    fleet.prints("submit --detach -c 'echo {}' :::: items");
    fleet.prints("cancel 2 7 17 30");
    let server = WebServer::start(&fleet);
    let mut browser = server.browse(&fleet, "jobs/last");
    browser.await_text("200 tasks");
    assert_eq!(browser.evaluate("location.hash"), "#/jobs/2");

    browser.click("cancelled");
    browser.await_text("3 tasks");
    browser.type_into("input[type=search]", "7 ");
    browser.await_text("2 tasks");
    assert_eq!(browser.evaluate("location.hash"), "#/jobs/2?state=cancelled&search=7");

    browser.click("cluster");
    browser.await_text("Start one with cluster agent or cluster deploy");
    assert!(!browser.text().contains('`'));
    for (view, problem) in [("jobs/nightly", "no job named"), ("nowhere", "no such page")] {
        browser.evaluate(&format!("location.hash = '#/{view}'"));
        browser.await_text(problem);
    }
}

#[test]
#[ignore = "needs chromium"]
fn older_jobs_are_a_click_away() {
    let sandbox = Sandbox::new();
    (0..52).for_each(|_| drop(sandbox.prints("submit -c 'echo {}' one")));
    let server = WebServer::start(&sandbox);
    let mut browser = server.browse(&sandbox, "");
    for (first_job, button) in [(52, Some("Older")), (2, Some("Newer")), (52, None)] {
        browser.await_true(&format!("{FIRST_TASK} === '{first_job}'"));
        button.into_iter().for_each(|button| browser.click(button));
    }
    assert_eq!(browser.evaluate("location.hash"), Value::from("#/"));
}
