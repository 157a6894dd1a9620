//! The books, as Zab uses them.

use std::mem;

use bytes::Bytes;
use proto::membership::Membership;
use proto::quorum::Forwarded;
use proto::time::{Millis, Moment};
use proto::txn::{Change, Txn};
use proto::{OpCode, ServerId, SessionId, Zxid};
use state::acl::Identities;
use state::messages::{CloseReason, Item, SUSPENSION_LIMIT, ServingState};
use state::prep::Reconfigure;
use state::session::{Passwords, SessionExpiry, lease_of};
use state::tree::{Tree, TreeData, TreeView, path};
use zab::{Application, LinkId, Overdue, Prepared, ServingRole, UpstreamMessage};

use super::propose::Origin;
use crate::clients::{RequestKind, ResumeOutcome, SessionPhase};
use crate::leader_state::{LeaderState, Owner};
use crate::replica_state::ReplicaState;
use crate::replica_state::sliced_close::SlicedClose;
use crate::txn_output::OutputBuilder;

/// The body of a sync of `/`.
const SYNC_BODY: &[u8] = b"\0\0\0\x01/";

impl Application for ReplicaState {
    fn applied(&self) -> Zxid {
        self.tree.zxid()
    }

    fn tree(&self) -> &TreeData {
        &self.tree
    }

    fn apply(&mut self, txn: &[u8]) {
        let txn = Txn::decode(txn).expect("it decoded when it was logged");
        if matches!(txn.change, Change::CloseSession { .. }) && self.needs_slices(txn.header.session) {
            if self.sliced_close.is_none() {
                let awaited =
                    self.clients.awaiting(&txn.header).map(|(client, index)| client.in_flight[index].clone());
                self.begin_sliced_close(SlicedClose::Logged, awaited.as_ref());
            }
            self.close_slice(&txn.header);
        } else {
            self.sliced_close = None;
            self.apply_logged(&txn);
        }
    }

    fn is_mid_txn(&self) -> bool {
        self.sliced_close.is_some()
    }

    fn digest_error(&self) -> u64 {
        self.digest_error
    }

    fn compare_digest(&mut self, leaders: u64) {
        self.check_digest(leaders);
    }

    fn published(&self) -> Option<Zxid> {
        self.stream.published.as_ref().map(|view| view.zxid())
    }

    fn prefetch(&self, txns: &mut dyn Iterator<Item = &[u8]>) -> usize {
        self.tree.prefetch(txns.map(|txn| Txn::peek_path(txn).unwrap_or_default())).left()
    }

    fn seal(&mut self) {
        if self.sliced_close.is_none() {
            self.stream.seal(&mut self.tree);
        }
    }

    fn oldest_sealed(&self) -> Option<Zxid> {
        self.stream.oldest_sealed()
    }

    fn commit_oldest(&mut self) {
        self.stream.commit_oldest();
    }

    fn view_at(&mut self, zxid: Zxid) -> TreeView {
        let view = if zxid == self.tree.zxid() && self.sliced_close.is_none() {
            Some(self.tree.freeze())
        } else {
            self.stream.published.clone()
        };
        view.filter(|view| view.zxid() == zxid).expect("a leader commits only whole batches")
    }

    fn replace_tree(&mut self, tree: Tree) {
        self.set_serving(ServingState::Down);
        (self.recovered_view, self.digest_error, self.sliced_close) = (None, 0, None);
        (self.tree, self.stream.published, self.stream.commit_unreported) = (tree, None, false);
    }

    fn show_members(&mut self, members: &Membership) {
        // A reconfig's txn has already put its own wording there.
        let shown = self.tree.get(path::CONFIG).map(|node| node.stat().mzxid);
        if members.version.counter() == 0 || shown < Some(members.version) {
            let mut output =
                OutputBuilder { batch: self.stream.staged(), zxid: members.version, body: None, parts: None };
            self.tree.set_config(&members.to_string(), members.version, self.time.wall_ms, &mut output);
        }
    }

