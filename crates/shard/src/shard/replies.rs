//! Answering the oldest request of a connection.

use proto::read::{PING_XID, Read, ReplyHeader};
use proto::write::{MultiHeader, Write};
use proto::{ErrorCode, OpCode, Put, Reader, Zxid};
use state::acl::Identities;
use state::tree::LookupHint;

use crate::connection::Conn;
use crate::disconnect_reason::DisconnectReason;
use crate::limits;
use crate::output::Mark;
use crate::reads::ReadHandler;
use crate::request_queue::{QueuedRequest, RequestHead, Work};
use crate::shard::ShardState;
use crate::stats::LastReply;

impl ShardState {
    /// Answers a request that waited in the queue and is the shard's to answer. Returns its cost.
    pub fn answer_head(&mut self, conn: &mut Conn, hint: LookupHint<'_>) -> usize {
        if !self.restore_some(conn) {
            self.enforce_limits(conn);
            return limits::TURN;
        }
        let QueuedRequest { head, work, .. } = self.dequeue(conn).expect("the queue has a head");

        match work {
            Work::Read { body, identities } => {
                return self.answer_read(conn, identities.as_deref(), head, &body, hint);
            }
            Work::Refused(ErrorCode::Unimplemented) => {
                self.put_reply(conn, head, Zxid::NONE, ErrorCode::Unimplemented, &[]);
                self.close(conn, DisconnectReason::UnknownOpcode);
            }
            Work::WatchRestore(restore) => {
                self.put_reply(conn, head, self.view().zxid(), restore.outcome, &[]);
                self.enforce_limits(conn);
                return limits::TURN / 4;
            }
            Work::Refused(err) => self.put_reply(conn, head, self.view().zxid(), err, &[]),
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
        head: RequestHead,
        body: &[u8],
        hint: LookupHint<'_>,
    ) -> usize {
        let RequestHead { xid, opcode, received_at } = head;
        let Ok(read) = Read::decode(opcode, body) else {
            self.refuse_malformed(conn, head, body);
            return 1;
        };
        let mut handler = ReadHandler {
            view: self.view.as_ref().expect("no session is admitted before the first view"),
            hint,
            policy: &self.config.policy,
            watches: &mut self.watches,
            conn: conn.id,
            session: conn.session,
            who: who.unwrap_or(&conn.identities),
            out: &mut conn.output,
            cost: 1,
        };
        let mark = handler.out.begin_reply(&mut self.buffers);
        let err = handler.answer(&read).err().unwrap_or(ErrorCode::Ok);
        let cost = handler.cost;
        let zxid = handler.view.zxid();
        let xid = if opcode == OpCode::Ping { PING_XID } else { xid };
        self.end_reply(conn, mark, RequestHead { xid, ..head }, zxid, err);
        self.counters.read_latency_ms.record((self.now - received_at).0);
        self.sampler.read_ms.record((self.now - received_at).0);
        if cost > 1 || conn.output.len() > limits::OUTPUT_LIMIT {
            self.enforce_limits(conn);
        }
        cost
    }

    /// Works on a setWatches at the head of the queue. Returns whether the head can now be answered.
    fn restore_some(&mut self, conn: &mut Conn) -> bool {
        let Some(restore) = conn.queue.restore_in_front() else {
            return true;
        };
        let view = self.view.as_ref().expect("no session is admitted before the first view");
        let events =
            restore.advance(view, &mut self.watches, conn.id, conn.output.borrow_from(&mut self.buffers));
        self.counters.packets_sent += events;
        conn.traffic.packets_sent += events;
        restore.is_done()
    }

    fn enforce_limits(&mut self, conn: &mut Conn) {
        if conn.output.len() > limits::OUTPUT_LIMIT {
            self.abort(conn, DisconnectReason::OutputLimit(limits::OUTPUT_LIMIT));
        } else if self.watches.bytes_of(conn.id) > limits::WATCH_BYTES_LIMIT {
            self.close(conn, DisconnectReason::WatchLimit(limits::WATCH_BYTES_LIMIT));
        }
    }

    #[cold]
    fn refuse_malformed(&mut self, conn: &mut Conn, head: RequestHead, body: &[u8]) {
        // ZooKeeper ends its refusal of a multiRead that holds only writes with a closing entry.
        let mut stray = Vec::new();
        if head.opcode == OpCode::MultiRead && Write::decode(OpCode::Multi, body).is_ok() {
            MultiHeader::END.encode(&mut stray);
        }
        self.put_reply(conn, head, self.view().zxid(), ErrorCode::MarshallingError, &stray);
    }

    /// Passes on the replica's answer to the oldest request.
    pub fn on_reply(&mut self, conn: &mut Conn, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        if conn.has_local_head() {
            // The view that this read had to see went by during a suspension. A close is always correct.
            return self.close(conn, DisconnectReason::ReadOvertaken);
        }
        let Some(QueuedRequest { head, work: Work::Forwarded { request }, .. }) = self.dequeue(conn) else {
            unreachable!("the replica answers only what is forwarded")
        };
        let RequestHead { opcode, received_at, .. } = head;
        let mark = conn.output.begin_reply(&mut self.buffers);
        let sync = request.as_deref().filter(|_| opcode == OpCode::Sync);
        match sync.map(|request| Reader::new(request).nullable_text()) {
            Some(_) if err != ErrorCode::Ok => {}
            Some(Ok(Some(path))) => conn.output.tail().put_java_text(&path),
            Some(_) => conn.output.tail().put_buffer(None),
            None => conn.output.tail().extend_from_slice(body),
        }
        self.end_reply(conn, mark, head, zxid, err);
        self.counters.write_latency_ms.record((self.now - received_at).0);
        self.sampler.write_ms.record((self.now - received_at).0);
        if let Some(request) = request {
            self.audit(conn, opcode, request, Some((err, body)));
        }
        if opcode == OpCode::CloseSession {
            self.close(conn, DisconnectReason::Finished);
        }
    }

    fn put_reply(&mut self, conn: &mut Conn, head: RequestHead, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        let mark = conn.output.begin_reply(&mut self.buffers);
        conn.output.tail().extend_from_slice(body);
        self.end_reply(conn, mark, head, zxid, err);
    }

    #[inline]
    fn end_reply(&mut self, conn: &mut Conn, body: Mark, head: RequestHead, zxid: Zxid, err: ErrorCode) {
        let RequestHead { xid, opcode, received_at } = head;
        let len = conn.output.end_reply(body, ReplyHeader { xid, zxid, err });
        self.counters.response_bytes.record(len as u64);
        conn.traffic.latency_ms.record((self.now - received_at).0);
        conn.traffic.last_reply = Some(LastReply { opcode, zxid, at: self.now });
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
