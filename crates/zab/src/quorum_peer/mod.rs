//! One member of an ensemble: its roles, and the changes between them.

mod input;
mod leaderless;
mod reports;

use bytes::Bytes;
use proto::membership::Address;
use proto::time::{Millis, Moment};
use proto::{Epoch, ServerId, Zxid};

use crate::application::{Application, CommitStream, RoleChange};
use crate::election::{Election, ElectionResult};
use crate::heartbeat::ConfirmedDeadline;
use crate::leader::Leader;
use crate::leader::handshake::HandshakePhase;
use crate::learner::{Learner, LearnerStage, SyncSource};
use crate::learner_master::LearnerMaster;
use crate::links::{LinkKind, NetCommand};
use crate::peer_state::PeerState;
use crate::peer_state::members::SaveMembers;
use crate::repair::log_copy::LogCopy;
use crate::repair::patch::{Patch, PatchSource};
use crate::role::{RoleCarryover, RoleExit, RoleResult};
use crate::settings::{ServerSettings, Settings};
use crate::status::{PeerStatus, ZabState};
use crate::storage_commands::{Command, LogRead, Recovered};

/// A learner that dials us this long before we have won is sent away.
const WAITING_MAX: Millis = Millis(200);
/// How long the first try at a handshake may take. Each failure doubles it, up to `initLimit`.
const FIRST_HANDSHAKE_TIMEOUT: Millis = Millis(1000);
const READ_ONLY_AFTER: Millis = Millis(2000);
/// A leader that a quorum has given up may still answer on its election port.
const DEPOSED_FOR: Millis = Millis(2000);
/// Each try at a leader whose history we refused may cost a snapshot.
const REFUSED_FOR: Millis = Millis(20_000);

enum ActiveRole {
    /// Waits for the disk, since a vote must speak for what is on it. Then follows `next`, or looks.
    Pausing {
        next: Option<ServerId>,
        until: Moment,
    },
    Looking,
    Leading(Box<Leader>),
    Learning(Box<Learner>),
    Stopped,
}

pub struct QuorumPeer {
    state: PeerState,
    election: Election,
    role: ActiveRole,
    carryover: RoleCarryover,
    epoch_floor: Epoch,
    /// Roles in a row that ended before they served.
    failures: u32,
    /// Since when we have had no leader, unless we serve read-only.
    leaderless_since: Option<Moment>,
    remind_at: Moment,
    patch: Patch,
    patch_source: PatchSource,
    log_copy: LogCopy,
    /// When we next tell the other followers that the leader is silent, if it is.
    suspicion_at: Option<Moment>,
    /// When the shortest lease of a client ends.
    lease_end: Moment,
    lease: ConfirmedDeadline,
    is_stopping: bool,
}

impl QuorumPeer {
    pub fn new(settings: Settings, server: ServerSettings, recovered: &Recovered, now: Moment) -> Self {
        Self {
            state: PeerState::new(settings, server, recovered, now),
            election: Election::new(),
            role: ActiveRole::Pausing { next: None, until: now },
            carryover: RoleCarryover::default(),
            epoch_floor: Epoch(0),
            failures: 0,
            leaderless_since: Some(now),
            remind_at: now + READ_ONLY_AFTER,
            patch: Patch::default(),
            patch_source: PatchSource::default(),
            log_copy: LogCopy::new(now),
            suspicion_at: None,
            lease_end: Moment::NEVER,
            lease: ConfirmedDeadline::default(),
            is_stopping: false,
        }
    }

    pub fn set_time(&mut self, now: Moment) {
        self.state.now = now;
    }

    pub fn on_logged(&mut self, zxid: Zxid) {
        self.state.history.on_logged(zxid);
    }

    pub fn on_stored(&mut self) {
        self.state.history.on_stored();
    }

    pub fn on_reloaded(&mut self, recovered: &Recovered) {
        self.state.on_reloaded(recovered);
    }

    pub fn on_log_read(&mut self, read: LogRead, txns: Vec<(Zxid, Bytes)>) {
        if let Some(txns) = self.patch_source.on_log_read(&mut self.state, read, txns)
            && let Some(learners) = self.role.learners()
        {
            learners.on_log_read(read, txns);
        }
    }

    pub fn on_not_reading(&mut self) {
        if let ActiveRole::Learning(learner) = &mut self.role {
            learner.excused_until = self.state.now;
        }
    }

    /// Whether a poll goes on with a txn that is partly applied.
    pub fn is_applying(&self) -> bool {
        self.role.is_serving()
            || matches!(&self.role, ActiveRole::Learning(learner) if learner.stage == LearnerStage::UpToDate)
    }

    pub fn on_members_saved(&mut self) {
        self.state.members.on_saved();
    }

