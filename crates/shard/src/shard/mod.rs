//! A shard without its sockets: bytes, batches and the time go in, and bytes and submissions come out.
//!
//! In each round the driver calls, in this order:
//!
//! 1. [`Shard::apply`], for every batch that has been published;
//! 2. [`Shard::receive`], for each socket with bytes, after another look for batches;
//! 3. [`Shard::watch_sequencer`] if [`Shard::is_report_due`], then [`Shard::tick`] and [`Shard::work`];
//! 4. [`Shard::submit`] and [`Shard::take_tasks`];
//! 5. [`Shard::flush`], for each [`Shard::next_dirty`].
//!
//! The next round is due at the next batch or bytes, at [`Shard::next_deadline`], at the next multiple of
//! the activity interval, or at once if [`Shard::has_work`].

mod audit;
mod backlogs;
mod commits;
mod handshake;
mod idle_callers;
pub mod queries;
mod read_replies;
mod refusals;
mod replies;
mod requests;
mod rules;
mod sampling;
mod sasl;
mod session_log;
mod slowing;

#[cfg(test)]
mod tests;
mod timers;
pub mod transfer;
mod words;

use std::fmt::Display;
use std::mem;
use std::net::SocketAddr;
use std::rc::Rc;

use proto::time::Moment;
use slab::Slab;
use state::messages::{ConnId, ProofId, ServingState, Submission};
use state::tree::{LookupHint, TreeView};

use crate::activity::Activity;
use crate::arena::Arena;
use crate::connection::{Conn, ConnPhase, Pause};
use crate::deadlines::Deadlines;
use crate::deferred::DeferredReads;
use crate::disconnect_log::DisconnectLog;
use crate::disconnect_reason::DisconnectReason;
use crate::held_batches::HeldBatches;
use crate::limits;
use crate::limits::{Load, TokenBucket};
use crate::long_multi_read::LongMultiReads;
use crate::memory_budget::MemoryBudget;
use crate::outbox::{DriverTask, Outbox};
use crate::output::{Buffers, Output};
use crate::proofs::Proofs;
use crate::reads::SharedReplies;
use crate::request_queue::{InFlight, QueuedRequest};
use crate::rules_in_force::RulesInForce;
use crate::run_queues::RunQueues;
use crate::sampler::Sampler;
use crate::samples::Samples;
use crate::scans::Scans;
use crate::settings::{Settings, ShardConfig};
use crate::shared::{EventLog, SharedData};
use crate::stats::Counters;
use crate::stopwatch::{PreciseMoment, Stopwatch};
use crate::watches::Watches;

/// Watches of closed connections that are removed in one go.
const SWEEP_STEPS: usize = limits::TURN / limits::WATCH_COST;

pub struct Shard {
    conns: Slab<Conn>,
    state: ShardState,
}

/// All of a shard but its connections, so that it can be borrowed beside one. Each part guards its own
/// invariants; each file here is one job that joins some of them.
struct ShardState {
    index: u16,
    shards: usize,
    config: ShardConfig,
    /// The lowest `minSessionTimeout` that has been in force.
    shortest_timeout_ms: i32,
    now: Moment,
    serving: ServingState,
    /// Under a count of the shard's own, so that holding it writes to nothing that cores share.
    view: Option<Rc<TreeView>>,
    /// While there are any, only requests that they leave alone are answered.
    held: HeldBatches,
    watches: Watches,
    run_queues: RunQueues,
    deadlines: Deadlines,
    rules: RulesInForce,
    /// When each connection that a limit slows is next due a turn.
    slowed: Deadlines,
    activity: Activity,
    in_flight: InFlight,
    /// On any shard.
    is_event_room_lacking: bool,
    memory: MemoryBudget,
    shared: SharedReplies,
    event_log: EventLog,
    /// The connection that is having its turn at the room which others wait for too.
    room_offered_to: Option<ConnId>,
    outbox: Outbox,
    proofs: Proofs,
    /// When the connections that wait for capacity next try again.
    review_at: Moment,
    handshake_tokens: TokenBucket,
    buffers: Buffers,
    /// Reused for the watchers of each event.
    fired: Vec<ConnId>,
    arena: Arena,
    long_multi_reads: LongMultiReads,
    generation: u32,
    counters: Counters,
    sampler: Sampler,
    samples: Samples,
    stopwatch: Stopwatch,
    log: DisconnectLog,
}

