//! One member of an ensemble: its roles, the changes between them, and what arrives on its links.

use std::mem;

use bytes::Bytes;

use super::candidate::Phase;
use super::election::{Choice, Election};
use super::feed::Feed;
use super::leader::Leader;
use super::learner::{Learner, Memory, Stage};
use super::learners::Learners;
use super::links::{LinkId, NetCommand, Port, Purpose};
use super::patch::{Patch, PatchSource};
use super::seat::{Exit, SaveMembers, Seat, Shared, Step, elect};
use super::silence::{ConfirmedDeadline, heartbeat_gap};
use super::{Address, Ledger, PeerStatus, Settings, ZabState, trouble};
use crate::session::Millis;
use crate::storage::{Command, LogRead, Recovered};
use crate::wire::election::{Greeting, Message, Notification, PeerState};
use crate::wire::peer::Packet;
use crate::wire::{DecodeError, Epoch, Reader, ServerId, Zxid};

/// A learner that dials us this long before we have won is sent away.
const WAITING_MAX: Millis = Millis(200);
const GREETING_MAX: Millis = Millis(5000);
/// For all peer ports together.
const LINKS_MAX: usize = 4096;
/// What may be buffered of a link that has not said who it is.
const INTRODUCTION_BYTES_MAX: usize = 4096;
/// Room for a packet's identities, or for a snapshot node's path, beside its largest field.
const PACKET_OVERHEAD_MAX: usize = 4 << 20;
/// How long the first try at a handshake may take. Each failure doubles it, up to `initLimit`.
const FIRST_PATIENCE: Millis = Millis(1000);
const READ_ONLY_AFTER: Millis = Millis(2000);
const REMINDER_GAP: Millis = Millis(10_000);
/// A leader that a quorum has given up may still answer on its election port.
const DEPOSED_FOR: Millis = Millis(2000);
/// Each try at a leader whose history we refused may cost a snapshot.
const REFUSED_FOR: Millis = Millis(20_000);

enum Role {
    /// Waits for the disk, since a vote must speak for what is on it. Then follows `next`, or looks.
    Pausing {
        next: Option<ServerId>,
        until: Millis,
    },
    Looking,
    Leading(Box<Leader>),
    Learning(Box<Learner>),
    Stopped,
}

pub struct Peer {
    seat: Seat,
    election: Election,
    role: Role,
    memory: Memory,
    epoch_floor: Epoch,
    /// Roles in a row that ended before they served.
    failures: u32,
    /// Since when we have had no leader, unless we serve read-only.
    leaderless_since: Option<Millis>,
    remind_at: Millis,
    patch: Patch,
    patch_source: PatchSource,
    /// When we next tell the other followers that the leader is silent, if it is.
    suspicion_at: Option<Millis>,
    /// When the shortest lease of a client ends.
    lease_end: Millis,
    lease: ConfirmedDeadline,
    is_stopping: bool,
}

impl Peer {
    pub fn new(settings: Settings, shared: Shared, recovered: &Recovered, now: Millis) -> Self {
        let mut seat = Seat::new(settings, shared, recovered);
        seat.now = now;
        Self {
            seat,
            election: Election::new(),
            role: Role::Pausing { next: None, until: now },
            memory: Memory::default(),
            epoch_floor: Epoch(0),
            failures: 0,
            leaderless_since: Some(now),
            remind_at: now + READ_ONLY_AFTER,
            patch: Patch::default(),
            patch_source: PatchSource::default(),
            suspicion_at: None,
            lease_end: Millis::NEVER,
            lease: ConfirmedDeadline::default(),
            is_stopping: false,
        }
    }

    pub fn set_time(&mut self, now: Millis) {
        self.seat.now = now;
    }

    pub fn on_logged(&mut self, zxid: Zxid) {
        self.seat.durable = zxid;
    }

    pub fn on_stored(&mut self) {
        self.seat.on_stored();
    }

    pub fn on_reloaded(&mut self, recovered: &Recovered) {
        self.seat.on_stored();
        self.seat.load(recovered);
    }

