//! A shard's part in the audit log.

use bytes::Bytes;
use proto::{ErrorCode, OpCode, SessionId};

use crate::logging::audit::{AuditEvent, ClientWrite};
use crate::shard::connection::{Conn, Work};
use crate::shard::shard::ShardState;

impl ShardState {
    #[cold]
    pub(crate) fn audit(
        &self,
        conn: &Conn,
        opcode: OpCode,
        request: Bytes,
        reply: Option<(ErrorCode, &[u8])>,
    ) {
        let Some(trail) = self.config.audit.as_ref().filter(|_| opcode != OpCode::Sync) else { return };
        trail.record(AuditEvent::Write(ClientWrite {
            session: conn.session,
            address: conn.peer.ip(),
            who: conn.identities.clone(),
            opcode,
            request,
            reply: reply.map(|(err, body)| (err, body.to_vec())),
        }));
    }

    /// Hanging up before the reply must not be a way to write unseen.
    pub(crate) fn audit_unanswered(&self, conn: &Conn) {
        for queued in &conn.queue {
            if let Work::Forwarded { request: Some(request) } = &queued.work {
                self.audit(conn, queued.opcode, request.clone(), None);
            }
        }
    }

    pub(crate) fn audit_orphans(&self, session: SessionId, paths: &[u8]) {
        if let Some(trail) = self.config.audit.as_ref().filter(|_| self.index == 0) {
            trail.record(AuditEvent::Orphans(session, paths.to_vec()));
        }
    }
}
