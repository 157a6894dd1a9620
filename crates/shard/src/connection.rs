//! What a shard keeps for one client connection.

use std::net::SocketAddr;
use std::sync::Arc;

use proto::SessionId;
use proto::time::{Millis, Moment};
use state::acl::Identities;
use state::messages::{ConnId, ProofNumber};

use super::output::Output;
use super::stats::{ConnectionInfo, Traffic};
use crate::activity::LastHeard;
use crate::client_limits::LimitedConn;
use crate::client_places::ClientPlace;
use crate::deadlines::OwnDeadline;
use crate::deferred::DeferredReads;
use crate::disconnect_reason::DisconnectReason;
use crate::limits;
use crate::long_multi::MultiCheck;
use crate::memory_budget::{BufferedBytes, Charge, OverBudgetPermit};
use crate::request_queue::{QueuedRequest, RequestQueue};
use crate::run_queues::QueueMarks;
use crate::samples::ConnSamples;
use crate::sasl::{SaslAnswer, SaslExchange};
use crate::stopwatch::PreciseMoment;

pub struct Conn {
    pub id: ConnId,
    pub peer: SocketAddr,
    pub listener: usize,
    /// Taken at the handshake.
    pub place: Option<ClientPlace>,
    pub phase: ConnPhase,
    pub pause: Option<Pause>,
    /// `NONE` until the replica has granted one.
    pub session: SessionId,
    pub timeout_ms: i32,
    pub identities: Arc<Identities>,
    /// It came through the control socket or the admin port, and no limit on clients applies.
    pub is_operator: bool,
    /// Its session began on an earlier connection.
    pub is_resumed: bool,
    pub limited: Option<Box<LimitedConn>>,
    /// How many of its identities the log has named.
    pub identities_logged: usize,
    /// `None` until the client begins an exchange.
    pub sasl: Option<Box<SaslState>>,
    /// Bytes received and not yet taken as requests.
    pub input: Vec<u8>,
    /// The client has ended its side of TLS while requests waited in `input`.
    pub has_input_ended: bool,
    /// When the last of `input` arrived.
    pub received_at: Moment,
    /// What the reads in `input` wait for. 0 if they need not be linearizable.
    pub proof: ProofNumber,
    /// The same for latency, which includes a wait for a leader.
    pub arrived: PreciseMoment,
    /// The length of the large frame at the front of `input`, once memory has been reserved for it.
    pub reserved: usize,
    /// Of the long multi at the front of `input`.
    pub multi_check: Option<Box<MultiCheck>>,
    pub queue: RequestQueue,
    /// What can be sent now.
    pub output: Output,
    pub deferred: DeferredReads,
    /// Held until the reply that it allowed has been sent.
    pub over_budget: Option<OverBudgetPermit>,
    /// The driver will flush it when the socket has room.
    pub is_socket_full: bool,
    /// It has been offered to another shard, and no watch has fired since.
    pub is_offer_valid: bool,

    pub deadline: OwnDeadline,
    /// When the client last moved buffered bytes along, or had none.
    pub progress_at: Moment,
    pub heard: LastHeard,
    pub charge: Charge,
    pub marks: QueueMarks,
    pub(crate) samples: ConnSamples,
    pub established: Moment,
    pub traffic: Traffic,
}

pub enum ConnPhase {
    /// Waiting for a handshake or a four-letter word.
    New,
    /// The handshake is with the replica.
    Connecting {
        reply_has_mode: bool,
        /// `NONE` if it asks for a new session.
        resumed: SessionId,
    },
    Established,
    /// On its way to another shard, or from one. No more requests are taken.
    Transferring,
    /// The last request has been taken, and any more input is ignored.
    Ending,
    /// Sending the answer to a four-letter word.
    Word,
    /// Sending what is left, then waiting for the client to close.
    Closing,
    /// Only waits for the driver to let go.
    Dead,
}

/// Why requests are not being taken from a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// The client has much output to read first.
    Output,
    /// Its next reply is long, and waits for room in the shard's budget.
    Room,
    /// It has had its turn, and is due another.
    Turn,
    /// The server has much in flight, some of it for this connection.
    Replies,
    /// It waits for capacity that others must free.
    Capacity,
    /// Its next request waits for its turn under a limit of the operator's.
    Rate,
    /// Its next read waits for a proof of leadership.
    Proof,
    /// It waits for its session, for a leader, for a step of Kerberos, or for another shard.
    NotReady,
}

/// Why no more is taken from a connection's input for now.
pub enum StopReason {
    NeedsBytes,
    Pause(Pause),
    Close(DisconnectReason),
}

pub struct SaslState {
    /// `None` while the driver has it.
    pub exchange: Option<Box<dyn SaslExchange>>,
    /// From the driver, for the request that is still at the front of the input.
    pub answer: Option<SaslAnswer>,
}

