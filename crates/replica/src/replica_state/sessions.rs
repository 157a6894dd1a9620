//! The life of sessions on this server: their ids, activity, leases and passwords.

use proto::SessionId;
use proto::time::{Millis, Moment};
use state::messages::{CloseReason, ServingState};
use state::session::{Passwords, lease_of};
use state::tree::TreeData;
use zab::Sessions;
use zab::storage_commands::{Command, SavedPasswords};

use super::ReplicaState;
use crate::clients::LocalClient;
use crate::leader_state::LeaderState;
use crate::status::Deadline;

/// What a session and its timeout take of a PING's answer, which the leader must be able to read.
const TOUCH_LEN: usize = 12;
/// For how long a swap back keeps passwords public, even with no ZooKeeper in sight.
const SWAP_BACK_TIME: Millis = Millis(2 * 60 * 60 * 1000);

impl Sessions for ReplicaState {
    fn touch(&mut self, session: SessionId, timeout_ms: i32) {
        match &mut self.leader {
            Some(leader) => leader.touch(session, Some(timeout_ms), self.time.now),
            None if self.tree.session_timeout(session).is_some() => self.activity.touch(session, timeout_ms),
            None => {}
        }
    }

    fn take_touched(&mut self) -> Vec<(SessionId, i32)> {
        self.activity.take_touched(self.txn_limit() / TOUCH_LEN)
    }

    fn unused_session_id(&mut self) -> SessionId {
        self.session_ids.take(self.passwords.tag(), |id| {
            self.tree.session_timeout(id).is_some() || self.local_sessions.contains(id)
        })
    }

    fn set_confirmed_at(&mut self, at: Moment) {
        self.serving.set_confirmed_at(at);
    }

    fn shortest_lease(&self) -> Millis {
        self.clients.shortest_lease()
    }

    fn end_leases_within(&mut self, silence: Millis) {
        let closed = self.close_where(usize::MAX, CloseReason::NotServing, |client| {
            lease_of(client.timeout_ms) <= silence
        });
        self.clients.recompute_shortest_lease();
        if closed > 0 {
            tracing::warn!(
                "closed {closed} connections: after {} ms without a quorum, their sessions may expire",
                silence.0
            );
        }
    }

    fn passwords(&mut self) -> (&mut Passwords, &TreeData) {
        (&mut self.passwords, &self.tree)
    }
}

impl ReplicaState {
    pub fn on_activity(&mut self, session: SessionId, heard: Moment) {
        if let Some(&LocalClient { has_secret: Some(is_secret), is_replied_after, is_local: false, .. }) =
            self.clients.get(session)
            && heard >= is_replied_after
        {
            self.passwords.on_received(session, is_secret);
        }
        if self.local_sessions.contains(session) {
            self.local_sessions.touch(session, None, heard);
        } else if let Some(leader) = &mut self.leader {
            leader.touch(session, None, heard);
        } else if let Some(timeout_ms) =
            self.clients.get(session).map(|client| client.timeout_ms).or(self.tree.session_timeout(session))
        {
            self.activity.touch(session, timeout_ms);
        }
    }

    pub fn expire_local_sessions(&mut self) {
        if matches!(self.serving.state(), ServingState::Serving | ServingState::ReadOnly) {
            for session in self.local_sessions.due(self.activity.heard_through()) {
                self.local_sessions.remove(session);
                self.metrics.counters.sessions_expired += 1;
                self.close_now(session, CloseReason::SessionExpired);
            }
        }
    }

    /// Closes some connections that have the wrong kind of password. Each gets the right kind when it resumes.
    pub fn renew_passwords(&mut self) {
        if let Some(count) = self.passwords.take_resumes() {
            let outdated = Some(!self.passwords.are_secret());
            if self.close_where(count, CloseReason::NewPassword, |client| client.has_secret == outdated)
                == count
            {
                self.passwords.resume_more();
            }
        }
    }

    #[inline]
    pub fn save_passwords(&mut self, storage: &mut Vec<Command>) {
        storage.extend(
            self.passwords.take_save(&self.tree).map(|file| Command::SavePasswords(SavedPasswords(file))),
        );
    }

    pub fn prepare_swap_back(&mut self) -> Option<usize> {
        self.passwords.want_public_for(SWAP_BACK_TIME);
        let has_begun = self.serving.has_leader()
            && self.passwords.stays_public_for(Millis(SWAP_BACK_TIME.0 / 2))
            && self.passwords.is_stored();
        has_begun.then(|| self.passwords.secret_sessions(&self.tree).count())
    }

    pub fn session_deadlines(&self) -> Vec<Deadline> {
        let global = self.leader.iter().flat_map(LeaderState::deadlines);
        let mut all = Vec::from_iter(
            global.chain(self.local_sessions.deadlines()).map(|(at, session)| Deadline { session, at }),
        );
        all.sort_by_key(|deadline| deadline.at);
        all
    }
}
