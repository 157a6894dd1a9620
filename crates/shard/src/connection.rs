//! What a shard keeps for one client connection.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::Receiver;
use proto::time::Moment;
use proto::{ErrorCode, OpCode, SessionId};
use state::acl::Identities;
use state::messages::ConnId;

use super::output::Output;
use super::stats::{ConnectionInfo, Traffic};
use crate::shard::set_watches::WatchRestore;
use crate::shard::shard::sasl;

pub struct Conn {
    pub id: ConnId,
    pub peer: SocketAddr,
    pub listener: usize,
    pub phase: ConnPhase,
    pub pause: Option<Pause>,
    /// `NONE` until the replica has granted one.
    pub session: SessionId,
    pub timeout_ms: i32,
    pub identities: Arc<Identities>,
    /// `None` until the client begins an exchange.
    pub sasl: Option<Box<sasl::SaslState>>,

    /// Bytes received and not yet taken as requests.
    pub input: Vec<u8>,
    /// When the last of `input` arrived.
    pub received_at: Moment,
    /// The length of the large frame at the front of `input`, once room has been granted for it.
    pub reserved: usize,
    /// Requests that are taken and unanswered, oldest first.
    pub queue: VecDeque<QueuedRequest>,
    /// The bytes of those that the shard will answer itself.
    pub queued_bytes: usize,
    pub output: Output,

    /// When the connection is closed if it is still in its present state.
    pub deadline: Option<Moment>,
    /// When the client last moved buffered bytes along, or had none.
    pub progress_at: Moment,
    pub heard_at: Moment,
    /// What the shard's totals now count for this connection.
    pub charged: BufferedBytes,
    pub listed: Listed,

    pub established: Moment,
    pub traffic: Traffic,
}

pub enum ConnPhase {
    /// Waiting for a handshake or a four-letter word.
    New,
    /// The handshake is with the replica.
    Connecting {
        reply_has_mode: bool,
    },
    Established,
    /// The last request has been taken, and any more input is ignored.
    Ending,
    /// Sending the answer to a four-letter word.
    Word(Receiver<Vec<u8>>),
    /// Sending what is left, then waiting for the client to close.
    Closing,
    /// Only waits for the transport to let go.
    Dead,
}

/// Why requests are not being taken from a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// The client has much output to read first.
    Output,
    /// It has had its turn, and is due another.
    Turn,
    /// The server has much in flight, some of it for this connection.
    Replies,
    /// It is in line for room that others must free.
    Capacity,
    /// It waits for its session, for a leader, or for a step of Kerberos.
    NotReady,
}

/// Which of the shard's lists the connection is on, so that it is on each once.
#[derive(Default)]
pub struct Listed {
    pub dirty: bool,
    pub runnable: bool,
    pub heard: bool,
}

#[derive(Clone, Copy, Default)]
pub struct BufferedBytes {
    pub own: usize,
    /// Queued values that the tree, or other connections, may hold as well.
    pub shared: usize,
}

impl BufferedBytes {
    pub fn total(self) -> usize {
        self.own + self.shared
    }
}

pub struct QueuedRequest {
    pub xid: i32,
    pub opcode: OpCode,
    pub received_at: Moment,
    pub len: usize,
    /// Whether it holds room for a large frame.
    pub reserved: bool,
    pub work: Work,
}

pub enum Work {
    /// The replica answers it. A sync keeps the request, which is its reply too, and so does
    /// a write that is to be audited.
    Forwarded {
        request: Option<Bytes>,
    },
    Read {
        body: Box<[u8]>,
        /// Those that it arrived with, if the connection's have changed since.
        identities: Option<Arc<Identities>>,
    },
    WatchRestore(Box<WatchRestore>),
    Refused(ErrorCode),
}

impl QueuedRequest {
    pub fn is_forwarded(&self) -> bool {
        matches!(self.work, Work::Forwarded { .. })
    }
}

impl Conn {
    pub fn new(id: ConnId, peer: SocketAddr, listener: usize, now: Moment) -> Self {
        Self {
            id,
            peer,
            listener,
            phase: ConnPhase::New,
            pause: None,
            session: SessionId::NONE,
            timeout_ms: 0,
            identities: Arc::new(Identities::of_address(peer.ip())),
            sasl: None,
            input: Vec::new(),
            received_at: now,
            reserved: 0,
            queue: VecDeque::new(),
            queued_bytes: 0,
            output: Output::default(),
            deadline: None,
            progress_at: now,
            heard_at: now,
            charged: BufferedBytes::default(),
            listed: Listed::default(),
            established: now,
            traffic: Traffic::default(),
        }
    }

    pub fn has_session(&self) -> bool {
        matches!(self.phase, ConnPhase::Established | ConnPhase::Ending)
    }

    pub fn is_known_to_replica(&self) -> bool {
        self.has_session() || matches!(self.phase, ConnPhase::Connecting { .. })
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.phase, ConnPhase::Closing | ConnPhase::Dead)
    }

    /// Reads that are waiting keep the identities that they arrived with.
    pub fn identities_mut(&mut self) -> &mut Identities {
        for queued in self.queue.iter_mut().rev() {
            match &mut queued.work {
                Work::Read { identities: Some(_), .. } => break,
                Work::Read { identities, .. } => *identities = Some(self.identities.clone()),
                _ => {}
            }
        }
        Arc::make_mut(&mut self.identities)
    }

    /// Whether the shard itself owes the next reply.
    pub fn has_local_head(&self) -> bool {
        self.queue.front().is_some_and(|head| !head.is_forwarded())
    }

    /// Whether the server, and not the client, is why nothing is heard from it.
    pub fn waits_for_server(&self) -> bool {
        self.pause.map_or(!self.queue.is_empty(), |pause| pause != Pause::Output)
    }

    /// Whether it has room for a large frame that others may be waiting for.
    pub fn has_room(&self) -> bool {
        self.reserved > 0 || self.queue.iter().any(|queued| queued.reserved)
    }

    pub fn held(&self) -> BufferedBytes {
        let queue = self.queued_bytes + self.queue.len() * size_of::<QueuedRequest>();
        BufferedBytes {
            own: self.input.capacity() + self.output.own_len() + queue,
            shared: self.output.shared_len(),
        }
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
