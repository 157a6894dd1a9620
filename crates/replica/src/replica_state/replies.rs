//! Telling this server's clients what came of their requests, and of their sessions.

use proto::time::Millis;
use proto::txn::{Change, Txn};
use proto::{ErrorCode, SessionId, Zxid};
use state::messages::{CloseReason, Item};
use state::session::IssuedPassword;

use super::ReplicaState;
use crate::clients::{InFlightRequest, LocalClient, RequestKind, ResumeOutcome, SessionPhase, is_move_cxid};
use crate::txn_output;

impl ReplicaState {
    /// Prepares the stream for a reply to `request`. Returns whether its connection is still there.
    pub fn answer_earlier_syncs(&mut self, request: &InFlightRequest) -> bool {
        loop {
            let Some(client) = self.clients.if_current(request.conn, request.session) else { return false };
            // A committed write shows all that an earlier sync was to show.
            let Some(earlier) = client.take_earlier_than(request.number) else {
                if request.follows_read && client.replied_in == Some(self.stream.segment()) {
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

    pub fn answer(&mut self, txn: &Txn<'_>, request: &InFlightRequest) {
        let conn = request.conn;
        let session = request.session;
        if let RequestKind::Open { waiting, .. } = request.kind {
            return match (&txn.change, self.clients.get_mut(session)) {
                (Change::CreateSession { .. }, Some(_)) if waiting => {
                    let connected = self.finish_handshake(session);
                    self.stream.staged().items.push(connected);
                }
                (Change::CreateSession { .. }, Some(client)) => client.phase = SessionPhase::Open,
                _ => self.close_after_commit(session, CloseReason::NotServing),
            };
        }
        let is_unknown_to_leader = self.is_unknown_to_leader(request);
        let err = txn_output::finish(&txn.change, &mut self.reply_body, |err| match err {
            // A Java leader calls a local session expired when it asks for an ephemeral node.
            ErrorCode::SessionExpired if self.local_sessions.contains(session) => {
                ErrorCode::EphemeralOnLocalSession
            }
            ErrorCode::BadArguments if is_unknown_to_leader => ErrorCode::Unimplemented,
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
    pub fn on_foreign_txn(&mut self, txn: &Txn<'_>) {
        let session = txn.header.session;
        let cxid = txn.header.cxid;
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
                let is_ours = self.serving.is_move_to_us(cxid);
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
    pub fn answer_sync(&mut self, request: &InFlightRequest) -> [Option<Item>; 2] {
        let published = self.stream.committed().map_or(self.tree.zxid(), |view| view.zxid());
        self.answer_sync_at(request, published)
    }

    /// `zxid` is that of the answer's place in the stream, so that a connection's zxids never fall.
    fn answer_sync_at(&mut self, request: &InFlightRequest, zxid: Zxid) -> [Option<Item>; 2] {
        let conn = request.conn;
        let session = request.session;
        let reply = Item::Reply { conn, zxid, err: ErrorCode::Ok, body: 0..0 };
        let Some(client) = self.clients.if_current(conn, session) else { return [None, None] };
        let items = match (&request.kind, client.phase) {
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

    /// Ends the handshake of an attached client.
    pub fn finish_handshake(&mut self, session: SessionId) -> Item {
        let client = self.clients.get_mut(session).expect("it is attached");
        let IssuedPassword { password, is_secret } = self.passwords.issue(session, client.has_secret);
        client.phase = SessionPhase::Open;
        client.has_secret = Some(is_secret);
        // Requests may be sent ahead of the reply, but the first ping is a third of the timeout after it.
        client.is_replied_after = self.time.now + Millis::of_timeout(client.timeout_ms / 4);
        Item::Connected { conn: client.conn, session, password }
    }

    pub fn close_now(&mut self, session: SessionId, reason: CloseReason) {
        if let Some(client) = self.clients.detach(session) {
            self.stream.send_now(Item::Close { conn: client.conn, reason });
        }
    }

    /// Returns how many connections it closed.
    pub fn close_where(
        &mut self,
        at_most: usize,
        reason: CloseReason,
        must_close: impl Fn(&LocalClient) -> bool,
    ) -> usize {
        let mut sessions = self.clients.sessions_where(must_close);
        sessions.truncate(at_most);
        sessions.iter().for_each(|&session| self.close_now(session, reason));
        sessions.len()
    }
}
