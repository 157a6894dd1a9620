//! On a leader or a standalone server: turning requests into txns, which are applied at once.

use std::mem;

use bytes::Bytes;
use proto::quorum::Forwarded;
use proto::txn::{Change, Txn, TxnHeader};
use proto::write::Write;
use proto::{ErrorCode, OpCode, ServerId, SessionId, Zxid};
use state::acl::Identities;
use state::prep::{Prep, PrepConfig, Reconfigure, SessionScope, WriteOrigin};
use zab::{LinkId, Overdue, Prepared, Proposer};

use crate::clients::{InFlightRequest, RequestKind, ResumeOutcome, SessionPhase, move_cxid};
use crate::leader_state::{LeaderState, Owner};
use crate::replica_state::{ReplicaState, SlicedClose};
use crate::settings::LocalSessions;

/// Who a write is from.
struct Origin<'a> {
    owner: Owner,
    identities: &'a Identities,
    awaited: Option<&'a InFlightRequest>,
}

impl Proposer for ReplicaState {
    fn prepare_local(&mut self, zxid: Zxid, reconfigure: Reconfigure<'_>) -> Option<Prepared> {
        let of_txn = |txn| Prepared { txn: Some(txn), wants_sync: false };
        if self.sliced_close.is_some() {
            return self.continue_sliced_close().map(of_txn);
        }
        // A flood of writes must not keep a dead client's lock alive.
        let internal = self.prepare_internal_txn(zxid);
        if internal.is_some() || self.sliced_close.is_some() {
            return internal.map(of_txn);
        }
        if self.clients.send_proofs() {
            return Some(Prepared { txn: None, wants_sync: true });
        }
        self.clients.prefetch_unsent(&self.tree);
        let request = self.clients.next_unsent()?;
        let session = request.session;
        let cxid = request.cxid;
        let origin = |identities| Origin { owner: Owner::Own, identities, awaited: Some(&request) };
        let nobody = Identities::default();
        let txn = match &request.kind {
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
                self.take_over(zxid, &request, *timeout_ms)
            }
            RequestKind::Resume { .. } | RequestKind::Sync | RequestKind::CloseLocal => None,
        };
        let wants_sync = !request.kind.makes_txn();
        if wants_sync {
            self.clients.mark_sent(request);
        }
        Some(Prepared { txn, wants_sync })
    }

    fn prepare_forwarded(
        &mut self,
        zxid: Zxid,
        from: LinkId,
        write: Forwarded<'_>,
        who: &Identities,
        reconfigure: Reconfigure<'_>,
    ) -> Option<Bytes> {
        let origin = Origin { owner: Owner::Learner(from), identities: who, awaited: None };
        self.prepare_write(zxid, write, &origin, reconfigure)
    }

    fn move_session(
        &mut self,
        zxid: Zxid,
        link: LinkId,
        to: ServerId,
        session: SessionId,
        timeout_ms: i32,
    ) -> Option<Bytes> {
        self.renew(session, timeout_ms, Owner::Learner(link)).then(|| self.record_move(zxid, session, to))
    }

    fn expire_sessions(&mut self, must_wait: &dyn Fn(Overdue) -> bool) {
        if let Some(leader) = &mut self.leader {
            self.metrics.counters.sessions_expired +=
                leader.expire(self.activity.heard_through(), must_wait) as u64;
        }
    }

    fn may_outlast_heartbeat(&mut self, forwarded: Option<&Forwarded<'_>>) -> bool {
        match forwarded {
            Some(request) => self.tree.may_start_long_quota_count(
                request.opcode,
                request.body,
                self.settings.quick_quota_count,
            ),
            None => mem::take(&mut self.may_outlast_heartbeat),
        }
    }
}

impl ReplicaState {
    fn leader(&mut self) -> &mut LeaderState {
        self.leader.as_mut().expect("only a leader prepares txns")
    }

    fn header(&self, zxid: Zxid, session: SessionId, cxid: i32) -> TxnHeader {
        TxnHeader { session, cxid, zxid, time: self.time.wall_ms }
    }

