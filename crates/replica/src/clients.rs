//! The sessions that are connected to this server, and their requests on the way through the leader.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::HashMap;
use bytes::Bytes;
use proto::time::{Millis, Moment};
use proto::txn::TxnHeader;
use proto::{OpCode, ServerId, SessionId};
use state::acl::Identities;
use state::messages::ConnId;
use state::session::lease_of;

/// Clients reuse xids, so writes travel under cxids of our own: far below those of any client, and
/// holding the server's id, so that two servers never use the same one for a session.
pub(crate) fn own_cxid(server: ServerId, number: u64) -> i32 {
    i32::MIN | i32::from(server.0 as u8) << 22 | (number & ((1 << 22) - 1)) as i32
}

/// The cxid of the empty txn which records that a session has moved to `server`.
pub(crate) fn move_cxid(server: ServerId) -> i32 {
    i32::MIN | 1 << 30 | i32::from(server.0 as u8)
}

pub(crate) fn is_move_cxid(cxid: i32) -> bool {
    cxid & !0xFF == move_cxid(ServerId(0))
}

#[derive(Clone)]
pub(crate) enum RequestKind {
    Write {
        opcode: OpCode,
        body: Bytes,
        identities: Arc<Identities>,
        /// As the session was when the write came. A later write may have made it global since.
        is_local: bool,
    },
    /// A new session or, if the client is not `waiting`, a local one that becomes global.
    Open {
        timeout_ms: i32,
        waiting: bool,
    },
    // The rest make no txn of their own, and are answered when a sync is.
    Sync,
    Resume {
        timeout_ms: i32,
    },
    CloseLocal,
}

impl RequestKind {
    pub fn makes_txn(&self) -> bool {
        matches!(self, Self::Write { .. } | Self::Open { .. })
    }
}

#[derive(Clone)]
pub(crate) struct InFlightRequest {
    /// Counts all requests of this server.
    pub number: u64,
    pub cxid: i32,
    pub conn: ConnId,
    pub session: SessionId,
    pub kind: RequestKind,
    pub follows_read: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionPhase {
    Opening,
    Resuming(ResumeOutcome),
    Open,
}

/// What a resume will come to, as far as is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResumeOutcome {
    Accepted,
    Expired,
    /// The client has since resumed elsewhere.
    Superseded,
}

pub(crate) struct LocalClient {
    pub conn: ConnId,
    pub timeout_ms: i32,
    pub is_local: bool,
    pub phase: SessionPhase,
    /// Sent to the leader, oldest first.
    pub in_flight: VecDeque<InFlightRequest>,
    /// The step of the stream that holds its latest reply.
    pub replied_in: Option<u64>,
    /// The kind of password that it was last given, or that it offered. `None` while it has none.
    pub has_secret: Option<bool>,
    /// If it is heard from after this, its connect reply has arrived.
    pub is_replied_after: Moment,
}

#[derive(Default)]
pub(crate) struct LocalClients {
    by_session: HashMap<SessionId, LocalClient>,
    sessions: HashMap<ConnId, SessionId>,
    pub unsent: VecDeque<InFlightRequest>,
    /// The syncs that the leader has been sent, by session and number.
    pub syncs: VecDeque<(SessionId, u64)>,
    pub last_number: u64,
    /// The tree has been warmed for the errands with lower numbers.
    pub prefetched_until: u64,
    /// No client's lease is shorter.
    pub shortest_lease: Option<Millis>,
}

impl LocalClients {
    pub fn get(&self, session: SessionId) -> Option<&LocalClient> {
        self.by_session.get(&session)
    }

    pub fn get_mut(&mut self, session: SessionId) -> Option<&mut LocalClient> {
        self.by_session.get_mut(&session)
    }

    /// The session's client, if `conn` is still its connection.
    pub fn on(&mut self, conn: ConnId, session: SessionId) -> Option<&mut LocalClient> {
        self.get_mut(session).filter(|client| client.conn == conn)
    }

    /// The client whose request this txn answers, and the place of that among those in flight.
    #[inline]
    pub fn awaiting(&mut self, header: &TxnHeader) -> Option<(&mut LocalClient, usize)> {
        let client = self.get_mut(header.session)?;
        let index = client.in_flight.iter().position(|pending| pending.kind.makes_txn())?;
        (client.in_flight[index].cxid == header.cxid).then_some((client, index))
    }

    pub fn attach(
        &mut self,
        session: SessionId,
        conn: ConnId,
        timeout_ms: i32,
        is_local: bool,
        phase: SessionPhase,
    ) -> &mut LocalClient {
        let client = LocalClient {
            conn,
            timeout_ms,
            is_local,
            phase,
            in_flight: VecDeque::new(),
            replied_in: None,
            has_secret: None,
            is_replied_after: Moment::NEVER,
        };
        self.shortest_lease = Some(self.shortest_lease.unwrap_or(Millis::FOREVER).min(lease_of(timeout_ms)));
        self.sessions.insert(conn, session);
        self.by_session.entry(session).insert_entry(client).into_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &LocalClient)> {
        self.by_session.iter().map(|(&session, client)| (session, client))
    }

    pub fn detach(&mut self, session: SessionId) -> Option<LocalClient> {
        self.by_session.remove(&session).inspect(|client| {
            self.sessions.remove(&client.conn);
        })
    }

    pub fn disconnect(&mut self, conn: ConnId) {
        if let Some(session) = self.sessions.remove(&conn) {
            self.by_session.remove(&session);
        }
    }

    pub fn clear(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::default() };
    }

    /// A request is carried out even if its connection has closed, but then nobody awaits it.
    pub fn mark_sent(&mut self, pending: InFlightRequest) {
        if !pending.kind.makes_txn() {
            self.syncs.push_back((pending.session, pending.number));
        }
        if let Some(client) = self.on(pending.conn, pending.session) {
            client.in_flight.push_back(pending);
        }
    }

    /// A higher epoch has begun, so what is still in flight can never commit, and is sent again.
    pub fn resend_in_flight(&mut self) {
        let mut again: Vec<_> =
            self.by_session.values_mut().flat_map(|client| client.in_flight.drain(..)).collect();
        // Without its connection's earlier requests, a later one must not go either.
        again.extend(self.unsent.drain(..).filter(|pending| self.sessions.contains_key(&pending.conn)));
        again.sort_unstable_by_key(|pending| pending.number);
        self.unsent = again.into();
        self.syncs.clear();
    }
}
