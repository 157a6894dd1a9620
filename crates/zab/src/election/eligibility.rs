//! Whom a member may vote for, itself included. A vote promises that the candidate has all that the voter
//! ever acknowledged, so a member that may have forgotten some of that needs other grounds.

use std::collections::{BTreeMap, BTreeSet};

use proto::election::{Notification, ServerState, Vote};
use proto::quorum::MemberState;
use proto::time::{Millis, Moment};
use proto::{Epoch, ServerId, Zxid};

use crate::peer_state::PeerState;
use crate::peer_state::history::Rank;

/// How long a winner that nobody could follow lets others stand. It doubles each time.
const SITTING_OUT: Millis = Millis(2000);

#[derive(Default)]
pub(crate) struct Eligibility {
    /// What the other voters have said of their histories in this election.
    heard: BTreeMap<ServerId, MemberState>,
    /// Those of them that are ringkeepers and vote for nobody.
    abstainers: BTreeSet<ServerId>,
    /// The highest that a voter has entered, even if its link has closed since.
    highest_epoch: Epoch,
    /// Members with another history. They count for nothing.
    foreign: BTreeMap<ServerId, MemberState>,
    sits_out_until: Moment,
    times_sat_out: u32,
}

/// ZooKeeper tells only of its candidate.
fn state_of(notification: &Notification) -> MemberState {
    notification.member.unwrap_or_else(|| state_of_candidate(notification.vote))
}

/// Whether `state_of` gives at least what the sender has. A ZooKeeper with a leader repeats the vote that elected
/// that leader, whatever it has logged since.
fn covers_sender(notification: &Notification) -> bool {
    notification.member.is_some()
        || notification.state == ServerState::Looking && notification.vote != Vote::NOBODY
}

pub(crate) fn state_of_candidate(vote: Vote) -> MemberState {
    let epoch = Epoch(u32::try_from(vote.epoch).unwrap_or(0));
    MemberState { epoch, last: vote.zxid.max(Zxid::ZERO), ..MemberState::default() }
}

fn rank_of(state: MemberState) -> Rank {
    Rank { epoch: state.epoch, last: state.last }
}

/// With the same last zxid it has the same history, whatever its epoch.
fn covers(candidate: MemberState, voter: MemberState) -> bool {
    [Zxid::ZERO, candidate.last].contains(&voter.last) || rank_of(candidate) >= rank_of(voter)
}

impl Eligibility {
    pub fn begin_election(&mut self) {
        self.heard.clear();
        self.highest_epoch = Epoch(0);
    }

    pub fn on_serving(&mut self) {
        self.sits_out_until = Moment::ZERO;
        self.times_sat_out = 0;
    }

    pub fn forget(&mut self, id: ServerId) {
        self.heard.remove(&id);
        self.foreign.remove(&id);
    }

    /// Notes whether the sender has another history, and returns that.
    pub fn check_history(&mut self, peer: &PeerState, from: ServerId, notification: &Notification) -> bool {
        let theirs = state_of(notification);
        let is_foreign = theirs.is_foreign_to(peer.history.member_state());
        self.foreign.remove(&from);
        if is_foreign && peer.members.member(from).is_some() {
            self.heard.remove(&from);
            self.foreign.insert(from, theirs);
        }
        is_foreign
    }

    pub fn foreign(&self) -> &BTreeMap<ServerId, MemberState> {
        &self.foreign
    }

    pub fn unheard(&self, peer: &PeerState) -> Vec<ServerId> {
        peer.members.other_voters().into_iter().filter(|id| !self.heard.contains_key(id)).collect()
    }

