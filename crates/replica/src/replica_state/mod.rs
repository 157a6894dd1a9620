//! The tree and this server's clients: applying txns, and telling clients what came of them.

mod propose;
pub mod sliced_close;
mod submissions;
mod zab_hooks;

use std::collections::BTreeMap;

use bytes::BytesMut;
use measure::LogThrottle;
use proto::time::{Millis, Moment};
use proto::txn::{Change, Txn};
use proto::{ErrorCode, ServerId, SessionId, Zxid};
use state::messages::{CloseReason, Item, SUSPENSION_LIMIT, ServingState};
use state::session::{Passwords, SessionIds, SessionTracker};
use state::tree::{Tree, TreeView};
use zab::storage_commands::{Command, SavedPasswords};

use super::Time;
use super::clients::{
    InFlightRequest, LocalClients, RequestKind, ResumeOutcome, SessionPhase, is_move_cxid, move_cxid,
};
use super::settings::Settings;
use super::status::Counters;
use crate::commit_stream::BatchBuilder;
use crate::leader_state::LeaderState;
use crate::replica_state::sliced_close::SlicedClose;
use crate::txn_output;
use crate::txn_output::OutputBuilder;

/// Repeated warnings of one kind are this far apart.
const WARNING_GAP: Millis = Millis(1000);

pub(crate) struct ReplicaState {
    pub settings: Settings,
    pub id: ServerId,
    /// The id that the leader puts in the txn for a session's move to us, if that is known.
    pub seen_as: Option<ServerId>,
    pub time: Time,
    pub tree: Tree,
    /// The last state that the files show to be committed, until a newer one is published.
    pub recovered_view: Option<TreeView>,
    /// The tree's digest less the leader's, when they were last compared.
    pub digest_error: u64,
    /// Set while the tree has only part of a closeSession.
    pub sliced_close: Option<SlicedClose>,
    /// One of our clients has asked for something that may hold up heartbeats.
    pub expects_long_step: bool,
    pub passwords: Passwords,
    pub stream: BatchBuilder,
    pub serving: ServingState,
    /// When the leader last had a quorum, as far as we know. `NEVER` without a leader.
    pub confirmed_at: Moment,
    /// Whether there is a leader. A leader that serves no clients is `Down` all the same.
    pub has_leader: bool,
    pub clients: LocalClients,
    pub leader: Option<LeaderState>,
    pub local_sessions: SessionTracker<()>,
    pub session_ids: SessionIds,
    /// Sessions heard from since the leader's last PING.
    pub touched: BTreeMap<SessionId, i32>,
    /// For each shard, the time through which its activity is known.
    pub heard_through: Vec<Moment>,
    pub txn_arena: BytesMut,
    pub counters: Counters,
    pub quota_refusals: BTreeMap<String, u64>,
    reply_body: Vec<u8>,
    warnings: LogThrottle,
}

impl ReplicaState {
    pub fn new(settings: Settings, tree: Tree, saved_passwords: Option<&[u8]>, time: Time) -> Self {
        let mut passwords = Passwords::new(settings.passwords.clone(), saved_passwords);
        passwords.set_time(time.now, time.wall_ms);
        // ZooKeeper numbers a standalone server's sessions as those of server 1.
        let id = settings.ensemble.as_ref().map_or(ServerId(1), |ensemble| ensemble.id);
        Self {
            id,
            seen_as: Some(id),
            time,
            tree,
            recovered_view: None,
            digest_error: 0,
            sliced_close: None,
            expects_long_step: false,
            passwords,
            stream: BatchBuilder::default(),
            serving: ServingState::Down,
            confirmed_at: Moment::NEVER,
            has_leader: false,
            clients: LocalClients::default(),
            leader: None,
            local_sessions: SessionTracker::new(settings.tick),
            session_ids: SessionIds::new(id, time.wall_ms),
            touched: BTreeMap::new(),
            heard_through: vec![time.now; settings.shards],
            txn_arena: BytesMut::new(),
            counters: Counters::default(),
            quota_refusals: BTreeMap::new(),
            reply_body: Vec::new(),
            warnings: LogThrottle::new(1, WARNING_GAP),
            settings,
        }
    }

    pub fn may_warn(&mut self) -> bool {
        self.warnings.allows(self.time.now)
    }

    pub fn set_serving(&mut self, serving: ServingState) {
        if self.serving == ServingState::ReadOnly {
            self.local_sessions = SessionTracker::new(self.settings.tick);
        }
        if serving == ServingState::Down {
            self.clients.clear();
            self.stream.discard();
        }
        if self.serving != serving {
            self.serving = serving;
            self.stream.announce(Item::ServingState(serving));
        }
    }

