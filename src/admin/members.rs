//! What a server tells `ringkeeper member` of the membership, and of who is in sync.

use replica::status::LearnerStatus;

use super::monitor::Monitor;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct MembersSummary {
    /// `None` on a standalone server.
    pub id: Option<i64>,
    /// The text of `/zookeeper/config`.
    pub membership: String,
    pub reconfig_enabled: bool,
    /// `None` while this server does not serve with a quorum.
    pub leader: Option<i64>,
    pub client_port: Option<u16>,
    pub secure_port: Option<u16>,
    /// The servers that are connected to the leader, if this server knows them.
    pub learners: Option<Vec<LearnerSummary>>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct LearnerSummary {
    pub id: i64,
    pub is_observer: bool,
    pub is_synced: bool,
    /// How long it has owed an ACK without sending any.
    pub owing_ms: u64,
    pub silent_ms: u64,
}

impl MembersSummary {
    pub(super) fn take(monitor: &Monitor) -> Self {
        let status = monitor.sequencer.status().unwrap_or_default();
        let settings = &monitor.settings;
        let has_quorum = status.mode.is_some() && status.peer_state.ends_with("broadcast");
        Self {
            id: settings.ensemble.map(|_| settings.id.0),
            reconfig_enabled: settings.reconfig_enabled,
            leader: status.leader.filter(|_| has_quorum).map(|id| id.0),
            client_port: settings.client_address().map(|address| address.port),
            secure_port: settings.secure_port(),
            learners: status.leading.map(|leading| leading.learners.iter().map(LearnerSummary::of).collect()),
            membership: status.membership,
        }
    }
}

impl LearnerSummary {
    fn of(learner: &LearnerStatus) -> Self {
        Self {
            id: learner.id.0,
            is_observer: learner.is_observer,
            is_synced: learner.is_synced,
            owing_ms: learner.owing_for.0,
            silent_ms: learner.silent_for.0,
        }
    }
}
