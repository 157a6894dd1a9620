//! Filling a hole in the log from other members' logs, over the election links. It needs no leader and no
//! quorum, so members that are each damaged in another place can mend one another.

use std::collections::BTreeSet;

use bytes::Bytes;
use proto::election::ElectionMessage;
use proto::time::{Millis, Moment};
use proto::txn::Txn;
use proto::{ServerId, Zxid};

use crate::election::Election;
use crate::links::LinkId;
use crate::peer_state::PeerState;
use crate::peer_state::recent_log::LAG_BYTES_MAX;
use crate::storage_commands::{Hole, LogRead};

const FIRST_ASK_GAP: Millis = Millis(100);
const LONGEST_ASK_GAP: Millis = Millis(5000);
/// An answer ends with the txn that passes this.
const ANSWER_BYTES: usize = 1 << 20;

/// `None` unless a fetched txn decodes, and may come straight after `last`.
pub(crate) fn zxid_if_follows(txn: &[u8], last: Zxid) -> Option<Zxid> {
    Txn::decode(txn).ok().map(|txn| txn.header.zxid).filter(|zxid| zxid.follows(last))
}

/// The side with the hole.
#[derive(Default)]
pub(crate) struct Patch {
    hole: Option<Hole>,
    txns: Vec<(Zxid, Bytes)>,
    bytes: u64,
    /// The txn behind the hole has come, which is how the end of an epoch is known.
    has_reached_next: bool,
    /// If the same hole is found again after this, more txns are no help.
    is_finished: bool,
    ask_at: Moment,
    ask_gap: Millis,
}

impl Patch {
    fn last(&self, hole: Hole) -> Zxid {
        self.txns.last().map_or(hole.after, |&(zxid, _)| zxid)
    }

    /// Returns whether storage has been told to fill the hole, and to load the files again.
    pub fn poll(&mut self, peer: &mut PeerState, election: &mut Election) -> bool {
        let found = peer.history.loss().and_then(|loss| loss.hole);
        if found != self.hole {
            *self = Self { hole: found, ask_gap: FIRST_ASK_GAP, ..Self::default() };
        }
        let Some(hole) = self.hole.filter(|_| !self.is_finished) else { return false };
        let after = self.last(hole);
        if self.has_reached_next || hole.holds_next && after.0 + 1 == hole.next.0 {
            tracing::warn!(
                "mending the log after {} with {} txns from other members",
                hole.after,
                self.txns.len()
            );
            self.is_finished = true;
            peer.history.patch(hole.after, std::mem::take(&mut self.txns));
            return true;
        }
        if peer.now >= self.ask_at {
            self.ask_at = peer.now + self.ask_gap;
            self.ask_gap = (self.ask_gap + self.ask_gap).min(LONGEST_ASK_GAP);
            let may_have = |&id: &ServerId| {
                !election.links.is_dead(id) && !election.eligibility.foreign().contains_key(&id)
            };
            for to in Vec::from_iter(election.links.extended().filter(may_have)) {
                election.links.send(peer, to, &ElectionMessage::Fetch { after, through: hole.next });
            }
        }
        false
    }

    pub fn on_txns(&mut self, peer: &PeerState, after: Zxid, txns: &[&[u8]]) {
        let Some(hole) = self.hole.filter(|&hole| !self.is_finished && self.last(hole) == after) else {
            return;
        };
        for &txn in txns {
            let Some(zxid) = zxid_if_follows(txn, self.last(hole)).filter(|&zxid| zxid <= hole.next) else {
                return;
            };
            self.has_reached_next = zxid == hole.next;
            if !(self.has_reached_next && hole.holds_next) {
                self.txns.push((zxid, Bytes::copy_from_slice(txn)));
                self.bytes += txn.len() as u64;
            }
            self.ask_at = peer.now;
            self.ask_gap = FIRST_ASK_GAP;
        }
        if self.bytes > LAG_BYTES_MAX {
            tracing::warn!(
                "the hole after {} is too large to mend; only a leader can refill this member",
                hole.after
            );
            self.is_finished = true;
            self.txns = Vec::new();
        }
    }

    pub fn deadline(&self) -> Moment {
        if self.hole.is_some() && !self.is_finished { self.ask_at } else { Moment::NEVER }
    }
}

/// The side that is asked.
#[derive(Default)]
pub(crate) struct PatchSource {
    reading_for: BTreeSet<LinkId>,
}

impl PatchSource {
    pub fn on_fetch(&mut self, peer: &mut PeerState, link: LinkId, after: Zxid, through: Zxid) {
        let has_room = peer.links.open_mut(link).has_room();
        if has_room && peer.history.member_state().last > Zxid::ZERO && self.reading_for.insert(link) {
            let bytes_max =
                if after.epoch() == through.epoch() { ANSWER_BYTES as u64 } else { LAG_BYTES_MAX };
            peer.history.read_log(LogRead { token: link.0, after, through, bytes_max });
        }
    }

    /// Gives the txns back if they were read for another purpose.
    pub fn on_log_read(
        &mut self,
        peer: &mut PeerState,
        read: LogRead,
        txns: Vec<(Zxid, Bytes)>,
    ) -> Option<Vec<(Zxid, Bytes)>> {
        let link = LinkId(read.token);
        if !self.reading_for.remove(&link) {
            return Some(txns);
        }
        // One leader wrote all of an epoch. Txns before it are the asker's only if they lead to it.
        txns.last().filter(|(last, _)| last.epoch() == read.through.epoch())?;
        let mut bytes = 0;
        let fits = |txn: &&[u8]| {
            let before = bytes;
            bytes += txn.len();
            before < ANSWER_BYTES
        };
        let txns = txns.iter().map(|(_, txn)| &txn[..]).take_while(fits).collect();
        ElectionMessage::Txns { after: read.after, txns }.encode(&mut peer.links.get_mut(link)?.output);
        None
    }
}