    /// Does all that the events since the last call allow.
    pub fn poll(&mut self, app: &mut dyn Application) {
        self.state.greets_with_bare_id = app.way_back().is_open();
        while self.poll_role(app) || self.watch_leader(app) {}
        self.note_commits(app);
        self.end_leases(app);
        let now = self.state.now;
        let wins_at = self.election.wins_at(&self.state);
        self.state.links.close_where(|kind| now >= kind.expiry(wins_at));
        self.go_without_leader(app);
        self.state.links.flush();
    }

    fn note_commits(&mut self, stream: &dyn CommitStream) {
        self.state
            .history
            .note_committed(stream.last_committed().filter(|zxid| zxid.is_txn()).unwrap_or_default());
    }

    /// Returns whether the role changed.
    fn poll_role(&mut self, app: &mut dyn Application) -> bool {
        let was_serving = self.role.is_serving();
        let peer = &mut self.state;
        let result = match &mut self.role {
            ActiveRole::Stopped => return false,
            ActiveRole::Pausing { until, .. } if peer.now < *until || !peer.is_flushed() => return false,
            &mut ActiveRole::Pausing { next: Some(leader), .. } if !peer.history.has_lost_data() => {
                self.take_role(ElectionResult { leader, is_refill: false }, app);
                return true;
            }
            ActiveRole::Pausing { .. } => {
                peer.counts.elections += 1;
                self.election.start(peer);
                self.role = ActiveRole::Looking;
                self.log_copy = LogCopy::new(peer.now);
                return true;
            }
            ActiveRole::Looking => {
                if self.patch.poll(peer, &mut self.election) {
                    self.election.stop_voting();
                    self.role = ActiveRole::Pausing { next: None, until: peer.now };
                    return true;
                }
                self.log_copy.poll(peer, &mut self.election);
                let Some(choice) = self.election.poll(peer) else { return false };
                self.take_role(choice, app);
                return true;
            }
            ActiveRole::Leading(leader) => leader.poll(peer, app),
            // A Java server closes its election links at a reconfig, so that says nothing of its health.
            ActiveRole::Learning(learner)
                if learner.stage == LearnerStage::Introduced
                    && learner.has_redialled
                    && self.election.links.is_ringkeeper(learner.leader) == Some(true)
                    && self.election.links.is_dead(learner.leader) =>
            {
                Err(RoleExit::election(format_args!("server {} is gone", learner.leader)))
            }
            ActiveRole::Learning(learner) => learner.poll(peer, app),
        };
        if !was_serving && self.role.is_serving() {
            self.failures = 0;
            self.leaderless_since = None;
            self.carryover.suspended_in = None;
            peer.history.set_disputed(false);
            self.election.eligibility.on_serving();
            self.election.announce_epoch(peer, peer.history.current_epoch());
        }
        self.end_role_on_exit(result, app)
    }

    fn take_role(
        &mut self,
        choice @ ElectionResult { leader, .. }: ElectionResult,
        app: &mut dyn Application,
    ) {
        if self.leaderless_since.is_none() {
            app.on_role_change(RoleChange::Down);
            self.leaderless_since = Some(self.state.now);
        }
        self.carryover.all_voters_are_ringkeepers =
            self.voters_are(|is_ringkeeper| is_ringkeeper == Some(true));
        let peer = &mut self.state;
        self.carryover.forgotten_epoch = self.election.eligibility.forgotten_epoch(peer);
        self.election.record_result(peer, choice);
        let timeout =
            Millis(FIRST_HANDSHAKE_TIMEOUT.0 << self.failures.min(16)).min(peer.settings.init_limit);
        if leader != peer.id() {
            // A Java leader writes a snapshot before it answers.
            let is_quick = self.election.links.is_ringkeeper(leader) == Some(true);
            let timeout = if is_quick { timeout + WAITING_MAX } else { peer.settings.init_limit };
            let source = source_for(peer, choice, self.carryover, self.failures);
            self.role =
                ActiveRole::Learning(Box::new(Learner::new(peer, choice, source, timeout, self.carryover)));
            return;
        }
        peer.history.choose_id(peer.settings.seed);
        let floor = self.epoch_floor.max(self.carryover.forgotten_epoch);
        let mut role = Box::new(Leader::new(peer, timeout, floor, self.carryover));
        let waiting: Vec<_> =
            peer.links.kinds().filter(|(_, kind)| matches!(kind, LinkKind::Waiting { .. })).collect();
        for &(link, _) in &waiting {
            peer.links.open_mut(link).kind = LinkKind::Learner;
            role.learners.admit(peer, link);
        }
        self.role = ActiveRole::Leading(role);
        waiting.into_iter().for_each(|(link, _)| self.on_received(link, &[], app));
    }

    fn voters_are(&self, test: impl Fn(Option<bool>) -> bool) -> bool {
        self.state.members.other_voters().into_iter().all(|id| test(self.election.links.is_ringkeeper(id)))
    }