/// What the driver should do with a connection that it has flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Receive,
    Wait,
    /// Give the shard more of the answer to a four-letter word, if there is any yet, and flush again.
    WordChunk,
    /// Shut down its sending side, and receive until the client closes. Closing with input unread
    /// would send a reset, which can cost the client its last reply.
    Linger,
    /// Close the socket. The shard has forgotten it.
    Drop(ConnId),
}

/// The connection of that name, unless it has gone.
fn find(conns: &mut Slab<Conn>, id: ConnId) -> Option<&mut Conn> {
    conns.get_mut(id.slot as usize).filter(|conn| conn.id == id)
}

impl Shard {
    pub fn new(index: u16, shards: usize, config: ShardConfig, now: Moment) -> Self {
        let settings = &config.settings;
        let memory = MemoryBudget::new(settings.buffer_budget, shards);
        let state = ShardState {
            index,
            shards,
            now,
            serving: ServingState::Down,
            view: None,
            held: HeldBatches::default(),
            watches: Watches::default(),
            run_queues: RunQueues::default(),
            deadlines: Deadlines::default(),
            rules: RulesInForce::default(),
            slowed: Deadlines::default(),
            activity: Activity::new(settings.activity_interval, now),
            in_flight: InFlight::new(settings.throttle.large_request_threshold),
            is_event_room_lacking: false,
            shared: SharedReplies {
                data: SharedData::new(memory.shared_output_total()),
                scans: Scans::new(memory.shared_output_total()),
            },
            long_multi_reads: LongMultiReads::new(memory.shared_output_total()),
            event_log: EventLog::new(memory.events_total()),
            room_offered_to: None,
            memory,
            outbox: Outbox::default(),
            proofs: Proofs::default(),
            review_at: now,
            handshake_tokens: TokenBucket::default(),
            buffers: Buffers::default(),
            fired: Vec::new(),
            arena: Arena::default(),
            generation: 0,
            counters: Counters::default(),
            sampler: Sampler::new(index.into()),
            samples: Samples::default(),
            stopwatch: Stopwatch::new(config.clock),
            log: DisconnectLog::default(),
            shortest_timeout_ms: settings.min_session_timeout_ms,
            config,
        };
        Self { conns: Slab::new(), state }
    }

    /// The driver names the connection by its slot, and other threads by the whole id.
    pub fn open(&mut self, peer: SocketAddr, listener: usize, now: Moment) -> ConnId {
        let state = &mut self.state;
        let entry = self.conns.vacant_entry();
        let slot = entry.key();
        state.generation = state.generation.wrapping_add(1);
        let id = ConnId { shard: state.index, slot: slot as u32, generation: state.generation };
        let conn = entry.insert(Conn::new(id, peer, listener, now));
        state.set_deadline(conn, Some(now + state.config.settings.sessionless_timeout));
        state.mark_dirty(conn);
        id
    }

    /// The client has shown a trusted certificate with this subject.
    pub fn certify(&mut self, slot: usize, subject: String) {
        self.state.config.policy.certify(subject, self.conns[slot].identities_mut());
    }

    /// The connection has the super user's rights. `name` says who opened it, for the logs.
    pub fn admit_operator(&mut self, slot: usize, name: String) {
        let conn = &mut self.conns[slot];
        conn.is_operator = true;
        conn.identities_mut().add(proto::Identity::new("super", name));
    }

    /// The budget, the activity interval and the threshold of large requests must be as they were.
    pub fn change_settings(&mut self, settings: Settings) {
        self.state.shortest_timeout_ms = self.state.shortest_timeout_ms.min(settings.min_session_timeout_ms);
        self.state.config.settings = settings;
        self.state.review_at = self.state.now;
    }

    /// How much to receive for a connection now, which may be nothing.
    pub fn receive_len(&self, slot: usize) -> usize {
        self.state.receive_len(&self.conns[slot])
    }

    /// When the bytes were received that the next calls of [`Shard::receive`] bring.
    #[inline]
    pub fn set_receipt_time(&mut self, at: PreciseMoment) {
        self.state.stopwatch.receipt = Some(at);
    }

