//! A learner's traffic towards the leader: the requests of its own clients and, on a follower with
//! `observerMasterPort`, those of the observers that it serves.

use std::collections::{BTreeMap, VecDeque};

use proto::quorum::{Forwarded, Packet, PacketKind, put_packet};
use proto::time::Moment;
use proto::{Epoch, OpCode, SessionId, Zxid, quorum};

use crate::application::{Application, Forwarding, UpstreamMessage};
use crate::learner_master::learner_handler::LearnerAnswer;
use crate::learner_master::sync_plan::SyncPlan;
use crate::learner_master::{AwaitingSync, LearnerMaster, LearnerRequest, SyncTarget};
use crate::links::LinkId;
use crate::peer_state::PeerState;
use crate::role::{RoleExit, RoleResult};

/// Observers limit what they forward, so only one that is out of order reaches this.
const UNSENT_MAX: usize = 512 << 20;
const OWNERS_SLACK: usize = 1024;

/// An observer's link, or `None` for our own clients.
type Requester = Option<LinkId>;

#[derive(Default)]
pub(crate) struct Forwarder {
    pub observers: LearnerMaster,
    /// The leader answers each kind in order.
    syncs: VecDeque<Requester>,
    revalidations: VecDeque<Requester>,
    /// Where each session last resumed. To the leader, we and our observers are one owner.
    owners: BTreeMap<SessionId, Requester>,
    /// Closed sessions are forgotten once there are more owners than this.
    owners_max: usize,
}

impl Forwarder {
    fn send(&mut self, out: &mut Vec<u8>, requester: Requester, message: UpstreamMessage<'_>) {
        match message {
            UpstreamMessage::Request(request, identities) => {
                if request.opcode == OpCode::Sync as i32 {
                    self.syncs.push_back(requester);
                }
                request.put_packet(identities, out);
            }
            UpstreamMessage::Revalidate { session, timeout_ms } => {
                self.revalidations.push_back(requester);
                self.owners.insert(session, requester);
                put_packet(out, PacketKind::Revalidate, Zxid::NONE, |out| {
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

    pub fn on_sync(&mut self, peer: &PeerState, committed: Zxid, app: &mut dyn Forwarding) -> RoleResult {
        match self.syncs.pop_front() {
            Some(Some(link)) => {
                self.observers.answer(link, peer.history.log().position_after(committed), LearnerAnswer::Sync)
            }
            Some(None) => app.on_synced(),
            None => return Err(RoleExit::election("the leader answered a sync that nobody asked for")),
        }
        Ok(())
    }

    pub fn on_revalidate(
        &mut self,
        peer: &PeerState,
        committed: Zxid,
        session: SessionId,
        is_valid: bool,
        app: &mut dyn Forwarding,
    ) -> RoleResult {
        match self.revalidations.pop_front() {
            Some(Some(link)) => {
                self.observers.answer(
                    link,
                    peer.history.log().position_after(committed),
                    LearnerAnswer::Revalidate { session, is_valid },
                );
            }
            Some(None) if is_valid => {}
            Some(None) => app.on_session_invalid(session),
            None => {
                return Err(RoleExit::election("the leader answered a revalidation that nobody asked for"));
            }
        }
        Ok(())
    }

    pub fn on_packet(
        &mut self,
        peer: &mut PeerState,
        link: LinkId,
        upstream: LinkId,
        packet: Packet<'_>,
        app: &mut dyn Application,
    ) {
        if packet.kind == Some(PacketKind::FollowerInfo) {
            return self.observers.remove(peer, link, &"only observers are served here");
        }
        match self.observers.on_packet(peer, link, packet, app) {
            Ok(None) => {}
            Ok(Some(_)) if peer.links.open_mut(upstream).unsent() > UNSENT_MAX => {
                self.observers.remove(peer, link, &"it forwards more than the leader takes");
            }
            // A ringkeeper closes that connection by itself. Java would wait for the txn for ever.
            Ok(Some(LearnerRequest::Request(request, _))) if self.is_stale(link, &request) => {
                if self.observers.handler(link).is_some_and(|handler| !handler.info.is_ringkeeper) {
                    self.observers.remove(peer, link, &"it forwards a write of a session that has moved");
                }
            }
            Ok(Some(LearnerRequest::Request(request, who))) => match who.decode() {
                Ok(who) => self.send(
                    peer.links.output(upstream),
                    Some(link),
                    UpstreamMessage::Request(request, &who),
                ),
                Err(error) => self.observers.remove(peer, link, &error),
            },
            Ok(Some(LearnerRequest::Revalidate { session, timeout_ms })) => {
                self.send(
                    peer.links.output(upstream),
                    Some(link),
                    UpstreamMessage::Revalidate { session, timeout_ms },
                );
            }
            Err(error) => self.observers.remove(peer, link, &error),
        }
    }

    /// All that is applied must be committed.
    pub fn poll(
        &mut self,
        peer: &mut PeerState,
        upstream: LinkId,
        epoch: Epoch,
        is_led_by_ringkeeper: bool,
        app: &mut dyn Application,
    ) {
        let out = peer.links.output(upstream);
        app.forward(is_led_by_ringkeeper, &mut |message| self.send(out, None, message));
        if self.observers.is_empty() {
            return self.owners.clear();
        }
        if self.owners.len() > self.owners_max {
            self.owners.retain(|&session, _| app.tree().session_timeout(session).is_some());
            self.owners_max = 2 * self.owners.len() + OWNERS_SLACK;
        }
        let committed = peer.history.log().zxid_before(peer.history.log().position_after(app.applied()));
        self.observers.send_epoch(peer, true, app);
        while let Some(observer @ AwaitingSync { link, info, last }) = self.observers.next_to_sync() {
            let target = SyncTarget { epoch, committed, config: peer.members.current().to_string() };
            // Another follower may have sent it more than we have.
            if last.epoch() == epoch && last.counter() != 0 && last > committed {
                self.observers.remove(peer, link, &"it is ahead of this follower");
                continue;
            }
            let Some(plan) = self.observers.plan_for(peer, app, &target, link) else { continue };
            let is_above = plan == SyncPlan::Snap && !info.is_ringkeeper && last > committed;
            let snap_zxid = if is_above { committed.max(Zxid::new(epoch, 0)) } else { committed };
            self.observers.begin_sync(peer, app, observer, plan, snap_zxid, target);
        }
        self.observers.let_synced_serve(peer);
        self.observers.send_pending(peer, committed);
        self.observers.ping_and_drop_stale(peer);
    }

    pub fn deadline(&self) -> Moment {
        if self.observers.is_empty() { Moment::NEVER } else { self.observers.ping_at }
    }
}
