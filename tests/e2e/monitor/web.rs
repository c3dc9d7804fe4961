//! `web`: what it serves and to whom, and the page in a real browser.

use serde_json::{Value, json};

use super::{browser::Browser, http_request, number, web_server::WebServer};
use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=document.title=1><b>bold</b>";

#[test]
fn only_reading_with_the_secret_on_loopback_is_served() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit -c 'echo {}' private");
    let (server, other) = (WebServer::start(&sandbox), WebServer::start(&sandbox));
    assert!(server.address.ip().is_loopback());

    for path in ["", "main.js", "api/overview", "api/jobs/1", "api/jobs/1/tasks/1"] {
        let own = format!("/{}/{path}", server.secret);
        assert_eq!(server.status(&format!("GET {own}")), 200, "{path}");
        assert_eq!(server.status(&format!("GET /{path}")), 403, "{path}");
        assert_eq!(server.status(&format!("GET /{}/{path}", other.secret)), 403, "{path}");
        assert_eq!(http_request(server.address, &format!("GET {own}"), "example.org").0, 403);
        for method in ["POST", "PUT", "DELETE"] {
            assert_eq!(server.status(&format!("{method} {own}")), 405, "{method} {path}");
        }
    }
    for missing in ["jobs/2", "jobs/1/tasks/2"] {
        assert_eq!(server.status(&format!("GET /{}/api/{missing}", server.secret)), 404);
    }
    sandbox.exits(2, &format!("web --port {}", server.address.port())).says("--port");
}

#[test]
fn a_large_job_comes_in_pages_and_can_be_searched_to_its_end() {
    let fleet = Fleet::with_options("");
    fleet.save("items", numbers(20_000));
    fleet.prints("submit --detach -c 'echo {}' :::: items");
    let server = WebServer::start(&fleet);
    let page = server.get("jobs/1");
    assert_eq!(page["tasks"].as_array().unwrap().len(), 50);
    assert_eq!(server.get(&format!("jobs/1?after={}", page["next_after"]))["tasks"][0]["task"], 51);
    assert_eq!(server.get("jobs/1?search=19999")["tasks"][0]["command"], "echo 19999");
}

#[test]
fn a_pipelines_task_has_a_row_for_each_stage() {
    let sandbox = Sandbox::new();
    sandbox.exits(1, "submit -c 'false {}' -c 'echo {}' one");
    let stages = WebServer::start(&sandbox).get("jobs/1/tasks/1")["stages"].take();
    assert_eq!([&stages[0]["command"], &stages[1]["command"]], ["false one", "echo one"]);
    assert!(stages[0]["seconds"].is_number() && stages[1]["seconds"].is_null(), "{stages}");
}

#[test]
fn a_task_that_succeeded_names_what_it_left_to_be_killed() {
    let sandbox = Sandbox::new();
    sandbox.save("jobs", "sleep 600 & echo started\n");
    sandbox.prints("submit jobs");
    let warning = WebServer::start(&sandbox).get("jobs/1/tasks/1")["warning"].take();
    assert!(warning.as_str().unwrap().starts_with("killed what it left running"), "{warning}");
}

#[test]
fn matches_are_counted_and_a_full_last_page_has_no_next() {
    let fleet = Fleet::with_options("");
    fleet.save("items", "hit\n".repeat(100) + &"miss\n".repeat(1_500));
    fleet.prints("submit --detach -c 'echo {}' :::: items");
    let server = WebServer::start(&fleet);
    for (query, expected) in [
        ("state=pending", json!([1_600, false, 50])),
        ("search=hit%20", json!([100, false, 50])),
        ("search=hit&after=50", json!([100, false, null])),
        ("search=miss", json!([1_000, true, 150])),
    ] {
        let page = server.get(&format!("jobs/1?{query}"));
        assert_eq!(json!([page["matches"], page["may_match_more"], page["next_after"]]), expected);
    }
}

#[test]
fn the_last_128_kib_of_a_finished_tasks_output_are_read_back() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.prints("submit -c 'yes {} | head -n 50000; seq 5000 >&2' abc");
    let page = WebServer::start(&fleet).get("jobs/1/tasks/1");
    assert_eq!(page["stdout"]["lines"], json!(vec!["abc"; (128 << 10) / 4]));
    assert_eq!(page["stderr"]["lines"][4_999], "5000");
    assert_eq!(page["stderr"]["note"], "");
}

