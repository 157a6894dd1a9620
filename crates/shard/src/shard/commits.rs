//! Following the commit stream: views, events, replies and changes of service, in order.

use std::mem;

use proto::read::put_event;
use proto::time::Moment;
use proto::{Acl, ErrorCode, EventKind, Perms, Zxid, text_of};
use state::messages::{Batch, Item, ProofNumber, ServingState};
use state::tree::{LookupHints, TreeView};

use crate::connection::{Conn, ConnPhase, Pause};
use crate::disconnect_reason::DisconnectReason;
use crate::held_batches::HeldBatch;
use crate::shard::{Shard, ShardState};
use crate::shared::LoggedEvent;
use crate::{limits, prefetch};

/// What an event's frame takes besides its path.
const EVENT_OVERHEAD: usize = 32;

struct FiredEvent<'a> {
    zxid: Zxid,
    kind: EventKind,
    path: &'a [u8],
    /// Set by the first watcher that is behind.
    logged: Option<LoggedEvent>,
}

impl Shard {
    pub fn apply<'a>(&mut self, batches: impl IntoIterator<Item = &'a Batch>, now: Moment) {
        self.state.now = now;
        // All shards share a view's count, so only the last view is taken, and any that something needs.
        let untaken = &mut None;
        for batch in batches {
            if self.state.held.is_empty() && (batch.slices.is_empty() || !self.state.heeds_events()) {
                self.apply_items(batch, untaken);
            } else {
                self.take_view(untaken);
                self.hold(batch);
            }
        }
        self.take_view(untaken);
    }

    #[cold]
    fn hold(&mut self, batch: &Batch) {
        let ShardState { held, rules, .. } = &mut self.state;
        held.push(batch);
        held.newest_view().into_iter().for_each(|view| rules.on_view(view));
        // No ping may be answered once the service has changed.
        if held.memory_len() > limits::HELD_BATCHES_LIMIT
            || batch.items.iter().any(|item| matches!(item, Item::ServingState(_)))
        {
            self.apply_all_held();
        }
    }

    pub(super) fn apply_all_held(&mut self) {
        while !self.state.held.is_empty() {
            self.apply_some_held();
        }
    }

    /// One slice, or else a turn's worth of items.
    #[inline]
    pub(super) fn apply_some_held(&mut self) {
        let mut cost = 0;
        while cost < limits::TURN {
            match self.state.held.pop() {
                Some(HeldBatch::Slice(events)) => return self.apply_held(&events),
                Some(HeldBatch::Items(batch)) => {
                    self.apply_held(&batch);
                    cost += batch.items.len();
                }
                None => return,
            }
        }
    }

    fn apply_held(&mut self, batch: &Batch) {
        let untaken = &mut None;
        self.apply_items(batch, untaken);
        self.take_view(untaken);
    }

    fn apply_items<'a>(&mut self, batch: &'a Batch, untaken: &mut Option<&'a TreeView>) {
        for item in &batch.items {
            if !matches!(item, Item::View(_) | Item::Event { .. } | Item::Reply { .. }) {
                self.take_view(untaken);
            }
            match item {
                Item::View(view) => {
                    self.end_segment(untaken);
                    *untaken = Some(view);
                    if self.state.rules.must_see(view) {
                        self.take_view(untaken);
                        self.follow_rules();
                    }
                }
                Item::Event { .. } if !self.state.heeds_events() => {}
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
                Item::Proven(proof) if proof.shard == self.state.index => self.on_proven(proof.number),
                Item::Proven(_) => {}
                Item::DeletedEphemerals { session, paths } => {
                    self.state.audit_deleted_ephemerals(*session, &batch.bytes[paths.clone()])
                }
            }
        }
        self.end_segment(untaken);
    }

    fn take_view(&mut self, untaken: &mut Option<&TreeView>) {
        if let Some(view) = untaken.take() {
            self.state.view = Some(view.clone().into());
        }
    }

    /// Answers the reads that this segment's replies have brought to the head of their queues.
    #[inline]
    fn end_segment(&mut self, untaken: &mut Option<&TreeView>) {
        if !self.state.run_queues.has_unblocked() || self.state.is_suspended() {
            return;
        }
        self.take_view(untaken);
        while let Some(id) = self.state.run_queues.next_unblocked() {
            self.with(id, ShardState::answer_unblocked);
        }
    }

    fn fire(&mut self, zxid: Zxid, kind: EventKind, path: &[u8], acl: Option<&[Acl]>) {
        let mut fired = mem::take(&mut self.state.fired);
        let text = &*text_of(path);
        self.state.rules.on_event(kind, text);
        self.state.watches.fire(kind, text, &mut fired);
        if !fired.is_empty() {
            self.state.counters.watches_fired[kind as usize - 1].record(fired.len() as u64);
        }
        let mut event = FiredEvent { zxid, kind, path, logged: None };
        for &id in &fired {
            self.with(id, |state, conn| {
                conn.is_offer_valid = false;
                if acl
                    .is_none_or(|acl| state.config.policy.allows_at(text, acl, Perms::READ, &conn.identities))
                {
                    state.notify(conn, &mut event);
                }
            });
        }
        self.state.stopwatch.spend(1 + fired.len(), self.state.now);
        self.state.fired = fired;
        drop(event);
        if self.state.memory.is_event_review_due() {
            self.review_events();
        }
    }

    fn on_proven(&mut self, number: ProofNumber) {
        for id in self.state.proofs.on_given(number) {
            self.with(id, |state, conn| {
                if conn.pause == Some(Pause::Proof) {
                    state.resume(conn);
                }
            });
        }
    }

    fn change_serving(&mut self, serving: ServingState) {
        let state = &mut self.state;
        let was_suspended = state.is_suspended();
        state.serving = serving;
        if serving == ServingState::Serving {
            state.proofs.ask_again();
        }
        if serving == ServingState::Down {
            state.shared.scans.forget_all();
        }
        for (_, conn) in &mut self.conns {
            // Its scans of the old tree must not be found by readers of the next.
            if serving == ServingState::Down && !conn.deferred.is_empty() {
                state.abort(conn, DisconnectReason::NotServing);
            }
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
        if serving == ServingState::Down { self.forget_rules() } else { self.follow_rules() }
    }
}

