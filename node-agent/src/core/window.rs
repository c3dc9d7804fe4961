//! How many tasks the node wants to queue beyond those it runs, and the return of any excess.

use std::{collections::VecDeque, time::Duration};

use cluster_proto::{limits, pb};

use super::{Core, Effect, job::Job};

/// Covers the time for which results are delayed, and a slow commit.
const BASE_HORIZON: Duration = Duration::from_millis(50);
/// A longer one is a stall, which a deeper backlog would not hide.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(300);
/// A task that runs, or waits, for more horizons than this is not a short one.
const PATIENCE: u32 = 4;

/// The recent rate of short successes. Failures do not count, so that a broken node, which fails
/// quickly, cannot draw the queue to itself.
#[derive(Default)]
pub struct Window {
    /// When each one within the horizon ended.
    successes: VecDeque<Duration>,
    round_trip: Option<Duration>,
    next_sweep: Duration,
}

impl Window {
    /// The backlog should last this long.
    fn horizon(&self) -> Duration {
        BASE_HORIZON + 3 * self.round_trip.unwrap_or_default()
    }

    pub fn time_round_trip(&mut self, sample: Duration) {
        let sample = sample.min(LONGEST_ROUND_TRIP);
        self.round_trip = Some(self.round_trip.map_or(sample, |mean| (3 * mean + sample) / 4));
    }

    pub fn count_success(&mut self, now: Duration, ran_for: Duration) {
        if ran_for > PATIENCE * self.horizon() {
            return;
        }
        if self.successes.len() == limits::BACKLOG as usize {
            self.successes.pop_front();
        }
        self.successes.push_back(now);
    }

    pub fn expire(&mut self, now: Duration) {
        let horizon = self.horizon();
        while self.successes.pop_front_if(|ended| *ended + horizon <= now).is_some() {}
    }

    /// When the wanted backlog falls to 0, unless more tasks succeed.
    pub fn empties_at(&self) -> Option<Duration> {
        self.successes.back().map(|ended| *ended + self.horizon())
    }
}

impl Core {
    pub(super) fn demand(&self) -> pb::Demand {
        let grants_seen = self.unreported.grants_seen;
        if let Some(reason) = self.withheld() {
            let idle = Some(pb::Resources::default());
            return pb::Demand { grants_seen, idle, withheld: reason.into(), ..Default::default() };
        }
        let queued_with_data = self.jobs_with_data().map(|job| job.queue.len()).sum();
        pb::Demand {
            grants_seen,
            idle: Some(self.idle.clone().into()),
            backlog: self.window.successes.len().saturating_sub(self.queued) as u32,
            prefetch: self.wanted_prefetch().saturating_sub(queued_with_data) as u32,
            withheld: String::new(),
            seconds_left: self.departure.time_left(self.now).map(|left| left.as_secs()),
            reserved: (self.reserved.clone())
                .map(|(priority, idle)| pb::Reserved { priority, idle: Some(idle.into()) }),
        }
    }

    /// One successor for each task with files that computes or downloads.
    fn wanted_prefetch(&self) -> usize {
        let busy = |job: &Job| job.computing() + job.fetching + job.stages[0].waiting.len();
        self.jobs_with_data().map(busy).sum::<usize>().min(self.prefetch_depth())
    }

    pub(super) fn jobs_with_data(&self) -> impl Iterator<Item = &Job> {
        self.active.with_data.iter().map(|key| &self.jobs[key])
    }

    pub(super) fn sweep_deadline(&self) -> Option<Duration> {
        (self.queued > 0 && self.session.is_open()).then_some(self.window.next_sweep)
    }

    /// Returns what was queued for short tasks that have since turned long, last first.
    pub(super) fn return_stale_tasks(&mut self, effects: &mut Vec<Effect>) {
        if self.sweep_deadline().is_none_or(|deadline| deadline > self.now) {
            return;
        }
        let patience = PATIENCE * self.window.horizon();
        self.window.next_sweep = self.now + patience / 2;
        let (withheld, prefetch) = (self.withheld().is_some(), self.wanted_prefetch());
        let excess = self.queued.saturating_sub(self.window.successes.len() + prefetch);
        let mut stale = Vec::new();
        for job in self.active.all.iter().map(|key| &self.jobs[key]) {
            // A head that waits only for resources is setting them aside, and must not lose them.
            let reserves = !withheld
                && job.has_room(0, job.fetching)
                && job.queue.front().is_some_and(|head| job.admits(*head));
            let runs = job.queue.iter().skip(usize::from(reserves)).rev().map(|&(_, run)| run);
            let waited = |run: &_| self.tasks[run].granted_at + patience < self.now;
            stale.extend(runs.take(excess - stale.len()).filter(waited));
        }
        for run in stale {
            self.give_back(run, effects);
        }
    }
}
