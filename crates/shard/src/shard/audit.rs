//! A shard's part in the audit log.

use bytes::Bytes;
use proto::{ErrorCode, OpCode, SessionId};

use crate::connection::Conn;
use crate::outbox::{AuditedWrite, DriverTask};
use crate::request_queue::Work;
use crate::shard::ShardState;

impl ShardState {
    #[cold]
    pub(crate) fn audit(
        &mut self,
        conn: &Conn,
        opcode: OpCode,
        request: Bytes,
        reply: Option<(ErrorCode, &[u8])>,
    ) {
        if !self.config.is_audited || opcode == OpCode::Sync {
            return;
        }
        self.outbox.ask_driver(DriverTask::AuditWrite(AuditedWrite {
            session: conn.session,
            address: conn.peer.ip(),
            who: conn.identities.clone(),
            opcode,
            request,
            reply: reply.map(|(err, body)| (err, body.to_vec())),
        }));
    }

    /// Hanging up before the reply must not be a way to write unseen.
    pub(crate) fn audit_unanswered(&mut self, conn: &Conn) {
        for queued in conn.queue.iter() {
            if let Work::Forwarded { request: Some(request), .. } = &queued.work {
                self.audit(conn, queued.head.opcode, request.clone(), None);
            }
        }
    }

    pub(crate) fn audit_deleted_ephemerals(&mut self, session: SessionId, paths: &[u8]) {
        if self.config.is_audited && self.index == 0 {
            self.outbox.ask_driver(DriverTask::AuditDeletedEphemerals { session, paths: paths.to_vec() });
        }
    }
}
