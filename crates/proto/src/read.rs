//! Requests that a server answers without changing the tree, and what frames every reply.

use std::borrow::Cow;

use super::write::MultiHeader;
use super::{DecodeError, ErrorCode, EventKind, OpCode, Put, Reader, Zxid};

pub const EVENT_XID: i32 = -1;
pub const PING_XID: i32 = -2;

#[derive(Clone, Debug, PartialEq)]
pub enum Read<'a> {
    Ping,
    Exists {
        path: Cow<'a, str>,
        watch: bool,
    },
    GetData {
        path: Cow<'a, str>,
        watch: bool,
    },
    GetChildren {
        path: Cow<'a, str>,
        watch: bool,
        with_stat: bool,
    },
    GetAcl {
        path: Cow<'a, str>,
    },
    GetAllChildrenNumber {
        path: Cow<'a, str>,
    },
    GetEphemerals {
        prefix: Cow<'a, str>,
    },
    WhoAmI,
    /// Of `GetData` and `GetChildren`, with their watch flags cleared.
    Multi(Vec<(OpCode, Read<'a>)>),
    AddWatch {
        path: Cow<'a, str>,
        recursive: bool,
    },
    CheckWatches {
        path: Cow<'a, str>,
        which: WatcherType,
    },
    RemoveWatches {
        path: Cow<'a, str>,
        which: WatcherType,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatcherType {
    Children,
    Data,
    Any,
    Persistent,
    PersistentRecursive,
}

/// The watches that a client restores on a new connection.
#[derive(Clone, Debug, PartialEq)]
pub struct SetWatches<'a> {
    pub last_zxid_seen: Zxid,
    /// The paths of each list, checked and left encoded: there may be a million. `None` is a null list.
    pub lists: Vec<(WatchList, Option<&'a [u8]>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchList {
    Data,
    Exists,
    Child,
    Persistent,
    Recursive,
}

impl<'a> Read<'a> {
    /// Surplus bytes are ignored.
    #[inline]
    pub fn decode(opcode: OpCode, body: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(body);
        Ok(match opcode {
            OpCode::Ping => Self::Ping,
            OpCode::Exists => Self::Exists { path: input.text()?, watch: input.bool()? },
            OpCode::GetData => Self::GetData { path: input.text()?, watch: input.bool()? },
            OpCode::GetChildren | OpCode::GetChildren2 => Self::GetChildren {
                path: input.text()?,
                watch: input.bool()?,
                with_stat: opcode == OpCode::GetChildren2,
            },
            OpCode::GetAcl => Self::GetAcl { path: input.text()? },
            OpCode::GetAllChildrenNumber => Self::GetAllChildrenNumber { path: input.text()? },
            OpCode::GetEphemerals => {
                Self::GetEphemerals { prefix: input.nullable_text()?.unwrap_or_default() }
            }
            OpCode::WhoAmI => Self::WhoAmI,
            OpCode::MultiRead => Self::Multi(Self::decode_parts(input, usize::MAX)?),
            OpCode::AddWatch => Self::AddWatch {
                path: input.text()?,
                recursive: match input.i32()? {
                    mode @ (0 | 1) => mode == 1,
                    mode => return Err(DecodeError::BadValue("the mode of a watch", mode.into())),
                },
            },
            OpCode::CheckWatches => {
                Self::CheckWatches { path: input.text()?, which: WatcherType::decode(input)? }
            }
            OpCode::RemoveWatches => {
                Self::RemoveWatches { path: input.text()?, which: WatcherType::decode(input)? }
            }
            _ => return Err(DecodeError::BadValue("the type of a read", opcode as i64)),
        })
    }

    /// The next parts of a multiRead. Fewer than `at_most` are its last.
    pub fn decode_parts(input: &mut Reader<'a>, at_most: usize) -> Result<Vec<(OpCode, Self)>, DecodeError> {
        let mut parts = Vec::new();
        while parts.len() < at_most {
            let header = MultiHeader::decode(input)?;
            if header.done {
                break;
            }
            parts.push(match OpCode::from_code(header.code) {
                Some(opcode @ OpCode::GetData) => {
                    (opcode, Self::GetData { path: input.text()?, watch: false })
                }
                Some(opcode @ OpCode::GetChildren) => {
                    (opcode, Self::GetChildren { path: input.text()?, watch: false, with_stat: false })
                }
                _ => return Err(DecodeError::BadValue("the type of a read", header.code.into())),
            });
            let _watch = input.bool()?;
        }
        Ok(parts)
    }
}

impl WatcherType {
    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match input.i32()? {
            1 => Self::Children,
            2 => Self::Data,
            3 => Self::Any,
            4 => Self::Persistent,
            5 => Self::PersistentRecursive,
            other => return Err(DecodeError::BadValue("the type of a watcher", other.into())),
        })
    }
}

impl<'a> SetWatches<'a> {
    pub fn decode(opcode: OpCode, body: &'a [u8]) -> Result<Self, DecodeError> {
        use WatchList::*;
        let input = &mut Reader::new(body);
        let mut set = Self { last_zxid_seen: Zxid(input.i64()?), lists: Vec::new() };
        let count = if opcode == OpCode::SetWatches2 { 5 } else { 3 };
        for list in [Data, Exists, Child, Persistent, Recursive].into_iter().take(count) {
            let start = input.rest();
            let checked = input.vector(|input| input.buffer()?.map(drop).ok_or(DecodeError::Null))?;
            set.lists.push((list, checked.map(|_| &start[4..start.len() - input.rest().len()])));
        }
        Ok(set)
    }
}

/// A credential that a client presents.
pub struct Auth<'a> {
    pub scheme: Cow<'a, str>,
    pub credential: &'a [u8],
}

impl<'a> Auth<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(body);
        let _unused_type = input.i32()?;
        let scheme = input.nullable_text()?.unwrap_or_default();
        Ok(Self { scheme, credential: input.buffer()?.unwrap_or_default() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyHeader {
    pub xid: i32,
    pub zxid: Zxid,
    pub err: ErrorCode,
}

impl ReplyHeader {
    /// With the frame's length, which goes before it.
    pub const FRAMED_LEN: usize = 20;

    #[inline]
    pub fn framed(self, body_len: usize) -> [u8; Self::FRAMED_LEN] {
        let len = i32::try_from(Self::FRAMED_LEN - 4 + body_len).expect("a frame is shorter than 2 GiB");
        let mut bytes = [0; Self::FRAMED_LEN];
        bytes[0..4].copy_from_slice(&len.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.xid.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.zxid.0.to_be_bytes());
        bytes[16..20].copy_from_slice(&(self.err as i32).to_be_bytes());
        bytes
    }
}

/// Writes the whole frame of a watch event.
pub fn put_event(zxid: Zxid, kind: EventKind, path: &[u8], out: &mut impl Put) {
    const CONNECTED: i32 = 3;
    out.put_slice(&ReplyHeader { xid: EVENT_XID, zxid, err: ErrorCode::Ok }.framed(12 + path.len()));
    out.put_i32(kind as i32);
    out.put_i32(CONNECTED);
    out.put_buffer(Some(path));
}
