//! The sessions that are connected to this server, and their requests on the way through the leader.
//!
//! A session has one connection here. Its requests are sent, and answered, in the order of their numbers.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use ahash::HashMap;
use bytes::Bytes;
use proto::time::{Millis, Moment};
use proto::txn::TxnHeader;
use proto::{OpCode, Reader, ServerId, SessionId};
use state::acl::Identities;
use state::messages::{ConnId, ProofId};
use state::session::lease_of;
use state::tree::TreeData;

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
    pub taken_at: Moment,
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
    in_flight: VecDeque<InFlightRequest>,
    /// The segment of the commit stream that holds its latest reply.
    pub replied_in: Option<u64>,
    /// The kind of password that it was last given, or that it offered. `None` while it has none.
    pub has_secret: Option<bool>,
    /// If it is heard from after this, its connect reply has arrived.
    pub is_replied_after: Moment,
}

impl LocalClient {
    /// Its oldest request in flight, if that came before request `number`.
    pub fn take_earlier_than(&mut self, number: u64) -> Option<InFlightRequest> {
        self.in_flight.pop_front_if(|earlier| earlier.number < number)
    }

    /// The place of the request that a txn of this session answers.
    #[inline]
    fn awaited_index(&self, cxid: i32) -> Option<usize> {
        let index = self.in_flight.iter().position(|request| request.kind.makes_txn())?;
        (self.in_flight[index].cxid == cxid).then_some(index)
    }
}

enum SentSync {
    Request { session: SessionId, number: u64 },
    Proofs(Vec<ProofId>),
}

/// What the leader's answer to a sync means.
pub(crate) enum Synced {
    Request(InFlightRequest),
    Proofs(Vec<ProofId>),
    /// An earlier request of this session's connection will never be answered.
    OutOfOrder(SessionId),
    NobodyWaits,
}

#[derive(Default)]
pub(crate) struct LocalClients {
    by_session: HashMap<SessionId, LocalClient>,
    sessions: HashMap<ConnId, SessionId>,
    unsent: VecDeque<InFlightRequest>,
    /// The latest of each shard that has asked.
    unsent_proofs: Vec<ProofId>,
    /// The syncs that the leader has been sent.
    syncs: VecDeque<SentSync>,
    last_number: u64,
    /// The paths of the requests with lower numbers have been prefetched.
    prefetched_until: u64,
    /// No client's lease is shorter.
    shortest_lease: Option<Millis>,
}

impl LocalClients {
    pub fn get(&self, session: SessionId) -> Option<&LocalClient> {
        self.by_session.get(&session)
    }

    pub fn get_mut(&mut self, session: SessionId) -> Option<&mut LocalClient> {
        self.by_session.get_mut(&session)
    }

    /// The session's client, if `conn` is still its connection.
    pub fn if_current(&mut self, conn: ConnId, session: SessionId) -> Option<&mut LocalClient> {
        self.get_mut(session).filter(|client| client.conn == conn)
    }

    /// The request that a txn answers.
    pub fn awaited(&self, header: &TxnHeader) -> Option<&InFlightRequest> {
        let client = self.get(header.session)?;
        client.in_flight.get(client.awaited_index(header.cxid)?)
    }

    #[inline]
    pub fn take_awaited(&mut self, header: &TxnHeader) -> Option<InFlightRequest> {
        let client = self.get_mut(header.session)?;
        client.in_flight.remove(client.awaited_index(header.cxid)?)
    }

