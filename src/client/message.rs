//! The client's side of each message.

use std::borrow::Cow;
use std::time::Duration;

use bytes::BufMut;
use proto::connect::{ConnectRequest, ConnectResponse};
use proto::read::WatcherType;
use proto::write::{ANY_VERSION, Create, Write};
use proto::{Acl, DecodeError, ErrorCode, EventKind, OpCode, Put, Reader, SessionId, Zxid};

use super::error::Error;
use super::login::Credential;

const OPERATOR_TIMEOUT: Duration = Duration::from_secs(30);
const EVENT_XID: i32 = -1;
pub(super) const PING_XID: i32 = -2;

/// All that a client needs to resume on another connection.
#[derive(Clone)]
pub struct ClientSession {
    pub id: SessionId,
    /// What the server granted; before the handshake, what to ask for.
    pub timeout: Duration,
    pub last_zxid: Zxid,
    /// Whether a read-only server is acceptable.
    pub accepts_read_only: bool,
    password: Vec<u8>,
}

impl ClientSession {
    /// Asks for a new session.
    pub fn request(timeout: Duration) -> Self {
        Self {
            id: SessionId::NONE,
            timeout,
            last_zxid: Zxid::ZERO,
            accepts_read_only: false,
            password: vec![0; 16],
        }
    }

    /// Asks for a session for one of the operator's commands.
    pub fn operator() -> Self {
        Self::request(OPERATOR_TIMEOUT)
    }

