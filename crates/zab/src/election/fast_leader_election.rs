//! Fast leader election. It only picks a likely leader: safety rests on the epoch handshake.

use std::collections::BTreeMap;

use proto::election::{Message, Notification, PeerState, Vote};
use proto::membership::Membership;
use proto::time::Millis;
use proto::{Epoch, ServerId, Zxid};

use super::eligibility::{Eligibility, state_of_candidate};
use crate::election::election_links::Mesh;
use crate::links::Purpose;
use crate::peer_state::peer::Seat;

/// How long a quorum waits for a better vote from a server that may be alive.
const FINAL_WAIT: Millis = Millis(200);
/// Above Java's final wait, which each notification starts again.
const FIRST_RESEND: Millis = Millis(300);
const LONGEST_RESEND: Millis = Millis(1200);
/// How long a vote that came before we began to look is worth counting.
const EARLY_VOTE_LIFE: Millis = Millis(1000);
/// How long another follower's suspicion of the leader counts. It repeats that with every missed heartbeat.
const SUSPICION_LIFE: Millis = Millis(250);

/// A leader whose claim we pass over.
struct GivenUp {
    leader: ServerId,
    epoch: Epoch,
    until: Millis,
}

/// The outcome of an election.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub leader: ServerId,
    /// We cannot vouch for it, and join only to copy its history.
    pub is_refill: bool,
}

pub(crate) struct Election {
    pub mesh: Mesh,
    pub eligibility: Eligibility,
    round: i64,
    vote: Vote,
    /// `None` between roles, while we wait for our disk and say nothing.
    state: Option<PeerState>,
    /// The votes of this round, without our own.
    tally: BTreeMap<ServerId, Vote>,
    /// Servers that say they have a leader.
    settled: BTreeMap<ServerId, Notification>,
    early: BTreeMap<ServerId, (Millis, Notification)>,
    /// The latest vote of each server that is looking, in any round.
    offers: BTreeMap<ServerId, (i64, Vote)>,
    /// Which leader each follower suspects, and when it said so.
    suspicions: BTreeMap<ServerId, (ServerId, Millis)>,
    given_up: Option<GivenUp>,
    decide_at: Option<Millis>,
    resend_at: Millis,
    resend_gap: Millis,
}

fn own_vote(seat: &Seat) -> Vote {
    let (epoch, zxid) = seat.rank();
    Vote { epoch: epoch.0.into(), zxid, leader: seat.id() }
}

impl Election {
    pub fn new() -> Self {
        Self {
            mesh: Mesh::default(),
            eligibility: Eligibility::default(),
            offers: BTreeMap::new(),
            suspicions: BTreeMap::new(),
            given_up: None,
            round: 0,
            vote: Vote::NOBODY,
            state: None,
            tally: BTreeMap::new(),
            settled: BTreeMap::new(),
            early: BTreeMap::new(),
            decide_at: None,
            resend_at: Millis::NEVER,
            resend_gap: FIRST_RESEND,
        }
    }

    pub fn is_looking(&self) -> bool {
        self.state == Some(PeerState::Looking)
    }

    pub fn fall_silent(&mut self) {
        self.state = None;
    }

    pub fn start(&mut self, seat: &mut Seat) {
        self.state = Some(PeerState::Looking);
        self.settled.clear();
        self.offers.clear();
        self.eligibility.begin_election();
        self.resend_gap = FIRST_RESEND;
        self.begin_round(seat, self.round.saturating_add(1));
        self.broadcast(seat);
        for (from, (at, notification)) in std::mem::take(&mut self.early) {
            if seat.now < at + EARLY_VOTE_LIFE && !self.mesh.is_dead(from) {
                self.on_notification(seat, from, notification);
            }
        }
    }

    fn begin_round(&mut self, seat: &Seat, round: i64) {
        self.vote = self.first_vote(seat);
        self.round = round;
        self.tally.clear();
        self.decide_at = None;
    }

    fn first_vote(&self, seat: &Seat) -> Vote {
        // One that a reconfig has yet to take in holds back. A voter without that txn could not vote
        // for it, and may be needed for the quorum.
        if seat.members.weight(seat.id()) > 0 && self.may_stand(seat) { own_vote(seat) } else { Vote::NOBODY }
    }

