//! The leading role. Once its handshake is over, a leader proposes, counts ACKs and commits, until it
//! loses its quorum or resigns.

mod backlog;
pub mod handshake;

use std::collections::VecDeque;
use std::mem;

use bytes::{BufMut, Bytes};
use measure::Summary;
use proto::membership::Membership;
use proto::quorum::{Forwarded, Packet, PacketKind, put_packet};
use proto::time::{Millis, Moment};
use proto::write::Reconfig;
use proto::{Epoch, ErrorCode, OpCode, ServerId, Zxid};
use state::acl::Identities;

use crate::application::{Application, CommitStream, RoleChange, ServingRole};
use crate::heartbeat::Nonce;
use crate::leader::backlog::{Backlog, Backlogged};
use crate::leader::handshake::{EPOCH_LEAD_MAX, HandshakePhase, LeaderHandshake};
use crate::learner_master::learner_handler::{HandlerStage, LearnerAnswer, LearnerHandler};
use crate::learner_master::{LearnerError, LearnerMaster, LearnerRequest, digests, passwords};
use crate::links::LinkId;
use crate::peer_state::PeerState;
use crate::peer_state::recent_log::LAG_BYTES_MAX;
use crate::role::{RoleCarryover, RoleExit, RoleResult};
use crate::status::LeaderStatus;

/// No more is proposed while this much is uncommitted.
const OPEN_BYTES_MAX: u64 = 32 << 20;

/// How long a leader that is leaving waits for its open proposals.
const RESIGNING_MAX: Millis = Millis(1000);
/// Long enough for a packet to be handed to the kernel.
const ANNOUNCING: Millis = Millis(5);

/// An answer that is due once all through `after` is committed, and a quorum has shown that it
/// still followed us after the question came.
struct PendingSync {
    after: Zxid,
    nonce: Nonce,
    /// `None` for our own clients.
    to: Option<(LinkId, LearnerAnswer)>,
}

struct Resignation {
    reason: &'static str,
    wanted_successor: Option<ServerId>,
    deadline: Moment,
}

pub(crate) struct Leader {
    pub learners: LearnerMaster,
    pub handshake: LeaderHandshake,
    since: Moment,
    committed: Zxid,
    next_zxid: Zxid,
    pending_syncs: VecDeque<PendingSync>,
    backlog: Backlog,
    /// The identities of the last forwarded request, encoded and decoded.
    last_forwarded_as: (Vec<u8>, Identities),
    /// Kept between polls, or under a flood whoever went first would take all the room.
    is_backlogs_turn: bool,
    resignation: Option<Resignation>,
    /// Nothing is proposed until then, as a warning to the followers has to leave first.
    announcing_until: Moment,
    /// The durable zxid when the disk was last seen to advance or to be idle, and when that was.
    last_durable: Zxid,
    last_durable_at: Moment,
    /// The last round of PINGs. After a stall of our own, learners have had no chance to report.
    last_tick_at: Moment,
    expire_from: Moment,
    proposal_bytes: Summary,
    /// An epoch above ours that a learner has accepted.
    pub epoch_floor: Epoch,
    carryover: RoleCarryover,
}

impl Leader {
    pub fn new(peer: &PeerState, timeout: Millis, epoch_floor: Epoch, carryover: RoleCarryover) -> Self {
        Self {
            learners: LearnerMaster::default(),
            handshake: LeaderHandshake::new(peer.now + timeout, epoch_floor),
            since: peer.now,
            committed: peer.history.last(),
            next_zxid: Zxid::ZERO,
            pending_syncs: VecDeque::new(),
            backlog: Backlog::default(),
            last_forwarded_as: Default::default(),
            is_backlogs_turn: false,
            resignation: None,
            announcing_until: Moment::ZERO,
            last_durable: peer.history.durable(),
            last_durable_at: peer.now,
            last_tick_at: peer.now,
            expire_from: peer.now,
            proposal_bytes: Summary::default(),
            epoch_floor,
            carryover,
        }
    }

    pub fn is_established(&self) -> bool {
        self.handshake.phase == HandshakePhase::Established
    }

