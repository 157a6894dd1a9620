//! Holding a connection to the operator's limits. A request that is over a rate stays at the front of the
//! input until its turn, and the pings behind it are answered meanwhile, so the client keeps its connection.

use std::mem;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use proto::read::PING_XID;
use proto::time::{Millis, Moment};
use proto::write::Write;
use proto::{ErrorCode, OpCode, Reader};

use super::{Shard, ShardState, find};
use crate::client_limits::{
    Account, EphemeralChanges, Received, RequestCost, ReservedEphemerals, first_path,
};
use crate::connection::{Conn, Pause, StopReason};
use crate::limits;

/// The xid and the opcode.
const HEADER_LEN: usize = 8;
/// Some clients give up on a ping's reply after less than a third of the session's timeout.
const UNREAD_PINGS_PER_TIMEOUT: i32 = 8;
/// How often a waiting request looks whether bookings ahead of it, or memory, have been given back.
const RECHECK: Millis = Millis(250);

/// What becomes of a request whose turn has come.
pub enum Admission {
    Taken,
    Refused(ErrorCode),
    /// A ping that was answered while it waited.
    Answered,
}

impl Shard {
    pub(super) fn wake_slowed(&mut self) {
        let state = &mut self.state;
        while let Some(id) = state.slowed.overdue(state.now) {
            let conn = find(&mut self.conns, id).expect("a deadline goes with its connection");
            state.wake_at(conn, None);
            if conn.pause == Some(Pause::Rate) {
                state.resume(conn);
            }
        }
    }
}

impl ShardState {
    /// For a connection that is `limited`. Unless this breaks, the caller takes the frame from the input.
    #[cold]
    pub fn admit_limited(
        &mut self,
        conn: &mut Conn,
        opcode: OpCode,
        frame: &[u8],
    ) -> ControlFlow<StopReason, Admission> {
        self.await_turn(conn, frame, frame.len())?;
        let admission = self.reserve_ephemerals(conn, opcode, &frame[HEADER_LEN..])?;
        let limited = conn.limited.as_mut().expect("the caller has checked");
        limited.ticket.spend();
        let is_answered = opcode == OpCode::Ping && limited.pings_answered_len > 0;
        limited.pings_answered_len = limited.pings_answered_len.saturating_sub(4 + frame.len());
        if limited.accounts.is_empty() && limited.pings_answered_len == 0 {
            self.drop_limits(conn);
        }
        Continue(if is_answered { Admission::Answered } else { admission })
    }

    /// A large frame waits before memory is reserved for the rest. `start` is what has arrived of it.
    #[cold]
    pub fn await_large_frame(
        &mut self,
        conn: &mut Conn,
        start: &[u8],
        frame_len: usize,
    ) -> ControlFlow<StopReason> {
        if start.len() < limits::LARGE_FRAME {
            return Break(StopReason::NeedsBytes);
        }
        self.await_turn(conn, start, frame_len)?;
        // The cost of a request with parts is known only once it is whole, so it may wait again, with its memory.
        if !self.memory.can_reserve_for_long()
            && let Some(path) = split_request(start).and_then(|(opcode, body)| first_path(opcode, body))
            && conn.limited.iter().flat_map(|limited| &limited.accounts).any(|account| {
                let subject = &account.limit.subject;
                account.has_rate() && (!subject.is_subtree() || subject.has_path(&path))
            })
        {
            return Break(StopReason::Pause(Pause::Rate));
        }
        Continue(())
    }

    fn await_turn(&mut self, conn: &mut Conn, start: &[u8], frame_len: usize) -> ControlFlow<StopReason> {
        let Some((opcode, body)) = split_request(start).filter(|&(opcode, _)| !is_free(opcode)) else {
            return Continue(());
        };
        let received = if start.len() < frame_len { Received::Start } else { Received::Whole };
        if conn.limited.as_ref().is_some_and(|limited| limited.ticket.booked_for < received) {
            let mut cost = RequestCost::new(opcode, body, frame_len, conn.session, self.view());
            if matches!(opcode, OpCode::SetWatches | OpCode::SetWatches2) && conn.is_restoring(self.now) {
                cost.count_as_one_request();
            }
            self.book(conn, &cost, received);
        }
        self.wait_for_ticket(conn)
    }

    /// A new session costs two txns, so it counts as a request. A session that resumes never waits.
    pub fn await_new_session(&mut self, conn: &mut Conn) -> ControlFlow<StopReason> {
        if conn.limited.as_ref().is_some_and(|limited| limited.ticket.booked_for == Received::Nothing) {
            self.book(conn, &RequestCost::default(), Received::Whole);
        }
        self.wait_for_ticket(conn)?;
        conn.limited.iter_mut().for_each(|limited| limited.ticket.spend());
        Continue(())
    }

