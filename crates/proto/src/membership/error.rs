//! Why a membership is refused.

use crate::ServerId;

/// The most members, and the most ids in groups, that a membership may have.
pub(super) const MAX_MEMBERS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MembershipError {
    #[error("server.{id}={value:?}: {reason}")]
    BadServer { id: ServerId, value: String, reason: &'static str },
    #[error("{key:?}={value:?}: {expected}")]
    BadNumber { key: String, value: String, expected: &'static str },
    #[error("{0:?} is not a membership key; those are server.N, group.N and weight.N")]
    UnknownKey(String),
    #[error("server {0} is in more than one group")]
    InSeveralGroups(ServerId),
    #[error("server {0} votes, so it must be in a group")]
    InNoGroup(ServerId),
    #[error("server {0} is in a group, but is not a voter")]
    GroupedNonVoter(ServerId),
    #[error("a membership may have {MAX_MEMBERS} servers at most")]
    TooLarge,
}
