//! The admin server, Prometheus and the logs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use proto::membership::Address;
use tracing::Level;

use super::client_addresses::listen_address;
use super::error::ConfigError;
use super::file::Properties;
use super::source::{ConfigSource, INT_MAX};

const PROMETHEUS_CLASS: &str = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
const SECRET_WORDS: [&str; 5] = ["passw", "passphrase", "secret", "superdigest", "credential"];

pub struct MonitoringConfig {
    pub admin_address: Option<Address>,
    pub prometheus_ports: Vec<PrometheusPort>,
    pub http: HttpSettings,
    pub logs: LogConfig,
    /// A slower write of the log causes a warning.
    pub slow_flush: Duration,
}

pub struct PrometheusPort {
    pub address: Address,
    pub has_tls: bool,
    pub allows_plain: bool,
}

#[derive(Clone, Debug)]
pub struct LogConfig {
    pub level: Level,
    pub is_json: bool,
    /// `None` is standard error.
    pub file: Option<PathBuf>,
    pub has_audit: bool,
    /// `None` is the log.
    pub audit_file: Option<PathBuf>,
}

impl LogConfig {
    /// Where the log and the audit log go, each with the key that says so.
    pub fn targets(&self) -> [(&'static str, Option<&Path>); 2] {
        let log = ("ringkeeper.logFile", self.file.as_deref());
        let audit = self.audit_file.as_deref().filter(|_| self.has_audit);
        [log, audit.map_or(log, |path| ("ringkeeper.auditFile", Some(path)))]
    }
}

impl MonitoringConfig {
    pub(super) fn read(source: &mut ConfigSource, has_file: bool) -> Result<Self, ConfigError> {
        let key = "fsync.warningthresholdms";
        // ZooKeeper still takes this flag without its prefix.
        if let Some(millis) = source.flags.remove(key) {
            source.flags.entry(format!("zookeeper.{key}")).or_insert(millis);
        }
        let slow_flush = source.property(key).long().at_least(0, 1000)?;
        Ok(Self {
            admin_address: admin_address(source, has_file)?,
            prometheus_ports: prometheus_ports(source, has_file)?,
            http: http(source, has_file)?,
            logs: logs(source)?,
            slow_flush: Duration::from_millis(slow_flush),
        })
    }
}

fn default_host(has_file: bool) -> &'static str {
    if has_file { "0.0.0.0" } else { "127.0.0.1" }
}

fn admin_address(source: &mut ConfigSource, has_file: bool) -> Result<Option<Address>, ConfigError> {
    let switch = source.property("admin.enableServer").text();
    if let Some(value) = switch.as_deref().filter(|&value| value != "true" && value != "false") {
        let warning = format!("admin.enableServer={value:?} is not exactly false, so the admin server is on");
        source.warnings.push(warning);
    }
    let is_on = switch.as_deref() != Some("false");
    let host = source.property("admin.serverAddress").text();
    let port = source.property("admin.serverPort").any_number()?.unwrap_or(8080);
    if !is_on {
        return Ok(None);
    }
    let Ok(port) = u16::try_from(port) else {
        source.warnings.push(format!("admin.serverPort={port} is not a port, so the admin server is off"));
        return Ok(None);
    };
    listen_address("admin.serverAddress", host.as_deref().unwrap_or(default_host(has_file)), port).map(Some)
}

