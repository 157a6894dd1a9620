//! Closing a session with very many ephemerals. It is one txn, but is applied in slices, so that
//! heartbeats go on. Nothing is sealed or proposed until the last slice.

use bytes::Bytes;
use proto::SessionId;
use proto::txn::{Change, TxnHeader};
use state::messages::{Batch, Item};

use super::SlicedClose;
use crate::clients::InFlightRequest;
use crate::replica_state::ReplicaState;
use crate::txn_output::OutputBuilder;

impl ReplicaState {
    pub fn needs_slices(&self, session: SessionId) -> bool {
        self.tree.ephemerals_of(session).nth(self.settings.slice_len).is_some()
    }

    /// `awaited` is the request of one of our clients that the txn will answer.
    pub(super) fn begin_sliced_close(
        &mut self,
        sliced_close: SlicedClose,
        awaited: Option<&InFlightRequest>,
    ) {
        self.begin_batch_with_slices(awaited);
        self.sliced_close = Some(sliced_close);
    }

    /// Returns whether a slice was needed.
    pub fn close_slice(&mut self, header: &TxnHeader) -> bool {
        if !self.needs_slices(header.session) {
            return false;
        }
        let count = self.settings.slice_len;
        if !self.serving.has_clients_to_notify() {
            self.tree.delete_ephemerals(header, count, &mut ());
            return true;
        }
        if self.settings.is_audited {
            self.report_deleted_ephemerals(header.session, count);
        }
        let mut events = Batch::default();
        let mut output = OutputBuilder {
            batch: &mut events,
            zxid: header.zxid,
            body: None,
            parts: None,
            wants_stat: false,
        };
        self.tree.delete_ephemerals(header, count, &mut output);
        let batch = self.stream.staged();
        assert!(
            matches!(batch.items.last(), None | Some(Item::DeletedEphemerals { .. })),
            "a sliced close begins its batch"
        );
        batch.slices.push(events.into());
        true
    }

    /// Does one more slice, or else gives the txn.
    pub fn continue_sliced_close(&mut self) -> Option<Bytes> {
        let Some(SlicedClose::Proposing { header, .. }) = self.sliced_close else {
            unreachable!("a leader has applied its log")
        };
        if self.close_slice(&header) {
            return None;
        }
        let Some(SlicedClose::Proposing { listed, awaited, .. }) = self.sliced_close.take() else {
            unreachable!()
        };
        Some(self.apply_and_encode(header, Change::CloseSession { ephemerals: listed }, awaited.as_ref()))
    }
}