    pub fn on_packet(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        packet: Packet<'_>,
        app: &mut dyn Application,
    ) -> Result<(), LearnerError> {
        let packet_len = packet.data.len();
        let Some(asked) = self.learners.on_packet(peer, link, packet, app)? else { return Ok(()) };
        if matches!(&asked, LearnerRequest::Request(request, _) if app.may_outlast_heartbeat(Some(request))) {
            self.announce_slow_request(peer);
        }
        let is_its_turn = self.backlog.is_empty() && self.may_propose(peer) && !app.is_mid_txn();
        match asked {
            LearnerRequest::Request(request, who) if is_its_turn => {
                let (mut encoded, mut decoded) = mem::take(&mut self.last_forwarded_as);
                if encoded != who.0 {
                    decoded = who.decode()?.into();
                    who.0.clone_into(&mut encoded);
                }
                self.on_request(peer, link, request, &decoded, app);
                self.last_forwarded_as = (encoded, decoded);
                Ok(())
            }
            asked => self.backlog.push(link, asked, packet_len),
        }
    }

    /// Warns the followers, or they would hold an election, and the request would stall the next leader too.
    #[cold]
    fn announce_slow_request(&mut self, peer: &mut PeerState) {
        if peer.now + peer.settings.sync_limit >= self.learners.busy_until {
            self.learners.busy_until = peer.now + peer.settings.sync_limit + peer.settings.sync_limit;
            self.learners.ping_followers(peer);
            self.announcing_until = peer.now + ANNOUNCING;
        }
    }

    pub fn poll(&mut self, peer: &mut PeerState, app: &mut dyn Application) -> RoleResult {
        let was_established = self.is_established();
        if was_established {
            passwords::decide(peer, &self.learners, app);
        }
        let has_containers_or_ttl_nodes = app.tree().has_containers_or_ttl_nodes();
        app.way_back().lead(self.learners.has_3_4_learner(), has_containers_or_ttl_nodes);
        self.handshake.advance(peer, &mut self.learners, self.committed, app)?;
        self.learners.report_way_back(peer, app.way_back());
        if self.is_established() {
            if !was_established {
                self.become_leader(peer, app)?;
            }
            passwords::distribute(peer, &mut self.learners, None, app);
            self.learners.let_synced_serve(peer);
            self.commit(peer, app)?;
            self.propose(peer, app);
            // Only a lone voter can commit at once, and only its syncs need no PING.
            self.commit(peer, app)?;
            if self.pending_syncs.back().is_some_and(|sync| sync.nonce > self.learners.last_nonce()) {
                self.learners.ping_followers(peer);
            }
        }
        self.learners.send_pending(peer, self.committed);
        if self.learners.ping_and_drop_stale(peer) && self.is_established() {
            if digests::resolve_disputes(peer, &self.learners) {
                peer.history.distrust_tree("a quorum of the followers has another tree");
                return Err(RoleExit::election("our tree is wrong"));
            }
            self.on_tick(peer, app);
        }
        self.learners.trim_log(peer, self.committed);
        if self.is_established() { self.check_quorum(peer) } else { Ok(()) }
    }

    fn become_leader(&mut self, peer: &mut PeerState, app: &mut dyn Application) -> RoleResult {
        tracing::info!("leading epoch {} from {}", peer.history.current_epoch(), self.committed);
        self.since = peer.now;
        self.learners.confirmed_at = peer.now;
        self.last_tick_at = peer.now;
        self.last_durable_at = peer.now;
        self.next_zxid = Zxid::first_of(peer.history.current_epoch(), peer.settings.initial_counter);
        app.passwords().0.begin_leading(peer.history.current_epoch());
        if peer.members.next().cloned().is_some_and(|next| self.activate(peer, next) != Some(peer.id())) {
            passwords::distribute(peer, &mut self.learners, None, app);
            self.learners.let_synced_serve(peer);
            return Err(RoleExit::election("the new membership needs another leader"));
        }
        if !self.carryover.may_keep_suspended(peer.history.current_epoch()) {
            app.on_role_change(RoleChange::Down);
        }
        passwords::decide(peer, &self.learners, app);
        let role = ServingRole::Lead { serves_clients: peer.settings.leader_serves };
        app.on_role_change(RoleChange::Serving { role, members: Some(peer.members.current()) });
        Ok(())
    }

    /// While a reconfig is open nothing follows it, so that whoever leads next has it all.
    fn may_propose(&self, peer: &PeerState) -> bool {
        self.resignation.is_none()
            && peer.now >= self.announcing_until
            && !peer.members.is_changing()
            && self.next_zxid.counter() != 0
            && peer.history.log().bytes_after(self.committed) < OPEN_BYTES_MAX
    }

