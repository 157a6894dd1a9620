//! An elected server on its way to leading: it agrees an epoch with a quorum, then brings that
//! quorum to its own history.

use std::collections::BTreeSet;

use proto::quorum::{EpochAck, LearnerInfo};
use proto::time::Millis;
use proto::{Epoch, ServerId, Zxid};

use crate::application::Ledger;
use crate::learner_master::learner_handler::{Feed, Stage};
use crate::learner_master::master::{Learners, Source};
use crate::learner_master::sync_plan::Plan;
use crate::peer_state::peer::{Seat, Step, elect};
use crate::storage_commands::Command;

/// A learner this far ahead of our epoch is not believed, unless it helps to choose the next.
pub(crate) const EPOCH_LEAD_MAX: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Waiting to hear a quorum's accepted epochs.
    Gathering,
    /// Waiting for a quorum to accept ours.
    Discovery,
    /// Waiting for a quorum to hold our history.
    Synchronization,
    Established,
}

pub(crate) struct Candidate {
    pub phase: Phase,
    pub deadline: Millis,
    /// Our epoch must be above this one, which some member has accepted.
    floor: Epoch,
    /// Java servers whose snapshot from us is not above all that they hold. Until they get one that
    /// is, a restart would bring back what they should have discarded.
    owed_a_snapshot: BTreeSet<ServerId>,
}

fn quorum_where(seat: &Seat, learners: &Learners, holds: impl Fn(&Feed) -> bool) -> bool {
    seat.is_quorum(|id| id == seat.id() || learners.follower(id).is_some_and(&holds))
}

impl Candidate {
    pub fn new(deadline: Millis, floor: Epoch) -> Self {
        Self { phase: Phase::Gathering, deadline, floor, owed_a_snapshot: BTreeSet::new() }
    }

    /// Moves on as far as it can. `committed` is our whole log until we are established.
    pub fn advance(
        &mut self,
        seat: &mut Seat,
        learners: &mut Learners,
        committed: Zxid,
        ledger: &mut dyn Ledger,
    ) -> Step {
        if self.phase == Phase::Gathering && quorum_where(seat, learners, |_| true) {
            let is_believed = |info: &LearnerInfo| {
                seat.is_voter(info.id) || info.accepted_epoch.0 < seat.accepted_epoch.0 + EPOCH_LEAD_MAX
            };
            let believed = learners.feeds.iter().map(|feed| feed.info).filter(is_believed);
            let highest = believed.map(|info| info.accepted_epoch).fold(self.floor, Epoch::max);
            seat.accept_epoch(Epoch(highest.max(seat.accepted_epoch).0 + 1));
            self.phase = Phase::Discovery;
        }
        if self.phase != Phase::Gathering {
            learners.send_epoch(seat, self.phase == Phase::Established, ledger);
        }
        if self.phase == Phase::Discovery {
            self.discover(seat, learners, ledger)?;
        }
        if matches!(self.phase, Phase::Synchronization | Phase::Established) {
            self.begin_syncs(seat, learners, committed, ledger);
        }
        if self.phase == Phase::Synchronization
            && seat.is_saved()
            && quorum_where(seat, learners, |feed| feed.stage == Stage::Synced)
        {
            self.phase = Phase::Established;
        }
        if self.phase == Phase::Synchronization {
            // A large tree may take any time, as long as it gets further.
            let syncing = learners
                .feeds
                .iter()
                .filter(|feed| matches!(feed.stage, Stage::Syncing | Stage::NewLeaderSent));
            self.deadline = syncing
                .map(|feed| feed.sync_deadline(seat.settings.init_limit))
                .fold(self.deadline, Millis::max);
        }
        match self.phase {
            Phase::Established => Ok(()),
            Phase::Discovery | Phase::Synchronization if !quorum_where(seat, learners, |_| true) => {
                elect("the quorum left before it was synced")
            }
            _ if seat.now >= self.deadline => {
                elect(format_args!("no quorum completed {:?} in time", self.phase))
            }
            _ => Ok(()),
        }
    }

