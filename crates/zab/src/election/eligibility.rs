//! Whom a member may vote for, itself included. A vote promises that the candidate has all that the voter
//! ever acknowledged, so a member that may have forgotten some of that needs other grounds.

use std::collections::{BTreeMap, BTreeSet};

use proto::election::{Notification, Vote};
use proto::quorum::MemberState;
use proto::time::Millis;
use proto::{Epoch, ServerId, Zxid};

use crate::peer_state::peer::Seat;
use crate::storage_commands::Loss;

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
    sits_out_until: Millis,
    times_sat_out: u32,
}

/// ZooKeeper tells only of its candidate, who has at least what it has.
fn state_of(notification: &Notification) -> MemberState {
    notification.member.unwrap_or_else(|| state_of_candidate(notification.vote))
}

pub(crate) fn state_of_candidate(vote: Vote) -> MemberState {
    let epoch = Epoch(u32::try_from(vote.epoch).unwrap_or(0));
    MemberState { epoch, last: vote.zxid.max(Zxid::ZERO), ..MemberState::default() }
}

/// With the same last zxid it has the same history, whatever its epoch.
fn covers(candidate: MemberState, voter: MemberState) -> bool {
    [Zxid::ZERO, candidate.last].contains(&voter.last)
        || (candidate.epoch, candidate.last) >= (voter.epoch, voter.last)
}

impl Eligibility {
    pub fn begin_election(&mut self) {
        self.heard.clear();
        self.highest_epoch = Epoch(0);
    }

    pub fn on_serving(&mut self) {
        (self.sits_out_until, self.times_sat_out) = Default::default();
    }

    pub fn forget(&mut self, id: ServerId) {
        self.heard.remove(&id);
        self.foreign.remove(&id);
    }

    /// Notes whether the sender has another history, and returns that.
    pub fn check_history(&mut self, seat: &Seat, from: ServerId, notification: &Notification) -> bool {
        let theirs = state_of(notification);
        let is_foreign = theirs.is_foreign_to(seat.member_state());
        self.foreign.remove(&from);
        if is_foreign && seat.member(from).is_some() {
            self.heard.remove(&from);
            self.foreign.insert(from, theirs);
        }
        is_foreign
    }

    pub fn foreign(&self) -> &BTreeMap<ServerId, MemberState> {
        &self.foreign
    }

    pub fn unheard(&self, seat: &Seat) -> Vec<ServerId> {
        seat.other_voters().into_iter().filter(|id| !self.heard.contains_key(id)).collect()
    }

    /// Returns whether this shows that we may have been wiped.
    pub fn on_voter(&mut self, seat: &mut Seat, from: ServerId, notification: &Notification) -> bool {
        let theirs = state_of(notification);
        self.heard.insert(from, theirs);
        self.abstainers.remove(&from);
        self.abstainers
            .extend(notification.member.filter(|_| notification.vote == Vote::NOBODY).map(|_| from));
        // Nobody has entered the epoch of a fresh backup.
        if theirs.last == Zxid::ZERO || theirs.last.is_txn() {
            self.highest_epoch = self.highest_epoch.max(theirs.epoch);
        }
        let is_ahead = theirs.epoch > Epoch(0) && (theirs.epoch, theirs.last) > seat.rank();
        let may_be_wiped = seat.is_new && seat.loss.is_none() && seat.may_vote() && is_ahead;
        if may_be_wiped {
            let cause =
                format!("it is new or was wiped, and server {from} has been in epoch {}", theirs.epoch);
            tracing::info!("this member copies the leader's history before it votes: {cause}");
            seat.loss = Some(Loss::beyond(seat.tail.last(), cause));
        }
        may_be_wiped
    }

    pub fn sit_out(&mut self, seat: &Seat) {
        let span =
            Millis(SITTING_OUT.0 << self.times_sat_out.min(8)).min(seat.settings.init_limit + SITTING_OUT);
        (self.sits_out_until, self.times_sat_out) = (seat.now + span, self.times_sat_out + 1);
    }

    /// There is no point in it while the others cannot do without our history.
    pub fn is_sitting_out(&self, seat: &Seat, is_dead: impl Fn(ServerId) -> bool) -> bool {
        let has_stand_in = || self.heard.values().any(|&other| covers(other, seat.member_state()));
        seat.now < self.sits_out_until
            && (seat.is_quorum(|id| id != seat.id() && !is_dead(id)) || has_stand_in())
    }

    pub fn deadline(&self, seat: &Seat) -> Millis {
        if seat.now < self.sits_out_until { self.sits_out_until } else { Millis::NEVER }
    }

    /// A backup's epoch outranks everybody, so it is put forward only by a quorum, or among empty members.
    pub fn awaits_restored_quorum(&self, seat: &Seat) -> bool {
        let shares = |id| id == seat.id() || self.heard.get(&id).is_some_and(|state| state.last > Zxid::ZERO);
        seat.is_new && seat.history.is_restored() && !seat.is_quorum(shares) && !self.unheard(seat).is_empty()
    }

    /// A tree that differed from a leader's is put forward only if a quorum's did.
    pub fn awaits_verdict(&self, seat: &Seat) -> bool {
        let differed = |id| id == seat.id() || self.heard.get(&id).is_some_and(|state| state.is_disputed);
        seat.is_disputed && !seat.is_quorum(differed)
    }

    /// Whether a member that has lost data may vote for this candidate. Any other may vote for whom it likes.
    pub fn vouches_for(&self, seat: &Seat, candidate: MemberState) -> bool {
        let Some(loss) = &seat.loss else { return true };
        // If every voter takes part, no absent one can hold more.
        let is_best_of_all =
            || self.unheard(seat).is_empty() && self.heard.values().all(|&other| covers(candidate, other));
        covers(candidate, seat.member_state()) && (loss.is_had_exact || is_best_of_all())
    }

    /// The voters that have had more than we have, but do not stand. With each comes its last zxid.
    pub fn abstainers_ahead(&self, seat: &Seat) -> impl Iterator<Item = (ServerId, Zxid)> {
        let ours = seat.member_state();
        let ahead =
            self.heard.iter().filter(move |(_, theirs)| theirs.last > ours.last && !covers(ours, **theirs));
        ahead.filter(|(id, _)| self.abstainers.contains(id)).map(|(&id, theirs)| (id, theirs.last))
    }

    /// An epoch that we may have accepted before a loss. `vouches_for` passes over one that left no txn.
    pub fn forgotten_epoch(&self, seat: &Seat) -> Epoch {
        if seat.loss.is_some() { self.highest_epoch } else { Epoch(0) }
    }

    /// The same as `vouches_for`, for a member that does not stand for now. It backs only a candidate that
    /// has all that it has, as any other would have to give way to it.
    pub fn vouches_while_held_back(&self, seat: &Seat, candidate: MemberState) -> bool {
        self.vouches_for(seat, candidate) && covers(candidate, seat.member_state())
    }
}
