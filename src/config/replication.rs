//! The keys that govern writes, sessions and the ensemble.

use std::time::Duration;

use proto::time::Millis;

use super::error::ConfigError;
use super::members::MemberConfig;
use super::source::{ConfigSource, INT_MAX};

#[derive(Clone, Debug)]
pub struct ReplicationConfig {
    /// `tickTime`
    pub tick: Millis,
    /// `initLimit`, in ticks. 0 on a standalone server.
    pub init_limit: u64,
    /// `syncLimit`, in ticks. 0 on a standalone server.
    pub sync_limit: u64,
    /// `ringkeeper.leaderTimeoutMs`, up to `syncLimit`: how long a leader may be silent.
    pub leader_timeout: Option<Millis>,
    /// `cnxTimeout`
    pub election_connect_timeout: Millis,
    /// From `electionPortBindRetry`: how long to wait for a peer port that another program has.
    pub peer_port_timeout: Duration,
    /// `tcpKeepAlive`
    pub peer_keep_alive: bool,
    /// `quorumListenOnAllIPs`
    pub listen_on_all_ips: bool,
    /// `observerMasterPort`
    pub observer_master_port: Option<u16>,
    /// `leaderServes`
    pub leader_serves: bool,
    /// `reconfigEnabled`
    pub reconfig_enabled: bool,
    /// `standaloneEnabled`
    pub standalone_enabled: bool,
    /// `readonlymode.enabled`
    pub read_only_mode: bool,
    /// `localSessionsEnabled`
    pub local_sessions: bool,
    /// `localSessionsUpgradingEnabled`
    pub local_sessions_upgrade: bool,
    /// `enforceQuota`
    pub enforce_quota: bool,
    /// `closeSessionTxn.enabled`
    pub close_session_txn: bool,
    /// `znode.container.checkIntervalMs`
    pub reap_interval: Millis,
    /// `znode.container.maxPerMinute`
    pub reaps_per_minute: u64,
    /// `znode.container.maxNeverUsedIntervalMs`
    pub never_used_limit: Option<Millis>,
}

impl ReplicationConfig {
    pub(super) fn read(source: &mut ConfigSource, members: &MemberConfig) -> Result<Self, ConfigError> {
        let is_ensemble = members.ensemble.is_some();
        let tick = source.key("tickTime").number(1..=INT_MAX)?.unwrap_or(3000);
        let init_limit = ticks(source, "initLimit", is_ensemble)?;
        let sync_limit = ticks(source, "syncLimit", is_ensemble)?;
        let leader_timeout = source.ours("ringkeeper.leaderTimeoutMs").number(1..=INT_MAX)?;
        source.key("electionAlg").parsed("3", |text| (text.parse() == Ok(3)).then_some(()))?;
        let observer_master_port = source.key("observerMasterPort");
        let observer_master_port = match is_ensemble {
            true => observer_master_port.number::<i64>(-INT_MAX - 1..=65535)?,
            false => observer_master_port.any_number().map(|_| None)?,
        };
        let election_connect_timeout =
            match source.property("cnxTimeout").decimal().number_or(0..=INT_MAX, 5000) {
                // ZooKeeper then waits as long as the kernel does. A link is given up after initLimit anyway.
                0 => (init_limit * tick).clamp(5000, INT_MAX as u64),
                ms => ms as u64,
            };
        let bind_attempts = source.property("electionPortBindRetry").number_or(0..=INT_MAX, 3) as u64;
        let reap_interval = source.flag("znode.container.checkIntervalMs").number(1..=INT_MAX)?;
        let never_used = source.flag("znode.container.maxNeverUsedIntervalMs").long().any_number()?;
        Ok(Self {
            tick: Millis(tick),
            init_limit,
            sync_limit,
            leader_timeout: leader_timeout.map(|timeout: u64| Millis(timeout.min(sync_limit * tick))),
            election_connect_timeout: Millis(election_connect_timeout),
            // ZooKeeper's attempts are a second apart, and 0 of them means no end.
            peer_port_timeout: bind_attempts.checked_sub(1).map_or(Duration::MAX, Duration::from_secs),
            peer_keep_alive: source.property("tcpKeepAlive").boolean(false)?,
            listen_on_all_ips: source.key("quorumListenOnAllIPs").boolean(false)?,
            observer_master_port: observer_master_port.filter(|&port| port > 0).map(|port| port as u16),
            leader_serves: source.property("leaderServes").yes_or_no(true),
            reconfig_enabled: members.reconfig_enabled,
            standalone_enabled: members.standalone_enabled,
            read_only_mode: source.flag("readonlymode.enabled").boolean(false)?,
            local_sessions: source.key("localSessionsEnabled").boolean(false)? && is_ensemble,
            local_sessions_upgrade: source.key("localSessionsUpgradingEnabled").boolean(false)?,
            enforce_quota: source.property("enforceQuota").boolean(false)?,
            close_session_txn: source.property("closeSessionTxn.enabled").boolean(true)?,
            reap_interval: Millis(reap_interval.unwrap_or(60_000)),
            reaps_per_minute: reaps_per_minute(source)?,
            // In ZooKeeper every age is above a negative limit.
            never_used_limit: never_used.filter(|&ms| ms != 0).map(|ms| Millis(ms.max(1) as u64)),
        })
    }

    /// At most 24 days, since a socket's timeouts have 31 bits.
    pub fn in_millis(&self, ticks: u64) -> Millis {
        Millis((ticks * self.tick.0).min(INT_MAX as u64))
    }
}

/// ZooKeeper pauses for a minute divided by this, in whole milliseconds, after each deletion.
fn reaps_per_minute(source: &mut ConfigSource) -> Result<u64, ConfigError> {
    let key = "znode.container.maxPerMinute";
    Ok(match source.flag(key).any_number()?.unwrap_or(10_000) {
        0 => {
            source.warnings.push(format!("{key}=0: no container or TTL node is deleted, as in ZooKeeper"));
            0
        }
        rate @ 1..=60_000 => rate as u64,
        _ => u64::MAX,
    })
}

fn ticks(source: &mut ConfigSource, key: &'static str, is_ensemble: bool) -> Result<u64, ConfigError> {
    if !is_ensemble {
        return source.key(key).limit::<u64>(0).map(|_| 0);
    }
    let ticks = source.key(key).number(1..=INT_MAX)?;
    ticks.ok_or(ConfigError::Missing(key))
}
