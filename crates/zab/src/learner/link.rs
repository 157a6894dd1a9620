//! Following and observing: one link to the leader, from the handshake through sync to broadcast.

use std::collections::VecDeque;

use bytes::{BufMut, BytesMut};
use proto::membership::{Address, Membership};
use proto::quorum::{
    Heartbeat, Kind, LeaderInfo, LearnerInfo, Packet, put_bare, put_packet, {self},
};
use proto::time::Millis;
use proto::txn::{Txn, TxnHeader};
use proto::{DecodeError, Epoch, Reader, ServerId, SessionId, Zxid};
use state::session::PasswordMessage;

use crate::application::Ledger;
use crate::election::fast_leader_election::Choice;
use crate::heartbeat::ConfirmedDeadline;
use crate::learner::forwarder::Relay;
use crate::learner::snapshot::{Image, Replacement};
use crate::learner_master::passwords;
use crate::links::{LinkId, Purpose};
use crate::peer_state::peer::{Exit, Seat, Step, elect};
use crate::peer_state::recent_log::LAG_BYTES_MAX;

/// How long a failed dial is followed by another.
const DIALLING: Millis = Millis(625);
/// A Java leader binds its port some time after the votes agree, and then waits `initLimit` for
/// followers that gave up on it. Java followers try for four seconds too.
const JAVA_DIALLING: Millis = Millis(4000);
const REDIAL_GAP: Millis = Millis(25);
const TXN_ARENA_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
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

/// What the role needs from outside, and leaves for the next one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Memory {
    /// A sync with the leader of this epoch showed that only a snapshot will do.
    pub wants_snapshot_of: Option<Epoch>,
    /// Held connections last had a leader in this epoch.
    pub held_from: Option<Epoch>,
    pub all_voters_are_ringkeepers: bool,
    /// The leader of this epoch cannot be asked about its digests, and a refill has not ended their mismatch.
    pub ignores_digests_of: Option<Epoch>,
    /// We may have accepted this epoch before we lost data, so a new one must be above it.
    pub forgotten_epoch: Epoch,
    /// We have accepted a later epoch than the leader's, which only the leader can do something about.
    pub is_ahead_of_leader: bool,
}

impl Memory {
    /// Only a higher epoch shows what became of a write in flight, and only if no Java server has
    /// led meanwhile: its history would not show that a session had moved.
    pub fn may_keep_held(&self, epoch: Epoch) -> bool {
        self.held_from
            .is_some_and(|old| epoch > old && (epoch.0 == old.0 + 1 || self.all_voters_are_ringkeepers))
    }
}

pub(crate) struct Learner {
    pub leader: ServerId,
    /// The leader, or the follower that feeds us.
    pub(super) source: ServerId,
    pub(super) addresses: Vec<Address>,
    pub(super) link: Option<LinkId>,
    pub(super) is_connected: bool,
    pub(super) began: Millis,
    pub has_redialled: bool,
    pub stage: Stage,
    pub is_observer: bool,
    /// We have lost data, and observe under another id until we have caught up.
    pub(super) is_refill: bool,
    pub upstream: LeaderInfo,
    pub heard: Millis,
    /// From the last heartbeat.
    pub(super) heartbeat: Option<Heartbeat>,
    pub(super) silence: ConfirmedDeadline,
    /// We were not reading the link until then.
    pub excused_until: Millis,
    pub(super) patience: Millis,
    pub memory: Memory,
    pub(super) image: Option<Image>,
    pub(super) replacement: Option<Replacement>,
    pub(super) arena: BytesMut,
    pub(super) committed: Zxid,
    /// For each SYNC that waits for a slow txn to be applied, what was committed before it.
    pub(super) syncs: VecDeque<Zxid>,
    /// The leader's digest at the end of the sync, until ours has been compared with it.
    pub(super) sync_digest: Option<(Zxid, u64)>,
    /// The version of the password policy that the leader knows us to have stored.
    pub(super) passwords_reported: Option<Zxid>,
    pub(super) unacked: VecDeque<Zxid>,
    /// The membership that NEWLEADER named.
    pub(super) offered_members: Option<Membership>,
    pub relay: Relay,
    /// While refilling: a request of ours, and the zxid that it was given.
    pub(super) probe: Option<(SessionId, Option<Zxid>)>,
}

