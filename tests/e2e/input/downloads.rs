//! Fetching a list of URLs a few at a time, from a server of the test's own.

use std::{
    io::{BufRead, BufReader},
    net::{TcpListener, TcpStream},
    sync::{Condvar, Mutex},
    time::Duration,
};

use super::*;

const URLS: usize = 40;
const AT_ONCE: usize = 5;
const HUGE_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Server {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    requested: Vec<String>,
    active: usize,
    most_active: usize,
    finished: usize,
    gave_up: bool,
}

impl Server {
    /// The first replies wait until five are open, and the huge one until all others have ended.
    fn serve(&self, mut connection: TcpStream) {
        let lines = BufReader::new(&connection).lines().map(Result::unwrap);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let path = request[0].split(' ').nth(1).unwrap();
        self.update(|state| {
            state.requested.push(path.to_owned());
            state.active += 1;
            state.most_active = state.most_active.max(state.active);
        });
        let is_huge = path == "/0";
        let body = if is_huge { vec![b'x'; HUGE_BYTES] } else { path.as_bytes().to_vec() };
        write!(connection, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        let (start, end) = body.split_at(body.len() / 2);
        connection.write_all(start).unwrap();
        self.wait(|state| state.most_active >= AT_ONCE && (!is_huge || state.finished == URLS - 1));
        self.update(|state| {
            (state.active, state.finished) = (state.active - 1, state.finished + 1)
        });
        connection.write_all(end).unwrap();
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    fn wait(&self, ready: impl Fn(&State) -> bool) {
        let (state, patience) = (self.state.lock().unwrap(), Duration::from_secs(60));
        let waiting = |state: &mut State| !ready(state) && !state.gave_up;
        let (mut state, waited) =
            self.changed.wait_timeout_while(state, patience, waiting).unwrap();
        state.gave_up |= waited.timed_out();
    }
}

#[test]
#[ignore = "needs wget"]
fn each_url_is_fetched_once_five_at_a_time_and_a_slow_one_holds_up_no_other() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = std::sync::Arc::new(Server::default());
    let serving = server.clone();
    thread::spawn(move || {
        for connection in listener.incoming() {
            let server = serving.clone();
            thread::spawn(move || server.serve(connection.unwrap()));
        }
    });

    let urls: String = (0..URLS).map(|number| format!("http://{address}/{number}\n")).collect();
    printed(submit(&sandbox, "-j 5 -c 'wget -q --no-proxy {}'", urls));

    let mut state = server.state.lock().unwrap();
    assert!(!state.gave_up, "a download waited for another");
    assert_eq!(state.most_active, AT_ONCE);
    state.requested.sort_by_key(|path| path[1..].parse::<usize>().unwrap());
    assert_eq!(state.requested, (0..URLS).map(|number| format!("/{number}")).collect::<Vec<_>>());
    assert_eq!(fs::metadata(sandbox.path("0")).unwrap().len(), HUGE_BYTES as u64);
    assert_eq!(fs::read_to_string(sandbox.path("39")).unwrap(), "/39");
}
