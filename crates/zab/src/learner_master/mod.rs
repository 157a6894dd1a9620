//! The sending end of learners' links: the learners of a leader, or the observers of a follower.

pub mod digests;
pub mod learner_handler;
pub mod passwords;
pub mod sync_plan;

use std::collections::VecDeque;
use std::mem;

use bytes::{BufMut, Bytes};
use measure::LogThrottle;
use proto::quorum::{
    EncodedIdentities, EpochAck, Forwarded, Heartbeat, LeaderInfo, LearnerInfo, Packet, PacketKind, put_bare,
    put_packet,
};
use proto::release::WayBackReport;
use proto::time::{Millis, Moment};
use proto::txn::Txn;
use proto::{DecodeError, Epoch, Reader, ServerId, SessionId, Zxid, quorum};
use state::session::PasswordMessage;
use state::tree::serialize::TreeEncoder;

use crate::application::{Application, CommitStream, Overdue, Sessions, StateMachine};
use crate::heartbeat::{Nonce, heartbeat_gap, ping_gap};
use crate::learner_master::learner_handler::{CatchUp, HandlerStage, LearnerAnswer, LearnerHandler, LogDiff};
use crate::learner_master::sync_plan::SyncPlan;
use crate::links::LinkId;
use crate::peer_state::PeerState;
use crate::peer_state::recent_log::LogPosition;
use crate::status::LearnerStatus;
use crate::storage_commands::LogRead;
use crate::way_back::WayBackState;

/// Answers that a learner has asked for and is not reading.
const UNSENT_ANSWERS_MAX: usize = 1 << 20;
/// The oldest are forgotten. They are older than any lease by then.
const DEPARTED_MAX: usize = 4096;
/// Covers a heartbeat on its way, and the time that a learner takes to confirm a silence.
const LEASE_MARGIN: Millis = Millis(300);

#[derive(Debug, thiserror::Error)]
pub(crate) enum LearnerError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("{0}")]
    Protocol(&'static str),
}

/// What a learner wants of the leader.
pub(crate) enum LearnerRequest<'a> {
    Request(Forwarded<'a>, EncodedIdentities<'a>),
    Revalidate { session: SessionId, timeout_ms: i32 },
}

/// The history that learners are brought to.
pub(crate) struct SyncTarget {
    pub epoch: Epoch,
    pub committed: Zxid,
    pub config: String,
}

/// A learner that has accepted the epoch, and waits for its sync.
#[derive(Clone, Copy)]
pub(crate) struct AwaitingSync {
    pub link: LinkId,
    pub info: LearnerInfo,
    pub last: Zxid,
}

/// A link whose learner has not sent FOLLOWERINFO or OBSERVERINFO.
struct Unintroduced {
    link: LinkId,
    deadline: Moment,
}

/// A learner whose link has gone. It may not know, and go on serving for a lease.
struct Departed {
    link: LinkId,
    reported_at: Moment,
    left_at: Moment,
}

#[derive(Default)]
pub(crate) struct LearnerMaster {
    pub handlers: Vec<LearnerHandler>,
    unintroduced: Vec<Unintroduced>,
    /// A learner that is refused comes back at once.
    refusal_warnings: LogThrottle,
    nonce: Nonce,
    departed: VecDeque<Departed>,
    pub ping_at: Moment,
    /// For those that take no heartbeats.
    slow_ping_at: Moment,
    /// When the leader last had proof of its quorum, as far as this server knows.
    pub confirmed_at: Moment,
    /// Until then, followers are told to wait `syncLimit` for a heartbeat.
    pub busy_until: Moment,
}

impl LearnerMaster {
    pub fn admit(&mut self, peer: &PeerState, link: LinkId) {
        self.unintroduced.push(Unintroduced { link, deadline: peer.now + peer.settings.init_limit });
    }

    pub fn is_empty(&self) -> bool {
        self.handlers.is_empty() && self.unintroduced.is_empty()
    }

    pub fn handler_mut(&mut self, link: LinkId) -> Option<&mut LearnerHandler> {
        self.handlers.iter_mut().find(|handler| handler.link == link)
    }

    pub fn handler(&self, link: LinkId) -> Option<&LearnerHandler> {
        self.handlers.iter().find(|handler| handler.link == link)
    }

