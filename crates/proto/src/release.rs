//! What older releases of ZooKeeper cannot read.

use std::fmt;

use crate::txn::{Change, NewKind, NewNode, Txn};
use crate::write::Write;
use crate::{DecodeError, OpCode, Put, Reader};

/// What 3.4 takes in a record beyond `jute.maxbuffer`.
pub const EXTRA_BYTES_OF_3_4: usize = 1024;

/// The oldest release that could have written some files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    #[default]
    V3_4,
    V3_5,
    V3_6,
    V3_9,
}

impl Release {
    pub fn of_txn(txn: &Txn<'_>) -> Self {
        match &txn.change {
            _ if txn.digest.is_some() => Self::V3_6,
            Change::CloseSession { ephemerals: Some(_) } => Self::V3_6,
            change if !change.is_read_by_3_4() => Self::V3_5,
            _ => Self::V3_4,
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V3_4 => "3.4",
            Self::V3_5 => "3.5",
            Self::V3_6 => "3.6, 3.7 or 3.8",
            Self::V3_9 => "3.9 or later",
        })
    }
}

impl Change<'_> {
    /// 3.4 passes over a digest, and over the list in a closeSession.
    fn is_read_by_3_4(&self) -> bool {
        match self {
            Self::Create(NewNode { kind, .. }) => matches!(kind, NewKind::Plain { with_stat: false, .. }),
            Self::Delete { reaped, .. } => !reaped,
            Self::Reconfig { .. } => false,
            Self::Multi(parts) => parts.iter().all(Self::is_read_by_3_4),
            _ => true,
        }
    }
}

impl Txn<'_> {
    /// Whether 3.4 knows the type of an encoded txn, and of its parts.
    pub fn is_read_by_3_4(bytes: &[u8]) -> bool {
        matches!(Txn::peek_opcode(bytes), Some(OpCode::Create | OpCode::SetData | OpCode::Delete))
            || Txn::decode(bytes).is_ok_and(|txn| txn.change.is_read_by_3_4())
    }
}

impl Write<'_> {
    /// The write with the same effect that 3.4 knows. There is none for containers, TTL nodes and reconfig.
    pub fn for_3_4(self) -> Option<Self> {
        match self {
            Self::Create(mut create) => {
                let is_plain =
                    matches!(create.opcode, OpCode::Create | OpCode::Create2) && !create.has_ttl_flags();
                create.opcode = OpCode::Create;
                is_plain.then_some(Self::Create(create))
            }
            Self::Multi(parts) => {
                parts.into_iter().map(Self::for_3_4).collect::<Option<_>>().map(Self::Multi)
            }
            Self::Reconfig(_) => None,
            write => Some(write),
        }
    }
}

crate::codes::wire_enum! {
    /// Whether the ensemble may still go back to 3.4. Members agree on the highest that any of them holds
    WayBack {
        Unneeded = 0,
        Open = 1,
        Closed = 2,
    }
}

impl WayBack {
    pub fn later(self, other: Self) -> Self {
        if other as i32 > self as i32 { other } else { self }
    }
}

/// The data of a `WayBack` packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WayBackReport {
    /// What the sender has on disk.
    pub stored: WayBack,
    /// Only a leader's word on this counts.
    pub has_3_4_member: bool,
}

impl WayBackReport {
    /// Each end of a new link assumes this of the other, so it is never sent first.
    pub const UNNEEDED: Self = Self { stored: WayBack::Unneeded, has_3_4_member: false };

    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let code = input.i32()?;
        let stored =
            WayBack::from_code(code).ok_or(DecodeError::BadValue("the way back to 3.4", code.into()))?;
        Ok(Self { stored, has_3_4_member: input.bool()? })
    }

    pub fn encode(self, out: &mut impl Put) {
        out.put_i32(self.stored as i32);
        out.put_bool(self.has_3_4_member);
    }
}
