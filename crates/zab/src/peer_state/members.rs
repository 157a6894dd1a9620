//! The membership in force, the one that is proposed, and the writes of their files.
//!
//! Versions only rise, and while a membership is proposed, a quorum is a quorum of both.

use std::collections::VecDeque;

use proto::membership::{Member, Membership, PeerType};
use proto::{Epoch, ServerId, Zxid};
use state::tree::{Tree, path};

use crate::links::Links;
use crate::settings::Settings;

/// A dynamic config file to write. Each is answered by `QuorumPeer::on_members_saved`, in order.
#[derive(Clone, Debug)]
pub enum SaveMembers {
    Proposed(Membership),
    Committed(Membership),
}

pub(crate) struct MembershipState {
    id: ServerId,
    is_reconfig_enabled: bool,
    current: Membership,
    /// A membership that may have been committed.
    next: Option<Membership>,
    /// Our addresses, which outlast our removal from the membership.
    own: Member,
    /// For each dynamic config file that is being written, whether it is a committed one.
    saves_awaited: VecDeque<bool>,
    saves: Vec<SaveMembers>,
}

impl MembershipState {
    pub fn new(settings: &Settings, is_reconfig_enabled: bool) -> Self {
        // Only the first membership has no txn. For any other, the log decides.
        let is_first = |next: &Membership| {
            is_reconfig_enabled && next.version.counter() == 0 && next.version > settings.members.version
        };
        Self {
            id: settings.id,
            is_reconfig_enabled,
            current: settings.members.clone(),
            next: settings.next_members.clone().filter(is_first),
            own: settings.members.member(settings.id).expect("the configuration was checked").clone(),
            saves_awaited: VecDeque::new(),
            saves: Vec::new(),
        }
    }

    pub fn current(&self) -> &Membership {
        &self.current
    }

    pub fn next(&self) -> Option<&Membership> {
        self.next.as_ref()
    }

    pub fn own(&self) -> &Member {
        &self.own
    }

    /// Any other server votes. One that a proposed reconfig makes a voter is none, as the quorum for that
    /// reconfig may need it. Nor is one that is no member: others may know of a reconfig that takes it in.
    pub fn is_observer(&self) -> bool {
        self.current.member(self.id).is_some_and(|member| member.role == PeerType::Observer)
            && !self.is_voter(self.id)
    }

    fn memberships(&self) -> impl Iterator<Item = &Membership> {
        [&self.current].into_iter().chain(&self.next)
    }

    pub fn is_quorum(&self, has: impl Fn(ServerId) -> bool) -> bool {
        self.memberships().all(|members| members.is_quorum(&has))
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.memberships().any(|members| members.is_voter(id))
    }

    /// A voter without weight is never elected, and no quorum rests on it.
    pub fn may_lead(&self, id: ServerId) -> bool {
        self.memberships().any(|members| members.weight(id) > 0)
    }

    pub fn other_voters(&self) -> Vec<ServerId> {
        let mut voters: Vec<_> =
            self.memberships().flat_map(Membership::voters).filter(|&id| id != self.id).collect();
        voters.sort_unstable();
        voters.dedup();
        voters
    }

    /// Those of the membership in force, observers included.
    pub fn others(&self) -> impl Iterator<Item = ServerId> {
        self.current.members().map(|member| member.id).filter(|&id| id != self.id)
    }

    pub fn member(&self, id: ServerId) -> Option<&Member> {
        self.memberships().find_map(|members| members.member(id))
    }

    pub fn is_changing(&self) -> bool {
        self.next.is_some() || self.is_activating()
    }

    /// The log waits meanwhile. Were the next reconfig logged first, a restart would pair it with
    /// the membership before last, and a quorum of those two may miss one of the membership between.
    pub fn is_activating(&self) -> bool {
        self.saves_awaited.contains(&true)
    }

    pub fn on_saved(&mut self) {
        self.saves_awaited.pop_front();
    }

    /// Takes up the last reconfig of a history that replaces ours. A reconfig's txn and its `.next`
    /// file are written side by side, and the file may outlast a txn that is lost or discarded.
    pub(super) fn recall_proposed(&mut self, tree: &Tree) {
        self.withdraw_above(Zxid::ZERO);
        let text = tree.get(path::CONFIG).and_then(|node| node.data()).unwrap_or_default();
        let Ok(members) = Membership::parse(&String::from_utf8_lossy(text)) else { return };
        // The first membership is a copy of zoo.cfg's. As in ZooKeeper, it gives way to an edit of that file.
        let is_edited = self.current.version == Zxid::ZERO
            && members.version.counter() == 0
            && !members.has_same_members(&self.current);
        if !is_edited {
            self.propose(members);
        }
    }

    /// The log ends at `last` now. Were we to lead, we would put its lost reconfig in force.
    pub(super) fn withdraw_above(&mut self, last: Zxid) {
        self.next.take_if(|next| next.version > last && next.version.counter() != 0);
    }

    /// A leader proposes a reconfig only once the one before it is committed.
    pub(super) fn on_reconfig_logged(&mut self, members: Membership, links: &mut Links) {
        let is_earlier =
            |next: &mut Membership| next.version < members.version && next.version.counter() != 0;
        if let Some(earlier) = self.next.take_if(is_earlier) {
            self.activate(earlier, links);
        }
        self.propose(members);
    }

    pub fn propose(&mut self, members: Membership) {
        if self.is_reconfig_enabled
            && members.version > self.current.version
            && self
                .next
                .as_ref()
                .is_none_or(|next| next.version.counter() == 0 || next.version < members.version)
            && self.next.as_ref() != Some(&members)
        {
            self.save(SaveMembers::Proposed(members.clone()));
            self.next = Some(members);
        }
    }

    /// Returns whether anything changed.
    pub(super) fn activate(&mut self, members: Membership, links: &mut Links) -> bool {
        if !self.is_reconfig_enabled || members.version <= self.current.version {
            return false;
        }
        tracing::info!("membership {} is in force: {:?}", members.version, members.to_string());
        if let Some(own) = members.member(self.id).filter(|own| **own != self.own) {
            self.own = own.clone();
            links.rebind(own.clone());
        }
        self.save(SaveMembers::Committed(members.clone()));
        self.next.take_if(|next| next.version <= members.version);
        self.current = members;
        true
    }

    fn save(&mut self, save: SaveMembers) {
        self.saves_awaited.push_back(matches!(save, SaveMembers::Committed(_)));
        self.saves.push(save);
    }

    /// What an earlier epoch proposed is in force by now, or never will be.
    pub fn withdraw_before(&mut self, epoch: Epoch) {
        self.next.take_if(|next| next.version < Zxid::new(epoch, 0));
    }

    pub(super) fn is_saved(&self) -> bool {
        self.saves_awaited.is_empty()
    }

    pub(super) fn take_saves(&mut self, saves: &mut Vec<SaveMembers>) {
        saves.append(&mut self.saves);
    }
}
