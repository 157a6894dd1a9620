//! What an operator can set about serving clients. The defaults are ZooKeeper's.

use std::ops::Range;
use std::sync::Arc;

use proto::time::Millis;
use state::acl::AclPolicy;

use crate::client_limits::SharedAccounts;
use crate::client_places::ClientPlaces;
use crate::sasl::SaslMechanism;
use crate::stopwatch::PreciseMoment;

/// What all shards of a server are told at the start.
#[derive(Clone, Default)]
pub struct ShardConfig {
    pub settings: Settings,
    pub policy: AclPolicy,
    pub sasl: Option<Arc<dyn SaslMechanism>>,
    pub is_audited: bool,
    /// Read only to measure latency.
    pub clock: Option<fn() -> PreciseMoment>,
    pub client_places: ClientPlaces,
    pub accounts: SharedAccounts,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// `minSessionTimeout`
    pub min_session_timeout_ms: i32,
    /// `maxSessionTimeout`
    pub max_session_timeout_ms: i32,
    /// `jute.maxbuffer`: the longest request, without its length prefix.
    pub max_frame: usize,
    /// The longest txn that a Java server reads.
    pub txn_limit: usize,
    /// `maxClientCnxns`, per address and listener. 0 is unlimited.
    pub max_connections_per_address: usize,
    /// `maxCnxns`, per listener. 0 is unlimited.
    pub max_connections: usize,
    /// `clientTcpKeepAlive`
    pub tcp_keep_alive: bool,
    /// `nio.sessionlessCnxnTimeout`
    pub sessionless_timeout: Millis,
    /// How often a shard tells the replica which sessions it has heard from. Not 0.
    pub activity_interval: Millis,
    /// `enforce.auth.schemes` if `enforce.auth.enabled`, and otherwise empty.
    pub required_auth_schemes: Vec<String>,
    /// `enableEagerACLCheck`
    pub eager_acl_check: bool,
    /// Whether `4lw.commands.whitelist` allows `stmk`. If not, the refusal does not wait for the mask.
    pub allows_stmk: bool,
    /// `globalOutstandingLimit`: above this many writes in flight, connections that have one wait.
    pub outstanding_limit: usize,
    /// The same, for the bytes of those writes.
    pub outstanding_bytes_limit: usize,
    /// Bytes that all connections together may have buffered before stalled ones are dropped.
    pub buffer_budget: usize,
    /// The listeners whose clients' reads wait for a proof of leadership.
    pub linearizable_listeners: Range<usize>,
    pub throttle: Throttle,
}

/// Limits that are all off by default.
#[derive(Clone, Debug)]
pub struct Throttle {
    /// `request_throttle_max_requests`: with this many writes in flight, every other one waits. 0 is off.
    pub max_requests: usize,
    /// `request_throttle_stall_time`
    pub stall_time: Millis,
    /// `request_throttle_drop_stale` and `request_stale_latency_check` together: a request that has
    /// waited for longer than its session's timeout is dropped with its connection.
    pub drop_stale: bool,
    /// `throttled_op_wait_time`: a request that has waited for longer is refused. 0 is off.
    pub op_wait_time: Millis,
    /// `largeRequestThreshold`
    pub large_request_threshold: Option<usize>,
    /// `largeRequestMaxBytes`
    pub large_request_max_bytes: usize,
    /// `connection_throttle_tokens`: the longest burst of handshakes. 0 is off.
    pub connection_tokens: u64,
    /// `connection_throttle_fill_count`
    pub connection_fill_count: u64,
    /// `connection_throttle_fill_time`
    pub connection_fill_time: Millis,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            min_session_timeout_ms: 6000,
            max_session_timeout_ms: 60_000,
            max_frame: 0xf_ffff,
            txn_limit: 2 * 0xf_ffff,
            max_connections_per_address: 60,
            max_connections: 0,
            tcp_keep_alive: false,
            sessionless_timeout: Millis(10_000),
            activity_interval: Millis(500),
            required_auth_schemes: Vec::new(),
            eager_acl_check: false,
            allows_stmk: true,
            outstanding_limit: 1000,
            outstanding_bytes_limit: 32 << 20,
            buffer_budget: 48 << 20,
            linearizable_listeners: 0..0,
            throttle: Throttle::default(),
        }
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            max_requests: 0,
            stall_time: Millis(100),
            drop_stale: false,
            op_wait_time: Millis::ZERO,
            large_request_threshold: None,
            large_request_max_bytes: 100 << 20,
            connection_tokens: 0,
            connection_fill_count: 1,
            connection_fill_time: Millis(1),
        }
    }
}
