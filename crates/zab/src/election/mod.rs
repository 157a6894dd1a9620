//! Fast leader election. It only picks a likely leader: safety rests on the epoch handshake.

pub mod contacts;
pub mod election_links;
pub mod eligibility;

use std::collections::BTreeMap;

use proto::election::{ElectionMessage, Notification, ServerState, Vote};
use proto::membership::Membership;
use proto::time::{Millis, Moment};
use proto::{Epoch, ServerId, Zxid};

use crate::election::contacts::Contacts;
use crate::election::election_links::ElectionLinks;
use crate::election::eligibility::{Eligibility, state_of_candidate};
use crate::links::LinkKind;
use crate::peer_state::PeerState;
use crate::peer_state::history::Rank;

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
    until: Moment,
}

/// A vote that came before we began to look.
struct EarlyVote {
    at: Moment,
    notification: Notification,
}

struct Offer {
    round: i64,
    vote: Vote,
}

/// A follower has said that its leader is silent.
struct Suspicion {
    leader: ServerId,
    at: Moment,
}

/// The outcome of an election.
#[derive(Clone, Copy)]
pub(crate) struct ElectionResult {
    pub leader: ServerId,
    /// We cannot vouch for it, and join only to copy its history.
    pub is_refill: bool,
}

pub(crate) struct Election {
    pub links: ElectionLinks,
    pub eligibility: Eligibility,
    pub contacts: Contacts,
    round: i64,
    vote: Vote,
    /// `None` between roles, while we wait for our disk and say nothing.
    state: Option<ServerState>,
    /// The votes of this round, without our own.
    tally: BTreeMap<ServerId, Vote>,
    /// Servers that say they have a leader.
    settled: BTreeMap<ServerId, Notification>,
    early: BTreeMap<ServerId, EarlyVote>,
    /// The latest vote of each server that is looking, in any round.
    offers: BTreeMap<ServerId, Offer>,
    suspicions: BTreeMap<ServerId, Suspicion>,
    given_up: Option<GivenUp>,
    decide_at: Option<Moment>,
    resend_at: Moment,
    resend_gap: Millis,
}

fn own_vote(peer: &PeerState) -> Vote {
    let Rank { epoch, last: zxid } = peer.history.rank();
    Vote { epoch: epoch.0.into(), zxid, leader: peer.id() }
}

impl Election {
    pub fn new() -> Self {
        Self {
            links: ElectionLinks::default(),
            eligibility: Eligibility::default(),
            contacts: Contacts::default(),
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
            resend_at: Moment::NEVER,
            resend_gap: FIRST_RESEND,
        }
    }

    pub fn is_looking(&self) -> bool {
        self.state == Some(ServerState::Looking)
    }

    pub fn stop_voting(&mut self) {
        self.state = None;
    }

    pub fn start(&mut self, peer: &mut PeerState) {
        self.state = Some(ServerState::Looking);
        self.settled.clear();
        self.offers.clear();
        self.eligibility.begin_election();
        self.resend_gap = FIRST_RESEND;
        self.begin_round(peer, self.round.saturating_add(1));
        self.broadcast(peer);
        for (from, EarlyVote { at, notification }) in std::mem::take(&mut self.early) {
            if peer.now < at + EARLY_VOTE_LIFE && !self.links.is_dead(from) {
                self.on_notification(peer, from, notification);
            }
        }
    }

    fn begin_round(&mut self, peer: &PeerState, round: i64) {
        self.vote = self.first_vote(peer);
        self.round = round;
        self.tally.clear();
        self.decide_at = None;
    }

    fn first_vote(&self, peer: &PeerState) -> Vote {
        // One that a reconfig has yet to take in holds back. A voter without that txn could not vote
        // for it, and may be needed for the quorum.
        if peer.members.current().weight(peer.id()) > 0 && self.may_stand(peer) {
            own_vote(peer)
        } else {
            Vote::NOBODY
        }
    }

    fn must_not_stand(&self, peer: &PeerState) -> bool {
        self.eligibility.is_sitting_out(peer, |id| self.links.is_dead(id))
            || self.eligibility.awaits_restored_quorum(peer)
            || self.eligibility.awaits_verdict(peer)
    }

