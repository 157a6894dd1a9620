//! A learner's side of discovery and sync, from LEADERINFO to UPTODATE.

use proto::Zxid;
use proto::membership::Membership;
use proto::quorum::{EpochAck, LeaderInfo, Packet, PacketKind, put_bare};
use state::session::PasswordMessage;
use state::tree::Tree;

use crate::application::{Application, Sessions, StateMachine};
use crate::learner::snapshot::{PendingSnapshot, SnapshotReceiver};
use crate::learner::{Learner, LearnerStage};
use crate::learner_master::passwords;
use crate::peer_state::PeerState;
use crate::peer_state::history::Rank;
use crate::role::{RoleExit, RoleResult};

impl Learner {
    pub(crate) fn on_leader_info(&mut self, peer: &mut PeerState, info: LeaderInfo) -> RoleResult {
        self.carryover.is_ahead_of_leader = peer.history.accepted_epoch() > info.epoch;
        if info.epoch < peer.history.accepted_epoch() {
            return Err(RoleExit::election(format_args!(
                "the leader's epoch {} is below {}, which we accepted",
                info.epoch,
                peer.history.accepted_epoch()
            )));
        }
        let is_new = info.epoch > peer.history.accepted_epoch();
        if is_new {
            peer.history.accept_epoch(info.epoch);
        }
        self.upstream = info;
        self.stage = LearnerStage::AcceptingEpoch { is_new };
        Ok(())
    }

    pub(crate) fn acknowledge_epoch(&mut self, peer: &mut PeerState, is_new: bool, app: &mut dyn Sessions) {
        // After a loss we have checked the leader's rank ourselves, or else we do not count.
        let Rank { epoch, last } =
            if peer.history.has_lost_data() { Rank::default() } else { peer.history.rank() };
        let ack = EpochAck {
            current_epoch: is_new.then_some(epoch),
            last: if self.claims_to_be_empty(peer) { Zxid::ZERO } else { last },
            oldest_state: peer.history.oldest_state(),
            wants_snapshot: self.carryover.wants_snapshot_of.is_some() || peer.history.has_lost_data(),
        };
        if self.supports_extensions() && peer.history.member_state().last > Zxid::ZERO {
            passwords::send(self.output(peer), &PasswordMessage::Policy(app.passwords().0.policy()));
        }
        ack.put_packet(self.output(peer));
        self.stage = LearnerStage::EpochAcked;
    }

    /// A Java leader sends a snapshot only to a learner that has nothing. We may say so only in an
    /// epoch that we had accepted before: our answer then counts for nothing in choosing a history.
    fn claims_to_be_empty(&self, peer: &PeerState) -> bool {
        !self.upstream.is_ringkeeper
            && (peer.history.has_lost_data() || self.carryover.wants_snapshot_of == Some(self.upstream.epoch))
    }

    /// A commit is for ever, whatever a leader says.
    pub(crate) fn refuse(&self, peer: &mut PeerState, reason: &str) -> RoleResult {
        peer.history.note_conflict(format!(
            "server {} leads epoch {}, but {reason}",
            self.leader, self.upstream.epoch
        ));
        Err(RoleExit::Refuse)
    }

    pub(crate) fn ask_for_snapshot(&mut self, reason: &str) -> RoleResult {
        self.carryover.wants_snapshot_of = Some(self.upstream.epoch);
        Err(RoleExit::election(format_args!("{reason}, so we will ask for a snapshot")))
    }

    pub(crate) fn begin_sync(
        &mut self,
        peer: &mut PeerState,
        kind: PacketKind,
        zxid: Zxid,
        app: &mut dyn StateMachine,
    ) -> RoleResult {
        tracing::info!("syncing from {} by {kind:?} {zxid} with server {}", peer.history.last(), self.source);
        self.stage = LearnerStage::Syncing;
        let is_fresh_backup = peer.history.id().is_restored() && peer.history.has_no_txns();
        match kind {
            _ if zxid < Zxid::ZERO || zxid.epoch() > self.upstream.epoch => {
                return Err(RoleExit::election("the leader's sync names no point in its history"));
            }
            PacketKind::Snap => {
                self.snapshot = Some(SnapshotReceiver::new(peer, zxid));
                self.committed = zxid;
            }
            // We said that we have nothing, and a Java leader's history is short enough to send whole.
            PacketKind::Diff if self.claims_to_be_empty(peer) => {
                self.pending_snapshot = Some(PendingSnapshot::of(Tree::new(peer.server.tree_options)))
            }
            _ if peer.history.has_lost_data() => {
                return Err(RoleExit::election("the leader did not send the snapshot that we asked for"));
            }
            // Without a history id, such a leader takes a backup's zxid for the start of one of its own epochs.
            _ if is_fresh_backup && !self.supports_extensions() && zxid != peer.history.last() => {
                return self.ask_for_snapshot("the leader may not have begun from our backup");
            }
            PacketKind::Diff => self.committed = peer.history.last(),
            _ => return self.truncate(peer, zxid, app),
        }
        Ok(())
    }

