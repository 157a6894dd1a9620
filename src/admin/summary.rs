//! What a server tells `ringkeeper status` and `ringkeeper doctor` of itself, serving or not.

use super::java;
use super::metrics::collect::request_latency;
use super::monitor::{AdminPort, Monitor};
use crate::security::tls::CertificateExpiry;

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
    /// Chosen at random at the start, so that two addresses can be shown to lead to one server.
    pub process: Option<String>,
    /// `None` on a standalone server, and without a leader.
    pub leadership: Option<Leadership>,
    pub admin_port: Option<AdminPort>,
    #[serde(default)]
    pub enforce_quota: bool,
    /// Not in the reply to the four-letter word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<CertificateExpiry>,
}

/// The same on all members of an ensemble that serve.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Leadership {
    pub leader: i64,
    pub epoch: u32,
    /// `None` for a history that ZooKeeper began.
    pub history: Option<String>,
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
        Self { certificates: monitor.settings.tls.expiries(), ..Self::without_certificates(monitor) }
    }

    /// Waits for no file.
    pub(super) fn without_certificates(monitor: &Monitor) -> Self {
        let overview = monitor.overview();
        let status = overview.as_ref().map(|overview| overview.status.clone());
        let status = status.or_else(|| monitor.sequencer.status()).unwrap_or_default();
        let stats = overview.as_ref().map(|overview| overview.stats).unwrap_or_default();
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
            process: Some(format!("{:016x}", settings.process)),
            leadership: status.leader.filter(|_| settings.ensemble.is_some()).map(|leader| Leadership {
                leader: leader.0,
                epoch: status.epoch.0,
                history: (status.history.nonce != 0).then(|| format!("{:016x}", status.history.nonce)),
            }),
            admin_port: settings.admin_port.clone(),
            enforce_quota: settings.enforce_quota,
            certificates: Vec::new(),
            membership: status.membership,
            trouble: status.trouble,
        }
    }
}