    fn may_stand(&self, peer: &PeerState) -> bool {
        !self.must_not_stand(peer)
            && peer.history.loss().is_none_or(|loss| loss.may_lead)
            && self.eligibility.vouches_for(peer, peer.history.member_state())
    }

    fn may_vote_for(&self, peer: &PeerState, vote: Vote) -> bool {
        let candidate = state_of_candidate(vote);
        peer.members.may_lead(vote.leader)
            && match self.must_not_stand(peer) {
                _ if vote.leader == peer.id() => {
                    self.may_stand(peer) && (!peer.history.has_lost_data() || vote == own_vote(peer))
                }
                true => self.eligibility.vouches_without_standing(peer, candidate),
                false => self.eligibility.vouches_for(peer, candidate),
            }
    }

    pub fn on_link_closed(&mut self, peer: &PeerState, id: ServerId) {
        self.links.mark_dead(peer, id);
        self.contacts.set_closed(peer, id, true);
        self.eligibility.forget(id);
        self.offers.remove(&id);
    }

    /// For a while, we elect as if this leader of this epoch were dead.
    pub fn give_up(&mut self, leader: ServerId, epoch: Epoch, until: Moment) {
        self.given_up = Some(GivenUp { leader, epoch, until });
    }

    /// Tells the other followers that our leader is silent.
    pub fn announce_suspicion(&mut self, peer: &mut PeerState) {
        for to in peer.members.other_voters() {
            if to != self.vote.leader && self.links.is_ringkeeper(to) != Some(false) {
                self.send_state(peer, to, ServerState::Suspecting);
            }
        }
    }

    /// One follower's bad link is no reason to leave a leader, but a quorum's is.
    pub fn is_suspected_by_quorum(&self, peer: &PeerState) -> bool {
        let suspects = |id| {
            let said = self.suspicions.get(&id);
            said.is_some_and(|&Suspicion { leader, at }| {
                leader == self.vote.leader && peer.now < at + SUSPICION_LIFE
            })
        };
        let looks = |id| self.early.get(&id).is_some_and(|early| peer.now < early.at + SUSPICION_LIFE);
        peer.members.is_quorum(|id| id == peer.id() || suspects(id) || looks(id))
    }

    /// Whether the leader that we are dialling has begun another election.
    pub fn is_abandoned_by(&self, from: ServerId, notification: &Notification) -> bool {
        from == self.vote.leader
            && notification.state == ServerState::Looking
            && notification.round > self.round
    }

    /// Records the outcome, which is what we answer from now on.
    pub fn record_result(&mut self, peer: &PeerState, ElectionResult { leader, is_refill }: ElectionResult) {
        self.vote.leader = leader;
        self.state = Some(match leader == peer.id() {
            true => ServerState::Leading,
            false if peer.members.is_observer() || is_refill => ServerState::Observing,
            false => ServerState::Following,
        });
    }

    /// A leader and its followers must report the same epoch, or nobody can join them. Telling
    /// every linked server spares those still looking their next resend.
    pub fn announce_epoch(&mut self, peer: &mut PeerState, epoch: Epoch) {
        self.vote.epoch = epoch.0.into();
        if peer.members.is_voter(peer.id()) {
            for (_, kind) in peer.links.kinds().collect::<Vec<_>>() {
                if let LinkKind::Election(to) = kind {
                    self.send_vote(peer, to);
                }
            }
        }
    }

    pub fn send_vote(&mut self, peer: &mut PeerState, to: ServerId) {
        self.state.into_iter().for_each(|state| self.send_state(peer, to, state));
    }

    fn send_state(&mut self, peer: &mut PeerState, to: ServerId, state: ServerState) {
        let mut members = peer.members.current().clone();
        if !peer.server.reconfig_enabled {
            members.version = Zxid::ZERO;
        }
        let notification = Notification {
            state,
            vote: self.vote,
            round: self.round,
            config: members.to_string(),
            is_ringkeeper: true,
            member: Some(peer.history.member_state()),
        };
        self.links.send(peer, to, &ElectionMessage::Notification(notification));
    }

    fn broadcast(&mut self, peer: &mut PeerState) {
        peer.members.other_voters().into_iter().for_each(|to| self.send_vote(peer, to));
        self.resend_at = peer.now + self.resend_gap;
    }

