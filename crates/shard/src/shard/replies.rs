//! Answering the oldest request of a connection.

use proto::read::ReplyHeader;
use proto::time::Millis;
use proto::write::{MultiHeader, Write};
use proto::{ErrorCode, OpCode, Put, Reader, Zxid};
use state::tree::LookupHint;

use crate::connection::Conn;
use crate::disconnect_reason::DisconnectReason;
use crate::limits;
use crate::output::Mark;
use crate::request_queue::{QueuedRequest, RequestHead, Work};
use crate::shard::ShardState;
use crate::stats::LastReply;

impl ShardState {
    /// Answers a request that waited in the queue and is the shard's to answer. Returns its cost, or
    /// `None` if it has to wait for room. A connection that `is_full` gets no long reply now.
    pub fn answer_head(&mut self, conn: &mut Conn, hint: LookupHint<'_>, is_full: bool) -> Option<usize> {
        if !self.restore_some(conn) {
            self.enforce_watch_limit(conn);
            return Some(limits::TURN);
        }
        let queued = self.dequeue(conn).expect("the queue has a head");
        let head = queued.head;
        match queued.work {
            Work::Read { ref body, ref identities } => {
                let cost = self.answer_read(conn, identities.as_ref(), head, body, hint, is_full);
                if cost.is_none() {
                    self.in_flight
                        .put_back(&mut conn.queue, QueuedRequest { has_reservation: false, ..queued });
                }
                return cost;
            }
            Work::Refused(ErrorCode::Unimplemented) => {
                self.put_reply(conn, head, Zxid::NONE, ErrorCode::Unimplemented, &[]);
                self.close(conn, DisconnectReason::UnknownOpcode);
            }
            Work::WatchRestore(restore) => {
                restore.refused_by.iter().for_each(|account| self.count_refused_watch(conn, account));
                self.put_reply(conn, head, self.view().zxid(), restore.outcome, &[]);
                self.enforce_watch_limit(conn);
                return Some(limits::TURN);
            }
            Work::Refused(err) => self.put_reply(conn, head, self.view().zxid(), err, &[]),
            Work::Forwarded { .. } => unreachable!("the replica answers what is forwarded"),
        }
        Some(1)
    }

    /// Works on a setWatches at the head of the queue. Returns whether the head can now be answered.
    fn restore_some(&mut self, conn: &mut Conn) -> bool {
        let Some(restore) = conn.queue.restore_in_front() else {
            return true;
        };
        let view = self.view.as_ref().expect("no session is admitted before the first view");
        let events = restore.advance(
            view,
            &mut self.watches,
            conn.id,
            conn.deferred.end_of(&mut conn.output).borrow_from(&mut self.buffers),
        );
        self.stopwatch.read(self.now);
        self.counters.packets_sent += events;
        conn.traffic.packets_sent += events;
        restore.is_done()
    }

    pub fn enforce_watch_limit(&mut self, conn: &mut Conn) {
        if self.watches.bytes_of(conn.id) > limits::WATCH_BYTES_LIMIT {
            self.close(conn, DisconnectReason::WatchLimit(limits::WATCH_BYTES_LIMIT));
        }
    }

    #[cold]
    pub fn refuse_malformed(&mut self, conn: &mut Conn, head: RequestHead, body: &[u8]) {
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
        let Some(QueuedRequest { head, work: Work::Forwarded { request, .. }, .. }) = self.dequeue(conn)
        else {
            unreachable!("the replica answers only what is forwarded")
        };
        let opcode = head.opcode;
        let mark = conn.output_end().begin_reply(&mut self.buffers);
        let sync = request.as_deref().filter(|_| opcode == OpCode::Sync);
        match sync.map(|request| Reader::new(request).nullable_text()) {
            Some(_) if err != ErrorCode::Ok => {}
            Some(Ok(Some(path))) => conn.output_end().tail().put_java_text(&path),
            Some(_) => conn.output_end().tail().put_buffer(None),
            None => conn.output_end().tail().extend_from_slice(body),
        }
        let latency = self.end_reply(conn, mark, head, zxid, err);
        self.counters.write_latency_ms.record(latency.0);
        self.sampler.write_ms.record(latency.0);
        if let Some(request) = request {
            self.audit(conn, opcode, request, Some((err, body)));
        }
        if opcode == OpCode::CloseSession {
            self.close(conn, DisconnectReason::Finished);
        }
    }

    pub fn put_reply(&mut self, conn: &mut Conn, head: RequestHead, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        let mark = conn.output_end().begin_reply(&mut self.buffers);
        conn.output_end().tail().extend_from_slice(body);
        self.end_reply(conn, mark, head, zxid, err);
    }

    #[inline]
    fn end_reply(
        &mut self,
        conn: &mut Conn,
        body: Mark,
        head: RequestHead,
        zxid: Zxid,
        err: ErrorCode,
    ) -> Millis {
        let len = conn.output_end().end_reply(body, ReplyHeader { xid: head.xid, zxid, err });
        self.count_reply(conn, head, zxid, len)
    }

    /// Returns the request's latency.
    #[inline]
    pub fn count_reply(
        &mut self,
        conn: &mut Conn,
        RequestHead { xid, opcode, received_at }: RequestHead,
        zxid: Zxid,
        len: usize,
    ) -> Millis {
        let latency = self.stopwatch.latest(self.now) - received_at;
        self.counters.response_bytes.record(len as u64);
        conn.traffic.latency_ms.record(latency.0);
        self.sample_reply(conn, xid, opcode, len);
        conn.traffic.last_reply = Some(LastReply { opcode, zxid, at: self.now });
        if xid >= 0 {
            conn.traffic.last_xid = Some(xid);
        }
        self.count_packet(conn);
        latency
    }

    #[inline]
    pub fn count_packet(&mut self, conn: &mut Conn) {
        self.counters.packets_sent += 1;
        conn.traffic.packets_sent += 1;
        if !conn.is_socket_full {
            self.mark_dirty(conn);
        }
    }
}
