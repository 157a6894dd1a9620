//! Taking samples of requests, replies and events. Only the inlined checks run for the others.

use std::sync::Arc;

use proto::{OpCode, text_of};

use super::ShardState;
use crate::connection::Conn;
use crate::samples::{Message, OpenSample, Sample, Subject, paths_of, shown_path};

/// The length before a frame.
const PREFIX_LEN: usize = 4;
/// The xid and the opcode.
const HEADER_LEN: usize = 8;

impl ShardState {
    /// For a request that is answered in its turn.
    #[inline]
    pub fn sample_request(&mut self, conn: &mut Conn, xid: i32, opcode: OpCode, body: &[u8]) {
        if self.sampler.requests.wants_sample() {
            self.take_request_sample(conn, xid, opcode, body);
        }
    }

    #[cold]
    fn take_request_sample(&mut self, conn: &mut Conn, xid: i32, opcode: OpCode, body: &[u8]) {
        // So the replies to a long run of simple reads are timed too.
        self.stopwatch.read(self.now);
        let weight = self.sampler.requests.weigh_sample(self.now);
        let view = self.view.as_ref().expect("no session is admitted before the first view");
        self.sampler.count_usage(opcode, body, view, weight);
        let Some(weight) = self.sampler.requests.thin(weight) else { return };
        let paths = paths_of(opcode, body);
        let subject =
            self.keep_sample(conn, weight, paths, Message::Request(opcode), HEADER_LEN + body.len());
        let received_us = conn.arrived.micros;
        conn.samples.unanswered.push_back(OpenSample { xid, opcode, received_us, weight, subject });
    }

    /// For a handshake or a credential, of which only the length is kept.
    pub fn sample_login(&mut self, conn: &mut Conn, opcode: OpCode, frame_len: usize) {
        if let Some(weight) = self.sampler.logins.keeps(self.now) {
            self.keep_sample(conn, weight, Vec::new(), Message::Request(opcode), frame_len);
        }
    }

    #[inline]
    pub fn sample_event(&mut self, conn: &mut Conn, path: &[u8], sent_len: usize) {
        if let Some(weight) = self.sampler.events.keeps(self.now) {
            let paths = vec![shown_path(&text_of(path))];
            self.keep_sample(conn, weight, paths, Message::Event, sent_len - PREFIX_LEN);
        }
    }

    #[inline]
    pub fn sample_reply(&mut self, conn: &mut Conn, xid: i32, opcode: OpCode, frame_len: usize) {
        if !conn.samples.unanswered.is_empty()
            && let Some(open) = conn.samples.take_answered(xid, opcode)
        {
            self.samples.add_answered(open, PREFIX_LEN + frame_len);
        }
    }

    /// The driver has flushed every connection that had something to send.
    #[inline]
    pub fn time_sampled_replies(&mut self) {
        if self.samples.has_answered() {
            self.samples.on_flushed(self.now, self.stopwatch.read(self.now).micros);
        }
    }

    #[cold]
    fn keep_sample(
        &mut self,
        conn: &mut Conn,
        weight: u64,
        paths: Vec<String>,
        message: Message,
        frame_len: usize,
    ) -> Arc<Subject> {
        let identities = conn.samples.names(&conn.identities, &self.config.policy);
        let subject =
            Arc::new(Subject { conn: conn.id, peer: conn.peer, session: conn.session, identities, paths });
        let bytes = PREFIX_LEN + frame_len;
        self.samples.add(Sample { at: self.now, weight, subject: subject.clone(), message, bytes });
        subject
    }

    pub fn age_samples(&mut self) {
        self.samples.forget_old(self.now);
        self.sampler.rest(self.now);
    }
}