    /// Ends the role if `result` says so, and returns whether it did.
    fn end_role_on_exit(&mut self, result: RoleResult, app: &mut dyn Application) -> bool {
        let Err(exit) = result else { return false };
        self.note_commits(app);
        let was_serving = self.role.is_serving();
        let (last_heard, may_suspend) = match &self.role {
            ActiveRole::Leading(leader) => {
                self.epoch_floor = leader.epoch_floor;
                // Its quorum port may be closed to the others, who would elect it again and again.
                if leader.handshake.phase == HandshakePhase::Gathering
                    && self.state.now >= leader.handshake.deadline
                {
                    self.election.eligibility.sit_out(&self.state);
                }
                // The tree has part of a txn that will never be logged.
                let has_partial_txn = was_serving && app.is_mid_txn();
                if has_partial_txn && !self.is_stopping {
                    self.state.history.reload();
                }
                (leader.learners.confirmed_at, !has_partial_txn)
            }
            ActiveRole::Learning(learner) => {
                self.carryover.wants_snapshot_of = learner.carryover.wants_snapshot_of;
                self.carryover.ignores_digests_of = learner.carryover.ignores_digests_of;
                self.carryover.is_ahead_of_leader = learner.carryover.is_ahead_of_leader;
                let epoch = learner.upstream.epoch;
                let now = self.state.now;
                match exit {
                    RoleExit::Depose => self.election.give_up(learner.leader, epoch, now + DEPOSED_FOR),
                    RoleExit::Refuse => self.election.give_up(learner.leader, epoch, now + REFUSED_FOR),
                    _ => {}
                }
                if was_serving || matches!(exit, RoleExit::Depose) {
                    // Until it speaks again, the election need not wait for it.
                    self.election.links.mark_dead(&self.state, learner.leader);
                }
                (learner.confirmed_at(), learner.is_led_by_ringkeeper())
            }
            _ => (self.state.now, false),
        };
        if was_serving {
            let keeps_connections = may_suspend
                && !self.state.history.has_lost_data()
                && !self.is_stopping
                && self.voters_are(|is_ringkeeper| is_ringkeeper != Some(false));
            self.carryover.suspended_in = keeps_connections.then_some(self.state.history.current_epoch());
            self.leaderless_since = Some(self.state.now);
            self.remind_at = self.state.now + READ_ONLY_AFTER;
            app.on_role_change(if keeps_connections {
                RoleChange::Suspended { leader_heard_at: last_heard }
            } else {
                RoleChange::Down
            });
        }
        self.state.links.close_where(|kind| matches!(kind, LinkKind::Learner | LinkKind::Upstream));
        self.election.stop_voting();
        let (next, reason) = match &exit {
            &RoleExit::HandOverTo(leader) => {
                (Some(leader).filter(|&leader| self.state.members.is_voter(leader)), None)
            }
            RoleExit::Election(reason) => (None, Some(&**reason)),
            RoleExit::Refuse => (None, self.state.history.conflict()),
            RoleExit::Depose => (None, Some("a quorum has missed the leader's heartbeats")),
            RoleExit::Dispute => (None, Some("our tree differs from the leader's")),
        };
        reason.into_iter().for_each(|reason| tracing::info!("looking for a leader: {reason}"));
        self.failures += u32::from(!was_serving);
        // A role that keeps failing at once must not spin.
        let pause = Millis(u64::from(self.failures.saturating_sub(1).min(10)) * 50);
        self.role = ActiveRole::Pausing { next, until: self.state.now + pause };
        if self.is_stopping {
            self.stop(app);
        }
        true
    }

