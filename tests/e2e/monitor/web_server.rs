//! A running `cluster web`.

use std::net::SocketAddr;

use serde_json::Value;

use super::{browser::Browser, http_request};
use crate::harness::*;

pub struct WebServer {
    pub url: String,
    pub address: SocketAddr,
    pub secret: String,
    pub process: Process,
}

impl WebServer {
    pub fn start(sandbox: &Sandbox) -> Self {
        let process = sandbox.begin("web");
        eventually("the address is printed", || process.stdout().ends_with('\n'));
        let url = process.stdout().trim().to_owned();
        let parts: Vec<_> = url.split('/').collect();
        let (address, secret) = (parts[2].parse().unwrap(), parts[3].to_owned());
        Self { url, address, secret, process }
    }

    pub fn status(&self, request: &str) -> u16 {
        http_request(self.address, request, "127.0.0.1").0
    }

    /// Like the page, it asks again if a busy machine made the coordinator seem away.
    pub fn get(&self, path: &str) -> Value {
        let request = format!("GET /{}/api/{path}", self.secret);
        let mut reply = Default::default();
        eventually("the coordinator answers", || {
            reply = http_request(self.address, &request, "127.0.0.1");
            reply.0 != 502
        });
        assert_eq!(reply.0, 200, "{}", reply.1);
        serde_json::from_str(&reply.1).unwrap()
    }

    /// Opens a view such as `jobs/1`.
    pub fn browse(&self, sandbox: &Sandbox, view: &str) -> Browser {
        Browser::open(sandbox, &format!("{}#/{view}", self.url))
    }
}
