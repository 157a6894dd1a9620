//! A shard without its sockets: bytes, batches and the time go in, and bytes and submissions come out.

pub mod audit;
pub mod commits;
pub mod handshake;
pub mod replies;
pub mod requests;
pub mod sasl;
pub mod timers;

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use proto::time::Moment;
use slab::Slab;
use state::acl::AclPolicy;
use state::messages::{ConnId, ServingState, Submission};
use state::tree::{LookupHint, TreeView};

use crate::logging::audit::AuditLog;
use crate::runtime::client_io::admin_queries::Word;
use crate::shard::Settings;
use crate::shard::arena::Arena;
use crate::shard::connection::{BufferedBytes, Conn, ConnPhase, Pause, QueuedRequest};
use crate::shard::disconnect_log::DisconnectLog;
use crate::shard::disconnect_reason::DisconnectReason;
use crate::shard::limits::{
    Load, TokenBucket, {self},
};
use crate::shard::output::{Buffers, Output};
use crate::shard::sampler::Sampler;
use crate::shard::shard::timers::Activity;
use crate::shard::stats::Counters;
use crate::shard::watches::Watches;

/// Watches of closed connections that are removed in one go.
const SWEEP_STEPS: usize = 2048;

/// What all shards of a server are told at the start.
#[derive(Clone, Default)]
pub struct ShardConfig {
    pub settings: Settings,
    pub policy: AclPolicy,
    pub sasl: Option<Arc<crate::security::sasl::SaslServer>>,
    pub audit: Option<AuditLog>,
}

pub struct Shard {
    pub(crate) conns: Slab<Conn>,
    pub(crate) state: ShardState,
}

/// All of a shard but its connections, so that it can be borrowed beside one.
pub(crate) struct ShardState {
    pub index: u16,
    pub shards: usize,
    pub config: ShardConfig,
    pub now: Moment,
    pub serving: ServingState,
    /// Under a count of the shard's own, so that holding it writes to nothing that cores share.
    pub view: Option<Rc<TreeView>>,
    pub watches: Watches,

    /// Connections that the transport should flush.
    dirty: VecDeque<ConnId>,
    runnable: VecDeque<ConnId>,
    /// Connections with reads to answer when this step of the commit stream ends.
    pub unblocked: Vec<ConnId>,
    /// The line of connections that wait for room.
    pub waiting: Vec<ConnId>,
    pub deadlines: BTreeSet<(Moment, ConnId)>,
    pub activity: Activity,

    pub submissions: Vec<Submission>,
    pub words: Vec<Word>,
    pub sasl_jobs: Vec<crate::shard::shard::sasl::Job>,
    /// The sequencer is not taking submissions.
    pub is_congested: bool,

    pub load: Load,
    pub load_elsewhere: Load,
    pub outstanding: usize,
    pub held: BufferedBytes,
    pub budget: usize,
    /// Past this much of `held.own`, connections are dropped without waiting for them to stall.
    pub shed_above: usize,
    /// Room granted to large frames, from their first bytes until they are answered.
    pub reserved: usize,
    /// When the line for room, and buffers that are short, are next looked at.
    pub review_at: Moment,
    pub handshake_tokens: TokenBucket,

    pub buffers: Buffers,
    pub fired: Vec<ConnId>,
    pub arena: Arena,
    generation: u32,
    pub counters: Counters,
    pub sampler: Sampler,
    pub log: DisconnectLog,
}

/// What the transport should do with a connection that it has flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Receive,
    Wait,
    /// Shut down its sending side, and receive until the client closes. Closing with input unread
    /// would send a reset, which can cost the client its last reply.
    Linger,
    /// Close the socket. The shard has forgotten it.
    Drop,
}

/// The connection of that name, unless it has gone.
pub(crate) fn find(conns: &mut Slab<Conn>, id: ConnId) -> Option<&mut Conn> {
    conns.get_mut(id.slot as usize).filter(|conn| conn.id == id)
}

impl Shard {
    pub fn new(index: u16, shards: usize, config: ShardConfig, now: Moment) -> Self {
        let budget = (config.settings.buffer_budget / shards).max(limits::SHARD_BUDGET_MIN);
        let state = ShardState {
            index,
            shards,
            now,
            serving: ServingState::Down,
            view: None,
            watches: Watches::default(),
            dirty: VecDeque::new(),
            runnable: VecDeque::new(),
            unblocked: Vec::new(),
            waiting: Vec::new(),
            deadlines: BTreeSet::new(),
            activity: Activity::new(config.settings.activity_interval, now),
            submissions: Vec::new(),
            words: Vec::new(),
            sasl_jobs: Vec::new(),
            is_congested: false,
            load: Load::default(),
            load_elsewhere: Load::default(),
            outstanding: 0,
            held: BufferedBytes::default(),
            budget,
            shed_above: 2 * budget,
            reserved: 0,
            review_at: now,
            handshake_tokens: TokenBucket::default(),
            buffers: Buffers::default(),
            fired: Vec::new(),
            arena: Arena::default(),
            generation: 0,
            counters: Counters::default(),
            sampler: Sampler::default(),
            log: DisconnectLog::default(),
            config,
        };
        Self { conns: Slab::new(), state }
    }