    fn propose(&mut self, peer: &mut PeerState, app: &mut dyn Application) {
        if app.may_outlast_heartbeat(None) {
            self.announce_slow_request(peer);
        }
        // Learners and our own clients take turns.
        let mut has_own = true;
        while app.is_mid_txn() || self.may_propose(peer) && (has_own || !self.backlog.is_empty()) {
            self.is_backlogs_turn = !self.is_backlogs_turn;
            if !app.is_mid_txn() && (self.is_backlogs_turn || !has_own) {
                self.take_backlogged(peer, app);
                continue;
            }
            let prepared = app.prepare_local(self.next_zxid, &|request| self.reconfigure(peer, request));
            has_own = prepared.is_some();
            if app.is_mid_txn() {
                return;
            }
            let Some(prepared) = prepared else { continue };
            prepared.txn.into_iter().for_each(|txn| self.append(peer, txn));
            if prepared.wants_sync {
                self.queue_sync(peer, None, app);
            }
        }
        app.seal();
    }

    fn take_backlogged(&mut self, peer: &mut PeerState, app: &mut dyn Application) {
        let Some((link, waiting)) = self.backlog.pop() else { return };
        let Some(server) = self.learners.handler(link).map(|handler| handler.info.id) else { return };
        match waiting {
            Backlogged::Request { session, cxid, opcode, body, who } => {
                self.on_request(peer, link, Forwarded { session, cxid, opcode, body: &body }, &who, app);
            }
            Backlogged::Revalidate { session, timeout_ms } => {
                let moved = app.move_session(self.next_zxid, link, server, session, timeout_ms);
                let answer = LearnerAnswer::Revalidate { session, is_valid: moved.is_some() };
                moved.into_iter().for_each(|txn| self.append(peer, txn));
                self.queue_sync(peer, Some((link, answer)), app);
            }
        }
    }

    fn on_request(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        request: Forwarded<'_>,
        who: &Identities,
        app: &mut dyn Application,
    ) {
        if request.opcode == OpCode::Sync as i32 {
            return self.queue_sync(peer, Some((link, LearnerAnswer::Sync)), app);
        }
        let txn = app.prepare_forwarded(self.next_zxid, link, request, who, &|request| {
            self.reconfigure(peer, request)
        });
        txn.into_iter().for_each(|txn| self.append(peer, txn));
    }

    fn append(&mut self, peer: &mut PeerState, txn: Bytes) {
        self.proposal_bytes.record(txn.len() as u64);
        peer.append(self.next_zxid, txn);
        self.next_zxid.0 += 1;
    }

    fn queue_sync(
        &mut self,
        peer: &PeerState,
        to: Option<(LinkId, LearnerAnswer)>,
        app: &mut dyn CommitStream,
    ) {
        // The answer must come before the commit of any later txn, so no batch may span it.
        app.seal();
        self.pending_syncs.push_back(PendingSync {
            after: peer.history.last(),
            nonce: self.learners.next_nonce(),
            to,
        });
    }

    fn reconfigure(&self, peer: &PeerState, request: &Reconfig<'_>) -> Result<String, ErrorCode> {
        if ![-1, peer.members.current().version.0].contains(&request.from_version) {
            return Err(ErrorCode::BadVersion);
        }
        let standalone = peer.settings.standalone_enabled;
        let multi_address = peer.settings.multi_address_enabled;
        let members =
            peer.members.current().reconfigured(request, self.next_zxid, standalone, multi_address)?;
        // A follower that the last reconfig made an observer is about to leave, and will not vote.
        let observes = |id| peer.members.current().member(id).is_some_and(|member| !member.is_voter());
        let is_ready = members.is_quorum(|id| id == peer.id() || self.live(id).is_some() && !observes(id));
        if is_ready { Ok(members.to_string()) } else { Err(ErrorCode::NewConfigNoQuorum) }
    }

    fn live(&self, id: ServerId) -> Option<&LearnerHandler> {
        self.learners.follower(id).filter(|handler| handler.stage == HandlerStage::Live)
    }

    fn has_logged(&self, peer: &PeerState, id: ServerId, zxid: Zxid) -> bool {
        if id == peer.id() {
            peer.history.durable() >= zxid && peer.is_saved()
        } else {
            self.live(id).is_some_and(|handler| handler.acked >= zxid)
        }
    }

