//! What a shard hands to the audit log.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::Sender;
use proto::{ErrorCode, OpCode, SessionId};
use state::acl::Identities;

pub enum AuditEvent {
    Start,
    Write(ClientWrite),
    /// The ephemeral znodes that were deleted with a session, one path on each line.
    Orphans(SessionId, Vec<u8>),
    /// The writer signals the sender once this event is written.
    Stop(Sender<()>),
}

pub struct ClientWrite {
    pub session: SessionId,
    pub address: IpAddr,
    pub who: Arc<Identities>,
    pub opcode: OpCode,
    pub request: Bytes,
    /// `None` if the connection ended first, which does not keep the write from taking effect.
    pub reply: Option<(ErrorCode, Vec<u8>)>,
}

impl AuditEvent {
    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Write(write) => write.request.len() + write.reply.as_ref().map_or(0, |r| r.1.len()),
                Self::Orphans(_, paths) => paths.len(),
                Self::Start | Self::Stop(_) => 0,
            }
    }
}
