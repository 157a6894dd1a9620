//! A steady writer that continues through a change of leader, and verifies its own writes.

use std::cmp::Ordering;
use std::sync::atomic;
use std::thread;
use std::time::{Duration, Instant};

use super::measurements::{BenchFault, Measurements, TimedOperation};
use super::shared::BenchRun;
use crate::client::{ClientSession, Error, ZkClient};

/// The pause after trying every server. Without it, the attempts would take CPU time from the election.
const RETRY_PAUSE: Duration = Duration::from_millis(2);
/// How long one server may take to answer a handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

/// What a znode with a single writer must hold. Each write stores its serial number, and each
/// application of a write adds one to the version.
#[derive(Debug, Default)]
pub(super) struct ExpectedZnode {
    version: i32,
    /// The serial number of the last write that is known to be applied.
    serial: Option<u64>,
    /// The serial number of a write that was sent and not answered.
    in_doubt: Option<u64>,
}

impl ExpectedZnode {
    pub(super) fn sent(&mut self, serial: u64) {
        self.in_doubt = Some(serial);
    }

    pub(super) fn acknowledged(&mut self, version: i32) -> Result<(), BenchFault> {
        self.serial = self.in_doubt.take();
        self.move_to(version, 1)
    }

    /// Settles the write in doubt, if any, by what a read after a sync has found.
    pub(super) fn observed(&mut self, serial: Option<u64>, version: i32) -> Result<(), BenchFault> {
        let was_applied = self.in_doubt.take().is_some_and(|in_doubt| serial == Some(in_doubt));
        let is_other_write = !was_applied && self.serial.is_some_and(|last| serial != Some(last));
        self.serial = serial;
        self.move_to(version, was_applied.into())?;
        if is_other_write { Err(BenchFault::LostWrite) } else { Ok(()) }
    }

    fn move_to(&mut self, version: i32, writes: i32) -> Result<(), BenchFault> {
        let step = version.wrapping_sub(std::mem::replace(&mut self.version, version));
        match step.cmp(&writes) {
            Ordering::Less => Err(BenchFault::LostWrite),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(BenchFault::RepeatedWrite),
        }
    }
}

struct FailoverWriter<'a> {
    run: &'a BenchRun<'a>,
    number: usize,
    client: ZkClient,
    path: String,
    value: Vec<u8>,
    serial: u64,
    expected: ExpectedZnode,
    measurements: Measurements,
}

pub(super) fn write_steadily(run: &BenchRun<'_>, number: usize, mut clients: Vec<ZkClient>) -> Measurements {
    // There is none if the run was stopped while connecting.
    let Some(client) = clients.pop() else { return Measurements::default() };
    let path = run.keyspace.paths().of(number as u64).to_owned();
    let value = run.plan.value();

    let mut writer = FailoverWriter {
        run,
        number,
        client,
        path,
        value,
        serial: 0,
        expected: ExpectedZnode::default(),
        measurements: Measurements::default(),
    };
    let outcome = writer.write_until_end();
    writer.measurements.measured = Instant::now().saturating_duration_since(run.measure_from());
    match outcome.and_then(|()| writer.verify().or_else(|error| writer.recover(&error))) {
        // If this fails, the session expires by itself.
        Ok(()) => drop(writer.client.close()),
        Err(error) => {
            writer.measurements.count((&error).into(), 1);
            writer.measurements.unverified = 1;
        }
    }
    writer.measurements
}

impl FailoverWriter<'_> {
    /// The run does not end inside a pause, so the longest one is never cut short by the clock.
    fn write_until_end(&mut self) -> Result<(), Error> {
        let interval = self.run.plan.rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate);
        let mut last_success = Instant::now();
        while last_success < self.run.end() && !self.run.is_stopped() {
            let start = Instant::now();
            let outcome = self.write();
            let now = Instant::now();
            if now >= self.run.measure_from() {
                self.measurements.longest_pause = self.measurements.longest_pause.max(now - last_success);
                if outcome.is_ok() {
                    self.measurements.record(TimedOperation::Write, now - start);
                    self.measurements.operations += 1;
                    self.run.progress.fetch_add(1, atomic::Ordering::Relaxed);
                }
            }
            outcome?;
            last_success = now;
            thread::sleep(interval.saturating_sub(now - start));
        }
        Ok(())
    }

    /// Tries until a write is acknowledged, or the session's timeout has passed without one.
    fn write(&mut self) -> Result<(), Error> {
        let give_up = Instant::now() + self.client.session().timeout;
        loop {
            self.serial += 1;
            self.value[..8].copy_from_slice(&self.serial.to_be_bytes());
            self.expected.sent(self.serial);
            match self.client.set(&self.path, &self.value) {
                Ok(stat) => {
                    self.expected
                        .acknowledged(stat.version)
                        .unwrap_or_else(|fault| self.measurements.count(fault, 1));
                    return Ok(());
                }
                Err(error @ Error::Refused(_)) => return Err(error),
                Err(error) if Instant::now() > give_up => return Err(error),
                Err(error) => {
                    self.measurements.in_doubt += 1;
                    self.recover(&error)?;
                }
            }
        }
    }

    fn verify(&mut self) -> Result<(), Error> {
        self.client.sync(&self.path)?;
        let (data, stat) = self.client.get(&self.path, false)?;
        let serial = data.as_deref().and_then(<[u8]>::first_chunk).copied().map(u64::from_be_bytes);
        self.expected
            .observed(serial, stat.version)
            .unwrap_or_else(|fault| self.measurements.count(fault, 1));
        Ok(())
    }

    /// Resumes the session on any server, and finds out what became of the write in doubt.
    fn recover(&mut self, cause: &Error) -> Result<(), Error> {
        self.measurements.connections_lost += 1;
        if matches!(cause, Error::Malformed(_) | Error::OutOfOrder(_)) {
            self.measurements.count(cause.into(), 1);
        }
        let mut session = self.client.session().clone();
        let give_up = Instant::now() + session.timeout;
        loop {
            let attempt = ZkClient::connect(&self.run.plan.client, self.number, &session, HANDSHAKE_TIMEOUT);
            match attempt.map(|client| self.client = client).and_then(|()| self.verify()) {
                Err(error @ Error::Refused(_)) => return Err(error),
                Err(error) if Instant::now() > give_up || self.run.is_stopped() => return Err(error),
                Err(error @ Error::Expired) => {
                    self.measurements.count((&error).into(), 1);
                    session = ClientSession::request(session.timeout);
                }
                Err(_) => thread::sleep(RETRY_PAUSE),
                Ok(()) => return Ok(()),
            }
        }
    }
}