    pub fn follower(&self, id: ServerId) -> Option<&LearnerHandler> {
        self.handlers.iter().find(|handler| handler.info.id == id && !handler.info.is_observer)
    }

    pub fn remove(&mut self, peer: &mut PeerState, link: LinkId, reason: &dyn std::fmt::Display) {
        if let Some(handler) = self.handler(link) {
            tracing::warn!("dropped the link from server {}: {reason}", handler.info.id);
            let departed = Departed { link, reported_at: handler.echoed_at, left_at: peer.now };
            self.departed.extend((handler.stage == HandlerStage::Live).then_some(departed));
            self.departed.drain(..self.departed.len().saturating_sub(DEPARTED_MAX));
        }
        self.handlers.retain(|handler| handler.link != link);
        self.unintroduced.retain(|other| other.link != link);
        peer.links.close(link);
    }

    pub fn on_packet<'a>(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        packet: Packet<'a>,
        app: &mut dyn Application,
    ) -> Result<Option<LearnerRequest<'a>>, LearnerError> {
        let Some(handler) = self.handler_mut(link) else {
            let introduced = self.introduce(peer, link, &packet, app);
            if let Err(error) = &introduced
                && self.refusal_warnings.allows(peer.now)
            {
                let id = LearnerInfo::decode(&packet)
                    .map_or("a caller".into(), |info| format!("server {}", info.id));
                tracing::warn!("refused {id} as a learner: {error}");
            }
            return introduced.map(|()| None);
        };
        handler.heard_at = peer.now;
        let data = &mut Reader::new(packet.data);
        match (packet.kind, handler.stage) {
            (Some(PacketKind::Request), HandlerStage::Live) => {
                return Ok(Some(LearnerRequest::Request(Forwarded::decode(packet.data)?, packet.identities)));
            }
            (Some(PacketKind::Revalidate), HandlerStage::Live) => {
                let (session, timeout_ms) = quorum::decode_session_and_timeout(data)?;
                return Ok(Some(LearnerRequest::Revalidate { session, timeout_ms }));
            }
            (Some(PacketKind::AckEpoch), HandlerStage::EpochSent) => {
                handler.stage = HandlerStage::EpochAcked(EpochAck::decode(&packet)?);
            }
            (Some(PacketKind::Ack), HandlerStage::NewLeaderSent)
                if packet.zxid == Zxid::new(peer.history.accepted_epoch(), 0) =>
            {
                handler.stage = HandlerStage::Synced;
            }
            (Some(PacketKind::Ack), HandlerStage::Live) if packet.zxid.counter() != 0 => {
                let proposed = handler.last_proposed(peer.history.log());
                if packet.zxid > proposed {
                    return Err(LearnerError::Protocol("it acknowledged what it was not sent"));
                }
                handler.acked = handler.acked.max(packet.zxid);
                handler.owing_since =
                    handler.owing_since.filter(|_| handler.acked < proposed).map(|_| peer.now);
            }
            (Some(PacketKind::Ping), HandlerStage::Live) => {
                handler.echoed_at = peer.now;
                handler.echoed = Nonce::from_field(packet.zxid);
                handler.round_trip.on_echo(handler.echoed, peer.now);
                while !data.is_empty() {
                    let (session, timeout_ms) = quorum::decode_session_and_timeout(data)?;
                    app.touch(session, timeout_ms);
                }
            }
            (Some(PacketKind::DigestReport), HandlerStage::Live) => {
                handler.digest.update(packet.zxid, data.i64()? as u64)
            }
            (Some(PacketKind::Passwords), stage) => {
                let (passwords, _) = app.passwords();
                match PasswordMessage::decode(data)? {
                    PasswordMessage::Stored(version) => handler.passwords_stored = Some(version),
                    // A new leader takes the latest policy in its quorum.
                    PasswordMessage::Policy(policy) => {
                        let is_new_leader = peer.history.current_epoch() < peer.history.accepted_epoch()
                            && stage == HandlerStage::EpochSent;
                        if is_new_leader && policy.version > passwords.policy().version {
                            passwords.adopt(policy);
                        }
                    }
                    message => passwords.on_message(&message),
                }
            }
            (Some(PacketKind::WayBack), _) => app.way_back().on_learners_report(WayBackReport::decode(data)?),
            // The second ACK of NEWLEADER, and those that older releases send for the txns of a DIFF.
            (
                Some(PacketKind::Ack),
                HandlerStage::NewLeaderSent | HandlerStage::Synced | HandlerStage::Live,
            )
            | (None, HandlerStage::Live) => {}
            _ => return Err(LearnerError::Protocol("it sent a packet out of turn")),
        }
        Ok(None)
    }

    fn introduce(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        packet: &Packet<'_>,
        app: &mut dyn Application,
    ) -> Result<(), LearnerError> {
        if !matches!(packet.kind, Some(PacketKind::FollowerInfo | PacketKind::ObserverInfo)) {
            return Err(LearnerError::Protocol("its first packet is no introduction"));
        }
        let info = LearnerInfo::decode(packet)?;
        let newest_config = peer.members.next().unwrap_or(peer.members.current()).version;
        if info.id == peer.id() || peer.server.reconfig_enabled && info.config_version > Some(newest_config) {
            return Err(LearnerError::Protocol("it has our id, or a newer membership than ours"));
        }
        if info.member.is_some_and(|theirs| theirs.is_foreign_to(peer.history.leader_state())) {
            return Err(LearnerError::Protocol("it holds another history"));
        }
        if info.is_3_4() {
            if app.tree().has_containers_or_ttl_nodes() {
                return Err(LearnerError::Protocol(
                    "it runs ZooKeeper 3.4, which cannot hold the tree's containers or TTL znodes",
                ));
            }
            app.way_back().on_3_4_learner();
        }
        // The old link's ACKs go with it, or they would count for txns that it is about to discard.
        if let Some(old) =
            self.handlers.iter().find(|handler| handler.info.id == info.id).map(|handler| handler.link)
        {
            self.remove(peer, old, &"it has connected again");
        }
        self.unintroduced.retain(|other| other.link != link);
        self.handlers.push(LearnerHandler::new(link, info, peer.now));
        Ok(())
    }

    /// Observers wait until the leader is established, so that none accepts an epoch which comes to nothing.
    pub fn send_epoch(&mut self, peer: &mut PeerState, is_established: bool, app: &mut dyn Sessions) {
        for handler in self.handlers.iter_mut().filter(|handler| handler.stage == HandlerStage::Introduced) {
            let (passwords, tree) = app.passwords();
            // It would end the session of a client that came to it with a secret password.
            let must_wait = || !handler.supports_extensions() && passwords.are_changing(tree);
            let is_due = if is_established { !must_wait() } else { !handler.info.is_observer };
            if is_due {
                let leader = LeaderInfo {
                    epoch: peer.history.accepted_epoch(),
                    is_ringkeeper: true,
                    member: Some(peer.history.leader_state()),
                };
                leader.put_packet(peer.links.output(handler.link));
                handler.stage = HandlerStage::EpochSent;
            }
        }
    }

    pub fn has_3_4_learner(&self) -> bool {
        self.handlers.iter().any(|handler| handler.info.is_3_4())
    }

    /// Learners hear of it before their sync, which may make them write a snapshot, but never in the midst of one.
    #[inline]
    pub fn report_way_back(&mut self, peer: &mut PeerState, way_back: &WayBackState) {
        for handler in self.handlers.iter_mut().filter(|handler| handler.supports_extensions()) {
            if !matches!(handler.stage, HandlerStage::Introduced | HandlerStage::Syncing) {
                way_back.report(&mut handler.way_back_told, || peer.links.output(handler.link));
            }
        }
    }

    pub fn next_to_sync(&self) -> Option<AwaitingSync> {
        self.handlers.iter().find_map(|handler| match handler.stage {
            HandlerStage::EpochAcked(ack) if !matches!(handler.log_diff, LogDiff::Reading) => {
                Some(AwaitingSync { link: handler.link, info: handler.info, last: ack.last })
            }
            _ => None,
        })
    }

    pub fn on_log_read(&mut self, read: LogRead, mut txns: Vec<(Zxid, Bytes)>) {
        if txns.last().is_none_or(|&(last, _)| last != read.through) {
            txns = Vec::new();
        }
        if let Some(handler) = self.handler_mut(LinkId(read.token)) {
            handler.log_diff = LogDiff::Read(txns);
        }
    }

    /// `None` while the log files are searched.
    pub fn plan_for(
        &mut self,
        peer: &mut PeerState,
        app: &dyn StateMachine,
        target: &SyncTarget,
        link: LinkId,
    ) -> Option<SyncPlan> {
        let handler = self.handler_mut(link).expect("it waits for its sync");
        let HandlerStage::EpochAcked(ack) = handler.stage else { unreachable!("it waits for its sync") };
        let older = match &handler.log_diff {
            LogDiff::Read(txns) => &txns[..],
            _ => &[],
        };
        if handler.info.is_3_4() && !is_diff_read_by_3_4(peer, older, ack.last) {
            return Some(SyncPlan::Snap);
        }
        let is_before_recent =
            ack.last > Zxid::ZERO && !ack.needs_snapshot() && ack.last < peer.history.log().base();
        match &handler.log_diff {
            LogDiff::Read(txns) if !txns.is_empty() => return Some(SyncPlan::Diff),
            LogDiff::Untried if is_before_recent => {
                let range = &peer.settings.log_diff_bytes;
                let worth = app.tree().approximate_snapshot_bytes().clamp(*range.start(), *range.end());
                if let bytes_max @ 1.. =
                    worth.saturating_sub(peer.history.log().bytes_from(peer.history.log().start()))
                {
                    let read = LogRead {
                        token: link.0,
                        after: ack.last,
                        through: peer.history.log().base(),
                        bytes_max,
                    };
                    peer.history.read_log(read);
                    handler.await_log(peer.history.log().start());
                    return None;
                }
            }
            _ => {}
        }
        Some(Self::plan_from_recent_log(peer, target, handler.info, ack))
    }

    fn plan_from_recent_log(
        peer: &PeerState,
        target: &SyncTarget,
        info: LearnerInfo,
        ack: EpochAck,
    ) -> SyncPlan {
        match sync_plan::plan(
            peer.history.log(),
            target.committed,
            target.epoch,
            ack.last,
            info.is_ringkeeper,
        ) {
            _ if ack.needs_snapshot() => SyncPlan::Snap,
            // It keeps the records of our own epoch, so only those of others have to be undone.
            SyncPlan::Trunc(keep) if keep < ack.oldest_state && ack.last.epoch() != target.epoch => {
                SyncPlan::Snap
            }
            plan => plan,
        }
    }

    /// A snapshot is sent under the name `snap_zxid`.
    pub fn begin_sync(
        &mut self,
        peer: &mut PeerState,
        app: &mut dyn CommitStream,
        AwaitingSync { link, last, .. }: AwaitingSync,
        plan: SyncPlan,
        snap_zxid: Zxid,
        target: SyncTarget,
    ) {
        let Some(handler) = self.handler_mut(link) else { return };
        let (kind, zxid, has) = match plan {
            SyncPlan::Diff => (PacketKind::Diff, target.committed, last),
            SyncPlan::Trunc(keep) => (PacketKind::Trunc, keep, keep),
            SyncPlan::Snap => (PacketKind::Snap, snap_zxid, target.committed),
        };
        tracing::info!("syncing server {} from {last} by {kind:?} {zxid}", handler.info.id);
        let view = app.view_at(target.committed);
        if handler.supports_extensions() {
            put_packet(peer.links.output(link), kind, zxid, |out| {
                out.put_i64(target.committed.0);
                out.put_u64(view.digest());
            });
        } else {
            put_bare(peer.links.output(link), kind, zxid);
        }
        let older = match mem::take(&mut handler.log_diff) {
            LogDiff::Read(txns) if plan == SyncPlan::Diff => txns,
            _ => Vec::new(),
        };
        let older_bytes = older.iter().map(|(_, txn)| txn.len() as u64).sum();
        handler.sync_bytes = peer.history.log().bytes_after(has)
            + if plan == SyncPlan::Snap { view.approximate_snapshot_bytes() } else { older_bytes };
        // On a link that can keep up at all, less than that much is written while it is sent.
        handler.lag_bytes_max = peer.settings.log_budget.lag_bytes + handler.sync_bytes;
        let snapshot = (plan == SyncPlan::Snap).then(|| TreeEncoder::new(view));
        if snapshot.is_some() {
            peer.counts.snaps_sent += 1;
        } else {
            peer.counts.diffs_sent += 1;
        }
        let until = peer.history.log().position_after(target.committed);
        let catch_up =
            CatchUp { snapshot, older: older.into(), until, epoch: target.epoch, config: target.config };
        handler.synced_to = target.committed;
        handler.begin_sync(peer.history.log().position_after(has).min(until), catch_up);
    }

    pub fn let_synced_serve(&mut self, peer: &mut PeerState) {
        for handler in self.handlers.iter_mut().filter(|handler| handler.stage == HandlerStage::Synced) {
            put_bare(peer.links.output(handler.link), PacketKind::UpToDate, Zxid::NONE);
            handler.stage = HandlerStage::Live;
            handler.heard_at = peer.now;
            handler.echoed_at = peer.now;
            // It watches us only from its first heartbeat on.
            self.ping_at = peer.now;
        }
    }

    pub fn answer(&mut self, link: LinkId, after: LogPosition, answer: LearnerAnswer) {
        if let Some(handler) = self.handler_mut(link) {
            handler.answer(after, answer);
        }
    }

    pub fn send_pending(&mut self, peer: &mut PeerState, committed: Zxid) {
        let committed = peer.history.log().position_after(committed);
        for handler in &mut self.handlers {
            handler.send_pending(peer.links.open_mut(handler.link), peer.history.log(), committed, peer.now);
        }
    }

    /// The nonce of the next PING. An echo of it shows that the learner followed us after now.
    pub fn next_nonce(&self) -> Nonce {
        self.nonce.next()
    }

    pub fn last_nonce(&self) -> Nonce {
        self.nonce
    }

    /// Asks the followers to show that they still follow.
    pub fn ping_followers(&mut self, peer: &mut PeerState) {
        self.ping(peer, |handler| handler.stage == HandlerStage::Live && !handler.info.is_observer);
    }

    fn ping(&mut self, peer: &mut PeerState, is_due: impl Fn(&LearnerHandler) -> bool) {
        self.nonce = self.nonce.next();
        let now = peer.now;
        let gap = heartbeat_gap(peer);
        for handler in self.handlers.iter_mut().filter(|handler| is_due(handler)) {
            let out = peer.links.output(handler.link);
            if !handler.supports_extensions() {
                put_bare(out, PacketKind::Ping, self.nonce.to_field());
                continue;
            }
            if handler.stage == HandlerStage::Live {
                handler.round_trip.on_ping(self.nonce, now);
            }
            let as_field = |span: Millis| span.0.min(u32::MAX.into()) as u32;
            let heartbeat = Heartbeat {
                timeout_ms: as_field(if now < self.busy_until {
                    peer.settings.sync_limit
                } else {
                    handler.round_trip.leader_timeout()
                }),
                unconfirmed_ms: as_field(now - self.confirmed_at.min(handler.heard_at) - gap),
            };
            put_packet(out, PacketKind::Ping, self.nonce.to_field(), |out| heartbeat.encode(out));
        }
    }

    /// Whether a learner may have heard from the session in time, or may still be answering its pings.
    pub fn may_be_serving(&self, peer: &PeerState, Overdue { owner, deadline, lease }: Overdue) -> bool {
        let may_own = |link| owner.is_none_or(|owner| owner == link);
        // A ringkeeper that we do not hear ends its leases by itself. ZooKeeper reports only twice a tick, which would delay each expiry.
        let is_late = |handler: &LearnerHandler| {
            if handler.supports_extensions() {
                handler.echoed_at < deadline && peer.now < handler.heard_at + lease + LEASE_MARGIN
            } else {
                peer.now > handler.echoed_at + peer.server.tick
            }
        };
        let mut recent = self
            .departed
            .iter()
            .rev()
            .take_while(|departed| peer.now < departed.left_at + lease + LEASE_MARGIN);
        self.handlers
            .iter()
            .any(|handler| handler.stage == HandlerStage::Live && may_own(handler.link) && is_late(handler))
            || recent.any(|departed| may_own(departed.link) && departed.reported_at < deadline)
    }

    /// Pings, and drops who is silent or far behind. Returns whether it was time to.
    pub fn ping_and_drop_stale(&mut self, peer: &mut PeerState) -> bool {
        if peer.now < self.ping_at {
            return false;
        }
        let are_all_due = peer.now >= self.slow_ping_at;
        if are_all_due {
            self.slow_ping_at = peer.now + ping_gap(peer);
        }
        self.ping_at = (peer.now + heartbeat_gap(peer)).min(self.slow_ping_at);
        // One that is synced may have to wait for a slower one.
        self.ping(peer, |handler| match handler.supports_extensions() {
            true => handler.stage >= HandlerStage::NewLeaderSent,
            false => are_all_due && handler.stage == HandlerStage::Live,
        });
        for handler in self.handlers.iter_mut().filter(|handler| handler.stage == HandlerStage::Live) {
            handler.lag_bytes_max =
                handler.lag_bytes_max.min(peer.settings.log_budget.lag_bytes + lag_bytes(peer, handler));
        }
        let silent = self.unintroduced.iter().filter(|it| peer.now >= it.deadline).map(|it| (it.link, ""));
        let failing =
            self.handlers.iter().filter_map(|handler| Some((handler.link, reason_to_drop(peer, handler)?)));
        for (link, reason) in silent.chain(failing).collect::<Vec<_>>() {
            self.remove(peer, link, &reason);
        }
        true
    }

    /// Forgets what neither a learner nor the tree needs of the recent log.
    pub fn trim_log(&self, peer: &mut PeerState, needed_after: Zxid) {
        let own = peer.history.log().position_after(needed_after.min(peer.history.durable()));
        let needed = self.handlers.iter().filter_map(LearnerHandler::needs).fold(own, LogPosition::min);
        peer.history.trim(needed, peer.settings.recent_txns, peer.settings.log_budget);
    }

    pub fn status(&self, peer: &PeerState) -> Vec<LearnerStatus> {
        let status = |handler: &LearnerHandler| LearnerStatus {
            id: handler.info.id,
            is_observer: handler.info.is_observer,
            is_voter: !handler.info.is_observer && peer.members.current().is_voter(handler.info.id),
            is_synced: handler.stage == HandlerStage::Live,
            is_ringkeeper: handler.info.is_ringkeeper,
            lag: handler.lag(peer.history.log()),
            owing_for: handler.owing_since.map_or(Millis::ZERO, |since| peer.now - since),
            silent_for: peer.now - handler.heard_at,
            unsent_bytes: peer.links.get(handler.link).map_or(0, |link| link.unsent()),
        };
        self.handlers.iter().map(status).collect()
    }
}

