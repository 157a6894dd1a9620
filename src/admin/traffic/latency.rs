//! How long requests took, in a form that adds up over shards and members.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::figures::round;

/// From the receipt of a request until its reply was sent. All `None` if there was no reply lately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
    pub max_us: Option<u64>,
    /// Times in µs, to two digits and in order, each with its replies a second.
    pub spread: Vec<(u64, f64)>,
}

impl Latency {
    /// Of times in µs, each with its replies a second.
    pub(super) fn of(times: impl IntoIterator<Item = (u64, f64)>) -> Self {
        let mut rates: BTreeMap<u64, f64> = BTreeMap::new();
        for (time_us, rate) in times {
            *rates.entry(to_two_digits(time_us)).or_default() += rate;
        }
        rates.values_mut().for_each(round);
        let spread = Vec::from_iter(rates);
        Self {
            p50_us: quantile(&spread, 0.5),
            p99_us: quantile(&spread, 0.99),
            max_us: spread.last().map(|&(time_us, _)| time_us),
            spread,
        }
    }
}

fn to_two_digits(value: u64) -> u64 {
    let unit = 10u64.pow(value.max(10).ilog10() - 1);
    value.saturating_add(unit / 2) / unit * unit
}

fn quantile(spread: &[(u64, f64)], quantile: f64) -> Option<u64> {
    let mut left = quantile * spread.iter().map(|(_, rate)| rate).sum::<f64>();
    spread.iter().find_map(|&(time_us, rate)| {
        left -= rate;
        (left <= 0.0).then_some(time_us)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_two_digits_from_microseconds_to_a_stall() {
        let latency = Latency::of([(7, 40.0), (1234, 30.0), (1249, 29.8), (7_040_000, 0.2)]);
        assert_eq!(latency.spread, [(7, 40.0), (1200, 59.8), (7_000_000, 0.2)]);
        assert_eq!([latency.p50_us, latency.p99_us, latency.max_us], [1200, 1200, 7_000_000].map(Some));
        assert_eq!(Latency::of([]), Latency::default());
    }
}
