//! The metrics in Prometheus's text format: ZooKeeper's, with ZooKeeper's names and types, and
//! ringkeeper's own.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use measure::{Distribution, Summary};
use prometheus::proto::{LabelPair, MetricFamily, MetricType};
use prometheus::{TextEncoder, proto as model};
use shard::stats::Counters;

use super::collect::{MetricList, MetricValue, ZnodeNames};
use super::readings::Readings;
use crate::admin::monitor::{Monitor, wall_offset_ms};
use crate::admin::{backup_age, java};
use crate::host::clock;
use crate::runtime::client_io::ShardReading;

const TIME_BUCKETS: Buckets = Buckets {
    bounds: &[
        10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000,
    ],
    divisor: 1e6,
};
const TXN_BUCKETS: Buckets =
    Buckets { bounds: &[1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096], divisor: 1.0 };
const BYTE_BUCKETS: Buckets =
    Buckets { bounds: &[4 << 10, 8 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20], divisor: 1.0 };

type Labels<'a> = &'a [(&'a str, &'a str)];

struct Buckets {
    /// Upper bounds, in the unit that is recorded.
    bounds: &'static [u64],
    /// Converts the recorded unit to the exported one, such as µs to seconds.
    divisor: f64,
}

pub fn text(monitor: &Monitor, names: ZnodeNames) -> String {
    let readings = Readings::take(monitor);
    let mut families = MetricFamilies::default();
    let mut metrics = MetricList::gather(monitor, &readings);
    let help = "Metrics left out because they name a znode. ringkeeper.openZnodeMetrics=true shows them.";
    families.gauge("ringkeeper_hidden_znode_metrics", help, &[], metrics.hide_znode_metrics(names) as f64);
    families.add_zookeepers(monitor, metrics);
    families.add_state(monitor, &readings);
    families.add_certificates(monitor);
    families.add_writes(&readings);
    families.add_client_limits(&readings);
    families.add_threads(&readings);
    families.add_learners(&readings);
    families.add_process(monitor);
    families.text()
}

/// Each series with its labels, which is how `mntr` lists them under ZooKeeper's Prometheus provider.
pub(super) fn samples(monitor: &Monitor, metrics: MetricList) -> Vec<(String, f64)> {
    let mut families = MetricFamilies::default();
    families.add_zookeepers(monitor, metrics);
    let sample = |line: &str| {
        let (series, number) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
        Some((series.to_owned(), number.parse().ok()?))
    };
    families.text().lines().filter_map(sample).collect()
}

