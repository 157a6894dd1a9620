//! Leading: proposing, counting ACKs, committing, and stepping down.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};
use proto::membership::Membership;
use proto::quorum::{Forwarded, Kind, Packet, put_packet};
use proto::time::Millis;
use proto::write::Reconfig;
use proto::{Epoch, ErrorCode, OpCode, ServerId, SessionId, Zxid};
use state::acl::Identities;

use crate::application::{Duty, Ledger};
use crate::leader::handshake::{Candidate, EPOCH_LEAD_MAX, Phase};
use crate::learner::link::Memory;
use crate::learner_master::learner_handler::{Answer, Feed, Stage};
use crate::learner_master::master::{Asked, Fault, Learners};
use crate::learner_master::{digests, passwords};
use crate::links::LinkId;
use crate::peer_state::peer::{Exit, Seat, Step, elect};
use crate::peer_state::recent_log::LAG_BYTES_MAX;
use crate::status::LeaderStatus;

/// No more is proposed while this much is uncommitted.
const OPEN_BYTES_MAX: u64 = 32 << 20;
/// Learners limit what they forward, so only one that is out of order reaches this.
const BACKLOG_BYTES_MAX: usize = 512 << 20;
/// How long a leader that is leaving waits for its open proposals.
const RESIGNING_MAX: Millis = Millis(1000);
/// Long enough for a packet to be handed to the kernel.
const ANNOUNCING: Millis = Millis(5);

/// A learner's request that came while nothing could be proposed.
enum Backlogged {
    Request { session: SessionId, cxid: i32, opcode: i32, body: Box<[u8]>, who: Identities },
    Revalidate(SessionId, i32),
}

/// An answer that is due once all through `after` is committed, and a quorum has shown that it
/// still followed us after the question came.
struct Promise {
    after: Zxid,
    nonce: i64,
    /// `None` for our own clients.
    to: Option<(LinkId, Answer)>,
}

struct Resignation {
    reason: &'static str,
    successor: Option<ServerId>,
    deadline: Millis,
}

pub(crate) struct Leader {
    pub learners: Learners,
    pub candidate: Candidate,
    since: Millis,
    committed: Zxid,
    next_zxid: Zxid,
    promises: VecDeque<Promise>,
    backlog: VecDeque<(LinkId, usize, Backlogged)>,
    backlog_bytes: usize,
    /// Kept between polls, or under a flood whoever went first would take all the room.
    is_backlogs_turn: bool,
    resignation: Option<Resignation>,
    /// Nothing is proposed until then, as a warning to the followers has to leave first.
    announcing_until: Millis,
    /// The durable zxid, and since when our disk has been behind without getting further.
    disk_progress: (Zxid, Millis),
    /// The last round of PINGs. After a stall of our own, learners have had no chance to report.
    watched_at: Millis,
    expire_from: Millis,
    proposal_sizes: Option<[usize; 3]>,
    /// An epoch above ours that a learner has accepted.
    pub epoch_floor: Epoch,
    memory: Memory,
}

impl Leader {
    pub fn new(seat: &Seat, patience: Millis, epoch_floor: Epoch, memory: Memory) -> Self {
        Self {
            learners: Learners::default(),
            candidate: Candidate::new(seat.now + patience, epoch_floor),
            since: seat.now,
            committed: seat.tail.last(),
            next_zxid: Zxid::ZERO,
            promises: VecDeque::new(),
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            is_backlogs_turn: false,
            resignation: None,
            announcing_until: Millis(0),
            disk_progress: (seat.durable, seat.now),
            watched_at: seat.now,
            expire_from: seat.now,
            proposal_sizes: None,
            epoch_floor,
            memory,
        }
    }

    pub fn is_established(&self) -> bool {
        self.candidate.phase == Phase::Established
    }

