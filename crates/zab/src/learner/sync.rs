//! A learner's side of discovery and sync, from LEADERINFO to UPTODATE.

use proto::Zxid;
use proto::membership::Membership;
use proto::quorum::{EpochAck, Kind, LeaderInfo, Packet, put_bare};
use state::session::PasswordMessage;
use state::tree::Tree;

use crate::Ledger;
use crate::learner::link::{Learner, Stage};
use crate::learner::snapshot::{Image, Replacement};
use crate::learner_master::passwords;
use crate::peer_state::peer::{Exit, Seat, Step, elect};
use crate::storage_commands::Command;

impl Learner {
    pub(crate) fn on_leader_info(&mut self, seat: &mut Seat, info: LeaderInfo) -> Step {
        self.memory.is_ahead_of_leader = seat.accepted_epoch > info.epoch;
        if info.epoch < seat.accepted_epoch {
            return elect(format_args!(
                "the leader's epoch {} is below {}, which we accepted",
                info.epoch, seat.accepted_epoch
            ));
        }
        let is_new = info.epoch > seat.accepted_epoch;
        if is_new {
            seat.accept_epoch(info.epoch);
        }
        (self.upstream, self.stage) = (info, Stage::AcceptingEpoch { is_new });
        Ok(())
    }

    pub(crate) fn acknowledge_epoch(&mut self, seat: &mut Seat, is_new: bool, ledger: &mut dyn Ledger) {
        // After a loss we have checked the leader's rank ourselves, or else we do not count.
        let (epoch, last) = if seat.loss.is_some() { Default::default() } else { seat.rank() };
        let ack = EpochAck {
            current_epoch: is_new.then_some(epoch),
            last: if self.feigns_empty(seat) { Zxid::ZERO } else { last },
            applied: match self.memory.wants_snapshot_of.is_some() || seat.loss.is_some() {
                true => Zxid(i64::MAX),
                false => seat.oldest_state,
            },
        };
        if self.is_extended() && seat.member_state().last > Zxid::ZERO {
            passwords::send(self.output(seat), &PasswordMessage::Policy(ledger.passwords().0.policy()));
        }
        ack.put_packet(self.output(seat));
        self.stage = Stage::EpochAcked;
    }

    /// A Java leader sends a snapshot only to a learner that has nothing. We may say so only in an
    /// epoch that we had accepted before: our answer then counts for nothing in choosing a history.
    fn feigns_empty(&self, seat: &Seat) -> bool {
        !self.upstream.is_ringkeeper
            && (seat.loss.is_some() || self.memory.wants_snapshot_of == Some(self.upstream.epoch))
    }

    /// A commit is for ever, whatever a leader says.
    pub(crate) fn refuse(&self, seat: &mut Seat, reason: &str) -> Step {
        seat.conflict =
            Some(format!("server {} leads epoch {}, but {reason}", self.leader, self.upstream.epoch));
        Err(Exit::Refuse)
    }

    pub(crate) fn ask_for_snapshot(&mut self, reason: &str) -> Step {
        self.memory.wants_snapshot_of = Some(self.upstream.epoch);
        elect(format_args!("{reason}, so we will ask for a snapshot"))
    }

    pub(crate) fn begin_sync(
        &mut self,
        seat: &mut Seat,
        kind: Kind,
        zxid: Zxid,
        ledger: &mut dyn Ledger,
    ) -> Step {
        tracing::info!("syncing from {} by {kind:?} {zxid} with server {}", seat.tail.last(), self.source);
        self.stage = Stage::Syncing;
        let is_fresh_backup = seat.history.is_restored() && seat.has_no_txns();
        match kind {
            _ if zxid < Zxid::ZERO || zxid.epoch() > self.upstream.epoch => {
                return elect("the leader's sync names no point in its history");
            }
            Kind::Snap => (self.image, self.committed) = (Some(Image::new(seat, zxid)), zxid),
            // We said that we have nothing, and a Java leader's history is short enough to send whole.
            Kind::Diff if self.feigns_empty(seat) => {
                self.replacement = Some(Replacement::of(Tree::new(seat.shared.tree_options)))
            }
            _ if seat.loss.is_some() => {
                return elect("the leader did not send the snapshot that we asked for");
            }
            // Without a history id, such a leader takes a backup's zxid for the start of one of its own epochs.
            _ if is_fresh_backup && !self.is_extended() && zxid != seat.tail.last() => {
                return self.ask_for_snapshot("the leader may not have begun from our backup");
            }
            Kind::Diff => self.committed = seat.tail.last(),
            _ => return self.truncate(seat, zxid, ledger),
        }
        Ok(())
    }