    #[inline]
    pub fn save_passwords(&mut self, storage: &mut Vec<Command>) {
        storage.extend(
            self.passwords.take_save(&self.tree).map(|file| Command::SavePasswords(SavedPasswords(file))),
        );
    }

    pub fn suspension_ends_at(&self) -> Moment {
        match self.serving {
            ServingState::Suspended { since } => since + SUSPENSION_LIMIT,
            _ => Moment::NEVER,
        }
    }

    /// Whether anyone will be told of the txns that are applied now.
    pub fn has_clients_to_notify(&self) -> bool {
        self.has_leader || matches!(self.serving, ServingState::Suspended { .. })
    }

    /// Applies a txn that came through the log, and finds out whether a client here waits for it.
    pub fn apply_logged(&mut self, txn: &Txn<'_>) {
        let awaited =
            self.clients.awaiting(&txn.header).and_then(|(client, index)| client.in_flight.remove(index));
        self.apply_for(txn, awaited.as_ref());
        if let Some(expected) = txn.digest.filter(|_| self.settings.digest_enabled) {
            self.check_digest(expected);
        }
    }

    #[inline]
    pub fn check_digest(&mut self, expected: u64) {
        let (zxid, digest) = (self.tree.zxid(), self.tree.digest());
        self.digest_error = digest.wrapping_sub(expected);
        if self.digest_error != 0 {
            self.counters.digest_mismatches += 1;
            if self.may_warn() {
                tracing::error!(
                    "DIGEST MISMATCH at {zxid}: the leader has {expected:#x} and this server {digest:#x}"
                );
            }
        }
    }

    /// `awaited` is the request of one of our clients that the txn answers.
    pub fn apply_for(&mut self, txn: &Txn<'_>, awaited: Option<&InFlightRequest>) {
        self.counters.commits += 1;
        if !self.has_clients_to_notify() {
            return self.tree.apply(txn, &mut ());
        }
        let session = txn.header.session;
        let awaited = awaited.filter(|pending| self.answer_earlier_syncs(pending));
        if self.settings.is_audited && matches!(txn.change, Change::CloseSession { .. }) {
            self.report_orphans(session, usize::MAX);
        }
        self.reply_body.clear();
        let mut output = OutputBuilder {
            batch: self.stream.staged(),
            zxid: txn.header.zxid,
            body: awaited.map(|_| &mut self.reply_body),
            parts: awaited.and_then(txn_output::parts_of),
        };
        self.tree.apply(txn, &mut output);
        match awaited {
            Some(pending) => self.answer(txn, pending),
            None if self.clients.get(session).is_some() => self.on_foreign_txn(txn),
            None => {}
        }
    }

    #[cold]
    pub fn report_orphans(&mut self, session: SessionId, count: usize) {
        let paths = Vec::from_iter(self.tree.ephemerals_of(session).take(count)).join("\n");
        if !paths.is_empty() {
            let batch = self.stream.staged();
            let paths = batch.keep(paths.as_bytes());
            batch.items.push(Item::Orphans { session, paths });
        }
    }

    /// Prepares the stream for a reply to `pending`. Returns whether its connection is still there.
    pub fn answer_earlier_syncs(&mut self, pending: &InFlightRequest) -> bool {
        loop {
            let Some(client) = self.clients.on(pending.conn, pending.session) else { return false };
            // A committed write shows all that an earlier sync was to show.
            let Some(earlier) = client.in_flight.pop_front_if(|earlier| earlier.number < pending.number)
            else {
                if pending.follows_read && client.replied_in == Some(self.stream.segment()) {
                    self.stream.end_segment(&mut self.tree);
                }
                client.replied_in = Some(self.stream.segment());
                return true;
            };
            self.answer_earlier_syncs(&earlier);
            for item in self.answer_sync_at(&earlier, self.tree.zxid()).into_iter().flatten() {
                self.stream.staged().items.push(item);
            }
        }
    }

