//! What one learner has been sent, and what it is sent next. A handler is only a position in the
//! shared recent log, so a slow learner delays nobody and has no queue of its own.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use bytes::{BufMut, Bytes};
use proto::quorum::{EpochAck, LearnerInfo, PacketKind, SNAP_SIGNATURE, put_bare, put_packet, put_txn};
use proto::release::WayBackReport;
use proto::time::{Millis, Moment};
use proto::{Epoch, Put, SessionId, Zxid};
use state::session::PolicyVersion;
use state::tree::serialize::TreeEncoder;

use crate::heartbeat::{Nonce, RoundTrip};
use crate::links::{Link, LinkId};
use crate::peer_state::recent_log::{LAG_BYTES_MAX, LogPosition, RecentLog};

/// Encoding this much of a snapshot takes the sequencer about 100 µs.
const SNAP_PIECE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HandlerStage {
    Introduced,
    EpochSent,
    EpochAcked(EpochAck),
    Syncing,
    NewLeaderSent,
    Synced,
    Live,
}

/// The search of our log files for the txns between a learner's last and the recent log.
#[derive(Default)]
pub(crate) enum LogDiff {
    #[default]
    Untried,
    Reading,
    /// Empty if the files lack them, or if a snapshot is smaller.
    Read(Vec<(Zxid, Bytes)>),
}

/// What a learner has reported of its tree.
#[derive(Clone, Copy, Default)]
pub(crate) struct DigestReport {
    /// Its digest less the leader's. Learners with the same tree have the same error, at any zxid.
    pub error: u64,
    /// How far it has applied or, with an error, how far it had when it first reported that.
    pub zxid: Zxid,
}

impl DigestReport {
    pub fn update(&mut self, zxid: Zxid, error: u64) {
        *self = Self { zxid: if self.error != 0 && error != 0 { self.zxid } else { zxid }, error };
    }
}

/// The rest of a sync.
pub(crate) struct CatchUp {
    pub snapshot: Option<TreeEncoder>,
    /// What the learner lacks before the recent log begins.
    pub older: VecDeque<(Zxid, Bytes)>,
    pub until: LogPosition,
    pub epoch: Epoch,
    pub config: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum LearnerAnswer {
    Sync,
    Revalidate { session: SessionId, is_valid: bool },
}

pub(crate) struct LearnerHandler {
    pub link: LinkId,
    pub info: LearnerInfo,
    pub stage: HandlerStage,
    pub heard_at: Moment,
    /// When the learner last answered a PING, and which one.
    pub echoed_at: Moment,
    pub echoed: Nonce,
    /// Starts from nothing on each link: it may have thrown away what it acknowledged before.
    pub acked: Zxid,
    /// The end of its sync, which it has without acknowledging each txn.
    pub synced_to: Zxid,
    /// Since when it has owed an ACK without sending any.
    pub owing_since: Option<Moment>,
    pub log_diff: LogDiff,
    /// About how much its sync sends.
    pub sync_bytes: u64,
    /// How far behind it may be. Writes go on during a sync, so that starts high, and falls as it catches up.
    pub lag_bytes_max: u64,
    pub round_trip: RoundTrip,
    pub digest: DigestReport,
    /// Versions of the password policy.
    pub passwords_sent: Option<PolicyVersion>,
    pub passwords_stored: Option<PolicyVersion>,
    pub way_back_told: WayBackReport,
    catch_up: Option<CatchUp>,
    /// Of the link's bytes, those from the last that left to the end of the sync.
    sync_unsent: Range<u64>,
    next_proposal: LogPosition,
    next_commit: LogPosition,
    /// Each goes out after the commits below its position, and before any other.
    answers: VecDeque<(LogPosition, LearnerAnswer)>,
}

impl LearnerHandler {
    pub fn new(link: LinkId, info: LearnerInfo, now: Moment) -> Self {
        Self {
            link,
            info,
            stage: HandlerStage::Introduced,
            heard_at: now,
            echoed_at: now,
            echoed: Nonce::default(),
            acked: Zxid::ZERO,
            synced_to: Zxid::ZERO,
            owing_since: None,
            log_diff: LogDiff::Untried,
            sync_bytes: 0,
            lag_bytes_max: LAG_BYTES_MAX,
            round_trip: RoundTrip::default(),
            digest: DigestReport::default(),
            passwords_sent: None,
            passwords_stored: None,
            way_back_told: WayBackReport::UNNEEDED,
            catch_up: None,
            sync_unsent: 0..0,
            next_proposal: 0,
            next_commit: 0,
            answers: VecDeque::new(),
        }
    }

