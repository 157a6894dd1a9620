//! The start of a connection: a session's handshake, or a four-letter word.

use std::ops::ControlFlow::{
    Break, Continue, {self},
};

use crossbeam_channel::TryRecvError;
use proto::connect::{ConnectRequest, ConnectResponse};
use proto::time::Millis;
use proto::{OpCode, Put, Reader, SessionId};
use state::messages::{HOLD_LIMIT, Service, Submission};
use state::session::Password;

use super::connection::{Conn, Pause, Phase};
use super::limits;
use crate::runtime::client_io::admin_queries::Word;
use crate::shard::close_reason::Cause;
use crate::shard::requests::Stop;
use crate::shard::shard::Core;

/// Chunks of a word's answer that may wait to be sent.
const WORD_CHUNKS: usize = 4;

impl Core {
    pub fn greet(&mut self, conn: &mut Conn, input: &mut &[u8]) -> ControlFlow<Stop> {
        let Some((&prefix, rest)) = input.split_first_chunk() else { return Break(Stop::NeedsBytes) };
        if prefix.iter().all(u8::is_ascii_lowercase) {
            return self.take_word(conn, prefix, rest);
        }
        let (len, limit) = (i32::from_be_bytes(prefix), limits::LARGE_FRAME);
        if len as u32 as usize > limit {
            return Break(Stop::Close(Cause::FrameLength { len, limit }));
        }
        let Some((frame, rest)) = rest.split_at_checked(len as usize) else { return Break(Stop::NeedsBytes) };
        let request = match ConnectRequest::decode(frame) {
            Ok(request) => request,
            Err(error) => return Break(Stop::Close(error.into())),
        };
        let settings = &self.rules.settings;
        conn.timeout_ms =
            request.timeout_ms.max(settings.min_session_timeout_ms).min(settings.max_session_timeout_ms);
        if let Service::Holding { since } = self.service {
            self.hold(conn, since);
            return Break(Stop::Pause(Pause::Service));
        }
        *input = rest;
        match self.take_handshake(conn, &request) {
            Ok(()) => Continue(()),
            Err(cause) => Break(Stop::Close(cause)),
        }
    }

    /// A close without a reply sends the client to another server. Only `put_expired` ends its session.
    fn take_handshake(&mut self, conn: &mut Conn, request: &ConnectRequest<'_>) -> Result<(), Cause> {
        let resume = (request.session != SessionId::NONE).then_some(request.session);
        self.counters.handshakes += 1;
        self.counters.resumes += u64::from(resume.is_some());
        self.counters.packets_received += 1;
        conn.traffic.packets_received += 1;
        let ours = match &self.root {
            Some(root) if self.service != Service::Down && !self.is_congested => root.zxid(),
            _ => return Err(Cause::NotServing),
        };
        let throttle = &self.rules.settings.throttle;
        if throttle.connection_tokens > 0
            && !self.handshake_tokens.take(throttle, self.shards as u64, self.now)
        {
            self.counters.connections_rejected += 1;
            return Err(Cause::ConnectionThrottle);
        }
        if self.service == Service::ReadOnly && (request.read_only != Some(true) || resume.is_some()) {
            return Err(Cause::ReadOnly);
        }
        if request.last_zxid_seen > ours {
            return Err(Cause::Ahead { seen: request.last_zxid_seen, ours });
        }
        conn.phase = Phase::Connecting { reply_has_mode: request.read_only.is_some() };
        let resume = resume.map(|session| (session, Password::offered(request.password)));
        self.submissions.push(Submission::Connect { conn: conn.id, resume, timeout_ms: conn.timeout_ms });
        Ok(())
    }

    pub fn on_connected(&mut self, conn: &mut Conn, session: SessionId, password: Password) {
        let Phase::Connecting { reply_has_mode } = conn.phase else { return };
        let response = ConnectResponse {
            timeout_ms: conn.timeout_ms,
            session,
            password: &password.0,
            read_only: reply_has_mode.then_some(self.service == Service::ReadOnly),
        };
        self.put_response(conn, &response);
        (conn.phase, conn.session) = (Phase::Established, session);
        conn.traffic.last_reply = Some((OpCode::CreateSession, self.root().zxid(), self.now));
        if !self.is_holding() {
            self.set_deadline(conn, None);
        }
        self.activity.hear(conn, self.now);
        self.resume(conn);
    }

    pub fn on_expired(&mut self, conn: &mut Conn, cause: Cause) {
        if let Phase::Connecting { reply_has_mode } = conn.phase {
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
    pub fn hold(&mut self, conn: &mut Conn, since: Millis) {
        let third = Millis::of_timeout(conn.timeout_ms / 3);
        self.set_deadline(conn, Some(since + third.min(HOLD_LIMIT)));
    }

    fn take_word(&mut self, conn: &mut Conn, word: [u8; 4], rest: &[u8]) -> ControlFlow<Stop> {
        let argument = match (&word, Reader::new(rest).i64()) {
            (b"stmk", Ok(mask)) => Some(mask),
            (b"stmk", Err(_)) => return Break(Stop::NeedsBytes),
            _ => None,
        };
        self.counters.packets_received += 1;
        conn.traffic.packets_received += 1;
        let (chunks, answer) = crossbeam_channel::bounded(WORD_CHUNKS);
        conn.phase = Phase::Word(answer);
        self.words.push(Word { conn: conn.id, word, argument, listener: conn.listener, chunks });
        Break(Stop::NeedsBytes)
    }

    /// Returns whether more of a word's answer has been queued.
    pub fn take_word_chunk(&mut self, conn: &mut Conn) -> bool {
        let Phase::Word(answer) = &conn.phase else { return false };
        match answer.try_recv() {
            Ok(chunk) => {
                if !chunk.is_empty() {
                    conn.output.splice(chunk.into());
                }
                self.set_deadline(conn, Some(self.now + self.rules.settings.sessionless_timeout));
                return true;
            }
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => {
                self.count_packet(conn);
                self.close(conn, Cause::Finished);
            }
        }
        false
    }
}