    /// The shard must have been given every batch that was released before these bytes arrived.
    /// The hint is for their first request, and from the present view.
    pub fn receive(&mut self, slot: usize, bytes: &[u8], hint: LookupHint<'_>, now: Moment) {
        let state = &mut self.state;
        let conn = &mut self.conns[slot];
        state.now = now;
        state.counters.bytes_received += bytes.len() as u64;
        if conn.pause == Some(Pause::Output) {
            state.record_activity(conn);
        }
        state.note_arrival(conn);
        conn.arrived = state.stopwatch.receipt.unwrap_or(now.into());
        state.serve(conn, bytes, hint);
    }

    /// The client has closed the connection, or it has broken.
    pub fn hang_up(&mut self, slot: usize) {
        self.state.abort(&mut self.conns[slot], DisconnectReason::Finished);
    }

    /// The client has ended its side of TLS.
    pub fn on_tls_closed(&mut self, slot: usize) {
        let conn = &mut self.conns[slot];
        // Without TLS, too, the end would be seen only after the requests that wait.
        conn.has_input_ended = conn.pause.is_some() && !conn.is_read_for_pings();
        // A word's caller may do so at once, and still wants the answer.
        if !conn.has_input_ended && !matches!(conn.phase, ConnPhase::Word) {
            self.state.close(conn, DisconnectReason::Finished);
        }
    }

    pub fn on_tls_failed(&mut self, slot: usize, error: &dyn Display, now: Moment) {
        let conn = &self.conns[slot];
        if !conn.is_closed() {
            self.state.log.record(conn.peer, conn.session, format_args!("its TLS failed: {error}"), now);
        }
        self.hang_up(slot);
    }

    /// Ends a connection once its output has been sent, unless it has gone.
    pub fn close(&mut self, id: ConnId, reason: DisconnectReason) {
        self.with(id, |state, conn| state.close(conn, reason));
    }

    /// Acts on a connection if it is this shard's and still open.
    #[inline]
    fn with(&mut self, id: ConnId, act: impl FnOnce(&mut ShardState, &mut Conn)) {
        if id.shard == self.state.index
            && let Some(conn) = find(&mut self.conns, id).filter(|conn| !conn.is_closed())
        {
            act(&mut self.state, conn);
        }
    }

    /// Gives a turn to each connection that is due one.
    pub fn work(&mut self, now: Moment) {
        self.state.now = now;
        self.apply_some_held();
        for _ in 0..self.state.run_queues.runnable_count() {
            let id = self.state.run_queues.next_runnable().expect("turns only add to the list");
            if let Some(conn) = find(&mut self.conns, id) {
                conn.marks.on_turn();
                self.state.serve(conn, &[], LookupHint::default());
            }
        }
        self.offer_room();
        self.state.watches.sweep(SWEEP_STEPS);
    }

    pub fn has_work(&self) -> bool {
        self.state.run_queues.runnable_count() > 0
            || !self.state.held.is_empty()
            || self.state.watches.needs_sweeping()
            || self.can_offer_room()
    }

    pub fn has_watches(&self) -> bool {
        !self.state.watches.is_empty()
    }

    /// Gives each word of the shard's watch filter that has changed since the last call, with its index.
    pub fn report_watched(&mut self, report: impl FnMut(usize, u64)) {
        self.state.watches.bits.report_changes(report);
    }

    pub fn mark_dirty(&mut self, slot: usize) {
        self.state.mark_dirty(&mut self.conns[slot]);
    }

    /// Whether a connection's few replies are about to be followed by that to a write.
    pub fn expects_more_output(&self, slot: usize) -> bool {
        let conn = &self.conns[slot];
        (1..limits::CORK_LEN).contains(&conn.output.len())
            && conn.pause.is_none()
            && conn.queue.front().is_some_and(QueuedRequest::is_forwarded)
            && self.state.memory.has_output_room()
    }

    /// Whether replies can wait a moment without straining the budget.
    pub fn buffers_little(&self) -> bool {
        self.state.memory.output_len() < limits::OUTPUT_PAUSE
    }

