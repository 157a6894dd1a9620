//! Following and observing: one link to the leader, from the handshake through sync to broadcast.

pub mod forwarder;
mod serving;
pub mod snapshot;
mod sync;

use std::collections::VecDeque;

use bytes::{BufMut, BytesMut};
use proto::membership::{Address, Membership};
use proto::quorum::{Heartbeat, LeaderInfo, LearnerInfo, Packet, PacketKind, put_bare, put_packet};
use proto::release::WayBackReport;
use proto::time::{Millis, Moment};
use proto::txn::{Txn, TxnHeader};
use proto::{DecodeError, Epoch, Reader, ServerId, SessionId, Zxid, quorum};
use state::session::{PasswordMessage, PolicyVersion};

use crate::application::{Application, Sessions};
use crate::election::ElectionResult;
use crate::heartbeat::ConfirmedDeadline;
use crate::learner::forwarder::Forwarder;
use crate::learner::snapshot::{PendingSnapshot, SnapshotReceiver};
use crate::learner_master::passwords;
use crate::links::{LinkId, LinkKind};
use crate::peer_state::PeerState;
use crate::peer_state::recent_log::LAG_BYTES_MAX;
use crate::role::{RoleCarryover, RoleExit, RoleResult};

/// How long a failed dial is followed by another.
const DIALLING: Millis = Millis(625);
/// A Java leader binds its port some time after the votes agree, and then waits `initLimit` for
/// followers that gave up on it. Java followers try for four seconds too.
const JAVA_DIALLING: Millis = Millis(4000);
const REDIAL_GAP: Millis = Millis(25);
const TXN_ARENA_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LearnerStage {
    Introduced,
    /// The epoch is being stored, unless we had accepted it before.
    AcceptingEpoch {
        is_new: bool,
    },
    EpochAcked,
    Syncing,
    /// NEWLEADER has come, and the history and epoch are being stored.
    Saving,
    Synced,
    UpToDate,
    Serving,
}

/// The leader, or the follower that serves an observer.
pub(crate) struct SyncSource {
    pub id: ServerId,
    pub addresses: Vec<Address>,
}

/// A request that a refilling member sends, to learn when it has caught up.
#[derive(Clone, Copy)]
struct RefillProbe {
    session: SessionId,
    /// `None` until the leader has proposed it.
    zxid: Option<Zxid>,
}

#[derive(Clone, Copy)]
struct DigestAt {
    zxid: Zxid,
    digest: u64,
}

pub(crate) struct Learner {
    pub leader: ServerId,
    /// The leader, or an observer master.
    source: ServerId,
    addresses: Vec<Address>,
    link: Option<LinkId>,
    is_connected: bool,
    began: Moment,
    pub has_redialled: bool,
    pub stage: LearnerStage,
    pub is_observer: bool,
    /// We have lost data, and observe under another id until we have caught up.
    is_refill: bool,
    pub upstream: LeaderInfo,
    pub heard_at: Moment,
    /// From the last heartbeat.
    heartbeat: Option<Heartbeat>,
    silence: ConfirmedDeadline,
    /// We were not reading the link until then.
    pub excused_until: Moment,
    timeout: Millis,
    pub carryover: RoleCarryover,
    snapshot: Option<SnapshotReceiver>,
    pending_snapshot: Option<PendingSnapshot>,
    arena: BytesMut,
    committed: Zxid,
    /// For each SYNC that waits for a slow txn to be applied, what was committed before it.
    syncs: VecDeque<Zxid>,
    /// The leader's digest at the end of the sync, until ours has been compared with it.
    sync_digest: Option<DigestAt>,
    /// The version of the password policy that the leader knows us to have stored.
    passwords_reported: Option<PolicyVersion>,
    way_back_told: WayBackReport,
    unacked: VecDeque<Zxid>,
    /// The membership that NEWLEADER named.
    offered_members: Option<Membership>,
    pub forwarder: Forwarder,
    probe: Option<RefillProbe>,
}

