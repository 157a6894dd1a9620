//! What clients ask for.

use proto::txn::{Change, NewNode};
use proto::write::{ANY_VERSION, Create, Reconfig, Write};
use proto::{Acl, Identity, OpCode, Perms, Put};
use testkit::frames;

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Sets the data of `/`, which cannot fail. The data has so many bytes of padding.
    Set(usize),
    /// With these flags.
    Create(&'static str, i32),
    Delete(&'static str),
    SetAcl(&'static str),
    /// Makes a node with an ACL of its own, and sets the data of `/`.
    Multi,
    /// A `server.N` line that joins or changes, and an id that leaves.
    Reconfig(Option<String>, Option<String>),
    Close,
    Sync,
    /// Gets the data of `/`, and watches it.
    Read,
    Ping,
}

impl Op {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        let path = ["/a", "/a/b", "/c"][random.usize(..3)];
        match random.u8(..20) {
            0..6 => Self::Set(0),
            6 => Self::Set(random.usize(..1500)),
            7 => Self::Create("/e", Create::EPHEMERAL | Create::SEQUENTIAL),
            8 | 9 => Self::Create(path, [0, Create::EPHEMERAL, Create::CONTAINER][random.usize(..3)]),
            10 => Self::Delete(path),
            11 => Self::SetAcl(path),
            12 => Self::Multi,
            13..16 => Self::Sync,
            _ => Self::Read,
        }
    }

    /// The frame of the request, whose data begins with `serial`.
    pub fn encode(&self, xid: i32, serial: usize) -> Vec<u8> {
        let mut data = (serial as u64).to_be_bytes().to_vec();
        data.resize(data.len() + if let Self::Set(padding) = self { *padding } else { 0 }, 7);
        let acl = vec![Acl { perms: Perms(1 + serial as i32 % 31), who: Identity::ANYONE }];
        let set = Write::SetData { path: "/".into(), data: Some(&data), version: ANY_VERSION };
        let create = |path: &'static str, flags| {
            let opcode = if flags == Create::CONTAINER { OpCode::CreateContainer } else { OpCode::Create2 };
            let acl = acl.clone().into();
            Write::Create(Create { opcode, path: path.into(), data: Some(&data), acl, flags, ttl_ms: -1 })
        };
        let write = match self {
            Self::Read => return frames::read(xid, OpCode::GetData, "/", true),
            Self::Ping => return frames::ping(),
            Self::Sync => return frames::request(xid, OpCode::Sync, |out| out.put_text("/")),
            Self::Set(_) => set,
            &Self::Create(path, flags) => create(path, flags),
            &Self::Delete(path) => Write::Delete { path: path.into(), version: ANY_VERSION },
            &Self::SetAcl(path) => Write::SetAcl { path: path.into(), acl: acl.into(), version: ANY_VERSION },
            Self::Multi => Write::Multi(vec![create("/m", Create::SEQUENTIAL), set]),
            Self::Reconfig(joining, leaving) => Write::Reconfig(Reconfig {
                joining: joining.as_deref().map(Into::into),
                leaving: leaving.as_deref().map(Into::into),
                new_members: None,
                from_version: -1,
            }),
            Self::Close => Write::CloseSession,
        };
        frames::request(xid, write.opcode(), |out| write.encode(out))
    }
}

/// The serial number of the write that made this change, if it succeeded and has data.
pub fn serial_in(change: &Change<'_>) -> Option<usize> {
    match change {
        Change::SetData { data, .. } | Change::Create(NewNode { data, .. }) => {
            Some(u64::from_be_bytes(*(*data)?.first_chunk()?) as usize)
        }
        Change::Multi(parts) => serial_in(parts.last()?),
        _ => None,
    }
}