    pub fn on_log_read(&mut self, read: LogRead, txns: Vec<(Zxid, Bytes)>) {
        if let Some(txns) = self.patch_source.on_log_read(&mut self.seat, read, txns)
            && let Some(learners) = self.role.learners()
        {
            learners.on_log_read(read, txns);
        }
    }

    pub fn on_not_reading(&mut self) {
        if let Role::Learning(learner) = &mut self.role {
            learner.excused_until = self.seat.now;
        }
    }

    /// Whether a poll goes on with a txn that is partly applied.
    pub fn is_applying(&self) -> bool {
        self.role.is_serving()
            || matches!(&self.role, Role::Learning(learner) if learner.stage == Stage::UpToDate)
    }

    pub fn on_members_saved(&mut self) {
        self.seat.on_members_saved();
    }

    /// `None` refuses the connection.
    pub fn on_accepted(&mut self, port: Port) -> Option<LinkId> {
        let seat = &mut self.seat;
        let purpose = match (port, &self.role) {
            _ if seat.links.count() >= LINKS_MAX => return None,
            (_, Role::Stopped) => return None,
            (Port::Election, _) => Purpose::Stranger { until: seat.now + GREETING_MAX },
            (Port::Quorum, Role::Leading(_)) => Purpose::Learner,
            (Port::Quorum, _) => Purpose::Waiting { until: seat.now + WAITING_MAX },
            (Port::ObserverMaster, Role::Learning(role))
                if role.stage == Stage::Serving && !role.is_observer =>
            {
                Purpose::Learner
            }
            (Port::ObserverMaster, _) => return None,
        };
        let link = seat.links.add(purpose);
        if let Some(learners) = self.role.learners().filter(|_| purpose == Purpose::Learner) {
            learners.admit(seat, link);
        }
        Some(link)
    }

    pub fn on_connected(&mut self, link: LinkId) {
        match (self.seat.links.get(link).map(|open| open.purpose), &mut self.role) {
            (Some(Purpose::CallBack(_)), _) => drop(self.seat.links.close(link)),
            (Some(Purpose::Upstream), Role::Learning(learner)) => learner.on_connected(),
            _ => {}
        }
    }

    pub fn on_sent(&mut self, link: LinkId, bytes: usize) {
        if let Some(open) = self.seat.links.get_mut(link) {
            open.sending -= bytes;
            open.sent += bytes as u64;
        }
    }

    pub fn on_closed(&mut self, link: LinkId, ledger: &mut dyn Ledger) {
        self.drop_link(link, &"it closed", ledger);
    }

    fn drop_link(&mut self, link: LinkId, reason: &dyn std::fmt::Display, ledger: &mut dyn Ledger) {
        match (self.seat.links.close(link), &mut self.role) {
            (Some(Purpose::Election(id) | Purpose::CallBack(id)), _) => {
                self.election.on_link_closed(&self.seat, id)
            }
            (Some(Purpose::Upstream), Role::Learning(learner)) => {
                let is_java = self.election.mesh.is_ringkeeper(learner.leader) != Some(true);
                let step = learner.on_closed(&self.seat, is_java);
                self.carry_on(step, ledger);
            }
            (Some(Purpose::Learner), role) => {
                role.learners().into_iter().for_each(|learners| learners.remove(&mut self.seat, link, reason))
            }
            _ => {}
        }
    }

    pub fn on_received(&mut self, link: LinkId, bytes: &[u8], ledger: &mut dyn Ledger) {
        let Some(open) = self.seat.links.get_mut(link) else { return };
        let mut kept = mem::take(&mut open.input);
        if !kept.is_empty() {
            kept.extend_from_slice(bytes);
        }
        let mut input = Reader::with_field_limit(
            if kept.is_empty() { bytes } else { &kept },
            self.seat.shared.field_limit,
        );
        loop {
            match self.consume(link, &mut input, ledger) {
                Ok(true) => {}
                Ok(false) | Err(DecodeError::Truncated) => break,
                Err(error) => {
                    tracing::debug!("bad bytes on a peer port: {error}");
                    return self.drop_link(link, &error, ledger);
                }
            }
        }
        let unused = input.rest().len();
        if unused > self.input_limit(link) {
            return self.drop_link(link, &"its message is too long", ledger);
        }
        if let Some(open) = self.seat.links.get_mut(link).filter(|_| unused > 0) {
            if kept.is_empty() {
                kept.extend_from_slice(&bytes[bytes.len() - unused..]);
            }
            kept.drain(..kept.len() - unused);
            open.input = kept;
        }
    }

