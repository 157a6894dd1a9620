//! What a request counts for against a rate. A reply's length is estimated from the tree beforehand, so that
//! a long reply waits before it is made.

use std::borrow::Cow;

use proto::read::{Read, ReplyHeader, SetWatches};
use proto::write::{MultiHeader, Write};
use proto::{OpCode, Reader, SessionId};
use state::tree::TreeData;

use crate::rules::Subject;

const STAT_LEN: usize = 68;
/// The length of a list of children is estimated from this many.
const CHILDREN_MEASURED: usize = 16;
/// The length of a session's list of ephemerals is taken from at most this many.
const EPHEMERALS_MEASURED: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub requests: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct RequestCost<'a> {
    /// The path of each operation, with its bytes in both directions.
    parts: Vec<(Cow<'a, str>, usize)>,
    /// Of the whole request and its reply.
    bytes: usize,
    /// Its parts together count as one request.
    is_one_request: bool,
}

impl<'a> RequestCost<'a> {
    /// `body` may be only the start of the `frame_len` bytes.
    pub fn new(
        opcode: OpCode,
        body: &'a [u8],
        frame_len: usize,
        session: SessionId,
        tree: &TreeData,
    ) -> Self {
        let mut cost = Self { bytes: frame_len + ReplyHeader::FRAMED_LEN, ..Self::default() };
        match opcode {
            OpCode::Multi => {
                if let Ok(Write::Multi(parts)) = Write::decode(opcode, body) {
                    cost.parts.extend(parts.into_iter().filter_map(written));
                }
            }
            OpCode::MultiRead => {
                let Ok(Read::Multi(parts)) = Read::decode(opcode, body) else { return cost };
                for (opcode, part) in parts {
                    if let Read::GetData { path, .. } | Read::GetChildren { path, .. } = part {
                        let reply_len = reply_len(opcode, &path, session, tree);
                        cost.bytes += reply_len;
                        let len = path.len() + reply_len;
                        cost.parts.push((path, len));
                    }
                }
            }
            OpCode::SetWatches | OpCode::SetWatches2 => {
                let lists = SetWatches::decode(opcode, body).map(|set| set.lists).unwrap_or_default();
                for mut paths in lists.into_iter().filter_map(|(_, paths)| paths).map(Reader::new) {
                    while let Ok(path) = paths.text() {
                        let len = path.len();
                        cost.parts.push((path, len));
                    }
                }
            }
            OpCode::Reconfig | OpCode::WhoAmI => {}
            _ => {
                if let Ok(path) = Reader::new(body).nullable_text().map(Option::unwrap_or_default) {
                    cost.bytes += reply_len(opcode, &path, session, tree);
                    cost.parts.push((path, cost.bytes));
                }
            }
        }
        cost
    }

    pub fn count_as_one_request(&mut self) {
        self.is_one_request = true;
    }

    pub fn to(&self, subject: &Subject) -> Cost {
        let (parts, bytes) = if subject.is_subtree() {
            let within = self.parts.iter().filter(|(path, _)| subject.has_path(path));
            within.fold((0, 0), |(parts, bytes), (_, len)| (parts + 1, bytes + len))
        } else {
            (self.parts.len().max(1), self.bytes)
        };
        Cost { requests: if self.is_one_request { parts.min(1) } else { parts } as u64, bytes: bytes as u64 }
    }
}

/// As much of the first path as `start` has, for a request with several parts. `None` for any other request.
pub fn first_path(opcode: OpCode, start: &[u8]) -> Option<Cow<'_, str>> {
    let input = &mut Reader::new(start);
    match opcode {
        OpCode::Multi | OpCode::MultiRead => drop(MultiHeader::decode(input)),
        OpCode::SetWatches | OpCode::SetWatches2 => {
            let _zxid = input.i64();
            while input.i32().is_ok_and(|paths_in_list| paths_in_list <= 0) {}
        }
        _ => return None,
    }
    let len = input.i32().unwrap_or(0) as usize;
    Some(String::from_utf8_lossy(input.rest().get(..len).unwrap_or(input.rest())))
}

fn written(part: Write<'_>) -> Option<(Cow<'_, str>, usize)> {
    let (path, data) = match part {
        Write::Create(create) => (create.path, create.data),
        Write::SetData { path, data, .. } => (path, data),
        Write::Delete { path, .. } | Write::Check { path, .. } => (path, None),
        _ => return None,
    };
    let len = path.len() + data.map_or(0, <[u8]>::len);
    Some((path, len))
}

fn reply_len(opcode: OpCode, path: &str, session: SessionId, tree: &TreeData) -> usize {
    match opcode {
        OpCode::Exists | OpCode::SetData | OpCode::SetAcl => STAT_LEN,
        OpCode::GetData => tree.get(path).map_or(0, |node| node.data_len() + STAT_LEN),
        OpCode::GetAcl => tree.get(path).map_or(0, |node| {
            let entries = tree.acl_of(node).iter().map(|entry| entry.who.scheme.len() + entry.who.id.len());
            entries.sum::<usize>() + STAT_LEN
        }),
        OpCode::GetChildren | OpCode::GetChildren2 => tree.get(path).map_or(0, |node| {
            let count = node.stat().num_children as usize;
            let measured = tree.children(path).take(CHILDREN_MEASURED).map(|child| 4 + child.name().len());
            measured.sum::<usize>() * count / count.clamp(1, CHILDREN_MEASURED)
        }),
        OpCode::GetEphemerals => {
            let owned = tree.ephemerals_of(session).take(EPHEMERALS_MEASURED);
            owned.filter(|owned| owned.starts_with(path)).map(|owned| 4 + owned.len()).sum()
        }
        _ => 0,
    }
}
