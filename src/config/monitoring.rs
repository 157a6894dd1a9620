//! The admin server, Prometheus and the logs.

use std::path::PathBuf;
use std::time::Duration;

use proto::membership::Address;

use super::error::ConfigError;
use super::file::Properties;
use super::source::{ConfigSource, INT_MAX};

const PROMETHEUS_CLASS: &str = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
const SECRET_WORDS: [&str; 5] = ["passw", "passphrase", "secret", "superdigest", "credential"];

pub struct MonitoringConfig {
    pub admin_address: Option<Address>,
    pub prometheus_address: Option<Address>,
    pub http: HttpSettings,
    pub logs: LogConfig,
    /// A slower write of the log causes a warning.
    pub slow_flush: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct LogConfig {
    pub is_json: bool,
    /// `None` is standard error.
    pub file: Option<PathBuf>,
    pub has_audit: bool,
    /// `None` is the log.
    pub audit_file: Option<PathBuf>,
}

impl MonitoringConfig {
    pub(super) fn read(source: &mut ConfigSource, has_file: bool) -> Result<Self, ConfigError> {
        let slow_flush = source.property("fsync.warningthresholdms").at_least(0, 1000)?;
        Ok(Self {
            admin_address: admin_address(source, has_file)?,
            prometheus_address: prometheus_address(source, has_file)?,
            http: http(source, has_file)?,
            logs: logs(source)?,
            slow_flush: Duration::from_millis(slow_flush),
        })
    }
}

fn default_host(has_file: bool) -> &'static str {
    if has_file { "0.0.0.0" } else { "127.0.0.1" }
}

fn address(key: &str, host: &str, port: u16) -> Result<Address, ConfigError> {
    let address = Address::new(host.trim_start_matches('[').trim_end_matches(']'), port);
    address.ok_or_else(|| ConfigError::bad_value(key, host, "a host name or an IP address"))
}

fn admin_address(source: &mut ConfigSource, has_file: bool) -> Result<Option<Address>, ConfigError> {
    let switch = source.property("admin.enableServer").text();
    if let Some(value) = switch.as_deref().filter(|&value| value != "true" && value != "false") {
        let warning = format!("admin.enableServer={value:?} is not exactly false, so the admin server is on");
        source.warnings.push(warning);
    }
    let is_on = switch.as_deref() != Some("false");
    let host = source.property("admin.serverAddress").text();
    let port = source.property("admin.serverPort").number(0..=65535)?.unwrap_or(8080);
    let host = host.as_deref().unwrap_or(default_host(has_file));
    is_on.then(|| address("admin.serverAddress", host, port)).transpose()
}

fn prometheus_address(source: &mut ConfigSource, has_file: bool) -> Result<Option<Address>, ConfigError> {
    let class = source.key("metricsProvider.className").text();
    let host = source.key("metricsProvider.httpHost").text();
    let port = source.key("metricsProvider.httpPort").number(0..=65535)?.unwrap_or(7000);
    let host = host.as_deref().unwrap_or(default_host(has_file));
    match class.as_deref() {
        Some(PROMETHEUS_CLASS) => return address("metricsProvider.httpHost", host, port).map(Some),
        None | Some("org.apache.zookeeper.metrics.impl.DefaultMetricsProvider") => {}
        Some(class) => source.warnings.push(format!(
            "ignoring metricsProvider.className={class:?}: the only provider is {PROMETHEUS_CLASS}"
        )),
    }
    Ok(None)
}

fn http(source: &mut ConfigSource, has_file: bool) -> Result<HttpSettings, ConfigError> {
    let command_url = source.property("admin.commandURL").parsed("a path such as /commands", |url| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
        (url.starts_with('/') && url.chars().all(is_plain)).then(|| url.trim_end_matches('/').to_owned())
    })?;
    let idle_ms = source.property("admin.idleTimeout").limit(30_000)?.unwrap_or(INT_MAX as u64);
    // ZooKeeper reads this one as microseconds, whatever its name says.
    let gap = Duration::from_micros(source.property("admin.rateLimiterIntervalInMS").at_least(0, 300_000)?);
    // Restoring over HTTP is refused either way.
    source.property("admin.restore.enabled").boolean(true)?;
    Ok(HttpSettings {
        command_url: command_url.unwrap_or_else(|| "/commands".into()),
        idle_timeout: Duration::from_millis(idle_ms),
        snapshot_gap: source.property("admin.snapshot.enabled").boolean(true)?.then_some(gap),
        is_local_only: !has_file && !source.properties.contains_key("zookeeper.admin.serverAddress"),
        open_listings: source.ours("ringkeeper.openListings").boolean(false)?,
        open_znode_metrics: source.ours("ringkeeper.openZnodeMetrics").boolean(false)?,
    })
}

fn logs(source: &mut ConfigSource) -> Result<LogConfig, ConfigError> {
    let format = source.ours("ringkeeper.logFormat").parsed("text or json", |format| {
        ["text", "json"].into_iter().find(|known| format.eq_ignore_ascii_case(known))
    })?;
    let logs = LogConfig {
        is_json: format == Some("json"),
        file: source.ours("ringkeeper.logFile").path()?,
        has_audit: source.property("audit.enable").boolean(false)?,
        audit_file: source.ours("ringkeeper.auditFile").path()?,
    };
    if logs.audit_file.is_some() && !logs.has_audit {
        source.warnings.push("ignoring ringkeeper.auditFile: audit.enable is not true".into());
    }
    Ok(logs)
}

/// A copy without secrets. Keys without a value are dropped: a line typed without its `=` has the
/// secret in its key.
pub(super) fn redacted(properties: &Properties) -> Properties {
    let has_secret = |text: &str| {
        let text = text.to_lowercase();
        text.ends_with("token") || SECRET_WORDS.iter().any(|word| text.contains(word))
    };
    let show = |(key, value): (&String, &String)| {
        let is_secret = has_secret(key) || has_secret(value);
        (key.clone(), if is_secret { "<redacted>".into() } else { value.clone() })
    };
    properties.iter().filter(|(_, value)| !value.is_empty()).map(show).collect()
}

#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// Begins with a slash, unless it is empty, and does not end with one.
    pub command_url: String,
    pub idle_timeout: Duration,
    /// The least time between two snapshots. `None` turns the command off.
    pub snapshot_gap: Option<Duration>,
    /// No address was configured, so requests whose Host header names another machine are refused.
    pub is_local_only: bool,
    /// Listing paths, sessions, clients and settings needs no credential.
    pub open_listings: bool,
    /// The metrics that name top-level znodes need no credential.
    pub open_znode_metrics: bool,
}