    pub fn on_packet(
        &mut self,
        seat: &mut Seat,
        link: LinkId,
        packet: Packet<'_>,
        ledger: &mut dyn Ledger,
    ) -> Result<(), Fault> {
        let size = packet.data.len() + size_of::<Backlogged>();
        let Some(asked) = self.learners.on_packet(seat, link, packet, ledger)? else { return Ok(()) };
        if matches!(&asked, Asked::Request(request, _) if ledger.expects_long_step(Some(request))) {
            self.announce_long_step(seat);
        }
        let is_its_turn = self.backlog.is_empty() && self.may_propose(seat) && !ledger.is_mid_txn();
        let waiting = match asked {
            Asked::Request(request, who) if is_its_turn => {
                self.on_request(seat, link, request, &who.into(), ledger);
                return Ok(());
            }
            Asked::Request(Forwarded { session, cxid, opcode, body }, who) => {
                Backlogged::Request { session, cxid, opcode, body: body.into(), who: who.into() }
            }
            Asked::Revalidate(session, timeout_ms) => Backlogged::Revalidate(session, timeout_ms),
        };
        if self.backlog_bytes + size > BACKLOG_BYTES_MAX {
            return Err(Fault::Protocol("it forwards more than the leader can queue"));
        }
        self.backlog_bytes += size;
        self.backlog.push_back((link, size, waiting));
        Ok(())
    }

    /// Taken for dead, we would be deposed, and the request sent again to stall the next leader.
    #[cold]
    fn announce_long_step(&mut self, seat: &mut Seat) {
        if seat.now + seat.settings.sync_limit >= self.learners.busy_until {
            self.learners.busy_until = seat.now + seat.settings.sync_limit + seat.settings.sync_limit;
            self.learners.ping_followers(seat);
            self.announcing_until = seat.now + ANNOUNCING;
        }
    }

    pub fn poll(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        let was_established = self.is_established();
        if was_established {
            passwords::decide(seat, &self.learners, ledger);
        }
        self.candidate.advance(seat, &mut self.learners, self.committed, ledger)?;
        if self.is_established() {
            if !was_established {
                self.take_office(seat, ledger)?;
            }
            passwords::spread(seat, &mut self.learners, None, ledger);
            self.learners.let_synced_serve(seat);
            self.commit(seat, ledger)?;
            self.propose(seat, ledger);
            // Only a lone voter can commit at once, and only its syncs need no PING.
            self.commit(seat, ledger)?;
            if self.promises.back().is_some_and(|promise| promise.nonce > self.learners.last_nonce()) {
                self.learners.ping_followers(seat);
            }
        }
        self.learners.pump(seat, self.committed);
        if self.learners.keep_watch(seat) && self.is_established() {
            if digests::judge(seat, &self.learners) {
                seat.distrust_tree("a quorum of the followers has another tree");
                return elect("our tree is wrong");
            }
            self.keep_house(seat, ledger);
        }
        self.learners.trim_tail(seat, self.committed);
        if self.is_established() { self.stay_in_office(seat) } else { Ok(()) }
    }

    fn take_office(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        tracing::info!("leading epoch {} from {}", seat.current_epoch, self.committed);
        (self.since, self.learners.confirmed_at, self.watched_at) = (seat.now, seat.now, seat.now);
        self.disk_progress.1 = seat.now;
        self.next_zxid = Zxid::first_of(seat.current_epoch, seat.settings.initial_counter);
        ledger.passwords().0.begin_leading(seat.current_epoch);
        if seat.next_members.clone().is_some_and(|next| self.activate(seat, next) != Some(seat.id())) {
            passwords::spread(seat, &mut self.learners, None, ledger);
            self.learners.let_synced_serve(seat);
            return elect("the new membership needs another leader");
        }
        if !self.memory.may_keep_held(seat.current_epoch) {
            ledger.suspend(None);
        }
        passwords::decide(seat, &self.learners, ledger);
        ledger.show_members(&seat.members);
        ledger.resume(Duty::Lead { serves_clients: seat.settings.leader_serves });
        Ok(())
    }

    /// While a reconfig is open nothing follows it, so that whoever leads next has it all.
    fn may_propose(&self, seat: &Seat) -> bool {
        self.resignation.is_none()
            && seat.now >= self.announcing_until
            && !seat.is_changing_members()
            && self.next_zxid.counter() != 0
            && seat.tail.bytes_after(self.committed) < OPEN_BYTES_MAX
    }

