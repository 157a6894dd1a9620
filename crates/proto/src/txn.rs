//! Txns: the results of writes, as the log holds them and as leaders propose them.

use std::borrow::Cow;

use super::{Acl, DecodeError, OpCode, Put, Reader, SessionId, Zxid};

/// The only digest version that ZooKeeper has released since 3.6.0.
pub const DIGEST_VERSION: i32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Txn<'a> {
    pub header: TxnHeader,
    pub change: Change<'a>,
    /// The tree's digest after this txn.
    pub digest: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TxnHeader {
    pub session: SessionId,
    pub cxid: i32,
    pub zxid: Zxid,
    /// The leader's wall clock, in milliseconds.
    pub time: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change<'a> {
    CreateSession {
        timeout_ms: i32,
    },
    /// The list is absent before 3.6. Whatever else the session owns goes too.
    CloseSession {
        ephemerals: Option<Vec<Cow<'a, str>>>,
    },
    /// A refused write, which changes nothing.
    Error(i32),
    Create(NewNode<'a>),
    /// `reaped` marks the removal of an emptied container or an expired TTL node.
    Delete {
        path: Cow<'a, str>,
        reaped: bool,
    },
    SetData {
        path: Cow<'a, str>,
        data: Option<&'a [u8]>,
        version: i32,
    },
    /// New data for `/zookeeper/config`.
    Reconfig {
        path: Cow<'a, str>,
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: Cow<'a, str>,
        acl: Cow<'static, [Acl]>,
        version: i32,
    },
    Check {
        path: Cow<'a, str>,
        version: i32,
    },
    /// Has no effect at all if any part is an error.
    Multi(Vec<Change<'a>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewNode<'a> {
    pub path: Cow<'a, str>,
    pub data: Option<&'a [u8]>,
    pub acl: Cow<'static, [Acl]>,
    pub kind: NewKind,
    /// The parent's stored cversion afterwards; -1 means one more than now.
    pub parent_cversion: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewKind {
    /// `with_stat` tells create2 from create.
    Plain {
        ephemeral: bool,
        with_stat: bool,
    },
    Container,
    Ttl {
        ttl_ms: i64,
    },
}

impl TxnHeader {
    #[inline]
    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            session: SessionId(input.i64()?),
            cxid: input.i32()?,
            zxid: Zxid(input.i64()?),
            time: input.i64()?,
        })
    }
}

impl<'a> Txn<'a> {
    /// What a digest adds to an encoded txn: its version and its value.
    pub const DIGEST_LEN: usize = 4 + 8;
    /// The header and the opcode.
    pub const HEADER_LEN: usize = 8 + 4 + 8 + 8 + 4;

    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(bytes);
        let header = TxnHeader::decode(input)?;
        let change = match input.i32()? {
            code if code == OpCode::Multi as i32 => {
                let parts = input.vector(|input| {
                    let code = input.i32()?;
                    match Change::decode(code, &mut Reader::new(input.buffer()?.unwrap_or_default()))? {
                        Change::CreateSession { .. }
                        | Change::CloseSession { .. }
                        | Change::Reconfig { .. } => {
                            Err(DecodeError::BadValue("the type of a multi's part", code.into()))
                        }
                        part => Ok(part),
                    }
                })?;
                Change::Multi(parts.unwrap_or_default())
            }
            code => Change::decode(code, input)?,
        };
        let digest = match (input.i32(), input.i64()) {
            (Ok(DIGEST_VERSION), Ok(digest)) => Some(digest as u64),
            _ => None,
        };
        Ok(Self { header, change, digest })
    }

    /// The type of an encoded txn. `None` if the txn is cut short or its type is unknown.
    #[inline]
    pub fn peek_opcode(bytes: &[u8]) -> Option<OpCode> {
        let input = &mut Reader::new(bytes);
        TxnHeader::decode(input).ok()?;
        OpCode::from_code(input.i32().ok()?)
    }

    /// The [`TxnHeader::time`] of an encoded txn.
    #[inline]
    pub fn peek_time(bytes: &[u8]) -> Option<i64> {
        TxnHeader::decode(&mut Reader::new(bytes)).ok().map(|header| header.time)
    }

    /// The first field after the header of an encoded txn. For nearly every type, that is the path.
    #[inline]
    pub fn peek_path(bytes: &[u8]) -> Option<&[u8]> {
        Reader::new(bytes.get(Self::HEADER_LEN..)?).buffer().ok()?
    }

    pub fn encode(&self, out: &mut impl Put) {
        // Assembled first, so that `out` checks its capacity once.
        let mut head = [0; Txn::HEADER_LEN];
        head[..8].copy_from_slice(&self.header.session.0.to_be_bytes());
        head[8..12].copy_from_slice(&self.header.cxid.to_be_bytes());
        head[12..20].copy_from_slice(&self.header.zxid.0.to_be_bytes());
        head[20..28].copy_from_slice(&self.header.time.to_be_bytes());
        head[28..].copy_from_slice(&(self.change.opcode() as i32).to_be_bytes());
        out.put_slice(&head);
        self.change.encode(out);
        self.encode_digest(out);
    }

    /// The end of the encoding, for a txn that was encoded before its digest was known.
    pub fn encode_digest(&self, out: &mut impl Put) {
        // After a closeSession without a list, a digest would be read as the list.
        if let Some(digest) =
            self.digest.filter(|_| !matches!(self.change, Change::CloseSession { ephemerals: None }))
        {
            out.put_i32(DIGEST_VERSION);
            out.put_u64(digest);
        }
    }
}

