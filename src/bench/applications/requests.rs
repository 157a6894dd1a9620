//! Building and sending the applications' requests.

use proto::write::{Create, MultiHeader, Write};
use proto::{Acl, ErrorCode, OpCode};

use crate::client::{Error, ZkClient, ZkRequest};

pub(super) fn create<'a>(path: &'a str, data: &'a [u8], flags: i32) -> Write<'a> {
    let opcode = OpCode::Create;
    let acl = Acl::OPEN.into();
    Write::Create(Create { opcode, path: path.into(), data: Some(data), acl, flags, ttl_ms: -1 })
}

pub(super) fn multi<'a>(parts: impl IntoIterator<Item = Write<'a>>) -> ZkRequest<'a> {
    ZkRequest::Write(Write::Multi(parts.into_iter().collect()))
}

/// Keeps up to `depth` requests in flight. Each must succeed, a multi in all its parts.
pub(super) fn call_all<'a>(
    client: &mut ZkClient,
    depth: usize,
    requests: impl IntoIterator<Item = ZkRequest<'a>>,
) -> Result<(), Error> {
    let mut requests = requests.into_iter();
    let mut are_multis = std::collections::VecDeque::new();
    loop {
        for request in requests.by_ref().take(depth - are_multis.len()) {
            are_multis.push_back(matches!(request, ZkRequest::Write(Write::Multi(_))));
            client.queue(&request);
        }
        let Some(is_multi) = are_multis.pop_front() else { return Ok(()) };
        let first_part =
            client.await_reply(|body| is_multi.then(|| MultiHeader::decode(body)).transpose())?;
        if let Some(part) = first_part.filter(|part| part.code == OpCode::Error as i32) {
            // A part before the one that failed has no error of its own.
            let code = ErrorCode::from_code(part.err).filter(|&code| code != ErrorCode::Ok);
            return Err(Error::Refused(code.unwrap_or(ErrorCode::RuntimeInconsistency)));
        }
    }
}