    fn suspend(&mut self, since: Option<Moment>) {
        (self.leader, self.has_leader) = (None, false);
        self.touched.clear();
        let may_suspend = |&since: &Moment| {
            self.serving == ServingState::Serving && self.time.now < since + SUSPENSION_LIMIT
        };
        self.set_serving(
            since.filter(may_suspend).map_or(ServingState::Down, |since| ServingState::Suspended { since }),
        );
    }

    fn resume(&mut self, role: ServingRole) {
        let serves_clients = role != ServingRole::Lead { serves_clients: false };
        let was_suspended = matches!(self.serving, ServingState::Suspended { .. }) && serves_clients;
        // Held reads must be answered from the steps that they waited for.
        self.set_serving(if was_suspended { ServingState::Serving } else { ServingState::Down });
        assert!(self.sliced_close.is_none(), "service begins between two txns");
        (self.has_leader, self.recovered_view) = (true, None);
        self.stream.staged();
        self.seal();
        while self.oldest_sealed().is_some() {
            self.commit_oldest();
        }
        if serves_clients {
            self.set_serving(ServingState::Serving);
        }
        self.clients.resend_in_flight();
        let now = self.time.now;
        for (_, session) in self.local_sessions.deadlines().collect::<Vec<_>>() {
            self.local_sessions.touch(session, None, now);
        }
        match role {
            ServingRole::Learn { seen_as } => self.seen_as = seen_as,
            ServingRole::Lead { .. } => {
                let mut leader = LeaderState::new(&self.tree, self.settings.tick, self.settings.reaper, now);
                // A resume may have changed the timeout that the tree has.
                for (session, _) in self.tree.sessions() {
                    leader.sessions.touch(
                        session,
                        self.clients.get(session).map(|client| client.timeout_ms),
                        now,
                    );
                }
                (self.leader, self.seen_as, self.digest_error) = (Some(leader), Some(self.id), 0);
            }
        }
    }

    fn serve_read_only(&mut self) -> bool {
        self.set_serving(ServingState::Down);
        let Some(view) = self.stream.published.clone().or(self.recovered_view.clone()) else { return false };
        self.stream.announce(Item::View(view));
        self.set_serving(ServingState::ReadOnly);
        true
    }

    fn shortest_lease(&self) -> Millis {
        self.clients.shortest_lease.unwrap_or(Millis::FOREVER)
    }

    fn set_confirmed_at(&mut self, at: Moment) {
        self.confirmed_at = at;
    }

    fn end_leases_within(&mut self, silence: Millis) {
        let closed = self.close_where(usize::MAX, |client| lease_of(client.timeout_ms) <= silence);
        self.clients.shortest_lease =
            self.clients.iter().map(|(_, client)| lease_of(client.timeout_ms)).min();
        if closed > 0 {
            tracing::warn!(
                "closed {closed} connections: after {} ms without a quorum, their sessions may expire",
                silence.0
            );
        }
    }

    fn passwords(&mut self) -> (&mut Passwords, &TreeData) {
        (&mut self.passwords, &self.tree)
    }

