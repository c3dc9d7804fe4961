//! `web`: what it serves and to whom, and the page in a real browser.

use std::net::SocketAddr;

use serde_json::Value;

use super::{browser::Browser, http_request, number};
use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=document.title=1><b>bold</b>";

struct Site {
    url: String,
    address: SocketAddr,
    secret: String,
    _web: Process,
}

impl Site {
    fn serve(sandbox: &Sandbox) -> Self {
        let web = sandbox.begin("web");
        eventually("the address is printed", || web.stdout().ends_with('\n'));
        let url = web.stdout().trim().to_owned();
        let parts: Vec<_> = url.split('/').collect();
        let (address, secret) = (parts[2].parse().unwrap(), parts[3].to_owned());
        Self { url, address, secret, _web: web }
    }

    fn status(&self, request: &str) -> u16 {
        http_request(self.address, request, "127.0.0.1").0
    }

    fn get(&self, path: &str) -> Value {
        let request = format!("GET /{}/api/{path}", self.secret);
        let (status, body) = http_request(self.address, &request, "127.0.0.1");
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}

#[test]
fn only_reading_with_the_secret_on_loopback_is_served() {
    let sandbox = Sandbox::new();
    sandbox.prints("submit -c 'echo {}' private");
    let (site, other) = (Site::serve(&sandbox), Site::serve(&sandbox));
    assert!(site.address.ip().is_loopback());

    for path in ["", "main.js", "api/overview", "api/jobs/1", "api/jobs/1/tasks/1"] {
        let own = format!("/{}/{path}", site.secret);
        assert_eq!(site.status(&format!("GET {own}")), 200, "{path}");
        assert_eq!(site.status(&format!("GET /{path}")), 403, "{path}");
        assert_eq!(site.status(&format!("GET /{}/{path}", other.secret)), 403, "{path}");
        assert_eq!(http_request(site.address, &format!("GET {own}"), "example.org").0, 403);
        for method in ["POST", "PUT", "DELETE"] {
            assert_eq!(site.status(&format!("{method} {own}")), 405, "{method} {path}");
        }
    }
    for missing in ["jobs/2", "jobs/1/tasks/2"] {
        assert_eq!(site.status(&format!("GET /{}/api/{missing}", site.secret)), 404);
    }
    sandbox.exits(2, &format!("web --port {}", site.address.port())).says("--port");
}

#[test]
fn a_large_job_comes_in_pages_and_can_be_searched_to_its_end() {
    let fleet = Fleet::with_options("");
    fleet.save("items", numbers(20_000));
    fleet.prints("submit --detach -c 'echo {}' :::: items");
    let site = Site::serve(&fleet);
    let page = site.get("jobs/1");
    assert_eq!(page["tasks"].as_array().unwrap().len(), 50);
    assert_eq!(site.get(&format!("jobs/1?after={}", page["next_after"]))["tasks"][0]["task"], 51);
    assert_eq!(site.get("jobs/1?search=19999")["tasks"][0]["command"], "echo 19999");
}

#[test]
fn a_pipelines_task_has_a_row_for_each_stage() {
    let sandbox = Sandbox::new();
    sandbox.exits(1, "submit -c 'false {}' -c 'echo {}' one");
    let stages = Site::serve(&sandbox).get("jobs/1/tasks/1")["stages"].take();
    assert_eq!([&stages[0]["command"], &stages[1]["command"]], ["false one", "echo one"]);
    assert!(stages[0]["seconds"].is_number() && stages[1]["seconds"].is_null(), "{stages}");
}

#[test]
#[ignore = "needs chromium"]
fn the_page_leads_to_a_tasks_output_and_shows_markup_as_text() {
    let mut fleet = Fleet::with_agents(&[1]);
    fleet.save("items", format!("plain\n{MARKUP}\n"));
    let stages = "-c 'sleep 0.2' -c 'echo said {}; [ {} = plain ]'";
    fleet.exits(1, &format!("submit --name nightly {stages} :::: items"));
    let site = Site::serve(&fleet);
    let mut browser = Browser::open(&fleet, &site.url);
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
    drop(site);
    browser.await_text("has stopped");
}