impl From<DecodeError> for Exit {
    fn from(error: DecodeError) -> Self {
        Self::Elect(format!("the leader sent a bad packet: {error}"))
    }
}

impl Learner {
    pub fn new(
        seat: &mut Seat,
        Choice { leader, is_refill }: Choice,
        (source, addresses): (ServerId, Vec<Address>),
        patience: Millis,
        memory: Memory,
    ) -> Self {
        let mut learner = Self {
            leader,
            source,
            addresses,
            link: None,
            is_connected: false,
            began: seat.now,
            has_redialled: false,
            stage: Stage::Introduced,
            is_observer: seat.is_observer() || is_refill,
            is_refill,
            upstream: LeaderInfo { epoch: Epoch(0), is_ringkeeper: false, member: None },
            heard: seat.now,
            heartbeat: None,
            silence: ConfirmedDeadline::default(),
            excused_until: Millis(0),
            syncs: VecDeque::new(),
            sync_digest: None,
            passwords_reported: None,
            patience,
            memory,
            image: None,
            replacement: None,
            arena: BytesMut::new(),
            committed: Zxid::ZERO,
            unacked: VecDeque::new(),
            offered_members: None,
            relay: Relay::default(),
            probe: None,
        };
        learner.dial(seat);
        learner
    }

    fn dial(&mut self, seat: &mut Seat) {
        let link = seat.links.dial(Purpose::Upstream, self.addresses.clone(), Vec::new());
        let info = LearnerInfo {
            // A Java leader counts any voter's id in its handshakes, so this one is far outside the configuration.
            id: if self.is_refill { ServerId(1 << 62 | seat.id().0 & ((1 << 62) - 1)) } else { seat.id() },
            is_observer: self.is_observer,
            is_ringkeeper: true,
            member: Some(seat.member_state()),
            accepted_epoch: seat.accepted_epoch.max(self.memory.forgotten_epoch),
            config_version: seat.members.version,
        };
        info.put_packet(seat.links.output(link));
        self.link = Some(link);
    }

