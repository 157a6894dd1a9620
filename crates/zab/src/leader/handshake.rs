//! Discovery and synchronization: an elected server agrees an epoch with a quorum, then brings that
//! quorum to its own history. Learners that join later go through the same steps.

use std::collections::BTreeSet;

use proto::quorum::{EpochAck, LearnerInfo};
use proto::time::Moment;
use proto::{Epoch, ServerId, Zxid};

use crate::application::Application;
use crate::learner_master::learner_handler::{HandlerStage, LearnerHandler};
use crate::learner_master::sync_plan::SyncPlan;
use crate::learner_master::{AwaitingSync, LearnerMaster, SyncTarget};
use crate::peer_state::PeerState;
use crate::peer_state::history::Rank;
use crate::role::{RoleExit, RoleResult};

/// A learner this far ahead of our epoch is not believed, unless it helps to choose the next.
pub(crate) const EPOCH_LEAD_MAX: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandshakePhase {
    /// Waiting to hear a quorum's accepted epochs.
    Gathering,
    /// Waiting for a quorum to accept ours.
    Discovery,
    /// Waiting for a quorum to hold our history.
    Synchronization,
    Established,
}

pub(crate) struct LeaderHandshake {
    pub phase: HandshakePhase,
    pub deadline: Moment,
    /// Our epoch must be above this one, which some member has accepted.
    floor: Epoch,
    /// Java servers whose snapshot from us is not above all that they hold. Until they get one that
    /// is, a restart would bring back what they should have discarded.
    owed_a_snapshot: BTreeSet<ServerId>,
}

fn quorum_where(peer: &PeerState, learners: &LearnerMaster, test: impl Fn(&LearnerHandler) -> bool) -> bool {
    peer.members.is_quorum(|id| id == peer.id() || learners.follower(id).is_some_and(&test))
}

impl LeaderHandshake {
    pub fn new(deadline: Moment, floor: Epoch) -> Self {
        Self { phase: HandshakePhase::Gathering, deadline, floor, owed_a_snapshot: BTreeSet::new() }
    }

    /// Moves on as far as it can. `committed` is our whole log until we are established.
    pub fn advance(
        &mut self,
        peer: &mut PeerState,
        learners: &mut LearnerMaster,
        committed: Zxid,
        app: &mut dyn Application,
    ) -> RoleResult {
        if self.phase == HandshakePhase::Gathering && quorum_where(peer, learners, |_| true) {
            let is_believed = |info: &LearnerInfo| {
                peer.members.is_voter(info.id)
                    || info.accepted_epoch.0 < peer.history.accepted_epoch().0 + EPOCH_LEAD_MAX
            };
            let believed = learners.handlers.iter().map(|handler| handler.info).filter(is_believed);
            let highest = believed.map(|info| info.accepted_epoch).fold(self.floor, Epoch::max);
            peer.history.accept_epoch(Epoch(highest.max(peer.history.accepted_epoch()).0 + 1));
            self.phase = HandshakePhase::Discovery;
        }
        if self.phase != HandshakePhase::Gathering {
            learners.send_epoch(peer, self.phase == HandshakePhase::Established, app);
        }
        if self.phase == HandshakePhase::Discovery {
            self.discover(peer, learners, app)?;
        }
        if matches!(self.phase, HandshakePhase::Synchronization | HandshakePhase::Established) {
            self.begin_syncs(peer, learners, committed, app);
        }
        if self.phase == HandshakePhase::Synchronization
            && peer.is_saved()
            && quorum_where(peer, learners, |handler| handler.stage == HandlerStage::Synced)
        {
            self.phase = HandshakePhase::Established;
        }
        if self.phase == HandshakePhase::Synchronization {
            // A large tree may take any time, as long as it gets further.
            let syncing = learners.handlers.iter().filter(|handler| {
                matches!(handler.stage, HandlerStage::Syncing | HandlerStage::NewLeaderSent)
            });
            self.deadline = syncing
                .map(|handler| handler.sync_deadline(peer.settings.init_limit))
                .fold(self.deadline, Moment::max);
        }
        match self.phase {
            HandshakePhase::Established => Ok(()),
            HandshakePhase::Discovery | HandshakePhase::Synchronization
                if !quorum_where(peer, learners, |_| true) =>
            {
                Err(RoleExit::election("the quorum left before it was synced"))
            }
            _ if peer.now >= self.deadline => {
                Err(RoleExit::election(format_args!("no quorum completed {:?} in time", self.phase)))
            }
            _ => Ok(()),
        }
    }

