//! The server's metrics, under ZooKeeper's names.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use measure::{Distribution, MAX_NAMESPACES, Summary};
use replica::status::{LeaderStatus, LearnerStatus, Mode, Status};
use rustix::process::{Resource, getrlimit};
use shard::stats::Counters;
use state::tree::quota::QuotaStats;
use state::tree::{TreeView, path, quota};

use super::readings::Readings;
use crate::admin::monitor::{Monitor, Overview, last_min_max};
use crate::host::clock;

#[derive(Clone, Debug)]
pub enum MetricValue {
    Gauge(i64),
    Decimal(f64),
    Counter(u64),
    /// A summary without quantiles.
    Totals(Summary),
    /// A summary with a median. Dividing by `divisor` converts to ZooKeeper's unit.
    Summary {
        all: Distribution,
        divisor: u64,
    },
    Percentiles(Distribution),
}

pub struct Metric {
    pub name: &'static str,
    /// The top-level znode, for a per-namespace metric.
    pub key: Option<String>,
    pub value: MetricValue,
}

/// Whether a caller sees the metrics that are about one top-level znode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ZnodeNames {
    Shown,
    Hidden,
}

#[derive(Default)]
pub struct MetricList(pub Vec<Metric>);

impl MetricList {
    pub fn gather(monitor: &Monitor, readings: &Readings) -> Self {
        let mut metrics = Self::default();
        metrics.add_traffic(readings);
        metrics.add_process(monitor);
        metrics.add_client_counters(&readings.stats.counters);
        metrics.add_replica_counters(&readings.status);
        metrics.add_timings(readings);
        metrics.add_namespaces(readings);
        if monitor.settings.ensemble.is_some() {
            metrics.gauge("quorum_size", readings.status.voters);
        }
        let Some(overview) = &readings.overview else { return metrics };
        metrics.add_data(overview);
        metrics.add_quotas(&overview.view);
        if let (Mode::Observer, Some(leader)) = (overview.mode, overview.status.leader) {
            metrics.gauge("observer_master_id", leader.0);
        }
        if let (Some(leading), Some(sizes)) = (&overview.status.leading, overview.proposal_sizes()) {
            metrics.add_leader(leading, sizes);
        }
        metrics
    }

    /// Removes the per-namespace metrics if they are hidden, and returns how many were removed.
    pub fn hide_znode_metrics(&mut self, names: ZnodeNames) -> usize {
        let all = self.0.len();
        self.0.retain(|metric| names == ZnodeNames::Shown || metric.key.is_none());
        all - self.0.len()
    }

    fn add(&mut self, name: &'static str, value: MetricValue) {
        self.0.push(Metric { name, key: None, value });
    }

    fn keyed(&mut self, name: &'static str, key: &str, value: MetricValue) {
        self.0.push(Metric { name, key: Some(key.into()), value });
    }

    fn gauge(&mut self, name: &'static str, number: impl TryInto<i64>) {
        self.add(name, MetricValue::Gauge(number.try_into().unwrap_or(i64::MAX)));
    }

    fn counter(&mut self, name: &'static str, count: u64) {
        self.add(name, MetricValue::Counter(count));
    }

    fn add_traffic(&mut self, Readings { stats, .. }: &Readings) {
        let latency = request_latency(&stats.counters);
        self.add("avg_latency", MetricValue::Decimal(latency.mean()));
        self.gauge("min_latency", latency.min);
        self.gauge("max_latency", latency.max);
        self.gauge("packets_received", stats.counters.packets_received);
        self.gauge("packets_sent", stats.counters.packets_sent);
        self.gauge("num_alive_connections", stats.connections);
        self.gauge("outstanding_requests", stats.outstanding);
        let [last, min, max] = last_min_max(stats.counters.response_bytes);
        self.gauge("last_client_response_size", last);
        self.gauge("min_client_response_size", min);
        self.gauge("max_client_response_size", max);
    }

    fn add_data(&mut self, overview: &Overview) {
        let view = &overview.view;
        let watches = overview.stats.watches;
        self.gauge("znode_count", view.node_count());
        self.gauge("watch_count", watches.data + watches.child);
        self.gauge("ephemerals_count", view.ephemeral_count());
        self.gauge("approximate_data_size", view.approximate_data_size());
        self.gauge("global_sessions", overview.status.global_sessions);
        self.gauge("local_sessions", overview.status.local_sessions);
    }