    fn input_limit(&mut self, link: LinkId) -> usize {
        let is_introduced = match self.seat.links.get(link).map(|open| open.purpose) {
            Some(Purpose::Stranger { .. } | Purpose::Waiting { .. } | Purpose::CallBack(_)) => false,
            Some(Purpose::Learner) => {
                self.role.learners().is_some_and(|learners| learners.feed(link).is_some())
            }
            Some(Purpose::Election(_) | Purpose::Upstream) | None => true,
        };
        if is_introduced {
            self.seat.shared.field_limit + PACKET_OVERHEAD_MAX
        } else {
            INTRODUCTION_BYTES_MAX
        }
    }

    /// Takes one message off `input`, if all of it is there. Returns whether to go on.
    fn consume(
        &mut self,
        link: LinkId,
        input: &mut Reader<'_>,
        ledger: &mut dyn Ledger,
    ) -> Result<bool, DecodeError> {
        let seat = &mut self.seat;
        let mut rest = input.clone();
        match (seat.links.get(link).map(|open| open.purpose), &mut self.role) {
            (Some(Purpose::Upstream), Role::Learning(learner)) => {
                let consumed = learner.consume(seat, input, ledger);
                let goes_on = matches!(consumed, Ok(true));
                self.carry_on(consumed.map(drop), ledger);
                return Ok(goes_on);
            }
            (Some(Purpose::Learner), Role::Leading(leader)) => {
                if let Err(fault) = leader.on_packet(seat, link, Packet::decode(&mut rest)?, ledger) {
                    leader.learners.remove(seat, link, &fault);
                }
            }
            (Some(Purpose::Learner), Role::Learning(learner)) => {
                learner.on_observer_packet(seat, link, Packet::decode(&mut rest)?, ledger)
            }
            (Some(Purpose::Stranger { .. }), _) => {
                let greeting = Greeting::decode(&mut rest)?;
                if self.election.mesh.on_greeting(seat, link, &greeting) {
                    self.election.on_new_link(seat, greeting.id);
                }
            }
            (Some(Purpose::Election(from)), _) => match Message::decode(&mut rest)? {
                Some(Message::Notification(notification)) => self.on_notification(from, notification, ledger),
                _ if seat.member(from).is_none()
                    || self.election.eligibility.foreign().contains_key(&from) => {}
                Some(Message::Fetch { after, through }) => {
                    self.patch_source.on_fetch(seat, link, after, through)
                }
                Some(Message::Txns { after, txns }) => self.patch.on_txns(seat, after, &txns),
                None => {}
            },
            _ => return Ok(false),
        }
        *input = rest;
        Ok(true)
    }

    fn on_notification(&mut self, from: ServerId, notification: Notification, ledger: &mut dyn Ledger) {
        if !self.election.screen(&mut self.seat, from, &notification) {
            return;
        }
        let (seat, election) = (&self.seat, &self.election);
        let has_later_epoch = matches!(notification.state, PeerState::Leading | PeerState::Following)
            && notification.vote.epoch > seat.accepted_epoch.0.into()
            && notification.member.is_some()
            && seat.is_voter(from);
        let step = match &self.role {
            Role::Leading(leader)
                if leader.candidate.phase == Phase::Gathering
                    && election.is_contested_by(seat, from, &notification) =>
            {
                elect(format_args!("server {from} has a better candidate"))
            }
            Role::Learning(learner)
                if learner.stage == Stage::Introduced && election.is_abandoned_by(from, &notification) =>
            {
                elect(format_args!("server {from} does not lead after all"))
            }
            role if role.is_serving() && has_later_epoch => {
                elect(format_args!("server {from} is in a later epoch"))
            }
            _ => Ok(()),
        };
        self.carry_on(step, ledger);
        self.election.on_notification(&mut self.seat, from, notification);
    }

