//! What the replica tells operators of itself.

use std::collections::BTreeMap;

use proto::time::{Millis, Moment};
use proto::{Epoch, HistoryId, ServerId, SessionId, Zxid};
pub use zab::{ContactStatus, LeaderStatus, LearnerStatus, ZabState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// `None` while not serving.
    pub mode: Option<Mode>,
    /// As `mntr` words it, such as `following - broadcast`. Empty on a standalone server.
    pub peer_state: String,
    /// What `srvr` shows: the last txn published or, on a new leader, the start of its epoch.
    pub zxid: Zxid,
    pub epoch: Epoch,
    /// The default on a standalone server.
    pub history: HistoryId,
    pub leader: Option<ServerId>,
    /// The membership in force, as the text of `/zookeeper/config`. Empty on a standalone server.
    pub membership: String,
    pub voters: usize,
    pub is_observer: bool,
    /// Whether this member has lost data, and so does not vote.
    pub refilling: bool,
    /// Why this member stays out of the ensemble, and what the operator should do. One line.
    pub trouble: Option<String>,
    pub has_secret_passwords: bool,
    pub is_way_back_open: bool,
    /// Set on a leader.
    pub leading: Option<LeaderStatus>,
    /// Set while the leader itself pings this member.
    pub leader_silent_for: Option<Millis>,
    /// Those that this follower serves.
    pub observers: Vec<LearnerStatus>,
    /// One for each other member.
    pub contacts: Vec<ContactStatus>,
    pub global_sessions: usize,
    pub local_sessions: usize,
    pub counters: ReplicaCounters,
    /// Writes that a hard quota refused, by top-level znode.
    pub quota_refusals: BTreeMap<String, u64>,
}

/// How far an unanswered write or sync of one of this server's clients has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestPlace {
    Suspended,
    Queued,
    Forwarded,
    Proposed,
    /// A sync on the leader, which waits for earlier txns and for proof of a quorum.
    Confirming,
}

/// The little that is worth asking after every poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaProgress {
    pub state: ZabState,
    pub is_leading: bool,
    pub proposals: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaCounters {
    pub proposals: u64,
    pub commits: u64,
    pub elections: u64,
    pub diffs_sent: u64,
    pub snaps_sent: u64,
    pub proposals_received: u64,
    pub revalidations: u64,
    pub sessions_expired: u64,
    pub digest_mismatches: u64,
}

impl ReplicaCounters {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            proposals: self.proposals.saturating_sub(earlier.proposals),
            commits: self.commits.saturating_sub(earlier.commits),
            elections: self.elections.saturating_sub(earlier.elections),
            diffs_sent: self.diffs_sent.saturating_sub(earlier.diffs_sent),
            snaps_sent: self.snaps_sent.saturating_sub(earlier.snaps_sent),
            proposals_received: self.proposals_received.saturating_sub(earlier.proposals_received),
            revalidations: self.revalidations.saturating_sub(earlier.revalidations),
            sessions_expired: self.sessions_expired.saturating_sub(earlier.sessions_expired),
            digest_mismatches: self.digest_mismatches.saturating_sub(earlier.digest_mismatches),
        }
    }
}

/// A session that this server would expire, and when.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub session: SessionId,
    pub at: Moment,
}