impl Learner {
    pub fn new(
        peer: &mut PeerState,
        ElectionResult { leader, is_refill }: ElectionResult,
        SyncSource { id: source, addresses }: SyncSource,
        timeout: Millis,
        carryover: RoleCarryover,
    ) -> Self {
        let mut learner = Self {
            leader,
            source,
            addresses,
            link: None,
            is_connected: false,
            began: peer.now,
            has_redialled: false,
            stage: LearnerStage::Introduced,
            is_observer: peer.members.is_observer() || is_refill,
            is_refill,
            upstream: LeaderInfo { epoch: Epoch(0), is_ringkeeper: false, member: None },
            heard_at: peer.now,
            heartbeat: None,
            silence: ConfirmedDeadline::default(),
            excused_until: Moment::ZERO,
            syncs: VecDeque::new(),
            sync_digest: None,
            passwords_reported: None,
            way_back_told: WayBackReport::UNNEEDED,
            timeout,
            carryover,
            snapshot: None,
            pending_snapshot: None,
            arena: BytesMut::new(),
            committed: Zxid::ZERO,
            unacked: VecDeque::new(),
            offered_members: None,
            forwarder: Forwarder::default(),
            probe: None,
        };
        learner.dial(peer);
        learner
    }

    fn dial(&mut self, peer: &mut PeerState) {
        let link = peer.links.dial(LinkKind::Upstream, self.addresses.clone(), Vec::new());
        let info = LearnerInfo {
            // A Java leader counts any voter's id in its handshakes, so this one is far outside the configuration.
            id: if self.is_refill { ServerId(1 << 62 | peer.id().0 & ((1 << 62) - 1)) } else { peer.id() },
            is_observer: self.is_observer,
            is_ringkeeper: true,
            member: Some(peer.history.member_state()),
            accepted_epoch: peer.history.accepted_epoch().max(self.carryover.forgotten_epoch),
            config_version: Some(peer.members.current().version),
        };
        info.put_packet(peer.links.output(link));
        self.link = Some(link);
    }