    #[inline]
    fn prepare_internal_txn(&mut self, zxid: Zxid) -> Option<Bytes> {
        let leader = self.leader.as_mut()?;
        if let Some(session) = leader.next_expired() {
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
    fn take_over(&mut self, zxid: Zxid, request: &InFlightRequest, timeout_ms: i32) -> Option<Bytes> {
        if self.renew(request.session, timeout_ms, Owner::Own) {
            return self
                .settings
                .ensemble
                .is_some()
                .then(|| self.record_move(zxid, request.session, self.id));
        }
        if let Some(client) = self.clients.if_current(request.conn, request.session) {
            client.phase = SessionPhase::Resuming(ResumeOutcome::Expired);
        }
        None
    }

    fn renew(&mut self, session: SessionId, timeout_ms: i32, owner: Owner) -> bool {
        self.metrics.counters.revalidations += 1;
        let now = self.time.now;
        self.leader().resume(session, timeout_ms, owner, now)
    }

    /// An empty txn, by which a server that holds the session's old connection learns to close it.
    fn record_move(&mut self, zxid: Zxid, session: SessionId, to: ServerId) -> Bytes {
        self.apply_and_encode(
            self.header(zxid, session, move_cxid(to)),
            Change::Error(ErrorCode::SessionMoved as i32),
            None,
        )
    }

    /// `None` if it has begun a [`SlicedClose`].
    fn prepare_write(
        &mut self,
        zxid: Zxid,
        request: Forwarded<'_>,
        origin: &Origin<'_>,
        reconfigure: Reconfigure<'_>,
    ) -> Option<Bytes> {
        let session = request.session;
        let header = self.header(zxid, request.session, request.cxid);
        let decoded =
            OpCode::from_code(request.opcode).and_then(|opcode| Write::decode(opcode, request.body).ok());
        let write = match decoded {
            Some(write) if self.way_back.is_open() => self.restrict_to_3_4(write, origin.awaited.is_none()),
            decoded => decoded.ok_or(ErrorCode::MarshallingError),
        };
        let write = match write {
            Ok(write) => write,
            Err(error) => {
                return Some(self.apply_and_encode(header, Change::Error(error as i32), origin.awaited));
            }
        };
        let now = self.time.now;
        match write {
            Write::CreateSession { timeout_ms } => self.leader().open(session, timeout_ms, origin.owner, now),
            Write::CloseSession => {
                let is_remembered = self.settings.local_sessions != LocalSessions::Off
                    && self.tree.session_timeout(session).is_some();
                self.leader().close(session, is_remembered);
            }
            _ => {}
        }
        let caller =
            WriteOrigin { session, scope: self.scope(session, origin), identities: origin.identities };
        let for_3_4 = self
            .way_back
            .is_open()
            .then(|| PrepConfig { txn_limit: self.txn_limit(), ..self.settings.prep.clone() });
        let mut prep = Prep::new(&self.tree, for_3_4.as_ref().unwrap_or(&self.settings.prep), caller);
        let mut config = String::new();
        let change = prep.prepare(write, reconfigure, &mut config);
        if let Some(namespace) = prep.refused_by_quota.take() {
            self.metrics.count_quota_refusal(namespace);
        }
        if let Some(warning) = prep.quota_warning.take().filter(|_| self.metrics.may_warn(self.time.now)) {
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

    fn scope(&mut self, session: SessionId, origin: &Origin<'_>) -> Result<SessionScope, ErrorCode> {
        if let Some(is_owner) = self.leader().claim(session, origin.owner) {
            return if is_owner { Ok(SessionScope::Global) } else { Err(ErrorCode::SessionMoved) };
        }
        // Only a learner knows which of its sessions are local.
        let is_local = match origin.owner {
            Owner::Learner(_) => {
                self.settings.local_sessions != LocalSessions::Off
                    && self.tree.session_timeout(session).is_none()
                    && !self.leader().was_recently_closed(session)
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
        let mut txn = Txn { header, change, digest: None };
        let length = self.txn_arena.begin(&txn);
        let limit = self.txn_limit();
        if length > limit {
            if self.metrics.may_warn(self.time.now) {
                tracing::warn!(
                    "refused a write of session {}: its txn of {length} bytes is over the limit of {limit}",
                    header.session
                );
            }
            self.txn_arena.abandon();
            return self.apply_and_encode(header, Change::Error(ErrorCode::BadArguments as i32), awaited);
        }
        self.metrics.counters.proposals += 1;
        self.apply_for(&txn, awaited);
        if self.settings.digest_enabled && !matches!(txn.change, Change::Error(_)) {
            txn.digest = Some(self.tree.digest());
        }
        self.txn_arena.finish(&txn)
    }
}
