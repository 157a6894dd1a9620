//! The learners of a leader, or the observers of a follower.

use std::collections::VecDeque;
use std::mem;

use bytes::{BufMut, Bytes};
use proto::quorum::{
    EpochAck, Forwarded, Heartbeat, Kind, LeaderInfo, LearnerInfo, Packet, put_bare, put_packet, {self},
};
use proto::time::Millis;
use proto::{DecodeError, Epoch, Identity, Reader, ServerId, SessionId, Zxid};
use state::session::PasswordMessage;
use state::tree::serialize::Encoder;

use super::sync_plan::{
    Plan, {self},
};
use crate::application::{Ledger, Overdue};
use crate::heartbeat::{heartbeat_gap, ping_gap};
use crate::learner_master::learner_handler::{Answer, CatchUp, Feed, LogDiff, Stage};
use crate::links::LinkId;
use crate::peer_state::peer::Seat;
use crate::peer_state::recent_log::{LAG_BYTES_MAX, Position};
use crate::status::LearnerStatus;
use crate::storage_commands::{Command, LogRead};

/// Answers that a learner has asked for and is not reading.
const UNSENT_ANSWERS_MAX: usize = 1 << 20;
/// The oldest are forgotten. They are older than any lease by then.
const DEPARTED_MAX: usize = 4096;
/// Covers a heartbeat on its way, and the time that a learner takes to confirm a silence.
const LEASE_MARGIN: Millis = Millis(300);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("{0}")]
    Protocol(&'static str),
}

/// What a learner wants of the leader.
pub(crate) enum Asked<'a> {
    Request(Forwarded<'a>, Vec<Identity>),
    Revalidate(SessionId, i32),
}

/// The history that learners are brought to.
pub(crate) struct Source {
    pub epoch: Epoch,
    pub committed: Zxid,
    pub config: String,
}

/// A learner whose link has gone. It may not know, and go on serving for a lease.
struct Departed {
    link: LinkId,
    reported_at: Millis,
    left_at: Millis,
}

#[derive(Default)]
pub(crate) struct Learners {
    pub feeds: Vec<Feed>,
    /// Links that have not introduced themselves, with when they must have.
    silent: Vec<(LinkId, Millis)>,
    nonce: i64,
    departed: VecDeque<Departed>,
    pub ping_at: Millis,
    /// For those that take no heartbeats.
    slow_ping_at: Millis,
    /// When the leader last had proof of its quorum, as far as this server knows.
    pub confirmed_at: Millis,
    /// Until then, followers are told to wait `syncLimit` for a heartbeat.
    pub busy_until: Millis,
}

impl Learners {
    pub fn admit(&mut self, seat: &Seat, link: LinkId) {
        self.silent.push((link, seat.now + seat.settings.init_limit));
    }

    pub fn is_empty(&self) -> bool {
        self.feeds.is_empty() && self.silent.is_empty()
    }

    pub fn feed_mut(&mut self, link: LinkId) -> Option<&mut Feed> {
        self.feeds.iter_mut().find(|feed| feed.link == link)
    }

    pub fn feed(&self, link: LinkId) -> Option<&Feed> {
        self.feeds.iter().find(|feed| feed.link == link)
    }

    pub fn follower(&self, id: ServerId) -> Option<&Feed> {
        self.feeds.iter().find(|feed| feed.info.id == id && !feed.info.is_observer)
    }

    pub fn remove(&mut self, seat: &mut Seat, link: LinkId, reason: &dyn std::fmt::Display) {
        if let Some(feed) = self.feed(link) {
            tracing::warn!("dropped the link from server {}: {reason}", feed.info.id);
            let departed = Departed { link, reported_at: feed.pong.0, left_at: seat.now };
            self.departed.extend((feed.stage == Stage::Live).then_some(departed));
            self.departed.drain(..self.departed.len().saturating_sub(DEPARTED_MAX));
        }
        self.feeds.retain(|feed| feed.link != link);
        self.silent.retain(|&(other, _)| other != link);
        seat.links.close(link);
    }

