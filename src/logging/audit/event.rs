//! What a shard hands to the audit log.

use crossbeam_channel::Sender;
use proto::SessionId;
use shard::AuditedWrite;

pub enum AuditEvent {
    Start,
    Write(AuditedWrite),
    /// The ephemeral znodes that were deleted with a session, one path on each line.
    DeletedEphemerals(SessionId, Vec<u8>),
    /// The writer signals the sender once this event is written.
    Stop(Sender<()>),
}

impl AuditEvent {
    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Write(write) => write.request.len() + write.reply.as_ref().map_or(0, |r| r.1.len()),
                Self::DeletedEphemerals(_, paths) => paths.len(),
                Self::Start | Self::Stop(_) => 0,
            }
    }
}
