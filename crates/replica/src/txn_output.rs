//! What clients are told of a txn: its events, and the reply to the write that caused it.

use std::vec;

use proto::txn::{Change, NewKind};
use proto::write::{MultiHeader, Write};
use proto::{ErrorCode, EventKind, OpCode, Put, Stat, Zxid};
use state::acl::AclList;
use state::messages::{Batch, Item};
use state::tree::ApplyListener;

use super::clients::{InFlightRequest, RequestKind};

pub(crate) struct OutputBuilder<'a> {
    pub batch: &'a mut Batch,
    pub zxid: Zxid,
    /// Receives the reply's body, if a client of this server waits for it.
    pub body: Option<&'a mut Vec<u8>>,
    /// For a multi that is awaited: the parts of its request that are yet to be answered.
    pub parts: Option<vec::IntoIter<Write<'a>>>,
    /// The awaited request is a create2, whose txn may be a plain create.
    pub wants_stat: bool,
}

pub(crate) fn is_create2(pending: &InFlightRequest) -> bool {
    matches!(pending.kind, RequestKind::Write { opcode: OpCode::Create2, .. })
}

/// The txn of a multi does not say which of its creates want a Stat, so the request is read again.
pub(crate) fn parts_of(pending: &InFlightRequest) -> Option<vec::IntoIter<Write<'_>>> {
    let RequestKind::Write { opcode: OpCode::Multi, body, .. } = &pending.kind else { return None };
    let Ok(Write::Multi(parts)) = Write::decode(OpCode::Multi, body) else { return None };
    Some(parts.into_iter())
}

impl ApplyListener for OutputBuilder<'_> {
    fn event(&mut self, kind: EventKind, path: &str, acl: Option<&AclList>) {
        let path = self.batch.keep(path.as_bytes());
        self.batch.items.push(Item::Event { zxid: self.zxid, kind, path, acl: acl.cloned() });
    }

    fn applied(&mut self, change: &Change<'_>, stat: Option<Stat>) {
        let Some(body) = self.body.as_deref_mut() else { return };
        let part = self.parts.as_mut().and_then(Iterator::next);
        let result = match change {
            Change::Create(_) if self.wants_stat => OpCode::Create2,
            Change::Create(_) if matches!(&part, Some(Write::Create(asked)) if asked.opcode == OpCode::Create2) => {
                OpCode::Create2
            }
            Change::Create(node) if !matches!(node.kind, NewKind::Plain { with_stat: false, .. }) => {
                OpCode::Create2
            }
            change => change.opcode(),
        };
        if part.is_some() {
            MultiHeader::entry(result, 0).encode(body);
        }
        match change {
            Change::Create(node) => body.put_text(&node.path),
            Change::Reconfig { data, .. } => body.put_buffer(*data),
            _ => {}
        }
        if matches!(result, OpCode::Create2 | OpCode::SetData | OpCode::SetAcl | OpCode::Reconfig) {
            stat.unwrap_or_default().encode(body);
        }
    }
}

/// Completes the body that a [`OutputBuilder`] began, and returns the code for the reply's header.
/// `translate` may reword an error.
pub(crate) fn finish(
    change: &Change<'_>,
    body: &mut Vec<u8>,
    translate: impl Fn(ErrorCode) -> ErrorCode,
) -> ErrorCode {
    let error_of = |change: &Change<'_>| match change {
        Change::Error(code) => Some(translate(ErrorCode::from_code(*code).unwrap_or(ErrorCode::SystemError))),
        _ => None,
    };
    let Change::Multi(parts) = change else { return error_of(change).unwrap_or(ErrorCode::Ok) };
    match parts.iter().find_map(error_of) {
        Some(ErrorCode::SessionMoved) => return ErrorCode::SessionMoved,
        Some(_) => parts
            .iter()
            .for_each(|part| MultiHeader::encode_error(error_of(part).unwrap_or(ErrorCode::Ok) as i32, body)),
        None => {}
    }
    MultiHeader::END.encode(body);
    ErrorCode::Ok
}
