//! Keeps quantiles to the last few minutes, although distributions only grow.

use std::collections::HashMap;

use measure::Distribution;
use proto::time::{Millis, Moment};

/// Quantiles cover the last one to two such periods.
pub(super) const QUANTILE_PERIOD: Millis = Millis(300_000);

/// Earlier states of each distribution, so that its quantiles are those of the last few minutes.
#[derive(Default)]
pub(super) struct QuantileBaselines(HashMap<&'static str, Baseline>);

struct Baseline {
    /// Quantiles count what has been recorded since this copy.
    older: Distribution,
    /// Becomes `older` after `QUANTILE_PERIOD`.
    newer: Distribution,
    newer_taken: Moment,
}

impl QuantileBaselines {
    pub fn recent(&mut self, name: &'static str, all: &Distribution, now: Moment) -> Distribution {
        let empty =
            || Baseline { older: Distribution::default(), newer: Distribution::default(), newer_taken: now };
        let baseline = self.0.entry(name).or_insert_with(empty);
        if now - baseline.newer_taken >= QUANTILE_PERIOD {
            baseline.older = std::mem::replace(&mut baseline.newer, all.clone());
            baseline.newer_taken = now;
        }
        all.since(&baseline.older)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_forget_what_is_two_periods_old() {
        let mut baselines = QuantileBaselines::default();
        let mut all = Distribution::of(100);
        let mut worst = |all: &Distribution, periods: u64| {
            baselines.recent("name", all, Moment(periods * QUANTILE_PERIOD.0)).quantile(1.0)
        };
        assert_eq!([worst(&all, 0), worst(&all, 1)], [100, 100]);
        all.record(7);
        assert_eq!(worst(&all, 2), 7);
        assert_eq!(worst(&Distribution::of(3), 2), 3, "after a reset");
    }
}