    /// The next connection to flush.
    pub fn next_dirty(&mut self) -> Option<usize> {
        while let Some(id) = self.state.run_queues.next_dirty() {
            if let Some(conn) = find(&mut self.conns, id) {
                conn.marks.on_flush();
                return Some(id.slot as usize);
            }
        }
        self.state.time_sampled_replies();
        None
    }

    /// Offers a connection's output to `send`, which returns how much it took.
    pub fn flush(&mut self, slot: usize, send: impl FnMut(&[u8]) -> usize) -> Next {
        let state = &mut self.state;
        let conn = &mut self.conns[slot];
        let sent = conn.output.flush(&mut state.buffers, send);
        if sent > 0 {
            state.on_sent(conn, sent);
        }
        state.update_accounting(conn);
        conn.is_socket_full = conn.output.len() > 0;
        if conn.is_socket_full {
            state.run_queues.add_backlogged(conn.id, &mut conn.marks);
        }
        if conn.over_budget.is_some()
            && conn.output.replies_len() < limits::SHORT_OUTPUT_PAUSE
            && !conn.deferred.has_begun_reply()
        {
            conn.over_budget = None;
        }
        match conn.phase {
            ConnPhase::Dead => Next::Drop(self.conns.remove(slot).id),
            ConnPhase::Closing if conn.output.len() == 0 && conn.deferred.is_empty() => Next::Linger,
            ConnPhase::Word if conn.output.len() == 0 => Next::WordChunk,
            // A word's caller may shut down its side at once, and still wants the answer.
            ConnPhase::Word | ConnPhase::Closing => Next::Wait,
            _ if state.receive_len(conn) == 0 => Next::Wait,
            _ => Next::Receive,
        }
    }

    /// Hands what there is for the replica to `submit`, which may give it back for now.
    pub fn submit(&mut self, submit: impl FnOnce(Vec<Submission>) -> Result<(), Vec<Submission>>) {
        if let Some(number) = self.state.proofs.ask() {
            self.state.outbox.submit(Submission::Prove(ProofId { shard: self.state.index, number }));
        }
        self.state.outbox.send_submissions(submit);
    }

    #[inline]
    pub fn take_tasks(&mut self) -> Vec<DriverTask> {
        self.state.outbox.take_tasks()
    }

    /// The view that reads are answered from, once one has been published.
    #[inline]
    pub fn view(&self) -> Option<&Rc<TreeView>> {
        self.state.view.as_ref()
    }

    pub fn load(&self) -> Load {
        self.state.in_flight.here()
    }

    /// Below its even share of the server's limits, a shard takes requests whatever the others have.
    #[inline]
    pub fn heeds_load_elsewhere(&self) -> bool {
        let ShardState { config, shards, in_flight, .. } = &self.state;
        let (settings, here) = (&config.settings, in_flight.here());
        here.writes * shards >= settings.outstanding_limit
            || here.bytes * shards >= settings.outstanding_bytes_limit
            || settings.throttle.max_requests > 0
            || settings.throttle.large_request_threshold.is_some()
    }

    pub fn set_load_elsewhere(&mut self, load: Load) {
        self.state.in_flight.set_elsewhere(load);
    }

    pub fn has_event_room(&self) -> bool {
        self.state.memory.has_event_room()
    }

    /// While any shard lacks room for events, each connection has one write in flight at most.
    pub fn set_event_room_lacking(&mut self, is_lacking: bool) {
        self.state.is_event_room_lacking = is_lacking;
    }
}

impl ShardState {
    fn view(&self) -> &TreeView {
        self.view.as_ref().expect("no session is admitted before the first view")
    }

    fn is_suspended(&self) -> bool {
        matches!(self.serving, ServingState::Suspended { .. })
    }

    /// The connection's input has just grown.
    #[inline]
    fn note_arrival(&self, conn: &mut Conn) {
        conn.received_at = self.now;
        if self.config.settings.linearizable_listeners.contains(&conn.listener) {
            conn.proof = self.proofs.next();
        }
    }

    #[inline]
    fn receive_len(&self, conn: &Conn) -> usize {
        match conn {
            Conn { phase: ConnPhase::Word | ConnPhase::Dead, .. } => 0,
            Conn { pause: Some(_), .. } if conn.is_read_for_pings() => limits::SMALL_RECEIVE_LEN,
            Conn { pause: Some(_), .. } => 0,
            Conn { reserved: 0, .. } if !self.memory.has_input_room() => limits::SMALL_RECEIVE_LEN,
            _ => limits::RECEIVE_LEN,
        }
    }

