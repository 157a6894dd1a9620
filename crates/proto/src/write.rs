//! Requests that become txns, as clients and learners send them.

use std::borrow::Cow;
use std::iter;

use super::{Acl, DecodeError, OpCode, Put, Reader};

/// The version that matches every other.
pub const ANY_VERSION: i32 = -1;

#[derive(Clone, Debug, PartialEq)]
pub enum Write<'a> {
    Create(Create<'a>),
    Delete {
        path: Cow<'a, str>,
        version: i32,
    },
    SetData {
        path: Cow<'a, str>,
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: Cow<'a, str>,
        acl: Cow<'static, [Acl]>,
        version: i32,
    },
    /// Only inside a multi.
    Check {
        path: Cow<'a, str>,
        version: i32,
    },
    Multi(Vec<Write<'a>>),
    Reconfig(Reconfig<'a>),
    /// Only from a server.
    CreateSession {
        timeout_ms: i32,
    },
    CloseSession,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Create<'a> {
    /// One of the four create opcodes. It, not `flags`, makes a container.
    pub opcode: OpCode,
    pub path: Cow<'a, str>,
    pub data: Option<&'a [u8]>,
    pub acl: Cow<'static, [Acl]>,
    pub flags: i32,
    /// -1 unless the opcode is `CreateTtl`.
    pub ttl_ms: i64,
}

impl Create<'_> {
    pub const EPHEMERAL: i32 = 1;
    pub const SEQUENTIAL: i32 = 2;
    pub const CONTAINER: i32 = 4;
    pub const TTL: i32 = 5;

    pub fn has_known_flags(&self) -> bool {
        (0..=6).contains(&self.flags)
    }

    pub fn is_ephemeral(&self) -> bool {
        matches!(self.flags, 1 | 3)
    }

    pub fn is_sequential(&self) -> bool {
        matches!(self.flags, 2 | 3 | 6)
    }

    pub fn has_ttl_flags(&self) -> bool {
        matches!(self.flags, 5 | 6)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reconfig<'a> {
    pub joining: Option<Cow<'a, str>>,
    pub leaving: Option<Cow<'a, str>>,
    pub new_members: Option<Cow<'a, str>>,
    pub from_version: i64,
}

/// What stands before each entry of a multi or multiRead, in both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MultiHeader {
    pub code: i32,
    pub done: bool,
    pub err: i32,
}

impl MultiHeader {
    pub const END: Self = Self { code: -1, done: true, err: -1 };

    pub fn entry(opcode: OpCode, err: i32) -> Self {
        Self { code: opcode as i32, done: false, err }
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { code: input.i32()?, done: input.bool()?, err: input.i32()? })
    }

    pub fn encode(self, out: &mut impl Put) {
        out.put_i32(self.code);
        out.put_bool(self.done);
        out.put_i32(self.err);
    }

    /// The whole result entry of an operation that failed or was not carried out.
    pub fn encode_error(err: i32, out: &mut impl Put) {
        Self::entry(OpCode::Error, err).encode(out);
        out.put_i32(err);
    }
}

impl<'a> Write<'a> {
    /// Surplus bytes are ignored. What passes here is safe to forward to a Java leader.
    #[inline]
    pub fn decode(opcode: OpCode, body: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut Reader::new(body);
        Ok(match opcode {
            OpCode::Multi => Self::Multi(Self::decode_multi(input)?),
            OpCode::SetAcl => Self::SetAcl {
                path: input.nullable_text()?.unwrap_or_default(),
                acl: Acl::decode_list(input)?.unwrap_or_default(),
                version: input.i32()?,
            },
            OpCode::Reconfig => Self::Reconfig(Reconfig {
                joining: input.nullable_text()?,
                leaving: input.nullable_text()?,
                new_members: input.nullable_text()?,
                from_version: input.i64()?,
            }),
            OpCode::CreateSession => Self::CreateSession { timeout_ms: input.i32()? },
            OpCode::CloseSession => Self::CloseSession,
            _ => Self::decode_node_write(opcode, input, false)?,
        })
    }

