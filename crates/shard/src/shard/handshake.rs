//! The start of a connection: a session's handshake.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use proto::connect::{ConnectRequest, ConnectResponse};
use proto::time::{Millis, Moment};
use proto::{OpCode, Put, SessionId};
use state::messages::{SUSPENSION_LIMIT, ServingState, Submission};
use state::session::Password;

use crate::connection::{Conn, ConnPhase, Pause, StopReason};
use crate::disconnect_reason::DisconnectReason;
use crate::limits;
use crate::shard::ShardState;
use crate::stats::LastReply;

impl ShardState {
    pub fn take_first_message(&mut self, conn: &mut Conn, input: &mut &[u8]) -> ControlFlow<StopReason> {
        let Some((&prefix, rest)) = input.split_first_chunk() else { return Break(StopReason::NeedsBytes) };
        if prefix.iter().all(u8::is_ascii_lowercase) {
            return self.take_word(conn, prefix, rest);
        }
        let len = i32::from_be_bytes(prefix);
        let limit = limits::LARGE_FRAME;
        if len as u32 as usize > limit {
            return Break(StopReason::Close(DisconnectReason::FrameLength { len, limit }));
        }
        let Some((frame, rest)) = rest.split_at_checked(len as usize) else {
            return Break(StopReason::NeedsBytes);
        };
        let request = match ConnectRequest::decode(frame) {
            Ok(request) => request,
            Err(error) => return Break(StopReason::Close(error.into())),
        };
        if self.rules.keeps_out(conn, self.now) {
            self.counters.connections_banned += 1;
            return Break(StopReason::Close(DisconnectReason::Banned));
        }
        conn.place = conn.place.take().or_else(|| self.config.client_places.take());
        if conn.place.is_none() && !conn.is_operator {
            self.counters.connections_rejected += 1;
            return Break(StopReason::Close(DisconnectReason::NoDescriptor));
        }
        let settings = &self.config.settings;
        conn.timeout_ms =
            request.timeout_ms.max(settings.min_session_timeout_ms).min(settings.max_session_timeout_ms);
        if let ServingState::Suspended { since } = self.serving {
            self.suspend(conn, since);
            return Break(StopReason::Pause(Pause::NotReady));
        }
        if request.session == SessionId::NONE {
            self.apply_limits(conn);
            self.await_new_session(conn)?;
        }
        *input = rest;
        self.sample_login(conn, OpCode::CreateSession, frame.len());
        match self.take_handshake(conn, &request) {
            Ok(()) => Continue(()),
            Err(cause) => Break(StopReason::Close(cause)),
        }
    }

    /// A close without a reply sends the client to another server. Only `put_expired` ends its session.
    fn take_handshake(
        &mut self,
        conn: &mut Conn,
        request: &ConnectRequest<'_>,
    ) -> Result<(), DisconnectReason> {
        let resume = (request.session != SessionId::NONE).then_some(request.session);
        self.counters.handshakes += 1;
        self.counters.resumes += u64::from(resume.is_some());
        self.counters.packets_received += 1;
        conn.traffic.packets_received += 1;
        let ours = match &self.view {
            Some(view) if self.serving != ServingState::Down && !self.outbox.is_congested() => view.zxid(),
            _ => return Err(DisconnectReason::NotServing),
        };
        let throttle = &self.config.settings.throttle;
        if throttle.connection_tokens > 0
            && !conn.is_operator
            && !self.handshake_tokens.take(throttle, self.shards as u64, self.now)
        {
            self.counters.connections_rejected += 1;
            return Err(DisconnectReason::ConnectionThrottle);
        }
        if self.serving == ServingState::ReadOnly && (request.read_only != Some(true) || resume.is_some()) {
            return Err(DisconnectReason::ReadOnly);
        }
        if request.last_zxid_seen > ours {
            return Err(DisconnectReason::Ahead { seen: request.last_zxid_seen, ours });
        }
        conn.phase =
            ConnPhase::Connecting { reply_has_mode: request.read_only.is_some(), resumed: request.session };
        let resume = resume.map(|session| (session, Password::offered(request.password)));
        self.outbox.submit(Submission::Connect { conn: conn.id, resume, timeout_ms: conn.timeout_ms });
        Ok(())
    }

    pub fn on_connected(&mut self, conn: &mut Conn, session: SessionId, password: Password) {
        let ConnPhase::Connecting { reply_has_mode, resumed } = conn.phase else { return };
        let response = ConnectResponse {
            timeout_ms: conn.timeout_ms,
            session,
            password: &password.0,
            read_only: reply_has_mode.then_some(self.serving == ServingState::ReadOnly),
        };
        self.put_response(conn, &response);
        conn.phase = ConnPhase::Established;
        conn.session = session;
        conn.is_resumed = resumed != SessionId::NONE;
        self.log_session(conn);
        self.apply_limits(conn);
        conn.traffic.last_reply =
            Some(LastReply { opcode: OpCode::CreateSession, zxid: self.view().zxid(), at: self.now });
        if !self.is_suspended() {
            self.set_deadline(conn, None);
        }
        self.record_activity(conn);
        self.resume(conn);
    }

    pub fn on_expired(&mut self, conn: &mut Conn, cause: DisconnectReason) {
        if let ConnPhase::Connecting { reply_has_mode, .. } = conn.phase {
            self.put_expired(conn, reply_has_mode);
            self.close(conn, cause);
        }
    }

    fn put_expired(&mut self, conn: &mut Conn, reply_has_mode: bool) {
        let read_only = reply_has_mode.then_some(false);
        let response =
            ConnectResponse { timeout_ms: 0, session: SessionId::NONE, password: &[0; 16], read_only };
        self.put_response(conn, &response);
    }

    fn put_response(&mut self, conn: &mut Conn, response: &ConnectResponse<'_>) {
        conn.output.borrow_from(&mut self.buffers).put_framed(|out| response.encode(out));
        self.count_packet(conn);
    }

    /// Starts the time that a connection may go unanswered while a leader is found.
    pub fn suspend(&mut self, conn: &mut Conn, since: Moment) {
        let third = Millis::of_timeout(conn.timeout_ms / 3);
        self.set_deadline(conn, Some(since + third.min(SUSPENSION_LIMIT)));
    }
}
