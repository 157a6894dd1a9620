//! What a server tells `ringkeeper status` and `ringkeeper doctor` of itself, serving or not.

use super::java;
use super::metrics::collect::request_latency;
use super::metrics::readings::Readings;
use super::monitor::Monitor;

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ServerSummary {
    /// `None` on a standalone server.
    pub id: Option<i64>,
    /// The text of `/zookeeper/config`. Empty on a standalone server.
    pub membership: String,
    /// The plain client port, as `host:port`.
    pub client_address: Option<String>,
    pub secure_port: Option<u16>,
    /// Why the member cannot join its ensemble, and what the operator should do.
    pub trouble: Option<String>,
    pub serving: Option<ServingSummary>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct ServingSummary {
    pub mode: String,
    pub zxid: String,
    pub znodes: u64,
    pub connections: u64,
    pub outstanding: u64,
    pub avg_latency_ms: f64,
    pub watches: u64,
    pub version: String,
}

impl ServerSummary {
    pub(super) fn take(monitor: &Monitor) -> Self {
        let Readings { overview, status, stats, .. } = Readings::take(monitor);
        let settings = &monitor.settings;
        Self {
            id: settings.ensemble.map(|_| settings.id.0),
            client_address: settings.client_address().map(|address| address.to_string()),
            secure_port: settings.secure_port(),
            serving: overview.map(|overview| ServingSummary {
                mode: overview.mode_name().into(),
                zxid: status.zxid.to_string(),
                znodes: overview.view.node_count() as u64,
                connections: stats.connections as u64,
                outstanding: stats.outstanding as u64,
                avg_latency_ms: java::rounded(request_latency(&stats.counters).mean()),
                watches: (stats.watches.data + stats.watches.child) as u64,
                version: java::version(),
            }),
            membership: status.membership,
            trouble: status.trouble,
        }
    }
}
