//! The metrics as `mntr` and the `monitor` command list them.

use super::collect::{Metric, MetricList, MetricValue, ZnodeNames};
use super::prometheus;
use super::readings::Readings;
use crate::admin::java;
use crate::admin::monitor::Monitor;

/// The value on one line of `mntr`.
pub enum MntrValue {
    Text(String),
    Integer(i64),
    Decimal(f64),
}

pub fn figures(monitor: &Monitor, names: ZnodeNames) -> Vec<(String, MntrValue)> {
    let readings = Readings::take(monitor);
    let mut all = vec![("version".to_owned(), MntrValue::Text(java::version()))];
    if let Some(overview) = &readings.overview {
        all.push(("server_state".into(), MntrValue::Text(overview.mode_name().into())));
    }
    if !readings.status.peer_state.is_empty() {
        all.push(("peer_state".into(), MntrValue::Text(readings.status.peer_state.clone())));
    }
    let mut metrics = MetricList::gather(monitor, &readings);
    metrics.hide_znode_metrics(names);
    if monitor.settings.has_prometheus_provider {
        let samples = prometheus::samples(monitor, metrics);
        all.extend(samples.into_iter().map(|(name, number)| (name, MntrValue::Decimal(number))));
    } else {
        metrics.0.into_iter().for_each(|metric| append_mntr_lines(metric, &mut all));
    }
    all
}

pub fn append_mntr_lines(Metric { name, key, value }: Metric, all: &mut Vec<(String, MntrValue)>) {
    let name = key.map_or(name.into(), |key| format!("{key}_{name}"));
    let (summary, divisor) = match &value {
        MetricValue::Gauge(number) => return all.push((name, MntrValue::Integer(*number))),
        MetricValue::Counter(count) => return all.push((name, MntrValue::Integer(*count as i64))),
        MetricValue::Decimal(number) => return all.push((name, MntrValue::Decimal(*number))),
        MetricValue::Totals(summary) => (*summary, 1),
        MetricValue::Summary { all: distribution, divisor } => (distribution.summary, *divisor),
        MetricValue::Percentiles(distribution) => (distribution.summary, 1),
    };
    all.push((format!("avg_{name}"), MntrValue::Decimal(summary.mean() / divisor as f64)));
    let mut add =
        |part: &str, number: u64| all.push((format!("{part}_{name}"), MntrValue::Integer(number as i64)));
    add("min", summary.min / divisor);
    add("max", summary.max / divisor);
    add("cnt", summary.count);
    add("sum", summary.sum / divisor);
    if let MetricValue::Percentiles(distribution) = &value {
        for (part, quantile) in [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999)] {
            add(part, distribution.quantile(quantile));
        }
    }
}
