//! Answering the oldest request of a connection.

use proto::read::{PING_XID, Read, ReplyHeader};
use proto::time::Millis;
use proto::write::{MultiHeader, Write};
use proto::{ErrorCode, OpCode, Put, Reader, Zxid};
use state::acl::Identities;
use state::tree::Guess;

use super::connection::{Conn, Pending, Work};
use super::limits;
use super::output::Mark;
use super::reads::Reading;
use crate::shard::close_reason::Cause;
use crate::shard::shard::Core;

/// A request's xid and opcode, and when it arrived.
pub type Asked = (i32, OpCode, Millis);

impl Core {
    /// Answers a request that waited in the queue and is the shard's to answer. Returns its cost.
    pub fn answer_head(&mut self, conn: &mut Conn, guess: Guess<'_>) -> usize {
        if !self.restore_some(conn) {
            self.enforce_limits(conn);
            return limits::TURN;
        }
        let Pending { xid, opcode, received_at, work, .. } =
            self.dequeue(conn).expect("the queue has a head");
        let asked = (xid, opcode, received_at);
        match work {
            Work::Read { body, identities } => {
                return self.answer_read(conn, identities.as_deref(), asked, &body, guess);
            }
            Work::Refused(ErrorCode::Unimplemented) => {
                self.put_reply(conn, asked, Zxid::NONE, ErrorCode::Unimplemented, &[]);
                self.close(conn, Cause::UnknownOpcode);
            }
            Work::Restore(restore) => {
                self.put_reply(conn, asked, self.root().zxid(), restore.outcome, &[]);
                self.enforce_limits(conn);
                return limits::TURN / 4;
            }
            Work::Refused(err) => self.put_reply(conn, asked, self.root().zxid(), err, &[]),
            Work::Forwarded { .. } => unreachable!("the replica answers what is forwarded"),
        }
        1
    }

    /// Reads as `who`, or else as the connection now is. Returns the cost.
    #[inline]
    pub fn answer_read(
        &mut self,
        conn: &mut Conn,
        who: Option<&Identities>,
        asked: Asked,
        body: &[u8],
        guess: Guess<'_>,
    ) -> usize {
        let (xid, opcode, received_at) = asked;
        let Ok(read) = Read::decode(opcode, body) else {
            self.refuse_malformed(conn, asked, body);
            return 1;
        };
        let mut reading = Reading {
            root: self.root.as_ref().expect("no session is admitted before the first root"),
            guess,
            policy: &self.rules.policy,
            watches: &mut self.watches,
            conn: conn.id,
            session: conn.session,
            who: who.unwrap_or(&conn.identities),
            out: &mut conn.output,
            cost: 1,
        };
        let mark = reading.out.begin_reply(&mut self.buffers);
        let err = reading.answer(&read).err().unwrap_or(ErrorCode::Ok);
        let (cost, zxid) = (reading.cost, reading.root.zxid());
        let xid = if opcode == OpCode::Ping { PING_XID } else { xid };
        self.end_reply(conn, mark, (xid, opcode, received_at), zxid, err);
        self.counters.read_latency_ms.record((self.now - received_at).0);
        self.meter.read_ms.record((self.now - received_at).0);
        if cost > 1 || conn.output.len() > limits::OUTPUT_LIMIT {
            self.enforce_limits(conn);
        }
        cost
    }

    /// Works on a setWatches at the head of the queue. Returns whether the head can now be answered.
    fn restore_some(&mut self, conn: &mut Conn) -> bool {
        let Some(Pending { work: Work::Restore(restore), .. }) = conn.queue.front_mut() else { return true };
        let root = self.root.as_ref().expect("no session is admitted before the first root");
        let events =
            restore.advance(root, &mut self.watches, conn.id, conn.output.borrow_from(&mut self.buffers));
        self.counters.packets_sent += events;
        conn.traffic.packets_sent += events;
        restore.is_done()
    }

    fn enforce_limits(&mut self, conn: &mut Conn) {
        if conn.output.len() > limits::OUTPUT_LIMIT {
            self.abort(conn, Cause::OutputLimit(limits::OUTPUT_LIMIT));
        } else if self.watches.bytes_of(conn.id) > limits::WATCH_BYTES_LIMIT {
            self.close(conn, Cause::WatchLimit(limits::WATCH_BYTES_LIMIT));
        }
    }

    #[cold]
    fn refuse_malformed(&mut self, conn: &mut Conn, asked: Asked, body: &[u8]) {
        // ZooKeeper ends its refusal of a multiRead that holds only writes with a closing entry.
        let mut stray = Vec::new();
        if asked.1 == OpCode::MultiRead && Write::decode(OpCode::Multi, body).is_ok() {
            MultiHeader::END.encode(&mut stray);
        }
        self.put_reply(conn, asked, self.root().zxid(), ErrorCode::MarshallingError, &stray);
    }

    /// Passes on the replica's answer to the oldest request.
    pub fn on_reply(&mut self, conn: &mut Conn, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        if conn.has_local_head() {
            // The root that this read had to see has gone by during a hold. A close is always correct.
            return self.close(conn, Cause::ReadOvertaken);
        }
        let Some(Pending { xid, opcode, received_at, work: Work::Forwarded { request }, .. }) =
            self.dequeue(conn)
        else {
            unreachable!("the replica answers only what is forwarded")
        };
        let mark = conn.output.begin_reply(&mut self.buffers);
        let sync = request.as_deref().filter(|_| opcode == OpCode::Sync);
        match sync.map(|request| Reader::new(request).nullable_text()) {
            Some(_) if err != ErrorCode::Ok => {}
            Some(Ok(Some(path))) => conn.output.tail().put_java_text(&path),
            Some(_) => conn.output.tail().put_buffer(None),
            None => conn.output.tail().extend_from_slice(body),
        }
        self.end_reply(conn, mark, (xid, opcode, received_at), zxid, err);
        self.counters.write_latency_ms.record((self.now - received_at).0);
        self.meter.write_ms.record((self.now - received_at).0);
        if let Some(request) = request {
            self.audit(conn, opcode, request, Some((err, body)));
        }
        if opcode == OpCode::CloseSession {
            self.close(conn, Cause::Finished);
        }
    }

    fn put_reply(&mut self, conn: &mut Conn, asked: Asked, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        let mark = conn.output.begin_reply(&mut self.buffers);
        conn.output.tail().extend_from_slice(body);
        self.end_reply(conn, mark, asked, zxid, err);
    }

    #[inline]
    fn end_reply(&mut self, conn: &mut Conn, body: Mark, asked: Asked, zxid: Zxid, err: ErrorCode) {
        let (xid, opcode, received_at) = asked;
        let len = conn.output.end_reply(body, ReplyHeader { xid, zxid, err });
        self.counters.response_bytes.record(len as u64);
        conn.traffic.latency_ms.record((self.now - received_at).0);
        conn.traffic.last_reply = Some((opcode, zxid, self.now));
        if xid >= 0 {
            conn.traffic.last_xid = Some(xid);
        }
        self.count_packet(conn);
    }

    #[inline]
    pub fn count_packet(&mut self, conn: &mut Conn) {
        self.counters.packets_sent += 1;
        conn.traffic.packets_sent += 1;
        self.mark_dirty(conn);
    }
}