fn prometheus_ports(source: &mut ConfigSource, has_file: bool) -> Result<Vec<PrometheusPort>, ConfigError> {
    match source.key("metricsProvider.className").text().as_deref() {
        Some(PROMETHEUS_CLASS) => {}
        None | Some("org.apache.zookeeper.metrics.impl.DefaultMetricsProvider") => return Ok(Vec::new()),
        Some(class) => {
            source.warnings.push(format!(
                "ignoring metricsProvider.className={class:?}: the only provider is {PROMETHEUS_CLASS}"
            ));
            return Ok(Vec::new());
        }
    }
    let host = source.key("metricsProvider.httpHost").text();
    let host = host.as_deref().unwrap_or(default_host(has_file));
    // -1 turns a port off.
    let secure = source.key("metricsProvider.httpsPort").number::<i32>(-1..=65535)?;
    let secure = secure.and_then(|port| u16::try_from(port).ok());
    let plain = source.key("metricsProvider.httpPort").number::<i32>(-1..=65535)?;
    let plain = plain.or(secure.is_none().then_some(7000)).and_then(|port| u16::try_from(port).ok());
    let numbers = secure.into_iter().chain(plain.filter(|_| plain != secure));
    let port = |number| {
        let address = listen_address("metricsProvider.httpHost", host, number)?;
        Ok(PrometheusPort { address, has_tls: secure == Some(number), allows_plain: plain == Some(number) })
    };
    numbers.map(port).collect()
}

fn command_url(source: &mut ConfigSource) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    match source.property("admin.commandURL").text() {
        Some(url) if url.is_empty() || url.starts_with('/') && url.chars().all(is_plain) => {
            return url.trim_end_matches('/').to_owned();
        }
        Some(url) => {
            source.warnings.push(format!("admin.commandURL={url:?} is not a plain path; using /commands"))
        }
        None => {}
    }
    "/commands".into()
}

fn http(source: &mut ConfigSource, has_file: bool) -> Result<HttpSettings, ConfigError> {
    let key = "IPAuthenticationProvider.usexforwardedfor";
    let trusts_forwarded_for = source.property(key).boolean(false)?;
    if trusts_forwarded_for {
        source
            .warnings
            .push(format!("{key}=true: whoever reaches the admin port directly can claim any address"));
    }
    let idle_ms = source.property("admin.idleTimeout").limit(30_000)?.unwrap_or(INT_MAX as u64);
    // ZooKeeper reads this one as microseconds, whatever its name says.
    let gap = Duration::from_micros(
        source.property("admin.rateLimiterIntervalInMS").decimal().at_least(0, 300_000)?,
    );
    // Restoring over HTTP is refused either way.
    source.property("admin.restore.enabled").boolean(true)?;
    Ok(HttpSettings {
        command_url: command_url(source),
        trusts_forwarded_for,
        idle_timeout: Duration::from_millis(idle_ms),
        snapshot_gap: source.property("admin.snapshot.enabled").boolean(true)?.then_some(gap),
        is_local_only: !has_file && !source.properties.contains_key("zookeeper.admin.serverAddress"),
        trusts_root_acl: source.ours("ringkeeper.trustRootAcl").boolean(false)?,
        open_listings: source.ours("ringkeeper.openListings").boolean(false)?,
        open_znode_metrics: source.ours("ringkeeper.openZnodeMetrics").boolean(false)?,
    })
}

fn logs(source: &mut ConfigSource) -> Result<LogConfig, ConfigError> {
    let format = source.ours("ringkeeper.logFormat").parsed("text or json", |format| {
        ["text", "json"].into_iter().find(|known| format.eq_ignore_ascii_case(known))
    })?;
    let level = source
        .ours("ringkeeper.logLevel")
        .parsed("error, warn, info, debug or trace", |level| level.parse().ok())?;
    let logs = LogConfig {
        level: level.unwrap_or(Level::INFO),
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
    /// `Authorization: ip` stands for the address in `X-Forwarded-For`.
    pub trusts_forwarded_for: bool,
    /// The least time between two snapshots. `None` turns the command off.
    pub snapshot_gap: Option<Duration>,
    /// No address was configured, so requests whose Host header names another machine are refused.
    pub is_local_only: bool,
    /// An identity that the ACL of `/` names is privileged from any address, and not only from loopback.
    pub trusts_root_acl: bool,
    /// Listing paths, sessions, clients and settings needs no credential.
    pub open_listings: bool,
    /// The metrics that name top-level znodes need no credential.
    pub open_znode_metrics: bool,
}
