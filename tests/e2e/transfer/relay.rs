//! A link on loopback between one member and the test's coordinator, which can stall, slow and break.
//!
//! The fleet must be [`Fleet::behind_tunnel`].

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use super::*;

#[derive(Default)]
pub struct Relay {
    carried: AtomicUsize,
    /// Unless 0, a connection stalls in a direction in which it has carried this much.
    limit: AtomicUsize,
    pause_micros: AtomicUsize,
    /// Each connection's socket to the member, and to the coordinator.
    open: Mutex<Vec<[TcpStream; 2]>>,
    stranded: Mutex<Vec<TcpStream>>,
}

impl Relay {
    pub fn for_submitter(fleet: &Fleet) -> Arc<Self> {
        Self::start(fleet, &fleet.home())
    }

    /// It carries the connections that the agent opens from now on, as for its first transfer.
    pub fn for_agent(fleet: &Fleet, name: &str) -> Arc<Self> {
        Self::start(fleet, &fleet.local_dir().with_file_name("agents").join(name))
    }

    fn start(fleet: &Fleet, member: &Path) -> Arc<Self> {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), fleet.address());
        let address = listener.local_addr().unwrap().to_string();
        fs::write(member.join("identity/address"), address).unwrap();
        let relay = Arc::new(Self::default());
        let shared = relay.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(target) else { continue };
                let pair = || [&near, &far].map(|socket| socket.try_clone().unwrap());
                shared.open.lock().unwrap().push(pair());
                let ([a, b], [c, d]) = (pair(), pair());
                for (from, to, relay) in [(a, b, shared.clone()), (d, c, shared.clone())] {
                    thread::spawn(move || relay.carry(from, to));
                }
            }
        });
        relay
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let (mut buffer, mut carried) = (vec![0; 32 << 10], 0);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            while (1..=carried).contains(&self.limit.load(SeqCst)) {
                thread::sleep(Duration::from_millis(5));
            }
            if self.is_stranded(&to) || to.write_all(&buffer[..length]).is_err() {
                break;
            }
            carried += length;
            self.carried.fetch_add(length, SeqCst);
            thread::sleep(Duration::from_micros(self.pause_micros.load(SeqCst) as u64));
        }
        if !self.is_stranded(&to) {
            to.shutdown(Shutdown::Write).ok();
        }
    }

    fn is_stranded(&self, socket: &TcpStream) -> bool {
        let ends = |socket: &TcpStream| (socket.local_addr().ok(), socket.peer_addr().ok());
        self.stranded.lock().unwrap().iter().any(|other| ends(other) == ends(socket))
    }

    pub fn carried(&self) -> usize {
        self.carried.load(SeqCst)
    }

    pub fn stall_after(&self, bytes: usize) {
        self.limit.store(bytes, SeqCst);
    }

    pub fn go_on(&self) {
        self.limit.store(0, SeqCst);
    }

    /// To at most 4 MB a second.
    pub fn slow_down(&self) {
        self.pause_micros.store(8_000, SeqCst);
    }

    /// Breaks every connection, and lets new ones through.
    pub fn cut(&self, tells_the_coordinator: bool) {
        for [near, far] in self.open.lock().unwrap().drain(..) {
            if tells_the_coordinator {
                far.shutdown(Shutdown::Both).ok();
            } else {
                self.stranded.lock().unwrap().push(far);
            }
            near.shutdown(Shutdown::Both).ok();
        }
        self.go_on();
    }
}
