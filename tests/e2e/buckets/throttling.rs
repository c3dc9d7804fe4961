//! A server that says "slow down", which no real one can be made to do at will.

use std::{
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    thread,
};

use super::*;

/// Throttles so many requests, and then has the text `body` under every key.
fn throttling_server(throttled: usize) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for (served, mut stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let is_head = request.starts_with("HEAD");
            let (status, body) = match served < throttled {
                true => ("503 Slow Down", "<Error><Code>SlowDown</Code></Error>"),
                false if is_head => ("200 OK", "body"),
                false => ("206 Partial Content\r\nContent-Range: bytes 0-3/4", "body"),
            };
            let (length, body) = (body.len(), if is_head { "" } else { body });
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\
                 ETag: \"1\"\r\nLast-Modified: Mon, 05 Jan 2026 10:00:00 GMT\r\n\r\n{body}"
            );
        }
    });
    address
}

const READ: &str = "--in {} -c 'cat {}' s3://data/k";

#[test]
fn throttling_that_passes_costs_no_attempt() {
    let mut user = Sandbox::new();
    user.export(bucket_variables(throttling_server(2)));
    assert_eq!(user.prints(&format!("submit {READ}")), "body");
    assert_eq!(user.listed("tasks 1")[0]["attempts"], 1);
}

#[test]
fn throttling_that_lasts_and_a_server_that_is_down_are_the_nodes_fault() {
    let (mut user, down) = (Sandbox::new(), Port::reserve());
    for (address, message) in [
        (throttling_server(usize::MAX), "s3://data/k: the server is throttling requests"),
        (down.address(), "s3://data/k: cannot reach the server: Connection refused"),
    ] {
        user.export(bucket_variables(address));
        user.exits(1, &format!("submit --env AWS_MAX_ATTEMPTS=1 {READ}")).says(message);
        assert_eq!(user.listed("tasks last")[0]["cause"], "node_fault");
    }
}