impl ShardState {
    #[inline]
    fn heeds_events(&self) -> bool {
        !self.watches.is_empty() || self.rules.counts_ephemerals
    }

    fn on_replica_reply(&mut self, conn: &mut Conn, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        if !conn.waits_for_client() {
            conn.progress_at = self.now;
        }
        self.on_reply(conn, zxid, err, body);
        self.update_accounting(conn);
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

    /// A read with a write behind it must use this view, so it is deferred if the connection has had enough.
    /// Others can wait for the connection's next turn.
    fn answer_unblocked(&mut self, conn: &mut Conn) {
        let mut cost = 0;
        let view = self.view.clone();
        let mut hints = LookupHints::default();
        while conn.has_local_head() {
            let is_full = cost >= limits::TURN
                || !conn.deferred.is_empty()
                || conn.output.replies_len() >= self.memory.output_pause();
            if is_full && !conn.queue.has_forwarded() {
                break;
            }
            prefetch::fill_hints(&mut hints, view.as_deref(), conn, &[]);
            let Some(more) = self.answer_head(conn, hints.take_next(), is_full) else { break };
            cost += more;
        }
        if conn.has_local_head() || !conn.deferred.is_empty() {
            self.resume(conn);
        }
        self.update_accounting(conn);
    }

    fn notify(&mut self, conn: &mut Conn, event: &mut FiredEvent<'_>) {
        let &mut FiredEvent { zxid, kind, path, ref mut logged } = event;
        if !conn.waits_for_client() {
            conn.progress_at = self.now;
        }
        let len_max = path.len() + EVENT_OVERHEAD;
        let may_copy = conn.deferred.is_empty()
            && conn.output.len() + len_max <= limits::EVENT_COPY_LIMIT
            && self.memory.has_output_room();
        let out = conn.output_end();
        let before = out.len();
        if may_copy {
            put_event(zxid, kind, path, out.borrow_from(&mut self.buffers));
        } else {
            out.splice_event(logged.get_or_insert_with(|| {
                self.event_log.append(len_max, |out| put_event(zxid, kind, path, out))
            }));
        }
        let len = out.len() - before;
        self.counters.watch_bytes += len as u64;
        self.sample_event(conn, path, len);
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