    /// Whether it takes every kind of packet, and heartbeats.
    pub fn supports_extensions(&self) -> bool {
        self.info.member.is_some()
    }

    /// The recent log is kept from `recent_start` on meanwhile.
    pub fn await_log(&mut self, recent_start: LogPosition) {
        self.log_diff = LogDiff::Reading;
        self.next_commit = recent_start;
    }

    /// When a sync has failed, unless it gets further. At its end the learner writes all that it was sent.
    pub fn sync_deadline(&self, init_limit: Millis) -> Moment {
        const SLOW_DISK_BYTES_PER_MS: u64 = 10_000;
        let saving = if self.stage == HandlerStage::NewLeaderSent {
            self.sync_bytes / SLOW_DISK_BYTES_PER_MS
        } else {
            0
        };
        self.heard_at + init_limit + Millis(saving)
    }

    pub fn begin_sync(&mut self, from: LogPosition, catch_up: CatchUp) {
        self.next_proposal = from;
        self.next_commit = from;
        self.stage = HandlerStage::Syncing;
        self.catch_up = Some(catch_up);
    }

    /// The oldest entry that it will still be sent something of.
    pub fn needs(&self) -> Option<LogPosition> {
        (self.stage >= HandlerStage::Syncing || !matches!(self.log_diff, LogDiff::Untried))
            .then_some(self.next_commit)
    }

    pub fn last_proposed(&self, log: &RecentLog) -> Zxid {
        log.zxid_before(self.next_proposal)
    }

    pub fn lag(&self, log: &RecentLog) -> u64 {
        let has = match self.stage {
            HandlerStage::Live if !self.info.is_observer => self.acked.max(self.synced_to),
            stage if stage >= HandlerStage::Syncing => return log.end().saturating_sub(self.next_proposal),
            _ => return 0,
        };
        // The recent log may no longer reach back to it, so zxids are counted, and not entries.
        let last = log.last();
        let before = if has.epoch() == last.epoch() { has.counter() } else { 0 };
        if has >= last { 0 } else { (last.counter() - before).into() }
    }

    pub fn answer(&mut self, after: LogPosition, answer: LearnerAnswer) {
        self.answers.push_back((after, answer));
    }

    pub fn unsent_answers(&self) -> usize {
        self.answers.len()
    }

    pub fn send_pending(&mut self, link: &mut Link, log: &RecentLog, committed: LogPosition, now: Moment) {
        // It says nothing during a sync, but it is reading.
        if !self.sync_unsent.is_empty() && mem::replace(&mut self.sync_unsent.start, link.sent) != link.sent {
            self.heard_at = now;
        }
        match self.stage {
            HandlerStage::Syncing if link.has_room() => {
                self.send_sync(link, log);
                self.sync_unsent = link.sent..link.sent + link.unsent() as u64;
            }
            // Nothing goes between NEWLEADER and UPTODATE, where a COMMIT makes 3.8 hang up.
            HandlerStage::Live => {
                while link.has_room() && self.send_next(&mut link.output, log, committed, now) {}
            }
            _ => {}
        }
    }