    /// Returns whether this shows that we may have been wiped.
    pub fn on_voter(&mut self, peer: &mut PeerState, from: ServerId, notification: &Notification) -> bool {
        let theirs = state_of(notification);
        self.heard.remove(&from);
        self.heard.extend(covers_sender(notification).then_some((from, theirs)));
        self.abstainers.remove(&from);
        self.abstainers
            .extend(notification.member.filter(|_| notification.vote == Vote::NOBODY).map(|_| from));
        // Nobody has entered the epoch of a fresh backup.
        if theirs.last == Zxid::ZERO || theirs.last.is_txn() {
            self.highest_epoch = self.highest_epoch.max(theirs.epoch);
        }
        let is_ahead = theirs.epoch > Epoch(0) && rank_of(theirs) > peer.history.rank();
        let may_be_wiped =
            peer.history.is_new() && !peer.history.has_lost_data() && !peer.members.is_observer() && is_ahead;
        if may_be_wiped {
            let cause =
                format!("it is new or was wiped, and server {from} has been in epoch {}", theirs.epoch);
            tracing::info!("this member copies the leader's history before it votes: {cause}");
            peer.history.suspect_wipe(cause);
        }
        may_be_wiped
    }

    pub fn sit_out(&mut self, peer: &PeerState) {
        let span =
            Millis(SITTING_OUT.0 << self.times_sat_out.min(8)).min(peer.settings.init_limit + SITTING_OUT);
        self.sits_out_until = peer.now + span;
        self.times_sat_out += 1;
    }

    /// There is no point in it while the others cannot do without our history.
    pub fn is_sitting_out(&self, peer: &PeerState, is_dead: impl Fn(ServerId) -> bool) -> bool {
        let has_alternative = || self.heard.values().any(|&other| covers(other, peer.history.member_state()));
        peer.now < self.sits_out_until
            && (peer.members.is_quorum(|id| id != peer.id() && !is_dead(id)) || has_alternative())
    }

    pub fn deadline(&self, peer: &PeerState) -> Moment {
        if peer.now < self.sits_out_until { self.sits_out_until } else { Moment::NEVER }
    }

    /// A backup's epoch outranks everybody, so it is put forward only by a quorum, or among empty members.
    pub fn awaits_restored_quorum(&self, peer: &PeerState) -> bool {
        let shares = |id| id == peer.id() || self.heard.get(&id).is_some_and(|state| state.last > Zxid::ZERO);
        peer.history.is_new()
            && peer.history.id().is_restored()
            && !peer.members.is_quorum(shares)
            && !self.unheard(peer).is_empty()
    }

    /// A tree that differed from a leader's is put forward only if a quorum's did.
    pub fn awaits_verdict(&self, peer: &PeerState) -> bool {
        let differed = |id| id == peer.id() || self.heard.get(&id).is_some_and(|state| state.is_disputed);
        peer.history.is_disputed() && !peer.members.is_quorum(differed)
    }

    /// Whether a member that has lost data may vote for this candidate. Any other may vote for whom it likes.
    pub fn vouches_for(&self, peer: &PeerState, candidate: MemberState) -> bool {
        let Some(loss) = peer.history.loss() else { return true };
        // If every voter takes part, no absent one can hold more.
        let is_best_of_all =
            || self.unheard(peer).is_empty() && self.heard.values().all(|&other| covers(candidate, other));
        covers(candidate, peer.history.member_state()) && (loss.is_had_exact || is_best_of_all())
    }

    /// The voters that have had more than we have, but do not stand. With each comes its last zxid.
    pub fn abstainers_ahead(&self, peer: &PeerState) -> impl Iterator<Item = (ServerId, Zxid)> {
        let ours = peer.history.member_state();
        let ahead =
            self.heard.iter().filter(move |(_, theirs)| theirs.last > ours.last && !covers(ours, **theirs));
        ahead.filter(|(id, _)| self.abstainers.contains(id)).map(|(&id, theirs)| (id, theirs.last))
    }

    /// An epoch that we may have accepted before a loss. `vouches_for` passes over one that left no txn.
    pub fn forgotten_epoch(&self, peer: &PeerState) -> Epoch {
        if peer.history.has_lost_data() { self.highest_epoch } else { Epoch(0) }
    }

    /// The same as `vouches_for`, for a member that does not stand for now. It backs only a candidate that
    /// has all that it has, as any other would have to give way to it.
    pub fn vouches_without_standing(&self, peer: &PeerState, candidate: MemberState) -> bool {
        self.vouches_for(peer, candidate) && covers(candidate, peer.history.member_state())
    }
}