    /// Does all that the events since the last call allow.
    pub fn poll(&mut self, ledger: &mut dyn Ledger) {
        while self.poll_role(ledger) || self.watch_leader(ledger) {}
        self.note_commits(ledger);
        self.end_leases(ledger);
        let (now, wins_at) = (self.seat.now, self.election.wins_at(&self.seat));
        self.seat.links.close_where(|purpose| now >= purpose.expiry(wins_at));
        self.go_without_leader(ledger);
        self.seat.links.flush();
    }

    fn note_commits(&mut self, ledger: &dyn Ledger) {
        let published = ledger.published().filter(|zxid| zxid.is_txn());
        self.seat.committed = self.seat.committed.max(published.unwrap_or_default());
    }

    /// Returns whether we have given the leader up.
    fn watch_leader(&mut self, ledger: &mut dyn Ledger) -> bool {
        let (seat, told_at) = (&mut self.seat, self.suspicion_at.take());
        let Role::Learning(learner) = &mut self.role else { return false };
        if !learner.suspects_leader(seat) {
            return false;
        }
        self.suspicion_at = told_at.filter(|&at| seat.now < at).or_else(|| {
            self.election.spread_suspicion(seat);
            Some(seat.now + heartbeat_gap(seat))
        });
        self.election.is_suspected_by_quorum(seat) && self.carry_on(Err(Exit::Depose), ledger)
    }

    /// A client whose pings are answered takes its session, and its locks, to be safe.
    fn end_leases(&mut self, ledger: &mut dyn Ledger) {
        let (confirmed_at, has_heartbeats) = match &self.role {
            Role::Leading(leader) if leader.is_established() => {
                (leader.learners.confirmed_at, leader.learners.feeds.iter().all(Feed::is_extended))
            }
            Role::Learning(learner) if learner.stage == Stage::Serving => {
                (learner.confirmed_at(), learner.is_extended())
            }
            _ => (Millis::NEVER, true),
        };
        // ZooKeeper's PINGs are half a tick apart, however short a session is.
        let least = if has_heartbeats { Millis(0) } else { self.seat.shared.tick };
        let first_end = |ledger: &dyn Ledger| confirmed_at + ledger.shortest_lease().max(least);
        if let Some(noticed_at) = self.lease.check(self.seat.now, first_end(ledger)) {
            ledger.end_leases_within(noticed_at - confirmed_at);
        }
        self.lease_end = first_end(ledger);
    }

    /// Returns whether the role changed.
    fn poll_role(&mut self, ledger: &mut dyn Ledger) -> bool {
        let was_serving = self.role.is_serving();
        let seat = &mut self.seat;
        let step = match &mut self.role {
            Role::Stopped => return false,
            Role::Pausing { until, .. } if seat.now < *until || !seat.is_flushed() => return false,
            &mut Role::Pausing { next: Some(leader), .. } if seat.loss.is_none() => {
                self.take_role(Choice { leader, is_refill: false }, ledger);
                return true;
            }
            Role::Pausing { .. } => {
                seat.counts.elections += 1;
                self.election.start(seat);
                self.role = Role::Looking;
                return true;
            }
            Role::Looking => {
                if self.patch.poll(seat, &mut self.election) {
                    self.election.fall_silent();
                    self.role = Role::Pausing { next: None, until: seat.now };
                    return true;
                }
                let Some(choice) = self.election.poll(seat) else { return false };
                self.take_role(choice, ledger);
                return true;
            }
            Role::Leading(leader) => leader.poll(seat, ledger),
            // A Java server closes its election links at a reconfig, so that says nothing of its health.
            Role::Learning(learner)
                if learner.stage == Stage::Introduced
                    && learner.has_redialled
                    && self.election.mesh.is_ringkeeper(learner.leader) == Some(true)
                    && self.election.mesh.is_dead(learner.leader) =>
            {
                elect(format_args!("server {} is gone", learner.leader))
            }
            Role::Learning(learner) => learner.poll(seat, ledger),
        };
        if !was_serving && self.role.is_serving() {
            (self.failures, self.leaderless_since, self.memory.held_from) = (0, None, None);
            seat.is_disputed = false;
            self.election.eligibility.on_serving();
            self.election.announce_epoch(seat, seat.current_epoch);
        }
        self.carry_on(step, ledger)
    }

