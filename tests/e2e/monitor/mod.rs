//! What people see of their cluster: `report`, `top`, `web` and the metrics.

mod attempts;
mod browser;
#[path = "../../bench/delay.rs"]
mod delay;
mod link;
mod metrics;
mod page;
mod page_output;
mod report;
mod steps;
mod terminal;
mod top;
mod web;
mod web_server;

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::Value;

use crate::harness::Sandbox;

/// The report on the newest job.
fn last_report(sandbox: &Sandbox) -> Value {
    sandbox.listed("report last").remove(0)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
fn assert_verdict(report: &Value, verdict: &str) {
    assert_eq!(report["verdict"], verdict, "{report:#}");
    assert!(report["advice"][0].is_string(), "{report:#}");
}

/// The status and body of the reply to a request such as `GET /`.
fn http_request(server: SocketAddr, request: &str, host: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(server).unwrap();
    stream.write_all(format!("{request} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}
