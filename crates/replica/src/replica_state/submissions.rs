//! What the shards submit: handshakes, requests and activity.

use proto::time::{Millis, Moment};
use proto::write::Write;
use proto::{OpCode, SessionId};
use state::messages::{CloseReason, ConnId, Item, Request, ServingState, Submission};
use state::session::IssuedPassword;

use crate::clients::{InFlightRequest, LocalClient, RequestKind, ResumeOutcome, SessionPhase, own_cxid};
use crate::replica_state::ReplicaState;
use crate::settings::LocalSessions;

impl ReplicaState {
    pub fn submit(&mut self, submission: Submission) {
        match submission {
            Submission::Request(request) => self.on_request(request),
            Submission::Connect { conn, .. } if self.serving == ServingState::Down => {
                self.stream.announce(Item::Close { conn, reason: CloseReason::NotServing });
            }
            Submission::Connect { conn, resume: None, timeout_ms } => self.open_session(conn, timeout_ms),
            Submission::Connect { conn, resume: Some((session, password)), timeout_ms } => {
                let confirmed_at = (self.serving == ServingState::Serving).then_some(self.confirmed_at);
                match self.passwords.check(session, password) {
                    Some(is_secret) => self.resume_session(conn, session, timeout_ms, is_secret),
                    // A refusal would make the client give up its session.
                    None if self.passwords.may_be_newly_issued(session, password, confirmed_at) => {
                        self.stream.announce(Item::Close { conn, reason: CloseReason::NotServing });
                    }
                    None => self.stream.announce(Item::WrongPassword { conn, session }),
                }
            }
            Submission::Disconnected { conn } => self.clients.disconnect(conn),
            Submission::Activity { shard, through, last_heard } => {
                self.heard_through[usize::from(shard)] = through;
                last_heard.into_iter().for_each(|(session, heard)| self.on_activity(session, heard));
            }
        }
    }

    pub fn new_session_id(&mut self) -> SessionId {
        self.session_ids.take(self.passwords.tag(), |id| {
            self.tree.session_timeout(id).is_some() || self.local_sessions.contains(id)
        })
    }

    fn open_session(&mut self, conn: ConnId, timeout_ms: i32) {
        let session = self.new_session_id();
        if self.serving == ServingState::ReadOnly || self.settings.local_sessions != LocalSessions::Off {
            self.local_sessions.insert(session, timeout_ms, (), self.time.now);
            self.clients.attach(session, conn, timeout_ms, true, SessionPhase::Open);
            let connected = self.finish_handshake(session);
            return self.stream.announce(connected);
        }
        self.clients.attach(session, conn, timeout_ms, false, SessionPhase::Opening);
        self.queue(conn, session, RequestKind::Open { timeout_ms, waiting: true }, None, false);
    }

    fn resume_session(&mut self, conn: ConnId, session: SessionId, timeout_ms: i32, has_secret: bool) {
        self.close_now(session, CloseReason::SessionMoved);
        let is_local = self.local_sessions.resume(session, timeout_ms, (), self.time.now);
        if self.serving == ServingState::ReadOnly && !is_local {
            return self.stream.announce(Item::Close { conn, reason: CloseReason::NotServing });
        }
        let client = self.clients.attach(
            session,
            conn,
            timeout_ms,
            is_local,
            SessionPhase::Resuming(ResumeOutcome::Accepted),
        );
        client.has_secret = Some(has_secret);
        if self.serving == ServingState::ReadOnly {
            let connected = self.finish_handshake(session);
            return self.stream.announce(connected);
        }
        self.queue(conn, session, RequestKind::Resume { timeout_ms }, None, false);
    }

    /// Ends the handshake of an attached client.
    pub fn finish_handshake(&mut self, session: SessionId) -> Item {
        let client = self.clients.get_mut(session).expect("it is attached");
        let IssuedPassword { password, is_secret } = self.passwords.issue(session, client.has_secret);
        (client.phase, client.has_secret) = (SessionPhase::Open, Some(is_secret));
        // Requests may be sent ahead of the reply, but the first ping is a third of the timeout after it.
        client.is_replied_after = self.time.now + Millis::of_timeout(client.timeout_ms / 4);
        Item::Connected { conn: client.conn, session, password }
    }

