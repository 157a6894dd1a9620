//! What arrives on a member's links, and which role it goes to.

use std::{iter, mem};

use proto::election::{ElectionMessage, InitialMessage, Notification, ServerState};
use proto::quorum::Packet;
use proto::time::Millis;
use proto::{DecodeError, Reader, ServerId};

use crate::Application;
use crate::leader::handshake::HandshakePhase;
use crate::learner::LearnerStage;
use crate::links::{LinkId, LinkKind, Port};
use crate::quorum_peer::{ActiveRole, QuorumPeer, WAITING_MAX};
use crate::role::RoleExit;

const GREETING_MAX: Millis = Millis(5000);
/// For all peer ports together.
const LINKS_MAX: usize = 4096;
/// What may be buffered of a link that has not said who it is.
const INTRODUCTION_BYTES_MAX: usize = 4096;
/// Room for a packet's identities, or for a snapshot node's path, beside its largest field.
const PACKET_OVERHEAD_MAX: usize = 4 << 20;

impl QuorumPeer {
    /// `None` refuses the connection.
    pub fn on_accepted(&mut self, port: Port) -> Option<LinkId> {
        let peer = &mut self.state;
        let kind = match (port, &self.role) {
            _ if peer.links.count() >= LINKS_MAX => return None,
            (_, ActiveRole::Stopped) => return None,
            (Port::Election, _) => LinkKind::Unidentified { until: peer.now + GREETING_MAX },
            (Port::Quorum, ActiveRole::Leading(_)) => LinkKind::Learner,
            (Port::Quorum, _) => LinkKind::Waiting { until: peer.now + WAITING_MAX },
            (Port::ObserverMaster, ActiveRole::Learning(role))
                if role.stage == LearnerStage::Serving && !role.is_observer =>
            {
                LinkKind::Learner
            }
            (Port::ObserverMaster, _) => return None,
        };
        let link = peer.links.add(kind);
        if let Some(learners) = self.role.learners().filter(|_| kind == LinkKind::Learner) {
            learners.admit(peer, link);
        }
        Some(link)
    }

    pub fn on_connected(&mut self, link: LinkId) {
        self.state.links.get_mut(link).into_iter().for_each(|open| open.is_dialling = false);
        match (self.state.links.get(link).map(|open| open.kind), &mut self.role) {
            (Some(LinkKind::CallBack(id)), _) => {
                self.election.contacts.set_closed(&self.state, id, false);
                self.state.links.close(link);
            }
            (Some(LinkKind::Election(id)), _) => {
                self.election.contacts.set_closed(&self.state, id, false);
                self.election.on_new_link(&mut self.state, id);
            }
            (Some(LinkKind::Upstream), ActiveRole::Learning(learner)) => learner.on_connected(),
            _ => {}
        }
    }

    pub fn on_sent(&mut self, link: LinkId, bytes: usize) {
        if let Some(open) = self.state.links.get_mut(link) {
            open.sending -= bytes;
            open.sent += bytes as u64;
        }
    }

    pub fn on_closed(&mut self, link: LinkId, app: &mut dyn Application) {
        self.drop_link(link, &"it closed", app);
    }

    fn drop_link(&mut self, link: LinkId, reason: &dyn std::fmt::Display, app: &mut dyn Application) {
        match (self.state.links.close(link), &mut self.role) {
            (Some(LinkKind::Election(id) | LinkKind::CallBack(id)), _) => {
                self.election.on_link_closed(&self.state, id)
            }
            (Some(LinkKind::Upstream), ActiveRole::Learning(learner)) => {
                let is_java = self.election.links.is_ringkeeper(learner.leader) != Some(true);
                let result = learner.on_closed(&self.state, is_java);
                self.end_role_on_exit(result, app);
            }
            (Some(LinkKind::Learner), role) => role
                .learners()
                .into_iter()
                .for_each(|learners| learners.remove(&mut self.state, link, reason)),
            _ => {}
        }
    }

    pub fn on_received(&mut self, link: LinkId, bytes: &[u8], app: &mut dyn Application) {
        let Some(open) = self.state.links.get_mut(link) else { return };
        let brings_requests = open.kind == LinkKind::Learner && matches!(self.role, ActiveRole::Leading(_));
        let mut kept = mem::take(&mut open.input);
        if !kept.is_empty() {
            kept.extend_from_slice(bytes);
        }
        let mut input = Reader::with_field_limit(
            if kept.is_empty() { bytes } else { &kept },
            self.state.server.field_limit,
        );
        let mut prefetched = 0;
        loop {
            if brings_requests && prefetched == 0 {
                let mut ahead = input.clone();
                let packets = iter::from_fn(|| Packet::decode(&mut ahead).ok());
                prefetched = app.prefetch(&mut packets.map(|packet| packet.peek_path().unwrap_or_default()));
            }
            prefetched = prefetched.saturating_sub(1);
            match self.consume(link, &mut input, app) {
                Ok(true) => {}
                Ok(false) | Err(DecodeError::Truncated) => break,
                Err(error) => {
                    tracing::debug!("bad bytes on a peer port: {error}");
                    return self.drop_link(link, &error, app);
                }
            }
        }
        let unused = input.rest().len();
        if unused > self.input_limit(link) {
            return self.drop_link(link, &"its message is too long", app);
        }
        if let Some(open) = self.state.links.get_mut(link).filter(|_| unused > 0) {
            if kept.is_empty() {
                kept.extend_from_slice(&bytes[bytes.len() - unused..]);
            }
            kept.drain(..kept.len() - unused);
            open.input = kept;
        }
    }

