//! What arrives on a member's links, and which role it goes to.

use std::mem;

use proto::election::{Greeting, Message, Notification, PeerState};
use proto::quorum::Packet;
use proto::time::Millis;
use proto::{DecodeError, Reader, ServerId};

use crate::Ledger;
use crate::leader::handshake::Phase;
use crate::learner::link::Stage;
use crate::links::{LinkId, Port, Purpose};
use crate::peer_state::peer::elect;
use crate::quorum_peer::roles::{Peer, Role, WAITING_MAX};

const GREETING_MAX: Millis = Millis(5000);
/// For all peer ports together.
const LINKS_MAX: usize = 4096;
/// What may be buffered of a link that has not said who it is.
const INTRODUCTION_BYTES_MAX: usize = 4096;
/// Room for a packet's identities, or for a snapshot node's path, beside its largest field.
const PACKET_OVERHEAD_MAX: usize = 4 << 20;

impl Peer {
    /// `None` refuses the connection.
    pub fn on_accepted(&mut self, port: Port) -> Option<LinkId> {
        let seat = &mut self.seat;
        let purpose = match (port, &self.role) {
            _ if seat.links.count() >= LINKS_MAX => return None,
            (_, Role::Stopped) => return None,
            (Port::Election, _) => Purpose::Stranger { until: seat.now + GREETING_MAX },
            (Port::Quorum, Role::Leading(_)) => Purpose::Learner,
            (Port::Quorum, _) => Purpose::Waiting { until: seat.now + WAITING_MAX },
            (Port::ObserverMaster, Role::Learning(role))
                if role.stage == Stage::Serving && !role.is_observer =>
            {
                Purpose::Learner
            }
            (Port::ObserverMaster, _) => return None,
        };
        let link = seat.links.add(purpose);
        if let Some(learners) = self.role.learners().filter(|_| purpose == Purpose::Learner) {
            learners.admit(seat, link);
        }
        Some(link)
    }

    pub fn on_connected(&mut self, link: LinkId) {
        match (self.seat.links.get(link).map(|open| open.purpose), &mut self.role) {
            (Some(Purpose::CallBack(_)), _) => drop(self.seat.links.close(link)),
            (Some(Purpose::Upstream), Role::Learning(learner)) => learner.on_connected(),
            _ => {}
        }
    }

    pub fn on_sent(&mut self, link: LinkId, bytes: usize) {
        if let Some(open) = self.seat.links.get_mut(link) {
            open.sending -= bytes;
            open.sent += bytes as u64;
        }
    }

    pub fn on_closed(&mut self, link: LinkId, ledger: &mut dyn Ledger) {
        self.drop_link(link, &"it closed", ledger);
    }

    fn drop_link(&mut self, link: LinkId, reason: &dyn std::fmt::Display, ledger: &mut dyn Ledger) {
        match (self.seat.links.close(link), &mut self.role) {
            (Some(Purpose::Election(id) | Purpose::CallBack(id)), _) => {
                self.election.on_link_closed(&self.seat, id)
            }
            (Some(Purpose::Upstream), Role::Learning(learner)) => {
                let is_java = self.election.mesh.is_ringkeeper(learner.leader) != Some(true);
                let step = learner.on_closed(&self.seat, is_java);
                self.carry_on(step, ledger);
            }
            (Some(Purpose::Learner), role) => {
                role.learners().into_iter().for_each(|learners| learners.remove(&mut self.seat, link, reason))
            }
            _ => {}
        }
    }

    pub fn on_received(&mut self, link: LinkId, bytes: &[u8], ledger: &mut dyn Ledger) {
        let Some(open) = self.seat.links.get_mut(link) else { return };
        let mut kept = mem::take(&mut open.input);
        if !kept.is_empty() {
            kept.extend_from_slice(bytes);
        }
        let mut input = Reader::with_field_limit(
            if kept.is_empty() { bytes } else { &kept },
            self.seat.shared.field_limit,
        );
        loop {
            match self.consume(link, &mut input, ledger) {
                Ok(true) => {}
                Ok(false) | Err(DecodeError::Truncated) => break,
                Err(error) => {
                    tracing::debug!("bad bytes on a peer port: {error}");
                    return self.drop_link(link, &error, ledger);
                }
            }
        }
        let unused = input.rest().len();
        if unused > self.input_limit(link) {
            return self.drop_link(link, &"its message is too long", ledger);
        }
        if let Some(open) = self.seat.links.get_mut(link).filter(|_| unused > 0) {
            if kept.is_empty() {
                kept.extend_from_slice(&bytes[bytes.len() - unused..]);
            }
            kept.drain(..kept.len() - unused);
            open.input = kept;
        }
    }

