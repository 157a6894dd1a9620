//! Learners' requests that came while nothing could be proposed.

use std::collections::VecDeque;

use proto::SessionId;
use proto::quorum::Forwarded;
use state::acl::Identities;

use crate::learner_master::{LearnerError, LearnerRequest};
use crate::links::LinkId;

/// Learners limit what they forward, so only a faulty one reaches this.
const BYTES_MAX: usize = 512 << 20;

pub(super) enum Backlogged {
    Request { session: SessionId, cxid: i32, opcode: i32, body: Box<[u8]>, who: Identities },
    Revalidate { session: SessionId, timeout_ms: i32 },
}

struct BacklogEntry {
    link: LinkId,
    bytes: usize,
    request: Backlogged,
}

#[derive(Default)]
pub(super) struct Backlog {
    entries: VecDeque<BacklogEntry>,
    bytes: usize,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(
        &mut self,
        link: LinkId,
        request: LearnerRequest<'_>,
        packet_len: usize,
    ) -> Result<(), LearnerError> {
        let bytes = packet_len + size_of::<Backlogged>();
        if self.bytes + bytes > BYTES_MAX {
            return Err(LearnerError::Protocol("it forwards more than the leader can queue"));
        }
        let request = match request {
            LearnerRequest::Request(Forwarded { session, cxid, opcode, body }, who) => {
                Backlogged::Request { session, cxid, opcode, body: body.into(), who: who.decode()?.into() }
            }
            LearnerRequest::Revalidate { session, timeout_ms } => {
                Backlogged::Revalidate { session, timeout_ms }
            }
        };
        self.bytes += bytes;
        self.entries.push_back(BacklogEntry { link, bytes, request });
        Ok(())
    }

    pub fn pop(&mut self) -> Option<(LinkId, Backlogged)> {
        let entry = self.entries.pop_front()?;
        self.bytes -= entry.bytes;
        Some((entry.link, entry.request))
    }
}
