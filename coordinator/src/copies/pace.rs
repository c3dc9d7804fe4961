//! Moves a fetch away from a slow source.
//!
//! A source is slow beside the best that has been seen for the same blob. If the first node to get it
//! is itself slow, there is nothing better to see, so one fetch that would take long tries the spool.

use std::time::Duration;

use super::{
    Copies, FetchKey, TicketId,
    choice::MOST_FAILURES,
    fetches::{Fetch, Source},
};

/// A speed is measured over at least this long.
const WINDOW: Duration = Duration::from_millis(1_800);
const TIMES_SLOWER: u64 = 4;
/// A fetch with less than this to go stays where it is, in seconds.
const WORTH_A_MOVE: u64 = 3;
/// A trial costs the coordinator's link one window, which should be a small part of the blob.
const WORTH_A_TRIAL: u64 = 15;
/// A fetch this near to its source's own is waiting for that one.
const CAUGHT_UP_BYTES: u64 = 8 << 20;
/// A source that is alive and sends nothing for this long has no excuse, if there is another.
const LONGEST_STALL: Duration = Duration::from_secs(20);

pub(super) struct Pace {
    /// When it got its source.
    started: Duration,
    /// When it was last seen to have grown, or got its source.
    grown: Duration,
    /// The start of the present window, and what it had then.
    since: Duration,
    received: u64,
    /// While it tries the spool: its speed before that.
    trial: Option<u64>,
}

impl Pace {
    pub fn new(now: Duration, received: u64) -> Self {
        Self { started: now, grown: now, since: now, received, trial: None }
    }
}

impl Copies {
    pub(super) fn on_progress(&mut self, key: FetchKey, received: u64) {
        let Some(fetch) = self.fetches.get_mut(&key) else { return };
        fetch.received = received;
        let elapsed = self.now - fetch.pace.since;
        if elapsed < WINDOW {
            return;
        }
        let grown = if received > fetch.pace.received { self.now } else { fetch.pace.grown };
        let next = Pace { started: fetch.pace.started, grown, ..Pace::new(self.now, received) };
        let pace = std::mem::replace(&mut fetch.pace, next);
        let rate = (received.saturating_sub(pace.received) as f64 / elapsed.as_secs_f64()) as u64;
        let Fetch { hash, source, .. } = *fetch;
        let blob = self.blob_mut(hash);
        if source == Source::Spool || !blob.in_spool {
            blob.best_rate = blob.best_rate.max(rate);
        }
        match source {
            Source::Node(ticket) => self.judge(key, ticket, rate),
            Source::Spool if pace.trial.is_some_and(|before| rate / 2 < before) => {
                self.fetch_mut(key).source = Source::None;
                self.find_source(key);
            }
            Source::Spool | Source::None => {}
        }
    }

    fn judge(&mut self, key: FetchKey, ticket: TicketId, rate: u64) {
        let (fetch, transfer) = (&self.fetches[&key], &self.transfers[&ticket]);
        let blob = &self.blobs[&fetch.hash];
        if self.now - fetch.pace.grown >= LONGEST_STALL
            && (blob.in_spool || self.has_other_source(key, transfer.source))
        {
            return self.pass_over(key, ticket);
        }
        let seconds_left = blob.size.saturating_sub(fetch.received) / rate.max(1);
        // It is the first node behind a slow one that should move, and not all that follow it.
        let waits_for_another = transfer.behind.map(|at| &self.fetches[&at]).is_some_and(|above| {
            let has_caught_up = fetch.received.saturating_add(CAUGHT_UP_BYTES) >= above.received;
            let has_just_moved = self.now - above.pace.started < 2 * WINDOW && above.failures > 0;
            let is_on_trial = above.pace.trial.is_some();
            has_caught_up && (above.source != Source::Spool || has_just_moved || is_on_trial)
        });
        if seconds_left < WORTH_A_MOVE || waits_for_another {
            return;
        }
        let is_slow = rate < blob.best_rate / TIMES_SLOWER || rate == 0;
        let has_choice = blob.in_spool
            || (fetch.failures < MOST_FAILURES && self.has_other_source(key, transfer.source));
        if is_slow && has_choice {
            self.pass_over(key, ticket);
        } else if blob.in_spool && !blob.had_trial && seconds_left >= WORTH_A_TRIAL {
            self.blob_mut(fetch.hash).had_trial = true;
            self.withdraw(ticket);
            self.use_spool(key);
            self.fetch_mut(key).pace.trial = Some(rate);
        }
    }
}
