//! Whose tree is wrong, when a learner's digest differs from its leader's. The odd one out refills.

use proto::quorum::{PacketKind, put_bare};

use crate::learner_master::LearnerMaster;
use crate::learner_master::learner_handler::{DigestReport, HandlerStage, LearnerHandler};
use crate::peer_state::PeerState;

/// Tells each learner that is shown to be wrong to refill. Returns whether the leader is shown to be.
pub(crate) fn resolve_disputes(peer: &mut PeerState, learners: &LearnerMaster) -> bool {
    for disputing in learners.handlers.iter().filter(|handler| handler.digest.error != 0) {
        let DigestReport { error, zxid } = disputing.digest;
        let follower = |id| learners.follower(id).filter(|handler| handler.stage == HandlerStage::Live);
        // ZooKeeper cannot be asked, and stands by its leader.
        let agrees = |handler: &LearnerHandler| {
            !handler.supports_extensions() || handler.digest.error == 0 && handler.digest.zxid >= zxid
        };
        if peer.members.is_quorum(|id| id == peer.id() || follower(id).is_some_and(agrees)) {
            put_bare(peer.links.output(disputing.link), PacketKind::Refill, zxid);
        } else if peer
            .members
            .is_quorum(|id| follower(id).is_some_and(|handler| handler.digest.error == error))
        {
            return true;
        }
    }
    false
}
