//! On a learner: sending this server's requests to the leader. In any role: answering their syncs.

use proto::quorum::Forwarded;
use proto::{OpCode, SessionId};
use state::messages::{CloseReason, Item};
use zab::{Forwarding, Sessions, UpstreamMessage};

use super::ReplicaState;
use crate::clients::{RequestKind, ResumeOutcome, SessionPhase, Synced};

/// The body of a sync of `/`.
const SYNC_BODY: &[u8] = b"\0\0\0\x01/";

impl Forwarding for ReplicaState {
    fn forward(&mut self, sync_asks_quorum: bool, send: &mut dyn FnMut(UpstreamMessage<'_>)) {
        if self.clients.send_proofs() {
            let session = self.unused_session_id();
            let request = |opcode: OpCode, body| Forwarded { session, cxid: 0, opcode: opcode as i32, body };
            if !sync_asks_quorum {
                // This changes nothing, but needs a quorum, and the sync waits for it.
                send(UpstreamMessage::Request(request(OpCode::CloseSession, &[]), &[]));
            }
            send(UpstreamMessage::Request(request(OpCode::Sync, SYNC_BODY), &[]));
        }
        while let Some(request) = self.clients.next_unsent() {
            let session = request.session;
            let forwarded =
                |opcode: OpCode, body| Forwarded { session, cxid: request.cxid, opcode: opcode as i32, body };
            match &request.kind {
                RequestKind::Write { opcode, body, identities, .. } if self.way_back.is_led_by_3_4() => {
                    let write = self.write_for_3_4_leader(*opcode, body, identities);
                    let mut body = Vec::new();
                    write.encode(&mut body);
                    let forwarded = Forwarded { body: &body, ..forwarded(write.opcode(), &[]) };
                    send(UpstreamMessage::Request(forwarded, identities.as_slice()))
                }
                // This server makes the Stat itself, and every release can read the txn of a plain create.
                RequestKind::Write { opcode: OpCode::Create2, body, identities, .. } => {
                    send(UpstreamMessage::Request(forwarded(OpCode::Create, body), identities.as_slice()))
                }
                RequestKind::Write { opcode, body, identities, .. } => {
                    send(UpstreamMessage::Request(forwarded(*opcode, body), identities.as_slice()))
                }
                RequestKind::Open { timeout_ms, .. } => {
                    let open = Forwarded {
                        body: &timeout_ms.to_be_bytes(),
                        ..forwarded(OpCode::CreateSession, &[])
                    };
                    send(UpstreamMessage::Request(open, &[]));
                }
                kind => {
                    if let RequestKind::Resume { timeout_ms } = kind
                        && !self.local_sessions.contains(session)
                    {
                        send(UpstreamMessage::Revalidate { session, timeout_ms: *timeout_ms });
                    }
                    // After a resume, the sync lets all that the old connection sent come out first.
                    send(UpstreamMessage::Request(forwarded(OpCode::Sync, SYNC_BODY), &[]));
                }
            }
            self.clients.mark_sent(request);
        }
    }

    fn on_synced(&mut self) {
        match self.clients.take_synced() {
            Synced::Request(request) => {
                if let Some(view) = self.stream.committed().filter(|_| request.follows_read).cloned() {
                    self.stream.send_now(Item::View(view));
                }
                self.answer_sync(&request).into_iter().flatten().for_each(|item| self.stream.send_now(item));
            }
            Synced::Proofs(proofs) => {
                proofs.into_iter().for_each(|proof| self.stream.send_now(Item::Proven(proof)))
            }
            Synced::OutOfOrder(session) => self.close_now(session, CloseReason::NotServing),
            Synced::NobodyWaits => {}
        }
    }

    fn on_session_invalid(&mut self, session: SessionId) {
        if let Some(SessionPhase::Resuming(outcome)) =
            self.clients.get_mut(session).map(|client| &mut client.phase)
        {
            *outcome = ResumeOutcome::Expired;
        }
    }
}
