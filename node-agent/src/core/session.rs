//! The state of the stream to the coordinator: dialling, pings, the lease and flow control.

use std::{collections::VecDeque, time::Duration};

use cluster_proto::limits;

const FIRST_RETRY: Duration = Duration::from_millis(20);
const WELCOME_TIMEOUT: Duration = Duration::from_secs(30);
/// Assumed until the first welcome, when it only bounds the pause between tries.
const ASSUMED_TIMEOUT: Duration = Duration::from_secs(8);
const TIMEOUT_RANGE: (Duration, Duration) =
    (Duration::from_millis(10), Duration::from_secs(365 * 24 * 3600));
const LONGEST_PING_INTERVAL: Duration = Duration::from_secs(5);
/// HTTP/2 ends a connection that holds many small unread frames, so reports wait past these.
const MOST_UNANSWERED_PINGS: usize = 32;
const MOST_UNANSWERED_BYTES: usize = 4 * limits::BATCH_BYTES;

pub struct Session {
    state: State,
    connections: u64,
    failures: u32,
    jitter: fastrand::Rng,
    timeout: Duration,
    /// The lease outlives a broken stream, so that a short break stops nothing.
    lease_ends: Duration,
    last_ping: u64,
    pinged_at: Duration,
    unanswered: VecDeque<Ping>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Down {
        retry_at: Duration,
    },
    Dialling,
    Greeting {
        since: Duration,
    },
    Open,
    /// The goodbye is sent, and the coordinator has yet to close the stream.
    Leaving,
    Closed,
}

struct Ping {
    number: u64,
    sent_at: Duration,
    /// Of the report that carried it.
    bytes: usize,
}

impl Session {
    pub fn new(seed: u64, now: Duration) -> Self {
        Self {
            state: State::Down { retry_at: now },
            connections: 0,
            failures: 0,
            jitter: fastrand::Rng::with_seed(seed),
            timeout: ASSUMED_TIMEOUT,
            lease_ends: Duration::ZERO,
            last_ping: 0,
            pinged_at: now,
            unanswered: VecDeque::new(),
        }
    }

    /// Whether it is time to dial, which the caller must then do.
    pub fn begin_dialling(&mut self, now: Duration) -> bool {
        let due = matches!(self.state, State::Down { retry_at } if retry_at <= now);
        if due {
            self.state = State::Dialling;
        }
        due
    }

    /// The new connection's number, if one was being dialled.
    pub fn begin_greeting(&mut self, now: Duration) -> Option<u64> {
        (self.state == State::Dialling).then(|| {
            self.state = State::Greeting { since: now };
            self.connections += 1;
            self.connections
        })
    }

    /// Takes a welcome, if one was awaited.
    pub fn open(&mut self, timeout: Duration, now: Duration) -> bool {
        let State::Greeting { since } = self.state else { return false };
        self.state = State::Open;
        self.failures = 0;
        self.timeout = timeout.clamp(TIMEOUT_RANGE.0, TIMEOUT_RANGE.1);
        // The coordinator counts from when it read the hello, which was no earlier than this.
        self.lease_ends = since + self.timeout;
        self.pinged_at = now;
        self.unanswered.clear();
        true
    }

    /// Waits longer after each failure, but never so long that a restarted coordinator gives up.
    pub fn back_off(&mut self, now: Duration) {
        let pause = (FIRST_RETRY * (1 << self.failures.min(16))).min(self.ping_interval());
        self.failures = self.failures.saturating_add(1);
        self.state = State::Down { retry_at: now + pause * self.jitter.u32(500..=1000) / 1000 };
    }

    pub fn skip_back_off(&mut self, now: Duration) {
        if let State::Down { retry_at } = &mut self.state {
            *retry_at = now;
        }
    }

    pub fn leave(&mut self) {
        self.state = State::Leaving;
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn has_lease(&self, now: Duration) -> bool {
        now < self.lease_ends
    }

    pub fn lease_ends(&self) -> Duration {
        self.lease_ends
    }

    pub fn can_send(&self) -> bool {
        self.is_open()
            && self.unanswered.len() < MOST_UNANSWERED_PINGS
            && self.unanswered.iter().map(|ping| ping.bytes).sum::<usize>() < MOST_UNANSWERED_BYTES
    }

    pub fn ping_due_at(&self) -> Duration {
        self.pinged_at + self.ping_interval()
    }

    /// The number of a ping that goes out now, in a report of this size.
    pub fn ping(&mut self, bytes: usize, now: Duration) -> u64 {
        self.last_ping += 1;
        self.pinged_at = now;
        self.unanswered.push_back(Ping { number: self.last_ping, sent_at: now, bytes });
        self.last_ping
    }

    /// Renews the lease, and gives the round trip.
    pub fn take_pong(&mut self, number: u64, now: Duration) -> Option<Duration> {
        let index = self.unanswered.iter().position(|ping| ping.number == number)?;
        let sent_at = self.unanswered.drain(..=index).next_back()?.sent_at;
        self.lease_ends = sent_at + self.timeout;
        Some(now.saturating_sub(sent_at))
    }

    /// Whether the stream has been silent for so long that a new one has better chances.
    pub fn is_unanswered(&self, now: Duration) -> bool {
        self.answer_due_at().is_some_and(|due| due <= now)
    }

    pub fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Down { retry_at } => Some(retry_at),
            _ => self.answer_due_at(),
        }
    }

    fn answer_due_at(&self) -> Option<Duration> {
        match self.state {
            State::Greeting { since } => Some(since + WELCOME_TIMEOUT),
            State::Open => self.unanswered.front().map(|ping| ping.sent_at + self.timeout),
            _ => None,
        }
    }

    fn ping_interval(&self) -> Duration {
        (self.timeout / 4).min(LONGEST_PING_INTERVAL)
    }
}
