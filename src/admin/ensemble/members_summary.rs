//! What a server tells `ringkeeper member` of the membership, and of who is in sync.

use proto::election::ReportDetail;
use replica::status::LearnerStatus;

use super::evidence::Evidence;
use super::report::{PingedLink, Role};
use crate::admin::monitor::Monitor;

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
    /// The servers that are connected to the leader, unless the leader gives no report. Only the leader
    /// itself also lists those that are no members.
    pub learners: Option<Vec<LearnerSummary>>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct LearnerSummary {
    pub id: i64,
    pub is_observer: bool,
    pub is_synced: bool,
    /// How long it has owed an ACK without sending any.
    pub owing_ms: u64,
}

impl MembersSummary {
    pub fn take(monitor: &Monitor) -> Self {
        let status = monitor.sequencer.status().unwrap_or_default();
        let settings = &monitor.settings;
        let has_quorum = status.mode.is_some() && status.peer_state.ends_with("broadcast");
        let learners = match &status.leading {
            Some(leading) => Some(leading.learners.iter().map(LearnerSummary::of).collect()),
            None => {
                let evidence = Evidence::gather(monitor, ReportDetail::Counts);
                evidence
                    .leaders_report()
                    .map(|report| report.links.iter().map(LearnerSummary::of_link).collect())
            }
        };
        Self {
            id: settings.ensemble.map(|_| settings.id.0),
            reconfig_enabled: settings.reconfig_enabled,
            leader: status.leader.filter(|_| has_quorum).map(|id| id.0),
            client_port: settings.client_address().map(|address| address.port),
            secure_port: settings.secure_port(),
            learners,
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
        }
    }

    fn of_link(link: &PingedLink) -> Self {
        let (is_observer, is_synced) = (link.role == Role::Observer, link.role != Role::Syncing);
        Self { id: link.to, is_observer, is_synced, owing_ms: link.owing_ms }
    }
}