    /// Gives how many it closed. They go in the order of their ids, so that a simulation replays.
    pub fn close_where(&mut self, at_most: usize, must_close: impl Fn(&LocalClient) -> bool) -> usize {
        let mut sessions: Vec<_> =
            self.clients.iter().filter(|(_, client)| must_close(client)).map(|(id, _)| id).collect();
        sessions.sort_unstable();
        sessions.truncate(at_most);
        sessions.iter().for_each(|&session| self.close_now(session, CloseReason::NotServing));
        sessions.len()
    }

    pub fn close_now(&mut self, session: SessionId, reason: CloseReason) {
        if let Some(client) = self.clients.detach(session) {
            self.stream.announce(Item::Close { conn: client.conn, reason });
        }
    }

    fn on_request(
        &mut self,
        Request { conn, session, xid, opcode, body, identities, follows_read }: Request,
    ) {
        self.expects_long_step |= self.tree.may_start_long_quota_count(opcode as i32, &body);
        // A connection that is not the session's any more has been told to close.
        let Some(client) = self.clients.on(conn, session) else { return };
        let upgrades = || Write::decode(opcode, &body).is_ok_and(|write| write.creates_ephemeral());
        let kind = match opcode {
            OpCode::Sync => RequestKind::Sync,
            OpCode::CloseSession if client.is_local => RequestKind::CloseLocal,
            _ => {
                let is_upgrade =
                    client.is_local && self.settings.local_sessions == LocalSessions::Upgrading && upgrades();
                let is_local = client.is_local && !is_upgrade;
                if is_upgrade {
                    client.is_local = false;
                    let timeout_ms = client.timeout_ms;
                    self.local_sessions.remove(session);
                    self.queue(
                        conn,
                        session,
                        RequestKind::Open { timeout_ms, waiting: false },
                        None,
                        follows_read,
                    );
                }
                RequestKind::Write { opcode, body, identities, is_local }
            }
        };
        self.queue(conn, session, kind, Some(xid), follows_read);
        if self.serving == ServingState::ReadOnly {
            // Only a close gets here, and there is nothing for it to wait for.
            let pending = self.clients.unsent.pop_back().expect("it was just queued");
            self.answer_sync(&pending).into_iter().flatten().for_each(|item| self.stream.announce(item));
        }
    }

    fn queue(
        &mut self,
        conn: ConnId,
        session: SessionId,
        kind: RequestKind,
        xid: Option<i32>,
        follows_read: bool,
    ) {
        self.clients.last_number += 1;
        let number = self.clients.last_number;
        let cxid =
            if self.settings.ensemble.is_some() { own_cxid(self.id, number) } else { xid.unwrap_or(0) };
        self.clients.unsent.push_back(InFlightRequest { number, cxid, conn, session, kind, follows_read });
    }

    fn on_activity(&mut self, session: SessionId, heard: Moment) {
        if let Some(&LocalClient { has_secret: Some(is_secret), is_replied_after, is_local: false, .. }) =
            self.clients.get(session)
            && heard >= is_replied_after
        {
            self.passwords.on_received(session, is_secret);
        }
        if self.local_sessions.contains(session) {
            self.local_sessions.touch(session, None, heard);
        } else if let Some(leader) = &mut self.leader {
            leader.sessions.touch(session, None, heard);
        } else if let Some(timeout_ms) =
            self.clients.get(session).map(|client| client.timeout_ms).or(self.tree.session_timeout(session))
        {
            self.touched.insert(session, timeout_ms);
        }
    }

    /// All activity on this server is known through this time.
    pub fn heard_through(&self) -> Moment {
        self.heard_through.iter().copied().min().unwrap_or(self.time.now)
    }

    pub fn expire_local_sessions(&mut self) {
        if matches!(self.serving, ServingState::Serving | ServingState::ReadOnly) {
            for session in self.local_sessions.due(self.heard_through()) {
                self.local_sessions.remove(session);
                self.counters.sessions_expired += 1;
                self.close_now(session, CloseReason::SessionExpired);
            }
        }
    }
}
