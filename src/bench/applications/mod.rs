//! The traffic of real applications, played round after round. Each phase of a round is timed.

mod hbase;
mod kafka;
mod phase_timer;
mod requests;

use std::time::Instant;

use self::phase_timer::PhaseTimer;
use super::measurements::Measurements;
use super::plan::Workload;
use super::shared::BenchRun;
use crate::client::ZkClient;

/// The first error ends the run, as later phases build on earlier ones.
pub(super) fn play(run: &BenchRun<'_>, mut clients: Vec<ZkClient>) -> Measurements {
    let mut timer = PhaseTimer { run, measurements: Measurements::default() };
    let outcome = match run.plan.workload {
        _ if run.is_stopped() => Ok(()),
        Workload::Kafka => kafka::play(&mut timer, &mut clients[0]),
        _ => hbase::play(&mut timer, &mut clients),
    };
    let mut measurements = timer.measurements;
    measurements.measured = Instant::now().saturating_duration_since(run.measure_from());
    if let Err(error) = outcome.and_then(|()| clients.into_iter().try_for_each(ZkClient::close)) {
        measurements.count((&error).into(), 1);
    }
    measurements
}