impl<'a> Change<'a> {
    pub fn opcode(&self) -> OpCode {
        match self {
            Self::CreateSession { .. } => OpCode::CreateSession,
            Self::CloseSession { .. } => OpCode::CloseSession,
            Self::Error(_) => OpCode::Error,
            Self::Create(node) => match node.kind {
                NewKind::Plain { with_stat: false, .. } => OpCode::Create,
                NewKind::Plain { with_stat: true, .. } => OpCode::Create2,
                NewKind::Container => OpCode::CreateContainer,
                NewKind::Ttl { .. } => OpCode::CreateTtl,
            },
            Self::Delete { reaped: false, .. } => OpCode::Delete,
            Self::Delete { reaped: true, .. } => OpCode::DeleteContainer,
            Self::SetData { .. } => OpCode::SetData,
            Self::Reconfig { .. } => OpCode::Reconfig,
            Self::SetAcl { .. } => OpCode::SetAcl,
            Self::Check { .. } => OpCode::Check,
            Self::Multi(_) => OpCode::Multi,
        }
    }

    fn decode(code: i32, input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let unknown = DecodeError::BadValue("the type of a txn", code.into());
        let opcode = OpCode::from_code(code).ok_or(unknown)?;
        Ok(match opcode {
            OpCode::CreateSession => Self::CreateSession { timeout_ms: input.i32()? },
            OpCode::CloseSession if input.is_empty() => Self::CloseSession { ephemerals: None },
            OpCode::CloseSession => match input.vector(Reader::text) {
                Ok(paths) => Self::CloseSession { ephemerals: Some(paths.unwrap_or_default()) },
                // With `closeSessionTxn.enabled=false`, ZooKeeper puts the digest where the list would be.
                Err(_) => {
                    *input = Reader::new(&[]);
                    Self::CloseSession { ephemerals: None }
                }
            },
            OpCode::Error => Self::Error(input.i32()?),
            OpCode::Create | OpCode::Create2 | OpCode::CreateContainer | OpCode::CreateTtl => {
                Self::Create(NewNode::decode(opcode, input)?)
            }
            OpCode::Delete | OpCode::DeleteContainer => {
                Self::Delete { path: input.text()?, reaped: opcode == OpCode::DeleteContainer }
            }
            OpCode::SetData => {
                Self::SetData { path: input.text()?, data: input.buffer()?, version: input.i32()? }
            }
            OpCode::Reconfig => {
                Self::Reconfig { path: input.text()?, data: input.buffer()?, version: input.i32()? }
            }
            OpCode::SetAcl => Self::SetAcl {
                path: input.text()?,
                acl: Acl::decode_list(input)?.unwrap_or_default(),
                version: input.i32()?,
            },
            OpCode::Check => Self::Check { path: input.text()?, version: input.i32()? },
            _ => return Err(unknown),
        })
    }

    fn encode(&self, out: &mut impl Put) {
        match self {
            Self::CreateSession { timeout_ms: value } | Self::Error(value) => out.put_i32(*value),
            Self::CloseSession { ephemerals: None } => {}
            Self::CloseSession { ephemerals: Some(paths) } => {
                out.put_vector(paths, |path, out| out.put_text(path))
            }
            Self::Create(node) => node.encode(out),
            Self::Delete { path, .. } => out.put_text(path),
            Self::SetData { path, data, version } | Self::Reconfig { path, data, version } => {
                out.put_text(path);
                out.put_buffer(*data);
                out.put_i32(*version);
            }
            Self::SetAcl { path, acl, version } => {
                out.put_text(path);
                Acl::encode_list(acl, out);
                out.put_i32(*version);
            }
            Self::Check { path, version } => {
                out.put_text(path);
                out.put_i32(*version);
            }
            Self::Multi(parts) => out.put_vector(parts, |part, out| {
                out.put_i32(part.opcode() as i32);
                out.put_framed(|out| part.encode(out));
            }),
        }
    }
}

impl<'a> NewNode<'a> {
    fn decode(opcode: OpCode, input: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let (path, data) = (input.text()?, input.buffer()?);
        let acl = Acl::decode_list(input)?.unwrap_or_default();
        let (parent_cversion, kind) = match opcode {
            OpCode::CreateContainer => (input.i32()?, NewKind::Container),
            OpCode::CreateTtl => (input.i32()?, NewKind::Ttl { ttl_ms: input.i64()? }),
            _ => {
                let kind = NewKind::Plain { ephemeral: input.bool()?, with_stat: opcode == OpCode::Create2 };
                // Records from before 3.4 end here.
                (if input.is_empty() { -1 } else { input.i32()? }, kind)
            }
        };
        Ok(Self { path, data, acl, kind, parent_cversion })
    }

    fn encode(&self, out: &mut impl Put) {
        out.put_text(&self.path);
        out.put_buffer(self.data);
        Acl::encode_list(&self.acl, out);
        if let NewKind::Plain { ephemeral, .. } = self.kind {
            out.put_bool(ephemeral);
        }
        out.put_i32(self.parent_cversion);
        if let NewKind::Ttl { ttl_ms } = self.kind {
            out.put_i64(ttl_ms);
        }
    }
}