    fn commit(&mut self, peer: &mut PeerState, app: &mut dyn Application) -> RoleResult {
        app.seal();
        loop {
            while let Some(sync) = self.pending_syncs.front().filter(|sync| sync.after <= self.committed) {
                let still_follows =
                    |handler: &LearnerHandler| handler.echoed >= sync.nonce || handler.acked > sync.after;
                if !peer.members.is_quorum(|id| id == peer.id() || self.live(id).is_some_and(still_follows)) {
                    return Ok(());
                }
                match sync.to {
                    Some((link, answer)) => {
                        self.learners.answer(link, peer.history.log().position_after(sync.after), answer)
                    }
                    None => app.on_synced(),
                }
                self.pending_syncs.pop_front();
            }
            let is_committed = |&zxid: &Zxid| {
                zxid <= self.committed || peer.members.is_quorum(|id| self.has_logged(peer, id, zxid))
            };
            let Some(zxid) = app.oldest_sealed().filter(is_committed) else { return Ok(()) };
            assert!(zxid <= peer.history.last(), "{zxid} is committed beyond the log");
            app.commit_oldest();
            self.committed = self.committed.max(zxid);
            if let Some(next) = peer.members.next().cloned().filter(|next| next.version <= zxid) {
                self.finish_reconfig(peer, next)?;
            }
        }
    }

    fn finish_reconfig(&mut self, peer: &mut PeerState, members: Membership) -> RoleResult {
        let zxid = members.version;
        let addresses = peer.members.own().addresses.clone();
        let designated = self.activate(peer, members).expect("a quorum of the new voters has logged it");
        peer.history.designate(zxid, designated);
        if designated == peer.id() && peer.members.own().addresses == addresses {
            return Ok(());
        }
        self.learners.send_pending(peer, self.committed);
        Err(RoleExit::HandOverTo(designated))
    }

    /// Returns who leads under the new membership: we, if we stay a voter at the same address.
    fn activate(&self, peer: &mut PeerState, members: Membership) -> Option<ServerId> {
        let stays = members.weight(peer.id()) > 0
            && members.member(peer.id()).is_some_and(|own| own.addresses == peer.members.own().addresses);
        let successor = members
            .voters()
            .filter(|&id| members.weight(id) > 0 && self.has_logged(peer, id, members.version))
            .max_by_key(|&id| id != peer.id());
        let designated = if stays { Some(peer.id()) } else { successor };
        peer.activate_members(members);
        designated
    }

    fn on_tick(&mut self, peer: &mut PeerState, app: &mut dyn Application) {
        let now = peer.now;
        let tick = peer.server.tick;
        if now > self.last_tick_at + tick {
            self.expire_from = now + Millis(tick.0 / 2);
        }
        self.last_tick_at = now;
        // The lists of what a very large close has freed take long to grow, and to sweep afterwards.
        if app.is_mid_txn() {
            self.learners.busy_until = self.learners.busy_until.max(now + peer.settings.sync_limit);
        }
        // An expiry must be proposed before its client is told of it, and nothing is during a reconfig.
        if now >= self.expire_from && !peer.members.is_changing() {
            app.expire_sessions(&|overdue| self.learners.may_be_serving(peer, overdue));
        }
        self.handshake.disconnect_one_owed_a_snapshot(peer, &mut self.learners);
        self.propose(peer, app);
        self.learners.send_pending(peer, self.committed);
    }

    /// Stops proposing, and hands over once what is open has committed.
    pub fn resign(&mut self, peer: &PeerState, reason: &'static str, wanted_successor: Option<ServerId>) {
        self.resignation.get_or_insert(Resignation {
            reason,
            wanted_successor,
            deadline: peer.now + RESIGNING_MAX,
        });
    }

    pub fn can_hand_over_to(&self, peer: &PeerState, id: ServerId) -> bool {
        peer.members.current().weight(id) > 0 && self.live(id).is_some()
    }