    fn is_held_back(&self, seat: &Seat) -> bool {
        self.eligibility.is_sitting_out(seat, |id| self.mesh.is_dead(id))
            || self.eligibility.awaits_restored_quorum(seat)
            || self.eligibility.awaits_verdict(seat)
    }

    fn may_stand(&self, seat: &Seat) -> bool {
        !self.is_held_back(seat)
            && seat.loss.as_ref().is_none_or(|loss| loss.may_lead)
            && self.eligibility.vouches_for(seat, seat.member_state())
    }

    fn may_vote_for(&self, seat: &Seat, vote: Vote) -> bool {
        let candidate = state_of_candidate(vote);
        seat.may_lead(vote.leader)
            && match self.is_held_back(seat) {
                _ if vote.leader == seat.id() => {
                    self.may_stand(seat) && (seat.loss.is_none() || vote == own_vote(seat))
                }
                true => self.eligibility.vouches_while_held_back(seat, candidate),
                false => self.eligibility.vouches_for(seat, candidate),
            }
    }

    pub fn on_link_closed(&mut self, seat: &Seat, id: ServerId) {
        self.mesh.mark_dead(seat, id);
        self.eligibility.forget(id);
        self.offers.remove(&id);
    }

    /// For a while, we elect as if this leader of this epoch were dead.
    pub fn give_up(&mut self, leader: ServerId, epoch: Epoch, until: Millis) {
        self.given_up = Some(GivenUp { leader, epoch, until });
    }

    /// Tells the other followers that our leader is silent.
    pub fn spread_suspicion(&mut self, seat: &mut Seat) {
        for to in seat.other_voters() {
            if to != self.vote.leader && self.mesh.is_ringkeeper(to) != Some(false) {
                self.say(seat, to, PeerState::Suspecting);
            }
        }
    }

    /// One follower's bad link is no reason to leave a leader, but a quorum's is.
    pub fn is_suspected_by_quorum(&self, seat: &Seat) -> bool {
        let suspects = |id| {
            let said = self.suspicions.get(&id);
            said.is_some_and(|&(leader, at)| leader == self.vote.leader && seat.now < at + SUSPICION_LIFE)
        };
        let looks = |id| self.early.get(&id).is_some_and(|&(at, _)| seat.now < at + SUSPICION_LIFE);
        seat.is_quorum(|id| id == seat.id() || suspects(id) || looks(id))
    }

    /// Whether the leader that we are dialling has begun another election.
    pub fn is_abandoned_by(&self, from: ServerId, notification: &Notification) -> bool {
        from == self.vote.leader
            && notification.state == PeerState::Looking
            && notification.round > self.round
    }

    /// Records the outcome, which is what we answer from now on.
    pub fn settle(&mut self, seat: &Seat, Choice { leader, is_refill }: Choice) {
        self.vote.leader = leader;
        self.state = Some(match leader == seat.id() {
            true => PeerState::Leading,
            false if seat.is_observer() || is_refill => PeerState::Observing,
            false => PeerState::Following,
        });
    }

    /// A leader and its followers must report the same epoch, or nobody can join them. Telling
    /// every linked server spares those still looking their next resend.
    pub fn announce_epoch(&mut self, seat: &mut Seat, epoch: Epoch) {
        self.vote.epoch = epoch.0.into();
        if seat.is_voter(seat.id()) {
            for (_, purpose) in seat.links.purposes().collect::<Vec<_>>() {
                if let Purpose::Election(to) = purpose {
                    self.tell(seat, to);
                }
            }
        }
    }

    fn tell(&mut self, seat: &mut Seat, to: ServerId) {
        self.state.into_iter().for_each(|state| self.say(seat, to, state));
    }

    fn say(&mut self, seat: &mut Seat, to: ServerId, state: PeerState) {
        let mut members = seat.members.clone();
        if !seat.shared.reconfig_enabled {
            members.version = Zxid::ZERO;
        }
        let notification = Notification {
            state,
            vote: self.vote,
            round: self.round,
            config: members.to_string(),
            is_ringkeeper: true,
            member: Some(seat.member_state()),
        };
        self.mesh.send(seat, to, &Message::Notification(notification));
    }