    fn propose(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) {
        if ledger.expects_long_step(None) {
            self.announce_long_step(seat);
        }
        // Learners and our own clients take turns.
        let mut has_own = true;
        while ledger.is_mid_txn() || self.may_propose(seat) && (has_own || !self.backlog.is_empty()) {
            self.is_backlogs_turn = !self.is_backlogs_turn;
            if !ledger.is_mid_txn() && (self.is_backlogs_turn || !has_own) {
                self.take_backlogged(seat, ledger);
                continue;
            }
            let prepared = ledger.prepare_own(self.next_zxid, &|request| self.reconfigure(seat, request));
            has_own = prepared.is_some();
            if ledger.is_mid_txn() {
                return;
            }
            let Some(prepared) = prepared else { continue };
            prepared.txn.into_iter().for_each(|txn| self.log(seat, txn));
            if prepared.wants_sync {
                self.promise(seat, None, ledger);
            }
        }
        ledger.seal();
    }

    fn take_backlogged(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) {
        let Some((link, size, waiting)) = self.backlog.pop_front() else { return };
        self.backlog_bytes -= size;
        let Some(server) = self.learners.feed(link).map(|feed| feed.info.id) else { return };
        match waiting {
            Backlogged::Request { session, cxid, opcode, body, who } => {
                self.on_request(seat, link, Forwarded { session, cxid, opcode, body: &body }, &who, ledger);
            }
            Backlogged::Revalidate(session, timeout_ms) => {
                let moved = ledger.move_session(self.next_zxid, (link, server), session, timeout_ms);
                let answer = Answer::Revalidate { session, is_valid: moved.is_some() };
                moved.into_iter().for_each(|txn| self.log(seat, txn));
                self.promise(seat, Some((link, answer)), ledger);
            }
        }
    }

    fn on_request(
        &mut self,
        seat: &mut Seat,
        link: LinkId,
        request: Forwarded<'_>,
        who: &Identities,
        ledger: &mut dyn Ledger,
    ) {
        if request.opcode == OpCode::Sync as i32 {
            return self.promise(seat, Some((link, Answer::Sync)), ledger);
        }
        let txn =
            ledger.prepare(self.next_zxid, link, request, who, &|request| self.reconfigure(seat, request));
        txn.into_iter().for_each(|txn| self.log(seat, txn));
    }

    fn log(&mut self, seat: &mut Seat, txn: Bytes) {
        let [_, least, most] = self.proposal_sizes.unwrap_or([txn.len(); 3]);
        self.proposal_sizes = Some([txn.len(), least.min(txn.len()), most.max(txn.len())]);
        seat.append(self.next_zxid, txn);
        self.next_zxid.0 += 1;
    }

    fn promise(&mut self, seat: &Seat, to: Option<(LinkId, Answer)>, ledger: &mut dyn Ledger) {
        // The answer must come before the commit of any later txn, so no batch may span it.
        ledger.seal();
        self.promises.push_back(Promise { after: seat.tail.last(), nonce: self.learners.next_nonce(), to });
    }

    fn reconfigure(&self, seat: &Seat, request: &Reconfig<'_>) -> Result<String, ErrorCode> {
        if ![-1, seat.members.version.0].contains(&request.from_version) {
            return Err(ErrorCode::BadVersion);
        }
        let (standalone, multi_address) =
            (seat.settings.standalone_enabled, seat.settings.multi_address_enabled);
        let members = seat.members.reconfigured(request, self.next_zxid, standalone, multi_address)?;
        // A follower that the last reconfig made an observer is about to leave, and will not vote.
        let observes = |id| seat.members.member(id).is_some_and(|member| !member.is_voter());
        let is_ready = members.is_quorum(|id| id == seat.id() || self.live(id).is_some() && !observes(id));
        if is_ready { Ok(members.to_string()) } else { Err(ErrorCode::NewConfigNoQuorum) }
    }

    fn live(&self, id: ServerId) -> Option<&Feed> {
        self.learners.follower(id).filter(|feed| feed.stage == Stage::Live)
    }

