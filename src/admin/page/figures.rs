//! What the page polls: the ensemble as `/commands/ensemble` gives it, and this server's own times.

use measure::Distribution;
use serde_json::{Value, json};

use crate::admin::ensemble::EnsembleView;
use crate::admin::metrics::readings::Readings;
use crate::admin::monitor::Monitor;
use crate::host::clock;
use crate::runtime::client_io::ShardReading;

pub(super) fn take(monitor: &Monitor, may_list: bool) -> Value {
    let ensemble = EnsembleView::take(monitor, may_list);
    let readings = Readings::take(monitor);
    let Readings { status, timings, overview, .. } = &readings;
    let shards = readings.shards.iter().enumerate().map(|(index, ShardReading { stats, cpu, .. })| {
        json!({ "name": format!("shard {index}"), "cpu": cpu.as_secs_f64(), "connections": stats.connections })
    });
    let sequencer = json!({ "name": "sequencer", "cpu": timings.cpu.as_secs_f64() });
    let sums = |(name, values): (&str, &Distribution)| json!({ "name": name, "count": values.summary.count, "sum": values.summary.sum });
    json!({
        "ensemble": ensemble,
        "uptime_ms": (clock::now() - monitor.started).0,
        "znodes": overview.as_ref().map(|overview| overview.view.node_count()),
        "data_bytes": overview.as_ref().map(|overview| overview.view.approximate_data_size()),
        "sessions": status.global_sessions + status.local_sessions,
        "batches": sums(("txns", &timings.txns_per_write)),
        "stages": readings.stages().map(sums),
        "threads": Value::from_iter([sequencer].into_iter().chain(shards)),
    })
}