    fn send_sync(&mut self, link: &mut Link, log: &RecentLog) {
        let Some(catch_up) = &mut self.catch_up else { return };
        if let Some(snapshot) = &mut catch_up.snapshot {
            if !snapshot.fill(&mut link.output, SNAP_PIECE) {
                return;
            }
            link.output.put_text(SNAP_SIGNATURE);
            catch_up.snapshot = None;
        }
        while !catch_up.older.is_empty() || self.next_commit < catch_up.until {
            if !link.has_room() {
                return;
            }
            let older = catch_up.older.pop_front();
            let (zxid, txn) = older.as_ref().map(|(zxid, txn)| (*zxid, txn)).unwrap_or_else(|| {
                let entry = log.at(self.next_commit);
                self.next_commit += 1;
                (entry.zxid, &entry.txn)
            });
            put_txn(&mut link.output, PacketKind::Proposal, zxid, txn);
            put_bare(&mut link.output, PacketKind::Commit, zxid);
            self.next_proposal = self.next_commit;
        }
        let start = Zxid::new(catch_up.epoch, 0);
        put_packet(&mut link.output, PacketKind::NewLeader, start, |out| {
            out.put_slice(catch_up.config.as_bytes())
        });
        self.stage = HandlerStage::NewLeaderSent;
        self.catch_up = None;
    }

    /// Returns whether there was anything to send.
    #[inline]
    fn send_next(&mut self, out: &mut Vec<u8>, log: &RecentLog, committed: LogPosition, now: Moment) -> bool {
        let answer = self.answers.front().copied();
        let commit_until = answer.map_or(committed, |(after, _)| after.min(committed));
        if let Some((_, answer)) = answer.filter(|&(after, _)| after <= self.next_commit) {
            self.answers.pop_front();
            put_answer(out, answer);
        } else if self.info.is_observer {
            if self.next_commit >= commit_until {
                return false;
            }
            self.inform(out, log);
        } else if self.next_commit < commit_until.min(self.next_proposal) {
            self.commit(out, log, commit_until.min(self.next_proposal));
        } else if self.next_proposal < log.end() {
            let entry = log.at(self.next_proposal);
            put_txn(out, PacketKind::Proposal, entry.zxid, &entry.txn);
            self.next_proposal += 1;
            self.owing_since.get_or_insert(now);
        } else {
            return false;
        }
        true
    }

    fn inform(&mut self, out: &mut Vec<u8>, log: &RecentLog) {
        let entry = log.at(self.next_commit);
        let kind =
            if entry.designated.is_some() { PacketKind::InformAndActivate } else { PacketKind::Inform };
        put_packet(out, kind, entry.zxid, |out| {
            entry.designated.iter().for_each(|leader| out.put_i64(leader.0));
            out.put_slice(&entry.txn);
        });
        self.next_commit += 1;
        self.next_proposal = self.next_commit;
    }

    /// Java needs a COMMIT for each zxid. A ringkeeper takes one for all before it.
    fn commit(&mut self, out: &mut Vec<u8>, log: &RecentLog, until: LogPosition) {
        while self.info.is_ringkeeper
            && self.next_commit + 1 < until
            && log.at(self.next_commit).designated.is_none()
        {
            self.next_commit += 1;
        }
        let entry = log.at(self.next_commit);
        match entry.designated {
            Some(leader) => {
                put_packet(out, PacketKind::CommitAndActivate, entry.zxid, |out| out.put_i64(leader.0))
            }
            None => put_bare(out, PacketKind::Commit, entry.zxid),
        }
        self.next_commit += 1;
    }
}

fn put_answer(out: &mut Vec<u8>, answer: LearnerAnswer) {
    match answer {
        LearnerAnswer::Sync => put_bare(out, PacketKind::Sync, Zxid::ZERO),
        LearnerAnswer::Revalidate { session, is_valid } => {
            put_packet(out, PacketKind::Revalidate, Zxid::NONE, |out| {
                out.put_i64(session.0);
                out.put_bool(is_valid);
            })
        }
    }
}