    pub(super) fn output<'a>(&self, seat: &'a mut Seat) -> &'a mut Vec<u8> {
        seat.links.output(self.link.expect("the link is open once the leader has answered"))
    }

    pub fn on_connected(&mut self) {
        self.is_connected = true;
    }

    pub fn on_closed(&mut self, seat: &Seat, is_java: bool) -> Step {
        let dialling = if is_java && self.source == self.leader { JAVA_DIALLING } else { DIALLING };
        if self.is_connected || seat.now >= self.began + dialling {
            return elect(format_args!(
                "the link to server {} {}",
                self.source,
                if self.is_connected { "closed" } else { "cannot be made" }
            ));
        }
        (self.link, self.heard) = (None, seat.now);
        self.has_redialled = true;
        Ok(())
    }

    /// Whether connections may be held when this leader is lost.
    pub fn is_led_by_ringkeeper(&self) -> bool {
        self.upstream.is_ringkeeper && self.source == self.leader
    }

    /// Whether the leader takes every kind of packet, and sends heartbeats.
    pub fn is_extended(&self) -> bool {
        self.upstream.member.is_some()
    }

    /// When the leader last had a quorum, and news of our sessions, as far as we know.
    pub fn confirmed_at(&self) -> Millis {
        self.heard - Millis(self.heartbeat.map_or(0, |heartbeat| heartbeat.unconfirmed_ms.into()))
    }

    fn suspect_at(&self, seat: &Seat) -> Millis {
        let is_watching = seat.settings.leader_timeout.is_none() && !self.is_observer;
        let timeout =
            self.heartbeat.filter(|_| is_watching).map(|heartbeat| Millis(heartbeat.timeout_ms.into()));
        self.heard.max(self.excused_until) + timeout.unwrap_or(Millis::NEVER)
    }

    /// Whether the leader's heartbeats are overdue.
    pub fn suspects_leader(&mut self, seat: &Seat) -> bool {
        self.silence.check(seat.now, self.suspect_at(seat)).is_some()
    }

    /// Takes one packet, or a piece of a snapshot, off `input`. Returns whether to go on.
    pub fn consume(
        &mut self,
        seat: &mut Seat,
        input: &mut Reader<'_>,
        ledger: &mut dyn Ledger,
    ) -> Result<bool, Exit> {
        self.heard = seat.now;
        if let Some(image) = &mut self.image {
            let is_complete = image.feed(input)?;
            self.replacement = self.image.take_if(|_| is_complete).map(Image::finish);
            return Ok(is_complete);
        }
        let mut rest = input.clone();
        match Packet::decode(&mut rest) {
            Err(DecodeError::Truncated) => Ok(false),
            packet => {
                *input = rest;
                self.on_packet(seat, &packet?, ledger).map(|()| true)
            }
        }
    }

    fn on_packet(&mut self, seat: &mut Seat, packet: &Packet<'_>, ledger: &mut dyn Ledger) -> Step {
        let (zxid, data) = (packet.zxid, &mut Reader::new(packet.data));
        let (is_syncing, is_up_to_date) = (self.stage >= Stage::Syncing, self.stage >= Stage::UpToDate);
        match packet.kind {
            Some(Kind::Proposal) if is_syncing => {
                self.on_proposal(seat, packet.data)?;
                self.unacked.extend((!self.is_observer).then_some(zxid));
                Ok(())
            }
            Some(Kind::Commit) if is_syncing => self.on_commit(seat, zxid),
            Some(Kind::Inform) if is_syncing => {
                self.on_proposal(seat, packet.data).and_then(|()| self.on_commit(seat, zxid))
            }
            Some(kind @ (Kind::CommitAndActivate | Kind::InformAndActivate)) if is_syncing => {
                let designated = ServerId(data.i64()?);
                if kind == Kind::InformAndActivate {
                    self.on_proposal(seat, data.rest())?;
                }
                self.on_commit(seat, zxid)?;
                self.on_reconfig(seat, zxid, designated, ledger)
            }
            Some(Kind::Ping) if is_up_to_date => {
                if self.is_extended() {
                    self.heartbeat = Some(Heartbeat::decode(data)?);
                    if self.sync_digest.is_none() && !self.is_refill && self.has_judge() {
                        let error = ledger.digest_error();
                        put_packet(self.output(seat), Kind::DigestReport, ledger.applied(), |out| {
                            out.put_u64(error)
                        });
                    }
                }
                let touched = ledger.take_touched();
                put_packet(self.output(seat), Kind::Ping, zxid, |out| {
                    touched.into_iter().for_each(|(session, timeout_ms)| {
                        quorum::put_session_and_timeout(out, session, timeout_ms)
                    });
                });
                Ok(())
            }
            Some(Kind::Sync) if is_up_to_date => {
                self.syncs.push_back(self.committed);
                self.publish(seat, ledger)
            }
            Some(Kind::Refill) if is_up_to_date => {
                seat.distrust_tree("a quorum has another tree");
                elect("our tree is wrong")
            }
            Some(Kind::Passwords) if self.stage >= Stage::Synced => {
                match (PasswordMessage::decode(data)?, ledger.passwords().0) {
                    (PasswordMessage::Policy(policy), passwords) => passwords.adopt(policy),
                    (message, passwords) => passwords.on_message(&message),
                }
                Ok(())
            }
            Some(Kind::Revalidate) if is_up_to_date => {
                self.relay.on_revalidate(seat, self.committed, (SessionId(data.i64()?), data.bool()?), ledger)
            }
            Some(Kind::HandOver) if is_up_to_date => {
                self.publish(seat, ledger)?;
                Err(Exit::Succeed(ServerId(data.i64()?)))
            }
            Some(Kind::LeaderInfo) if self.stage == Stage::Introduced => {
                self.on_leader_info(seat, LeaderInfo::decode(packet)?)
            }
            Some(kind @ (Kind::Diff | Kind::Trunc | Kind::Snap)) if self.stage == Stage::EpochAcked => {
                if self.is_extended() {
                    self.sync_digest = Some((Zxid(data.i64()?), data.i64()? as u64));
                }
                self.begin_sync(seat, kind, zxid, ledger)
            }
            Some(Kind::NewLeader) if self.stage == Stage::Syncing => self.on_new_leader(seat, packet, ledger),
            Some(Kind::UpToDate) if self.stage == Stage::Synced => self.on_up_to_date(seat, ledger),
            Some(Kind::Ping) | None if is_syncing => Ok(()),
            kind => elect(format_args!("the leader sent {kind:?} in the stage {:?}", self.stage)),
        }
    }

    fn last_proposed(&self, seat: &Seat) -> Zxid {
        self.replacement.as_ref().map_or_else(|| seat.tail.last(), Replacement::last)
    }

    fn on_proposal(&mut self, seat: &mut Seat, txn: &[u8]) -> Step {
        let header = Txn::decode(txn)?.header;
        if let Some((_, zxid)) = self.probe.as_mut().filter(|(session, _)| *session == header.session) {
            *zxid = Some(header.zxid);
        }
        let last = self.last_proposed(seat);
        if header.zxid <= last {
            let ours = seat.tail.find(header.zxid).filter(|_| self.replacement.is_none());
            return match ours.map(|entry| TxnHeader::decode(&mut Reader::new(&entry.txn))) {
                Some(ours) if ours != Ok(header) => {
                    self.refuse(seat, &format!("its txn {} is not ours", header.zxid))
                }
                _ => Ok(()),
            };
        }
        if !header.zxid.continues(last, seat.settings.initial_counter)
            || header.zxid.epoch() > self.upstream.epoch
        {
            return self.ask_for_snapshot(&format!("the leader sent {} after {last}", header.zxid));
        }
        if self.arena.capacity() < txn.len() {
            self.arena = BytesMut::with_capacity(txn.len().max(TXN_ARENA_BYTES));
        }
        self.arena.put_slice(txn);
        match &mut self.replacement {
            Some(replacement) => replacement.propose(header.zxid, self.arena.split().freeze()),
            None => seat.append(header.zxid, self.arena.split().freeze()),
        }
        Ok(())
    }

    fn on_commit(&mut self, seat: &Seat, zxid: Zxid) -> Step {
        if zxid > self.last_proposed(seat) {
            return self.ask_for_snapshot(&format!("the leader committed {zxid} without proposing it"));
        }
        self.committed = self.committed.max(zxid);
        if self.stage == Stage::Syncing {
            while self.unacked.pop_front_if(|proposed| *proposed <= zxid).is_some() {}
            self.replacement.iter_mut().for_each(|replacement| replacement.commit(zxid));
        }
        Ok(())
    }

    pub(super) fn has_its_role(&self, seat: &Seat) -> bool {
        self.is_refill || seat.is_observer() == self.is_observer
    }

    fn on_reconfig(
        &mut self,
        seat: &mut Seat,
        zxid: Zxid,
        designated: ServerId,
        ledger: &mut dyn Ledger,
    ) -> Step {
        seat.tail.designate(zxid, designated);
        let leader_before = seat.members.member(self.leader).map(|leader| leader.addresses.clone());
        let Some(members) = seat.next_members.clone().filter(|next| next.version == zxid) else {
            return Ok(());
        };
        seat.activate_members(members);
        self.publish(seat, ledger)?;
        let leader_stays =
            seat.members.member(designated).map(|leader| leader.addresses.clone()) == leader_before;
        if designated == self.leader && leader_stays && self.has_its_role(seat) {
            return Ok(());
        }
        self.relay.observers.pump(seat, self.committed);
        Err(Exit::Succeed(designated))
    }

    fn exchange_passwords(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) {
        let upstream = self.link.filter(|_| self.is_extended());
        passwords::spread(seat, &mut self.relay.observers, upstream, ledger);
        let (passwords, _) = ledger.passwords();
        let version = passwords.policy().version;
        if upstream.is_some()
            && passwords.is_stored()
            && self.passwords_reported.replace(version) != Some(version)
        {
            passwords::send(self.output(seat), &PasswordMessage::Stored(version));
        }
    }

    pub fn poll(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        match self.stage {
            Stage::Introduced if self.link.is_none() && seat.now >= self.heard + REDIAL_GAP => {
                self.dial(seat)
            }
            Stage::AcceptingEpoch { is_new } if seat.is_saved() => {
                self.acknowledge_epoch(seat, is_new, ledger);
            }
            Stage::Saving if seat.is_saved() => {
                put_bare(self.output(seat), Kind::Ack, Zxid::new(self.upstream.epoch, 0));
                (self.stage, self.heard) = (Stage::Synced, seat.now);
            }
            Stage::UpToDate if self.is_refill => self.refill(seat, ledger)?,
            // After a restart our tree may hold open proposals, which nobody may see yet.
            Stage::UpToDate if self.committed >= ledger.applied() => self.begin_serving(seat, ledger)?,
            _ => {}
        }
        if self.stage >= Stage::UpToDate {
            self.acknowledge(seat);
            self.exchange_passwords(seat, ledger);
            self.publish(seat, ledger)?;
            self.relay.observers.trim_tail(seat, ledger.applied());
        }
        if let Some(link) = self.link.filter(|_| self.stage == Stage::Serving) {
            self.relay.observers.confirmed_at = self.confirmed_at();
            self.relay.poll(seat, link, (self.upstream.epoch, ledger.applied()), ledger);
        }
        if seat.tail.bytes_after(seat.durable) > LAG_BYTES_MAX {
            return elect("our log's disk has fallen too far behind");
        }
        if seat.now >= self.heard + self.silence_limit(seat) {
            elect("the leader has been silent for too long")
        } else {
            Ok(())
        }
    }

    pub fn on_observer_packet(
        &mut self,
        seat: &mut Seat,
        link: LinkId,
        packet: Packet<'_>,
        ledger: &mut dyn Ledger,
    ) {
        if let Some(upstream) = self.link {
            self.relay.on_packet(seat, (link, upstream), packet, ledger);
        }
    }

    fn acknowledge(&mut self, seat: &mut Seat) {
        // A proposed membership is on disk before its ACK, too.
        let durable = if seat.is_saved() { seat.durable } else { return };
        while let Some(zxid) = self.unacked.pop_front_if(|proposed| *proposed <= durable) {
            if !self.upstream.is_ringkeeper || self.unacked.front().is_none_or(|&next| next > durable) {
                put_bare(self.output(seat), Kind::Ack, zxid);
            }
        }
    }

    fn silence_limit(&self, seat: &Seat) -> Millis {
        match self.stage {
            Stage::Introduced => self.patience,
            // A Java server pings only twice a tick, whatever our own setting is.
            Stage::UpToDate | Stage::Serving if self.upstream.is_ringkeeper => seat.settings.silence_max(),
            Stage::UpToDate | Stage::Serving => {
                seat.settings.silence_max().max(seat.shared.tick).min(seat.settings.sync_limit)
            }
            _ => seat.settings.init_limit,
        }
    }

    pub fn deadline(&self, seat: &Seat) -> Millis {
        let own = self.heard + if self.link.is_none() { REDIAL_GAP } else { self.silence_limit(seat) };
        own.min(self.relay.deadline()).min(self.silence.next_check(seat.now, self.suspect_at(seat)))
    }
}
