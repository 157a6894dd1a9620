//! The traffic of real applications, played round after round. Each phase of a round is timed.

mod hbase;
mod kafka;

use std::sync::atomic::Ordering;
use std::time::Instant;

use proto::Acl;
use proto::ErrorCode;
use proto::OpCode;
use proto::write::Create;
use proto::write::MultiHeader;
use proto::write::Write;

use super::BenchRun;
use super::Workload;
use super::tally::Measurements;
use super::tally::TimedOperation;
use crate::client::Error;
use crate::client::ZkClient;
use crate::client::ZkRequest;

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

struct PhaseTimer<'a> {
    run: &'a BenchRun<'a>,
    measurements: Measurements,
}

impl PhaseTimer<'_> {
    /// However short the run, a whole round is measured.
    fn repeat(&mut self, mut round: impl FnMut(&mut Self, usize) -> Result<(), Error>) -> Result<(), Error> {
        for number in 0.. {
            let is_measured = Instant::now() >= self.run.measure_from();
            round(self, number)?;
            if self.run.is_stopped() || is_measured && Instant::now() >= self.run.end() {
                break;
            }
        }
        Ok(())
    }

    fn time(&mut self, phase: TimedOperation, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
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

fn create<'a>(path: &'a str, data: &'a [u8], flags: i32) -> Write<'a> {
    let (opcode, acl) = (OpCode::Create, Acl::OPEN.into());
    Write::Create(Create { opcode, path: path.into(), data: Some(data), acl, flags, ttl_ms: -1 })
}

fn multi<'a>(parts: impl IntoIterator<Item = Write<'a>>) -> ZkRequest<'a> {
    ZkRequest::Write(Write::Multi(parts.into_iter().collect()))
}

/// Keeps up to `depth` requests in flight. Each must succeed, a multi in all its parts.
fn call_all<'a>(
    client: &mut ZkClient,
    depth: usize,
    requests: impl IntoIterator<Item = ZkRequest<'a>>,
) -> Result<(), Error> {
    let mut requests = requests.into_iter();
    let mut are_multis = std::collections::VecDeque::new();
    loop {
        for request in requests.by_ref().take(depth - are_multis.len()) {
            are_multis.push_back(matches!(request, ZkRequest::Write(Write::Multi(_))));
            client.queue(&request);
        }
        let Some(is_multi) = are_multis.pop_front() else { return Ok(()) };
        let first_part =
            client.await_reply(|body| is_multi.then(|| MultiHeader::decode(body)).transpose())?;
        if let Some(part) = first_part.filter(|part| part.code == OpCode::Error as i32) {
            // A part before the one that failed has no error of its own.
            let code = ErrorCode::from_code(part.err).filter(|&code| code != ErrorCode::Ok);
            return Err(Error::Refused(code.unwrap_or(ErrorCode::RuntimeInconsistency)));
        }
    }
}
