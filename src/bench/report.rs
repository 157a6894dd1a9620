//! The result of a run, as a table and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

use super::load::LATE;
use super::measurements::{BenchFault, Measurements, TimedOperation};
use super::plan::{BenchPlan, Workload};

/// A thread that uses more of a core than this has no time to spare for a faster server.
const BUSY_SHARE: f64 = 0.9;
const TOLERATED_LATE_SHARE: f64 = 0.01;
const TOLERATED_RATE_SHARE: f64 = 0.95;

#[derive(Debug, Serialize)]
pub struct BenchReport {
    workload: Workload,
    servers: String,
    threads: usize,
    connections: usize,
    depth: usize,
    value_size: usize,
    keys: u64,
    target_rate: Option<u32>,
    seconds: f64,
    operations: u64,
    rate: f64,
    /// By operation, and under "all" together. Empty if nothing succeeded.
    latency_us: BTreeMap<&'static str, LatencyReport>,
    errors: u64,
    errors_by_kind: BTreeMap<String, u64>,
    connections_lost: u64,
    generator_cpu_share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    failover: Option<FailoverReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<ReplayReport>,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct ReplayReport {
    /// `None` for a closed loop.
    speed: Option<f64>,
    first_znodes: usize,
    recorded_writes: usize,
    events: u64,
}

#[derive(Debug, Serialize)]
struct LatencyReport {
    count: u64,
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    p9999: f64,
    max: f64,
}

#[derive(Debug, Serialize)]
struct FailoverReport {
    longest_pause_ms: f64,
    writes_in_doubt: u64,
    /// `None` if nothing was found wrong but a znode could not be read back.
    exactly_once: Option<bool>,
}

impl LatencyReport {
    fn of(nanos: &Histogram<u64>) -> Self {
        let [p50, p90, p99, p999, p9999, max] =
            [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0].map(|at| nanos.value_at_quantile(at) as f64 / 1e3);
        Self { count: nanos.len(), mean: nanos.mean().round() / 1e3, p50, p90, p99, p999, p9999, max }
    }
}

impl FailoverReport {
    fn of(measurements: &Measurements) -> Self {
        let is_sound = ![BenchFault::LostWrite, BenchFault::RepeatedWrite]
            .iter()
            .any(|f| measurements.faults.contains_key(f));
        Self {
            longest_pause_ms: measurements.longest_pause.as_micros() as f64 / 1e3,
            writes_in_doubt: measurements.in_doubt,
            exactly_once: (!is_sound || measurements.unverified == 0).then_some(is_sound),
        }
    }
}

fn latencies(measurements: &Measurements) -> BTreeMap<&'static str, LatencyReport> {
    let all: Histogram<u64> = measurements.latencies.iter().cloned().sum();
    let each =
        TimedOperation::NAMED.map(|(operation, name)| (name, &measurements.latencies[operation as usize]));
    let used = each.into_iter().chain([("all", &all)]).filter(|(_, nanos)| !nanos.is_empty());
    used.map(|(name, nanos)| (name, LatencyReport::of(nanos))).collect()
}

fn warnings(plan: &BenchPlan, measurements: &Measurements) -> Vec<String> {
    let mut warnings = Vec::new();
    if measurements.cpu_share > BUSY_SHARE {
        warnings.push(format!(
            "a load thread used {:.0}% of a core, so the server may be faster than this; raise --threads",
            measurements.cpu_share * 100.0
        ));
    }
    let Some(rate) = plan.rate.filter(|_| plan.workload != Workload::Failover) else { return warnings };
    let intended = (f64::from(rate) * measurements.measured.as_secs_f64()).floor();
    if measurements.sent_late as f64 > intended * TOLERATED_LATE_SHARE {
        warnings.push(format!(
            "the load generator fell behind its schedule: {} requests went out over {LATE:?} late, \
             and their latencies include that",
            HumanCount(measurements.sent_late)
        ));
    }
    if (measurements.operations as f64) < (intended * TOLERATED_RATE_SHARE).floor() {
        warnings.push(format!(
            "only {:.0}% of --rate was reached, so the latencies depend on the length of the run",
            measurements.operations as f64 / intended * 100.0
        ));
    }
    warnings
}