    /// The leader has answered the oldest sync.
    pub fn take_synced(&mut self) -> Synced {
        let (session, number) = match self.syncs.pop_front() {
            Some(SentSync::Request { session, number }) => (session, number),
            Some(SentSync::Proofs(proofs)) => return Synced::Proofs(proofs),
            None => return Synced::NobodyWaits,
        };
        let Some(client) = self.get_mut(session) else { return Synced::NobodyWaits };
        match client.in_flight.pop_front_if(|request| request.number == number) {
            Some(request) => Synced::Request(request),
            None if client.in_flight.front().is_some_and(|unanswered| unanswered.number < number) => {
                Synced::OutOfOrder(session)
            }
            None => Synced::NobodyWaits,
        }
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

    /// In the order of their ids, so that a simulation replays.
    pub fn sessions_where(&self, matches: impl Fn(&LocalClient) -> bool) -> Vec<SessionId> {
        let mut sessions = Vec::from_iter(
            self.by_session.iter().filter(|(_, client)| matches(client)).map(|(&session, _)| session),
        );
        sessions.sort_unstable();
        sessions
    }

    /// A lower bound, as it does not rise when a client leaves.
    pub fn shortest_lease(&self) -> Millis {
        self.shortest_lease.unwrap_or(Millis::FOREVER)
    }

    pub fn recompute_shortest_lease(&mut self) {
        self.shortest_lease = self.by_session.values().map(|client| lease_of(client.timeout_ms)).min();
    }

    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    #[inline]
    pub fn queue(&mut self, request: InFlightRequest) {
        self.unsent.push_back(request);
    }

    #[inline]
    pub fn next_unsent(&mut self) -> Option<InFlightRequest> {
        self.unsent.pop_front()
    }

    /// The oldest request that awaits the leader, and whether it has been sent.
    pub fn oldest(&self) -> Option<(&InFlightRequest, bool)> {
        let sent = self.by_session.values().filter_map(|client| client.in_flight.front());
        let sent = sent.min_by_key(|request| request.number).map(|request| (request, true));
        sent.or_else(|| self.unsent.front().map(|request| (request, false)))
    }

    pub fn queue_proof(&mut self, proof: ProofId) {
        self.unsent_proofs.retain(|earlier| earlier.shard != proof.shard);
        self.unsent_proofs.push(proof);
    }

    /// Returns whether any shard wants a proof. If so, the caller must send one sync for them all.
    #[inline]
    pub fn send_proofs(&mut self) -> bool {
        let is_wanted = !self.unsent_proofs.is_empty();
        if is_wanted {
            self.syncs.push_back(SentSync::Proofs(mem::take(&mut self.unsent_proofs)));
        }
        is_wanted
    }

    /// Prepares the lookups of the next few writes. Nearly every kind begins with its path.
    pub fn prefetch_unsent(&mut self, tree: &TreeData) {
        if let Some(first) =
            self.unsent.front().filter(|first| self.unsent.len() > 1 && first.number >= self.prefetched_until)
        {
            let paths = self.unsent.iter().map(|request| match &request.kind {
                RequestKind::Write { body, .. } => {
                    Reader::new(body).buffer().ok().flatten().unwrap_or_default()
                }
                _ => &[],
            });
            self.prefetched_until = first.number + tree.prefetch(paths).left() as u64;
        }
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

    /// Returns whether `from` was still attached.
    pub fn transfer(&mut self, from: ConnId, to: ConnId) -> bool {
        let Some(session) = self.sessions.remove(&from) else { return false };
        self.sessions.insert(to, session);
        self.by_session.get_mut(&session).expect("an attached connection has a client").conn = to;
        true
    }

    pub fn clear(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::default() };
    }

    /// A request is carried out even if its connection has closed, but then nobody awaits it.
    pub fn mark_sent(&mut self, request: InFlightRequest) {
        if !request.kind.makes_txn() {
            self.syncs.push_back(SentSync::Request { session: request.session, number: request.number });
        }
        if let Some(client) = self.if_current(request.conn, request.session) {
            client.in_flight.push_back(request);
        }
    }

    /// A higher epoch has begun, so what is still in flight can never commit, and is sent again.
    pub fn resend_in_flight(&mut self) {
        let mut again: Vec<_> =
            self.by_session.values_mut().flat_map(|client| client.in_flight.drain(..)).collect();
        // Without its connection's earlier requests, a later one must not go either.
        again.extend(self.unsent.drain(..).filter(|request| self.sessions.contains_key(&request.conn)));
        again.sort_unstable_by_key(|request| request.number);
        self.unsent = again.into();
        self.syncs.clear();
    }
}
