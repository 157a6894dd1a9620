//! Following the commit stream: views, events, replies and changes of service, in order.

use std::mem;

use proto::read::put_event;
use proto::time::Moment;
use proto::{Acl, ErrorCode, EventKind, Perms, Zxid};
use state::messages::{Batch, Item, ServingState};
use state::tree::LookupHints;

use crate::connection::{Conn, ConnPhase, Pause};
use crate::disconnect_reason::DisconnectReason;
use crate::request_queue::QueuedRequest;
use crate::shard::{Shard, ShardState};
use crate::{limits, prefetch};

impl Shard {
    pub fn apply(&mut self, batch: &Batch, now: Moment) {
        self.state.now = now;
        self.apply_items(batch);
        self.end_segment();
    }

    fn apply_items(&mut self, batch: &Batch) {
        for item in &batch.items {
            match item {
                Item::View(view) => {
                    self.end_segment();
                    self.state.view = Some(view.clone().into());
                }
                Item::Event { .. } | Item::Slice(_) if self.state.watches.is_empty() => {}
                Item::Slice(events) => self.apply_items(events),
                Item::Event { zxid, kind, path, acl } => {
                    self.fire(*zxid, *kind, &batch.bytes[path.clone()], acl.as_deref());
                }
                Item::Reply { conn, zxid, err, body } => {
                    self.with(*conn, |state, conn| {
                        state.on_replica_reply(conn, *zxid, *err, &batch.bytes[body.clone()])
                    });
                }
                Item::Connected { conn, session, password } => {
                    self.with(*conn, |state, conn| state.on_connected(conn, *session, *password));
                }
                Item::Expired { conn } => {
                    self.with(*conn, |state, conn| state.on_expired(conn, DisconnectReason::SessionExpired))
                }
                Item::WrongPassword { conn, session } => self.with(*conn, |state, conn| {
                    state.on_expired(conn, DisconnectReason::WrongPassword(*session))
                }),
                Item::Close { conn, reason } => {
                    self.with(*conn, |state, conn| state.close(conn, (*reason).into()))
                }
                Item::ServingState(serving) => self.change_serving(*serving),
                Item::DeletedEphemerals { session, paths } => {
                    self.state.audit_deleted_ephemerals(*session, &batch.bytes[paths.clone()])
                }
            }
        }
    }

    /// Answers the reads that this segment's replies have brought to the head of their queues.
    fn end_segment(&mut self) {
        if self.state.is_suspended() {
            return;
        }
        while let Some(id) = self.state.run_queues.next_unblocked() {
            self.with(id, ShardState::answer_unblocked);
            self.shed_if_urgent();
        }
    }

    fn fire(&mut self, zxid: Zxid, kind: EventKind, path: &[u8], acl: Option<&[Acl]>) {
        let mut fired = mem::take(&mut self.state.fired);
        self.state.watches.fire(kind, str::from_utf8(path).expect("the tree's paths are text"), &mut fired);
        if !fired.is_empty() {
            self.state.counters.watches_fired[kind as usize - 1].record(fired.len() as u64);
        }
        for &id in &fired {
            self.with(id, |state, conn| {
                if acl.is_none_or(|acl| state.config.policy.allows(acl, Perms::READ, &conn.identities)) {
                    state.notify(conn, zxid, kind, path);
                }
            });
            self.shed_if_urgent();
        }
        self.state.fired = fired;
    }

    fn change_serving(&mut self, serving: ServingState) {
        let state = &mut self.state;
        let was_suspended = state.is_suspended();
        state.serving = serving;
        for (_, conn) in &mut self.conns {
            let is_suspended_handshake = matches!(conn.phase, ConnPhase::New) && conn.pause.is_some();
            if !conn.is_known_to_replica() && !is_suspended_handshake {
                continue;
            }
            match serving {
                ServingState::Down => state.close(conn, DisconnectReason::NotServing),
                ServingState::Suspended { since } => {
                    state.suspend(conn, since);
                    state.record_activity(conn);
                }
                ServingState::Serving | ServingState::ReadOnly if was_suspended => state.end_suspension(conn),
                ServingState::Serving | ServingState::ReadOnly => {}
            }
        }
    }
}

impl ShardState {
    fn on_replica_reply(&mut self, conn: &mut Conn, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        if conn.output.len() == 0 {
            conn.progress_at = self.now;
        }
        self.on_reply(conn, zxid, err, body);
        if conn.has_local_head() {
            self.run_queues.add_unblocked(conn.id);
        }
        if conn.pause == Some(Pause::Replies) {
            self.resume(conn);
        }
        if self.config.settings.throttle.max_requests > 0 {
            self.review_at = self.now;
        }
    }

    /// A read with a write behind it must be answered from this view, whatever the limits. Others
    /// can wait for the connection's next turn.
    fn answer_unblocked(&mut self, conn: &mut Conn) {
        let may_wait = !conn.queue.iter().any(QueuedRequest::is_forwarded);
        let mut cost = 0;
        let view = self.view.clone();
        let mut hints = LookupHints::default();
        while conn.has_local_head() {
            if may_wait && (cost >= limits::TURN || conn.output.len() >= limits::OUTPUT_PAUSE) {
                self.resume(conn);
                break;
            }
            prefetch::fill_hints(&mut hints, view.as_deref(), conn, &[]);
            cost += self.answer_head(conn, hints.take_next());
        }
        self.update_accounting(conn);
    }

    fn notify(&mut self, conn: &mut Conn, zxid: Zxid, kind: EventKind, path: &[u8]) {
        let before = conn.output.len();
        if before > limits::OUTPUT_LIMIT {
            return self.abort(conn, DisconnectReason::OutputLimit(limits::OUTPUT_LIMIT));
        } else if before == 0 {
            conn.progress_at = self.now;
        }
        put_event(zxid, kind, path, conn.output.borrow_from(&mut self.buffers));
        self.counters.watch_bytes += (conn.output.len() - before) as u64;
        self.count_packet(conn);
        self.update_accounting(conn);
    }

    fn end_suspension(&mut self, conn: &mut Conn) {
        let sessionless = (!conn.has_session()).then(|| self.now + self.config.settings.sessionless_timeout);
        self.set_deadline(conn, sessionless);
        self.record_activity(conn);
        if conn.pause == Some(Pause::NotReady) {
            self.resume(conn);
        }
    }
}
