//! What a member keeps whatever its role: its history, epochs, membership and links.

pub mod recent_log;

use std::collections::VecDeque;

use bytes::Bytes;
use proto::membership::{Member, Membership, PeerType};
use proto::quorum::MemberState;
use proto::time::{Millis, Moment};
use proto::txn::{Change, Txn};
use proto::{Epoch, HistoryId, OpCode, ServerId, Zxid};
use state::tree::{Tree, TreeOptions, path};

use crate::application::Application;
use crate::links::{Links, NetCommand};
use crate::peer_state::recent_log::RecentLog;
use crate::settings::Settings;
use crate::storage_commands::{Command, Loss, Recovered};

/// A dynamic config file to write. Each is answered by [`super::QuorumPeer::on_members_saved`], in order.
#[derive(Clone, Debug)]
pub enum SaveMembers {
    Proposed(Membership),
    Committed(Membership),
}

/// The settings that Zab shares with the rest of the server.
#[derive(Clone, Copy, Debug)]
pub struct ServerSettings {
    pub tick: Millis,
    pub reconfig_enabled: bool,
    pub field_limit: usize,
    pub tree_options: TreeOptions,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PeerCounts {
    pub elections: u64,
    pub diffs_sent: u64,
    pub snaps_sent: u64,
}

pub(crate) struct PeerState {
    pub settings: Settings,
    pub shared: ServerSettings,
    pub now: Moment,
    pub links: Links,
    pub log: RecentLog,
    /// The log is on disk through here.
    pub durable: Zxid,
    /// These run ahead of their files. Nothing is promised on them until `is_saved`.
    pub accepted_epoch: Epoch,
    pub current_epoch: Epoch,
    pub members: Membership,
    /// A membership that may have been committed. Until that is known, both must agree to all.
    pub next_members: Option<Membership>,
    /// Our addresses, which outlast our removal from the membership.
    pub own: Member,
    pub history: HistoryId,
    /// No leader makes us discard a txn through here.
    pub committed: Zxid,
    /// Our files cannot rebuild a tree before this.
    pub oldest_state: Zxid,
    /// We have accepted no epoch since our files were made. We may be new, or wiped.
    pub is_new: bool,
    /// We may have acknowledged txns that we lack.
    pub loss: Option<Loss>,
    /// Our tree differed from the last leader's, and it is not known which was right.
    pub is_disputed: bool,
    /// Why we refused the last leader's history.
    pub conflict: Option<String>,
    /// For each command that storage has yet to answer, the end of the log when it was given.
    awaited: VecDeque<Zxid>,
    /// For each dynamic config file that is being written, whether it is a committed one.
    member_saves_awaited: VecDeque<bool>,
    pub storage: Vec<Command>,
    pub member_saves: Vec<SaveMembers>,
    pub counts: PeerCounts,
}

/// Why a role ends.
#[derive(Debug)]
pub(crate) enum RoleExit {
    Election(String),
    /// This server leads next, without an election.
    HandOverTo(ServerId),
    /// The leader's history lacks a commit: see [`PeerState::conflict`].
    Refuse,
    /// A quorum has missed the leader's heartbeats.
    Depose,
    /// Our digest is not the leader's. We stop serving, and join again to hear whose is wrong.
    Dispute,
}

pub(crate) type RoleResult = Result<(), RoleExit>;

impl RoleExit {
    pub fn election(reason: impl ToString) -> Self {
        Self::Election(reason.to_string())
    }
}

impl PeerState {
    pub fn new(settings: Settings, shared: ServerSettings, recovered: &Recovered) -> Self {
        let own = settings.members.member(settings.id).expect("the configuration was checked").clone();
        let mut peer = Self {
            shared,
            now: Moment::ZERO,
            links: Links::default(),
            durable: Zxid::ZERO,
            log: RecentLog::default(),
            accepted_epoch: recovered.accepted_epoch,
            current_epoch: recovered.current_epoch,
            members: settings.members.clone(),
            // Only the first membership has no txn. For any other, the log decides.
            next_members: settings.next_members.clone().filter(|next| {
                shared.reconfig_enabled
                    && next.version.counter() == 0
                    && next.version > settings.members.version
            }),
            own,
            history: recovered.history,
            committed: recovered.committed,
            oldest_state: Zxid::ZERO,
            is_new: recovered.is_new,
            loss: None,
            is_disputed: false,
            conflict: None,
            awaited: VecDeque::new(),
            member_saves_awaited: VecDeque::new(),
            storage: Vec::new(),
            member_saves: Vec::new(),
            counts: PeerCounts::default(),
            settings,
        };
        peer.load(recovered);
        peer
    }

    /// Takes up the history that the files hold.
    pub fn load(&mut self, recovered: &Recovered) {
        self.log = RecentLog::starting_after(recovered.before_recent);
        recovered.recent.iter().for_each(|(zxid, txn)| self.log.push(*zxid, txn.clone()));
        assert_eq!(self.log.last(), recovered.tree.zxid(), "the recent txns lead to the tree");
        (self.durable, self.oldest_state) = (self.log.last(), recovered.oldest_state);
        self.current_epoch = self.current_epoch.max(recovered.current_epoch);
        self.accepted_epoch = self.accepted_epoch.max(recovered.accepted_epoch);
        self.loss.clone_from(&recovered.loss);
        self.recall_proposed_members(&recovered.tree);
    }

