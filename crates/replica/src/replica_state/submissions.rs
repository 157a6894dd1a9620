//! What the shards submit: handshakes, requests and activity.

use std::sync::Arc;

use bytes::Bytes;
use proto::write::Write;
use proto::{OpCode, SessionId};
use state::messages::{CloseReason, ConnId, Item, Request, ServingState, Submission};
use zab::Sessions;

use crate::clients::{InFlightRequest, RequestKind, ResumeOutcome, SessionPhase, own_cxid};
use crate::replica_state::ReplicaState;
use crate::settings::LocalSessions;

impl ReplicaState {
    pub fn submit(&mut self, submission: Submission) {
        match submission {
            Submission::Request(request) => self.on_request(request),
            Submission::Connect { conn, .. } if self.serving.state() == ServingState::Down => {
                self.stream.send_now(Item::Close { conn, reason: CloseReason::NotServing });
            }
            Submission::Connect { conn, resume: None, timeout_ms } => self.open_session(conn, timeout_ms),
            Submission::Connect { conn, resume: Some((session, password)), timeout_ms } => {
                let confirmed_at = self.serving.confirmed_at();
                match self.passwords.check(session, password) {
                    Some(is_secret) => self.resume_session(conn, session, timeout_ms, is_secret),
                    // A refusal would make the client give up its session.
                    None if self.passwords.may_be_newly_issued(session, password, confirmed_at) => {
                        self.stream.send_now(Item::Close { conn, reason: CloseReason::NotServing });
                    }
                    None => self.stream.send_now(Item::WrongPassword { conn, session }),
                }
            }
            Submission::Prove(proof) => self.clients.queue_proof(proof),
            Submission::Disconnected { conn } => self.clients.disconnect(conn),
            Submission::Transferred { from, to } => {
                if !self.clients.transfer(from, to) {
                    self.stream.send_now(Item::Close { conn: to, reason: CloseReason::NotServing });
                }
            }
            Submission::EndSession { session } => self.end_session(session),
            Submission::Activity { shard, through, last_heard } => {
                self.activity.on_report(shard, through);
                last_heard.into_iter().for_each(|(session, heard)| self.on_activity(session, heard));
            }
        }
    }

    fn open_session(&mut self, conn: ConnId, timeout_ms: i32) {
        let session = self.unused_session_id();
        if self.serving.state() == ServingState::ReadOnly
            || self.settings.local_sessions != LocalSessions::Off
        {
            self.local_sessions.insert(session, timeout_ms, (), self.time.now);
            self.clients.attach(session, conn, timeout_ms, true, SessionPhase::Open);
            let connected = self.finish_handshake(session);
            return self.stream.send_now(connected);
        }
        self.clients.attach(session, conn, timeout_ms, false, SessionPhase::Opening);
        self.queue(conn, session, RequestKind::Open { timeout_ms, waiting: true }, false);
    }

    fn resume_session(&mut self, conn: ConnId, session: SessionId, timeout_ms: i32, has_secret: bool) {
        self.close_now(session, CloseReason::SessionMoved);
        let is_local = self.local_sessions.resume(session, timeout_ms, (), self.time.now);
        if self.serving.state() == ServingState::ReadOnly && !is_local {
            return self.stream.send_now(Item::Close { conn, reason: CloseReason::NotServing });
        }
        let client = self.clients.attach(
            session,
            conn,
            timeout_ms,
            is_local,
            SessionPhase::Resuming(ResumeOutcome::Accepted),
        );
        client.has_secret = Some(has_secret);
        if self.serving.state() == ServingState::ReadOnly {
            let connected = self.finish_handshake(session);
            return self.stream.send_now(connected);
        }
        self.queue(conn, session, RequestKind::Resume { timeout_ms }, false);
    }

    /// Any leader takes a closeSession from any learner, as it does not ask who owns the session.
    fn end_session(&mut self, session: SessionId) {
        const NOBODY: ConnId = ConnId { shard: u16::MAX, slot: 0, generation: 0 };
        if self.local_sessions.contains(session) {
            self.local_sessions.remove(session);
            self.close_now(session, CloseReason::SessionExpired);
        } else if self.serving.state() == ServingState::Serving
            && self.tree.session_timeout(session).is_some()
        {
            let (opcode, body, identities) = (OpCode::CloseSession, Bytes::new(), Arc::default());
            self.queue(
                NOBODY,
                session,
                RequestKind::Write { opcode, body, identities, is_local: false },
                false,
            );
        }
    }

    fn on_request(
        &mut self,
        Request { conn, session, xid, opcode, body, identities, follows_read }: Request,
    ) {
        self.may_outlast_heartbeat |=
            self.tree.may_start_long_quota_count(opcode as i32, &body, self.settings.quick_quota_count);
        // A connection that is not the session's any more has been told to close.
        let Some(client) = self.clients.if_current(conn, session) else { return };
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
                    self.queue(conn, session, RequestKind::Open { timeout_ms, waiting: false }, follows_read);
                }
                RequestKind::Write { opcode, body, identities, is_local }
            }
        };
        let request = self.number(conn, session, kind, Some(xid), follows_read);
        if self.serving.state() == ServingState::ReadOnly {
            // Only a close gets here, and there is nothing for it to wait for.
            self.answer_sync(&request).into_iter().flatten().for_each(|item| self.stream.send_now(item));
        } else {
            self.clients.queue(request);
        }
    }

    /// For what a client has not asked for by a request.
    fn queue(&mut self, conn: ConnId, session: SessionId, kind: RequestKind, follows_read: bool) {
        let request = self.number(conn, session, kind, None, follows_read);
        self.clients.queue(request);
    }

    #[inline]
    fn number(
        &mut self,
        conn: ConnId,
        session: SessionId,
        kind: RequestKind,
        xid: Option<i32>,
        follows_read: bool,
    ) -> InFlightRequest {
        let number = self.clients.next_number();
        let cxid =
            if self.settings.ensemble.is_some() { own_cxid(self.id, number) } else { xid.unwrap_or(0) };
        InFlightRequest { number, cxid, conn, session, kind, follows_read, taken_at: self.time.now }
    }
}
