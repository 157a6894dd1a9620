//! Zab: election, leading, following and membership, over ZooKeeper's own protocol. No I/O.

mod candidate;
mod digests;
mod election;
mod eligibility;
mod feed;
mod hierarchy;
mod leader;
mod learner;
mod learners;
mod ledger;
mod links;
mod log_copy;
mod member;
mod membership;
mod mesh;
mod passwords;
mod patch;
mod peer;
mod relay;
mod seat;
mod settings;
mod silence;
mod snap;
mod status;
mod sync_plan;
mod tail;
mod trouble;

pub use ledger::{Duty, Ledger, Overdue, Prepared, Upstream};
pub use links::{LinkId, NetCommand, Port};
pub use member::{Address, Member, PeerAddress, Role};
pub use membership::{Membership, MembershipError};
pub use peer::Peer;
pub use seat::{Counts, SaveMembers, Shared};
pub use settings::Settings;
pub use status::{LeaderStatus, LearnerStatus, PeerStatus, ZabState};
pub use tail::{DIFF_BYTES, LOG_DIFF_BYTES};
