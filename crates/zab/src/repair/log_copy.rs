//! A sound member copies the end of a damaged member's log, when the damaged one's vote is needed and only
//! a snapshot has what its log lacks. The sound one then has all that the other had, and gets that vote.
//!
//! This is safe because the txns certainly follow the copier's last, and come from a member that outranks it:
//! the copier ends up with a prefix of a history that could have won the election. Nothing is acknowledged.

use bytes::Bytes;
use proto::election::ElectionMessage;
use proto::time::{Millis, Moment};
use proto::{ServerId, Zxid};

use super::patch::zxid_if_follows;
use crate::election::Election;
use crate::peer_state::PeerState;
use crate::peer_state::recent_log::LAG_BYTES_MAX;

/// An election that needs no copy is over by then.
const ASK_GAP: Millis = Millis(2000);

/// Lasts for one election.
pub(crate) struct LogCopy {
    asked: Option<ServerId>,
    ask_at: Moment,
    bytes: u64,
}

impl LogCopy {
    pub fn new(now: Moment) -> Self {
        Self { asked: None, ask_at: now + ASK_GAP, bytes: 0 }
    }

    pub fn poll(&mut self, peer: &mut PeerState, election: &mut Election) {
        if peer.now < self.ask_at {
            return;
        }
        self.ask_at = peer.now + ASK_GAP;
        // With no txn, nothing shows that the other's history is ours.
        let is_sound =
            !peer.history.has_lost_data() && !peer.history.is_new() && peer.history.last() > Zxid::ZERO;
        let may_copy = is_sound && !peer.members.is_observer() && self.bytes < LAG_BYTES_MAX;
        // They take turns, as the damage may be in the very txns that we need.
        let ahead = Vec::from_iter(election.eligibility.abstainers_ahead(peer).filter(|_| may_copy));
        let source = ahead.iter().find(|&&(id, _)| Some(id) > self.asked).or(ahead.first());
        self.asked = source.map(|&(id, _)| id);
        if let Some(&(to, through)) = source {
            election.links.send(peer, to, &ElectionMessage::Fetch { after: peer.history.last(), through });
        }
    }

    pub fn on_txns(&mut self, peer: &mut PeerState, from: ServerId, after: Zxid, txns: &[&[u8]]) {
        if self.asked != Some(from) || after != peer.history.last() || peer.history.has_lost_data() {
            return;
        }
        tracing::warn!("copying {} txns after {after} from the log of server {from}", txns.len());
        for &txn in txns {
            let Some(zxid) = zxid_if_follows(txn, peer.history.last()) else { return };
            if zxid.epoch() > peer.history.accepted_epoch() {
                peer.history.accept_epoch(zxid.epoch());
            }
            peer.append(zxid, Bytes::copy_from_slice(txn));
            self.bytes += txn.len() as u64;
            self.ask_at = peer.now;
        }
    }

    pub fn deadline(&self) -> Moment {
        self.ask_at
    }
}
