//! What the way back to ZooKeeper 3.4 changes for writes.

use proto::write::{ANY_VERSION, Write};
use proto::{ErrorCode, OpCode};
use state::acl::Identities;
use state::prep::longest_txn;

use super::ReplicaState;
use crate::clients::{InFlightRequest, RequestKind};

/// A 3.4 leader cuts the link at a type that it does not know, and proposes txns that are too long for its
/// followers. Such a request is replaced by this one, whose refusal keeps the request's place in the order.
const REFUSED_WRITE: Write<'_> = Write::Delete { path: std::borrow::Cow::Borrowed(""), version: ANY_VERSION };

impl ReplicaState {
    #[inline]
    pub fn txn_limit(&self) -> usize {
        if self.way_back.is_open() { self.settings.txn_limit_of_3_4 } else { self.settings.prep.txn_limit }
    }

    /// What is forwarded to a 3.4 leader in place of a client's write.
    #[cold]
    pub fn write_for_3_4_leader<'a>(&self, opcode: OpCode, body: &'a [u8], who: &Identities) -> Write<'a> {
        let fits =
            |write: &Write<'_>| longest_txn(write, &self.settings.prep.policy, who) <= self.txn_limit();
        Write::decode(opcode, body).ok().and_then(Write::for_3_4).filter(fits).unwrap_or(REFUSED_WRITE)
    }

    /// Whether the leader's `BadArguments` answers a [`REFUSED_WRITE`] that stood for a type which 3.4 lacks.
    pub fn is_unknown_to_leader(&self, request: &InFlightRequest) -> bool {
        let RequestKind::Write { opcode, body, .. } = &request.kind else { return false };
        self.way_back.is_led_by_3_4()
            && Write::decode(*opcode, body).is_ok_and(|write| write.for_3_4().is_none())
    }

    /// For a leader, while the way back is open. A forwarded create2 comes only from a later ZooKeeper,
    /// which could not answer its client from the txn of a plain create.
    #[cold]
    pub fn restrict_to_3_4<'a>(
        &mut self,
        write: Write<'a>,
        is_forwarded: bool,
    ) -> Result<Write<'a>, ErrorCode> {
        let opcode = write.opcode();
        let restricted = write.for_3_4().filter(|_| !is_forwarded || opcode != OpCode::Create2);
        if restricted.is_none() && self.metrics.may_warn(self.time.now) {
            tracing::warn!(
                "refused a {opcode:?} that ZooKeeper 3.4 could not read; `ringkeeper finish-migration` allows it"
            );
        }
        restricted.ok_or(ErrorCode::Unimplemented)
    }

    pub fn finish_migration(&mut self) -> Result<bool, &'static str> {
        if self.serving.has_leader() { self.way_back.close() } else { Ok(false) }
    }
}
