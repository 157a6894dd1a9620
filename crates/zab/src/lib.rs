//! Zab: election, leading, following and membership, over ZooKeeper's own protocol.

mod application;
mod election;
mod heartbeat;
mod leader;
mod learner;
mod learner_master;
mod links;
mod peer_state;
mod quorum_peer;
mod repair;
mod settings;
mod status;
pub mod storage_commands;

pub use application::{Application, Overdue, Prepared, ServingRole, UpstreamMessage};
pub use links::{LinkId, NetCommand, Port};
pub use peer_state::recent_log::{DIFF_BYTES, LOG_DIFF_BYTES};
pub use peer_state::{PeerCounts, SaveMembers, ServerSettings};
pub use quorum_peer::QuorumPeer;
pub use settings::Settings;
pub use status::{LeaderStatus, LearnerStatus, PeerStatus, ZabState};