    fn take_role(&mut self, choice @ Choice { leader, .. }: Choice, ledger: &mut dyn Ledger) {
        if self.leaderless_since.is_none() {
            ledger.suspend(None);
            self.leaderless_since = Some(self.seat.now);
        }
        self.memory.all_voters_are_ringkeepers = self.voters_are(|is_ringkeeper| is_ringkeeper == Some(true));
        let seat = &mut self.seat;
        self.election.settle(seat, choice);
        let patience = Millis(FIRST_PATIENCE.0 << self.failures.min(16)).min(seat.settings.init_limit);
        if leader != seat.id() {
            // A Java leader writes a snapshot before it answers.
            let is_quick = self.election.mesh.is_ringkeeper(leader) == Some(true);
            let patience = if is_quick { patience + WAITING_MAX } else { seat.settings.init_limit };
            let source = source_for(seat, choice, self.failures);
            self.role = Role::Learning(Box::new(Learner::new(seat, choice, source, patience, self.memory)));
            return;
        }
        seat.name_history();
        let mut role = Box::new(Leader::new(seat, patience, self.epoch_floor, self.memory));
        let waiting: Vec<_> =
            seat.links.purposes().filter(|(_, purpose)| matches!(purpose, Purpose::Waiting { .. })).collect();
        for &(link, _) in &waiting {
            seat.links.open_mut(link).purpose = Purpose::Learner;
            role.learners.admit(seat, link);
        }
        self.role = Role::Leading(role);
        waiting.into_iter().for_each(|(link, _)| self.on_received(link, &[], ledger));
    }

    fn voters_are(&self, test: impl Fn(Option<bool>) -> bool) -> bool {
        self.seat.other_voters().into_iter().all(|id| test(self.election.mesh.is_ringkeeper(id)))
    }

    /// Ends the role if `step` says so, and returns whether it did.
    fn carry_on(&mut self, step: Step, ledger: &mut dyn Ledger) -> bool {
        let Err(exit) = step else { return false };
        self.note_commits(ledger);
        let was_serving = self.role.is_serving();
        let (last_heard, may_hold) = match &self.role {
            Role::Leading(leader) => {
                self.epoch_floor = leader.epoch_floor;
                // Its quorum port may be closed to the others, who would elect it again and again.
                if leader.candidate.phase == Phase::Gathering && self.seat.now >= leader.candidate.deadline {
                    self.election.eligibility.sit_out(&self.seat);
                }
                // The tree has part of a txn that will never be logged.
                let is_spoiled = was_serving && ledger.is_mid_txn();
                if is_spoiled && !self.is_stopping {
                    self.seat.store(Command::Reload);
                }
                (leader.learners.confirmed_at, !is_spoiled)
            }
            Role::Learning(learner) => {
                self.memory.wants_snapshot_of = learner.memory.wants_snapshot_of;
                self.memory.ignores_digests_of = learner.memory.ignores_digests_of;
                let (epoch, now) = (learner.upstream.epoch, self.seat.now);
                match exit {
                    Exit::Depose => self.election.give_up(learner.leader, epoch, now + DEPOSED_FOR),
                    Exit::Refuse => self.election.give_up(learner.leader, epoch, now + REFUSED_FOR),
                    _ => {}
                }
                if was_serving || matches!(exit, Exit::Depose) {
                    // Until it speaks again, the election need not wait for it.
                    self.election.mesh.mark_dead(&self.seat, learner.leader);
                }
                (learner.confirmed_at(), learner.is_led_by_ringkeeper())
            }
            _ => (self.seat.now, false),
        };
        if was_serving {
            let holds = may_hold
                && self.seat.loss.is_none()
                && !self.is_stopping
                && self.voters_are(|is_ringkeeper| is_ringkeeper != Some(false));
            self.memory.held_from = holds.then_some(self.seat.current_epoch);
            self.leaderless_since = Some(self.seat.now);
            self.remind_at = self.seat.now + READ_ONLY_AFTER;
            ledger.suspend(holds.then_some(last_heard));
        }
        self.seat.links.close_where(|purpose| matches!(purpose, Purpose::Learner | Purpose::Upstream));
        self.election.fall_silent();
        let (next, reason) = match &exit {
            &Exit::Succeed(leader) => (Some(leader).filter(|&leader| self.seat.is_voter(leader)), None),
            Exit::Elect(reason) => (None, Some(&**reason)),
            Exit::Refuse => (None, self.seat.conflict.as_deref()),
            Exit::Depose => (None, Some("a quorum has missed the leader's heartbeats")),
            Exit::Dispute => (None, Some("our tree differs from the leader's")),
        };
        reason.into_iter().for_each(|reason| tracing::info!("looking for a leader: {reason}"));
        self.failures += u32::from(!was_serving);
        // A role that keeps failing at once must not spin.
        let pause = Millis(u64::from(self.failures.saturating_sub(1).min(10)) * 50);
        self.role = Role::Pausing { next, until: self.seat.now + pause };
        if self.is_stopping {
            self.stop(ledger);
        }
        true
    }

