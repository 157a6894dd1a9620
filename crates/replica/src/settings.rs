//! How a replica is set up.

use proto::time::Millis;
use state::prep::PrepConfig;
use state::session::PasswordSettings;

/// Deleting so many ephemerals takes a few milliseconds.
pub const SLICE_LEN: usize = 1024;
/// Counting this many znodes takes much less than a heartbeat timeout.
pub const QUICK_QUOTA_COUNT: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Settings {
    pub tick: Millis,
    pub shards: usize,
    pub prep: PrepConfig,
    /// `digest.enabled`: whether txns carry the tree's digest, and are checked against it.
    pub digest_enabled: bool,
    pub passwords: PasswordSettings,
    /// Takes the place of the limit in `prep` while the way back to 3.4 is open.
    pub txn_limit_of_3_4: usize,
    /// A session with more ephemerals is closed in slices of so many, with other work between them.
    /// Shards look up the events of such a close, and of a multi with more parts, a slice at a time.
    pub slice_len: usize,
    /// In a larger tree, followers are told to wait while a new quota is counted.
    pub quick_quota_count: usize,
    /// Whether shards are told of the ephemerals that go with a session.
    pub is_audited: bool,
    /// Only an ensemble has them.
    pub local_sessions: LocalSessions,
    pub reaper: Reaper,
    /// `None` for a standalone server.
    pub ensemble: Option<zab::Settings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalSessions {
    Off,
    On,
    /// The first ephemeral node makes a session global.
    Upgrading,
}

/// When emptied containers and expired TTL nodes are removed.
#[derive(Clone, Copy, Debug)]
pub struct Reaper {
    pub interval: Millis,
    pub per_minute: u64,
    pub never_used_after_ms: Option<i64>,
}
