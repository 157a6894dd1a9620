//! What a member does while its leader is silent or missing.

use proto::time::Millis;

use crate::Ledger;
use crate::heartbeat::heartbeat_gap;
use crate::learner::link::Stage;
use crate::learner_master::learner_handler::Feed;
use crate::peer_state::peer::Exit;
use crate::quorum_peer::roles::{Peer, READ_ONLY_AFTER, Role};
use crate::repair::trouble;

const REMINDER_GAP: Millis = Millis(10_000);

impl Peer {
    /// Returns whether we have given the leader up.
    pub(crate) fn watch_leader(&mut self, ledger: &mut dyn Ledger) -> bool {
        let (seat, told_at) = (&mut self.seat, self.suspicion_at.take());
        let Role::Learning(learner) = &mut self.role else { return false };
        if !learner.suspects_leader(seat) {
            return false;
        }
        self.suspicion_at = told_at.filter(|&at| seat.now < at).or_else(|| {
            self.election.spread_suspicion(seat);
            Some(seat.now + heartbeat_gap(seat))
        });
        self.election.is_suspected_by_quorum(seat) && self.carry_on(Err(Exit::Depose), ledger)
    }

    /// A client whose pings are answered takes its session, and its locks, to be safe.
    pub(crate) fn end_leases(&mut self, ledger: &mut dyn Ledger) {
        let (confirmed_at, has_heartbeats) = match &self.role {
            Role::Leading(leader) if leader.is_established() => {
                (leader.learners.confirmed_at, leader.learners.feeds.iter().all(Feed::is_extended))
            }
            Role::Learning(learner) if learner.stage == Stage::Serving => {
                (learner.confirmed_at(), learner.is_extended())
            }
            _ => (Millis::NEVER, true),
        };
        ledger.set_confirmed_at(confirmed_at);
        // ZooKeeper's PINGs are half a tick apart, however short a session is.
        let least = if has_heartbeats { Millis(0) } else { self.seat.shared.tick };
        let first_end = |ledger: &dyn Ledger| confirmed_at + ledger.shortest_lease().max(least);
        if let Some(noticed_at) = self.lease.check(self.seat.now, first_end(ledger)) {
            ledger.end_leases_within(noticed_at - confirmed_at);
        }
        self.lease_end = first_end(ledger);
    }

    pub(crate) fn go_without_leader(&mut self, ledger: &mut dyn Ledger) {
        if !matches!(self.role, Role::Looking) {
            return;
        }
        let seat = &self.seat;
        if seat.now >= self.read_only_at() {
            match ledger.serve_read_only() {
                true => tracing::warn!("there is no quorum, so only read-only clients are served"),
                false => {
                    tracing::warn!("read-only clients are not served, as no state is known to be committed")
                }
            }
            self.leaderless_since = None;
        } else if seat.loss.is_some() && self.leaderless_since.is_none() {
            ledger.suspend(None);
            self.leaderless_since = Some(seat.now);
        }
        if seat.now >= self.remind_at {
            self.remind_at = seat.now + REMINDER_GAP;
            tracing::warn!(
                "{}",
                self.trouble().as_deref().unwrap_or("no quorum of the voters agrees on a leader")
            );
        }
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        if self.role.is_serving() {
            None
        } else {
            trouble::of_absence(&self.seat, &self.election.eligibility)
        }
    }

    pub(crate) fn read_only_at(&self) -> Millis {
        let may_serve = self.seat.settings.read_only_enabled && self.seat.loss.is_none();
        let since = self.leaderless_since.filter(|_| may_serve);
        since.map_or(Millis::NEVER, |since| since + READ_ONLY_AFTER.max(self.seat.shared.tick))
    }
}
