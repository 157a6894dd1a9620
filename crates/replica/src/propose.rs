//! On a leader or a standalone server: turning requests into txns, which are applied at once.

use bytes::{Bytes, BytesMut};
use measure::MAX_NAMESPACES;
use proto::quorum::Forwarded;
use proto::txn::{Change, Txn, TxnHeader};
use proto::write::Write;
use proto::{ErrorCode, OpCode, Reader, ServerId, SessionId, Zxid};
use state::acl::Identities;
use state::prep::{Caller, Prep, Reconfigure, Standing};
use zab::Prepared;

use super::clients::{Clients, Errand, Pending, Phase, Verdict, move_cxid};
use super::settings::LocalSessions;
use crate::leader_state::{Office, Owner};
use crate::replica_state::Books;
use crate::sliced_close::Closing;

const ARENA_BYTES: usize = 64 * 1024;
const ARENA_RESERVE: usize = 2048;
/// The digest, which follows a txn's body.
const DIGEST_BYTES: usize = 12;

/// Who a write is from.
pub(super) struct Origin<'a> {
    pub owner: Owner,
    pub identities: &'a Identities,
    pub awaited: Option<&'a Pending>,
}

impl Books {
    pub fn office(&mut self) -> &mut Office {
        self.office.as_mut().expect("only a leader prepares txns")
    }

    fn header(&self, zxid: Zxid, session: SessionId, cxid: i32) -> TxnHeader {
        TxnHeader { session, cxid, zxid, time: self.time.wall_ms }
    }

    pub fn prepare_next(&mut self, zxid: Zxid, reconfigure: Reconfigure<'_>) -> Option<Prepared> {
        let of_txn = |txn| Prepared { txn: Some(txn), wants_sync: false };
        if self.closing.is_some() {
            return self.continue_closing().map(of_txn);
        }
        // A flood of writes must not keep a dead client's lock alive.
        let chore = self.prepare_chore(zxid);
        if chore.is_some() || self.closing.is_some() {
            return chore.map(of_txn);
        }
        self.warm_unsent();
        let pending = self.clients.unsent.pop_front()?;
        let (session, cxid) = (pending.session, pending.cxid);
        let origin = |identities| Origin { owner: Owner::Own, identities, awaited: Some(&pending) };
        let nobody = Identities::default();
        let txn = match &pending.errand {
            Errand::Write { opcode, body, identities, .. } => {
                let write = Forwarded { session, cxid, opcode: *opcode as i32, body };
                self.prepare_write(zxid, write, &origin(identities), reconfigure)
            }
            Errand::Open { timeout_ms, .. } => {
                let write = Forwarded {
                    session,
                    cxid,
                    opcode: OpCode::CreateSession as i32,
                    body: &timeout_ms.to_be_bytes(),
                };
                self.prepare_write(zxid, write, &origin(&nobody), reconfigure)
            }
            Errand::Resume { timeout_ms } if !self.local_sessions.contains(session) => {
                self.take_over(zxid, &pending, *timeout_ms)
            }
            Errand::Resume { .. } | Errand::Sync | Errand::CloseLocal => None,
        };
        let wants_sync = !pending.errand.makes_txn();
        if wants_sync {
            self.clients.mark_sent(pending);
        }
        Some(Prepared { txn, wants_sync })
    }

    /// Prepares the lookups of the next few writes. Nearly every kind begins with its path.
    fn warm_unsent(&mut self) {
        let Clients { unsent, warm_until, .. } = &mut self.clients;
        if let Some(first) = unsent.front().filter(|first| unsent.len() > 1 && first.number >= *warm_until) {
            let paths = unsent.iter().map(|pending| match &pending.errand {
                Errand::Write { body, .. } => Reader::new(body).buffer().ok().flatten().unwrap_or_default(),
                _ => &[],
            });
            *warm_until = first.number + self.tree.warm(paths).left() as u64;
        }
    }

    #[inline]
    fn prepare_chore(&mut self, zxid: Zxid) -> Option<Bytes> {
        let office = self.office.as_mut()?;
        if let Some(session) = office.condemned.pop_front() {
            let close = Forwarded { session, cxid: 0, opcode: OpCode::CloseSession as i32, body: &[] };
            let origin = Origin { owner: Owner::Own, identities: &Identities::default(), awaited: None };
            return self.prepare_write(zxid, close, &origin, &|_| Err(ErrorCode::Unimplemented));
        }
        let path = office.next_to_reap(&self.tree, self.time.now, self.time.wall_ms)?;
        Some(self.enact(
            self.header(zxid, SessionId::NONE, 0),
            Change::Delete { path: path.into(), reaped: true },
            None,
        ))
    }