    pub fn id(&self) -> ServerId {
        self.settings.id
    }

    pub fn is_observer(&self) -> bool {
        self.members.member(self.id()).is_some_and(|member| member.role == PeerType::Observer)
    }

    /// A history's nonce binds only a member that knows of a commit in it. Until then, a leader that never
    /// heard of the nonce may rightly choose another.
    pub fn member_state(&self) -> MemberState {
        let last = self.loss.as_ref().map_or(self.log.last(), |loss| loss.had);
        let history = if self.committed.is_txn() { self.history } else { self.history.without_nonce() };
        MemberState {
            history,
            epoch: self.current_epoch.max(last.epoch()),
            last,
            is_disputed: self.is_disputed,
        }
    }

    /// What we tell our learners.
    pub fn leader_state(&self) -> MemberState {
        MemberState { history: self.history, ..self.member_state() }
    }

    /// Whether our history is still the empty tree, or the backup, that it began with.
    pub fn has_no_txns(&self) -> bool {
        self.log.last() == Zxid::new(self.history.restored_epoch, 0)
    }

    /// For a leader. If no txn has ever been logged, its history is a new one.
    pub fn name_history(&mut self) {
        if self.history.nonce == 0 && self.has_no_txns() {
            self.history.nonce = self.settings.seed.max(1);
        }
    }

    /// For a learner that has accepted its leader's history. What the leader does not know of it, we may.
    pub fn adopt_history(&mut self, leaders: HistoryId) {
        let own = self.member_state().history;
        self.history = if leaders.is_restored() { leaders } else { own };
        self.history.nonce = if leaders.nonce == 0 { own.nonce } else { leaders.nonce };
    }

    /// Our log is right, but our tree is not.
    pub fn distrust_tree(&mut self, cause: &str) {
        tracing::error!("{cause}, so this member copies the leader's history");
        self.loss = Some(Loss { had: self.log.last(), is_had_exact: true, ..Loss::of_all(cause.into()) });
        self.store(Command::MarkLoss);
    }

    /// Call this before a change after which the files alone would not show that they may lack txns.
    pub fn mark_unknown_loss(&mut self) {
        if self.loss.as_ref().is_some_and(|loss| !loss.is_had_exact) {
            self.store(Command::MarkLoss);
        }
    }

    pub fn end_refill(&mut self) {
        tracing::info!("this member has caught up, and takes its part again");
        (self.loss, self.is_disputed) = (None, false);
        self.store(Command::Refilled);
    }

    fn memberships(&self) -> impl Iterator<Item = &Membership> {
        [&self.members].into_iter().chain(&self.next_members)
    }

    pub fn is_quorum(&self, has: impl Fn(ServerId) -> bool) -> bool {
        self.memberships().all(|members| members.is_quorum(&has))
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.memberships().any(|members| members.is_voter(id))
    }

    /// A follower that is no member votes too: others may know of a reconfig that takes it in.
    pub fn may_vote(&self) -> bool {
        !self.is_observer() || self.is_voter(self.id())
    }

    /// A voter without weight is never elected, and no quorum rests on it.
    pub fn may_lead(&self, id: ServerId) -> bool {
        self.memberships().any(|members| members.weight(id) > 0)
    }

    pub fn other_voters(&self) -> Vec<ServerId> {
        let mut voters: Vec<_> =
            self.memberships().flat_map(Membership::voters).filter(|&id| id != self.settings.id).collect();
        voters.sort_unstable();
        voters.dedup();
        voters
    }

    pub fn member(&self, id: ServerId) -> Option<&Member> {
        self.memberships().find_map(|members| members.member(id))
    }

    /// Our place in an election: a history that reaches into an epoch has all that it began with.
    pub fn rank(&self) -> (Epoch, Zxid) {
        (self.current_epoch.max(self.log.last().epoch()), self.log.last())
    }

    pub fn append(&mut self, zxid: Zxid, txn: Bytes) {
        if let Some(members) = members_in(&txn) {
            self.on_reconfig_logged(members);
        }
        self.storage.push(Command::Append { zxid, txn: txn.clone() });
        self.log.push(zxid, txn);
    }

    pub fn truncate(&mut self, keep: Zxid) {
        assert!(keep >= self.committed || !self.committed.is_txn(), "{} is committed", self.committed);
        self.log.truncate(keep);
        self.withdraw_members_above(keep);
        self.store(Command::Truncate { keep });
    }

    /// Gives a command that is answered by `Done`. Call it with the tail as the command leaves it.
    pub fn store(&mut self, command: Command) {
        self.storage.push(command);
        self.awaited.push_back(self.log.last());
    }

    pub fn accept_epoch(&mut self, epoch: Epoch) {
        assert!(epoch > self.accepted_epoch, "epoch {epoch} is accepted after {}", self.accepted_epoch);
        self.mark_unknown_loss();
        (self.accepted_epoch, self.is_new) = (epoch, false);
        self.store(Command::SetAcceptedEpoch(epoch));
    }

