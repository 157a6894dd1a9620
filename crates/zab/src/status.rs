//! What a member of an ensemble tells operators of itself.

use measure::Summary;
use proto::membership::Membership;
use proto::time::{Millis, Moment};
use proto::{Epoch, HistoryId, ServerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZabState {
    Election,
    Discovery,
    Synchronization,
    Broadcast,
}

#[derive(Clone, Debug)]
pub struct PeerStatus {
    pub state: String,
    pub epoch: Epoch,
    pub history: HistoryId,
    pub leader: Option<ServerId>,
    pub members: Membership,
    pub is_observer: bool,
    pub refilling: bool,
    pub trouble: Option<String>,
    pub leading: Option<LeaderStatus>,
    /// Set while the leader itself pings this member.
    pub leader_silent_for: Option<Millis>,
    /// Those that this follower serves.
    pub observers: Vec<LearnerStatus>,
    pub contacts: Vec<ContactStatus>,
    pub counts: PeerCounts,
}

/// Another member, as the election link to it shows it.
#[derive(Clone, Copy, Debug)]
pub struct ContactStatus {
    pub id: ServerId,
    pub is_voter: bool,
    /// The last link closed, or could not be made.
    pub is_closed: bool,
    /// `None` if it has not been heard from. If true, it takes heartbeats too.
    pub takes_reports: Option<bool>,
    /// Members that have a leader say nothing here unless they are asked.
    pub silent_for: Option<Millis>,
}

#[derive(Clone, Debug, Default)]
pub struct LeaderStatus {
    pub since: Moment,
    pub learners: Vec<LearnerStatus>,
    pub pending_syncs: usize,
    pub proposal_bytes: Summary,
}

#[derive(Clone, Debug)]
pub struct LearnerStatus {
    pub id: ServerId,
    pub is_observer: bool,
    pub is_voter: bool,
    pub is_synced: bool,
    pub is_ringkeeper: bool,
    /// Txns that a follower has not acknowledged, or that an observer has not been sent.
    pub lag: u64,
    /// How long it has owed an ACK without sending any.
    pub owing_for: Millis,
    pub silent_for: Millis,
    pub unsent_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PeerCounts {
    pub elections: u64,
    pub diffs_sent: u64,
    pub snaps_sent: u64,
    /// By a follower, after its sync.
    pub proposals_received: u64,
}
