//! What the election links show of each other member, and the members' reports that they carry for operators.
//!
//! These links are idle while there is a leader, and outlast one, so a report delays no txn and needs no quorum.

use std::collections::BTreeMap;

use proto::ServerId;
use proto::election::{ElectionMessage, REPORT_BYTES_MAX, ReportDetail, ReportMessage};
use proto::time::{Millis, Moment};

use crate::links::{LinkId, LinkKind, ReportEvent};
use crate::peer_state::PeerState;
use crate::status::ContactStatus;

/// Between two dials of a member that is asked for its report.
const DIAL_GAP: Millis = Millis(1000);

#[derive(Clone, Copy)]
struct Heard {
    link: LinkId,
    at: Moment,
    /// It holds for that link alone: the next may lead to another program.
    takes_reports: bool,
}

#[derive(Default)]
struct Contact {
    heard: Option<Heard>,
    is_closed: bool,
    greeted_on: Option<LinkId>,
    dial_at: Moment,
    /// Until the link is known to take it.
    unsent_ask: Option<ReportDetail>,
    is_awaited: bool,
}

#[derive(Default)]
pub(crate) struct Contacts(BTreeMap<ServerId, Contact>);

impl Contacts {
    fn of_member(&mut self, peer: &PeerState, id: ServerId) -> Option<&mut Contact> {
        peer.members.member(id).map(|_| self.0.entry(id).or_default())
    }

    pub fn set_closed(&mut self, peer: &PeerState, id: ServerId, is_closed: bool) {
        if let Some(contact) = self.of_member(peer, id) {
            contact.is_closed = is_closed;
        }
    }

    /// Call it once the notification has had its answer, if it gets one.
    pub fn on_notification(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        from: ServerId,
        takes_reports: bool,
    ) {
        let Some(contact) = self.of_member(peer, from) else { return };
        contact.on_heard(peer, link, takes_reports);
        if takes_reports && peer.links.get(link).is_some_and(|open| open.sent == 0 && open.unsent() == 0) {
            send(peer, link, ReportMessage::Offer);
        }
    }

    pub fn on_message(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        from: ServerId,
        message: ReportMessage<'_>,
    ) {
        let Some(contact) = self.of_member(peer, from) else { return };
        match message {
            ReportMessage::Ask(detail) => peer.links.pass_on(ReportEvent::Asked { link, detail }),
            ReportMessage::Answer(report) if contact.is_awaited => {
                contact.is_awaited = false;
                peer.links.pass_on(ReportEvent::Answered { from, report: report.into() });
            }
            ReportMessage::Answer(_) | ReportMessage::Offer => {}
        }
        contact.on_heard(peer, link, true);
    }

    /// Returns whether the member must first be sent our vote, which makes a link, and which any program can read.
    pub fn ask(&mut self, peer: &mut PeerState, id: ServerId, detail: ReportDetail) -> bool {
        let contact = self.0.entry(id).or_default();
        contact.unsent_ask = Some(detail);
        match (peer.links.find(LinkKind::Election(id)), contact.heard) {
            (Some(link), Some(heard)) if heard.link == link => {
                contact.send_ask(peer, heard);
                false
            }
            (Some(link), _) => contact.greeted_on.replace(link) != Some(link),
            (None, _) if peer.now < contact.dial_at => false,
            (None, _) => {
                contact.dial_at = peer.now + DIAL_GAP;
                true
            }
        }
    }

    /// Of all the other members.
    pub fn status(&self, peer: &PeerState) -> Vec<ContactStatus> {
        let status = |id| {
            let contact = self.0.get(&id);
            let heard = contact.and_then(|contact| contact.heard);
            ContactStatus {
                id,
                is_voter: peer.members.current().is_voter(id),
                is_closed: contact.is_some_and(|contact| contact.is_closed),
                takes_reports: heard.map(|heard| heard.takes_reports),
                silent_for: heard.map(|heard| peer.now - heard.at),
            }
        };
        peer.members.others().map(status).collect()
    }
}

impl Contact {
    fn on_heard(&mut self, peer: &mut PeerState, link: LinkId, takes_reports: bool) {
        let heard = *self.heard.insert(Heard { link, at: peer.now, takes_reports });
        self.is_closed = false;
        self.send_ask(peer, heard);
    }

    fn send_ask(&mut self, peer: &mut PeerState, heard: Heard) {
        if let Some(detail) = self.unsent_ask.take().filter(|_| heard.takes_reports) {
            self.is_awaited = true;
            send(peer, heard.link, ReportMessage::Ask(detail));
        }
    }
}

/// The message is dropped if the link has gone or is backed up, so that no vote waits long behind reports.
pub(crate) fn send(peer: &mut PeerState, link: LinkId, message: ReportMessage<'_>) {
    if let Some(open) = peer.links.get_mut(link).filter(|open| open.unsent() < REPORT_BYTES_MAX / 4) {
        ElectionMessage::Report(message).encode(&mut open.output);
    }
}
