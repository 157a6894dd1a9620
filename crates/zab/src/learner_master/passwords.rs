//! Spreading the policy for session passwords: from the leader to its learners, and on to their observers.

use proto::Zxid;
use proto::quorum::{PacketKind, put_packet};
use proto::time::Millis;
use state::session::PasswordMessage;

use crate::application::Sessions;
use crate::learner_master::LearnerMaster;
use crate::learner_master::learner_handler::{HandlerStage, LearnerHandler};
use crate::links::LinkId;
use crate::peer_state::PeerState;

/// The leader does not miss an absent observer as it does a voter, so it remembers a ZooKeeper this long.
const OBSERVER_MEMORY: Millis = Millis(20 * 60 * 1000);

pub(crate) fn send(out: &mut Vec<u8>, message: &PasswordMessage) {
    put_packet(out, PacketKind::Passwords, Zxid::ZERO, |out| message.encode(out));
}

/// For an established leader. Passwords are secret only while every server can check them.
#[inline]
pub(crate) fn decide(peer: &PeerState, learners: &LearnerMaster, app: &mut dyn Sessions) {
    let ((passwords, tree), epoch) = (app.passwords(), peer.history.current_epoch());
    passwords.grant_wanted(epoch, tree);
    if !learners.handlers.iter().all(LearnerHandler::supports_extensions) {
        passwords.make_public(epoch, tree);
    } else if !passwords.are_secret() && passwords.is_stored() {
        let version = passwords.policy().version;
        let has_stored = |id| {
            id == peer.id()
                || learners.follower(id).is_some_and(|handler| handler.passwords_stored == Some(version))
        };
        if peer.members.current().voters().all(has_stored) && peer.members.next().is_none() {
            passwords.make_secret(epoch, tree);
        }
    }
}

/// Tells the learners what they lack. The policy goes ahead of UPTODATE, and of any later commit.
#[inline]
pub(crate) fn distribute(
    peer: &mut PeerState,
    learners: &mut LearnerMaster,
    upstream: Option<LinkId>,
    app: &mut dyn Sessions,
) {
    let (passwords, _) = app.passwords();
    let policy = passwords.policy();
    let messages = passwords.take_messages();
    for handler in &mut learners.handlers {
        if !handler.supports_extensions() {
            if handler.info.is_observer && !passwords.has_configured_secret() {
                passwords.want_public_for(OBSERVER_MEMORY);
            }
        } else if handler.stage >= HandlerStage::Synced {
            let is_told = handler.passwords_sent.replace(policy.version) == Some(policy.version);
            let everything = if is_told { Vec::new() } else { passwords.describe() };
            everything
                .iter()
                .chain(&messages)
                .for_each(|message| send(peer.links.output(handler.link), message));
        }
    }
    if let Some(upstream) = upstream {
        messages
            .iter()
            .chain(&passwords.take_wanted())
            .for_each(|message| send(peer.links.output(upstream), message));
    }
}