    fn check_quorum(&mut self, peer: &mut PeerState) -> RoleResult {
        let heard_at = |id| {
            if id == peer.id() {
                Some(peer.now)
            } else {
                self.learners.follower(id).map(|handler| handler.heard_at)
            }
        };
        if !peer.members.is_quorum(|id| heard_at(id).is_some()) {
            return Err(RoleExit::election("too few followers are connected"));
        }
        let times = self.learners.handlers.iter().map(|handler| handler.heard_at).chain([peer.now]);
        let newer = times.filter(|&time| {
            time > self.learners.confirmed_at && peer.members.is_quorum(|id| heard_at(id) >= Some(time))
        });
        self.learners.confirmed_at = newer.max().unwrap_or(self.learners.confirmed_at);
        if peer.now >= self.learners.confirmed_at + peer.settings.silence_max() {
            return Err(RoleExit::election("a quorum has been silent for too long"));
        }
        if let Some(reason) = self.reason_to_resign(peer) {
            self.resign(peer, reason, None);
        }
        self.hand_over(peer)
    }

    fn reason_to_resign(&mut self, peer: &PeerState) -> Option<&'static str> {
        if peer.history.durable() != self.last_durable || peer.is_flushed() {
            self.last_durable = peer.history.durable();
            self.last_durable_at = peer.now;
        }
        let is_stalled = peer.now >= self.last_durable_at + peer.settings.sync_limit;
        let believable = peer.history.accepted_epoch().0 + 1
            ..peer.history.accepted_epoch().0.saturating_add(EPOCH_LEAD_MAX);
        let known =
            self.learners.handlers.iter().filter(|handler| {
                handler.info.is_ringkeeper || peer.members.member(handler.info.id).is_some()
            });
        if let Some(epoch) = known
            .map(|handler| handler.info.accepted_epoch)
            .filter(|epoch| believable.contains(&epoch.0))
            .max()
        {
            self.epoch_floor = self.epoch_floor.max(epoch);
            Some("a member has accepted a later epoch, and cannot join this one")
        } else if self.next_zxid.counter() == 0 {
            Some("the epoch's zxids are used up")
        } else if is_stalled || peer.history.log().bytes_after(peer.history.durable()) > LAG_BYTES_MAX {
            Some("the log's disk has stalled")
        } else {
            None
        }
    }

    fn hand_over(&mut self, peer: &mut PeerState) -> RoleResult {
        let Some(Resignation { reason, wanted_successor, deadline }) = self.resignation else {
            return Ok(());
        };
        let last = peer.history.last();
        let has_all = |handler: &LearnerHandler| {
            handler.last_proposed(peer.history.log()) == last && handler.owing_since.is_none()
        };
        let eligible = peer.members.current().voters().filter(|&id| {
            self.can_hand_over_to(peer, id) && wanted_successor.is_none_or(|wanted| wanted == id)
        });
        let successor = eligible.filter(|&id| self.live(id).is_some_and(has_all)).max();
        let is_alone = peer.members.other_voters().is_empty();
        if peer.now < deadline && (self.committed < last || successor.is_none() && !is_alone) {
            return Ok(());
        }
        tracing::info!("handing over leadership: {reason}");
        // Java servers hold an election whatever we say, and would not come to the successor.
        let all_ringkeepers = self
            .learners
            .handlers
            .iter()
            .all(|handler| handler.info.is_ringkeeper || handler.info.is_observer);
        let Some(successor) = successor.filter(|_| all_ringkeepers) else {
            return Err(RoleExit::election(reason));
        };
        for handler in self
            .learners
            .handlers
            .iter()
            .filter(|handler| handler.stage == HandlerStage::Live && handler.info.is_ringkeeper)
        {
            put_packet(peer.links.output(handler.link), PacketKind::HandOver, last, |out| {
                out.put_i64(successor.0)
            });
        }
        Err(RoleExit::HandOverTo(successor))
    }

    pub fn deadline(&self, peer: &PeerState) -> Moment {
        let own = match &self.resignation {
            _ if !self.is_established() => self.handshake.deadline,
            Some(resignation) => resignation.deadline,
            None => self.learners.confirmed_at + peer.settings.silence_max(),
        };
        let announced_at =
            if peer.now < self.announcing_until { self.announcing_until } else { Moment::NEVER };
        own.min(self.learners.ping_at).min(announced_at)
    }

    pub fn status(&self, peer: &PeerState) -> LeaderStatus {
        LeaderStatus {
            since: self.since,
            learners: self.learners.status(peer),
            pending_syncs: self.pending_syncs.len(),
            proposal_bytes: self.proposal_bytes,
        }
    }
}
