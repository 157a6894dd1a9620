//! Which of many requests, or events, to look at. Each that is looked at stands for others.

use std::mem;

use proto::time::Moment;

/// So many in each second are all looked at. Then it is one in `SAMPLE_GAP`.
const EXACT_PER_SECOND: u32 = 256;
const SAMPLE_GAP: u32 = 64;
/// After a second with this many, the samples alone are enough in the next.
const PLENTY_PER_SECOND: u32 = 4096;
/// Each time that so many more samples are kept in a second, half as many of the rest are.
const KEPT_PER_HALVING: u32 = 64;

#[derive(Clone, Debug)]
pub struct Pacing {
    to_pass_over: u32,
    /// How many the next sample stands for, besides itself.
    stands_for: u32,
    second: u64,
    seen_this_second: u32,
    kept_this_second: u32,
    follows_plenty: bool,
    random: fastrand::Rng,
}

impl Pacing {
    pub fn new(seed: u64) -> Self {
        Self {
            to_pass_over: 0,
            stands_for: 0,
            second: 0,
            seen_this_second: 0,
            kept_this_second: 0,
            follows_plenty: false,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    #[inline]
    pub fn wants_sample(&mut self) -> bool {
        self.to_pass_over.checked_sub(1).map(|left| self.to_pass_over = left).is_none()
    }

    /// Plans the next sample, and returns the weight of this one.
    pub fn weigh_sample(&mut self, now: Moment) -> u64 {
        let seconds_on = (now.0 / 1000).saturating_sub(mem::replace(&mut self.second, now.0 / 1000));
        if seconds_on > 0 {
            let seen = mem::take(&mut self.seen_this_second);
            self.follows_plenty = seconds_on == 1 && seen >= PLENTY_PER_SECOND;
            self.kept_this_second = 0;
        }
        let weight = self.stands_for + 1;
        self.seen_this_second += weight;
        // A fixed gap could fall in step with a client's pattern.
        let is_busy = self.follows_plenty || self.seen_this_second >= EXACT_PER_SECOND;
        self.to_pass_over = if is_busy { self.random.u32(..2 * SAMPLE_GAP - 1) } else { 0 };
        self.stands_for = self.to_pass_over;
        weight.into()
    }

    /// The weight of a sample that is to be kept whole. That costs more than counting it, so only
    /// about a thousand are kept in a second, whatever the load.
    pub fn thin(&mut self, weight: u64) -> Option<u64> {
        if weight == 1 {
            return Some(1);
        }
        let one_in = 1 << (self.kept_this_second / KEPT_PER_HALVING);
        (self.random.u64(..one_in) == 0).then(|| {
            self.kept_this_second += 1;
            weight * one_in
        })
    }

    /// The three steps in one, where only the kept samples are of use.
    #[inline]
    pub fn keeps(&mut self, now: Moment) -> Option<u64> {
        let weight = self.wants_sample().then(|| self.weigh_sample(now))?;
        self.thin(weight)
    }

    /// Once a flood is over, a quiet client must neither be passed over nor stand for the flood's last requests.
    pub fn rest(&mut self, now: Moment) {
        if now.0 / 1000 > self.second + 1 {
            self.to_pass_over = 0;
            self.stands_for = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(pacing: &mut Pacing, second: u64, requests: usize) -> Vec<u64> {
        let weigh = |_| pacing.wants_sample().then(|| pacing.weigh_sample(Moment(second * 1000)));
        (0..requests).filter_map(weigh).collect()
    }

    #[test]
    fn weights_add_up_to_the_requests_though_few_are_looked_at() {
        let mut pacing = Pacing::new(0);
        let weights = weights(&mut pacing, 1, 100_000);
        assert_eq!(weights[..256], [1; 256]);
        assert_eq!(weights.iter().sum::<u64>() + u64::from(pacing.stands_for - pacing.to_pass_over), 100_000);
        assert!(weights.len() < 4000);
    }

    #[test]
    fn a_shard_that_stays_busy_only_samples_and_a_calmer_one_is_exact_again() {
        let mut pacing = Pacing::new(0);
        let mut looked_at = |second, requests| weights(&mut pacing, second, requests).len();
        assert!(looked_at(1, 5000) > 256);
        assert!(looked_at(2, 5000) < 200);
        assert!(looked_at(3, 500) < 100);
        looked_at(4, 127);
        assert_eq!(looked_at(5, 250), 250);
    }

    #[test]
    fn few_samples_of_a_flood_are_kept_and_they_stand_for_all_of_it() {
        let mut pacing = Pacing::new(0);
        let weights = weights(&mut pacing, 1, 2_000_000);
        let kept = Vec::from_iter(weights.into_iter().filter_map(|weight| pacing.thin(weight)));
        assert!(kept.len() < 1500, "{}", kept.len());
        assert!(kept.iter().sum::<u64>().abs_diff(2_000_000) < 400_000);
    }

    #[test]
    fn the_first_request_after_a_flood_stands_for_itself() {
        let mut pacing = Pacing::new(0);
        weights(&mut pacing, 1, 100_000);
        pacing.rest(Moment(3000));
        assert_eq!(weights(&mut pacing, 3, 2), [1, 1]);
    }
}
