//! How long at least one of many overlapping spans was under way.

use std::collections::BTreeMap;

use crate::monitor::spans::Span;

/// Spans come in nearly sorted, so only the latest can still merge with one to come.
const KEPT: usize = 2048;

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The latest stretches, from start to end. None touches another.
    stretches: BTreeMap<i64, i64>,
    /// The length of all earlier ones, and the period that they lay in.
    earlier_seconds: f64,
    earlier: Option<Span>,
}

impl Coverage {
    pub fn add(&mut self, Span { mut start, mut end }: Span) {
        if end <= start {
            return;
        }
        while let Some((&other_start, &other_end)) = self.stretches.range(..=end).next_back()
            && other_end >= start
        {
            self.stretches.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.stretches.insert(start, end);
        if self.stretches.len() > KEPT
            && let Some((start, end)) = self.stretches.pop_first()
        {
            self.earlier_seconds += Span { start, end }.seconds();
            let earlier = self.earlier.get_or_insert(Span { start, end });
            *earlier = Span { start: earlier.start.min(start), end: earlier.end.max(end) };
        }
    }

    pub fn seconds(&self) -> f64 {
        self.seconds_within(Span { start: 0, end: i64::MAX })
    }

    pub fn seconds_within(&self, period: Span) -> f64 {
        let earlier = self.earlier.map_or(0.0, |earlier| {
            self.earlier_seconds * earlier.within(period).seconds() / earlier.seconds()
        });
        let latest = self.stretches.iter().map(|(&start, &end)| Span { start, end });
        earlier + latest.map(|stretch| stretch.within(period).seconds()).sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: i64, end: i64) -> Span {
        Span { start: start * 1_000_000, end: end * 1_000_000 }
    }

    #[test]
    fn overlaps_count_once_in_any_order() {
        let mut coverage = Coverage::default();
        for (start, end) in [(10, 12), (1, 3), (2, 5), (20, 21), (4, 11)] {
            coverage.add(span(start, end));
        }
        assert_eq!(coverage.seconds(), 12.0);
        assert_eq!(coverage.seconds_within(span(11, 30)), 2.0);
    }

    #[test]
    fn old_stretches_still_count_but_take_no_room() {
        let mut coverage = Coverage::default();
        (0..10_000).for_each(|index| coverage.add(span(index * 3, index * 3 + 1)));
        assert_eq!(coverage.seconds(), 10_000.0);
        assert_eq!(coverage.stretches.len(), KEPT);
    }
}