    fn answer(&mut self, txn: &Txn<'_>, pending: &InFlightRequest) {
        let (conn, session) = (pending.conn, pending.session);
        if let RequestKind::Open { waiting, .. } = pending.kind {
            return match (&txn.change, self.clients.get_mut(session)) {
                (Change::CreateSession { .. }, Some(_)) if waiting => {
                    let connected = self.finish_handshake(session);
                    self.stream.staged().items.push(connected);
                }
                (Change::CreateSession { .. }, Some(client)) => client.phase = SessionPhase::Open,
                _ => self.close_after_commit(session, CloseReason::NotServing),
            };
        }
        // A Java leader calls a local session expired when it asks for an ephemeral node.
        let err = txn_output::finish(&txn.change, &mut self.reply_body, |err| match err {
            ErrorCode::SessionExpired if self.local_sessions.contains(session) => {
                ErrorCode::EphemeralOnLocalSession
            }
            err => err,
        });
        if err == ErrorCode::SessionMoved {
            return self.close_after_commit(session, CloseReason::SessionMoved);
        }
        let batch = self.stream.staged();
        let body = batch.keep(&self.reply_body);
        batch.items.push(Item::Reply { conn, zxid: txn.header.zxid, err, body });
        if matches!(txn.change, Change::CloseSession { .. }) {
            self.close_after_commit(session, CloseReason::SessionClosed);
        }
    }

    /// A txn of a session that is connected here, which that connection did not ask for.
    fn on_foreign_txn(&mut self, txn: &Txn<'_>) {
        let (session, cxid) = (txn.header.session, txn.header.cxid);
        let is_only_proposed = self.settings.ensemble.is_some() && self.leader.is_some();
        let Some(client) = self.clients.get_mut(session) else { return };
        let is_refusal = |change: &Change<'_>| *change == Change::Error(ErrorCode::SessionMoved as i32);
        match (&txn.change, &mut client.phase) {
            // The answer to the resume could be due before the close is committed.
            (Change::CloseSession { .. }, SessionPhase::Resuming(_)) if is_only_proposed => {
                self.close_now(session, CloseReason::NotServing);
            }
            (Change::CloseSession { .. }, SessionPhase::Resuming(outcome)) => {
                *outcome = ResumeOutcome::Expired
            }
            (Change::CloseSession { .. }, _) => self.close_after_commit(session, CloseReason::SessionExpired),
            (_, SessionPhase::Resuming(outcome @ (ResumeOutcome::Accepted | ResumeOutcome::Superseded)))
                if is_move_cxid(cxid) =>
            {
                let is_ours = self.seen_as.is_none_or(|server| cxid == move_cxid(server));
                *outcome = if is_ours { ResumeOutcome::Accepted } else { ResumeOutcome::Superseded };
            }
            // What its last connection left behind.
            (_, SessionPhase::Resuming(_)) => {}
            _ if client.is_local => {}
            (Change::Multi(parts), _) if parts.first().is_some_and(is_refusal) => {}
            (change, _) if is_refusal(change) && !is_move_cxid(cxid) => {}
            _ => self.close_after_commit(session, CloseReason::SessionMoved),
        }
    }

    fn close_after_commit(&mut self, session: SessionId, reason: CloseReason) {
        if let Some(client) = self.clients.detach(session) {
            self.stream.staged().items.push(Item::Close { conn: client.conn, reason });
        }
    }

    /// What a connection is told once its sync, or what stands in for one, is answered.
    pub fn answer_sync(&mut self, pending: &InFlightRequest) -> [Option<Item>; 2] {
        let published = self.stream.published.as_ref().map_or(self.tree.zxid(), |view| view.zxid());
        self.answer_sync_at(pending, published)
    }

    /// `zxid` is that of the answer's place in the stream, so that a connection's zxids never fall.
    fn answer_sync_at(&mut self, pending: &InFlightRequest, zxid: Zxid) -> [Option<Item>; 2] {
        let (conn, session) = (pending.conn, pending.session);
        let reply = Item::Reply { conn, zxid, err: ErrorCode::Ok, body: 0..0 };
        let Some(client) = self.clients.on(conn, session) else { return [None, None] };
        let items = match (&pending.kind, client.phase) {
            (RequestKind::CloseLocal, _) => {
                self.local_sessions.remove(session);
                [Some(reply), Some(Item::Close { conn, reason: CloseReason::SessionClosed })]
            }
            (RequestKind::Resume { .. }, SessionPhase::Resuming(ResumeOutcome::Expired)) => {
                [Some(Item::Expired { conn }), None]
            }
            (RequestKind::Resume { .. }, SessionPhase::Resuming(ResumeOutcome::Superseded)) => {
                [Some(Item::Close { conn, reason: CloseReason::SessionMoved }), None]
            }
            (RequestKind::Resume { .. }, _) => return [Some(self.finish_handshake(session)), None],
            _ => return [Some(reply), None],
        };
        self.clients.detach(session);
        items
    }
}