    pub fn on_packet<'a>(
        &mut self,
        seat: &mut Seat,
        link: LinkId,
        packet: Packet<'a>,
        ledger: &mut dyn Ledger,
    ) -> Result<Option<Asked<'a>>, Fault> {
        let Some(feed) = self.feed_mut(link) else {
            return self.introduce(seat, link, &packet).map(|()| None);
        };
        feed.heard = seat.now;
        let data = &mut Reader::new(packet.data);
        match (packet.kind, feed.stage) {
            (Some(Kind::Request), Stage::Live) => {
                return Ok(Some(Asked::Request(Forwarded::decode(packet.data)?, packet.identities)));
            }
            (Some(Kind::Revalidate), Stage::Live) => {
                let (session, timeout_ms) = quorum::decode_session_and_timeout(data)?;
                return Ok(Some(Asked::Revalidate(session, timeout_ms)));
            }
            (Some(Kind::AckEpoch), Stage::EpochSent) => {
                feed.stage = Stage::EpochAcked(EpochAck::decode(&packet)?);
            }
            (Some(Kind::Ack), Stage::NewLeaderSent) if packet.zxid == Zxid::new(seat.accepted_epoch, 0) => {
                feed.stage = Stage::Synced;
            }
            (Some(Kind::Ack), Stage::Live) if packet.zxid.counter() != 0 => {
                let proposed = feed.last_proposed(&seat.tail);
                if packet.zxid > proposed {
                    return Err(Fault::Protocol("it acknowledged what it was not sent"));
                }
                feed.acked = feed.acked.max(packet.zxid);
                feed.owing_since = feed.owing_since.filter(|_| feed.acked < proposed).map(|_| seat.now);
            }
            (Some(Kind::Ping), Stage::Live) => {
                feed.pong = (seat.now, packet.zxid.0);
                feed.round_trip.on_echo(packet.zxid.0, seat.now);
                while !data.is_empty() {
                    let (session, timeout_ms) = quorum::decode_session_and_timeout(data)?;
                    ledger.touch(session, timeout_ms);
                }
            }
            (Some(Kind::DigestReport), Stage::Live) => feed.digest.update(packet.zxid, data.i64()? as u64),
            (Some(Kind::Passwords), stage) => {
                let (passwords, _) = ledger.passwords();
                match PasswordMessage::decode(data)? {
                    PasswordMessage::Stored(version) => feed.passwords_stored = version,
                    // A new leader takes the latest policy in its quorum.
                    PasswordMessage::Policy(policy) => {
                        let is_new_leader =
                            seat.current_epoch < seat.accepted_epoch && stage == Stage::EpochSent;
                        if is_new_leader && policy.version > passwords.policy().version {
                            passwords.adopt(policy);
                        }
                    }
                    message => passwords.on_message(&message),
                }
            }
            // The second ACK of NEWLEADER, and those that older releases send for the txns of a DIFF.
            (Some(Kind::Ack), Stage::NewLeaderSent | Stage::Synced | Stage::Live) | (None, Stage::Live) => {}
            _ => return Err(Fault::Protocol("it sent a packet out of turn")),
        }
        Ok(None)
    }

    fn introduce(&mut self, seat: &mut Seat, link: LinkId, packet: &Packet<'_>) -> Result<(), Fault> {
        if !matches!(packet.kind, Some(Kind::FollowerInfo | Kind::ObserverInfo)) {
            return Err(Fault::Protocol("its first packet is no introduction"));
        }
        let info = LearnerInfo::decode(packet)?;
        let newest_config = seat.next_members.as_ref().unwrap_or(&seat.members).version;
        if info.id == seat.id() || seat.shared.reconfig_enabled && info.config_version > newest_config {
            return Err(Fault::Protocol("it has our id, or a newer membership than ours"));
        }
        if info.member.is_some_and(|theirs| theirs.is_foreign_to(seat.leader_state())) {
            return Err(Fault::Protocol("it holds another history"));
        }
        // The old link's ACKs go with it, or they would count for txns that it is about to discard.
        if let Some(old) = self.feeds.iter().find(|feed| feed.info.id == info.id).map(|feed| feed.link) {
            self.remove(seat, old, &"it has connected again");
        }
        self.silent.retain(|&(other, _)| other != link);
        self.feeds.push(Feed::new(link, info, seat.now));
        Ok(())
    }

    /// Observers wait until the leader is established, so that none accepts an epoch which comes to nothing.
    pub fn send_epoch(&mut self, seat: &mut Seat, is_established: bool, ledger: &mut dyn Ledger) {
        for feed in self.feeds.iter_mut().filter(|feed| feed.stage == Stage::Introduced) {
            let (passwords, tree) = ledger.passwords();
            // It would end the session of a client that came to it with a secret password.
            let must_wait = || !feed.is_extended() && passwords.are_changing(tree);
            let is_due = if is_established { !must_wait() } else { !feed.info.is_observer };
            if is_due {
                let leader = LeaderInfo {
                    epoch: seat.accepted_epoch,
                    is_ringkeeper: true,
                    member: Some(seat.leader_state()),
                };
                leader.put_packet(seat.links.output(feed.link));
                feed.stage = Stage::EpochSent;
            }
        }
    }

    /// A learner that waits for its sync.
    pub fn next_to_sync(&self) -> Option<(LinkId, LearnerInfo, EpochAck)> {
        self.feeds.iter().find_map(|feed| match feed.stage {
            Stage::EpochAcked(ack) if !matches!(feed.log_diff, LogDiff::Reading) => {
                Some((feed.link, feed.info, ack))
            }
            _ => None,
        })
    }

    pub fn on_log_read(&mut self, read: LogRead, mut txns: Vec<(Zxid, Bytes)>) {
        if txns.last().is_none_or(|&(last, _)| last != read.through) {
            txns = Vec::new();
        }
        if let Some(feed) = self.feed_mut(LinkId(read.token)) {
            feed.log_diff = LogDiff::Read(txns);
        }
    }

    /// `None` while the log files are searched.
    pub fn plan_for(
        &mut self,
        seat: &mut Seat,
        ledger: &dyn Ledger,
        source: &Source,
        link: LinkId,
    ) -> Option<Plan> {
        let feed = self.feed_mut(link).expect("it waits for its sync");
        let Stage::EpochAcked(ack) = feed.stage else { unreachable!("it waits for its sync") };
        let is_before_tail = ack.last > Zxid::ZERO && ack.applied <= ack.last && ack.last < seat.tail.base();
        match &feed.log_diff {
            LogDiff::Read(txns) if !txns.is_empty() => return Some(Plan::Diff),
            LogDiff::Untried if is_before_tail => {
                let range = &seat.settings.log_diff_bytes;
                let worth = ledger.tree().image_bytes().clamp(*range.start(), *range.end());
                if let bytes_max @ 1.. = worth.saturating_sub(seat.tail.bytes_from(seat.tail.start())) {
                    let read =
                        LogRead { token: link.0, after: ack.last, through: seat.tail.base(), bytes_max };
                    seat.storage.push(Command::ReadLog(read));
                    feed.await_log(seat.tail.start());
                    return None;
                }
            }
            _ => {}
        }
        Some(Self::plan_from_tail(seat, source, feed.info, ack))
    }

    fn plan_from_tail(seat: &Seat, source: &Source, info: LearnerInfo, ack: EpochAck) -> Plan {
        match sync_plan::plan(&seat.tail, source.committed, source.epoch, ack.last, info.is_ringkeeper) {
            _ if ack.applied > ack.last => Plan::Snap,
            // It keeps the records of our own epoch, so only those of others have to be undone.
            Plan::Trunc(keep) if keep < ack.applied && ack.last.epoch() != source.epoch => Plan::Snap,
            plan => plan,
        }
    }

    /// A snapshot is sent under the name `snap_zxid`.
    pub fn begin_sync(
        &mut self,
        seat: &mut Seat,
        ledger: &mut dyn Ledger,
        (link, last): (LinkId, Zxid),
        (plan, snap_zxid): (Plan, Zxid),
        source: Source,
    ) {
        let Some(feed) = self.feed_mut(link) else { return };
        let (kind, zxid, has) = match plan {
            Plan::Diff => (Kind::Diff, source.committed, last),
            Plan::Trunc(keep) => (Kind::Trunc, keep, keep),
            Plan::Snap => (Kind::Snap, snap_zxid, source.committed),
        };
        tracing::info!("syncing server {} from {last} by {kind:?} {zxid}", feed.info.id);
        let root = ledger.root_at(source.committed);
        if feed.is_extended() {
            put_packet(seat.links.output(link), kind, zxid, |out| {
                out.put_i64(source.committed.0);
                out.put_u64(root.digest());
            });
        } else {
            put_bare(seat.links.output(link), kind, zxid);
        }
        let older = match mem::take(&mut feed.log_diff) {
            LogDiff::Read(txns) if plan == Plan::Diff => txns,
            _ => Vec::new(),
        };
        let older_bytes = older.iter().map(|(_, txn)| txn.len() as u64).sum();
        feed.sync_bytes =
            seat.tail.bytes_after(has) + if plan == Plan::Snap { root.image_bytes() } else { older_bytes };
        // On a link that can keep up at all, less than that much is written while it is sent.
        feed.lag_bytes_max = LAG_BYTES_MAX + feed.sync_bytes;
        let image = (plan == Plan::Snap).then(|| Encoder::new(root));
        *if image.is_some() { &mut seat.counts.snaps_sent } else { &mut seat.counts.diffs_sent } += 1;
        let until = seat.tail.position_after(source.committed);
        let catch_up =
            CatchUp { image, older: older.into(), until, epoch: source.epoch, config: source.config };
        feed.synced_to = source.committed;
        feed.begin_sync(seat.tail.position_after(has).min(until), catch_up);
    }

    pub fn let_synced_serve(&mut self, seat: &mut Seat) {
        for feed in self.feeds.iter_mut().filter(|feed| feed.stage == Stage::Synced) {
            put_bare(seat.links.output(feed.link), Kind::UpToDate, Zxid::NONE);
            (feed.stage, feed.heard, feed.pong.0) = (Stage::Live, seat.now, seat.now);
            // It watches us only from its first heartbeat on.
            self.ping_at = seat.now;
        }
    }

    pub fn answer(&mut self, link: LinkId, after: Position, answer: Answer) {
        if let Some(feed) = self.feed_mut(link) {
            feed.answer(after, answer);
        }
    }

    pub fn pump(&mut self, seat: &mut Seat, committed: Zxid) {
        let committed = seat.tail.position_after(committed);
        for feed in &mut self.feeds {
            feed.pump(seat.links.open_mut(feed.link), &seat.tail, committed, seat.now);
        }
    }

    /// The nonce of the next PING. An echo of it shows that the learner followed us after now.
    pub fn next_nonce(&self) -> i64 {
        self.nonce + 1
    }

    pub fn last_nonce(&self) -> i64 {
        self.nonce
    }

    /// Asks the followers to show that they still follow.
    pub fn ping_followers(&mut self, seat: &mut Seat) {
        self.ping(seat, |feed| feed.stage == Stage::Live && !feed.info.is_observer);
    }

    fn ping(&mut self, seat: &mut Seat, is_due: impl Fn(&Feed) -> bool) {
        self.nonce += 1;
        let (now, gap) = (seat.now, heartbeat_gap(seat));
        for feed in self.feeds.iter_mut().filter(|feed| is_due(feed)) {
            let out = seat.links.output(feed.link);
            if !feed.is_extended() {
                put_bare(out, Kind::Ping, Zxid(self.nonce));
                continue;
            }
            if feed.stage == Stage::Live {
                feed.round_trip.on_ping(self.nonce, now);
            }
            let as_field = |span: Millis| span.0.min(u32::MAX.into()) as u32;
            let heartbeat = Heartbeat {
                timeout_ms: as_field(if now < self.busy_until {
                    seat.settings.sync_limit
                } else {
                    feed.round_trip.leader_timeout()
                }),
                unconfirmed_ms: as_field(now - self.confirmed_at.min(feed.heard) - gap),
            };
            put_packet(out, Kind::Ping, Zxid(self.nonce), |out| heartbeat.encode(out));
        }
    }

    /// Whether a learner may have heard from the session in time, or may still be answering its pings.
    pub fn may_be_serving(&self, seat: &Seat, Overdue { owner, deadline, lease }: Overdue) -> bool {
        let may_own = |link| owner.is_none_or(|owner| owner == link);
        // A ringkeeper that we do not hear ends its leases by itself. ZooKeeper reports only twice a tick, which would delay each expiry.
        let is_late = |feed: &Feed| {
            if feed.is_extended() {
                feed.pong.0 < deadline && seat.now < feed.heard + lease + LEASE_MARGIN
            } else {
                seat.now > feed.pong.0 + seat.shared.tick
            }
        };
        let mut recent = self
            .departed
            .iter()
            .rev()
            .take_while(|departed| seat.now < departed.left_at + lease + LEASE_MARGIN);
        self.feeds.iter().any(|feed| feed.stage == Stage::Live && may_own(feed.link) && is_late(feed))
            || recent.any(|departed| may_own(departed.link) && departed.reported_at < deadline)
    }

    /// Pings, and drops who is silent or far behind. Returns whether it was time to.
    pub fn keep_watch(&mut self, seat: &mut Seat) -> bool {
        if seat.now < self.ping_at {
            return false;
        }
        let are_all_due = seat.now >= self.slow_ping_at;
        if are_all_due {
            self.slow_ping_at = seat.now + ping_gap(seat);
        }
        self.ping_at = (seat.now + heartbeat_gap(seat)).min(self.slow_ping_at);
        // One that is synced may have to wait for a slower one.
        self.ping(seat, |feed| match feed.is_extended() {
            true => feed.stage >= Stage::NewLeaderSent,
            false => are_all_due && feed.stage == Stage::Live,
        });
        for feed in self.feeds.iter_mut().filter(|feed| feed.stage == Stage::Live) {
            feed.lag_bytes_max = feed.lag_bytes_max.min(LAG_BYTES_MAX + lag_bytes(seat, feed));
        }
        let silent = self.silent.iter().filter(|&&(_, until)| seat.now >= until).map(|&(link, _)| (link, ""));
        let failing = self.feeds.iter().filter_map(|feed| Some((feed.link, complaint(seat, feed)?)));
        for (link, reason) in silent.chain(failing).collect::<Vec<_>>() {
            self.remove(seat, link, &reason);
        }
        true
    }

    /// Forgets what neither a learner nor the tree needs of the tail.
    pub fn trim_tail(&self, seat: &mut Seat, needed_after: Zxid) {
        let own = seat.tail.position_after(needed_after.min(seat.durable));
        let needed = self.feeds.iter().filter_map(Feed::needs).fold(own, Position::min);
        seat.tail.trim(needed, seat.settings.recent_txns);
    }

    pub fn status(&self, seat: &Seat) -> Vec<LearnerStatus> {
        let status = |feed: &Feed| LearnerStatus {
            id: feed.info.id,
            is_observer: feed.info.is_observer,
            is_voter: !feed.info.is_observer && seat.members.is_voter(feed.info.id),
            is_synced: feed.stage == Stage::Live,
            is_ringkeeper: feed.info.is_ringkeeper,
            lag: feed.lag(&seat.tail),
            owing_for: feed.owing_since.map_or(Millis(0), |since| seat.now - since),
            silent_for: seat.now - feed.heard,
            unsent_bytes: seat.links.get(feed.link).map_or(0, |link| link.unsent()),
        };
        self.feeds.iter().map(status).collect()
    }
}

fn lag_bytes(seat: &Seat, feed: &Feed) -> u64 {
    feed.needs().map_or(0, |from| seat.tail.bytes_from(from))
}

fn complaint(seat: &Seat, feed: &Feed) -> Option<&'static str> {
    let limit = seat.settings.sync_limit;
    let deadline = match feed.stage {
        Stage::Live => feed.heard + limit,
        // It waits for us.
        Stage::Synced => Millis::NEVER,
        _ => feed.sync_deadline(seat.settings.init_limit),
    };
    if seat.now >= deadline {
        Some("it has been silent for too long")
    } else if feed.owing_since.is_some_and(|since| seat.now >= since + limit) {
        Some("it has acknowledged nothing for syncLimit; its disk may be slow")
    } else if lag_bytes(seat, feed) > feed.lag_bytes_max || feed.unsent_answers() > UNSENT_ANSWERS_MAX {
        Some("it has fallen too far behind")
    } else {
        None
    }
}