    fn add_process(&mut self, monitor: &Monitor) {
        self.gauge("uptime", (clock::now() - monitor.started).0);
        if let Ok(descriptors) = std::fs::read_dir("/proc/self/fd") {
            self.gauge("open_file_descriptor_count", descriptors.count());
        }
        self.gauge("max_file_descriptor_count", getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        self.gauge("outstanding_tls_handshake", monitor.shards.unfinished_handshakes());
        self.counter("snapshot_error_count", monitor.snapshots.errors.load(Relaxed));
        self.counter("snapshot_rate_limited_count", monitor.snapshots.rate_limited.load(Relaxed));
        self.counter("restore_error_count", monitor.snapshots.restores_refused.load(Relaxed));
        // Always zero: no restore is rate-limited, no connection is dropped at random, and an
        // unrecoverable error ends the process.
        self.counter("restore_rate_limited_count", 0);
        self.add("connection_drop_probability", MetricValue::Decimal(0.0));
        self.counter("unrecoverable_error_count", 0);
    }

    fn add_client_counters(&mut self, counters: &Counters) {
        self.gauge("auth_failed_count", counters.auth_failures);
        self.gauge("non_mtls_local_conn_count", counters.plain_local_connections);
        self.gauge("non_mtls_remote_conn_count", counters.plain_remote_connections);
        self.counter("unsuccessful_handshake", counters.failed_tls_handshakes);
        self.counter("tls_handshake_exceeded", counters.excess_tls_handshakes);
        self.counter("ensemble_auth_fail", counters.wrong_ensembles);
        self.counter("connection_request_count", counters.handshakes);
        self.counter("connection_revalidate_count", counters.resumes);
        self.counter("connection_drop_count", counters.connections_dropped);
        self.counter("connection_rejected", counters.connections_rejected);
        self.counter("sessionless_connections_expired", counters.sessionless_expired);
        // A request that is found stale is always dropped.
        self.counter("stale_requests", counters.stale_requests_dropped);
        self.counter("stale_requests_dropped", counters.stale_requests_dropped);
        self.counter("stale_replies", counters.unanswered);
        self.counter("throttled_ops", counters.throttled_ops);
        self.counter("large_requests_rejected", counters.large_requests_rejected);
        self.counter("bytes_received_count", counters.bytes_received);
        self.counter("response_bytes", counters.response_bytes.sum);
        self.counter("watch_bytes", counters.watch_bytes);
        let [created, deleted, changed, children] = counters.watches_fired.map(MetricValue::Totals);
        self.add("node_created_watch_count", created);
        self.add("node_deleted_watch_count", deleted);
        self.add("node_changed_watch_count", changed);
        self.add("node_children_watch_count", children);
    }

    fn add_replica_counters(&mut self, Status { counters, quota_refusals, .. }: &Status) {
        self.counter("proposal_count", counters.proposals);
        self.counter("commit_count", counters.commits);
        self.counter("learner_proposal_received_count", counters.proposals_received);
        self.counter("looking_count", counters.elections);
        self.counter("diff_count", counters.diffs_sent);
        self.counter("snap_count", counters.snaps_sent);
        self.counter("revalidate_count", counters.revalidations);
        self.counter("stale_sessions_expired", counters.sessions_expired);
        self.counter("digest_mismatches_count", counters.digest_mismatches);
        for (namespace, &count) in quota_refusals {
            self.keyed("quota_exceeded_error_per_namespace", namespace, MetricValue::Counter(count));
        }
    }

    fn add_timings(&mut self, Readings { timings, storage, read_ms, write_ms, .. }: &Readings) {
        self.add("fsynctime", MetricValue::Summary { all: timings.log_us.clone(), divisor: 1000 });
        let [snapshot_load, replay] =
            [storage.load_times.snapshot, storage.load_times.logs].map(|time| time.as_millis() as u64);
        let summaries = [
            ("snapshottime", &timings.snapshot_ms),
            ("election_time", &timings.election_ms),
            ("follower_sync_time", &timings.sync_ms),
            ("unavailable_time", &timings.unavailable_ms),
            ("leader_unavailable_time", &timings.leader_unavailable_ms),
            ("sync_processor_batch_size", &timings.txns_per_write),
            ("dbinittime", &Distribution::of(snapshot_load + replay)),
            ("startup_snap_load_time", &Distribution::of(snapshot_load)),
            ("startup_txns_load_time", &Distribution::of(replay)),
            ("startup_txns_loaded", &Distribution::of(storage.txns_replayed)),
        ];
        summaries
            .into_iter()
            .for_each(|(name, all)| self.add(name, MetricValue::Summary { all: all.clone(), divisor: 1 }));
        let percentiles = [
            ("readlatency", read_ms),
            ("updatelatency", write_ms),
            ("propagation_latency", &timings.propagation_ms),
            ("proposal_latency", &timings.proposal_ms),
            ("quorum_ack_latency", &timings.quorum_ack_ms),
            ("commit_propagation_latency", &timings.commit_propagation_ms),
        ];
        percentiles.into_iter().for_each(|(name, all)| self.add(name, MetricValue::Percentiles(all.clone())));
    }

    fn add_namespaces(&mut self, readings: &Readings) {
        for (namespace, usage) in readings.namespaces() {
            for (name, bytes) in [("read_per_namespace", usage.read), ("write_per_namespace", usage.written)]
            {
                if bytes.count > 0 {
                    self.keyed(name, namespace, MetricValue::Totals(bytes));
                }
            }
        }
    }

    /// Adds up the quotas under each top-level znode. A hard limit is used in preference to a soft one.
    fn add_quotas(&mut self, view: &TreeView) {
        let mut sums: BTreeMap<(&'static str, &str), i64> = BTreeMap::new();
        for node in view.subtree(path::QUOTA) {
            let figures = QuotaStats::parse(node.data());
            let limit = |hard, soft| Some(figures.get(hard)).filter(|&n| n > -1).unwrap_or(figures.get(soft));
            let pair = match node.name() {
                quota::LIMITS => [
                    ("quota_count_limit_per_namespace", limit(QuotaStats::HARD_COUNT, QuotaStats::COUNT)),
                    ("quota_bytes_limit_per_namespace", limit(QuotaStats::HARD_BYTES, QuotaStats::BYTES)),
                ],
                quota::USAGE => [
                    ("quota_count_usage_per_namespace", figures.get(QuotaStats::COUNT)),
                    ("quota_bytes_usage_per_namespace", figures.get(QuotaStats::BYTES)),
                ],
                _ => continue,
            };
            let namespace = path::namespace(&node.path()[path::QUOTA.len()..]);
            for (name, figure) in pair {
                if sums.len() < 4 * MAX_NAMESPACES || sums.contains_key(&(name, namespace)) {
                    let sum = sums.entry((name, namespace)).or_default();
                    *sum = sum.saturating_add(figure);
                }
            }
        }
        sums.into_iter()
            .for_each(|((name, namespace), sum)| self.keyed(name, namespace, MetricValue::Gauge(sum)));
    }

    fn add_leader(&mut self, leading: &LeaderStatus, [last, min, max]: [i64; 3]) {
        let synced = |is_counted: fn(&LearnerStatus) -> bool| {
            let learners = leading.learners.iter();
            learners.filter(|learner| learner.is_synced && is_counted(learner)).count()
        };
        self.gauge("learners", leading.learners.len());
        self.gauge("synced_followers", synced(|learner| !learner.is_observer));
        let non_voting = synced(|learner| !learner.is_observer && !learner.is_voter);
        self.gauge("synced_non_voting_followers", non_voting);
        self.gauge("synced_observers", synced(|learner| learner.is_observer));
        self.gauge("pending_syncs", leading.pending_syncs);
        self.gauge("leader_uptime", (clock::now() - leading.since).0);
        self.gauge("last_proposal_size", last);
        self.gauge("min_proposal_size", min);
        self.gauge("max_proposal_size", max);
    }
}

/// The latency of reads and writes together, in ms.
pub fn request_latency(counters: &Counters) -> Summary {
    let mut latency = counters.read_latency_ms;
    latency.merge(counters.write_latency_ms);
    latency
}
