//! Percentiles of any number of durations, to within half a percent, in little memory.

use std::collections::BTreeMap;

const SIGNIFICANT_BITS: u32 = 8;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// For each value cut to its significant bits: how many there were, and the largest of them.
    buckets: BTreeMap<u64, (u64, u64)>,
    count: u64,
}

impl Histogram {
    pub fn add(&mut self, value: u64) {
        let shift = (u64::BITS - value.leading_zeros()).saturating_sub(SIGNIFICANT_BITS + 1);
        let (count, largest) = self.buckets.entry(value >> shift << shift).or_default();
        *count += 1;
        *largest = value.max(*largest);
        self.count += 1;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// A value that was added, by nearest rank; 0 if there is none.
    pub fn percentile(&self, percent: u64) -> u64 {
        let rank = (self.count * percent).div_ceil(100);
        let mut seen = 0;
        let bucket = self.buckets.values().find(|(count, _)| {
            seen += count;
            seen >= rank
        });
        bucket.map_or(0, |(_, largest)| *largest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_close_and_memory_is_small() {
        let mut histogram = Histogram::default();
        (1..=200_000).for_each(|value| histogram.add(value * 37));
        for percent in [1, 50, 90, 99] {
            let exact = (2_000 * percent * 37) as f64;
            assert!((histogram.percentile(percent) as f64 / exact - 1.0).abs() < 0.005);
        }
        assert_eq!(histogram.percentile(100), 200_000 * 37);
        assert!(histogram.buckets.len() < 4_000);
    }
}