    fn go_without_leader(&mut self, ledger: &mut dyn Ledger) {
        if !matches!(self.role, Role::Looking) {
            return;
        }
        let seat = &self.seat;
        if seat.now >= self.read_only_at() {
            match ledger.serve_read_only() {
                true => tracing::warn!("there is no quorum, so only read-only clients are served"),
                false => {
                    tracing::warn!("read-only clients are not served, as no state is known to be committed")
                }
            }
            self.leaderless_since = None;
        } else if seat.loss.is_some() && self.leaderless_since.is_none() {
            ledger.suspend(None);
            self.leaderless_since = Some(seat.now);
        }
        if seat.now >= self.remind_at {
            self.remind_at = seat.now + REMINDER_GAP;
            tracing::warn!(
                "{}",
                self.trouble().as_deref().unwrap_or("no quorum of the voters agrees on a leader")
            );
        }
    }

    fn trouble(&self) -> Option<String> {
        if self.role.is_serving() {
            None
        } else {
            trouble::of_absence(&self.seat, &self.election.eligibility)
        }
    }

    fn read_only_at(&self) -> Millis {
        let may_serve = self.seat.settings.read_only_enabled && self.seat.loss.is_none();
        let since = self.leaderless_since.filter(|_| may_serve);
        since.map_or(Millis::NEVER, |since| since + READ_ONLY_AFTER.max(self.seat.shared.tick))
    }