    fn truncate(&mut self, seat: &mut Seat, keep: Zxid, ledger: &mut dyn Ledger) -> Step {
        let last = seat.tail.last();
        // The start of an epoch stands for the same history as the last txn before it.
        let cut = keep.max(Zxid::new(last.epoch(), 0));
        self.committed = cut;
        if last.epoch() == self.upstream.epoch {
            // These are this leader's open proposals, and will be sent again. A Java leader still
            // counts our old ACKs for them, so they must stay on our disk.
            return Ok(());
        }
        if cut < seat.committed && seat.committed.is_txn() {
            return self.refuse(
                seat,
                &format!("its history leaves ours at {keep}, and {} was committed", seat.committed),
            );
        }
        if cut < seat.oldest_state {
            return self.ask_for_snapshot("our snapshot holds txns that were never committed");
        }
        seat.truncate(cut);
        if cut < ledger.applied() {
            seat.store(Command::Reload);
            return elect(
                "our tree holds txns that were never committed, so it is loaded again without them",
            );
        }
        let left = seat.tail.last();
        self.committed = left;
        if left == keep || left.max(keep).counter() == 0 {
            Ok(())
        } else {
            self.ask_for_snapshot("our history does not meet the leader's")
        }
    }

    pub(crate) fn on_new_leader(
        &mut self,
        seat: &mut Seat,
        packet: &Packet<'_>,
        ledger: &mut dyn Ledger,
    ) -> Step {
        if packet.zxid != Zxid::new(self.upstream.epoch, 0) {
            return elect("NEWLEADER names another epoch");
        }
        if let Some(reason) = self.replacement.as_ref().and_then(|it| it.missing_commit(seat, ledger)) {
            // The follower that feeds us may only be behind.
            return if self.source == self.leader { self.refuse(seat, &reason) } else { elect(reason) };
        }
        seat.adopt_history(self.upstream.member.unwrap_or_default().history);
        if let Some(replacement) = self.replacement.take() {
            replacement.install(seat, ledger);
        }
        // A Java leader also names a membership whose reconfig is still open. Its proposal follows.
        let is_settled = |members: &Membership| members.version <= self.committed.max(packet.zxid);
        self.offered_members =
            Membership::parse(&String::from_utf8_lossy(packet.data)).ok().filter(is_settled);
        self.offered_members.iter().for_each(|members| seat.propose_members(members.clone()));
        seat.enter_epoch(self.upstream.epoch);
        if seat.loss.is_some() && !self.is_refill {
            seat.end_refill();
        }
        (self.stage, self.memory.wants_snapshot_of) = (Stage::Saving, None);
        Ok(())
    }

    pub(crate) fn on_up_to_date(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        if !self.is_extended() {
            let (passwords, tree) = ledger.passwords();
            passwords.make_public(self.upstream.epoch, tree);
        }
        put_bare(self.output(seat), Kind::Ack, Zxid::new(self.upstream.epoch, 0));
        self.stage = Stage::UpToDate;
        let start = Zxid::new(self.upstream.epoch, 0);
        if let Some(members) = self.offered_members.take() {
            seat.activate_members(members);
        }
        // What an earlier epoch proposed is in force by now, or never will be.
        seat.next_members.take_if(|next| next.version < start);
        if !self.has_its_role(seat) { elect("the membership gives us another role") } else { Ok(()) }
    }
}
