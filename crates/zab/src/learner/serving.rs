//! What a learner does with its commits: applying them, checking digests, and showing them to clients.

use proto::OpCode;
use proto::quorum::Forwarded;

use super::{DigestAt, RefillProbe};
use crate::application::{RoleChange, StateMachine};
use crate::learner::{Learner, LearnerStage};
use crate::peer_state::PeerState;
use crate::role::{RoleExit, RoleResult};
use crate::{Application, ServingRole};

impl Learner {
    /// Whether the other end can say whose tree is wrong. An observer master may pass on ZooKeeper's digests.
    pub(crate) fn can_resolve_dispute(&self) -> bool {
        self.supports_extensions() && self.source == self.leader
    }

    /// Applies what is committed, shows it to clients, and answers the syncs that waited for it.
    pub(crate) fn apply_committed(&mut self, peer: &mut PeerState, app: &mut dyn Application) -> RoleResult {
        while self.stage == LearnerStage::Serving {
            let through = self.syncs.front().copied().unwrap_or(self.committed);
            let is_applied = peer.history.apply_through(through, app);
            if !self.trusts_tree(peer, app)? {
                return Err(RoleExit::Dispute);
            }
            app.seal();
            while app.oldest_sealed().is_some() {
                app.commit_oldest();
            }
            match self.syncs.pop_front_if(|_| is_applied) {
                Some(committed) => self.forwarder.on_sync(peer, committed, app)?,
                None => break,
            }
        }
        Ok(())
    }

    /// False while the leader has yet to say whose tree is wrong.
    #[inline]
    fn trusts_tree(&mut self, peer: &mut PeerState, app: &dyn StateMachine) -> Result<bool, RoleExit> {
        if app.digest_error() == 0 || self.can_resolve_dispute() {
            peer.history.set_disputed(app.digest_error() != 0);
            return Ok(app.digest_error() == 0);
        }
        // ZooKeeper's digest may be the wrong one, so its history is copied only once.
        let is_first =
            self.carryover.ignores_digests_of.replace(self.upstream.epoch) != Some(self.upstream.epoch);
        if is_first && app.tree().oldest_non_ascii_czxid().is_none() {
            peer.history.distrust_tree("the leader has another tree");
            return Err(RoleExit::election("our tree may be wrong"));
        }
        Ok(true)
    }

    /// Applies the sync and what has been committed since. Returns whether that is done.
    fn catch_up(&mut self, peer: &PeerState, app: &mut dyn StateMachine) -> bool {
        if let Some(DigestAt { zxid, digest }) = self.sync_digest {
            if !peer.history.apply_through(zxid, app) {
                return false;
            }
            if app.applied() <= zxid && !app.is_mid_txn() {
                app.compare_digest(digest);
            }
            self.sync_digest = None;
        }
        peer.history.apply_through(self.committed, app)
    }

    pub(crate) fn begin_serving(&mut self, peer: &mut PeerState, app: &mut dyn Application) -> RoleResult {
        let epoch = self.upstream.epoch;
        if !(self.is_led_by_ringkeeper() && self.carryover.may_keep_suspended(epoch))
            || peer.history.is_disputed()
        {
            app.on_role_change(RoleChange::Down);
        }
        if !self.catch_up(peer, app) || !self.trusts_tree(peer, app)? {
            return Ok(());
        }
        tracing::info!(
            "{} server {} in epoch {epoch}",
            if self.is_observer { "observing" } else { "following" },
            self.leader
        );
        let role = ServingRole::Learn { seen_as: (self.source == self.leader).then(|| peer.id()) };
        app.on_role_change(RoleChange::Serving { role, members: Some(peer.members.current()) });
        self.stage = LearnerStage::Serving;
        Ok(())
    }

    /// Proposals that we acknowledged before losing them may still be open. Once we hold a committed
    /// txn that was proposed after we connected, we hold all of those again.
    pub(crate) fn refill(&mut self, peer: &mut PeerState, app: &mut dyn Application) -> RoleResult {
        self.catch_up(peer, app);
        match self.probe {
            None => {
                // Closing a session that never was changes nothing, and any leader logs it.
                let session = app.unused_session_id();
                Forwarded { session, cxid: 0, opcode: OpCode::CloseSession as i32, body: &[] }
                    .put_packet(&[], self.output(peer));
                self.probe = Some(RefillProbe { session, zxid: None });
                Ok(())
            }
            Some(RefillProbe { zxid: Some(zxid), .. })
                if peer.history.durable() >= zxid && self.committed >= zxid =>
            {
                peer.history.end_refill();
                Err(RoleExit::election("we join again under our own id"))
            }
            Some(_) => Ok(()),
        }
    }
}