#[test]
fn recent_failures_follow_a_retry_and_the_timeline_counts_each_task_once() {
    let sandbox = Sandbox::with_slots(2);
    sandbox.save("items", numbers(520));
    let stages = format!("{}-c '[ {{}} -gt 10 ] || exit $(<code)'", "-c 'true {}' ".repeat(7));
    sandbox.save("code", "3");
    sandbox.exits(1, &format!("submit {stages} :::: items"));
    let server = WebServer::start(&sandbox);
    assert_eq!(server.get("overview")["failures"][0]["failure"], "stage 8: exit code 3");

    sandbox.save("code", "42");
    sandbox.exits(1, "retry last");
    assert_eq!(server.get("overview")["failures"][0]["failure"], "stage 8: exit code 42");
    assert_eq!(server.get("jobs/1/timeline")["total_tasks"], 520);
}

#[test]
fn the_running_job_comes_first_however_many_wait_and_older_jobs_follow() {
    let fleet = Fleet::with_agents(&[1]);
    fleet.prints("submit -c 'echo {}' done");
    fleet.prints(&format!("submit --detach -c {GATED} runs"));
    (0..60).for_each(|_| drop(fleet.prints("submit --detach --after 2 -c 'echo {}' waits")));
    eventually("it runs", || fleet.job("2")["tasks"]["running"] == 1);
    let server = WebServer::start(&fleet);
    let overview = server.get("overview");
    assert_eq!(overview["unfinished_jobs"], 61);
    assert_eq!(overview["jobs"].as_array().unwrap().len(), 61);
    assert_eq!(overview["jobs"][0]["id"], 2);
    let older = server.get(&format!("overview?before={}", overview["next_before"]));
    assert_eq!(older["jobs"].as_array().unwrap().last().unwrap()["id"], 1);
    assert_eq!(older["next_before"], Value::Null);
}

#[test]
fn node2_comes_before_node10() {
    let mut fleet = Fleet::with_options("");
    ["node10", "node2"].into_iter().for_each(|name| fleet.add_agent(name, "--slots 1"));
    fleet.prints("broadcast true");
    let server = WebServer::start(&fleet);
    assert_eq!(server.get("overview")["nodes"][0]["name"], "node2");
    assert_eq!(server.get("jobs/1/timeline")["lanes"][0]["node"], "node2");
    assert_eq!(server.get("jobs/1/report")["report"]["nodes"][0]["name"], "node2");
}

#[test]
#[ignore = "needs chromium"]
fn the_page_leads_to_a_tasks_output_and_shows_markup_as_text() {
    let mut fleet = Fleet::with_agents(&[1]);
    fleet.save("items", format!("plain\n{MARKUP}\n"));
    let stages = "-c 'sleep 0.2' -c 'echo said {}; [ {} = plain ]'";
    fleet.exits(1, &format!("submit --name nightly {stages} :::: items"));
    let server = WebServer::start(&fleet);
    let mut browser = Browser::open(&fleet, &server.url);
    let assert_is_text = |browser: &mut Browser| {
        browser.await_text(MARKUP);
        assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
    };
    browser.await_text("node1");
    assert_is_text(&mut browser);

    browser.click("nightly");
    browser.await_text("Too little to judge");
    browser.await_text("exit code 1 · task");
    assert_is_text(&mut browser);
    browser.type_into("input[type=search]", "onerror");
    let rows = "document.querySelectorAll('tbody tr').length";
    eventually("the search leaves one task", || browser.evaluate(rows) == 1);

    // The last pixel in the first stage's colour belongs to the second task.
    let find_bar = "{
        const canvas = document.querySelector('canvas');
        const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
        const hex = getComputedStyle(canvas).getPropertyValue('--stage-0');
        const colour = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
        const last = data.findLastIndex((_, at) => colour.every((part, i) => data[at + i] === part));
        const { left, top } = canvas.getBoundingClientRect();
        last >= 0 && [left + ((last / 4) % canvas.width) - 5, top + last / 4 / canvas.width - 5];
    }";
    eventually("the timeline is drawn", || browser.evaluate(find_bar).is_array());
    let point = browser.evaluate(find_bar);
    browser.click_at(number(&point[0]), number(&point[1]));
    browser.await_text("Standard output");
    assert_eq!(browser.evaluate(rows), 2, "a row for each stage");
    browser.await_text(&format!("said {MARKUP}"));
    assert_is_text(&mut browser);

    fleet.restart_coordinator(Signal::KILL);
    browser.click("cluster");
    fleet.prints("submit --detach --name afterwards -c 'echo {}' one");
    browser.await_text("afterwards");
    drop(server);
    browser.await_text("has stopped");
}