    /// One of our own clients resumes its session.
    fn take_over(&mut self, zxid: Zxid, pending: &Pending, timeout_ms: i32) -> Option<Bytes> {
        if self.renew(pending.session, timeout_ms, Owner::Own) {
            return self
                .settings
                .ensemble
                .is_some()
                .then(|| self.record_move(zxid, pending.session, self.id));
        }
        if let Some(client) = self.clients.on(pending.conn, pending.session) {
            client.phase = Phase::Resuming(Verdict::Expired);
        }
        None
    }

    pub fn renew(&mut self, session: SessionId, timeout_ms: i32, owner: Owner) -> bool {
        self.counters.revalidations += 1;
        let now = self.time.now;
        self.office().sessions.resume(session, timeout_ms, owner, now)
    }

    /// An empty txn, by which a server that holds the session's old connection learns to close it.
    pub fn record_move(&mut self, zxid: Zxid, session: SessionId, to: ServerId) -> Bytes {
        self.enact(
            self.header(zxid, session, move_cxid(to)),
            Change::Error(ErrorCode::SessionMoved as i32),
            None,
        )
    }

    /// `None` if it has begun a [`Closing`].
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
            return Some(self.enact(
                header,
                Change::Error(ErrorCode::MarshallingError as i32),
                origin.awaited,
            ));
        };
        let now = self.time.now;
        match write {
            Write::CreateSession { timeout_ms } => {
                self.office().sessions.insert(session, timeout_ms, origin.owner, now)
            }
            Write::CloseSession => self.end_session(session),
            _ => {}
        }
        let caller =
            Caller { session, standing: self.standing(session, origin), identities: origin.identities };
        let (mut prep, mut config) = (Prep::new(&self.tree, &self.settings.rules, caller), String::new());
        let change = prep.judge(write, reconfigure, &mut config);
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
                self.begin_closing(
                    Closing::Proposing { header, listed, awaited: origin.awaited.cloned() },
                    origin.awaited,
                );
                None
            }
            change => Some(self.enact(header, change, origin.awaited)),
        }
    }

    fn end_session(&mut self, session: SessionId) {
        self.office().sessions.remove(session);
        if self.settings.local_sessions != LocalSessions::Off && self.tree.session_timeout(session).is_some()
        {
            self.office().ended.add(session);
        }
    }

    fn standing(&mut self, session: SessionId, origin: &Origin<'_>) -> Result<Standing, ErrorCode> {
        let asker = origin.owner;
        if let Some(owner) = self.office().sessions.owner_mut(session) {
            if *owner == Owner::Unknown {
                *owner = asker;
            }
            return if *owner == asker { Ok(Standing::Global) } else { Err(ErrorCode::SessionMoved) };
        }
        // Only a learner knows which of its sessions are local.
        let is_local = match asker {
            Owner::Learner(_) => {
                self.settings.local_sessions != LocalSessions::Off
                    && self.tree.session_timeout(session).is_none()
                    && !self.office().ended.contains(session)
            }
            _ => matches!(origin.awaited, Some(Pending { errand: Errand::Write { is_local: true, .. }, .. })),
        };
        if is_local { Ok(Standing::Local) } else { Err(ErrorCode::SessionExpired) }
    }

    /// Applies a change and returns its txn, or a refusal if ZooKeeper could not read that.
    pub fn enact(&mut self, header: TxnHeader, change: Change<'_>, awaited: Option<&Pending>) -> Bytes {
        if self.txn_arena.capacity() < ARENA_RESERVE {
            self.txn_arena = BytesMut::with_capacity(ARENA_BYTES);
        }
        let mut txn = Txn { header, change, digest: None };
        txn.encode(&mut self.txn_arena);
        let (length, limit) = (self.txn_arena.len() + DIGEST_BYTES, self.settings.rules.txn_limit);
        if length > limit {
            if self.may_warn() {
                tracing::warn!(
                    "refused a write of session {}: its txn of {length} bytes is over the limit of {limit}",
                    header.session
                );
            }
            self.txn_arena = BytesMut::new();
            return self.enact(header, Change::Error(ErrorCode::BadArguments as i32), awaited);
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
