//! Closing a session with very many ephemerals. It is one txn, but is applied in slices, so that
//! heartbeats go on. Nothing is sealed or proposed until the last slice.

use std::borrow::Cow;

use bytes::Bytes;
use proto::SessionId;
use proto::txn::{Change, TxnHeader};
use state::messages::{Batch, Item};
use zab::Ledger;

use super::clients::Pending;
use crate::replica_state::Books;
use crate::txn_output::Recorder;

pub(super) enum Closing {
    /// The log has the txn, and offers it again.
    Logged,
    /// Its digest is known, and it can be proposed, only at the end.
    Proposing { header: TxnHeader, listed: Option<Vec<Cow<'static, str>>>, awaited: Option<Pending> },
}

impl Books {
    pub fn needs_slices(&self, session: SessionId) -> bool {
        self.tree.ephemerals_of(session).nth(self.settings.close_slice).is_some()
    }

    /// `awaited` is the request of one of our clients that the txn will answer.
    pub fn begin_closing(&mut self, closing: Closing, awaited: Option<&Pending>) {
        // What that client asked before the close must not see part of it.
        if let Some(pending) = awaited.filter(|_| self.has_audience()) {
            self.make_way_for(pending);
            // So that the seal ends the step which that has claimed.
            self.stream.staged();
        }
        self.seal();
        self.closing = Some(closing);
    }

    /// Returns whether a slice was needed.
    pub fn close_slice(&mut self, header: &TxnHeader) -> bool {
        if !self.needs_slices(header.session) {
            return false;
        }
        let count = self.settings.close_slice;
        if !self.has_audience() {
            self.tree.delete_ephemerals(header, count, &mut ());
            return true;
        }
        if self.settings.is_audited {
            self.report_orphans(header.session, count);
        }
        let mut events = Box::<Batch>::default();
        let mut recorder = Recorder { batch: &mut events, zxid: header.zxid, body: None, parts: None };
        self.tree.delete_ephemerals(header, count, &mut recorder);
        self.stream.staged().items.push(Item::Slice(events));
        true
    }

    /// Does one more slice, or else gives the txn.
    pub fn continue_closing(&mut self) -> Option<Bytes> {
        let Some(Closing::Proposing { header, .. }) = self.closing else {
            unreachable!("a leader has applied its log")
        };
        if self.close_slice(&header) {
            return None;
        }
        let Some(Closing::Proposing { listed, awaited, .. }) = self.closing.take() else { unreachable!() };
        Some(self.enact(header, Change::CloseSession { ephemerals: listed }, awaited.as_ref()))
    }
}
