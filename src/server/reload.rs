//! Applying changes to zoo.cfg, the JAAS passwords and the certificates while the server runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, ensure};

use super::log_setup::LogControl;
use crate::admin::{LiveSettings, ReloadReport};
use crate::config::{Config, SaslConfig, TlsConfig};
use crate::runtime::client_io::{Inspector, SharedSettings};
use crate::runtime::sequencer_io;

/// The settings that can change, as they are in force.
struct Changeable {
    clients: shard::Settings,
    whitelist: Vec<String>,
    purge_interval: Option<Duration>,
    snap_retain_count: usize,
    purges_when_short: bool,
}

/// How a key takes effect, if it can without a restart.
fn setter(key: &str) -> Option<fn(&mut Changeable, &Config)> {
    Some(match key {
        "4lw.commands.whitelist" => |to, from| {
            to.whitelist.clone_from(&from.whitelist);
            to.clients.allows_stmk = from.clients.allows_stmk;
        },
        "ringkeeper.purgeWhenShort" => |to, from| to.purges_when_short = from.storage.purges_when_short,
        "autopurge.purgeInterval" => |to, from| to.purge_interval = from.purge_interval,
        "autopurge.snapRetainCount" => |to, from| to.snap_retain_count = from.storage.snap_retain_count,
        "maxClientCnxns" => {
            |to, from| to.clients.max_connections_per_address = from.clients.max_connections_per_address
        }
        "maxCnxns" => |to, from| to.clients.max_connections = from.clients.max_connections,
        "globalOutstandingLimit" => |to, from| to.clients.outstanding_limit = from.clients.outstanding_limit,
        "clientTcpKeepAlive" => |to, from| to.clients.tcp_keep_alive = from.clients.tcp_keep_alive,
        "enableEagerACLCheck" => |to, from| to.clients.eager_acl_check = from.clients.eager_acl_check,
        "ringkeeper.linearizableReads" => {
            |to, from| to.clients.linearizable_listeners = from.clients.linearizable_listeners.clone()
        }
        // Each bounds the other.
        "minSessionTimeout" | "maxSessionTimeout" => |to, from| {
            to.clients.min_session_timeout_ms = from.clients.min_session_timeout_ms;
            to.clients.max_session_timeout_ms = from.clients.max_session_timeout_ms;
        },
        "request_throttle_max_requests"
        | "request_throttle_stall_time"
        | "request_throttle_drop_stale"
        | "request_stale_latency_check"
        | "throttled_op_wait_time"
        | "largeRequestMaxBytes"
        | "connection_throttle_tokens"
        | "connection_throttle_fill_count"
        | "connection_throttle_fill_time" => |to, from| {
            // The requests in flight were counted by the old threshold.
            let large_request_threshold = to.clients.throttle.large_request_threshold;
            to.clients.throttle =
                shard::Throttle { large_request_threshold, ..from.clients.throttle.clone() };
        },
        _ => return None,
    })
}

fn is_of_logs(key: &str) -> bool {
    let names = ["logLevel", "logFormat", "logFile", "auditFile"];
    key.strip_prefix("ringkeeper.").is_some_and(|name| names.contains(&name))
}

/// The first reconfig moves these keys out of zoo.cfg.
fn is_of_membership(key: &str) -> bool {
    ["server.", "group.", "weight."].iter().any(|prefix| key.starts_with(prefix))
        || ["clientPort", "clientPortAddress", "secureClientPort", "secureClientPortAddress", "peerType"]
            .contains(&key)
}

/// These keys need a restart, and decide which passwords count.
fn chooses_passwords(key: &str) -> bool {
    key.ends_with("saslLoginContext")
        || ["sasl.serverconfig", "SASLAuthenticationProvider.superPassword"].contains(&key)
}

/// The parts of a running server that a reload reaches.
pub struct ReloadTargets {
    pub shards: Inspector,
    pub acceptor: SharedSettings,
    pub sequencer: sequencer_io::Handle,
    pub admin: Arc<Mutex<LiveSettings>>,
    pub logs: LogControl,
}

pub struct Reloader {
    zoo_cfg: Option<PathBuf>,
    flags: Vec<String>,
    /// The values in force, with their secrets.
    keys: BTreeMap<String, String>,
    changeable: Changeable,
    ignored_keys: Vec<String>,
    tls: TlsConfig,
    sasl: SaslConfig,
    targets: ReloadTargets,
}

