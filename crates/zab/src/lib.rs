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
mod role;
mod settings;
mod status;
pub mod storage_commands;
mod way_back;

pub use application::{
    Application, CommitStream, Forwarding, Overdue, Prepared, Proposer, RoleChange, ServingRole, Sessions,
    StateMachine, UpstreamMessage,
};
pub use links::{LinkId, NetCommand, Port, ReportEvent};
pub use peer_state::members::SaveMembers;
pub use peer_state::recent_log::{DIFF_BYTES, LOG_DIFF_BYTES};
pub use quorum_peer::QuorumPeer;
pub use settings::{LogBudget, ServerSettings, Settings};
pub use status::{ContactStatus, LeaderStatus, LearnerStatus, PeerCounts, PeerStatus, ZabState};
pub use way_back::WayBackState;