    /// Returns the slot by which the transport names the connection.
    pub fn open(&mut self, peer: SocketAddr, listener: usize, now: Moment) -> usize {
        let (state, entry) = (&mut self.state, self.conns.vacant_entry());
        let slot = entry.key();
        state.generation = state.generation.wrapping_add(1);
        let id = ConnId { shard: state.index, slot: slot as u32, generation: state.generation };
        let conn = entry.insert(Conn::new(id, peer, listener, now));
        state.set_deadline(conn, Some(now + state.config.settings.sessionless_timeout));
        state.mark_dirty(conn);
        slot
    }

    /// The client has shown a trusted certificate with this subject.
    pub fn certify(&mut self, slot: usize, subject: String) {
        self.state.config.policy.certify(subject, self.conns[slot].identities_mut());
    }

    /// How much to receive for a connection now, which may be nothing.
    pub fn receive_len(&self, slot: usize) -> usize {
        match &self.conns[slot] {
            Conn { pause: Some(_), .. } | Conn { phase: ConnPhase::Word(_) | ConnPhase::Dead, .. } => 0,
            Conn { reserved: 0, .. } if self.state.held.own > self.state.budget => limits::SMALL_RECEIVE_LEN,
            _ => limits::RECEIVE_LEN,
        }
    }

    /// The shard must have been given every batch that was released before these bytes arrived.
    /// The guess is for their first request, and from the shard's present root.
    pub fn receive(&mut self, slot: usize, bytes: &[u8], hint: LookupHint<'_>, now: Moment) {
        let (state, conn) = (&mut self.state, &mut self.conns[slot]);
        state.now = now;
        state.counters.bytes_received += bytes.len() as u64;
        if conn.input.is_empty() && conn.output.len() == 0 {
            conn.progress_at = now;
        }
        conn.received_at = now;
        state.serve(conn, bytes, hint);
        self.shed_if_urgent();
    }

    /// The client has closed the connection, or it has broken.
    pub fn hang_up(&mut self, slot: usize) {
        self.state.abort(&mut self.conns[slot], DisconnectReason::Finished);
    }

    /// Gives a turn to each connection that is due one.
    pub fn work(&mut self, now: Moment) {
        self.state.now = now;
        for _ in 0..self.state.runnable.len() {
            let id = self.state.runnable.pop_front().expect("turns only add to the list");
            if let Some(conn) = find(&mut self.conns, id) {
                conn.listed.runnable = false;
                self.state.serve(conn, &[], LookupHint::default());
                self.shed_if_urgent();
            }
        }
        self.state.watches.sweep(SWEEP_STEPS);
    }

    pub fn has_work(&self) -> bool {
        !self.state.runnable.is_empty() || self.state.watches.needs_sweeping()
    }

    pub fn has_watches(&self) -> bool {
        !self.state.watches.is_empty()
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
            && self.state.held.own < self.state.budget / 2
    }

    /// Whether replies can wait a moment without straining the budget.
    pub fn holds_little(&self) -> bool {
        self.state.held.total() < limits::OUTPUT_PAUSE
    }

    /// The next connection to flush.
    pub fn next_dirty(&mut self) -> Option<usize> {
        while let Some(id) = self.state.dirty.pop_front() {
            if let Some(conn) = find(&mut self.conns, id) {
                conn.listed.dirty = false;
                return Some(id.slot as usize);
            }
        }
        None
    }

    /// Offers a connection's output to `send`, which returns how much it took.
    pub fn flush(&mut self, slot: usize, mut send: impl FnMut(&[u8]) -> usize) -> Next {
        let (state, conn) = (&mut self.state, &mut self.conns[slot]);
        let mut sent = conn.output.flush(&mut state.buffers, &mut send);
        while conn.output.len() == 0 && state.take_word_chunk(conn) {
            sent += conn.output.flush(&mut state.buffers, &mut send);
        }
        if sent > 0 {
            state.on_sent(conn, sent);
        }
        state.update_accounting(conn);
        match conn.phase {
            ConnPhase::Dead => {
                self.conns.remove(slot);
                Next::Drop
            }
            ConnPhase::Closing if conn.output.len() == 0 => Next::Linger,
            // A word's caller may shut down its side at once, and still wants the answer.
            ConnPhase::Word(_) | ConnPhase::Closing => Next::Wait,
            _ if conn.pause.is_some() => Next::Wait,
            _ => Next::Receive,
        }
    }

    /// Hands what there is for the replica to `submit`, which may give it back for now.
    pub fn submit(&mut self, submit: impl FnOnce(Vec<Submission>) -> Result<(), Vec<Submission>>) {
        if !self.state.submissions.is_empty() {
            let refused = submit(mem::take(&mut self.state.submissions)).err();
            self.state.is_congested = refused.is_some();
            self.state.submissions = refused.unwrap_or_default();
        }
    }

    pub fn load(&self) -> Load {
        self.state.load
    }

