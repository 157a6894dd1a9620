//! Repeats a round of traffic, and times each of its phases.

use std::sync::atomic::Ordering;
use std::time::Instant;

use crate::bench::measurements::{Measurements, TimedOperation};
use crate::bench::shared::BenchRun;
use crate::client::Error;

pub(super) struct PhaseTimer<'a> {
    pub run: &'a BenchRun<'a>,
    pub measurements: Measurements,
}

impl PhaseTimer<'_> {
    /// However short the run, a whole round is measured.
    pub fn repeat(
        &mut self,
        mut round: impl FnMut(&mut Self, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for number in 0.. {
            let is_measured = Instant::now() >= self.run.measure_from();
            round(self, number)?;
            if self.run.is_stopped() || is_measured && Instant::now() >= self.run.end() {
                break;
            }
        }
        Ok(())
    }

    pub fn time(
        &mut self,
        phase: TimedOperation,
        work: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let start = Instant::now();
        work()?;
        if start >= self.run.measure_from() {
            self.measurements.record(phase, start.elapsed());
            self.measurements.operations += 1;
            self.run.progress.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}
