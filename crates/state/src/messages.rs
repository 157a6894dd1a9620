//! What shards and the replica say to each other.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use proto::time::{Millis, Moment};
use proto::{ErrorCode, EventKind, OpCode, SessionId, Zxid};

use crate::acl::{AclList, Identities};
use crate::session::Password;
use crate::tree::TreeView;

/// Names one connection. A shard reuses a slot only under a new generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnId {
    pub shard: u16,
    pub slot: u32,
    pub generation: u32,
}

/// Counts one shard's proofs of leadership, from 1.
pub type ProofNumber = u64;

/// Shows that the leader still led after the shard asked, so that no later write can have been acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct ProofId {
    pub shard: u16,
    pub number: ProofNumber,
}

/// From a shard to the replica, in order.
#[derive(Debug)]
pub enum Submission {
    /// A handshake whose `lastZxidSeen` and read-only flag the shard has accepted, with
    /// its timeout clamped. Answered by `Connected`, `Expired`, `WrongPassword` or `Close`.
    Connect { conn: ConnId, resume: Option<(SessionId, Password)>, timeout_ms: i32 },
    /// Answered by one `Reply`, in the order of that connection's requests, unless it is closed.
    Request(Request),
    /// Answered by `Proven`, unless the state of serving changes first.
    Prove(ProofId),
    /// Sent once for each `Connect`, whoever closed the connection.
    Disconnected { conn: ConnId },
    /// A connection with nothing in flight is now another shard's. `Close` answers it if the replica had closed `from`.
    Transferred { from: ConnId, to: ConnId },
    /// The operator ends a session, wherever it is connected. It has no answer.
    EndSession { session: SessionId },
    /// Sent each time the clock passes a multiple of the activity interval, even when empty.
    /// Any session of this shard that is not listed was silent from the last report to `through`.
    Activity { shard: u16, through: Moment, last_heard: Vec<(SessionId, Moment)> },
}

/// A write whose body decodes, or a sync.
#[derive(Clone, Debug)]
pub struct Request {
    pub conn: ConnId,
    pub session: SessionId,
    pub xid: i32,
    pub opcode: OpCode,
    pub body: Bytes,
    pub identities: Arc<Identities>,
    /// The connection has an earlier request that the shard will answer itself and has not yet.
    /// That one must not see this write, so a segment ends before it.
    pub follows_read: bool,
}

/// A stretch of the commit stream, shared by all shards.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Events of a very large closeSession or multi, which come before all the items. In one list,
    /// they would take long to move and to look up.
    pub slices: Vec<Arc<Batch>>,
    /// The memory of a multi's slices. Those of a close count for nothing: they take less than its znodes did.
    pub multi_slices_len: usize,
    pub items: Vec<Item>,
    /// What the items' spans point into.
    pub bytes: Vec<u8>,
}

impl Batch {
    pub fn keep(&mut self, bytes: &[u8]) -> Span {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn memory_len(&self) -> usize {
        self.bytes.len() + size_of_val(&self.items[..]) + self.multi_slices_len
    }
}

pub type Span = Range<usize>;

#[derive(Clone, Debug)]
pub enum Item {
    /// Begins a segment. A shard first answers, from its old view, the reads that were waiting for the last
    /// segment's replies. Then it switches to this view, which the items up to the next segment led to.
    View(TreeView),
    /// Fires watches. A `Deleted` is followed by the parent's own `ChildrenChanged`, and so is a
    /// `Created`. `acl` says who may be told, and is `None` for anyone.
    Event {
        zxid: Zxid,
        kind: EventKind,
        path: Span,
        acl: Option<AclList>,
    },
    /// Answers the connection's oldest request. The body of a sync's reply is left to the shard.
    Reply {
        conn: ConnId,
        zxid: Zxid,
        err: ErrorCode,
        body: Span,
    },
    Connected {
        conn: ConnId,
        session: SessionId,
        password: Password,
    },
    WrongPassword {
        conn: ConnId,
        session: SessionId,
    },
    /// The session to resume is unknown or closing.
    Expired {
        conn: ConnId,
    },
    /// Closes the connection once what is queued for it has been sent.
    Close {
        conn: ConnId,
        reason: CloseReason,
    },
    ServingState(ServingState),
    /// The view has every write that any member had acknowledged when the shard asked.
    Proven(ProofId),
    /// For the first shard to audit: the ephemerals that went with a session, a path to a line.
    DeletedEphemerals {
        session: SessionId,
        paths: Span,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// The client asked for it.
    SessionClosed,
    SessionExpired,
    SessionMoved,
    /// This server cannot serve the connection now, or cannot tell what became of its writes.
    NotServing,
    /// The client gets the other kind of session password when it resumes.
    NewPassword,
}

/// Whether clients are served. Shards start `Down`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServingState {
    /// Every connection with a session or a `Connect` under way is closed, and handshakes are refused.
    Down,
    /// A leader is being replaced. Connections stay open, but nothing is read from them, and a
    /// shard answers nothing itself, not even a ping. Each is closed a third of its timeout or
    /// `SUSPENSION_LIMIT` after `since`, whichever is sooner. New handshakes wait, on the same terms.
    Suspended {
        since: Moment,
    },
    Serving,
    /// There is no quorum. Only new sessions that accept it are admitted, and the shard refuses
    /// their writes and syncs. A `Down` comes before and after.
    ReadOnly,
}

pub const SUSPENSION_LIMIT: Millis = Millis(2000);
