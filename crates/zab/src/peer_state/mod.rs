//! What a member keeps whatever its role. Each part guards its own invariants; the methods here are
//! the changes that touch more than one.

pub mod history;
pub mod members;
pub mod recent_log;

use bytes::Bytes;
use proto::membership::Membership;
use proto::release::WayBack;
use proto::time::Moment;
use proto::txn::{Change, Txn};
use proto::{OpCode, ServerId, Zxid};
use state::tree::Tree;

use crate::links::{Links, NetCommand};
use crate::peer_state::history::History;
use crate::peer_state::members::{MembershipState, SaveMembers};
use crate::settings::{ServerSettings, Settings};
use crate::status::PeerCounts;
use crate::storage_commands::{Command, Recovered};

pub(crate) struct PeerState {
    pub settings: Settings,
    pub server: ServerSettings,
    pub now: Moment,
    pub history: History,
    pub members: MembershipState,
    pub links: Links,
    pub counts: PeerCounts,
    /// ZooKeeper 3.4.5 takes no other greeting on its election port.
    pub greets_with_bare_id: bool,
}

impl PeerState {
    pub fn new(settings: Settings, server: ServerSettings, recovered: &Recovered, now: Moment) -> Self {
        let mut members = MembershipState::new(&settings, server.reconfig_enabled);
        members.recall_proposed(&recovered.tree);
        Self {
            settings,
            server,
            now,
            history: History::new(recovered),
            members,
            links: Links::default(),
            counts: PeerCounts::default(),
            greets_with_bare_id: recovered.way_back == WayBack::Open,
        }
    }

    pub fn id(&self) -> ServerId {
        self.settings.id
    }

    pub fn on_reloaded(&mut self, recovered: &Recovered) {
        self.history.on_stored();
        self.history.load(recovered);
        self.members.recall_proposed(&recovered.tree);
    }

    pub fn append(&mut self, zxid: Zxid, txn: Bytes) {
        if let Some(members) = members_in(&txn) {
            self.members.on_reconfig_logged(members, &mut self.links);
        }
        self.history.append(zxid, txn);
    }

    pub fn truncate(&mut self, keep: Zxid) {
        self.history.truncate(keep);
        self.members.withdraw_above(keep);
    }

    /// Makes a leader's snapshot the whole history.
    pub fn install(&mut self, tree: &mut Tree) {
        self.history.install(tree.freeze());
        self.members.recall_proposed(tree);
    }

    /// Returns whether anything changed.
    pub fn activate_members(&mut self, members: Membership) -> bool {
        self.members.activate(members, &mut self.links)
    }

    /// Whether all but plain appends is on disk.
    pub fn is_saved(&self) -> bool {
        self.history.is_saved() && self.members.is_saved()
    }

    pub fn is_flushed(&self) -> bool {
        self.is_saved() && self.history.durable() == self.history.last()
    }

    pub fn take_effects(
        &mut self,
        storage: &mut Vec<Command>,
        net: &mut Vec<NetCommand>,
        saves: &mut Vec<SaveMembers>,
    ) {
        if !self.members.is_activating() {
            self.history.take_commands(storage);
        }
        self.links.take_commands(net);
        self.members.take_saves(saves);
    }
}

/// The membership that a txn proposes, if it is a reconfig. Other txns are not decoded.
fn members_in(txn: &[u8]) -> Option<Membership> {
    if Txn::peek_opcode(txn) != Some(OpCode::Reconfig) {
        return None;
    }
    let Change::Reconfig { data, .. } = Txn::decode(txn).ok()?.change else { return None };
    Membership::parse(&String::from_utf8_lossy(data?)).ok()
}