    /// Asks this leader to hand over, to `successor` or to any follower that has everything.
    pub fn hand_over(&mut self, successor: Option<ServerId>) -> Result<(), &'static str> {
        match &mut self.role {
            ActiveRole::Leading(leader) if leader.is_established() => {
                let mut followers = self
                    .state
                    .members
                    .other_voters()
                    .into_iter()
                    .filter(|&id| successor.is_none_or(|wanted| wanted == id));
                if !followers.any(|id| leader.can_hand_over_to(&self.state, id)) {
                    return Err("no such voter is a synced follower");
                }
                leader.resign(&self.state, "an operator asked for it", successor);
                Ok(())
            }
            _ => Err("this server is not the leader"),
        }
    }

    /// A leader first hands over.
    pub fn stop(&mut self, app: &mut dyn Application) {
        self.is_stopping = true;
        match &mut self.role {
            ActiveRole::Leading(leader) if leader.is_established() => {
                leader.resign(&self.state, "this server is stopping", None)
            }
            _ => {
                self.state.links.close_where(|_| true);
                self.role = ActiveRole::Stopped;
                app.on_role_change(RoleChange::Down);
            }
        }
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.role, ActiveRole::Stopped) && self.state.is_flushed()
    }

    pub fn deadline(&self) -> Moment {
        let role = match &self.role {
            ActiveRole::Pausing { until, .. } if self.state.now < *until => *until,
            ActiveRole::Pausing { .. } | ActiveRole::Stopped => Moment::NEVER,
            ActiveRole::Looking => self
                .election
                .deadline(&self.state)
                .min(self.patch.deadline())
                .min(self.log_copy.deadline())
                .min(self.remind_at)
                .min(self.read_only_at()),
            ActiveRole::Leading(leader) => leader.deadline(&self.state),
            ActiveRole::Learning(learner) => learner.deadline(&self.state),
        };
        let role = role
            .min(self.lease.next_check(self.state.now, self.lease_end))
            .min(self.suspicion_at.unwrap_or(Moment::NEVER));
        let wins_at = self.election.wins_at(&self.state);
        self.state.links.kinds().map(|(_, kind)| kind.expiry(wins_at)).fold(role, Moment::min)
    }

    pub fn take_effects(
        &mut self,
        storage: &mut Vec<Command>,
        net: &mut Vec<NetCommand>,
        saves: &mut Vec<SaveMembers>,
    ) {
        self.state.take_effects(storage, net, saves);
    }

    pub fn zab_state(&self) -> ZabState {
        match &self.role {
            ActiveRole::Leading(leader) => match leader.handshake.phase {
                HandshakePhase::Gathering | HandshakePhase::Discovery => ZabState::Discovery,
                HandshakePhase::Synchronization => ZabState::Synchronization,
                HandshakePhase::Established => ZabState::Broadcast,
            },
            ActiveRole::Learning(learner) if learner.stage == LearnerStage::Serving => ZabState::Broadcast,
            ActiveRole::Learning(learner) if learner.stage < LearnerStage::Syncing => ZabState::Discovery,
            ActiveRole::Learning(_) => ZabState::Synchronization,
            _ => ZabState::Election,
        }
    }

    pub fn status(&self) -> PeerStatus {
        let peer = &self.state;
        let (state, leader) = match &self.role {
            ActiveRole::Leading(_) => ("leading", Some(peer.id())),
            ActiveRole::Learning(learner) if learner.is_observer => ("observing", Some(learner.leader)),
            ActiveRole::Learning(learner) => ("following", Some(learner.leader)),
            _ => ("looking", None),
        };
        let learner = if let ActiveRole::Learning(learner) = &self.role { Some(learner) } else { None };
        PeerStatus {
            state: format!("{state} - {:?}", self.zab_state()).to_lowercase(),
            epoch: peer.history.current_epoch(),
            history: peer.history.id(),
            leader,
            members: peer.members.current().clone(),
            is_observer: peer.members.is_observer(),
            refilling: peer.history.has_lost_data(),
            trouble: self.trouble(),
            leading: match &self.role {
                ActiveRole::Leading(leader) if leader.is_established() => Some(leader.status(peer)),
                _ => None,
            },
            leader_silent_for: learner.and_then(|learner| learner.leader_silent_for(peer)),
            observers: learner.map_or_else(Vec::new, |learner| learner.forwarder.observers.status(peer)),
            contacts: self.election.contacts.status(peer),
            counts: peer.counts,
        }
    }
}

impl ActiveRole {
    fn is_serving(&self) -> bool {
        match self {
            Self::Leading(leader) => leader.is_established(),
            Self::Learning(learner) => learner.stage == LearnerStage::Serving,
            _ => false,
        }
    }

    fn learners(&mut self) -> Option<&mut LearnerMaster> {
        match self {
            Self::Leading(leader) => Some(&mut leader.learners),
            Self::Learning(learner) => Some(&mut learner.forwarder.observers),
            _ => None,
        }
    }
}

/// Whom to dial: the leader or, for an observer with `observerMasterPort`, the followers in turn.
fn source_for(
    peer: &PeerState,
    ElectionResult { leader, is_refill }: ElectionResult,
    carryover: RoleCarryover,
    attempt: u32,
) -> SyncSource {
    let followers: Vec<_> = peer.members.other_voters().into_iter().filter(|&id| id != leader).collect();
    let master_port = peer.settings.observer_master_port.filter(|_| {
        peer.members.is_observer() && !is_refill && !carryover.is_ahead_of_leader && !followers.is_empty()
    });
    let turn = (peer.id().0 as usize).wrapping_add(attempt as usize);
    let source = if master_port.is_some() { followers[turn % followers.len()] } else { leader };
    let addresses = peer.members.member(source).into_iter().flat_map(|member| &member.addresses);
    let address =
        |quorum: &Address| Address { host: quorum.host.clone(), port: master_port.unwrap_or(quorum.port) };
    SyncSource { id: source, addresses: addresses.map(|addresses| address(&addresses.quorum)).collect() }
}