    #[inline]
    fn mark_dirty(&mut self, conn: &mut Conn) {
        self.run_queues.add_dirty(conn.id, &mut conn.marks);
    }

    /// Ends a pause by giving the connection a turn.
    fn resume(&mut self, conn: &mut Conn) {
        if matches!(conn.pause, Some(Pause::Output | Pause::NotReady | Pause::Rate)) {
            // That wait was not for want of capacity, so it throttles nothing.
            conn.received_at = self.now;
        }
        if matches!(conn.pause, Some(Pause::Output | Pause::Rate)) {
            // The client itself was slow, or was slowed on purpose.
            conn.arrived = self.stopwatch.read(self.now);
        }
        conn.pause = Some(Pause::Turn);
        self.run_queues.add_runnable(conn.id, &mut conn.marks);
    }

    fn set_deadline(&mut self, conn: &mut Conn, deadline: Option<Moment>) {
        self.deadlines.set(conn.id, &mut conn.deadline, deadline);
    }

    #[inline]
    fn record_activity(&mut self, conn: &mut Conn) {
        if conn.has_session() {
            self.activity.record_activity(conn.id, &mut conn.heard, self.now);
        }
    }

    /// Brings the shard's totals up to date with what the connection holds.
    #[inline]
    fn update_accounting(&mut self, conn: &mut Conn) {
        let bytes = conn.buffered();
        self.memory.update(&mut conn.charge, bytes);
    }

    #[inline]
    fn dequeue(&mut self, conn: &mut Conn) -> Option<QueuedRequest> {
        let queued = self.in_flight.pop(&mut conn.queue)?;
        if queued.has_reservation {
            self.release_reservation(queued.len);
        }
        Some(queued)
    }

    fn release_reservation(&mut self, len: usize) {
        if len > 0 {
            self.memory.release(len);
            self.review_at = self.now;
        }
    }

    fn on_sent(&mut self, conn: &mut Conn, len: usize) {
        self.counters.bytes_sent += len as u64;
        conn.progress_at = self.now;
        match conn.phase {
            ConnPhase::Closing => self.set_deadline(conn, Some(self.now + limits::LINGER)),
            ConnPhase::Word => self.set_deadline(conn, Some(self.now + limits::WORD_UNREAD_TIMEOUT)),
            _ => {}
        }
        if conn.pause == Some(Pause::Output) {
            // Its pings may go unread for now, but it is reading.
            self.record_activity(conn);
            if conn.output.replies_len() < self.memory.output_pause() / 2 {
                self.resume(conn);
            }
        }
    }

    /// Ends the connection once its output has been sent.
    fn close(&mut self, conn: &mut Conn, cause: DisconnectReason) {
        if conn.is_closed() {
            return;
        }
        if cause != DisconnectReason::Finished {
            self.counters.connections_dropped += 1;
            self.log.record(conn.peer, conn.claimed_session(), cause, self.now);
        }
        if conn.is_known_to_replica() {
            self.outbox.submit(Submission::Disconnected { conn: conn.id });
        }
        self.activity.collect(conn.session, &mut conn.heard);
        self.drop_limits(conn);
        self.watches.abandon(conn.id);
        self.counters.unanswered += conn.queue.len() as u64;
        self.audit_unanswered(conn);
        while self.dequeue(conn).is_some() {}
        self.release_reservation(mem::take(&mut conn.reserved));
        conn.phase = ConnPhase::Closing;
        conn.pause = None;
        conn.input = Vec::new();
        if !conn.deferred.is_empty() {
            self.resume(conn);
        }
        self.set_deadline(conn, Some(self.now + limits::LINGER));
        self.update_accounting(conn);
        self.mark_dirty(conn);
    }

    /// Ends the connection now.
    fn abort(&mut self, conn: &mut Conn, cause: DisconnectReason) {
        self.close(conn, cause);
        conn.phase = ConnPhase::Dead;
        conn.output = Output::default();
        conn.deferred = DeferredReads::default();
        self.set_deadline(conn, None);
        self.update_accounting(conn);
        self.mark_dirty(conn);
    }
}