    fn output<'a>(&self, peer: &'a mut PeerState) -> &'a mut Vec<u8> {
        peer.links.output(self.link.expect("the link is open once the leader has answered"))
    }

    pub fn on_connected(&mut self) {
        self.is_connected = true;
    }

    pub fn on_closed(&mut self, peer: &PeerState, is_java: bool) -> RoleResult {
        let dialling = if is_java && self.source == self.leader { JAVA_DIALLING } else { DIALLING };
        if self.is_connected || peer.now >= self.began + dialling {
            return Err(RoleExit::election(format_args!(
                "the link to server {} {}",
                self.source,
                if self.is_connected { "closed" } else { "cannot be made" }
            )));
        }
        self.link = None;
        self.heard_at = peer.now;
        self.has_redialled = true;
        Ok(())
    }

    /// Whether connections may be suspended when this leader is lost.
    pub fn is_led_by_ringkeeper(&self) -> bool {
        self.upstream.is_ringkeeper && self.source == self.leader
    }

    /// Whether the leader takes every kind of packet, and sends heartbeats.
    pub fn supports_extensions(&self) -> bool {
        self.upstream.member.is_some()
    }

    /// When the leader last had a quorum, and a report of our sessions, as far as we know.
    pub fn confirmed_at(&self) -> Moment {
        self.heard_at - Millis(self.heartbeat.map_or(0, |heartbeat| heartbeat.unconfirmed_ms.into()))
    }

    pub fn leader_silent_for(&self, peer: &PeerState) -> Option<Millis> {
        let is_pinged = self.source == self.leader && self.stage >= LearnerStage::UpToDate;
        is_pinged.then(|| peer.now - self.heard_at.max(self.excused_until))
    }

    fn suspect_at(&self, peer: &PeerState) -> Moment {
        let is_watching = peer.settings.leader_timeout.is_none() && !self.is_observer;
        let timeout =
            self.heartbeat.filter(|_| is_watching).map(|heartbeat| Millis(heartbeat.timeout_ms.into()));
        self.heard_at.max(self.excused_until) + timeout.unwrap_or(Millis::FOREVER)
    }

    /// Whether the leader's heartbeats are overdue.
    pub fn suspects_leader(&mut self, peer: &PeerState) -> bool {
        self.silence.check(peer.now, self.suspect_at(peer)).is_some()
    }

    /// Takes one packet, or a piece of a snapshot, off `input`. Returns whether to go on.
    pub fn consume(
        &mut self,
        peer: &mut PeerState,
        input: &mut Reader<'_>,
        app: &mut dyn Application,
    ) -> Result<bool, RoleExit> {
        self.heard_at = peer.now;
        if let Some(snapshot) = &mut self.snapshot {
            let is_complete = snapshot.feed(input)?;
            self.pending_snapshot = self.snapshot.take_if(|_| is_complete).map(SnapshotReceiver::finish);
            return Ok(is_complete);
        }
        let mut rest = input.clone();
        match Packet::decode(&mut rest) {
            Err(DecodeError::Truncated) => Ok(false),
            packet => {
                *input = rest;
                self.on_packet(peer, &packet?, app).map(|()| true)
            }
        }
    }

    fn on_packet(
        &mut self,
        peer: &mut PeerState,
        packet: &Packet<'_>,
        app: &mut dyn Application,
    ) -> RoleResult {
        let zxid = packet.zxid;
        let data = &mut Reader::new(packet.data);
        let is_syncing = self.stage >= LearnerStage::Syncing;
        let is_up_to_date = self.stage >= LearnerStage::UpToDate;
        match packet.kind {
            Some(PacketKind::Proposal) if is_syncing => {
                self.on_proposal(peer, packet.data)?;
                self.unacked.extend((!self.is_observer).then_some(zxid));
                peer.counts.proposals_received += u64::from(is_up_to_date);
                Ok(())
            }
            Some(PacketKind::Commit) if is_syncing => self.on_commit(peer, zxid),
            Some(PacketKind::Inform) if is_syncing => {
                self.on_proposal(peer, packet.data).and_then(|()| self.on_commit(peer, zxid))
            }
            Some(kind @ (PacketKind::CommitAndActivate | PacketKind::InformAndActivate)) if is_syncing => {
                let designated = ServerId(data.i64()?);
                if kind == PacketKind::InformAndActivate {
                    self.on_proposal(peer, data.rest())?;
                }
                self.on_commit(peer, zxid)?;
                self.on_reconfig(peer, zxid, designated, app)
            }
            Some(PacketKind::Ping) if is_up_to_date => {
                if self.supports_extensions() {
                    self.heartbeat = Some(Heartbeat::decode(data)?);
                    if self.sync_digest.is_none() && !self.is_refill && self.can_resolve_dispute() {
                        let error = app.digest_error();
                        put_packet(self.output(peer), PacketKind::DigestReport, app.applied(), |out| {
                            out.put_u64(error)
                        });
                    }
                }
                let touched = app.take_touched();
                put_packet(self.output(peer), PacketKind::Ping, zxid, |out| {
                    touched.into_iter().for_each(|(session, timeout_ms)| {
                        quorum::put_session_and_timeout(out, session, timeout_ms)
                    });
                });
                Ok(())
            }
            Some(PacketKind::Sync) if is_up_to_date => {
                self.syncs.push_back(self.committed);
                self.apply_committed(peer, app)
            }
            Some(PacketKind::Refill) if is_up_to_date => {
                peer.history.distrust_tree("a quorum has another tree");
                Err(RoleExit::election("our tree is wrong"))
            }
            Some(PacketKind::Passwords) if self.stage >= LearnerStage::Synced => {
                match (PasswordMessage::decode(data)?, app.passwords().0) {
                    (PasswordMessage::Policy(policy), passwords) => passwords.adopt(policy),
                    (message, passwords) => passwords.on_message(&message),
                }
                Ok(())
            }
            Some(PacketKind::WayBack) if self.stage > LearnerStage::Introduced => {
                app.way_back().on_leaders_report(WayBackReport::decode(data)?);
                Ok(())
            }
            Some(PacketKind::Revalidate) if is_up_to_date => {
                self.forwarder.on_revalidate(peer, self.committed, SessionId(data.i64()?), data.bool()?, app)
            }
            Some(PacketKind::HandOver) if is_up_to_date => {
                self.apply_committed(peer, app)?;
                Err(RoleExit::HandOverTo(ServerId(data.i64()?)))
            }
            Some(PacketKind::LeaderInfo) if self.stage == LearnerStage::Introduced => {
                let info = LeaderInfo::decode(packet)?;
                app.way_back().on_new_leader(info.member.is_some());
                self.on_leader_info(peer, info)
            }
            Some(kind @ (PacketKind::Diff | PacketKind::Trunc | PacketKind::Snap))
                if self.stage == LearnerStage::EpochAcked =>
            {
                if self.supports_extensions() {
                    self.sync_digest = Some(DigestAt { zxid: Zxid(data.i64()?), digest: data.i64()? as u64 });
                }
                self.begin_sync(peer, kind, zxid, app)
            }
            Some(PacketKind::NewLeader) if self.stage == LearnerStage::Syncing => {
                self.on_new_leader(peer, packet, app)
            }
            Some(PacketKind::UpToDate) if self.stage == LearnerStage::Synced => self.on_up_to_date(peer, app),
            Some(PacketKind::Ping) | None if is_syncing => Ok(()),
            kind => Err(RoleExit::election(format_args!(
                "the leader sent {kind:?} in the stage {:?}",
                self.stage
            ))),
        }
    }

    fn last_proposed(&self, peer: &PeerState) -> Zxid {
        self.pending_snapshot.as_ref().map_or_else(|| peer.history.last(), PendingSnapshot::last)
    }

    fn on_proposal(&mut self, peer: &mut PeerState, txn: &[u8]) -> RoleResult {
        let header = Txn::decode(txn)?.header;
        if let Some(probe) = self.probe.as_mut().filter(|probe| probe.session == header.session) {
            probe.zxid = Some(header.zxid);
        }
        let last = self.last_proposed(peer);
        if header.zxid <= last {
            let ours = peer.history.log().find(header.zxid).filter(|_| self.pending_snapshot.is_none());
            return match ours.map(|entry| TxnHeader::decode(&mut Reader::new(&entry.txn))) {
                Some(ours) if ours != Ok(header) => {
                    self.refuse(peer, &format!("its txn {} is not ours", header.zxid))
                }
                _ => Ok(()),
            };
        }
        if !header.zxid.continues(last, peer.settings.initial_counter)
            || header.zxid.epoch() > self.upstream.epoch
        {
            return self.ask_for_snapshot(&format!("the leader sent {} after {last}", header.zxid));
        }
        if self.arena.capacity() < txn.len() {
            self.arena = BytesMut::with_capacity(txn.len().max(TXN_ARENA_BYTES));
        }
        self.arena.put_slice(txn);
        match &mut self.pending_snapshot {
            Some(pending_snapshot) => pending_snapshot.propose(header.zxid, self.arena.split().freeze()),
            None => peer.append(header.zxid, self.arena.split().freeze()),
        }
        Ok(())
    }

    fn on_commit(&mut self, peer: &PeerState, zxid: Zxid) -> RoleResult {
        if zxid > self.last_proposed(peer) {
            return self.ask_for_snapshot(&format!("the leader committed {zxid} without proposing it"));
        }
        self.committed = self.committed.max(zxid);
        if self.stage == LearnerStage::Syncing {
            while self.unacked.pop_front_if(|proposed| *proposed <= zxid).is_some() {}
            self.pending_snapshot.iter_mut().for_each(|pending_snapshot| pending_snapshot.commit(zxid));
        }
        Ok(())
    }

    fn has_its_role(&self, peer: &PeerState) -> bool {
        self.is_refill || peer.members.is_observer() == self.is_observer
    }

    fn on_reconfig(
        &mut self,
        peer: &mut PeerState,
        zxid: Zxid,
        designated: ServerId,
        app: &mut dyn Application,
    ) -> RoleResult {
        peer.history.designate(zxid, designated);
        let leader_before = peer.members.current().member(self.leader).map(|leader| leader.addresses.clone());
        let Some(members) = peer.members.next().cloned().filter(|next| next.version == zxid) else {
            return Ok(());
        };
        peer.activate_members(members);
        self.apply_committed(peer, app)?;
        let leader_stays =
            peer.members.current().member(designated).map(|leader| leader.addresses.clone()) == leader_before;
        if designated == self.leader && leader_stays && self.has_its_role(peer) {
            return Ok(());
        }
        self.forwarder.observers.send_pending(peer, self.committed);
        Err(RoleExit::HandOverTo(designated))
    }

    fn exchange_passwords(&mut self, peer: &mut PeerState, app: &mut dyn Sessions) {
        let upstream = self.link.filter(|_| self.supports_extensions());
        passwords::distribute(peer, &mut self.forwarder.observers, upstream, app);
        let (passwords, _) = app.passwords();
        let version = passwords.policy().version;
        if upstream.is_some()
            && passwords.is_stored()
            && self.passwords_reported.replace(version) != Some(version)
        {
            passwords::send(self.output(peer), &PasswordMessage::Stored(version));
        }
    }

    pub fn poll(&mut self, peer: &mut PeerState, app: &mut dyn Application) -> RoleResult {
        // This goes ahead of ACKEPOCH, so a new leader knows of it before it proposes.
        if let Some(link) = self.link.filter(|_| self.supports_extensions()) {
            app.way_back().report(&mut self.way_back_told, || peer.links.output(link));
        }
        self.forwarder.observers.report_way_back(peer, app.way_back());
        match self.stage {
            LearnerStage::Introduced if self.link.is_none() && peer.now >= self.heard_at + REDIAL_GAP => {
                self.dial(peer)
            }
            LearnerStage::AcceptingEpoch { is_new } if peer.is_saved() => {
                self.acknowledge_epoch(peer, is_new, app);
            }
            LearnerStage::Saving if peer.is_saved() => {
                put_bare(self.output(peer), PacketKind::Ack, Zxid::new(self.upstream.epoch, 0));
                self.stage = LearnerStage::Synced;
                self.heard_at = peer.now;
            }
            LearnerStage::UpToDate if self.is_refill => self.refill(peer, app)?,
            // After a restart our tree may hold open proposals, which nobody may see yet.
            LearnerStage::UpToDate if self.committed >= app.applied() => self.begin_serving(peer, app)?,
            _ => {}
        }
        if self.stage >= LearnerStage::UpToDate {
            self.acknowledge(peer);
            self.exchange_passwords(peer, app);
            self.apply_committed(peer, app)?;
            self.forwarder.observers.trim_log(peer, app.applied());
        }
        if let Some(link) = self.link.filter(|_| self.stage == LearnerStage::Serving) {
            self.forwarder.observers.confirmed_at = self.confirmed_at();
            self.forwarder.poll(peer, link, self.upstream.epoch, self.is_led_by_ringkeeper(), app);
        }
        if peer.history.log().bytes_after(peer.history.durable()) > LAG_BYTES_MAX {
            return Err(RoleExit::election("our log's disk has fallen too far behind"));
        }
        if peer.now >= self.heard_at + self.silence_limit(peer) {
            Err(RoleExit::election("the leader has been silent for too long"))
        } else {
            Ok(())
        }
    }

    pub fn on_observer_packet(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        packet: Packet<'_>,
        app: &mut dyn Application,
    ) {
        if let Some(upstream) = self.link {
            self.forwarder.on_packet(peer, link, upstream, packet, app);
        }
    }

    fn acknowledge(&mut self, peer: &mut PeerState) {
        // A proposed membership is on disk before its ACK, too.
        let durable = if peer.is_saved() { peer.history.durable() } else { return };
        while let Some(zxid) = self.unacked.pop_front_if(|proposed| *proposed <= durable) {
            if !self.upstream.is_ringkeeper || self.unacked.front().is_none_or(|&next| next > durable) {
                put_bare(self.output(peer), PacketKind::Ack, zxid);
            }
        }
    }

    fn silence_limit(&self, peer: &PeerState) -> Millis {
        match self.stage {
            LearnerStage::Introduced => self.timeout,
            // A Java server pings only twice a tick, whatever our own setting is.
            LearnerStage::UpToDate | LearnerStage::Serving if self.upstream.is_ringkeeper => {
                peer.settings.silence_max()
            }
            LearnerStage::UpToDate | LearnerStage::Serving => {
                peer.settings.silence_max().max(peer.server.tick).min(peer.settings.sync_limit)
            }
            _ => peer.settings.init_limit,
        }
    }

    pub fn deadline(&self, peer: &PeerState) -> Moment {
        let own = self.heard_at + if self.link.is_none() { REDIAL_GAP } else { self.silence_limit(peer) };
        own.min(self.forwarder.deadline()).min(self.silence.next_check(peer.now, self.suspect_at(peer)))
    }
}
