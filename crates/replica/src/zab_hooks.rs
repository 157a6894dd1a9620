//! The books, as Zab uses them.

use std::mem;

use bytes::Bytes;
use proto::membership::Membership;
use proto::quorum::Forwarded;
use proto::time::Millis;
use proto::txn::{Change, Txn};
use proto::{OpCode, ServerId, SessionId, Zxid};
use state::acl::Identities;
use state::messages::{CloseReason, HOLD_LIMIT, Item, Service};
use state::prep::Reconfigure;
use state::session::{Passwords, lease_of};
use state::tree::{Root, State, Tree, path};
use zab::{Duty, Ledger, LinkId, Overdue, Prepared, Upstream};

use super::clients::{Errand, Phase, Verdict};
use super::propose::Origin;
use crate::leader_state::{Office, Owner};
use crate::replica_state::Books;
use crate::sliced_close::Closing;
use crate::txn_output::Recorder;

/// The body of a sync of `/`.
const SYNC_BODY: &[u8] = b"\0\0\0\x01/";

impl Ledger for Books {
    fn applied(&self) -> Zxid {
        self.tree.zxid()
    }

    fn tree(&self) -> &State {
        &self.tree
    }

    fn apply(&mut self, txn: &[u8]) {
        let txn = Txn::decode(txn).expect("it decoded when it was logged");
        if matches!(txn.change, Change::CloseSession { .. }) && self.needs_slices(txn.header.session) {
            if self.closing.is_none() {
                let awaited =
                    self.clients.awaiting(&txn.header).map(|(client, index)| client.in_flight[index].clone());
                self.begin_closing(Closing::Logged, awaited.as_ref());
            }
            self.close_slice(&txn.header);
        } else {
            self.closing = None;
            self.apply_logged(&txn);
        }
    }

    fn is_mid_txn(&self) -> bool {
        self.closing.is_some()
    }

    fn digest_error(&self) -> u64 {
        self.digest_error
    }

    fn compare_digest(&mut self, leaders: u64) {
        self.check_digest(leaders);
    }

    fn published(&self) -> Option<Zxid> {
        self.stream.published.as_ref().map(|root| root.zxid())
    }

    fn warm(&self, txns: &mut dyn Iterator<Item = &[u8]>) -> usize {
        self.tree.warm(txns.map(|txn| Txn::likely_path(txn).unwrap_or_default())).left()
    }

    fn seal(&mut self) {
        if self.closing.is_none() {
            self.stream.seal(&mut self.tree);
        }
    }

    fn oldest_sealed(&self) -> Option<Zxid> {
        self.stream.oldest_sealed()
    }

    fn publish_oldest(&mut self) {
        self.stream.publish_oldest();
    }

    fn root_at(&mut self, zxid: Zxid) -> Root {
        let root = if zxid == self.tree.zxid() && self.closing.is_none() {
            Some(self.tree.publish())
        } else {
            self.stream.published.clone()
        };
        root.filter(|root| root.zxid() == zxid).expect("a leader commits only whole batches")
    }

    fn replace_tree(&mut self, tree: Tree) {
        self.set_service(Service::Down);
        (self.recovered_root, self.digest_error, self.closing) = (None, 0, None);
        (self.tree, self.stream.published, self.stream.has_news) = (tree, None, false);
    }

    fn show_members(&mut self, members: &Membership) {
        // A reconfig's txn has already put its own wording there.
        let shown = self.tree.get(path::CONFIG).map(|node| node.stat().mzxid);
        if members.version.counter() == 0 || shown < Some(members.version) {
            let mut recorder =
                Recorder { batch: self.stream.staged(), zxid: members.version, body: None, parts: None };
            self.tree.set_config(&members.to_string(), members.version, self.time.wall_ms, &mut recorder);
        }
    }

    fn suspend(&mut self, hold_since: Option<Millis>) {
        (self.office, self.has_leader) = (None, false);
        self.touched.clear();
        let may_hold =
            |&since: &Millis| self.service == Service::Serving && self.time.now < since + HOLD_LIMIT;
        self.set_service(
            hold_since.filter(may_hold).map_or(Service::Down, |since| Service::Holding { since }),
        );
    }

