//! What a learner does with its commits: applying them, checking digests, and showing them to clients.

use proto::OpCode;
use proto::quorum::Forwarded;

use crate::learner::link::{Learner, Stage};
use crate::peer_state::peer::{Exit, Seat, Step, elect};
use crate::{Duty, Ledger};

impl Learner {
    /// Whether the other end can say whose tree is wrong. A follower that feeds us may pass on ZooKeeper's digests.
    pub(crate) fn has_judge(&self) -> bool {
        self.is_extended() && self.source == self.leader
    }

    /// Applies what is committed, shows it to clients, and answers the syncs that waited for it.
    pub(crate) fn publish(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        while self.stage == Stage::Serving {
            let through = self.syncs.front().copied().unwrap_or(self.committed);
            let is_applied = seat.apply_through(through, ledger);
            if !self.trusts_tree(seat, ledger)? {
                return Err(Exit::Dispute);
            }
            ledger.seal();
            while ledger.oldest_sealed().is_some() {
                ledger.publish_oldest();
            }
            match self.syncs.pop_front_if(|_| is_applied) {
                Some(committed) => self.relay.on_sync(seat, committed, ledger)?,
                None => break,
            }
        }
        Ok(())
    }

    /// False while the leader has yet to say whose tree is wrong.
    #[inline]
    fn trusts_tree(&mut self, seat: &mut Seat, ledger: &dyn Ledger) -> Result<bool, Exit> {
        if ledger.digest_error() == 0 || self.has_judge() {
            seat.is_disputed = ledger.digest_error() != 0;
            return Ok(ledger.digest_error() == 0);
        }
        // ZooKeeper's digest may be the wrong one, so its history is copied only once.
        let is_first =
            self.memory.ignores_digests_of.replace(self.upstream.epoch) != Some(self.upstream.epoch);
        if is_first && ledger.tree().first_foreign_path().is_none() {
            seat.distrust_tree("the leader has another tree");
            return elect("our tree may be wrong");
        }
        Ok(true)
    }

    /// Applies the sync and what has been committed since. Returns whether that is done.
    fn catch_up(&mut self, seat: &Seat, ledger: &mut dyn Ledger) -> bool {
        if let Some((zxid, digest)) = self.sync_digest {
            if !seat.apply_through(zxid, ledger) {
                return false;
            }
            if ledger.applied() <= zxid && !ledger.is_mid_txn() {
                ledger.compare_digest(digest);
            }
            self.sync_digest = None;
        }
        seat.apply_through(self.committed, ledger)
    }

    pub(crate) fn begin_serving(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        let epoch = self.upstream.epoch;
        if !(self.is_led_by_ringkeeper() && self.memory.may_keep_held(epoch)) || seat.is_disputed {
            ledger.suspend(None);
        }
        if !self.catch_up(seat, ledger) || !self.trusts_tree(seat, ledger)? {
            return Ok(());
        }
        tracing::info!(
            "{} server {} in epoch {epoch}",
            if self.is_observer { "observing" } else { "following" },
            self.leader
        );
        ledger.show_members(&seat.members);
        ledger.resume(Duty::Learn { seen_as: (self.source == self.leader).then(|| seat.id()) });
        self.stage = Stage::Serving;
        Ok(())
    }

    /// Proposals that we acknowledged before losing them may still be open. Once we hold a committed
    /// txn that was proposed after we connected, we hold all of those again.
    pub(crate) fn refill(&mut self, seat: &mut Seat, ledger: &mut dyn Ledger) -> Step {
        self.catch_up(seat, ledger);
        match self.probe {
            None => {
                // Closing a session that never was changes nothing, and any leader logs it.
                let session = ledger.unused_session_id();
                Forwarded { session, cxid: 0, opcode: OpCode::CloseSession as i32, body: &[] }
                    .put_packet(&[], self.output(seat));
                self.probe = Some((session, None));
                Ok(())
            }
            Some((_, Some(zxid))) if seat.durable >= zxid && self.committed >= zxid => {
                seat.end_refill();
                elect("we join again under our own id")
            }
            Some(_) => Ok(()),
        }
    }
}
