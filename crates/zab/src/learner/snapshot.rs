//! Taking in a leader's snapshot. Our own history stays whole until this one is complete.

use std::collections::VecDeque;

use bytes::Bytes;
use proto::quorum::SNAP_SIGNATURE;
use proto::txn::Txn;
use proto::{DecodeError, Reader, Zxid};
use state::tree::Tree;
use state::tree::serialize::Decoder;

use crate::application::Ledger;
use crate::peer_state::peer::{Exit, Seat, elect};
use crate::peer_state::recent_log::Tail;
use crate::storage_commands::{Command, Loss};

/// The bytes that follow SNAP.
pub(crate) struct Image {
    decoder: Decoder,
    zxid: Zxid,
}

impl Image {
    pub fn new(seat: &Seat, zxid: Zxid) -> Self {
        Self { decoder: Decoder::new(seat.shared.tree_options, seat.shared.field_limit), zxid }
    }

    /// Takes what it can off `input`, and returns whether that was the end.
    pub fn feed(&mut self, input: &mut Reader<'_>) -> Result<bool, Exit> {
        let used = self
            .decoder
            .feed(input.rest())
            .or_else(|error| elect(format_args!("the leader's snapshot is bad: {error}")))?;
        input.take(used).expect("the decoder used no more than it was given");
        if !self.decoder.is_done() {
            return Ok(false);
        }
        let mut rest = input.clone();
        match rest.text() {
            Ok(signature) if signature == SNAP_SIGNATURE => *input = rest,
            Err(DecodeError::Truncated) => return Ok(false),
            _ => return elect("the leader's snapshot lacks its signature"),
        }
        Ok(true)
    }

    pub fn finish(self) -> Replacement {
        Replacement::of(self.decoder.finish(self.zxid))
    }
}

/// A tree from the leader. A Java leader's is fuzzy, and sound only once NEWLEADER has come.
pub(crate) struct Replacement {
    tree: Tree,
    uncommitted: VecDeque<(Zxid, Bytes)>,
}

impl Replacement {
    pub fn of(tree: Tree) -> Self {
        Self { tree, uncommitted: VecDeque::new() }
    }

    pub fn last(&self) -> Zxid {
        self.uncommitted.back().map_or(self.tree.zxid(), |&(zxid, _)| zxid)
    }

    pub fn propose(&mut self, zxid: Zxid, txn: Bytes) {
        self.uncommitted.push_back((zxid, txn));
    }

    pub fn commit(&mut self, through: Zxid) {
        while let Some((_, txn)) = self.uncommitted.pop_front_if(|(zxid, _)| *zxid <= through) {
            self.tree.apply(&Txn::decode(&txn).expect("it decoded when it was proposed"), &mut ());
        }
    }

    /// What we know to be committed and it lacks, if anything.
    pub fn missing_commit(&self, seat: &Seat, ledger: &dyn Ledger) -> Option<String> {
        let (committed, last) = (seat.committed, self.tree.zxid());
        if committed.is_txn() && self.last() < committed || last.epoch() < seat.history.restored_epoch {
            return Some(format!("its history ends at {last}, but {committed} was committed"));
        }
        let is_sound = seat.loss.as_ref().is_none_or(|loss| loss.is_tree_sound);
        let through = committed.min(ledger.applied()).min(last);
        let undone =
            (is_sound && through > Zxid::ZERO).then(|| ledger.tree().undone_in(&self.tree, through))?;
        undone.map(|path| format!("its tree at {last} lacks a committed change to {path:?}"))
    }

    /// Makes it our history, on disk and in memory.
    pub fn install(mut self, seat: &mut Seat, ledger: &mut dyn Ledger) {
        if let Err(error) = self.tree.finish_replay() {
            tracing::error!("in the leader's snapshot {error}; only a superuser can use that node");
        }
        seat.tail = Tail::starting_after(self.tree.zxid());
        seat.oldest_state = self.tree.zxid();
        if let Some(loss) = seat.loss.take() {
            seat.loss = Some(Loss::beyond(self.tree.zxid(), loss.cause));
            seat.store(Command::ReplaceHistory(self.tree.publish()));
        } else {
            seat.store(Command::InstallSnapshot(self.tree.publish()));
        }
        seat.recall_proposed_members(&self.tree);
        ledger.replace_tree(self.tree);
        self.uncommitted.into_iter().for_each(|(zxid, txn)| seat.append(zxid, txn));
    }
}
