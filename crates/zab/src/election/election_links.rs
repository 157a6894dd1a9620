//! The election links: one to each other server, dialled by the higher id, and kept open.

use std::collections::{BTreeMap, BTreeSet};

use proto::ServerId;
use proto::election::{ElectionMessage, InitialMessage, Notification};
use proto::membership::{Address, Member};
use proto::time::{Millis, Moment};

use crate::links::{LinkId, LinkKind};
use crate::peer_state::PeerState;

/// Two servers that start together each dial. A request to be called that crosses our call is stale.
const CROSSING: Millis = Millis(100);
/// A peer that leaves this many bytes unread, besides one txn, is not listening.
const UNSENT_MAX: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct ElectionLinks {
    /// Servers whose link closed, or that refused one, or that we have given up as leader.
    dead: BTreeSet<ServerId>,
    is_ringkeeper: BTreeMap<ServerId, bool>,
    /// The ringkeepers that take more than notifications.
    extended: BTreeSet<ServerId>,
    dialled_at: BTreeMap<ServerId, Moment>,
}

fn election_addresses(member: &Member) -> impl Iterator<Item = &Address> {
    member.addresses.iter().map(|addresses| &addresses.election)
}

impl ElectionLinks {
    pub fn is_dead(&self, id: ServerId) -> bool {
        self.dead.contains(&id)
    }

    pub fn mark_dead(&mut self, peer: &PeerState, id: ServerId) {
        if peer.members.is_voter(id) {
            self.dead.insert(id);
        }
    }

    /// `None` if it has not been heard from.
    pub fn is_ringkeeper(&self, id: ServerId) -> Option<bool> {
        self.is_ringkeeper.get(&id).copied()
    }

    pub fn extended(&self) -> impl Iterator<Item = ServerId> {
        self.extended.iter().copied()
    }

    pub fn heard_from(&mut self, peer: &PeerState, id: ServerId, notification: &Notification) {
        self.dead.remove(&id);
        self.extended.remove(&id);
        if peer.members.is_voter(id) {
            self.is_ringkeeper.insert(id, notification.is_ringkeeper);
        }
        self.extended.extend(notification.member.and(peer.members.member(id)).map(|_| id));
    }

    /// Without a link, dials. A higher id then calls back, and is told when it does.
    pub fn send(&mut self, peer: &mut PeerState, to: ServerId, message: &ElectionMessage<'_>) {
        let Some(link) = peer.links.find(LinkKind::Election(to)).or_else(|| self.dial(peer, to, Vec::new()))
        else {
            return;
        };
        let open = peer.links.open_mut(link);
        // A slow dial may reach a process that has since lost data, and would take our old state for all that
        // we hold. So the state is told once the link is up.
        if open.is_dialling && matches!(message, ElectionMessage::Notification(_)) {
            return;
        }
        if open.unsent() < UNSENT_MAX + peer.server.field_limit {
            message.encode(&mut open.output);
        } else {
            peer.links.close(link);
        }
    }

    /// Returns the link if it is one that stays. `announced` serves for a server we do not know.
    fn dial(&mut self, peer: &mut PeerState, to: ServerId, announced: Vec<Address>) -> Option<LinkId> {
        let stays = peer.id() > to;
        let kind = if stays { LinkKind::Election(to) } else { LinkKind::CallBack(to) };
        let addresses =
            peer.members.member(to).map_or(announced, |member| election_addresses(member).cloned().collect());
        if addresses.is_empty() || peer.links.find(kind).is_some() {
            return None;
        }
        if stays && peer.members.member(to).is_some() {
            self.dialled_at.insert(to, peer.now);
        }
        let own = election_addresses(peer.members.own()).filter(|_| !peer.greets_with_bare_id);
        let own = own.map(Address::to_string).collect::<Vec<_>>().join("|");
        let mut greeting = Vec::new();
        InitialMessage { id: peer.id(), addresses: own.into() }.encode(&mut greeting);
        let link = peer.links.dial(kind, addresses, greeting);
        stays.then_some(link)
    }

    /// Returns whether `link` is now our link to that server. A lower id is called back instead.
    pub fn on_greeting(&mut self, peer: &mut PeerState, link: LinkId, greeting: &InitialMessage<'_>) -> bool {
        let id = greeting.id;
        let old = peer.links.find(LinkKind::Election(greeting.id));
        let crossed = old.is_some() && self.dialled_at.get(&id).is_some_and(|&at| peer.now < at + CROSSING);
        if id == peer.id() || crossed {
            peer.links.close(link);
            return false;
        }
        self.dead.remove(&id);
        if let Some(old) = old {
            peer.links.close(old);
        }
        if id > peer.id() {
            peer.links.open_mut(link).kind = LinkKind::Election(id);
            return true;
        }
        peer.links.close(link);
        let announced = greeting.addresses.split('|').filter_map(|address| {
            let (host, port) = address.rsplit_once(':')?;
            Address::parse(host.trim_matches(['[', ']']), port).ok()
        });
        self.dial(peer, id, announced.collect());
        false
    }
}