    fn broadcast(&mut self, seat: &mut Seat) {
        seat.other_voters().into_iter().for_each(|to| self.tell(seat, to));
        self.resend_at = seat.now + self.resend_gap;
    }

    pub fn on_new_link(&mut self, seat: &mut Seat, to: ServerId) {
        // The dialler must speak: where SASL is optional, the other side waits to see whether it begins.
        if seat.id() > to || self.is_looking() && seat.is_voter(to) {
            self.tell(seat, to);
        }
    }

    /// Whether a voter has moved on from the election that we think we have won.
    pub fn is_contested_by(&self, seat: &Seat, from: ServerId, notification: &Notification) -> bool {
        // One that makes a quorum with us joins us when we answer it.
        let is_astray =
            notification.round > self.round && !seat.is_quorum(|id| id == from || id == seat.id());
        notification.state == PeerState::Looking
            && seat.is_voter(from)
            && (is_astray || notification.round >= self.round && notification.vote > self.vote)
            && notification.vote.leader != seat.id()
    }

    /// When we will lead, unless a better vote comes first.
    pub fn wins_at(&self, seat: &Seat) -> Option<Millis> {
        self.decide_at.filter(|_| self.is_looking() && self.vote.leader == seat.id())
    }

    /// Takes the notifications that are no votes. Returns whether this is one.
    pub fn screen(&mut self, seat: &mut Seat, from: ServerId, notification: &Notification) -> bool {
        let is_given_up = self.given_up.as_ref().is_some_and(|given_up| {
            (given_up.leader, PeerState::Leading) == (from, notification.state)
                && notification.vote.epoch <= given_up.epoch.0.into()
                && seat.now < given_up.until
        });
        if is_given_up {
            self.mesh.mark_dead(seat, from);
            return false;
        }
        self.mesh.heard_from(seat, from, notification);
        if self.eligibility.check_history(seat, from, notification) {
            // A ringkeeper learns from the answer why it is left out. ZooKeeper would try to join.
            if !self.is_looking() && notification.state == PeerState::Looking && notification.member.is_some()
            {
                self.tell(seat, from);
            }
            return false;
        }
        if notification.state == PeerState::Suspecting && seat.is_voter(from) {
            self.suspicions.insert(from, (notification.vote.leader, seat.now));
            if self.is_looking() {
                self.tell(seat, from);
            }
        }
        notification.state != PeerState::Suspecting
    }

    pub fn on_notification(&mut self, seat: &mut Seat, from: ServerId, notification: Notification) {
        let is_looking = notification.state == PeerState::Looking;
        if !self.is_looking() {
            self.early.remove(&from);
            if is_looking {
                self.tell(seat, from);
                if seat.is_voter(from) {
                    self.early.insert(from, (seat.now, notification));
                }
            }
            return;
        }
        self.compare_members(seat, from, &notification);
        if !seat.is_voter(from) {
            return;
        }
        if self.eligibility.on_voter(seat, from, &notification) {
            (self.vote, self.decide_at) = (Vote::NOBODY, None);
            self.broadcast(seat);
        }
        self.settled.remove(&from);
        self.offers.remove(&from);
        if notification.state == PeerState::Observing {
            return;
        }
        if !is_looking {
            if notification.round == self.round {
                self.tally.insert(from, notification.vote);
            }
            self.settled.insert(from, notification);
        } else if seat.may_vote() && notification.vote.zxid != Zxid::NONE {
            self.count_vote(seat, from, &notification);
        }
    }

    /// Whoever has the older membership learns the newer, even if that leaves it out.
    fn compare_members(&mut self, seat: &mut Seat, from: ServerId, notification: &Notification) {
        let theirs = seat.shared.reconfig_enabled.then(|| Membership::parse(&notification.config).ok());
        let Some(theirs) = theirs.flatten() else { return };
        let is_stray = notification.state == PeerState::Looking && !seat.is_voter(from);
        if is_stray && theirs.version < seat.members.version {
            self.tell(seat, from);
        } else if seat.activate_members(theirs) {
            self.start(seat);
        }
    }

