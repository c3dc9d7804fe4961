//! Connections and messages that are idle, malformed or too large.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use cluster_proto::{limits::MESSAGE_BYTES, pb::jobs_client::JobsClient};

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn idle_and_garbage_connections_do_not_stall_work() {
    let (admin, port) = (Sandbox::new(), Port::reserve());
    admin.prints(&format!("init --address {}", port.address()));
    // That leaves room for 64 strangers, and there will be more of them than descriptors.
    let coordinator = admin.shell("ulimit -n 256; exec cluster coordinator");
    port.await_listener();
    let _agent = admin.begin("agent --name node --slots 1");
    let running = admin.begin(&format!("submit -c {GATED} a"));
    admin.await_starts(1);

    let mut strangers = Vec::new();
    for _ in 0..20 {
        strangers.push(connect_as_stranger(&admin).await);
    }
    let openings: [&[u8]; 4] =
        [b"", b"\x16\x03\x01\x02\x00\x01", b"GET / HTTP/1.1\r\n\r\n", &[0xff; 1000]];
    let mut sockets: Vec<TcpStream> = (0..300)
        .map(|number| {
            let mut socket = TcpStream::connect(port.address()).unwrap();
            socket.write_all(openings[number % openings.len()]).unwrap();
            socket
        })
        .collect();

    admin.open_gate();
    assert_eq!(ended(running, 0).stdout, "a\n");
    let _newcomer = Member::join(&admin, "user", "ada");
    assert_eq!(admin.prints("submit -c 'echo {}' b"), "b\n");
    assert!(!coordinator.stderr().contains("cannot accept"), "{}", coordinator.stderr());

    sockets[0].set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(sockets[0].read(&mut [0]).unwrap(), 0, "the oldest idle connection is closed");
    let late = IdentitiesClient::new(strangers.remove(0)).enrol(pb::EnrolRequest::default()).await;
    assert!(
        cluster_proto::transport::is_transient(&late.unwrap_err()),
        "and so is the oldest stranger's"
    );
}

#[tokio::test]
async fn oversized_messages_are_refused() {
    let fleet = Fleet::with_options("");
    let application = pb::EnrolRequest { name: "x".repeat(70_000), ..Default::default() };
    assert_eq!(code(enrol(&fleet, application).await), Code::OutOfRange);

    let item = pb::Item { values: vec![vec![b'x'; MESSAGE_BYTES].into()], ..Default::default() };
    let mut jobs = JobsClient::new(connect_as_admin(&fleet).await);
    let submitted =
        jobs.submit(pb::SubmitRequest { items: vec![item], ..Default::default() }).await;
    assert_eq!(code(submitted), Code::OutOfRange);
    assert!(
        jobs.list_jobs(pb::ListJobsRequest::default()).await.unwrap().get_ref().jobs.is_empty()
    );
}

#[tokio::test]
async fn after_a_dial_has_timed_out_the_next_keeps_its_place_in_the_queue() {
    let fleet = Fleet::with_options("");
    let dialer = Dialer::tls(fleet.home().join("identity"));
    fleet.coordinator().signal(Signal::STOP);
    let start = Instant::now();
    assert!(dialer.connect().await.is_err());
    // It is served only after longer than the first one waited.
    let delay = (start.elapsed() + Duration::from_secs(1)).min(Duration::from_secs(10));
    let serve = async {
        tokio::time::sleep(delay).await;
        fleet.coordinator().signal(Signal::CONT);
    };
    tokio::join!(dialer.connect(), serve).0.unwrap();
}