    fn forward(&mut self, send: &mut dyn FnMut(UpstreamMessage<'_>)) {
        while let Some(pending) = self.clients.unsent.pop_front() {
            let session = pending.session;
            let request =
                |opcode: OpCode, body| Forwarded { session, cxid: pending.cxid, opcode: opcode as i32, body };
            match &pending.kind {
                RequestKind::Write { opcode, body, identities, .. } => {
                    send(UpstreamMessage::Request(request(*opcode, body), identities.as_slice()))
                }
                RequestKind::Open { timeout_ms, .. } => {
                    let open =
                        Forwarded { body: &timeout_ms.to_be_bytes(), ..request(OpCode::CreateSession, &[]) };
                    send(UpstreamMessage::Request(open, &[]));
                }
                kind => {
                    if let RequestKind::Resume { timeout_ms } = kind
                        && !self.local_sessions.contains(session)
                    {
                        send(UpstreamMessage::Revalidate(session, *timeout_ms));
                    }
                    // After a resume, the sync lets all that the old connection sent come out first.
                    send(UpstreamMessage::Request(request(OpCode::Sync, SYNC_BODY), &[]));
                }
            }
            self.clients.mark_sent(pending);
        }
    }

    fn on_synced(&mut self) {
        let Some((session, number)) = self.clients.syncs.pop_front() else { return };
        let Some(client) = self.clients.get_mut(session) else { return };
        let Some(pending) = client.in_flight.pop_front_if(|pending| pending.number == number) else {
            if client.in_flight.front().is_some_and(|unanswered| unanswered.number < number) {
                self.close_now(session, CloseReason::NotServing);
            }
            return;
        };
        if let Some(view) = self.stream.published.clone().filter(|_| pending.follows_read) {
            self.stream.announce(Item::View(view));
        }
        self.answer_sync(&pending).into_iter().flatten().for_each(|item| self.stream.announce(item));
    }

    fn on_session_invalid(&mut self, session: SessionId) {
        if let Some(SessionPhase::Resuming(outcome)) =
            self.clients.get_mut(session).map(|client| &mut client.phase)
        {
            *outcome = ResumeOutcome::Expired;
        }
    }

    fn touch(&mut self, session: SessionId, timeout_ms: i32) {
        match &mut self.leader {
            Some(leader) => leader.sessions.touch(session, Some(timeout_ms), self.time.now),
            None if self.tree.session_timeout(session).is_some() => {
                self.touched.insert(session, timeout_ms);
            }
            None => {}
        }
    }

    fn take_touched(&mut self) -> Vec<(SessionId, i32)> {
        // Each takes 12 bytes of a packet that the leader must be able to read.
        let mut touched: Vec<_> = mem::take(&mut self.touched).into_iter().collect();
        self.touched.extend(touched.drain(touched.len().min(self.settings.prep.txn_limit / 12)..));
        touched
    }

    fn unused_session_id(&mut self) -> SessionId {
        self.new_session_id()
    }

    fn expects_long_step(&mut self, forwarded: Option<&Forwarded<'_>>) -> bool {
        match forwarded {
            Some(request) => self.tree.may_start_long_quota_count(request.opcode, request.body),
            None => mem::take(&mut self.expects_long_step),
        }
    }

    fn prepare_local(&mut self, zxid: Zxid, reconfigure: Reconfigure<'_>) -> Option<Prepared> {
        self.prepare_next(zxid, reconfigure)
    }

    fn prepare(
        &mut self,
        zxid: Zxid,
        from: LinkId,
        write: Forwarded<'_>,
        who: &Identities,
        reconfigure: Reconfigure<'_>,
    ) -> Option<Bytes> {
        self.prepare_write(
            zxid,
            write,
            &Origin { owner: Owner::Learner(from), identities: who, awaited: None },
            reconfigure,
        )
    }

    fn move_session(
        &mut self,
        zxid: Zxid,
        (link, server): (LinkId, ServerId),
        session: SessionId,
        timeout_ms: i32,
    ) -> Option<Bytes> {
        self.renew(session, timeout_ms, Owner::Learner(link)).then(|| self.record_move(zxid, session, server))
    }

    fn expire_sessions(&mut self, must_wait: &dyn Fn(Overdue) -> bool) {
        let heard_through = self.heard_through();
        let Some(leader) = &mut self.leader else { return };
        for session in leader.sessions.due(heard_through) {
            let SessionExpiry { deadline, timeout_ms } =
                leader.sessions.expiry_of(session).expect("it is due");
            let overdue = |owner| Overdue { owner, deadline, lease: lease_of(timeout_ms) };
            match leader.sessions.owner_mut(session) {
                Some(Owner::Learner(link)) if must_wait(overdue(Some(*link))) => continue,
                Some(Owner::Unknown) if must_wait(overdue(None)) => continue,
                _ => leader.sessions.remove(session),
            };
            tracing::info!("session {session} has expired after {timeout_ms} ms of silence");
            leader.expired.push_back(session);
            self.counters.sessions_expired += 1;
        }
    }
}