    fn input_limit(&mut self, link: LinkId) -> usize {
        let is_introduced = match self.state.links.get(link).map(|open| open.kind) {
            Some(LinkKind::Unidentified { .. } | LinkKind::Waiting { .. } | LinkKind::CallBack(_)) => false,
            Some(LinkKind::Learner) => {
                self.role.learners().is_some_and(|learners| learners.handler(link).is_some())
            }
            Some(LinkKind::Election(_) | LinkKind::Upstream) | None => true,
        };
        if is_introduced {
            self.state.server.field_limit + PACKET_OVERHEAD_MAX
        } else {
            INTRODUCTION_BYTES_MAX
        }
    }

    /// Takes one message off `input`, if all of it is there. Returns whether to go on.
    fn consume(
        &mut self,
        link: LinkId,
        input: &mut Reader<'_>,
        app: &mut dyn Application,
    ) -> Result<bool, DecodeError> {
        let peer = &mut self.state;
        let mut rest = input.clone();
        match (peer.links.get(link).map(|open| open.kind), &mut self.role) {
            (Some(LinkKind::Upstream), ActiveRole::Learning(learner)) => {
                let consumed = learner.consume(peer, input, app);
                let goes_on = matches!(consumed, Ok(true));
                self.end_role_on_exit(consumed.map(drop), app);
                return Ok(goes_on);
            }
            (Some(LinkKind::Learner), ActiveRole::Leading(leader)) => {
                if let Err(error) = leader.on_packet(peer, link, Packet::decode(&mut rest)?, app) {
                    leader.learners.remove(peer, link, &error);
                }
            }
            (Some(LinkKind::Learner), ActiveRole::Learning(learner)) => {
                learner.on_observer_packet(peer, link, Packet::decode(&mut rest)?, app)
            }
            (Some(LinkKind::Unidentified { .. }), _) => {
                let greeting = InitialMessage::decode(&mut rest)?;
                if self.election.links.on_greeting(peer, link, &greeting) {
                    self.election.on_new_link(peer, greeting.id);
                }
            }
            (Some(LinkKind::Election(from)), _) => match ElectionMessage::decode(&mut rest)? {
                Some(ElectionMessage::Notification(notification)) => {
                    let takes_reports = notification.member.is_some();
                    self.on_notification(from, notification, app);
                    self.election.contacts.on_notification(&mut self.state, link, from, takes_reports);
                }
                _ if peer.members.member(from).is_none()
                    || self.election.eligibility.foreign().contains_key(&from) => {}
                Some(ElectionMessage::Report(message)) => {
                    self.election.contacts.on_message(peer, link, from, message)
                }
                Some(ElectionMessage::Fetch { after, through }) => {
                    self.patch_source.on_fetch(peer, link, after, through)
                }
                Some(ElectionMessage::Txns { after, txns }) => {
                    self.patch.on_txns(peer, after, &txns);
                    if matches!(self.role, ActiveRole::Looking) {
                        self.log_copy.on_txns(peer, from, after, &txns);
                    }
                }
                None => {}
            },
            _ => return Ok(false),
        }
        *input = rest;
        Ok(true)
    }

    fn on_notification(&mut self, from: ServerId, notification: Notification, app: &mut dyn Application) {
        if !self.election.filter_non_votes(&mut self.state, from, &notification) {
            return;
        }
        let peer = &self.state;
        let election = &self.election;
        let has_later_epoch = matches!(notification.state, ServerState::Leading | ServerState::Following)
            && notification.vote.epoch > peer.history.accepted_epoch().0.into()
            && notification.member.is_some()
            && peer.members.is_voter(from);
        let result = match &self.role {
            ActiveRole::Leading(leader)
                if leader.handshake.phase == HandshakePhase::Gathering
                    && election.is_contested_by(peer, from, &notification) =>
            {
                Err(RoleExit::election(format_args!("server {from} has a better candidate")))
            }
            ActiveRole::Learning(learner)
                if learner.stage == LearnerStage::Introduced
                    && election.is_abandoned_by(from, &notification) =>
            {
                Err(RoleExit::election(format_args!("server {from} does not lead after all")))
            }
            role if role.is_serving() && has_later_epoch => {
                Err(RoleExit::election(format_args!("server {from} is in a later epoch")))
            }
            _ => Ok(()),
        };
        self.end_role_on_exit(result, app);
        self.election.on_notification(&mut self.state, from, notification);
    }
}