    /// Storage keeps order, so the history is on disk first. Were the epoch first, we could win an
    /// election with a short log after a crash, and make the others discard committed writes.
    pub fn enter_epoch(&mut self, epoch: Epoch) {
        assert!(
            epoch == self.accepted_epoch && epoch >= self.current_epoch,
            "epoch {epoch} was not accepted"
        );
        (self.current_epoch, self.is_new, self.conflict) = (epoch, false, None);
        self.history.forked_at = Zxid::ZERO;
        self.store(Command::SetCurrentEpoch(epoch, self.history));
    }

    pub fn on_stored(&mut self) {
        self.durable = self.awaited.pop_front().expect("storage answers only what it was asked");
    }

    pub fn on_members_saved(&mut self) {
        self.member_saves_awaited.pop_front();
    }

    pub fn is_changing_members(&self) -> bool {
        self.next_members.is_some() || self.is_activating_members()
    }

    /// The log waits meanwhile. Were the next reconfig logged first, a restart would pair it with
    /// the membership before last, and a quorum of those two may miss one of the membership between.
    pub fn is_activating_members(&self) -> bool {
        self.member_saves_awaited.contains(&true)
    }

    /// Whether all but plain appends is on disk.
    pub fn is_saved(&self) -> bool {
        self.awaited.is_empty() && self.member_saves_awaited.is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        self.is_saved() && self.durable == self.log.last()
    }

    /// Applies what is logged, through `zxid`. False if it has stopped mid-txn, to let other work be done.
    #[must_use]
    pub fn apply_through(&self, zxid: Zxid, app: &mut dyn Application) -> bool {
        let positions = self.log.position_after(app.applied())..self.log.position_after(zxid);
        let mut txns = positions.map(|position| &self.log.at(position).txn[..]);
        while let count @ 1.. = app.prefetch(&mut txns.clone()) {
            for txn in txns.by_ref().take(count) {
                app.apply(txn);
                if app.is_mid_txn() {
                    return false;
                }
            }
        }
        true
    }

    /// Takes up the last reconfig of a history that replaces ours. A reconfig's txn and its `.next`
    /// file are written side by side, and the file may outlast a txn that is lost or discarded.
    pub fn recall_proposed_members(&mut self, tree: &Tree) {
        self.withdraw_members_above(Zxid::ZERO);
        let text = tree.get(path::CONFIG).and_then(|node| node.data()).unwrap_or_default();
        if let Ok(members) = Membership::parse(&String::from_utf8_lossy(text)) {
            self.propose_members(members);
        }
    }

    /// The log ends at `last` now. Were we to lead, we would put its lost reconfig in force.
    fn withdraw_members_above(&mut self, last: Zxid) {
        self.next_members.take_if(|next| next.version > last && next.version.counter() != 0);
    }

    /// A leader proposes a reconfig only once the one before it is committed.
    fn on_reconfig_logged(&mut self, members: Membership) {
        let is_earlier =
            |next: &mut Membership| next.version < members.version && next.version.counter() != 0;
        if let Some(earlier) = self.next_members.take_if(is_earlier) {
            self.activate_members(earlier);
        }
        self.propose_members(members);
    }

    pub fn propose_members(&mut self, members: Membership) {
        if self.shared.reconfig_enabled
            && members.version > self.members.version
            && self
                .next_members
                .as_ref()
                .is_none_or(|next| next.version.counter() == 0 || next.version < members.version)
            && self.next_members.as_ref() != Some(&members)
        {
            self.save_members(SaveMembers::Proposed(members.clone()));
            self.next_members = Some(members);
        }
    }

    /// Returns whether anything changed.
    pub fn activate_members(&mut self, members: Membership) -> bool {
        if !self.shared.reconfig_enabled || members.version <= self.members.version {
            return false;
        }
        tracing::info!("membership {} is in force: {:?}", members.version, members.to_string());
        if let Some(own) = members.member(self.settings.id).filter(|own| **own != self.own) {
            self.own = own.clone();
            self.links.commands.push(NetCommand::Rebind(own.clone()));
        }
        self.save_members(SaveMembers::Committed(members.clone()));
        self.next_members.take_if(|next| next.version <= members.version);
        self.members = members;
        true
    }

    fn save_members(&mut self, save: SaveMembers) {
        self.member_saves_awaited.push_back(matches!(save, SaveMembers::Committed(_)));
        self.member_saves.push(save);
    }
}

/// The membership that a txn proposes, if it is a reconfig. Other txns are not decoded.
fn members_in(txn: &[u8]) -> Option<Membership> {
    const TYPE_OFFSET: usize = 28;
    if !txn.get(TYPE_OFFSET..)?.starts_with(&(OpCode::Reconfig as i32).to_be_bytes()) {
        return None;
    }
    let Change::Reconfig { data, .. } = Txn::decode(txn).ok()?.change else { return None };
    Membership::parse(&String::from_utf8_lossy(data?)).ok()
}
