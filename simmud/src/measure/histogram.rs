//! A distribution that can be saved and merged.

use serde::{Deserialize, Serialize};

/// Greater values are recorded as this: nine years in microseconds.
const MAX_VALUE: u64 = 1 << 48;
/// The most samples that a saved histogram may claim.
const MAX_SAMPLES: u64 = 1 << 48;

/// Whole numbers. The mean and the maximum are exact; quantiles are exact below 256 and at most 1%
/// too high above.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Saved", try_from = "Saved")]
pub(crate) struct Histogram {
    buckets: hdrhistogram::Histogram<u64>,
    sum: u64,
    max: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        // It grows with its values, since a sweep holds thousands and most need few buckets.
        #[allow(clippy::expect_used, reason = "the argument is a constant")]
        let buckets = hdrhistogram::Histogram::new(2).expect("a valid precision");
        Self { buckets, sum: 0, max: 0 }
    }
}

impl Histogram {
    pub(crate) fn record(&mut self, value: u64) {
        let value = value.min(MAX_VALUE);
        self.add(value, 1);
        self.sum = self.sum.saturating_add(value);
        self.max = self.max.max(value);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (value, count) in other.buckets() {
            self.add(value, count);
        }
        self.sum = self.sum.saturating_add(other.sum);
        self.max = self.max.max(other.max);
    }

    pub(crate) fn count(&self) -> u64 {
        self.buckets.len()
    }

    pub(crate) fn mean(&self) -> f64 {
        self.sum as f64 / self.count().max(1) as f64
    }

    pub(crate) fn quantile(&self, share: f64) -> u64 {
        self.buckets.value_at_quantile(share).min(self.max)
    }

    pub(crate) fn max(&self) -> u64 {
        self.max
    }

    /// The highest value and the count of each bucket in use, in rising order.
    pub(crate) fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let recorded = self.buckets.iter_recorded();
        recorded.map(|bucket| (bucket.value_iterated_to().min(self.max), bucket.count_at_value()))
    }

    fn add(&mut self, value: u64, count: u64) {
        // It can grow to hold any value up to `MAX_VALUE`.
        let _ = self.buckets.record_n(value, count);
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    sum: u64,
    max: u64,
    buckets: Vec<(u64, u64)>,
}

impl From<Histogram> for Saved {
    fn from(histogram: Histogram) -> Self {
        Self { sum: histogram.sum, max: histogram.max, buckets: histogram.buckets().collect() }
    }
}

impl TryFrom<Saved> for Histogram {
    type Error = &'static str;

    fn try_from(saved: Saved) -> Result<Self, Self::Error> {
        if saved.max > MAX_VALUE {
            return Err("a histogram has a maximum above 2^48");
        }
        let mut histogram = Self { sum: saved.sum, max: saved.max, ..Self::default() };
        for (value, count) in saved.buckets {
            if value > saved.max {
                return Err("a histogram holds a value above its maximum");
            }
            if count > MAX_SAMPLES - histogram.count() {
                return Err("a histogram holds more than 2^48 samples");
            }
            histogram.add(value, count);
        }
        Ok(histogram)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_and_merged_parts_equal_the_sorted_whole() {
        let mut values: Vec<u64> = (0..5000).map(|n| n * n % 999_983).collect();
        let mut merged = Histogram::default();
        for part in values.chunks(1300) {
            let mut histogram = Histogram::default();
            part.iter().for_each(|&value| histogram.record(value));
            let saved = serde_json::to_string(&histogram).unwrap();
            merged.merge(&serde_json::from_str(&saved).unwrap());
        }
        values.sort_unstable();
        assert_eq!(merged.mean(), values.iter().sum::<u64>() as f64 / 5000.0);
        assert_eq!(merged.max(), values[4999]);
        for (share, exact) in [(0.5, values[2499]), (0.99, values[4949])] {
            assert!((exact..=exact + exact / 100).contains(&merged.quantile(share)));
        }
    }
}
