//! What a member does while its leader is silent or missing.

use proto::time::{Millis, Moment};

use crate::Application;
use crate::application::{RoleChange, Sessions};
use crate::heartbeat::heartbeat_gap;
use crate::learner::LearnerStage;
use crate::learner_master::learner_handler::LearnerHandler;
use crate::quorum_peer::{ActiveRole, QuorumPeer, READ_ONLY_AFTER};
use crate::repair::trouble;
use crate::role::RoleExit;

const REMINDER_GAP: Millis = Millis(10_000);

impl QuorumPeer {
    /// Returns whether we have given the leader up.
    pub(crate) fn watch_leader(&mut self, app: &mut dyn Application) -> bool {
        let peer = &mut self.state;
        let told_at = self.suspicion_at.take();
        let ActiveRole::Learning(learner) = &mut self.role else { return false };
        if !learner.suspects_leader(peer) {
            return false;
        }
        self.suspicion_at = told_at.filter(|&at| peer.now < at).or_else(|| {
            self.election.announce_suspicion(peer);
            Some(peer.now + heartbeat_gap(peer))
        });
        self.election.is_suspected_by_quorum(peer) && self.end_role_on_exit(Err(RoleExit::Depose), app)
    }

    /// A client whose pings are answered takes its session, and its locks, to be safe.
    pub(crate) fn end_leases(&mut self, app: &mut dyn Sessions) {
        let (confirmed_at, has_heartbeats) = match &self.role {
            ActiveRole::Leading(leader) if leader.is_established() => (
                leader.learners.confirmed_at,
                leader.learners.handlers.iter().all(LearnerHandler::supports_extensions),
            ),
            ActiveRole::Learning(learner) if learner.stage == LearnerStage::Serving => {
                (learner.confirmed_at(), learner.supports_extensions())
            }
            _ => (Moment::NEVER, true),
        };
        app.set_confirmed_at(confirmed_at);
        // ZooKeeper's PINGs are half a tick apart, however short a session is.
        let least = if has_heartbeats { Millis::ZERO } else { self.state.server.tick };
        let first_end = |app: &dyn Sessions| confirmed_at + app.shortest_lease().max(least);
        if let Some(noticed_at) = self.lease.check(self.state.now, first_end(app)) {
            app.end_leases_within(noticed_at - confirmed_at);
        }
        self.lease_end = first_end(app);
    }

    pub(crate) fn go_without_leader(&mut self, app: &mut dyn Application) {
        if !matches!(self.role, ActiveRole::Looking) {
            return;
        }
        let peer = &self.state;
        if peer.now >= self.read_only_at() {
            app.on_role_change(RoleChange::ReadOnly);
            self.leaderless_since = None;
        } else if peer.history.has_lost_data() && self.leaderless_since.is_none() {
            app.on_role_change(RoleChange::Down);
            self.leaderless_since = Some(peer.now);
        }
        if peer.now >= self.remind_at {
            self.remind_at = peer.now + REMINDER_GAP;
            tracing::warn!(
                "{}",
                self.trouble().as_deref().unwrap_or("no quorum of the voters agrees on a leader")
            );
        }
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        let absence = || trouble::describe_absence(&self.state, &self.election.eligibility);
        if self.role.is_serving() { None } else { absence() }.or_else(|| {
            let id = self.state.id();
            self.state.members.current().member(id).is_none().then(|| {
                format!(
                    "server {id} is not a member: it was removed, or is yet to be added. Stop it, or run `ringkeeper member add` with its line"
                )
            })
        })
    }

    pub(crate) fn read_only_at(&self) -> Moment {
        let may_serve = self.state.settings.read_only_enabled && !self.state.history.has_lost_data();
        let since = self.leaderless_since.filter(|_| may_serve);
        since.map_or(Moment::NEVER, |since| since + READ_ONLY_AFTER.max(self.state.server.tick))
    }
}