    /// For a link that the other server has made, and for one of ours once it is up.
    pub fn on_new_link(&mut self, peer: &mut PeerState, to: ServerId) {
        // The dialler must speak: where SASL is optional, the other side waits to see whether it begins.
        if peer.id() > to || self.is_looking() && peer.members.is_voter(to) {
            self.send_vote(peer, to);
        }
    }

    /// Whether a voter has moved on from the election that we think we have won.
    pub fn is_contested_by(&self, peer: &PeerState, from: ServerId, notification: &Notification) -> bool {
        // One that makes a quorum with us joins us when we answer it.
        let is_in_later_round =
            notification.round > self.round && !peer.members.is_quorum(|id| id == from || id == peer.id());
        notification.state == ServerState::Looking
            && peer.members.is_voter(from)
            && (is_in_later_round || notification.round >= self.round && notification.vote > self.vote)
            && notification.vote.leader != peer.id()
    }

    /// When we will lead, unless a better vote comes first.
    pub fn wins_at(&self, peer: &PeerState) -> Option<Moment> {
        self.decide_at.filter(|_| self.is_looking() && self.vote.leader == peer.id())
    }

    /// Takes the notifications that are no votes. Returns whether this is one.
    pub fn filter_non_votes(
        &mut self,
        peer: &mut PeerState,
        from: ServerId,
        notification: &Notification,
    ) -> bool {
        let is_given_up = self.given_up.as_ref().is_some_and(|given_up| {
            (given_up.leader, ServerState::Leading) == (from, notification.state)
                && notification.vote.epoch <= given_up.epoch.0.into()
                && peer.now < given_up.until
        });
        if is_given_up {
            self.links.mark_dead(peer, from);
            return false;
        }
        self.links.heard_from(peer, from, notification);
        if self.eligibility.check_history(peer, from, notification) {
            // A ringkeeper learns from the answer why it is left out. ZooKeeper would try to join.
            if !self.is_looking()
                && notification.state == ServerState::Looking
                && notification.member.is_some()
            {
                self.send_vote(peer, from);
            }
            return false;
        }
        if notification.state == ServerState::Suspecting && peer.members.is_voter(from) {
            self.suspicions.insert(from, Suspicion { leader: notification.vote.leader, at: peer.now });
            if self.is_looking() {
                self.send_vote(peer, from);
            }
        }
        notification.state != ServerState::Suspecting
    }

    pub fn on_notification(&mut self, peer: &mut PeerState, from: ServerId, notification: Notification) {
        let is_looking = notification.state == ServerState::Looking;
        if !self.is_looking() {
            self.early.remove(&from);
            if is_looking {
                // ZooKeeper counts no observer's notification, and answers each, so that would never end.
                if notification.is_ringkeeper || !peer.members.is_observer() {
                    self.send_vote(peer, from);
                }
                if peer.members.is_voter(from) {
                    self.early.insert(from, EarlyVote { at: peer.now, notification });
                }
            }
            return;
        }
        self.compare_members(peer, from, &notification);
        if !peer.members.is_voter(from) {
            return;
        }
        if self.eligibility.on_voter(peer, from, &notification) {
            self.vote = Vote::NOBODY;
            self.decide_at = None;
            self.broadcast(peer);
        }
        self.settled.remove(&from);
        self.offers.remove(&from);
        if notification.state == ServerState::Observing {
            return;
        }
        if !is_looking {
            if notification.round == self.round {
                self.tally.insert(from, notification.vote);
            }
            self.settled.insert(from, notification);
        } else if !peer.members.is_observer() && notification.vote.zxid != Zxid::NONE {
            self.count_vote(peer, from, &notification);
        }
    }

    /// Whoever has the older membership learns the newer, even if that leaves it out.
    fn compare_members(&mut self, peer: &mut PeerState, from: ServerId, notification: &Notification) {
        let theirs = peer.server.reconfig_enabled.then(|| Membership::parse(&notification.config).ok());
        let Some(theirs) = theirs.flatten() else { return };
        let is_outsider = notification.state == ServerState::Looking && !peer.members.is_voter(from);
        if is_outsider && theirs.version < peer.members.current().version {
            self.send_vote(peer, from);
        } else if peer.activate_members(theirs) {
            self.start(peer);
        }
    }