    fn has_logged(&self, seat: &Seat, id: ServerId, zxid: Zxid) -> bool {
        if id == seat.id() {
            seat.durable >= zxid && seat.is_saved()
        } else {
            self.live(id).is_some_and(|feed| feed.acked >= zxid)
        }
    }

    fn commit(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        ledger.seal();
        loop {
            while let Some(promise) = self.promises.front().filter(|promise| promise.after <= self.committed)
            {
                let still_follows = |feed: &Feed| feed.pong.1 >= promise.nonce || feed.acked > promise.after;
                if !seat.is_quorum(|id| id == seat.id() || self.live(id).is_some_and(still_follows)) {
                    return Ok(());
                }
                match promise.to {
                    Some((link, answer)) => {
                        self.learners.answer(link, seat.tail.position_after(promise.after), answer)
                    }
                    None => ledger.on_synced(),
                }
                self.promises.pop_front();
            }
            let is_committed =
                |&zxid: &Zxid| zxid <= self.committed || seat.is_quorum(|id| self.has_logged(seat, id, zxid));
            let Some(zxid) = ledger.oldest_sealed().filter(is_committed) else { return Ok(()) };
            assert!(zxid <= seat.tail.last(), "{zxid} is committed beyond the log");
            ledger.publish_oldest();
            self.committed = self.committed.max(zxid);
            if let Some(next) = seat.next_members.clone().filter(|next| next.version <= zxid) {
                self.finish_reconfig(seat, next)?;
            }
        }
    }

    fn finish_reconfig(&mut self, seat: &mut Seat, members: Membership) -> Step {
        let (zxid, addresses) = (members.version, seat.own.addresses.clone());
        let designated = self.activate(seat, members).expect("a quorum of the new voters has logged it");
        seat.tail.designate(zxid, designated);
        if designated == seat.id() && seat.own.addresses == addresses {
            return Ok(());
        }
        self.learners.pump(seat, self.committed);
        Err(Exit::Succeed(designated))
    }

    /// Returns who leads under the new membership: we, if we stay a voter at the same address.
    fn activate(&self, seat: &mut Seat, members: Membership) -> Option<ServerId> {
        let stays = members.weight(seat.id()) > 0
            && members.member(seat.id()).is_some_and(|own| own.addresses == seat.own.addresses);
        let heir = members
            .voters()
            .filter(|&id| members.weight(id) > 0 && self.has_logged(seat, id, members.version))
            .max_by_key(|&id| id != seat.id());
        let designated = if stays { Some(seat.id()) } else { heir };
        seat.activate_members(members);
        designated
    }

    fn keep_house(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) {
        let (now, tick) = (seat.now, seat.shared.tick);
        if now > self.watched_at + tick {
            self.expire_from = now + Millis(tick.0 / 2);
        }
        self.watched_at = now;
        // The lists of what a very large close has freed take long to grow, and to sweep afterwards.
        if ledger.is_mid_txn() {
            self.learners.busy_until = self.learners.busy_until.max(now + seat.settings.sync_limit);
        }
        // An expiry must be proposed before its client is told of it, and nothing is during a reconfig.
        if now >= self.expire_from && !seat.is_changing_members() {
            ledger.expire_sessions(&|overdue| self.learners.may_be_serving(seat, overdue));
        }
        self.candidate.recall_one_owed(seat, &mut self.learners);
        self.propose(seat, ledger);
        self.learners.pump(seat, self.committed);
    }

    /// Stops proposing, and hands over once what is open has committed.
    pub fn resign(&mut self, seat: &Seat, reason: &'static str, successor: Option<ServerId>) {
        self.resignation.get_or_insert(Resignation { reason, successor, deadline: seat.now + RESIGNING_MAX });
    }

    pub fn can_hand_over_to(&self, seat: &Seat, id: ServerId) -> bool {
        seat.members.weight(id) > 0 && self.live(id).is_some()
    }