    pub fn set_load_elsewhere(&mut self, load: Load) {
        self.state.load_elsewhere = load;
    }
}

impl ShardState {
    pub fn view(&self) -> &TreeView {
        self.view.as_ref().expect("no session is admitted before the first root")
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.serving, ServingState::Suspended { .. })
    }

    #[inline]
    pub fn mark_dirty(&mut self, conn: &mut Conn) {
        if !mem::replace(&mut conn.listed.dirty, true) {
            self.dirty.push_back(conn.id);
        }
    }

    /// Ends a pause by giving the connection a turn.
    pub fn resume(&mut self, conn: &mut Conn) {
        if matches!(conn.pause, Some(Pause::Output | Pause::NotReady)) {
            // That wait was not for want of capacity, so it throttles nothing.
            conn.received_at = self.now;
        }
        conn.pause = Some(Pause::Turn);
        if !mem::replace(&mut conn.listed.runnable, true) {
            self.runnable.push_back(conn.id);
        }
    }

    pub fn set_deadline(&mut self, conn: &mut Conn, deadline: Option<Moment>) {
        if let Some(old) = mem::replace(&mut conn.deadline, deadline) {
            self.deadlines.remove(&(old, conn.id));
        }
        self.deadlines.extend(deadline.map(|at| (at, conn.id)));
    }

    /// Brings the shard's totals up to date with what the connection holds.
    #[inline]
    pub fn update_accounting(&mut self, conn: &mut Conn) {
        let held = conn.held();
        let old = mem::replace(&mut conn.charged, held);
        self.held.own = self.held.own - old.own + held.own;
        self.held.shared = self.held.shared - old.shared + held.shared;
    }

    #[inline]
    pub fn enqueue(&mut self, conn: &mut Conn, queued: QueuedRequest) {
        let load = self.load_of(&queued);
        self.load.writes += load.writes;
        self.load.bytes += load.bytes;
        self.load.large_bytes += load.large_bytes;
        self.outstanding += 1;
        conn.queued_bytes += queued.len - load.bytes;
        conn.queue.push_back(queued);
    }

    #[inline]
    pub fn dequeue(&mut self, conn: &mut Conn) -> Option<QueuedRequest> {
        let queued = conn.queue.pop_front()?;
        let load = self.load_of(&queued);
        self.load.writes -= load.writes;
        self.load.bytes -= load.bytes;
        self.load.large_bytes -= load.large_bytes;
        self.outstanding -= 1;
        conn.queued_bytes -= queued.len - load.bytes;
        if queued.reserved {
            self.release_room(queued.len);
        }
        Some(queued)
    }

    fn load_of(&self, queued: &QueuedRequest) -> Load {
        Load {
            writes: queued.is_forwarded().into(),
            bytes: if queued.is_forwarded() { queued.len } else { 0 },
            large_bytes: if self.counts_as_large(queued.len) { queued.len } else { 0 },
        }
    }

    pub fn counts_as_large(&self, len: usize) -> bool {
        self.config.settings.throttle.large_request_threshold.is_some_and(|threshold| len > threshold)
    }

    pub fn release_room(&mut self, len: usize) {
        if len > 0 {
            self.reserved -= len;
            self.review_at = self.now;
        }
    }

    fn on_sent(&mut self, conn: &mut Conn, len: usize) {
        self.counters.bytes_sent += len as u64;
        conn.progress_at = self.now;
        if matches!(conn.phase, ConnPhase::Closing) {
            self.set_deadline(conn, Some(self.now + limits::LINGER));
        } else if conn.pause == Some(Pause::Output) {
            // Its pings go unread for now, but it is reading.
            self.activity.hear(conn, self.now);
            if conn.output.len() < limits::OUTPUT_PAUSE / 2 {
                self.resume(conn);
            }
        }
    }

    /// Ends the connection once its output has been sent.
    pub fn close(&mut self, conn: &mut Conn, cause: DisconnectReason) {
        if conn.is_closed() {
            return;
        }
        if cause != DisconnectReason::Finished {
            self.counters.connections_dropped += 1;
            self.log.record(conn.peer, conn.session, cause, self.now);
        }
        if conn.is_known_to_replica() {
            self.submissions.push(Submission::Disconnected { conn: conn.id });
        }
        self.activity.depart(conn);
        self.watches.abandon(conn.id);
        self.counters.unanswered += conn.queue.len() as u64;
        self.audit_unanswered(conn);
        while self.dequeue(conn).is_some() {}
        self.release_room(mem::take(&mut conn.reserved));
        (conn.phase, conn.pause, conn.input) = (ConnPhase::Closing, None, Vec::new());
        self.set_deadline(conn, Some(self.now + limits::LINGER));
        self.update_accounting(conn);
        self.mark_dirty(conn);
    }

    /// Ends the connection now.
    pub fn abort(&mut self, conn: &mut Conn, cause: DisconnectReason) {
        self.close(conn, cause);
        (conn.phase, conn.output) = (ConnPhase::Dead, Output::default());
        self.set_deadline(conn, None);
        self.update_accounting(conn);
        self.mark_dirty(conn);
    }
}
