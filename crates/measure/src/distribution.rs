//! Runs of measurements: their totals and their quantiles.

use std::time::Duration;

use hdrhistogram::Histogram;

/// A run of measurements. All zero while there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
    pub last: u64,
}

impl Summary {
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.merge(Self { count: 1, sum: value, min: value, max: value, last: value });
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        if other.count > 0 {
            self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
            self.max = self.max.max(other.max);
            self.count += other.count;
            self.sum += other.sum;
            self.last = other.last;
        }
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }
}

/// Measurements other than zero, each kept to 1%. Most times in ms are zero, and so cost nothing.
#[derive(Clone, Debug)]
pub struct NonZeroHistogram(Histogram<u64>);

impl Default for NonZeroHistogram {
    fn default() -> Self {
        Self(Histogram::new(2).expect("this precision is valid"))
    }
}

impl NonZeroHistogram {
    #[inline]
    pub fn record(&mut self, value: u64) {
        if value > 0 {
            self.0.record(value.min(u32::MAX.into())).expect("it grows to fit");
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("it grows to fit");
    }
}

/// Two views of the same measurements.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    pub summary: Summary,
    pub spread: NonZeroHistogram,
}

impl Distribution {
    pub fn of(value: u64) -> Self {
        let mut one = Self::default();
        one.record(value);
        one
    }

    /// What was recorded after `earlier`, for its quantiles. All of it, if there was a reset between.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut later = self.clone();
        if self.zeros() < earlier.zeros() || later.spread.0.subtract(&earlier.spread.0).is_err() {
            return self.clone();
        }
        later.summary.count -= earlier.summary.count;
        later
    }

    pub fn record(&mut self, value: u64) {
        self.summary.record(value);
        self.spread.record(value);
    }

    pub fn record_micros(&mut self, time: Duration) {
        self.record(time.as_micros() as u64);
    }

    pub fn merge(&mut self, other: &Self) {
        self.summary.merge(other.summary);
        self.spread.merge(&other.spread);
    }

    pub fn count_up_to(&self, bound: u64) -> u64 {
        self.zeros() + self.spread.0.count_between(0, bound.min(u32::MAX.into()))
    }

    pub fn quantile(&self, quantile: f64) -> u64 {
        let rank = (quantile * self.summary.count as f64).ceil() as u64;
        let others = &self.spread.0;
        match rank.saturating_sub(self.zeros()) {
            0 => 0,
            // The half keeps rounding from moving the rank.
            rank => others.value_at_quantile((rank as f64 - 0.5) / others.len() as f64).min(self.summary.max),
        }
    }

    fn zeros(&self) -> u64 {
        self.summary.count.saturating_sub(self.spread.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_and_counts_include_the_zeros() {
        let mut times = Distribution::default();
        assert_eq!(times.quantile(0.5), 0);
        [0; 89].into_iter().chain(1..=10).chain([100_001]).for_each(|value| times.record(value));
        assert_eq!([0.5, 0.89, 0.9, 0.95, 0.99, 1.0].map(|q| times.quantile(q)), [0, 0, 1, 6, 10, 100_001]);
        assert_eq!([0, 5, 50_000, u64::MAX].map(|bound| times.count_up_to(bound)), [89, 94, 99, 100]);
    }
}