    fn stay_in_office(&mut self, seat: &mut Seat) -> Step {
        let heard = |id| {
            if id == seat.id() { Some(seat.now) } else { self.learners.follower(id).map(|feed| feed.heard) }
        };
        if !seat.is_quorum(|id| heard(id).is_some()) {
            return elect("too few followers are connected");
        }
        let times = self.learners.feeds.iter().map(|feed| feed.heard).chain([seat.now]);
        let newer = times.filter(|&time| {
            time > self.learners.confirmed_at && seat.is_quorum(|id| heard(id) >= Some(time))
        });
        self.learners.confirmed_at = newer.max().unwrap_or(self.learners.confirmed_at);
        if seat.now >= self.learners.confirmed_at + seat.settings.silence_max() {
            return elect("a quorum has been silent for too long");
        }
        if let Some(reason) = self.reason_to_resign(seat) {
            self.resign(seat, reason, None);
        }
        self.hand_over(seat)
    }

    fn reason_to_resign(&mut self, seat: &Seat) -> Option<&'static str> {
        if seat.durable != self.disk_progress.0 || seat.is_flushed() {
            self.disk_progress = (seat.durable, seat.now);
        }
        let is_stalled = seat.now >= self.disk_progress.1 + seat.settings.sync_limit;
        let believable = seat.accepted_epoch.0 + 1..seat.accepted_epoch.0.saturating_add(EPOCH_LEAD_MAX);
        let known = self
            .learners
            .feeds
            .iter()
            .filter(|feed| feed.info.is_ringkeeper || seat.member(feed.info.id).is_some());
        if let Some(epoch) =
            known.map(|feed| feed.info.accepted_epoch).filter(|epoch| believable.contains(&epoch.0)).max()
        {
            self.epoch_floor = self.epoch_floor.max(epoch);
            Some("a member has accepted a later epoch, and cannot join this one")
        } else if self.next_zxid.counter() == 0 {
            Some("the epoch's zxids are used up")
        } else if is_stalled || seat.tail.bytes_after(seat.durable) > LAG_BYTES_MAX {
            Some("the log's disk has stalled")
        } else {
            None
        }
    }

    fn hand_over(&mut self, seat: &mut Seat) -> Step {
        let Some(Resignation { reason, successor, deadline }) = self.resignation else { return Ok(()) };
        let last = seat.tail.last();
        let has_all = |feed: &Feed| feed.last_proposed(&seat.tail) == last && feed.owing_since.is_none();
        let heirs = seat
            .members
            .voters()
            .filter(|&id| self.can_hand_over_to(seat, id) && successor.is_none_or(|wanted| wanted == id));
        let heir = heirs.filter(|&id| self.live(id).is_some_and(has_all)).max();
        let is_alone = seat.other_voters().is_empty();
        if seat.now < deadline && (self.committed < last || heir.is_none() && !is_alone) {
            return Ok(());
        }
        tracing::info!("handing over leadership: {reason}");
        // Java servers hold an election whatever we say, and would not come to the heir.
        let all_ringkeepers =
            self.learners.feeds.iter().all(|feed| feed.info.is_ringkeeper || feed.info.is_observer);
        let Some(heir) = heir.filter(|_| all_ringkeepers) else { return elect(reason) };
        for feed in
            self.learners.feeds.iter().filter(|feed| feed.stage == Stage::Live && feed.info.is_ringkeeper)
        {
            put_packet(seat.links.output(feed.link), Kind::HandOver, last, |out| out.put_i64(heir.0));
        }
        Err(Exit::Succeed(heir))
    }

    pub fn deadline(&self, seat: &Seat) -> Millis {
        let own = match &self.resignation {
            _ if !self.is_established() => self.candidate.deadline,
            Some(resignation) => resignation.deadline,
            None => self.learners.confirmed_at + seat.settings.silence_max(),
        };
        let announced_at =
            if seat.now < self.announcing_until { self.announcing_until } else { Millis::NEVER };
        own.min(self.learners.ping_at).min(announced_at)
    }

    pub fn status(&self, seat: &Seat) -> LeaderStatus {
        LeaderStatus {
            since: self.since,
            learners: self.learners.status(seat),
            pending_syncs: self.promises.len(),
            proposal_sizes: self.proposal_sizes,
        }
    }
}
