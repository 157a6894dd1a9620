//! What a thread has counted.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use proto::ErrorCode;

use crate::client::Error;

/// Longer latencies are recorded as this.
const MAX_LATENCY: Duration = Duration::from_secs(3600);

/// The kinds of operation that are timed separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimedOperation {
    Read,
    Write,
    Create,
    Multi,
    Event,
    Offset,
    ShortSession,
    NewMaster,
    Claim,
    NewTopic,
    BrokerLost,
    NewController,
}

impl TimedOperation {
    pub(super) const NAMED: [(Self, &str); 12] = [
        (Self::Read, "read"),
        (Self::Write, "write"),
        (Self::Create, "create"),
        (Self::Multi, "multi"),
        (Self::Event, "event"),
        (Self::Offset, "offset"),
        (Self::ShortSession, "session"),
        (Self::NewMaster, "new master"),
        (Self::Claim, "claim"),
        (Self::NewTopic, "new topic"),
        (Self::BrokerLost, "broker lost"),
        (Self::NewController, "controller"),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum BenchFault {
    Code(ErrorCode),
    OutOfOrder,
    Malformed,
    WrongValueSize,
    MultiFailed,
    UnexpectedEvent,
    LostWrite,
    RepeatedWrite,
    ZnodesLeft,
}

impl From<&Error> for BenchFault {
    fn from(error: &Error) -> Self {
        match error {
            Error::Io(_) | Error::Closed | Error::NoTls => Self::Code(ErrorCode::ConnectionLoss),
            Error::TimedOut => Self::Code(ErrorCode::OperationTimeout),
            Error::Expired => Self::Code(ErrorCode::SessionExpired),
            Error::Sasl(_) => Self::Code(ErrorCode::AuthFailed),
            Error::Refused(code) => Self::Code(*code),
            Error::Malformed(_) | Error::HttpPort | Error::TlsPort | Error::OtherProtocol => Self::Malformed,
            Error::OutOfOrder(_) => Self::OutOfOrder,
            Error::TooManyEvents => Self::UnexpectedEvent,
        }
    }
}

impl fmt::Display for BenchFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "{code:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}

pub(super) struct Measurements {
    /// In nanoseconds, by `Operation`.
    pub latencies: [Histogram<u64>; TimedOperation::NAMED.len()],
    /// Operations that succeeded within `measured`.
    pub operations: u64,
    pub measured: Duration,
    /// From the warm-up too.
    pub faults: HashMap<BenchFault, u64>,
    pub connections_lost: u64,
    /// The share of a core that the busiest thread used.
    pub cpu_share: f64,
    /// Open-loop requests that went out late though their connection had room.
    pub sent_late: u64,
    /// Those of a replay's watches.
    pub events: u64,
    pub longest_pause: Duration,
    /// Failover writes whose connection broke before the reply.
    pub in_doubt: u64,
    /// Failover writers whose znode could not be read back at the end.
    pub unverified: u64,
}

impl Default for Measurements {
    fn default() -> Self {
        Self {
            latencies: std::array::from_fn(|_| Histogram::new(3).expect("three digits are allowed")),
            operations: 0,
            measured: Duration::ZERO,
            faults: HashMap::new(),
            connections_lost: 0,
            cpu_share: 0.0,
            sent_late: 0,
            events: 0,
            longest_pause: Duration::ZERO,
            in_doubt: 0,
            unverified: 0,
        }
    }
}

impl Measurements {
    #[inline]
    pub(super) fn record(&mut self, operation: TimedOperation, latency: Duration) {
        self.latencies[operation as usize] += latency.min(MAX_LATENCY).as_nanos() as u64;
    }

    #[cold]
    pub(super) fn count(&mut self, fault: BenchFault, times: u64) {
        *self.faults.entry(fault).or_default() += times;
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (ours, theirs) in self.latencies.iter_mut().zip(other.latencies) {
            *ours += theirs;
        }
        other.faults.into_iter().for_each(|(fault, times)| self.count(fault, times));
        self.operations += other.operations;
        self.measured = self.measured.max(other.measured);
        self.connections_lost += other.connections_lost;
        self.cpu_share = self.cpu_share.max(other.cpu_share);
        self.sent_late += other.sent_late;
        self.events += other.events;
        self.longest_pause = self.longest_pause.max(other.longest_pause);
        self.in_doubt += other.in_doubt;
        self.unverified += other.unverified;
    }
}
