//! Starting and stopping service as this server's role changes.

use proto::membership::Membership;
use state::messages::{Item, SUSPENSION_LIMIT, ServingState};
use state::session::SessionTracker;
use state::tree::path;
use zab::{Application, CommitStream, RoleChange, ServingRole, WayBackState};

use super::ReplicaState;
use crate::leader_state::LeaderState;
use crate::txn_output::OutputBuilder;

impl Application for ReplicaState {
    fn way_back(&mut self) -> &mut WayBackState {
        &mut self.way_back
    }

    fn on_role_change(&mut self, change: RoleChange<'_>) {
        match change {
            RoleChange::Down => self.lose_leader(ServingState::Down),
            RoleChange::Suspended { leader_heard_at: since } => {
                let may_wait =
                    self.serving.state() == ServingState::Serving && self.time.now < since + SUSPENSION_LIMIT;
                self.lose_leader(if may_wait {
                    ServingState::Suspended { since }
                } else {
                    ServingState::Down
                });
            }
            RoleChange::ReadOnly => self.serve_read_only(),
            RoleChange::Serving { role, members } => {
                if let Some(members) = members {
                    self.show_members(members);
                }
                self.serve(role);
            }
        }
    }
}

impl ReplicaState {
    pub fn set_serving(&mut self, state: ServingState) {
        if self.serving.state() == ServingState::ReadOnly {
            self.local_sessions = SessionTracker::new(self.settings.tick);
        }
        if state == ServingState::Down {
            self.clients.clear();
            self.stream.discard();
        }
        if self.serving.enter(state) {
            self.stream.send_now(Item::ServingState(state));
        }
    }

    fn lose_leader(&mut self, state: ServingState) {
        self.leader = None;
        self.serving.on_leader_lost();
        self.activity.forget_touched();
        self.set_serving(state);
    }

    /// Writes `/zookeeper/config`.
    fn show_members(&mut self, members: &Membership) {
        // A reconfig's txn has already put its own wording there.
        let shown = self.tree.get(path::CONFIG).map(|node| node.stat().mzxid);
        if members.version.counter() == 0 || shown < Some(members.version) {
            let mut output = OutputBuilder {
                batch: self.stream.staged(),
                zxid: members.version,
                body: None,
                parts: None,
                wants_stat: false,
            };
            self.tree.set_config(&members.to_string(), members.version, self.time.wall_ms, &mut output);
        }
    }

    /// Commits all that is applied, and sends the writes of suspended connections again.
    fn serve(&mut self, role: ServingRole) {
        let serves_clients = role != ServingRole::Lead { serves_clients: false };
        // Reads that waited must be answered from the segments that they waited for.
        let keeps_connections = self.serving.is_suspended() && serves_clients;
        self.set_serving(if keeps_connections { ServingState::Serving } else { ServingState::Down });
        assert!(self.sliced_close.is_none(), "service begins between two txns");
        self.recovered_view = None;
        self.stream.begin_segment();
        self.seal();
        while self.oldest_sealed().is_some() {
            self.commit_oldest();
        }
        if serves_clients {
            self.set_serving(ServingState::Serving);
        }
        self.clients.resend_in_flight();
        for (_, session) in self.local_sessions.deadlines().collect::<Vec<_>>() {
            self.local_sessions.touch(session, None, self.time.now);
        }
        match role {
            ServingRole::Learn { seen_as } => self.serving.on_leader_found(seen_as),
            ServingRole::Lead { .. } => self.begin_leading(),
        }
    }

    fn begin_leading(&mut self) {
        let mut leader =
            LeaderState::new(&self.tree, self.settings.tick, self.settings.reaper, self.time.now);
        // A resume may have changed the timeout that the tree has.
        for (session, _) in self.tree.sessions() {
            leader.touch(session, self.clients.get(session).map(|client| client.timeout_ms), self.time.now);
        }
        self.leader = Some(leader);
        self.serving.on_leader_found(Some(self.id));
        self.digest_error = 0;
    }

    fn serve_read_only(&mut self) {
        self.set_serving(ServingState::Down);
        let Some(view) = self.stream.committed().or(self.recovered_view.as_ref()).cloned() else {
            return tracing::warn!("read-only clients are not served, as no state is known to be committed");
        };
        self.stream.send_now(Item::View(view));
        self.set_serving(ServingState::ReadOnly);
        tracing::warn!("there is no quorum, so only read-only clients are served");
    }
}
