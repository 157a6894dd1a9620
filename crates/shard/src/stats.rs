//! What a shard tells operators of itself.

use std::net::SocketAddr;
use std::sync::Arc;

use measure::Summary;
use proto::time::Moment;
use proto::{OpCode, SessionId, Zxid};
use state::acl::Identities;

/// Totals since the start or the last reset.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub packets_received: u64,
    pub packets_sent: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub read_latency_ms: Summary,
    pub write_latency_ms: Summary,
    pub response_bytes: Summary,
    /// Watches fired by each event that fired any: created, deleted, data changed, children changed.
    pub watches_fired: [Summary; 4],
    pub watch_bytes: u64,
    pub handshakes: u64,
    /// Handshakes that asked to resume a session.
    pub resumes: u64,
    /// Connections turned away by a limit on their number or rate.
    pub connections_rejected: u64,
    /// Connections that the server ended, other than at the client's request.
    pub connections_dropped: u64,
    pub sessionless_expired: u64,
    pub auth_failures: u64,
    /// Clients that named another ensemble.
    pub wrong_ensembles: u64,
    pub throttled_ops: u64,
    pub stale_requests_dropped: u64,
    pub large_requests_rejected: u64,
    /// Requests whose connection closed before their reply.
    pub unanswered: u64,
    /// Connections without TLS that have been opened.
    pub plain_local_connections: u64,
    pub plain_remote_connections: u64,
    pub failed_tls_handshakes: u64,
    /// Connections closed because too many TLS handshakes were unfinished.
    pub excess_tls_handshakes: u64,
    /// What the operator's limits and bans have done.
    pub requests_slowed: u64,
    pub watches_refused: u64,
    pub ephemerals_refused: u64,
    pub connections_banned: u64,
    /// From a busier shard.
    pub connections_adopted: u64,
}

/// One shard's counters and present state, or the sum over several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    pub counters: Counters,
    pub connections: usize,
    /// Requests taken and not yet answered.
    pub outstanding: usize,
    pub buffered_bytes: usize,
    pub watches: WatchCounts,
}

/// Counted as ZooKeeper does, with a persistent watch as both a data and a child watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WatchCounts {
    pub data: usize,
    pub child: usize,
    /// Paths with a data watch. A sum over shards counts a path once for each that watches it.
    pub paths: usize,
    /// Connections with a data watch.
    pub connections: usize,
}

impl Counters {
    fn merge(&mut self, other: &Self) {
        self.packets_received += other.packets_received;
        self.packets_sent += other.packets_sent;
        self.bytes_received += other.bytes_received;
        self.bytes_sent += other.bytes_sent;
        self.read_latency_ms.merge(other.read_latency_ms);
        self.write_latency_ms.merge(other.write_latency_ms);
        self.response_bytes.merge(other.response_bytes);
        self.watches_fired.iter_mut().zip(other.watches_fired).for_each(|(sum, part)| sum.merge(part));
        self.watch_bytes += other.watch_bytes;
        self.handshakes += other.handshakes;
        self.resumes += other.resumes;
        self.connections_rejected += other.connections_rejected;
        self.connections_dropped += other.connections_dropped;
        self.sessionless_expired += other.sessionless_expired;
        self.auth_failures += other.auth_failures;
        self.wrong_ensembles += other.wrong_ensembles;
        self.throttled_ops += other.throttled_ops;
        self.stale_requests_dropped += other.stale_requests_dropped;
        self.large_requests_rejected += other.large_requests_rejected;
        self.unanswered += other.unanswered;
        self.plain_local_connections += other.plain_local_connections;
        self.plain_remote_connections += other.plain_remote_connections;
        self.failed_tls_handshakes += other.failed_tls_handshakes;
        self.excess_tls_handshakes += other.excess_tls_handshakes;
        self.requests_slowed += other.requests_slowed;
        self.watches_refused += other.watches_refused;
        self.ephemerals_refused += other.ephemerals_refused;
        self.connections_banned += other.connections_banned;
        self.connections_adopted += other.connections_adopted;
    }
}

impl Stats {
    pub fn merge(&mut self, other: &Self) {
        self.counters.merge(&other.counters);
        self.connections += other.connections;
        self.outstanding += other.outstanding;
        self.buffered_bytes += other.buffered_bytes;
        self.watches.data += other.watches.data;
        self.watches.child += other.watches.child;
        self.watches.paths += other.watches.paths;
        self.watches.connections += other.watches.connections;
    }
}

/// What `cons` shows of a connection.
#[derive(Clone, Debug)]
pub struct ConnectionInfo {
    pub peer: SocketAddr,
    /// Its place among the listeners that the shards were given.
    pub listener: usize,
    pub is_reading: bool,
    pub is_writing: bool,
    pub outstanding: usize,
    /// On the monotonic clock.
    pub established: Moment,
    pub session: Option<SessionId>,
    pub timeout_ms: i32,
    pub traffic: Traffic,
}

/// One connection's totals since it opened or was last reset.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub packets_received: u64,
    pub packets_sent: u64,
    pub latency_ms: Summary,
    /// The last xid that was not one of the negative, special ones.
    pub last_xid: Option<i32>,
    pub last_reply: Option<LastReply>,
}

#[derive(Clone, Copy, Debug)]
pub struct LastReply {
    /// `CreateSession` for a handshake.
    pub opcode: OpCode,
    pub zxid: Zxid,
    pub at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchKind {
    Data,
    Child,
    Persistent,
    Recursive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchInfo {
    pub session: SessionId,
    pub path: String,
    pub kind: WatchKind,
}

/// A connection that has a session.
pub struct ClientInfo {
    pub peer: SocketAddr,
    pub session: SessionId,
    pub identities: Arc<Identities>,
    /// By [`WatchKind`].
    pub watches: [u32; 4],
}

pub struct WatchedPath {
    /// Cut if it is long.
    pub path: String,
    /// By [`WatchKind`].
    pub watches: [u32; 4],
}