    /// Asks this leader to hand over, to `successor` or to any follower that has everything.
    pub fn hand_over(&mut self, successor: Option<ServerId>) -> Result<(), &'static str> {
        match &mut self.role {
            Role::Leading(leader) if leader.is_established() => {
                let mut heirs = self
                    .seat
                    .other_voters()
                    .into_iter()
                    .filter(|&id| successor.is_none_or(|wanted| wanted == id));
                if !heirs.any(|id| leader.can_hand_over_to(&self.seat, id)) {
                    return Err("no such voter is a synced follower");
                }
                leader.resign(&self.seat, "an operator asked for it", successor);
                Ok(())
            }
            _ => Err("this server is not the leader"),
        }
    }

    /// A leader first hands over.
    pub fn stop(&mut self, ledger: &mut dyn Ledger) {
        self.is_stopping = true;
        match &mut self.role {
            Role::Leading(leader) if leader.is_established() => {
                leader.resign(&self.seat, "this server is stopping", None)
            }
            _ => {
                self.seat.links.close_where(|_| true);
                self.role = Role::Stopped;
                ledger.suspend(None);
            }
        }
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.role, Role::Stopped) && self.seat.is_flushed()
    }

    pub fn deadline(&self) -> Millis {
        let role = match &self.role {
            Role::Pausing { until, .. } if self.seat.now < *until => *until,
            Role::Pausing { .. } | Role::Stopped => Millis::NEVER,
            Role::Looking => self
                .election
                .deadline(&self.seat)
                .min(self.patch.deadline())
                .min(self.remind_at)
                .min(self.read_only_at()),
            Role::Leading(leader) => leader.deadline(&self.seat),
            Role::Learning(learner) => learner.deadline(&self.seat),
        };
        let role = role
            .min(self.lease.next_check(self.seat.now, self.lease_end))
            .min(self.suspicion_at.unwrap_or(Millis::NEVER));
        let wins_at = self.election.wins_at(&self.seat);
        self.seat.links.purposes().map(|(_, purpose)| purpose.expiry(wins_at)).fold(role, Millis::min)
    }

    pub fn take_effects(
        &mut self,
        storage: &mut Vec<Command>,
        net: &mut Vec<NetCommand>,
        saves: &mut Vec<SaveMembers>,
    ) {
        if !self.seat.is_activating_members() {
            storage.append(&mut self.seat.storage);
        }
        net.append(&mut self.seat.links.commands);
        saves.append(&mut self.seat.member_saves);
    }

    pub fn zab_state(&self) -> ZabState {
        match &self.role {
            Role::Leading(leader) => match leader.candidate.phase {
                Phase::Gathering | Phase::Discovery => ZabState::Discovery,
                Phase::Synchronization => ZabState::Synchronization,
                Phase::Established => ZabState::Broadcast,
            },
            Role::Learning(learner) if learner.stage == Stage::Serving => ZabState::Broadcast,
            Role::Learning(learner) if learner.stage < Stage::Syncing => ZabState::Discovery,
            Role::Learning(_) => ZabState::Synchronization,
            _ => ZabState::Election,
        }
    }

    pub fn status(&self) -> PeerStatus {
        let seat = &self.seat;
        let (state, leader) = match &self.role {
            Role::Leading(_) => ("leading", Some(seat.id())),
            Role::Learning(learner) if learner.is_observer => ("observing", Some(learner.leader)),
            Role::Learning(learner) => ("following", Some(learner.leader)),
            _ => ("looking", None),
        };
        PeerStatus {
            state: format!("{state} - {:?}", self.zab_state()).to_lowercase(),
            epoch: seat.current_epoch,
            leader,
            members: seat.members.clone(),
            is_observer: seat.is_observer(),
            refilling: seat.loss.is_some(),
            trouble: self.trouble(),
            leading: match &self.role {
                Role::Leading(leader) if leader.is_established() => Some(leader.status(seat)),
                _ => None,
            },
            counts: seat.counts,
        }
    }
}

impl Role {
    fn is_serving(&self) -> bool {
        match self {
            Self::Leading(leader) => leader.is_established(),
            Self::Learning(learner) => learner.stage == Stage::Serving,
            _ => false,
        }
    }

    fn learners(&mut self) -> Option<&mut Learners> {
        match self {
            Self::Leading(leader) => Some(&mut leader.learners),
            Self::Learning(learner) => Some(&mut learner.relay.observers),
            _ => None,
        }
    }
}

/// Whom to dial: the leader or, for an observer with `observerMasterPort`, the followers in turn.
fn source_for(seat: &Seat, Choice { leader, is_refill }: Choice, attempt: u32) -> (ServerId, Vec<Address>) {
    let followers: Vec<_> = seat.other_voters().into_iter().filter(|&id| id != leader).collect();
    let master_port = seat
        .settings
        .observer_master_port
        .filter(|_| seat.is_observer() && !is_refill && !followers.is_empty());
    let turn = (seat.id().0 as usize).wrapping_add(attempt as usize);
    let source = if master_port.is_some() { followers[turn % followers.len()] } else { leader };
    let addresses = seat.member(source).into_iter().flat_map(|member| &member.addresses);
    let address =
        |quorum: &Address| Address { host: quorum.host.clone(), port: master_port.unwrap_or(quorum.port) };
    (source, addresses.map(|addresses| address(&addresses.quorum)).collect())
}