/// It may hold txns from before the way back was open. A snapshot shows only their effects.
fn is_diff_read_by_3_4(peer: &PeerState, older: &[(Zxid, Bytes)], after: Zxid) -> bool {
    let log = peer.history.log();
    let recent = (log.position_after(after)..log.end()).map(|position| &log.at(position).txn);
    older
        .iter()
        .map(|(_, txn)| txn)
        .chain(recent)
        .all(|txn| txn.len() <= peer.server.field_limit_of_3_4 && Txn::is_read_by_3_4(txn))
}

fn lag_bytes(peer: &PeerState, handler: &LearnerHandler) -> u64 {
    handler.needs().map_or(0, |from| peer.history.log().bytes_from(from))
}

fn reason_to_drop(peer: &PeerState, handler: &LearnerHandler) -> Option<&'static str> {
    let limit = peer.settings.sync_limit;
    let deadline = match handler.stage {
        HandlerStage::Live => handler.heard_at + limit,
        // It waits for us.
        HandlerStage::Synced => Moment::NEVER,
        _ => handler.sync_deadline(peer.settings.init_limit),
    };
    if peer.now >= deadline {
        Some("it has been silent for too long")
    } else if handler.owing_since.is_some_and(|since| peer.now >= since + limit) {
        Some("it has acknowledged nothing for syncLimit; its disk may be slow")
    } else if lag_bytes(peer, handler) > handler.lag_bytes_max
        || handler.unsent_answers() > UNSENT_ANSWERS_MAX
    {
        Some("it has fallen too far behind")
    } else {
        None
    }
}
