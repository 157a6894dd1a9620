//! One reading of everything that the shards and the sequencer measure.

use std::collections::BTreeMap;

use measure::Distribution;
use replica::status::Status;
use shard::Usage;
use shard::stats::Stats;

use crate::admin::monitor::{Monitor, Overview};
use crate::runtime::client_io::ShardReading;
use crate::runtime::sequencer_io::Timings;

pub struct Readings {
    /// `None` while not serving.
    pub overview: Option<Overview>,
    /// The counters in it count from the last reset.
    pub status: Status,
    pub shards: Vec<ShardReading>,
    pub timings: Timings,
    pub storage: storage::StorageStats,
    /// These are sums over the shards.
    pub stats: Stats,
    pub read_ms: Distribution,
    pub write_ms: Distribution,
    pub reply_us: Distribution,
}

impl Readings {
    pub fn take(monitor: &Monitor) -> Self {
        let mut status = monitor.sequencer.status().unwrap_or_default();
        status.counters =
            status.counters.since(*monitor.counters_at_reset.lock().expect("a panic ends the process"));
        let shards = monitor.shards.readings();
        let mut stats = Stats::default();
        let mut read_ms = Distribution::default();
        let mut write_ms = Distribution::default();
        let mut reply_us = Distribution::default();

        for ShardReading { stats: part, sampler, .. } in &shards {
            stats.merge(part);
            read_ms.spread.merge(&sampler.read_ms);
            write_ms.spread.merge(&sampler.write_ms);
            reply_us.merge(&sampler.reply_us);
        }
        read_ms.summary = stats.counters.read_latency_ms;
        write_ms.summary = stats.counters.write_latency_ms;
        let serving = status.mode.zip(monitor.shards.view());
        Self {
            overview: serving.map(|(mode, view)| Overview { mode, status: status.clone(), view, stats }),
            status,
            shards,
            timings: monitor.sequencer.timings().unwrap_or_default(),
            storage: monitor.sequencer.storage_stats().unwrap_or_default(),
            stats,
            read_ms,
            write_ms,
            reply_us,
        }
    }

    /// The stages of a write, in order, in µs.
    pub fn stages(&self) -> [(&'static str, &Distribution); 6] {
        let timings = &self.timings;
        [
            ("queue", &timings.queue_us),
            ("prep", &timings.prep_us),
            ("log", &timings.log_us),
            ("quorum", &timings.quorum_us),
            ("apply", &timings.apply_us),
            ("reply", &self.reply_us),
        ]
    }

    pub fn namespaces(&self) -> BTreeMap<&str, Usage> {
        let mut all: BTreeMap<&str, Usage> = BTreeMap::new();
        for (name, usage) in self.shards.iter().flat_map(|ShardReading { sampler, .. }| &sampler.namespaces) {
            let sum = all.entry(name).or_default();
            sum.read.merge(usage.read);
            sum.written.merge(usage.written);
        }
        all
    }
}