    fn count_vote(
        &mut self,
        seat: &mut Seat,
        from: ServerId,
        &Notification { vote, round, .. }: &Notification,
    ) {
        self.offers.insert(from, (round, vote));
        if round < self.round {
            return if self.improve_vote(seat) { self.broadcast(seat) } else { self.tell(seat, from) };
        }
        let before = (self.round, self.vote);
        if round > self.round {
            self.begin_round(seat, round);
        }
        self.improve_vote(seat);
        self.tally.insert(from, vote);
        if (self.round, self.vote) != before {
            self.broadcast(seat);
        }
    }

    /// Takes the best vote that we may, which grows as we hear from more voters. Returns whether it is new.
    fn improve_vote(&mut self, seat: &Seat) -> bool {
        // Java does not learn the round from a vote for nobody.
        let counts = |round| round == self.round || self.vote == Vote::NOBODY;
        let offered =
            self.offers.values().filter(|&&(round, vote)| counts(round) && self.may_vote_for(seat, vote));
        let best = offered.map(|&(_, vote)| vote).fold(self.first_vote(seat), Vote::max);
        let is_better = best > self.vote;
        if is_better {
            (self.vote, self.decide_at) = (best, None);
        }
        is_better
    }

    /// The leader to follow, once there is one.
    pub fn poll(&mut self, seat: &mut Seat) -> Option<Choice> {
        if let Some((choice, notification)) = self.standing_leader(seat) {
            (self.round, self.vote) = (notification.round, notification.vote);
            return Some(choice);
        }
        if self.improve_vote(seat) {
            self.broadcast(seat);
        }
        let agrees = |id| id == seat.id() || self.tally.get(&id) == Some(&self.vote);
        if self.vote != Vote::NOBODY && seat.is_quorum(agrees) {
            // We have held back, but the favourite would have to give way to our history.
            let own = own_vote(seat);
            if self.may_vote_for(seat, own) && own > self.vote && own.zxid != self.vote.zxid {
                (self.vote, self.decide_at) = (own, None);
                self.broadcast(seat);
                return None;
            }
            let is_absent = |id| self.mesh.is_dead(id) || self.eligibility.foreign().contains_key(&id);
            let all_agree = seat.other_voters().into_iter().all(|id| agrees(id) || is_absent(id));
            if all_agree || seat.now >= *self.decide_at.get_or_insert(seat.now + FINAL_WAIT) {
                return Some(Choice { leader: self.vote.leader, is_refill: false });
            }
        } else {
            self.decide_at = None;
        }
        if seat.now >= self.resend_at {
            self.resend_gap = (self.resend_gap + self.resend_gap).min(LONGEST_RESEND);
            self.broadcast(seat);
        }
        None
    }

    /// A server that says it leads, and has a quorum, if need be with us.
    fn standing_leader(&self, seat: &Seat) -> Option<(Choice, Notification)> {
        self.settled.iter().find_map(|(&leader, claim)| {
            let follows = |other| {
                self.settled
                    .get(&other)
                    .is_some_and(|said| said.vote.leader == leader && said.vote.epoch == claim.vote.epoch)
            };
            if claim.state != PeerState::Leading || !follows(leader) || self.mesh.is_dead(leader) {
                return None;
            }
            let theirs = claim.member.unwrap_or(state_of_candidate(claim.vote));
            let (vouches, needs_us) = (self.eligibility.vouches_for(seat, theirs), !seat.is_quorum(follows));
            // A Java leader still counts the ACKs that we sent before our loss.
            let is_refill = seat.loss.is_some() && !needs_us && !(vouches && claim.member.is_some());
            let joins = if self.is_held_back(seat) && !is_refill {
                self.eligibility.vouches_while_held_back(seat, theirs)
            } else {
                vouches || is_refill
            };
            let has_quorum = seat.is_quorum(|other| other == seat.id() || follows(other));
            (joins && has_quorum).then(|| (Choice { leader, is_refill }, claim.clone()))
        })
    }

    pub fn deadline(&self, seat: &Seat) -> Millis {
        self.decide_at.unwrap_or(Millis::NEVER).min(self.resend_at).min(self.eligibility.deadline(seat))
    }
}
