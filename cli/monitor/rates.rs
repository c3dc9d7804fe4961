//! How fast the cluster works, from readings of the coordinator's running totals.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use cluster_proto::pb;
use serde::Serialize;

const SAMPLES: usize = 240;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(900);
/// Rates are averaged over at most this long, or tasks of a few seconds would make them flicker.
const SMOOTHING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct RateSample {
    pub busy_slots: u64,
    pub tasks_per_second: f64,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
}

#[derive(Default)]
pub struct Rates {
    readings: VecDeque<(Instant, pb::Totals)>,
    history: VecDeque<RateSample>,
}

impl Rates {
    /// Oldest first.
    pub fn history(&self) -> Vec<RateSample> {
        self.history.iter().copied().collect()
    }

    /// Starts over from this reading unless there is a recent one to compare it with, and says
    /// whether it did. An old one would pass work that is long done for a rate.
    pub fn restart_if_stale(&mut self, now: Instant, cluster: &pb::Cluster) -> bool {
        let totals = cluster.totals.unwrap_or_default();
        // A restarted coordinator counts from zero.
        self.readings.retain(|(at, earlier)| {
            now.duration_since(*at) <= SMOOTHING && earlier.commits <= totals.commits
        });
        let is_stale = self.readings.is_empty();
        if is_stale {
            *self = Self { readings: [(now, totals)].into(), history: VecDeque::new() };
        }
        is_stale
    }

    pub fn note(&mut self, now: Instant, cluster: &pb::Cluster) {
        let is_early = self.readings.back().is_some_and(|(at, _)| now < *at + SAMPLE_INTERVAL);
        if is_early && !self.history.is_empty() {
            return;
        }
        let totals = cluster.totals.unwrap_or_default();
        let (since, before) = self.readings.front().copied().unwrap_or((now, totals));
        let rate = |count: fn(&pb::Totals) -> u64| {
            let seconds = now.duration_since(since).as_secs_f64().max(f64::EPSILON);
            count(&totals).saturating_sub(count(&before)) as f64 / seconds
        };
        self.history.push_back(RateSample {
            busy_slots: cluster.slots.saturating_sub(cluster.idle_slots),
            tasks_per_second: rate(|totals| totals.succeeded + totals.failed + totals.lost),
            bytes_in_per_second: rate(|totals| totals.bytes_in),
            bytes_out_per_second: rate(|totals| totals.bytes_out),
        });
        self.readings.push_back((now, totals));
        self.history.drain(..self.history.len().saturating_sub(SAMPLES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The history after readings of a second and the tasks that had succeeded by then.
    fn history(readings: &[(u64, u64)]) -> Vec<f64> {
        let (mut rates, start) = (Rates::default(), Instant::now());
        for &(second, succeeded) in readings {
            let totals = pb::Totals { succeeded, commits: succeeded, ..<_>::default() };
            let cluster = pb::Cluster { totals: Some(totals), ..<_>::default() };
            let now = start + Duration::from_secs(second);
            if !rates.restart_if_stale(now, &cluster) {
                rates.note(now, &cluster);
            }
        }
        rates.history().iter().map(|sample| sample.tasks_per_second).collect()
    }

    #[test]
    fn rates_recover_at_once_after_a_coordinator_restart() {
        assert_eq!(history(&[(0, 100), (1, 110), (2, 120)]), [10.0, 10.0]);
        assert_eq!(history(&[(0, 100), (1, 110), (2, 120), (3, 0), (4, 10)]), [10.0]);
    }

    #[test]
    fn work_done_while_nobody_looked_is_not_a_rate() {
        assert_eq!(history(&[(0, 0), (1, 0), (60, 5_000), (61, 5_000)]), [0.0]);
    }
}
