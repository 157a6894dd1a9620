//! Applying a txn to the tree, and checking the tree's digest against the leader's.

use proto::txn::{Change, Txn};
use proto::{SessionId, Zxid};
use state::messages::{Item, ServingState};
use state::tree::Tree;
use zab::{CommitStream, StateMachine};

use super::{ReplicaState, SlicedClose};
use crate::clients::InFlightRequest;
use crate::txn_output;
use crate::txn_output::OutputBuilder;

impl StateMachine for ReplicaState {
    fn applied(&self) -> Zxid {
        self.tree.zxid()
    }

    fn tree(&self) -> &Tree {
        &self.tree
    }

    fn apply(&mut self, txn: &[u8]) {
        let txn = Txn::decode(txn).expect("it decoded when it was logged");
        if matches!(txn.change, Change::CloseSession { .. }) && self.needs_slices(txn.header.session) {
            if self.sliced_close.is_none() {
                let awaited = self.clients.awaited(&txn.header).cloned();
                self.begin_sliced_close(SlicedClose::Logged, awaited.as_ref());
            }
            self.close_slice(&txn.header);
        } else {
            self.sliced_close = None;
            self.apply_logged(&txn);
        }
    }

    fn is_mid_txn(&self) -> bool {
        self.sliced_close.is_some()
    }

    fn prefetch(&self, paths: &mut dyn Iterator<Item = &[u8]>) -> usize {
        self.tree.prefetch(paths).left()
    }

    fn digest_error(&self) -> u64 {
        self.digest_error
    }

    fn compare_digest(&mut self, leaders: u64) {
        self.check_digest(leaders);
    }

    fn replace_tree(&mut self, tree: Tree) {
        self.set_serving(ServingState::Down);
        self.tree = tree;
        self.recovered_view = None;
        self.digest_error = 0;
        self.sliced_close = None;
        self.stream.forget_committed();
    }
}

impl ReplicaState {
    /// Applies a txn that came through the log, and finds out whether a client here waits for it.
    fn apply_logged(&mut self, txn: &Txn<'_>) {
        let awaited = self.clients.take_awaited(&txn.header);
        self.apply_for(txn, awaited.as_ref());
        if let Some(expected) = txn.digest.filter(|_| self.settings.digest_enabled) {
            self.check_digest(expected);
        }
    }

    #[inline]
    fn check_digest(&mut self, expected: u64) {
        let zxid = self.tree.zxid();
        let digest = self.tree.digest();
        self.digest_error = digest.wrapping_sub(expected);
        if self.digest_error != 0 {
            self.metrics.counters.digest_mismatches += 1;
            if self.metrics.may_warn(self.time.now) {
                tracing::error!(
                    "DIGEST MISMATCH at {zxid}: the leader has {expected:#x} and this server {digest:#x}"
                );
            }
        }
    }

    /// `awaited` is the request of one of our clients that the txn answers.
    pub fn apply_for(&mut self, txn: &Txn<'_>, awaited: Option<&InFlightRequest>) {
        self.metrics.counters.commits += 1;
        if !self.serving.has_clients_to_notify() {
            return self.tree.apply(txn, &mut ());
        }
        let session = txn.header.session;
        let is_large_multi =
            matches!(&txn.change, Change::Multi(parts) if parts.len() > self.settings.slice_len);
        if is_large_multi {
            self.begin_batch_with_slices(awaited);
        }
        let awaited = awaited.filter(|request| self.answer_earlier_syncs(request));
        if self.settings.is_audited && matches!(txn.change, Change::CloseSession { .. }) {
            self.report_deleted_ephemerals(session, usize::MAX);
        }
        self.reply_body.clear();
        let mut output = OutputBuilder {
            batch: self.stream.staged(),
            zxid: txn.header.zxid,
            body: awaited.map(|_| &mut self.reply_body),
            parts: awaited.and_then(txn_output::parts_of),
            wants_stat: awaited.is_some_and(txn_output::is_create2),
        };
        self.tree.apply(txn, &mut output);
        if is_large_multi {
            // As many events as a slice of a close has.
            self.stream.move_events_to_slices(2 * self.settings.slice_len);
        }
        match awaited {
            Some(request) => self.answer(txn, request),
            None if self.clients.get(session).is_some() => self.on_foreign_txn(txn),
            None => {}
        }
    }

    /// Slices come before all of a batch's items, so a txn that has them begins its batch.
    #[cold]
    pub(super) fn begin_batch_with_slices(&mut self, awaited: Option<&InFlightRequest>) {
        // What that client asked before the txn must not see part of it.
        if let Some(request) = awaited.filter(|_| self.serving.has_clients_to_notify()) {
            self.answer_earlier_syncs(request);
            // The seal must end the segment in which the reply is expected.
            self.stream.begin_segment();
        }
        self.seal();
    }

    #[cold]
    pub fn report_deleted_ephemerals(&mut self, session: SessionId, count: usize) {
        let paths = Vec::from_iter(self.tree.ephemerals_of(session).take(count)).join("\n");
        if !paths.is_empty() {
            let batch = self.stream.staged();
            let paths = batch.keep(paths.as_bytes());
            batch.items.push(Item::DeletedEphemerals { session, paths });
        }
    }
}