    pub(super) fn encode_connect_request(&self, out: &mut Vec<u8>) {
        let request = ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: i32::try_from(self.timeout.as_millis()).unwrap_or(i32::MAX),
            session: self.id,
            password: &self.password,
            read_only: Some(self.accepts_read_only),
        };
        request.encode(out);
    }

    pub(super) fn accept_connect_response(&mut self, frame: &[u8]) -> Result<(), Error> {
        let response = ConnectResponse::decode(frame)?;
        if response.timeout_ms <= 0 {
            return Err(Error::Expired);
        }
        self.id = response.session;
        self.password = response.password.to_vec();
        self.timeout = Duration::from_millis(response.timeout_ms as u64);
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub enum ZkRequest<'a> {
    GetData {
        path: &'a str,
        watch: bool,
    },
    Sync {
        path: &'a str,
    },
    Write(Write<'a>),
    Exists {
        path: &'a str,
        watch: bool,
    },
    /// The reply has the Stat too.
    GetChildren {
        path: &'a str,
        watch: bool,
    },
    GetAcl {
        path: &'a str,
    },
    CountDescendants {
        path: &'a str,
    },
    GetEphemerals {
        prefix: &'a str,
    },
    WhoAmI,
    AddWatch {
        path: &'a str,
        recursive: bool,
    },
    RemoveWatches {
        path: &'a str,
        which: WatcherType,
    },
    /// The lists are those of data, exists, child, persistent and recursive watches.
    SetWatches {
        since: Zxid,
        lists: [&'a [&'a str]; 5],
    },
    Auth(&'a Credential),
    Sasl(&'a [u8]),
}

impl<'a> ZkRequest<'a> {
    pub const CLOSE: Self = Self::Write(Write::CloseSession);

    /// A persistent znode that is open to all.
    #[inline]
    pub fn create(path: impl Into<Cow<'a, str>>, data: &'a [u8]) -> Self {
        let opcode = OpCode::Create;
        let acl = Cow::Borrowed(Acl::OPEN);
        let create = Create { opcode, path: path.into(), data: Some(data), acl, flags: 0, ttl_ms: -1 };
        Self::Write(Write::Create(create))
    }

    #[inline]
    pub fn set(path: &'a str, data: &'a [u8]) -> Self {
        Self::Write(Write::SetData { path: path.into(), data: Some(data), version: ANY_VERSION })
    }

    pub fn delete(path: impl Into<Cow<'a, str>>) -> Self {
        Self::Write(Write::Delete { path: path.into(), version: ANY_VERSION })
    }

    #[inline]
    pub(super) fn encode(&self, xid: i32, out: &mut Vec<u8>) {
        out.put_i32(xid);
        match self {
            Self::GetData { path, watch } => with_path(OpCode::GetData, path, out).put_bool(*watch),
            Self::Sync { path } => _ = with_path(OpCode::Sync, path, out),
            Self::Write(write) => {
                out.put_i32(write.opcode() as i32);
                write.encode(out);
            }
            Self::Exists { path, watch } => with_path(OpCode::Exists, path, out).put_bool(*watch),
            Self::GetChildren { path, watch } => with_path(OpCode::GetChildren2, path, out).put_bool(*watch),
            Self::GetAcl { path } => _ = with_path(OpCode::GetAcl, path, out),
            Self::CountDescendants { path } => _ = with_path(OpCode::GetAllChildrenNumber, path, out),
            Self::GetEphemerals { prefix } => _ = with_path(OpCode::GetEphemerals, prefix, out),
            Self::WhoAmI => out.put_i32(OpCode::WhoAmI as i32),
            Self::AddWatch { path, recursive } => {
                with_path(OpCode::AddWatch, path, out).put_i32((*recursive).into())
            }
            Self::RemoveWatches { path, which } => {
                with_path(OpCode::RemoveWatches, path, out).put_i32(match which {
                    WatcherType::Children => 1,
                    WatcherType::Data => 2,
                    WatcherType::Any => 3,
                    WatcherType::Persistent => 4,
                    WatcherType::PersistentRecursive => 5,
                })
            }
            Self::SetWatches { since, lists } => {
                // Servers before 3.6 know only the first form.
                let is_classic = lists[3].is_empty() && lists[4].is_empty();
                let (opcode, count) =
                    if is_classic { (OpCode::SetWatches, 3) } else { (OpCode::SetWatches2, 5) };
                out.put_i32(opcode as i32);
                out.put_i64(since.0);
                lists[..count].iter().for_each(|list| out.put_vector(list, |path, out| out.put_text(path)));
            }
            Self::Sasl(token) => {
                out.put_i32(OpCode::Sasl as i32);
                out.put_buffer(Some(token));
            }
            Self::Auth(Credential { scheme, secret }) => {
                out.put_i32(OpCode::Auth as i32);
                out.put_i32(0);
                out.put_text(scheme);
                out.put_text(secret);
            }
        }
    }
}

/// Begins a request whose first field is a path.
#[inline]
fn with_path<'o>(opcode: OpCode, path: &str, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
    out.put_i32(opcode as i32);
    out.put_text(path);
    out
}

#[derive(Debug, PartialEq)]
pub enum ServerMessage<'a> {
    Reply(ZkReply<'a>),
    Event(WatchedEvent<'a>),
    Pong,
}

#[derive(Debug, PartialEq)]
pub struct ZkReply<'a> {
    pub xid: i32,
    pub zxid: Zxid,
    /// The body, or why there is none.
    pub outcome: Result<&'a [u8], ErrorCode>,
}

#[derive(Debug, PartialEq)]
pub struct WatchedEvent<'a> {
    pub kind: EventKind,
    /// The zxid of the txn that caused the event, or -1.
    pub zxid: Zxid,
    pub path: Cow<'a, str>,
}

impl<'a> ServerMessage<'a> {
    #[inline]
    pub(super) fn decode(frame: &'a [u8]) -> Result<Self, DecodeError> {
        let mut input = Reader::new(frame);
        let xid = input.i32()?;
        let zxid = Zxid(input.i64()?);
        let code = input.i32()?;
        Ok(match (xid, code) {
            (PING_XID, _) => Self::Pong,
            (EVENT_XID, _) => {
                let code = input.i32()?;
                let _state = input.i32()?;
                let unknown = DecodeError::BadValue("the type of an event", code.into());
                Self::Event(WatchedEvent {
                    kind: EventKind::from_code(code).ok_or(unknown)?,
                    zxid,
                    path: input.text()?,
                })
            }
            (_, 0) => Self::Reply(ZkReply { xid, zxid, outcome: Ok(input.rest()) }),
            _ => {
                let unknown = DecodeError::BadValue("an error code", code.into());
                Self::Reply(ZkReply { xid, zxid, outcome: Err(ErrorCode::from_code(code).ok_or(unknown)?) })
            }
        })
    }
}