    #[inline]
    fn decode_node_write(
        opcode: OpCode,
        input: &mut Reader<'a>,
        in_multi: bool,
    ) -> Result<Self, DecodeError> {
        Ok(match opcode {
            OpCode::Create | OpCode::Create2 | OpCode::CreateContainer | OpCode::CreateTtl => {
                Self::Create(Create {
                    opcode,
                    path: input.text()?,
                    data: input.buffer()?,
                    acl: match Acl::decode_list(input)? {
                        None if in_multi => return Err(DecodeError::Null),
                        acl => acl.unwrap_or_default(),
                    },
                    flags: input.i32()?,
                    ttl_ms: if opcode == OpCode::CreateTtl { input.i64()? } else { -1 },
                })
            }
            OpCode::Delete => Self::Delete { path: input.text()?, version: input.i32()? },
            OpCode::SetData => Self::SetData {
                path: input.nullable_text()?.unwrap_or_default(),
                data: input.buffer()?,
                version: input.i32()?,
            },
            OpCode::Check if in_multi => {
                Self::Check { path: input.nullable_text()?.unwrap_or_default(), version: input.i32()? }
            }
            _ => return Err(DecodeError::BadValue("the type of a write", opcode as i64)),
        })
    }

    fn decode_multi(input: &mut Reader<'a>) -> Result<Vec<Self>, DecodeError> {
        iter::from_fn(|| Self::decode_part(input).transpose()).collect()
    }

    /// The next part of a multi, or `None` at its end.
    #[inline]
    pub fn decode_part(input: &mut Reader<'a>) -> Result<Option<Self>, DecodeError> {
        let header = MultiHeader::decode(input)?;
        if header.done {
            return Ok(None);
        }
        let opcode = OpCode::from_code(header.code)
            .ok_or(DecodeError::BadValue("the type of a write", header.code.into()))?;
        let mut part = Self::decode_node_write(opcode, input, true)?;
        if let Self::Create(create) = &mut part {
            create.opcode = opcode_in_multi(create)?;
        }
        Ok(Some(part))
    }

    pub fn opcode(&self) -> OpCode {
        match self {
            Self::Create(create) => create.opcode,
            Self::Delete { .. } => OpCode::Delete,
            Self::SetData { .. } => OpCode::SetData,
            Self::SetAcl { .. } => OpCode::SetAcl,
            Self::Check { .. } => OpCode::Check,
            Self::Multi(_) => OpCode::Multi,
            Self::Reconfig(_) => OpCode::Reconfig,
            Self::CreateSession { .. } => OpCode::CreateSession,
            Self::CloseSession => OpCode::CloseSession,
        }
    }

    /// Writes the request's body, as a client does.
    pub fn encode(&self, out: &mut impl Put) {
        match self {
            Self::Create(create) => {
                out.put_text(&create.path);
                out.put_buffer(create.data);
                Acl::encode_list(&create.acl, out);
                out.put_i32(create.flags);
                if create.opcode == OpCode::CreateTtl {
                    out.put_i64(create.ttl_ms);
                }
            }
            Self::Delete { path, version } | Self::Check { path, version } => {
                out.put_text(path);
                out.put_i32(*version);
            }
            Self::SetData { path, data, version } => {
                out.put_text(path);
                out.put_buffer(*data);
                out.put_i32(*version);
            }
            Self::SetAcl { path, acl, version } => {
                out.put_text(path);
                Acl::encode_list(acl, out);
                out.put_i32(*version);
            }
            Self::Multi(parts) => {
                for part in parts {
                    MultiHeader::entry(part.opcode(), -1).encode(out);
                    part.encode(out);
                }
                MultiHeader::END.encode(out);
            }
            Self::Reconfig(reconfig) => {
                for text in [&reconfig.joining, &reconfig.leaving, &reconfig.new_members] {
                    out.put_buffer(text.as_deref().map(str::as_bytes));
                }
                out.put_i64(reconfig.from_version);
            }
            Self::CreateSession { timeout_ms } => out.put_i32(*timeout_ms),
            Self::CloseSession => {}
        }
    }

    /// Whether a local session must become global before this can succeed.
    pub fn creates_ephemeral(&self) -> bool {
        match self {
            Self::Create(create) => create.is_ephemeral(),
            Self::Multi(parts) => parts.iter().any(Self::creates_ephemeral),
            _ => false,
        }
    }
}

/// Inside a multi the flags, not the entry's type, say what is created.
fn opcode_in_multi(create: &mut Create<'_>) -> Result<OpCode, DecodeError> {
    // Only an entry with a TTL may have TTL flags, and its unknown flags fail later, in their turn.
    if create.has_ttl_flags() || !create.has_known_flags() {
        return match create.opcode {
            OpCode::CreateTtl => Ok(OpCode::CreateTtl),
            _ => Err(DecodeError::BadValue("the create mode", create.flags.into())),
        };
    }
    create.ttl_ms = -1;
    Ok(match create.opcode {
        _ if create.flags == Create::CONTAINER => OpCode::CreateContainer,
        OpCode::Create2 => OpCode::Create2,
        _ => OpCode::Create,
    })
}
