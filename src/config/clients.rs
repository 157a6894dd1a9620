//! The keys that govern client connections.

use proto::time::Millis;
use shard::{Settings, Throttle};
use state::acl::AclPolicy;

use super::client_addresses::LINEARIZABLE_LISTENER;
use super::error::ConfigError;
use super::security;
use super::source::{ConfigSource, INT_MAX};

pub(super) fn settings(
    source: &mut ConfigSource,
    tick_ms: u64,
    policy: &AclPolicy,
    whitelist: &[String],
    is_member: bool,
) -> Result<Settings, ConfigError> {
    let default = Settings::default();
    let min = session_timeout(source.key("minSessionTimeout").any_number()?, tick_ms * 2);
    let max = session_timeout(source.key("maxSessionTimeout").number(-1..=INT_MAX)?, tick_ms * 20);
    if min > max {
        let allowed = format!("no more than maxSessionTimeout, which is {max}");
        return Err(ConfigError::bad_value("minSessionTimeout", &min.to_string(), allowed));
    }
    let max_frame = source.flag("jute.maxbuffer").number(1..=INT_MAX)?;
    let max_frame = max_frame.unwrap_or(default.max_frame);
    let extra = source.property("jute.maxbuffer.extrasize").at_least(1024, max_frame as i64)? as usize;
    let sessionless = source.property("nio.sessionlessCnxnTimeout");
    let sessionless = sessionless.number_or(1..=INT_MAX, default.sessionless_timeout.0 as i64);
    let outstanding = source.property("globalOutstandingLimit").any_number()?;
    let is_linearizable = source.ours("ringkeeper.linearizableReads").boolean(false)?;
    let first_linearizable = if is_linearizable { 0 } else { LINEARIZABLE_LISTENER };
    Ok(Settings {
        min_session_timeout_ms: min,
        max_session_timeout_ms: max,
        max_frame,
        txn_limit: (max_frame + extra).min(INT_MAX as usize),
        max_connections_per_address: source.key("maxClientCnxns").limit(60)?.unwrap_or(0),
        max_connections: source.property("maxCnxns").limit(0)?.unwrap_or(0),
        tcp_keep_alive: source.property("clientTcpKeepAlive").boolean(false)?,
        sessionless_timeout: Millis(sessionless as u64),
        activity_interval: Millis((tick_ms / 4).clamp(1, 500)),
        required_auth_schemes: security::required_schemes(source, policy)?,
        eager_acl_check: source.property("enableEagerACLCheck").boolean(false)?,
        allows_stmk: whitelist.iter().any(|word| word == "*" || word == "stmk"),
        outstanding_limit: outstanding.map_or(default.outstanding_limit, |n| n.max(1) as usize),
        // A standalone server's reads are linearizable as they are.
        linearizable_listeners: if is_member { first_linearizable..LINEARIZABLE_LISTENER + 1 } else { 0..0 },
        throttle: throttle(source)?,
        ..default
    })
}

fn session_timeout(given: Option<i64>, default_ms: u64) -> i32 {
    given.filter(|&ms| ms != -1).unwrap_or(default_ms as i64).clamp(0, INT_MAX) as i32
}

fn throttle(source: &mut ConfigSource) -> Result<Throttle, ConfigError> {
    let drop_stale = source.property("request_throttle_drop_stale").boolean(true)?;
    let latency_check = source.property("request_stale_latency_check").boolean(false)?;
    let threshold = source.property("largeRequestThreshold").limit(-1)?;
    let mut number = |key, default| -> Result<u64, ConfigError> {
        Ok(source.property(key).limit(default)?.unwrap_or(default as u64))
    };
    Ok(Throttle {
        max_requests: number("request_throttle_max_requests", 0)? as usize,
        stall_time: Millis(number("request_throttle_stall_time", 100)?),
        drop_stale: drop_stale && latency_check,
        op_wait_time: Millis(number("throttled_op_wait_time", 0)?),
        large_request_threshold: threshold,
        large_request_max_bytes: number("largeRequestMaxBytes", 100 << 20)? as usize,
        connection_tokens: number("connection_throttle_tokens", 0)?,
        connection_fill_count: number("connection_throttle_fill_count", 1)?,
        connection_fill_time: Millis(number("connection_throttle_fill_time", 1)?),
    })
}