#[derive(Default)]
struct MetricFamilies(BTreeMap<&'static str, MetricFamily>);

impl MetricFamilies {
    fn text(self) -> String {
        let families = Vec::from_iter(self.0.into_values());
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
    }

    fn series(
        &mut self,
        name: &'static str,
        help: &str,
        kind: MetricType,
        labels: Labels<'_>,
    ) -> &mut model::Metric {
        let family = self.0.entry(name).or_default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        family.mut_metric().push(model::Metric::from_label(labels.iter().map(pair).collect()));
        family.mut_metric().last_mut().expect("it was just added")
    }

    fn gauge(&mut self, name: &'static str, help: &str, labels: Labels<'_>, number: f64) {
        let mut gauge = model::Gauge::default();
        gauge.set_value(number);
        self.series(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    fn counter(&mut self, name: &'static str, help: &str, labels: Labels<'_>, number: f64) {
        let mut counter = model::Counter::default();
        counter.set_value(number);
        self.series(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    fn summary(&mut self, name: &'static str, labels: Labels<'_>, summary: model::Summary) {
        self.series(name, name, MetricType::SUMMARY, labels).set_summary(summary);
    }

    fn histogram(
        &mut self,
        name: &'static str,
        help: &str,
        labels: Labels<'_>,
        all: &Distribution,
        Buckets { bounds, divisor }: Buckets,
    ) {
        let bucket = |&bound: &u64| {
            let mut bucket = model::Bucket::default();
            bucket.set_upper_bound(bound as f64 / divisor);
            bucket.set_cumulative_count(all.count_up_to(bound));
            bucket
        };
        let mut histogram = model::Histogram::default();
        histogram.set_bucket(bounds.iter().map(bucket).collect());
        histogram.set_sample_count(all.summary.count);
        histogram.set_sample_sum(all.summary.sum as f64 / divisor);
        self.series(name, help, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    fn add_zookeepers(&mut self, monitor: &Monitor, metrics: MetricList) {
        let mut baselines = monitor.baselines.lock().expect("a panic ends the process");
        for metric in metrics.0 {
            let name = metric.name;
            let labels = &Vec::from_iter(metric.key.as_deref().map(|key| ("key", key)));
            let mut summarise = |all: &Distribution, ranks, divisor| {
                summary(all.summary, &baselines.recent(name, all, clock::now()), ranks, divisor)
            };
            match metric.value {
                MetricValue::Gauge(number) => self.gauge(name, name, labels, number as f64),
                MetricValue::Decimal(number) => self.gauge(name, name, labels, java::rounded(number)),
                MetricValue::Counter(count) => self.counter(name, name, labels, count as f64),
                MetricValue::Totals(all) => {
                    self.summary(name, labels, summary(all, &Distribution::default(), &[], 1.0))
                }
                MetricValue::Summary { all, divisor } => {
                    self.summary(name, labels, summarise(&all, &[0.5], divisor as f64))
                }
                MetricValue::Percentiles(all) => {
                    self.summary(name, labels, summarise(&all, &[0.5, 0.9, 0.99], 1.0))
                }
            }
        }
    }

    fn add_state(&mut self, monitor: &Monitor, Readings { overview, status, .. }: &Readings) {
        let version = env!("CARGO_PKG_VERSION");
        let id = monitor.settings.id.to_string();
        self.gauge("ringkeeper_info", "Always 1.", &[("server_id", &id), ("version", version)], 1.0);
        let current = overview.as_ref().map_or("none", |overview| overview.mode_name());
        for role in ["standalone", "leader", "follower", "observer", "read-only", "none"] {
            let help = "1 for the role in which clients are served, which may be none.";
            self.gauge("ringkeeper_role", help, &[("role", role)], f64::from(role == current));
        }
        let help = "1 while this member has lost data, and does not vote.";
        self.gauge("ringkeeper_refilling", help, &[], status.refilling.into());
        let help = "1 while sessions get secret passwords, and 0 while they get ZooKeeper's public ones.";
        self.gauge("ringkeeper_secret_passwords", help, &[], status.has_secret_passwords.into());
        let help = "1 while nothing is written that ZooKeeper 3.4 cannot read.";
        self.gauge("ringkeeper_way_back_open", help, &[], status.is_way_back_open.into());
        let help = "1 while this member stays out of the ensemble. /health/ready says why, and what to do.";
        self.gauge("ringkeeper_trouble", help, &[], status.trouble.is_some().into());
        for (key, space) in monitor.disk_space() {
            let labels = &[("directory", key)];
            self.gauge("ringkeeper_disk_free_bytes", "Room left for the server.", labels, space.free as f64);
            self.gauge(
                "ringkeeper_disk_size_bytes",
                "The size of the file system.",
                labels,
                space.size as f64,
            );
        }
        if let Some(age) = backup_age::read(&monitor.settings.data_dir) {
            let help = "The time since the last moment that `backup --follow` has stored.";
            self.gauge("ringkeeper_backup_age_seconds", help, &[], age.as_secs_f64());
        }
        let lost = monitor.audit.as_ref().map_or(0, |audit_log| audit_log.lost());
        self.counter(
            "ringkeeper_audit_events_lost_total",
            "Events that the audit log lacks.",
            &[],
            lost as f64,
        );
    }

    fn add_certificates(&mut self, monitor: &Monitor) {
        for one in monitor.settings.tls.expiries() {
            let labels = &[("port", &*one.port), ("serial", &one.serial), ("subject", &one.subject)];
            let help = "When a certificate that is in use, or one in its chain, expires.";
            self.gauge("ringkeeper_certificate_expiry_timestamp_seconds", help, labels, one.not_after as f64);
        }
    }

    fn add_client_limits(&mut self, readings: &Readings) {
        let sum = |count: fn(&Counters) -> u64| {
            readings.shards.iter().map(|shard| count(&shard.stats.counters)).sum::<u64>() as f64
        };
        let help = "Requests that waited for a rate of `ringkeeper limit`.";
        self.counter("ringkeeper_limit_slowed_requests_total", help, &[], sum(|it| it.requests_slowed));
        let (name, help) =
            ("ringkeeper_limit_refused_requests_total", "Requests that `ringkeeper limit` refused.");
        self.counter(name, help, &[("limit", "watches")], sum(|it| it.watches_refused));
        self.counter(name, help, &[("limit", "ephemerals")], sum(|it| it.ephemerals_refused));
        let help = "Handshakes from a banned address.";
        self.counter("ringkeeper_banned_connections_total", help, &[], sum(|it| it.connections_banned));
        let help = "Connections that went from a busy shard to one with less to do.";
        self.counter("ringkeeper_transferred_connections_total", help, &[], sum(|it| it.connections_adopted));
    }

    fn add_writes(&mut self, readings: &Readings) {
        for (stage, times) in readings.stages() {
            let name = "ringkeeper_write_stage_seconds";
            let help = "The time of a batch of writes in each stage.";
            self.histogram(name, help, &[("stage", stage)], times, TIME_BUCKETS);
        }
        let timings = &readings.timings;
        let txns = &timings.txns_per_write;
        let bytes = &timings.bytes_per_write;
        self.histogram("ringkeeper_log_batch_txns", "Txns in one write of the log.", &[], txns, TXN_BUCKETS);
        self.histogram(
            "ringkeeper_log_batch_bytes",
            "Bytes in one write of the log.",
            &[],
            bytes,
            BYTE_BUCKETS,
        );
        let help = "Writes of the log that took longer than fsync.warningthresholdms.";
        self.counter("ringkeeper_slow_flushes_total", help, &[], timings.slow_flushes as f64);
        let help = "The age of the write of the log in flight, if it is overdue, or else 0.";
        self.gauge(
            "ringkeeper_stalled_flush_seconds",
            help,
            &[],
            timings.stalled_flush.unwrap_or_default().as_secs_f64(),
        );
        let help = "Snapshots that were cancelled, or found no room.";
        self.counter(
            "ringkeeper_snapshots_abandoned_total",
            help,
            &[],
            readings.storage.snapshots_abandoned as f64,
        );
    }

    fn add_threads(&mut self, readings: &Readings) {
        const CPU: &str = "Processor time used, spinning included.";
        self.counter("ringkeeper_sequencer_cpu_seconds_total", CPU, &[], readings.timings.cpu.as_secs_f64());
        for (index, ShardReading { stats, cpu, .. }) in readings.shards.iter().enumerate() {
            let labels = &[("shard", &*index.to_string())];
            let requests = stats.counters.packets_received as f64;
            self.counter("ringkeeper_shard_cpu_seconds_total", CPU, labels, cpu.as_secs_f64());
            self.counter("ringkeeper_shard_requests_total", "Requests received.", labels, requests);
            let gauges = [
                ("ringkeeper_shard_connections", "Open connections.", stats.connections),
                ("ringkeeper_shard_outstanding_requests", "Requests not yet answered.", stats.outstanding),
                ("ringkeeper_shard_buffered_bytes", "Input and output in memory.", stats.buffered_bytes),
                ("ringkeeper_shard_watches", "Watches.", stats.watches.data + stats.watches.child),
            ];
            gauges.into_iter().for_each(|(name, help, number)| self.gauge(name, help, labels, number as f64));
        }
    }

    fn add_learners(&mut self, readings: &Readings) {
        for learner in readings.status.leading.iter().flat_map(|leading| &leading.learners) {
            let role = if learner.is_observer { "observer" } else { "follower" };
            let labels = &[("member", &*learner.id.to_string()), ("role", role)];
            let wait = Duration::from_millis(learner.owing_for.0).as_secs_f64();
            let gauges = [
                ("ringkeeper_follower_synced", "1 once it has caught up.", learner.is_synced.into()),
                (
                    "ringkeeper_follower_lag_txns",
                    "Txns of the leader that it is not known to have.",
                    learner.lag as f64,
                ),
                ("ringkeeper_follower_lag_seconds", "How long it has owed an ACK and sent none.", wait),
                (
                    "ringkeeper_follower_unsent_bytes",
                    "What waits for its socket.",
                    learner.unsent_bytes as f64,
                ),
            ];
            gauges.into_iter().for_each(|(name, help, number)| self.gauge(name, help, labels, number));
        }
    }

    fn add_process(&mut self, monitor: &Monitor) {
        self.counter(
            "process_cpu_seconds_total",
            "Processor time used.",
            &[],
            clock::process_time().as_secs_f64(),
        );
        let started = (monitor.started.0 as i64 + wall_offset_ms()) / 1000;
        self.gauge("process_start_time_seconds", "When the server started.", &[], started as f64);
        let memory = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        if let Some(pages) = memory.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok()) {
            let bytes = pages * rustix::param::page_size();
            self.gauge("process_resident_memory_bytes", "Memory in use.", &[], bytes as f64);
        }
    }
}

fn summary(totals: Summary, recent: &Distribution, ranks: &[f64], divisor: f64) -> model::Summary {
    let quantile = |&rank: &f64| {
        let mut quantile = model::Quantile::default();
        quantile.set_quantile(rank);
        quantile.set_value(if recent.summary.count == 0 {
            f64::NAN
        } else {
            recent.quantile(rank) as f64 / divisor
        });
        quantile
    };
    let mut summary = model::Summary::default();
    summary.set_quantile(ranks.iter().map(quantile).collect());
    summary.set_sample_count(totals.count);
    summary.set_sample_sum(totals.sum as f64 / divisor);
    summary
}
