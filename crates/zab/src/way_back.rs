//! The way back to ZooKeeper 3.4. While it is open, nothing is written that 3.4 cannot read.
//!
//! 3.4's files or a 3.4 peer open it, and only an operator closes it. Each member stores its state and
//! reports it to the other end of its quorum links.

use std::mem;

use proto::Zxid;
use proto::quorum::{PacketKind, put_packet};
use proto::release::{WayBack, WayBackReport};

use crate::storage_commands::Command;

#[derive(Clone, Copy, PartialEq, Eq)]
enum LeaderKind {
    /// A ringkeeper that reports on the way back.
    Reporting,
    Silent,
    ZooKeeper34,
}

pub struct WayBackState {
    own: WayBack,
    stored: WayBack,
    saving: Option<WayBack>,
    /// From the leader, which may be this server.
    leaders: WayBackReport,
    leader: LeaderKind,
}

impl WayBackState {
    pub fn new(stored: WayBack) -> Self {
        let state = Self {
            own: stored,
            stored,
            saving: None,
            leaders: WayBackReport::UNNEEDED,
            leader: LeaderKind::Reporting,
        };
        if stored == WayBack::Open {
            announce_open();
        }
        state
    }

    /// A 3.4 member is spared whatever the operator has said, since a txn that it cannot read would stop it.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.own == WayBack::Open || self.has_3_4_member()
    }

    fn has_3_4_member(&self) -> bool {
        self.leaders.has_3_4_member
    }

    #[inline]
    pub fn is_led_by_3_4(&self) -> bool {
        self.leader == LeaderKind::ZooKeeper34
    }

    /// For a server that has a leader. Gives whether both have stored the change, or why it is refused.
    pub fn close(&mut self) -> Result<bool, &'static str> {
        if self.has_3_4_member() {
            return Err(
                "a member still runs ZooKeeper 3.4; swap it first. `ringkeeper status` shows each member's version",
            );
        }
        if self.leader != LeaderKind::Reporting {
            return Err(
                "the leader is a ZooKeeper, which cannot say whether a member runs 3.4; swap it first",
            );
        }
        self.raise_to(WayBack::Closed);
        Ok(self.stored == WayBack::Closed && self.leaders.stored == WayBack::Closed)
    }

    fn raise_to(&mut self, other: WayBack) {
        let later = self.own.later(other);
        match (mem::replace(&mut self.own, later) == later, later) {
            (false, WayBack::Open) => announce_open(),
            (false, WayBack::Closed) => tracing::info!("the way back to ZooKeeper 3.4 is closed"),
            _ => {}
        }
    }

    /// Call this in each turn of a leader or a standalone server.
    #[inline]
    pub fn lead(&mut self, has_3_4_member: bool, has_containers_or_ttl_nodes: bool) {
        // A newer ZooKeeper has made them, so the operator has left 3.4 behind.
        if has_containers_or_ttl_nodes && self.own == WayBack::Open {
            self.raise_to(WayBack::Closed);
        }
        self.leader = LeaderKind::Reporting;
        self.leaders = WayBackReport { stored: self.stored, has_3_4_member };
    }

    pub(crate) fn on_3_4_learner(&mut self) {
        self.raise_to(WayBack::Open);
        self.leaders.has_3_4_member = true;
    }

    pub(crate) fn on_new_leader(&mut self, does_report: bool) {
        self.leader = if does_report { LeaderKind::Reporting } else { LeaderKind::Silent };
        self.leaders = WayBackReport::UNNEEDED;
    }

    pub(crate) fn on_3_4_leader(&mut self) {
        self.on_3_4_learner();
        self.leader = LeaderKind::ZooKeeper34;
    }

    pub(crate) fn on_leaders_report(&mut self, report: WayBackReport) {
        self.raise_to(report.stored);
        self.leaders = report;
    }

    pub(crate) fn on_learners_report(&mut self, report: WayBackReport) {
        self.raise_to(report.stored);
    }

    /// Sends a report unless it is the one that the link was `told` last.
    #[inline]
    pub(crate) fn report<'a>(&self, told: &mut WayBackReport, output: impl FnOnce() -> &'a mut Vec<u8>) {
        let report = WayBackReport { stored: self.stored, has_3_4_member: self.has_3_4_member() };
        if mem::replace(told, report) != report {
            put_packet(output(), PacketKind::WayBack, Zxid::ZERO, |out| report.encode(out));
        }
    }

    /// [`WayBackState::on_saved`] must follow each command.
    #[inline]
    pub fn save(&mut self, storage: &mut Vec<Command>) {
        if self.own != self.stored && self.saving.is_none() {
            self.saving = Some(self.own);
            storage.push(Command::SaveWayBack(self.own));
        }
    }

    pub fn on_saved(&mut self) {
        self.stored = self.saving.take().expect("a save was under way");
    }
}

fn announce_open() {
    tracing::warn!(
        "the way back to ZooKeeper 3.4 is open, so containers, TTL znodes and reconfig are refused; \
         once 3.4 is gone for good, run `ringkeeper finish-migration`"
    );
}