    fn count_vote(
        &mut self,
        peer: &mut PeerState,
        from: ServerId,
        &Notification { vote, round, .. }: &Notification,
    ) {
        self.offers.insert(from, Offer { round, vote });
        if round < self.round {
            return if self.improve_vote(peer) { self.broadcast(peer) } else { self.send_vote(peer, from) };
        }
        let before = (self.round, self.vote);
        if round > self.round {
            self.begin_round(peer, round);
        }
        self.improve_vote(peer);
        self.tally.insert(from, vote);
        if (self.round, self.vote) != before {
            self.broadcast(peer);
        }
    }

    /// Takes the best vote that we may, which grows as we hear from more voters. Returns whether it is new.
    fn improve_vote(&mut self, peer: &PeerState) -> bool {
        // Java does not learn the round from a vote for nobody.
        let counts = |round| round == self.round || self.vote == Vote::NOBODY;
        let offered =
            self.offers.values().filter(|offer| counts(offer.round) && self.may_vote_for(peer, offer.vote));
        let best = offered.map(|offer| offer.vote).fold(self.first_vote(peer), Vote::max);
        let is_better = best > self.vote;
        if is_better {
            self.vote = best;
            self.decide_at = None;
        }
        is_better
    }

    /// The leader to follow, once there is one.
    pub fn poll(&mut self, peer: &mut PeerState) -> Option<ElectionResult> {
        if let Some((choice, notification)) = self.standing_leader(peer) {
            self.round = notification.round;
            self.vote = notification.vote;
            return Some(choice);
        }
        if self.improve_vote(peer) {
            self.broadcast(peer);
        }
        let agrees = |id| id == peer.id() || self.tally.get(&id) == Some(&self.vote);
        if self.vote != Vote::NOBODY && peer.members.is_quorum(agrees) {
            // We have not stood, but the leading candidate would have to give way to our history.
            let own = own_vote(peer);
            if self.may_vote_for(peer, own) && own > self.vote && own.zxid != self.vote.zxid {
                self.vote = own;
                self.decide_at = None;
                self.broadcast(peer);
                return None;
            }
            let is_absent = |id| self.links.is_dead(id) || self.eligibility.foreign().contains_key(&id);
            let all_agree = peer.members.other_voters().into_iter().all(|id| agrees(id) || is_absent(id));
            if all_agree || peer.now >= *self.decide_at.get_or_insert(peer.now + FINAL_WAIT) {
                return Some(ElectionResult { leader: self.vote.leader, is_refill: false });
            }
        } else {
            self.decide_at = None;
        }
        if peer.now >= self.resend_at {
            self.resend_gap = (self.resend_gap + self.resend_gap).min(LONGEST_RESEND);
            self.broadcast(peer);
        }
        None
    }

    /// A server that says it leads, and has a quorum, if need be with us.
    fn standing_leader(&self, peer: &PeerState) -> Option<(ElectionResult, Notification)> {
        self.settled.iter().find_map(|(&leader, claim)| {
            let follows = |other| {
                self.settled
                    .get(&other)
                    .is_some_and(|said| said.vote.leader == leader && said.vote.epoch == claim.vote.epoch)
            };
            if claim.state != ServerState::Leading || !follows(leader) || self.links.is_dead(leader) {
                return None;
            }
            let theirs = claim.member.unwrap_or(state_of_candidate(claim.vote));
            let vouches = self.eligibility.vouches_for(peer, theirs);
            let needs_us = !peer.members.is_quorum(follows);
            // A Java leader still counts the ACKs that we sent before our loss.
            let is_refill = peer.history.has_lost_data() && !needs_us && !(vouches && claim.member.is_some());
            let joins = if self.must_not_stand(peer) && !is_refill {
                self.eligibility.vouches_without_standing(peer, theirs)
            } else {
                vouches || is_refill
            };
            let has_quorum = peer.members.is_quorum(|other| other == peer.id() || follows(other));
            (joins && has_quorum).then(|| (ElectionResult { leader, is_refill }, claim.clone()))
        })
    }

    pub fn deadline(&self, peer: &PeerState) -> Moment {
        self.decide_at.unwrap_or(Moment::NEVER).min(self.resend_at).min(self.eligibility.deadline(peer))
    }
}
