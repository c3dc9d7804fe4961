//! Clients that are attached to a job: its submitter, readers of live output, and tasks that wait
//! for a job of their own.

use std::{hash::Hash, time::Duration};

use cluster_proto::ids::JobKey;
use rustc_hash::FxHashMap;

use super::{Core, timers::Timer};

/// Long enough for a submitter to reconnect.
const ABSENCE: Duration = Duration::from_secs(5);

impl Core {
    pub fn on_submitter_arrived(&mut self, key: JobKey) {
        *self.attendants.entry(key).or_default() += 1;
        self.timers.clear(Timer::Absence(key));
        self.reopen(key);
    }

    pub fn on_submitter_left(&mut self, key: JobKey) {
        count_down(&mut self.attendants, key);
        self.expect_submitter(key);
    }

    /// Takes back the verdict that a job was cut short, since its submitter was only asleep.
    pub fn reopen(&mut self, key: JobKey) {
        let Some(record) = self.record(key) else { return };
        if !record.cut_short || record.round > 0 || record.is_stopped() {
            return;
        }
        if let Some(record) = self.record_mut(key) {
            (record.cut_short, record.open) = (false, true);
        }
        self.revive(key);
    }

    /// `task` is 0 for all.
    pub fn on_follower_arrived(&mut self, key: JobKey, task: u64) {
        *self.followers.entry((key, task)).or_default() += 1;
        let Some(job) = self.jobs.get(&key) else { return };
        let range = if task == 0 { 1..=u64::MAX } else { task..=task };
        let held = job
            .live
            .range(range)
            .filter_map(|(task, live)| Some((live.booking?.node, job.attempt_id(*task)?)));
        for (node, attempt) in held.collect::<Vec<_>>() {
            if let Some(orders) = self.orders(node) {
                orders.current().follow.push(attempt.into());
            }
        }
    }

    pub fn on_follower_left(&mut self, key: JobKey, task: u64) {
        count_down(&mut self.followers, (key, task));
    }

    /// A task has begun, or ceased, to wait for a job of its own.
    pub fn on_lending(&mut self, key: JobKey, task: u64, begins: bool) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        let waits = job.lending.entry(task).or_default();
        *waits = if begins { *waits + 1 } else { waits.saturating_sub(1) };
        let lending = *waits > 0;
        if !lending {
            job.lending.remove(&task);
        }
        let booking = job.live.get(&task).and_then(|live| live.booking);
        let Some((booking, attempt)) = booking.zip(job.attempt_id(task)) else { return };
        if booking.phase.holds_slot() {
            // What is lent no longer counts in its owner's share, against the job that it waits for.
            self.book(key, task, booking.node, booking.phase);
        }
        if let Some(orders) = self.orders(booking.node) {
            orders.set_lending(attempt, lending);
        }
    }

    pub(super) fn is_followed(&self, key: JobKey, task: u64) -> bool {
        !self.followers.is_empty()
            && [0, task].iter().any(|task| self.followers.contains_key(&(key, *task)))
    }

    /// Starts the clock on a job that cannot do without a submitter, if it has none.
    pub(super) fn expect_submitter(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get(&key) else { return };
        if (job.record.open || job.spec.wire().tied) && !self.attendants.contains_key(&key) {
            let due = self.now.elapsed + ABSENCE.min(self.agent_timeout);
            self.timers.set(Timer::Absence(key), due);
        }
    }

    pub(super) fn on_absence_timer(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get(&key) else { return };
        // A submitter that lost the coordinator gets as long as an agent to find it again.
        let listening_since_unix = self
            .now
            .unix_micros
            .saturating_sub_unsigned((self.now.elapsed - self.listening_since).as_micros() as u64);
        let grace_ends = self.listening_since + self.agent_timeout;
        if job.record.round_unix_micros < listening_since_unix && self.now.elapsed < grace_ends {
            self.timers.set(Timer::Absence(key), grace_ends);
        } else if job.spec.wire().tied {
            self.on_cancel(key, "it was tied to a submitter that is gone".to_owned());
        } else if let Some(record) = self.record_mut(key) {
            record.cut_short |= std::mem::take(&mut record.open);
        }
    }
}

fn count_down<K: Eq + Hash>(counts: &mut FxHashMap<K, u32>, key: K) {
    match counts.get_mut(&key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(&key)),
    }
}
