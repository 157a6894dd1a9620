//! One member of an ensemble: its roles, and the changes between them.

use bytes::Bytes;
use proto::membership::Address;
use proto::time::Millis;
use proto::{Epoch, ServerId, Zxid};

use crate::application::Ledger;
use crate::election::fast_leader_election::{Choice, Election};
use crate::heartbeat::ConfirmedDeadline;
use crate::leader::broadcast::Leader;
use crate::leader::handshake::Phase;
use crate::learner::link::{Learner, Memory, Stage};
use crate::learner_master::master::Learners;
use crate::links::{NetCommand, Purpose};
use crate::peer_state::peer::{Exit, SaveMembers, Seat, Shared, Step, elect};
use crate::repair::log_copy::LogCopy;
use crate::repair::patch::{Patch, PatchSource};
use crate::settings::Settings;
use crate::status::{PeerStatus, ZabState};
use crate::storage_commands::{Command, LogRead, Recovered};

/// A learner that dials us this long before we have won is sent away.
pub(super) const WAITING_MAX: Millis = Millis(200);
/// How long the first try at a handshake may take. Each failure doubles it, up to `initLimit`.
const FIRST_PATIENCE: Millis = Millis(1000);
pub(super) const READ_ONLY_AFTER: Millis = Millis(2000);
/// A leader that a quorum has given up may still answer on its election port.
const DEPOSED_FOR: Millis = Millis(2000);
/// Each try at a leader whose history we refused may cost a snapshot.
const REFUSED_FOR: Millis = Millis(20_000);

pub(super) enum Role {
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
    pub(super) seat: Seat,
    pub(super) election: Election,
    pub(super) role: Role,
    pub(super) memory: Memory,
    pub(super) epoch_floor: Epoch,
    /// Roles in a row that ended before they served.
    pub(super) failures: u32,
    /// Since when we have had no leader, unless we serve read-only.
    pub(super) leaderless_since: Option<Millis>,
    pub(super) remind_at: Millis,
    pub(super) patch: Patch,
    pub(super) patch_source: PatchSource,
    pub(super) log_copy: LogCopy,
    /// When we next tell the other followers that the leader is silent, if it is.
    pub(super) suspicion_at: Option<Millis>,
    /// When the shortest lease of a client ends.
    pub(super) lease_end: Millis,
    pub(super) lease: ConfirmedDeadline,
    pub(super) is_stopping: bool,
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
            log_copy: LogCopy::new(now),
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
                (self.role, self.log_copy) = (Role::Looking, LogCopy::new(seat.now));
                return true;
            }
            Role::Looking => {
                if self.patch.poll(seat, &mut self.election) {
                    self.election.fall_silent();
                    self.role = Role::Pausing { next: None, until: seat.now };
                    return true;
                }
                self.log_copy.poll(seat, &mut self.election);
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
        self.memory.forgotten_epoch = self.election.eligibility.forgotten_epoch(seat);
        self.election.settle(seat, choice);
        let patience = Millis(FIRST_PATIENCE.0 << self.failures.min(16)).min(seat.settings.init_limit);
        if leader != seat.id() {
            // A Java leader writes a snapshot before it answers.
            let is_quick = self.election.mesh.is_ringkeeper(leader) == Some(true);
            let patience = if is_quick { patience + WAITING_MAX } else { seat.settings.init_limit };
            let source = source_for(seat, choice, self.memory, self.failures);
            self.role = Role::Learning(Box::new(Learner::new(seat, choice, source, patience, self.memory)));
            return;
        }
        seat.name_history();
        let floor = self.epoch_floor.max(self.memory.forgotten_epoch);
        let mut role = Box::new(Leader::new(seat, patience, floor, self.memory));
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
    pub(super) fn carry_on(&mut self, step: Step, ledger: &mut dyn Ledger) -> bool {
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
                self.memory.is_ahead_of_leader = learner.memory.is_ahead_of_leader;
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
                .min(self.log_copy.deadline())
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
    pub(super) fn is_serving(&self) -> bool {
        match self {
            Self::Leading(leader) => leader.is_established(),
            Self::Learning(learner) => learner.stage == Stage::Serving,
            _ => false,
        }
    }

    pub(super) fn learners(&mut self) -> Option<&mut Learners> {
        match self {
            Self::Leading(leader) => Some(&mut leader.learners),
            Self::Learning(learner) => Some(&mut learner.relay.observers),
            _ => None,
        }
    }
}

/// Whom to dial: the leader or, for an observer with `observerMasterPort`, the followers in turn.
fn source_for(
    seat: &Seat,
    Choice { leader, is_refill }: Choice,
    memory: Memory,
    attempt: u32,
) -> (ServerId, Vec<Address>) {
    let followers: Vec<_> = seat.other_voters().into_iter().filter(|&id| id != leader).collect();
    let master_port = seat
        .settings
        .observer_master_port
        .filter(|_| seat.is_observer() && !is_refill && !memory.is_ahead_of_leader && !followers.is_empty());
    let turn = (seat.id().0 as usize).wrapping_add(attempt as usize);
    let source = if master_port.is_some() { followers[turn % followers.len()] } else { leader };
    let addresses = seat.member(source).into_iter().flat_map(|member| &member.addresses);
    let address =
        |quorum: &Address| Address { host: quorum.host.clone(), port: master_port.unwrap_or(quorum.port) };
    (source, addresses.map(|addresses| address(&addresses.quorum)).collect())
}
