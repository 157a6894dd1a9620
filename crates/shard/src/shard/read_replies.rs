//! Answering a read: at once, once there is room, or later from the view that it had.

use std::sync::Arc;

use proto::read::{PING_XID, Read, ReplyHeader};
use proto::{ErrorCode, OpCode, Zxid};
use state::acl::Identities;
use state::tree::LookupHint;

use super::ShardState;
use crate::client_limits::Account;
use crate::connection::Conn;
use crate::deferred::DeferredRead;
use crate::disconnect_reason::DisconnectReason;
use crate::long_multi_read::LongMultiRead;
use crate::output::Output;
use crate::reads::{ReadHandler, Unanswered};
use crate::request_queue::RequestHead;
use crate::{limits, reads};

impl ShardState {
    /// Connections that have waited for room get it first.
    #[inline]
    fn has_room_for(&self, conn: &Conn) -> bool {
        self.memory.has_output_room() && !self.run_queues.is_room_wanted()
            || self.room_offered_to == Some(conn.id)
    }

    /// Reads as `who`, or else as the connection now is. Returns the cost, or `None` if the read has to
    /// wait for room, and can be answered from a later view.
    #[inline]
    pub fn answer_read(
        &mut self,
        conn: &mut Conn,
        who: Option<&Arc<Identities>>,
        head: RequestHead,
        body: &[u8],
        hint: LookupHint<'_>,
        is_full: bool,
    ) -> Option<usize> {
        let Ok(read) = LongMultiRead::decode_start(head.opcode, body) else {
            self.refuse_malformed(conn, head, body);
            return Some(1);
        };
        let has_room = self.has_room_for(conn);
        let who = who.unwrap_or(&conn.identities);
        let view = self.view.as_ref().expect("no session is admitted before the first view");
        let out = conn.deferred.end_of(&mut conn.output);
        let mark = out.begin_reply(&mut self.buffers);
        let mut handler = ReadHandler {
            view,
            hint,
            policy: &self.config.policy,
            watches: &mut self.watches,
            shared: &mut self.shared,
            conn: conn.id,
            session: conn.session,
            who,
            out,
            has_room,
            is_deferred: false,
            is_limited: conn.limited.is_some(),
            scans: Vec::new(),
            cost: 1,
            copied_len: 0,
        };
        let outcome = if LongMultiRead::is_needed_for(&read) {
            Err(if has_room { Unanswered::InSlices } else { Unanswered::NoRoom })
        } else if is_full && reads::can_be_deferred(&read) {
            Err(Unanswered::NoRoom)
        } else {
            handler.answer(&read)
        };
        let err = match outcome {
            Ok(()) => ErrorCode::Ok,
            Err(Unanswered::Error(err)) => err,
            Err(unanswered) => {
                handler.out.cancel_reply(mark);
                match unanswered {
                    Unanswered::NoRoom if !conn.queue.has_forwarded() => return None,
                    Unanswered::TooLong => {
                        self.close(conn, DisconnectReason::ReplyLimit(limits::REPLY_LIMIT))
                    }
                    Unanswered::WatchRefused(account) => self.refuse_watch(conn, head, &account),
                    _ => {
                        if let Err(account) = handler.set_watch(&read) {
                            self.refuse_watch(conn, head, &account);
                            return Some(1);
                        }
                        let deferred = DeferredRead {
                            view: view.clone(),
                            head,
                            body: self.arena.keep_apart(body),
                            who: who.clone(),
                            scans: handler.scans,
                            scans_done: 0,
                            multi: LongMultiRead::is_needed_for(&read).then(Box::default),
                        };
                        conn.deferred.push(deferred);
                        self.enforce_watch_limit(conn);
                    }
                }
                return Some(1);
            }
        };
        let cost = handler.cost;
        let zxid = view.zxid();
        let xid = if head.opcode == OpCode::Ping { PING_XID } else { head.xid };
        let len = handler.out.end_reply(mark, ReplyHeader { xid, zxid, err });
        if cost > 1 {
            self.stopwatch.spend(cost, self.now);
        }
        self.count_read(conn, RequestHead { xid, ..head }, zxid, len);
        if cost > 1 {
            self.enforce_watch_limit(conn);
        }
        Some(cost)
    }

    #[cold]
    fn refuse_watch(&mut self, conn: &mut Conn, head: RequestHead, account: &Account) {
        self.count_refused_watch(conn, account);
        self.put_reply(conn, head, self.view().zxid(), ErrorCode::QuotaExceeded, &[]);
    }

    /// Works on the oldest deferred read. Returns the cost, or `None` if it has to wait for room.
    #[cold]
    pub fn advance_deferred(&mut self, conn: &mut Conn) -> Option<usize> {
        // The room that its scans and slices take must not keep it waiting.
        let has_room = self.has_room_for(conn) || conn.deferred.has_begun_reply();
        let DeferredRead { view, head, body, who, scans, scans_done, multi } =
            conn.deferred.oldest().expect("a read is deferred");
        if let Some(scan) = scans.get(*scans_done) {
            let cost = self.shared.scans.advance(scan);
            *scans_done += usize::from(scan.is_done());
            self.stopwatch.spend(cost, self.now);
            return Some(1 + cost);
        }
        let mut reply = Output::default();
        let mut handler = ReadHandler {
            view,
            hint: LookupHint::default(),
            policy: &self.config.policy,
            watches: &mut self.watches,
            shared: &mut self.shared,
            conn: conn.id,
            session: conn.session,
            who,
            out: &mut reply,
            has_room,
            is_deferred: true,
            is_limited: false,
            scans: Vec::new(),
            cost: 1,
            copied_len: 0,
        };
        let outcome = match multi {
            Some(multi) => multi.advance(body, &self.long_multi_reads, &mut handler),
            None => {
                let read = Read::decode(head.opcode, body).expect("it decoded when it was deferred");
                handler.answer(&read).map(|()| true)
            }
        };
        let cost = if multi.is_some() { limits::TURN } else { handler.cost };
        let err = match outcome {
            Ok(true) => ErrorCode::Ok,
            Ok(false) => {
                scans.clear();
                *scans_done = 0;
                self.stopwatch.read(self.now);
                return Some(cost);
            }
            Err(Unanswered::Error(err)) => err,
            Err(unanswered) => {
                scans.append(&mut handler.scans);
                if matches!(unanswered, Unanswered::TooLong) {
                    self.abort(conn, DisconnectReason::ReplyLimit(limits::REPLY_LIMIT));
                }
                return (!matches!(unanswered, Unanswered::NoRoom)).then_some(cost);
            }
        };
        let head = *head;
        let zxid = view.zxid();
        let mark = conn.output.begin_reply(&mut self.buffers);
        conn.output.append(reply);
        let len = conn.output.end_reply(mark, ReplyHeader { xid: head.xid, zxid, err });
        conn.deferred.finish_oldest(&mut conn.output);
        self.stopwatch.read(self.now);
        self.count_read(conn, head, zxid, len);
        Some(cost)
    }

    #[inline]
    fn count_read(&mut self, conn: &mut Conn, head: RequestHead, zxid: Zxid, len: usize) {
        let latency = self.count_reply(conn, head, zxid, len);
        self.counters.read_latency_ms.record(latency.0);
        self.sampler.read_ms.record(latency.0);
    }
}
