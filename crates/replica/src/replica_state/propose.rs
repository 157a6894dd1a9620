//! On a leader or a standalone server: turning requests into txns, which are applied at once.

use bytes::{Bytes, BytesMut};
use measure::MAX_NAMESPACES;
use proto::quorum::Forwarded;
use proto::txn::{Change, Txn, TxnHeader};
use proto::write::Write;
use proto::{ErrorCode, OpCode, Reader, ServerId, SessionId, Zxid};
use state::acl::Identities;
use state::prep::{Prep, Reconfigure, Requester, SessionScope};
use zab::Prepared;

use crate::clients::{InFlightRequest, LocalClients, RequestKind, ResumeOutcome, SessionPhase, move_cxid};
use crate::leader_state::{LeaderState, Owner};
use crate::replica_state::ReplicaState;
use crate::replica_state::sliced_close::SlicedClose;
use crate::settings::LocalSessions;

const ARENA_BYTES: usize = 64 * 1024;
const ARENA_RESERVE: usize = 2048;
/// The digest, which follows a txn's body.
const DIGEST_BYTES: usize = 12;

/// Who a write is from.
pub(crate) struct Origin<'a> {
    pub owner: Owner,
    pub identities: &'a Identities,
    pub awaited: Option<&'a InFlightRequest>,
}

impl ReplicaState {
    pub fn leader(&mut self) -> &mut LeaderState {
        self.leader.as_mut().expect("only a leader prepares txns")
    }

    fn header(&self, zxid: Zxid, session: SessionId, cxid: i32) -> TxnHeader {
        TxnHeader { session, cxid, zxid, time: self.time.wall_ms }
    }

    pub fn prepare_next(&mut self, zxid: Zxid, reconfigure: Reconfigure<'_>) -> Option<Prepared> {
        let of_txn = |txn| Prepared { txn: Some(txn), wants_sync: false };
        if self.sliced_close.is_some() {
            return self.continue_sliced_close().map(of_txn);
        }
        // A flood of writes must not keep a dead client's lock alive.
        let internal = self.prepare_internal_txn(zxid);
        if internal.is_some() || self.sliced_close.is_some() {
            return internal.map(of_txn);
        }
        self.prefetch_unsent();
        let pending = self.clients.unsent.pop_front()?;
        let (session, cxid) = (pending.session, pending.cxid);
        let origin = |identities| Origin { owner: Owner::Own, identities, awaited: Some(&pending) };
        let nobody = Identities::default();
        let txn = match &pending.kind {
            RequestKind::Write { opcode, body, identities, .. } => {
                let write = Forwarded { session, cxid, opcode: *opcode as i32, body };
                self.prepare_write(zxid, write, &origin(identities), reconfigure)
            }
            RequestKind::Open { timeout_ms, .. } => {
                let write = Forwarded {
                    session,
                    cxid,
                    opcode: OpCode::CreateSession as i32,
                    body: &timeout_ms.to_be_bytes(),
                };
                self.prepare_write(zxid, write, &origin(&nobody), reconfigure)
            }
            RequestKind::Resume { timeout_ms } if !self.local_sessions.contains(session) => {
                self.take_over(zxid, &pending, *timeout_ms)
            }
            RequestKind::Resume { .. } | RequestKind::Sync | RequestKind::CloseLocal => None,
        };
        let wants_sync = !pending.kind.makes_txn();
        if wants_sync {
            self.clients.mark_sent(pending);
        }
        Some(Prepared { txn, wants_sync })
    }

    /// Prepares the lookups of the next few writes. Nearly every kind begins with its path.
    fn prefetch_unsent(&mut self) {
        let LocalClients { unsent, prefetched_until, .. } = &mut self.clients;
        if let Some(first) =
            unsent.front().filter(|first| unsent.len() > 1 && first.number >= *prefetched_until)
        {
            let paths = unsent.iter().map(|pending| match &pending.kind {
                RequestKind::Write { body, .. } => {
                    Reader::new(body).buffer().ok().flatten().unwrap_or_default()
                }
                _ => &[],
            });
            *prefetched_until = first.number + self.tree.prefetch(paths).left() as u64;
        }
    }

    #[inline]
    fn prepare_internal_txn(&mut self, zxid: Zxid) -> Option<Bytes> {
        let leader = self.leader.as_mut()?;
        if let Some(session) = leader.expired.pop_front() {
            let close = Forwarded { session, cxid: 0, opcode: OpCode::CloseSession as i32, body: &[] };
            let origin = Origin { owner: Owner::Own, identities: &Identities::default(), awaited: None };
            return self.prepare_write(zxid, close, &origin, &|_| Err(ErrorCode::Unimplemented));
        }
        let path = leader.next_to_reap(&self.tree, self.time.now, self.time.wall_ms)?;
        Some(self.apply_and_encode(
            self.header(zxid, SessionId::NONE, 0),
            Change::Delete { path: path.into(), reaped: true },
            None,
        ))
    }

    /// One of our own clients resumes its session.
    fn take_over(&mut self, zxid: Zxid, pending: &InFlightRequest, timeout_ms: i32) -> Option<Bytes> {
        if self.renew(pending.session, timeout_ms, Owner::Own) {
            return self
                .settings
                .ensemble
                .is_some()
                .then(|| self.record_move(zxid, pending.session, self.id));
        }
        if let Some(client) = self.clients.on(pending.conn, pending.session) {
            client.phase = SessionPhase::Resuming(ResumeOutcome::Expired);
        }
        None
    }