    fn book(&mut self, conn: &mut Conn, cost: &RequestCost<'_>, received: Received) {
        let Some(limited) = &mut conn.limited else { return };
        limited.ticket.booked_for = received;
        if let Some(account) = limited.ticket.book(&limited.accounts, cost, self.now)
            && !mem::replace(&mut limited.ticket.has_waited, true)
        {
            self.counters.requests_slowed += 1;
            self.log.record_slowing(conn.peer, conn.session, &account.limit.subject, self.now);
        }
    }

    fn wait_for_ticket(&self, conn: &mut Conn) -> ControlFlow<StopReason> {
        let is_early = conn.limited.as_mut().is_some_and(|limited| !limited.ticket.is_due(self.now));
        if is_early { Break(StopReason::Pause(Pause::Rate)) } else { Continue(()) }
    }

    /// Call this whenever a connection stops with `Pause::Rate`, with the input that it has left.
    #[cold]
    pub fn keep_slowed_alive(&mut self, conn: &mut Conn, input: &[u8]) {
        let has_session = conn.has_session();
        let limited = conn.limited.as_mut().expect("only a limit slows a connection");
        let (due_at, recheck_at) = (limited.ticket.due_at, self.now + RECHECK);
        let mut wake_at = if self.now < due_at { due_at.min(recheck_at) } else { recheck_at };
        let mut pings = 0;
        if has_session {
            pings = count_pings(input, &mut limited.pings_answered_len);
            if input.len() >= limits::SLOWED_INPUT_LIMIT {
                let next = self.now + Millis::of_timeout((conn.timeout_ms / UNREAD_PINGS_PER_TIMEOUT).max(1));
                let unread_ping_at = limited.unread_ping_at.get_or_insert(next);
                if *unread_ping_at <= self.now {
                    *unread_ping_at = next;
                    pings = pings.max(1);
                }
                wake_at = wake_at.min(*unread_ping_at);
            }
        }
        (0..pings).for_each(|_| self.reply_at_once(conn, PING_XID, ErrorCode::Ok, &[]));
        self.wake_at(conn, Some(wake_at));
    }

    fn wake_at(&mut self, conn: &mut Conn, at: Option<Moment>) {
        let limited = conn.limited.as_mut().expect("only a limit slows a connection");
        self.slowed.set(conn.id, &mut limited.wake_at, at);
    }

    fn reserve_ephemerals(
        &mut self,
        conn: &mut Conn,
        opcode: OpCode,
        body: &[u8],
    ) -> ControlFlow<StopReason, Admission> {
        use OpCode::*;
        let limited = conn.limited.as_mut().expect("the caller has checked");
        limited.reserved = None;
        if !self.rules.counts_ephemerals
            || !matches!(opcode, Create | Create2 | CreateContainer | CreateTtl | Multi)
        {
            return Continue(Admission::Taken);
        }
        let changes = Write::decode(opcode, body).map(EphemeralChanges::of).unwrap_or_default();
        let mut reserved = ReservedEphemerals::default();
        for account in &limited.accounts {
            let Some(count) = &account.ephemerals else { continue };
            if reserved.reserve(count, conn.session, &changes) {
                continue;
            }
            // Its earlier writes may yet fail, or delete some.
            if conn.queue.has_forwarded() {
                return Break(StopReason::Pause(Pause::Replies));
            }
            if !count.is_kept_by(&changes) {
                self.counters.ephemerals_refused += 1;
                let limit = &account.limit;
                self.log.record_excess(conn.peer, conn.session, "ephemerals", &limit.subject, self.now);
                return Continue(Admission::Refused(ErrorCode::QuotaExceeded));
            }
        }
        limited.reserved = Some(reserved.into());
        Continue(Admission::Taken)
    }

    #[cold]
    pub fn count_refused_watch(&mut self, conn: &Conn, account: &Account) {
        self.counters.watches_refused += 1;
        self.log.record_excess(conn.peer, conn.session, "watches", &account.limit.subject, self.now);
    }
}

/// What a client needs to keep its session, to say who it is, and to leave.
fn is_free(opcode: OpCode) -> bool {
    matches!(opcode, OpCode::Ping | OpCode::Auth | OpCode::Sasl | OpCode::CloseSession)
}

fn split_request(frame: &[u8]) -> Option<(OpCode, &[u8])> {
    let input = &mut Reader::new(frame);
    let code = input.i32().and_then(|_xid| input.i32()).ok()?;
    Some((OpCode::from_code(code)?, input.rest()))
}

/// Counts the pings among the whole frames after `seen_len`, and moves that past those frames.
fn count_pings(input: &[u8], seen_len: &mut usize) -> usize {
    let frames = &mut Reader::new(&input[*seen_len..]);
    let mut pings = 0;
    while let Ok(Some(frame)) = frames.buffer() {
        match split_request(frame) {
            // A step of SASL may be tried twice, which would put `seen_len` out of step with the input.
            Some((OpCode::Sasl, _)) => break,
            Some((OpCode::Ping, _)) => pings += 1,
            _ => {}
        }
        *seen_len = input.len() - frames.rest().len();
    }
    pings
}