impl Reloader {
    pub fn new(
        zoo_cfg: Option<PathBuf>,
        flags: Vec<String>,
        config: &Config,
        targets: ReloadTargets,
    ) -> Self {
        let changeable = Changeable {
            clients: config.clients.clone(),
            whitelist: config.whitelist.clone(),
            purge_interval: config.purge_interval,
            snap_retain_count: config.storage.snap_retain_count,
            purges_when_short: config.storage.purges_when_short,
        };
        let (keys, tls, sasl) = (config.file_keys.clone(), config.tls.clone(), config.sasl.clone());
        Self {
            zoo_cfg,
            flags,
            keys,
            changeable,
            ignored_keys: config.ignored_keys.clone(),
            tls,
            sasl,
            targets,
        }
    }

    /// Logs the outcome too. After an error, nothing has changed.
    pub fn reload(&mut self) -> anyhow::Result<ReloadReport> {
        let outcome = self.read_and_apply().context("nothing was reloaded");
        match &outcome {
            Ok(report) if report.is_all_in_force() => tracing::info!("{report}"),
            Ok(report) => tracing::warn!("{report}"),
            Err(error) => tracing::error!("{error:#}"),
        }
        outcome
    }

    fn read_and_apply(&mut self) -> anyhow::Result<ReloadReport> {
        let config = Config::load(self.zoo_cfg.as_deref(), &self.flags)?;
        let changed = self.changed_keys(&config);
        // A start takes the default in place of a mistyped value, as ZooKeeper does. That would lift a limit.
        for warning in &config.warnings {
            let key = warning.split('=').next().unwrap_or_default();
            ensure!(!(changed.contains(key) && setter(key).is_some()), "{warning}");
        }
        let store_prefixes = self.switch_files(&config, &changed)?;
        let names_a_store = |key: &str| {
            let drops_it =
                key.ends_with(".location") && config.file_keys.get(key).is_none_or(String::is_empty);
            !drops_it && store_prefixes.iter().any(|prefix| key.starts_with(prefix))
        };

        let mut report = ReloadReport::default();
        if self.sasl.differs_beyond_passwords(&config.sasl)
            || changed.iter().any(|key| chooses_passwords(key))
        {
            report.needs_restart.push("the JAAS file".into());
        } else {
            self.sasl.take_passwords_of(&config.sasl);
        }
        for key in changed {
            if config.ignored_keys.contains(&key) {
                report.ignored.push(key);
                continue;
            } else if let Some(set) = setter(&key) {
                set(&mut self.changeable, &config);
            } else if !is_of_logs(&key) && !names_a_store(&key) {
                report.needs_restart.push(key);
                continue;
            }
            match config.file_keys.get(&key) {
                Some(value) => self.keys.insert(key.clone(), value.clone()),
                None => self.keys.remove(&key),
            };
            report.applied.push(key);
        }
        if !report.applied.is_empty() {
            self.pass_on();
        }
        Ok(report)
    }

    /// Switches to all of the stores and log files, or to none. Gives the beginnings of the stores' keys.
    fn switch_files(&self, config: &Config, changed: &BTreeSet<String>) -> anyhow::Result<Vec<String>> {
        let (in_use, configured) = (self.tls.contexts(), config.tls.contexts());
        let mut prefixes = Vec::new();
        let mut installs = Vec::new();
        for ours in &in_use {
            let newer = configured.iter().find(|newer| newer.prefix == ours.prefix);
            installs.push(ours.context.reread(newer.map(|newer| &*newer.context))?);
            if newer.is_some() {
                prefixes.extend(["keyStore.", "trustStore."].map(|store| format!("{}{store}", ours.prefix)));
            }
        }
        if changed.iter().any(|key| is_of_logs(key)) {
            self.targets.logs.prepare(&config.monitoring.logs)?();
        }
        installs.into_iter().for_each(|install| install());
        Ok(prefixes)
    }

    fn changed_keys(&self, config: &Config) -> BTreeSet<String> {
        let is_rewritten = |key: &str| {
            key == "dynamicConfigFile" || is_of_membership(key) && !config.file_keys.contains_key(key)
        };
        let all = self.keys.keys().chain(config.file_keys.keys());
        all.filter(|&key| self.keys.get(key) != config.file_keys.get(key))
            .filter(|key| !(config.replication.reconfig_enabled && is_rewritten(key)))
            .filter(|&key| config.file_keys.contains_key(key) || !self.ignored_keys.contains(key))
            .cloned()
            .collect()
    }

    fn pass_on(&self) {
        let Changeable { clients, whitelist, purge_interval, snap_retain_count, purges_when_short } =
            &self.changeable;
        let ReloadTargets { shards, acceptor, sequencer, admin, .. } = &self.targets;
        shards.change_settings(clients);
        *acceptor.lock().expect("a panic ends the process") = clients.clone();
        sequencer.change_purging(*purge_interval, *snap_retain_count, *purges_when_short);
        *admin.lock().expect("a panic ends the process") =
            LiveSettings::new(whitelist, clients, *purge_interval);
    }
}
