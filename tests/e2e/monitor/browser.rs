//! A headless Chromium, driven over the DevTools protocol on a pair of pipes.

use std::{
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write},
    thread,
};

use serde_json::{Value, json};

use crate::harness::*;

/// Chromium reads requests from descriptor 3 and replies on 4. It is kept off the network, since
/// it would call home: no name but the page's own resolves.
const START: &str = r#"exec chromium --headless --disable-gpu --no-first-run --window-size=1280,900 \
    --disable-background-networking --disable-component-update --disable-sync --disable-quic \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --user-data-dir=profile \
    --remote-debugging-pipe "$@" 3<&0 4>&1 </dev/null >&2"#;

pub struct Browser {
    requests: PipeWriter,
    replies: BufReader<PipeReader>,
    last_id: u64,
    page: Option<Value>,
    process: Option<Process>,
}

impl Browser {
    pub fn open(sandbox: &Sandbox, url: &str) -> Self {
        let [(input, requests), (replies, output)] = [(); 2].map(|()| io::pipe().unwrap());
        let mut command = sandbox.program("bash");
        command.args(["-c", START, "chromium"]).env("HOME", sandbox.path("")).stdin(input);
        // It refuses to run as root otherwise.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let process = Some(Process::spawn_into(&mut command, output));
        drop(command);

        let replies = BufReader::new(replies);
        let mut browser = Self { requests, replies, last_id: 0, page: None, process };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.page = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Page.navigate", json!({ "url": url }));
        browser
    }

    /// The value of a JavaScript expression in the page; `Null` if it throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request = json!({ "expression": expression, "returnByValue": true });
        self.call("Runtime.evaluate", request)["result"]["value"].take()
    }

    pub fn text(&mut self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        let shows = format!("document.body.innerText.includes({})", json!(text));
        eventually(&format!("the page shows `{text}`"), || self.evaluate(&shows) == true);
    }

    #[track_caller]
    pub fn await_true(&mut self, expression: &str) {
        let is_true = format!("Boolean({expression})");
        eventually(expression, || self.evaluate(&is_true) == true);
    }

    /// The top left of an element, in the window.
    pub fn corner(&mut self, selector: &str) -> [f64; 2] {
        let bounds = format!("document.querySelector({}).getBoundingClientRect()", json!(selector));
        ["left", "top"].map(|side| self.evaluate(&format!("{bounds}.{side}")).as_f64().unwrap())
    }

    /// Moves the mouse to a point of the window, and clicks.
    pub fn click_at(&mut self, x: f64, y: f64) {
        self.drag([x, y], [x, y]);
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        for (kind, [x, y]) in [("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// `key` is a `KeyboardEvent.key`.
    pub fn press(&mut self, key: &str) {
        // The browser's own response to a key goes by its code and text.
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Home" => (36, ""),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Makes it a phone of this many pixels across.
    pub fn narrow_to(&mut self, width: u32) {
        let phone =
            json!({ "width": width, "height": 844, "deviceScaleFactor": 2, "mobile": true });
        self.call("Emulation.setDeviceMetricsOverride", phone);
    }

    /// Clicks the first link or button whose text holds `text`, once there is one.
    #[track_caller]
    pub fn click(&mut self, text: &str) {
        let click = format!(
            "[...document.querySelectorAll('a, button')]
                .find((element) => element.textContent.includes({})).click(), true",
            json!(text),
        );
        eventually(&format!("`{text}` can be clicked"), || self.evaluate(&click) == true);
    }

    pub fn focus(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({}).focus()", json!(selector)));
    }

    pub fn type_into(&mut self, selector: &str, text: &str) {
        self.focus(selector);
        self.call("Input.insertText", json!({ "text": text }));
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": parameters });
        if let Some(page) = &self.page {
            request["sessionId"] = page.clone();
        }
        self.requests.write_all(format!("{request}\0").as_bytes()).unwrap();
        let messages = (&mut self.replies).split(0);
        let mut messages = messages.map(|bytes| serde_json::from_slice::<Value>(&bytes.unwrap()));
        let reply = messages.find(|message| message.as_ref().unwrap()["id"] == self.last_id);
        reply.expect("Chromium has ended").unwrap()["result"].take()
    }
}

impl Drop for Browser {
    /// Asks it to close, so that it ends its own children before its profile is deleted.
    fn drop(&mut self) {
        let asked = self.requests.write_all(b"{\"id\":0,\"method\":\"Browser.close\"}\0");
        if asked.is_ok() && !thread::panicking() {
            self.process.take().unwrap().finish();
        }
    }
}
