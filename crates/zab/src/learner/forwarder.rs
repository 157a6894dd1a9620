//! A learner's traffic towards the leader: the requests of its own clients and, on a follower with
//! `observerMasterPort`, those of the observers that it feeds.

use std::collections::{BTreeMap, VecDeque};

use proto::quorum::{
    EpochAck, Forwarded, Kind, Packet, put_packet, {self},
};
use proto::time::Millis;
use proto::{Epoch, OpCode, SessionId, Zxid};

use crate::application::{Ledger, Upstream};
use crate::learner_master::learner_handler::Answer;
use crate::learner_master::master::{Asked, Learners, Source};
use crate::learner_master::sync_plan::Plan;
use crate::links::LinkId;
use crate::peer_state::peer::{Seat, Step, elect};

/// Observers limit what they forward, so only one that is out of order reaches this.
const UNSENT_MAX: usize = 512 << 20;
const OWNERS_SLACK: usize = 1024;

/// An observer's link, or `None` for our own clients.
type Asker = Option<LinkId>;

#[derive(Default)]
pub(crate) struct Relay {
    pub observers: Learners,
    /// The leader answers each kind in order.
    syncs: VecDeque<Asker>,
    revalidations: VecDeque<Asker>,
    /// Where each session last resumed. To the leader, we and our observers are one owner.
    owners: BTreeMap<SessionId, Asker>,
    /// Closed sessions are forgotten once there are more owners than this.
    owners_max: usize,
}

impl Relay {
    fn send(&mut self, out: &mut Vec<u8>, asker: Asker, message: Upstream<'_>) {
        match message {
            Upstream::Request(request, identities) => {
                if request.opcode == OpCode::Sync as i32 {
                    self.syncs.push_back(asker);
                }
                request.put_packet(identities, out);
            }
            Upstream::Revalidate(session, timeout_ms) => {
                self.revalidations.push_back(asker);
                self.owners.insert(session, asker);
                put_packet(out, Kind::Revalidate, Zxid::NONE, |out| {
                    quorum::put_session_and_timeout(out, session, timeout_ms)
                });
            }
        }
    }

    /// Whether an observer's write comes from a connection that its session has left.
    fn is_stale(&self, link: LinkId, request: &Forwarded<'_>) -> bool {
        request.opcode != OpCode::Sync as i32
            && self.owners.get(&request.session).is_some_and(|&owner| owner != Some(link))
    }

    pub fn on_sync(&mut self, seat: &Seat, committed: Zxid, ledger: &mut dyn Ledger) -> Step {
        match self.syncs.pop_front() {
            Some(Some(link)) => {
                self.observers.answer(link, seat.tail.position_after(committed), Answer::Sync)
            }
            Some(None) => ledger.on_synced(),
            None => return elect("the leader answered a sync that nobody asked for"),
        }
        Ok(())
    }

    pub fn on_revalidate(
        &mut self,
        seat: &Seat,
        committed: Zxid,
        (session, is_valid): (SessionId, bool),
        ledger: &mut dyn Ledger,
    ) -> Step {
        match self.revalidations.pop_front() {
            Some(Some(link)) => {
                self.observers.answer(
                    link,
                    seat.tail.position_after(committed),
                    Answer::Revalidate { session, is_valid },
                );
            }
            Some(None) if is_valid => {}
            Some(None) => ledger.on_session_invalid(session),
            None => return elect("the leader answered a revalidation that nobody asked for"),
        }
        Ok(())
    }

    pub fn on_packet(
        &mut self,
        seat: &mut Seat,
        (link, upstream): (LinkId, LinkId),
        packet: Packet<'_>,
        ledger: &mut dyn Ledger,
    ) {
        if packet.kind == Some(Kind::FollowerInfo) {
            return self.observers.remove(seat, link, &"only observers are fed here");
        }
        match self.observers.on_packet(seat, link, packet, ledger) {
            Ok(None) => {}
            Ok(Some(_)) if seat.links.open_mut(upstream).unsent() > UNSENT_MAX => {
                self.observers.remove(seat, link, &"it forwards more than the leader takes");
            }
            // A ringkeeper closes that connection by itself. Java would wait for the txn for ever.
            Ok(Some(Asked::Request(request, _))) if self.is_stale(link, &request) => {
                if self.observers.feed(link).is_some_and(|feed| !feed.info.is_ringkeeper) {
                    self.observers.remove(seat, link, &"it forwards a write of a session that has moved");
                }
            }
            Ok(Some(Asked::Request(request, who))) => {
                self.send(seat.links.output(upstream), Some(link), Upstream::Request(request, &who))
            }
            Ok(Some(Asked::Revalidate(session, timeout_ms))) => {
                self.send(seat.links.output(upstream), Some(link), Upstream::Revalidate(session, timeout_ms));
            }
            Err(fault) => self.observers.remove(seat, link, &fault),
        }
    }

    /// All through `committed` is published.
    pub fn poll(
        &mut self,
        seat: &mut Seat,
        upstream: LinkId,
        (epoch, committed): (Epoch, Zxid),
        ledger: &mut dyn Ledger,
    ) {
        let out = seat.links.output(upstream);
        ledger.forward(&mut |message| self.send(out, None, message));
        if self.observers.is_empty() {
            return self.owners.clear();
        }
        if self.owners.len() > self.owners_max {
            self.owners.retain(|&session, _| ledger.tree().session_timeout(session).is_some());
            self.owners_max = 2 * self.owners.len() + OWNERS_SLACK;
        }
        let committed = seat.tail.zxid_before(seat.tail.position_after(committed));
        self.observers.send_epoch(seat, true, ledger);
        while let Some((link, info, EpochAck { last, .. })) = self.observers.next_to_sync() {
            let source = Source { epoch, committed, config: seat.members.to_string() };
            // Another follower may have fed it further than we have got.
            if last.epoch() == epoch && last.counter() != 0 && last > committed {
                self.observers.remove(seat, link, &"it is ahead of this follower");
                continue;
            }
            let Some(plan) = self.observers.plan_for(seat, ledger, &source, link) else { continue };
            let is_above = plan == Plan::Snap && !info.is_ringkeeper && last > committed;
            let snap_zxid = if is_above { committed.max(Zxid::new(epoch, 0)) } else { committed };
            self.observers.begin_sync(seat, ledger, (link, last), (plan, snap_zxid), source);
        }
        self.observers.let_synced_serve(seat);
        self.observers.pump(seat, committed);
        self.observers.keep_watch(seat);
    }

    pub fn deadline(&self) -> Millis {
        if self.observers.is_empty() { Millis::NEVER } else { self.observers.ping_at }
    }
}