    fn truncate(&mut self, peer: &mut PeerState, keep: Zxid, app: &mut dyn StateMachine) -> RoleResult {
        let last = peer.history.last();
        // The start of an epoch stands for the same history as the last txn before it.
        let cut = keep.max(Zxid::new(last.epoch(), 0));
        self.committed = cut;
        if last.epoch() == self.upstream.epoch {
            // These are this leader's open proposals, and will be sent again. A Java leader still
            // counts our old ACKs for them, so they must stay on our disk.
            return Ok(());
        }
        if cut < peer.history.committed() && peer.history.committed().is_txn() {
            return self.refuse(
                peer,
                &format!("its history leaves ours at {keep}, and {} was committed", peer.history.committed()),
            );
        }
        if cut < peer.history.oldest_state() {
            return self.ask_for_snapshot("our snapshot holds txns that were never committed");
        }
        peer.truncate(cut);
        if cut < app.applied() {
            peer.history.reload();
            return Err(RoleExit::election(
                "our tree holds txns that were never committed, so it is loaded again without them",
            ));
        }
        let left = peer.history.last();
        self.committed = left;
        if left == keep || left.max(keep).counter() == 0 {
            Ok(())
        } else {
            self.ask_for_snapshot("our history does not meet the leader's")
        }
    }

    pub(crate) fn on_new_leader(
        &mut self,
        peer: &mut PeerState,
        packet: &Packet<'_>,
        app: &mut dyn Application,
    ) -> RoleResult {
        if packet.zxid != Zxid::new(self.upstream.epoch, 0) {
            return Err(RoleExit::election("NEWLEADER names another epoch"));
        }
        // Later releases name the membership here. 3.4 also sends the txns that complete its snapshot only afterwards.
        let is_3_4 = packet.data.is_empty();
        if let Some(reason) =
            self.pending_snapshot.as_ref().and_then(|it| it.missing_commit(peer, app, is_3_4))
        {
            // The observer master may only be behind.
            return if self.source == self.leader {
                self.refuse(peer, &reason)
            } else {
                Err(RoleExit::election(reason))
            };
        }
        if is_3_4 {
            app.way_back().on_3_4_leader();
        }
        peer.history.adopt_id(self.upstream.member.unwrap_or_default().history);
        if let Some(pending_snapshot) = self.pending_snapshot.take() {
            pending_snapshot.install(peer, app, is_3_4);
        }
        // A Java leader also names a membership whose reconfig is still open. Its proposal follows.
        let is_settled = |members: &Membership| members.version <= self.committed.max(packet.zxid);
        self.offered_members =
            Membership::parse(&String::from_utf8_lossy(packet.data)).ok().filter(is_settled);
        self.offered_members.iter().for_each(|members| peer.members.propose(members.clone()));
        peer.history.enter_epoch(self.upstream.epoch);
        if peer.history.has_lost_data() && !self.is_refill {
            peer.history.end_refill();
        }
        self.stage = LearnerStage::Saving;
        self.carryover.wants_snapshot_of = None;
        Ok(())
    }

    pub(crate) fn on_up_to_date(&mut self, peer: &mut PeerState, app: &mut dyn Sessions) -> RoleResult {
        if !self.supports_extensions() {
            let (passwords, tree) = app.passwords();
            passwords.make_public(self.upstream.epoch, tree);
        }
        put_bare(self.output(peer), PacketKind::Ack, Zxid::new(self.upstream.epoch, 0));
        self.stage = LearnerStage::UpToDate;

        if let Some(members) = self.offered_members.take() {
            peer.activate_members(members);
        }
        peer.members.withdraw_before(self.upstream.epoch);
        if !self.has_its_role(peer) {
            Err(RoleExit::election("the membership gives us another role"))
        } else {
            Ok(())
        }
    }
}
