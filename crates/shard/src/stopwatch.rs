//! The time by which latency is measured. The driver tells a shard the time between turns, which
//! is too seldom for a reply that is slow to make. No decision of the shard depends on this time.

use proto::time::Moment;

/// The clock is read again after about this much work, in units of one simple read.
const COST_PER_READING: usize = 32;

/// A reading of the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct PreciseMoment {
    pub moment: Moment,
    pub micros: u64,
}

impl From<Moment> for PreciseMoment {
    #[inline]
    fn from(moment: Moment) -> Self {
        Self { moment, micros: moment.0.saturating_mul(1000) }
    }
}

/// Without a clock, as in the simulator, work takes no time.
pub struct Stopwatch {
    clock: Option<fn() -> PreciseMoment>,
    latest: Moment,
    cost_since: usize,
    /// When the bytes that the driver is handing over were received.
    pub receipt: Option<PreciseMoment>,
}

impl Stopwatch {
    pub fn new(clock: Option<fn() -> PreciseMoment>) -> Self {
        Self { clock, latest: Moment::ZERO, cost_since: 0, receipt: None }
    }

    /// The later of the driver's time and the last reading.
    #[inline]
    pub fn latest(&self, now: Moment) -> Moment {
        self.latest.max(now)
    }

    pub fn read(&mut self, now: Moment) -> PreciseMoment {
        let reading = self.clock.map_or(now.into(), |clock| clock());
        self.latest = reading.moment;
        self.cost_since = 0;
        reading
    }

    /// Call this after work that costs more than a simple read, and before its reply is counted.
    #[inline]
    pub fn spend(&mut self, cost: usize, now: Moment) {
        self.cost_since += cost;
        if self.cost_since >= COST_PER_READING {
            self.read(now);
        }
    }
}