    fn discover(
        &mut self,
        peer: &mut PeerState,
        learners: &LearnerMaster,
        app: &mut dyn Application,
    ) -> RoleResult {
        let rank_of = |handler: &LearnerHandler| match handler.stage {
            HandlerStage::EpochAcked(EpochAck { current_epoch: Some(epoch), last, .. }) => {
                Some(Rank { epoch, last })
            }
            _ => None,
        };
        // With the same last zxid it has the same history, whatever its epoch.
        let is_later = |rank: Rank| rank > peer.history.rank() && rank.last != peer.history.last();
        if let Some(ahead) = learners
            .handlers
            .iter()
            .find(|handler| peer.members.may_lead(handler.info.id) && rank_of(handler).is_some_and(is_later))
        {
            return Err(RoleExit::election(format_args!("server {} has a later history", ahead.info.id)));
        }
        if peer.is_saved() && quorum_where(peer, learners, |handler| rank_of(handler).is_some()) {
            while !peer.history.apply_through(peer.history.last(), app) {}
            // No voter has more, so what we have is all there is.
            if peer.history.has_lost_data() {
                peer.history.end_loss_with_own_state(app.view_at(peer.history.last()));
            }
            peer.history.enter_epoch(peer.history.accepted_epoch());
            if peer.members.current().version == Zxid::ZERO && peer.members.next().is_none() {
                let mut first = peer.members.current().clone();
                first.version = Zxid::new(peer.history.current_epoch(), 0);
                peer.members.propose(first);
            }
            self.phase = HandshakePhase::Synchronization;
            self.deadline = peer.now + peer.settings.init_limit;
        }
        Ok(())
    }

    fn begin_syncs(
        &mut self,
        peer: &mut PeerState,
        learners: &mut LearnerMaster,
        committed: Zxid,
        app: &mut dyn Application,
    ) {
        let is_established = self.phase == HandshakePhase::Established;
        // A snapshot named for the new epoch counts on our own epoch being on disk.
        let may_begin = is_established || peer.is_saved();
        while let Some(learner @ AwaitingSync { link, info, last }) =
            learners.next_to_sync().filter(|learner| may_begin || learner.info.is_ringkeeper)
        {
            let members = peer.members.next().filter(|_| !is_established).unwrap_or(peer.members.current());
            let target =
                SyncTarget { epoch: peer.history.current_epoch(), committed, config: members.to_string() };
            let is_owed = self.owed_a_snapshot.remove(&info.id);
            // ZooKeeper up to 3.9.1 stores our epoch before a DIFF, but after a snapshot. A crash in between
            // would let it outrank the members that have the txns, unless a quorum is in our epoch already.
            let may_lose_diff =
                !is_established && !info.is_ringkeeper && !info.is_observer && last < committed;
            let plan = match is_owed || may_lose_diff {
                true => Some(SyncPlan::Snap),
                false => learners.plan_for(peer, app, &target, link),
            };
            let Some(plan) = plan else { continue };
            let mut snap_zxid = committed;
            if plan == SyncPlan::Snap && !info.is_ringkeeper && (is_owed || last > committed) {
                // The start of our epoch is above all that it holds, but claims that a quorum has our history.
                if is_established
                    || quorum_where(peer, learners, |handler| {
                        handler.stage == HandlerStage::Synced || handler.link == link
                    })
                {
                    snap_zxid = committed.max(Zxid::new(target.epoch, 0));
                } else {
                    self.owed_a_snapshot.insert(info.id);
                }
            }
            learners.begin_sync(peer, app, learner, plan, snap_zxid, target);
        }
    }

    /// Makes one server that is owed a snapshot come back for it, once the quorum can spare it.
    pub fn disconnect_one_owed_a_snapshot(&self, peer: &mut PeerState, learners: &mut LearnerMaster) {
        let is_live = |handler: &LearnerHandler| handler.stage == HandlerStage::Live;
        let mut owed = learners
            .handlers
            .iter()
            .filter(|handler| is_live(handler) && self.owed_a_snapshot.contains(&handler.info.id));
        let spare = owed.find(|owed| {
            quorum_where(peer, learners, |handler| is_live(handler) && handler.link != owed.link)
        });
        if let Some(link) = spare.map(|handler| handler.link) {
            learners.remove(peer, link, &"it needs a snapshot above the txns that it discarded");
        }
    }
}