    pub fn renew(&mut self, session: SessionId, timeout_ms: i32, owner: Owner) -> bool {
        self.counters.revalidations += 1;
        let now = self.time.now;
        self.leader().sessions.resume(session, timeout_ms, owner, now)
    }

    /// An empty txn, by which a server that holds the session's old connection learns to close it.
    pub fn record_move(&mut self, zxid: Zxid, session: SessionId, to: ServerId) -> Bytes {
        self.apply_and_encode(
            self.header(zxid, session, move_cxid(to)),
            Change::Error(ErrorCode::SessionMoved as i32),
            None,
        )
    }

    /// `None` if it has begun a [`SlicedClose`].
    pub fn prepare_write(
        &mut self,
        zxid: Zxid,
        request: Forwarded<'_>,
        origin: &Origin<'_>,
        reconfigure: Reconfigure<'_>,
    ) -> Option<Bytes> {
        let (session, header) = (request.session, self.header(zxid, request.session, request.cxid));
        let Some(Ok(write)) =
            OpCode::from_code(request.opcode).map(|opcode| Write::decode(opcode, request.body))
        else {
            return Some(self.apply_and_encode(
                header,
                Change::Error(ErrorCode::MarshallingError as i32),
                origin.awaited,
            ));
        };
        let now = self.time.now;
        match write {
            Write::CreateSession { timeout_ms } => {
                self.leader().sessions.insert(session, timeout_ms, origin.owner, now)
            }
            Write::CloseSession => self.end_session(session),
            _ => {}
        }
        let caller = Requester { session, scope: self.scope(session, origin), identities: origin.identities };
        let (mut prep, mut config) = (Prep::new(&self.tree, &self.settings.prep, caller), String::new());
        let change = prep.prepare(write, reconfigure, &mut config);
        if let Some(namespace) = prep.refused_by_quota.take()
            && (self.quota_refusals.len() < MAX_NAMESPACES || self.quota_refusals.contains_key(&namespace))
        {
            *self.quota_refusals.entry(namespace).or_default() += 1;
        }
        if let Some(warning) = prep.quota_warning.take().filter(|_| self.may_warn()) {
            tracing::warn!("{warning}");
        }
        match change {
            Change::CloseSession { ephemerals } if self.needs_slices(session) => {
                let listed =
                    ephemerals.map(|paths| paths.into_iter().map(|path| path.into_owned().into()).collect());
                self.begin_sliced_close(
                    SlicedClose::Proposing { header, listed, awaited: origin.awaited.cloned() },
                    origin.awaited,
                );
                None
            }
            change => Some(self.apply_and_encode(header, change, origin.awaited)),
        }
    }

    fn end_session(&mut self, session: SessionId) {
        self.leader().sessions.remove(session);
        if self.settings.local_sessions != LocalSessions::Off && self.tree.session_timeout(session).is_some()
        {
            self.leader().recently_closed.add(session);
        }
    }

    fn scope(&mut self, session: SessionId, origin: &Origin<'_>) -> Result<SessionScope, ErrorCode> {
        let asker = origin.owner;
        if let Some(owner) = self.leader().sessions.owner_mut(session) {
            if *owner == Owner::Unknown {
                *owner = asker;
            }
            return if *owner == asker { Ok(SessionScope::Global) } else { Err(ErrorCode::SessionMoved) };
        }
        // Only a learner knows which of its sessions are local.
        let is_local = match asker {
            Owner::Learner(_) => {
                self.settings.local_sessions != LocalSessions::Off
                    && self.tree.session_timeout(session).is_none()
                    && !self.leader().recently_closed.contains(session)
            }
            _ => matches!(
                origin.awaited,
                Some(InFlightRequest { kind: RequestKind::Write { is_local: true, .. }, .. })
            ),
        };
        if is_local { Ok(SessionScope::Local) } else { Err(ErrorCode::SessionExpired) }
    }

    /// Applies a change and returns its txn, or a refusal if ZooKeeper could not read that.
    pub fn apply_and_encode(
        &mut self,
        header: TxnHeader,
        change: Change<'_>,
        awaited: Option<&InFlightRequest>,
    ) -> Bytes {
        if self.txn_arena.capacity() < ARENA_RESERVE {
            self.txn_arena = BytesMut::with_capacity(ARENA_BYTES);
        }
        let mut txn = Txn { header, change, digest: None };
        txn.encode(&mut self.txn_arena);
        let (length, limit) = (self.txn_arena.len() + DIGEST_BYTES, self.settings.prep.txn_limit);
        if length > limit {
            if self.may_warn() {
                tracing::warn!(
                    "refused a write of session {}: its txn of {length} bytes is over the limit of {limit}",
                    header.session
                );
            }
            self.txn_arena = BytesMut::new();
            return self.apply_and_encode(header, Change::Error(ErrorCode::BadArguments as i32), awaited);
        }
        self.counters.proposals += 1;
        self.apply_for(&txn, awaited);
        if self.settings.digest_enabled && !matches!(txn.change, Change::Error(_)) {
            txn.digest = Some(self.tree.digest());
            txn.encode_digest(&mut self.txn_arena);
        }
        if length <= ARENA_RESERVE {
            return self.txn_arena.split().freeze();
        }
        // The arena may have doubled for it, and the limits on kept txns count only their lengths.
        let exact = Bytes::copy_from_slice(&self.txn_arena);
        self.txn_arena.clear();
        exact
    }
}