    fn input_limit(&mut self, link: LinkId) -> usize {
        let is_introduced = match self.seat.links.get(link).map(|open| open.purpose) {
            Some(Purpose::Stranger { .. } | Purpose::Waiting { .. } | Purpose::CallBack(_)) => false,
            Some(Purpose::Learner) => {
                self.role.learners().is_some_and(|learners| learners.feed(link).is_some())
            }
            Some(Purpose::Election(_) | Purpose::Upstream) | None => true,
        };
        if is_introduced {
            self.seat.shared.field_limit + PACKET_OVERHEAD_MAX
        } else {
            INTRODUCTION_BYTES_MAX
        }
    }

    /// Takes one message off `input`, if all of it is there. Returns whether to go on.
    fn consume(
        &mut self,
        link: LinkId,
        input: &mut Reader<'_>,
        ledger: &mut dyn Ledger,
    ) -> Result<bool, DecodeError> {
        let seat = &mut self.seat;
        let mut rest = input.clone();
        match (seat.links.get(link).map(|open| open.purpose), &mut self.role) {
            (Some(Purpose::Upstream), Role::Learning(learner)) => {
                let consumed = learner.consume(seat, input, ledger);
                let goes_on = matches!(consumed, Ok(true));
                self.carry_on(consumed.map(drop), ledger);
                return Ok(goes_on);
            }
            (Some(Purpose::Learner), Role::Leading(leader)) => {
                if let Err(fault) = leader.on_packet(seat, link, Packet::decode(&mut rest)?, ledger) {
                    leader.learners.remove(seat, link, &fault);
                }
            }
            (Some(Purpose::Learner), Role::Learning(learner)) => {
                learner.on_observer_packet(seat, link, Packet::decode(&mut rest)?, ledger)
            }
            (Some(Purpose::Stranger { .. }), _) => {
                let greeting = Greeting::decode(&mut rest)?;
                if self.election.mesh.on_greeting(seat, link, &greeting) {
                    self.election.on_new_link(seat, greeting.id);
                }
            }
            (Some(Purpose::Election(from)), _) => match Message::decode(&mut rest)? {
                Some(Message::Notification(notification)) => self.on_notification(from, notification, ledger),
                _ if seat.member(from).is_none()
                    || self.election.eligibility.foreign().contains_key(&from) => {}
                Some(Message::Fetch { after, through }) => {
                    self.patch_source.on_fetch(seat, link, after, through)
                }
                Some(Message::Txns { after, txns }) => {
                    self.patch.on_txns(seat, after, &txns);
                    if matches!(self.role, Role::Looking) {
                        self.log_copy.on_txns(seat, from, after, &txns);
                    }
                }
                None => {}
            },
            _ => return Ok(false),
        }
        *input = rest;
        Ok(true)
    }

    fn on_notification(&mut self, from: ServerId, notification: Notification, ledger: &mut dyn Ledger) {
        if !self.election.screen(&mut self.seat, from, &notification) {
            return;
        }
        let (seat, election) = (&self.seat, &self.election);
        let has_later_epoch = matches!(notification.state, PeerState::Leading | PeerState::Following)
            && notification.vote.epoch > seat.accepted_epoch.0.into()
            && notification.member.is_some()
            && seat.is_voter(from);
        let step = match &self.role {
            Role::Leading(leader)
                if leader.candidate.phase == Phase::Gathering
                    && election.is_contested_by(seat, from, &notification) =>
            {
                elect(format_args!("server {from} has a better candidate"))
            }
            Role::Learning(learner)
                if learner.stage == Stage::Introduced && election.is_abandoned_by(from, &notification) =>
            {
                elect(format_args!("server {from} does not lead after all"))
            }
            role if role.is_serving() && has_later_epoch => {
                elect(format_args!("server {from} is in a later epoch"))
            }
            _ => Ok(()),
        };
        self.carry_on(step, ledger);
        self.election.on_notification(&mut self.seat, from, notification);
    }
}