    fn discover(&mut self, seat: &mut Seat, learners: &Learners, ledger: &mut dyn Ledger) -> Step {
        let rank_of = |feed: &Feed| match feed.stage {
            Stage::EpochAcked(EpochAck { current_epoch: Some(epoch), last, .. }) => Some((epoch, last)),
            _ => None,
        };
        // With the same last zxid it has the same history, whatever its epoch.
        let is_later = |rank: (Epoch, Zxid)| rank > seat.rank() && rank.1 != seat.tail.last();
        if let Some(ahead) = learners
            .feeds
            .iter()
            .find(|feed| seat.may_lead(feed.info.id) && rank_of(feed).is_some_and(is_later))
        {
            return elect(format_args!("server {} has a later history", ahead.info.id));
        }
        if seat.is_saved() && quorum_where(seat, learners, |feed| rank_of(feed).is_some()) {
            while !seat.apply_through(seat.tail.last(), ledger) {}
            // No voter has more, so what we have is all there is.
            if seat.loss.is_some() {
                seat.oldest_state = seat.tail.last();
                seat.store(Command::ReplaceHistory(ledger.root_at(seat.tail.last())));
                seat.end_refill();
            }
            seat.enter_epoch(seat.accepted_epoch);
            if seat.members.version == Zxid::ZERO && seat.next_members.is_none() {
                let mut first = seat.members.clone();
                first.version = Zxid::new(seat.current_epoch, 0);
                seat.propose_members(first);
            }
            (self.phase, self.deadline) = (Phase::Synchronization, seat.now + seat.settings.init_limit);
        }
        Ok(())
    }

    fn begin_syncs(
        &mut self,
        seat: &mut Seat,
        learners: &mut Learners,
        committed: Zxid,
        ledger: &mut dyn Ledger,
    ) {
        let is_established = self.phase == Phase::Established;
        // A snapshot named for the new epoch counts on our own epoch being on disk.
        let may_begin = is_established || seat.is_saved();
        while let Some((link, info, EpochAck { last, .. })) =
            learners.next_to_sync().filter(|(_, info, _)| may_begin || info.is_ringkeeper)
        {
            let members = seat.next_members.as_ref().filter(|_| !is_established).unwrap_or(&seat.members);
            let source = Source { epoch: seat.current_epoch, committed, config: members.to_string() };
            let is_owed = self.owed_a_snapshot.remove(&info.id);
            let plan =
                if is_owed { Some(Plan::Snap) } else { learners.plan_for(seat, ledger, &source, link) };
            let Some(plan) = plan else { continue };
            let mut snap_zxid = committed;
            if plan == Plan::Snap && !info.is_ringkeeper && (is_owed || last > committed) {
                // The start of our epoch is above all that it holds, but claims that a quorum has our history.
                if is_established
                    || quorum_where(seat, learners, |feed| feed.stage == Stage::Synced || feed.link == link)
                {
                    snap_zxid = committed.max(Zxid::new(source.epoch, 0));
                } else {
                    self.owed_a_snapshot.insert(info.id);
                }
            }
            learners.begin_sync(seat, ledger, (link, last), (plan, snap_zxid), source);
        }
    }

    /// Makes one server that is owed a snapshot come back for it, once the quorum can spare it.
    pub fn recall_one_owed(&self, seat: &mut Seat, learners: &mut Learners) {
        let is_live = |feed: &Feed| feed.stage == Stage::Live;
        let mut owed = learners
            .feeds
            .iter()
            .filter(|feed| is_live(feed) && self.owed_a_snapshot.contains(&feed.info.id));
        let spare =
            owed.find(|owed| quorum_where(seat, learners, |feed| is_live(feed) && feed.link != owed.link));
        if let Some(link) = spare.map(|feed| feed.link) {
            learners.remove(seat, link, &"it needs a snapshot above the txns that it discarded");
        }
    }
}