    fn resume(&mut self, duty: Duty) {
        let serves_clients = duty != Duty::Lead { serves_clients: false };
        let was_holding = matches!(self.service, Service::Holding { .. }) && serves_clients;
        // Held reads must be answered from the steps that they waited for.
        self.set_service(if was_holding { Service::Serving } else { Service::Down });
        assert!(self.closing.is_none(), "service begins between two txns");
        (self.has_leader, self.recovered_root) = (true, None);
        self.stream.staged();
        self.seal();
        while self.oldest_sealed().is_some() {
            self.publish_oldest();
        }
        if serves_clients {
            self.set_service(Service::Serving);
        }
        self.clients.resend_in_flight();
        let now = self.time.now;
        for (_, session) in self.local_sessions.deadlines().collect::<Vec<_>>() {
            self.local_sessions.touch(session, None, now);
        }
        match duty {
            Duty::Learn { seen_as } => self.seen_as = seen_as,
            Duty::Lead { .. } => {
                let mut office = Office::new(&self.tree, self.settings.tick, self.settings.reaper, now);
                // A resume may have changed the timeout that the tree has.
                for (session, _) in self.tree.sessions() {
                    office.sessions.touch(
                        session,
                        self.clients.get(session).map(|client| client.timeout_ms),
                        now,
                    );
                }
                (self.office, self.seen_as, self.digest_error) = (Some(office), Some(self.id), 0);
            }
        }
    }

    fn serve_read_only(&mut self) -> bool {
        self.set_service(Service::Down);
        let Some(root) = self.stream.published.clone().or(self.recovered_root.clone()) else { return false };
        self.stream.announce(Item::Step(root));
        self.set_service(Service::ReadOnly);
        true
    }

    fn shortest_lease(&self) -> Millis {
        self.clients.shortest_lease.unwrap_or(Millis::NEVER)
    }

    fn set_confirmed_at(&mut self, at: Millis) {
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

    fn passwords(&mut self) -> (&mut Passwords, &State) {
        (&mut self.passwords, &self.tree)
    }

    fn forward(&mut self, send: &mut dyn FnMut(Upstream<'_>)) {
        while let Some(pending) = self.clients.unsent.pop_front() {
            let session = pending.session;
            let request =
                |opcode: OpCode, body| Forwarded { session, cxid: pending.cxid, opcode: opcode as i32, body };
            match &pending.errand {
                Errand::Write { opcode, body, identities, .. } => {
                    send(Upstream::Request(request(*opcode, body), identities.as_slice()))
                }
                Errand::Open { timeout_ms, .. } => {
                    let open =
                        Forwarded { body: &timeout_ms.to_be_bytes(), ..request(OpCode::CreateSession, &[]) };
                    send(Upstream::Request(open, &[]));
                }
                errand => {
                    if let Errand::Resume { timeout_ms } = errand
                        && !self.local_sessions.contains(session)
                    {
                        send(Upstream::Revalidate(session, *timeout_ms));
                    }
                    // After a resume, the sync lets all that the old connection sent come out first.
                    send(Upstream::Request(request(OpCode::Sync, SYNC_BODY), &[]));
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
        if let Some(root) = self.stream.published.clone().filter(|_| pending.follows_read) {
            self.stream.announce(Item::Step(root));
        }
        self.settle_sync(&pending).into_iter().flatten().for_each(|item| self.stream.announce(item));
    }

    fn on_session_invalid(&mut self, session: SessionId) {
        if let Some(Phase::Resuming(verdict)) = self.clients.get_mut(session).map(|client| &mut client.phase)
        {
            *verdict = Verdict::Expired;
        }
    }

    fn touch(&mut self, session: SessionId, timeout_ms: i32) {
        match &mut self.office {
            Some(office) => office.sessions.touch(session, Some(timeout_ms), self.time.now),
            None if self.tree.session_timeout(session).is_some() => {
                self.touched.insert(session, timeout_ms);
            }
            None => {}
        }
    }

    fn take_touched(&mut self) -> Vec<(SessionId, i32)> {
        // Each takes 12 bytes of a packet that the leader must be able to read.
        let mut touched: Vec<_> = mem::take(&mut self.touched).into_iter().collect();
        self.touched.extend(touched.drain(touched.len().min(self.settings.rules.txn_limit / 12)..));
        touched
    }

    fn unused_session_id(&mut self) -> SessionId {
        self.new_session_id()
    }

    fn expects_long_step(&mut self, forwarded: Option<&Forwarded<'_>>) -> bool {
        match forwarded {
            Some(request) => self.tree.may_count_for_long(request.opcode, request.body),
            None => mem::take(&mut self.expects_long_step),
        }
    }

    fn prepare_own(&mut self, zxid: Zxid, reconfigure: Reconfigure<'_>) -> Option<Prepared> {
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
        let Some(office) = &mut self.office else { return };
        for session in office.sessions.due(heard_through) {
            let (deadline, timeout_ms) = office.sessions.deadline_of(session).expect("it is due");
            let overdue = |owner| Overdue { owner, deadline, lease: lease_of(timeout_ms) };
            match office.sessions.owner_mut(session) {
                Some(Owner::Learner(link)) if must_wait(overdue(Some(*link))) => continue,
                Some(Owner::Unknown) if must_wait(overdue(None)) => continue,
                _ => office.sessions.remove(session),
            };
            tracing::info!("session {session} has expired after {timeout_ms} ms of silence");
            office.condemned.push_back(session);
            self.counters.sessions_expired += 1;
        }
    }
}
