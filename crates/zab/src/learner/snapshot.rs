//! Taking in a leader's snapshot. Our own history stays whole until this one is complete.

use std::collections::VecDeque;

use bytes::Bytes;
use proto::quorum::SNAP_SIGNATURE;
use proto::txn::Txn;
use proto::{DecodeError, Reader, Zxid};
use state::tree::Tree;
use state::tree::serialize::TreeDecoder;

use crate::application::StateMachine;
use crate::peer_state::PeerState;
use crate::role::RoleExit;

/// The bytes that follow SNAP.
pub(crate) struct SnapshotReceiver {
    decoder: TreeDecoder,
    zxid: Zxid,
}

impl SnapshotReceiver {
    pub fn new(peer: &PeerState, zxid: Zxid) -> Self {
        Self { decoder: TreeDecoder::new(peer.server.tree_options, peer.server.field_limit), zxid }
    }

    /// Takes what it can off `input`, and returns whether that was the end.
    pub fn feed(&mut self, input: &mut Reader<'_>) -> Result<bool, RoleExit> {
        let used = self
            .decoder
            .feed(input.rest())
            .map_err(|error| RoleExit::election(format_args!("the leader's snapshot is bad: {error}")))?;
        input.take(used).expect("the decoder used no more than it was given");
        if !self.decoder.is_done() {
            return Ok(false);
        }
        let mut rest = input.clone();
        match rest.text() {
            Ok(signature) if signature == SNAP_SIGNATURE => *input = rest,
            Err(DecodeError::Truncated) => return Ok(false),
            _ => return Err(RoleExit::election("the leader's snapshot lacks its signature")),
        }
        Ok(true)
    }

    pub fn finish(self) -> PendingSnapshot {
        PendingSnapshot::of(self.decoder.finish(self.zxid))
    }
}

/// A tree from the leader. A Java leader's is fuzzy, and sound only once NEWLEADER has come, or
/// from 3.4, UPTODATE.
pub(crate) struct PendingSnapshot {
    tree: Tree,
    uncommitted: VecDeque<(Zxid, Bytes)>,
}

impl PendingSnapshot {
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
    pub fn missing_commit(&self, peer: &PeerState, app: &dyn StateMachine, is_fuzzy: bool) -> Option<String> {
        let committed = peer.history.committed();
        let last = self.tree.zxid();
        if committed.is_txn() && self.last() < committed || last.epoch() < peer.history.id().restored_epoch {
            return Some(format!("its history ends at {last}, but {committed} was committed"));
        }
        let is_sound = !is_fuzzy && peer.history.loss().is_none_or(|loss| loss.is_tree_sound);
        let through = committed.min(app.applied()).min(last);
        let undone =
            (is_sound && through > Zxid::ZERO).then(|| app.tree().find_divergence(&self.tree, through))?;
        undone.map(|path| format!("its tree at {last} lacks a committed change to {path:?}"))
    }

    /// Makes it our history, on disk and in memory.
    pub fn install(mut self, peer: &mut PeerState, app: &mut dyn StateMachine, is_fuzzy: bool) {
        if let Err(error) = self.tree.finish_replay()
            && !is_fuzzy
        {
            tracing::error!("in the leader's snapshot {error}; only a superuser can use that node");
        }
        peer.install(&mut self.tree);
        app.replace_tree(self.tree);
        self.uncommitted.into_iter().for_each(|(zxid, txn)| peer.append(zxid, txn));
    }
}