impl BenchReport {
    pub(super) fn new(plan: &BenchPlan, measurements: &Measurements) -> Self {
        let seconds = measurements.measured.as_secs_f64();
        Self {
            workload: plan.workload,
            servers: plan.client.servers.to_string(),
            threads: plan.threads,
            connections: plan.connections,
            depth: plan.depth,
            value_size: plan.value_size,
            keys: plan.keys,
            target_rate: plan.rate,
            seconds,
            operations: measurements.operations,
            rate: if seconds > 0.0 { measurements.operations as f64 / seconds } else { 0.0 },
            latency_us: latencies(measurements),
            errors: measurements.faults.values().sum(),
            errors_by_kind: measurements
                .faults
                .iter()
                .map(|(fault, &times)| (fault.to_string(), times))
                .collect(),
            connections_lost: measurements.connections_lost,
            generator_cpu_share: measurements.cpu_share,
            failover: (plan.workload == Workload::Failover).then(|| FailoverReport::of(measurements)),
            replay: plan.replay.as_ref().map(|replay| ReplayReport {
                speed: replay.speed,
                first_znodes: replay.recording.first_znodes.len(),
                recorded_writes: replay.recording.writes.len(),
                events: measurements.events,
            }),
            warnings: warnings(plan, measurements),
        }
    }

    pub(super) fn with_warning(mut self, warning: String) -> Self {
        self.warnings.push(warning);
        self
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn write_latencies(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<12}{:>12}", "latency (µs)", "count")?;
        for heading in ["mean", "p50", "p90", "p99", "p99.9", "p99.99", "max"] {
            write!(f, " {heading:>10}")?;
        }
        let is_mixed = self.latency_us.len() > 2;
        for (name, row) in self.latency_us.iter().filter(|(name, _)| is_mixed || **name != "all") {
            write!(f, "\n{name:<12}{:>12}", HumanCount(row.count).to_string())?;
            for micros in [row.mean, row.p50, row.p90, row.p99, row.p999, row.p9999, row.max] {
                write!(f, " {micros:>10.1}")?;
            }
        }
        writeln!(f)
    }
}

impl fmt::Display for BenchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { servers, threads, connections, depth, value_size, keys, seconds, .. } = self;
        let speed = self.replay.as_ref().and_then(|replay| replay.speed);
        let pace = match (self.target_rate, speed) {
            (Some(rate), _) => format!("paced at {rate}/s"),
            (_, Some(speed)) => format!("at {speed} times the recorded pace"),
            _ => "closed loop".into(),
        };
        writeln!(f, "{:?} on {servers}, {pace}", self.workload)?;
        write!(f, "threads {threads}, connections {connections}, depth {depth}, ")?;
        match self.replay {
            Some(ReplayReport { first_znodes, recorded_writes, events, .. }) => {
                writeln!(
                    f,
                    "{first_znodes} znodes at first, {recorded_writes} writes recorded, {events} events"
                )
            }
            None => writeln!(f, "keys {keys}, {value_size} B values"),
        }?;
        let rate = HumanCount(self.rate.round() as u64);
        let operations = HumanCount(self.operations);
        writeln!(f, "\n{rate} operations/s ({operations} in {seconds:.1} s)\n")?;
        self.write_latencies(f)?;
        writeln!(f)?;
        if let Some(FailoverReport { longest_pause_ms, writes_in_doubt, exactly_once }) = self.failover {
            let verdict = exactly_once.map_or("unknown", |holds| if holds { "yes" } else { "NO" });
            writeln!(f, "longest pause     {longest_pause_ms:.1} ms")?;
            writeln!(f, "exactly once      {verdict}")?;
            writeln!(f, "writes in doubt   {writes_in_doubt}")?;
        }
        writeln!(f, "connections lost  {}", self.connections_lost)?;
        write!(f, "errors            {}", HumanCount(self.errors))?;
        self.errors_by_kind
            .iter()
            .try_for_each(|(kind, &times)| write!(f, "\n  {kind:<15} {}", HumanCount(times)))
    }
}