impl Conn {
    pub fn new(id: ConnId, peer: SocketAddr, listener: usize, now: Moment) -> Self {
        Self {
            id,
            peer,
            listener,
            place: None,
            phase: ConnPhase::New,
            pause: None,
            session: SessionId::NONE,
            timeout_ms: 0,
            identities: Arc::new(Identities::of_address(peer.ip())),
            is_operator: false,
            is_resumed: false,
            limited: None,
            identities_logged: 0,
            sasl: None,
            input: Vec::new(),
            received_at: now,
            proof: 0,
            arrived: now.into(),
            reserved: 0,
            multi_check: None,
            has_input_ended: false,
            queue: RequestQueue::default(),
            output: Output::default(),
            deferred: DeferredReads::default(),
            over_budget: None,
            is_socket_full: false,
            is_offer_valid: false,
            deadline: OwnDeadline::default(),
            progress_at: now,
            heard: LastHeard::default(),
            charge: Charge::default(),
            marks: QueueMarks::default(),
            samples: ConnSamples::default(),
            established: now,
            traffic: Traffic::default(),
        }
    }

    pub fn has_session(&self) -> bool {
        matches!(self.phase, ConnPhase::Established | ConnPhase::Transferring | ConnPhase::Ending)
    }

    /// The session that it has, or is resuming.
    pub fn claimed_session(&self) -> SessionId {
        match self.phase {
            ConnPhase::Connecting { resumed, .. } => resumed,
            _ => self.session,
        }
    }

    pub fn is_known_to_replica(&self) -> bool {
        self.has_session() || matches!(self.phase, ConnPhase::Connecting { .. })
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.phase, ConnPhase::Closing | ConnPhase::Dead)
    }

    /// Reads that are waiting keep the identities that they arrived with.
    pub fn identities_mut(&mut self) -> &mut Identities {
        self.queue.pin_identities(&self.identities);
        Arc::make_mut(&mut self.identities)
    }

    /// Whether the shard itself owes the next reply.
    pub fn has_local_head(&self) -> bool {
        self.queue.front().is_some_and(|head| !head.is_forwarded())
    }

    /// Whether the server, and not the client, is why nothing is heard from it.
    pub fn waits_for_server(&self) -> bool {
        match self.pause {
            None => !self.queue.is_empty(),
            Some(Pause::Output) => false,
            Some(Pause::Rate) => true,
            Some(_) => !self.is_read_for_pings(),
        }
    }

    /// Whether it is paused, but its pings and its end are still noticed.
    #[inline]
    pub fn is_read_for_pings(&self) -> bool {
        match self.pause {
            Some(Pause::Output | Pause::Room) => self.input.len() < limits::PAUSED_INPUT_LIMIT,
            Some(Pause::Rate) => self.input.len() < limits::SLOWED_INPUT_LIMIT,
            _ => false,
        }
    }

    /// Whether a setWatches now restores the watches of an earlier connection. Some clients send other
    /// requests first.
    pub fn is_restoring(&self, now: Moment) -> bool {
        self.is_resumed
            && (self.traffic.last_xid.is_none()
                || now - self.established < Millis::of_timeout(self.timeout_ms))
    }

    #[inline]
    pub fn buffered(&self) -> BufferedBytes {
        // The room for the rest of a very large frame takes no memory until it is filled.
        let received = self.input.capacity().min(2 * self.input.len());
        let input = received + self.queue.local_bytes() + self.queue.len() * size_of::<QueuedRequest>();
        self.deferred.buffered()
            + BufferedBytes { input, output: self.output.own_len(), positions: self.output.positions_len() }
    }

    /// Where its next reply or event goes.
    #[inline]
    pub fn output_end(&mut self) -> &mut Output {
        self.deferred.end_of(&mut self.output)
    }

    pub fn event_backlog(&self) -> usize {
        self.output.event_backlog() + self.deferred.event_backlog()
    }

    /// Whether the client, and not the server, is why its buffers do not move.
    #[inline]
    pub fn waits_for_client(&self) -> bool {
        self.output.len() > 0 || self.pause.is_none() && !self.input.is_empty()
    }

    pub fn is_stalled(&self, now: Moment) -> bool {
        self.has_session()
            && self.waits_for_client()
            && now - self.progress_at >= Millis::of_timeout(self.timeout_ms)
    }

    pub fn info(&self) -> ConnectionInfo {
        ConnectionInfo {
            peer: self.peer,
            listener: self.listener,
            is_reading: self.pause.is_none(),
            is_writing: self.output.len() > 0,
            outstanding: self.queue.len(),
            established: self.established,
            session: self.has_session().then_some(self.session),
            timeout_ms: self.timeout_ms,
            traffic: self.traffic,
        }
    }
}
