//! How a role ends, and what it leaves for the next.

use proto::{DecodeError, Epoch, ServerId};

/// Why a role ends.
#[derive(Debug)]
pub(crate) enum RoleExit {
    Election(String),
    /// That server leads next, without an election.
    HandOverTo(ServerId),
    /// The leader's history lacks a commit: see `History::conflict`.
    Refuse,
    /// A quorum has missed the leader's heartbeats.
    Depose,
    /// Our digest is not the leader's. We stop serving, and join again to hear whose tree is wrong.
    Dispute,
}

/// `Ok` while the role goes on.
pub(crate) type RoleResult = Result<(), RoleExit>;

impl RoleExit {
    pub fn election(reason: impl ToString) -> Self {
        Self::Election(reason.to_string())
    }
}

impl From<DecodeError> for RoleExit {
    fn from(error: DecodeError) -> Self {
        Self::Election(format!("the leader sent a bad packet: {error}"))
    }
}

/// State that is kept across changes of role.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RoleCarryover {
    /// A sync with the leader of this epoch showed that only a snapshot will do.
    pub wants_snapshot_of: Option<Epoch>,
    /// The epoch in which the suspended connections last had a leader.
    pub suspended_in: Option<Epoch>,
    pub all_voters_are_ringkeepers: bool,
    /// The leader of this epoch cannot be asked about its digests, and a refill has not ended their mismatch.
    pub ignores_digests_of: Option<Epoch>,
    /// We may have accepted this epoch before we lost data, so a new epoch must be above it.
    pub forgotten_epoch: Epoch,
    /// We have accepted a later epoch than the leader's. Only the leader can mend that, by resigning.
    pub is_ahead_of_leader: bool,
}

impl RoleCarryover {
    /// Only a higher epoch shows what became of a write in flight, and only if no Java server has
    /// led meanwhile: a Java leader's history would not show that a session had moved.
    pub fn may_keep_suspended(&self, epoch: Epoch) -> bool {
        self.suspended_in
            .is_some_and(|old| epoch > old && (epoch.0 == old.0 + 1 || self.all_voters_are_ringkeepers))
    }
}
