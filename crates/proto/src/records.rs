//! Records that many messages share.

use std::borrow::Cow;

use super::{DecodeError, Put, Reader, Zxid};

/// Permission bits. Unknown ones are kept, as ZooKeeper keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Perms(pub i32);

impl Perms {
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const CREATE: Self = Self(4);
    pub const DELETE: Self = Self(8);
    pub const ADMIN: Self = Self(16);
    pub const READ_OR_ADMIN: Self = Self(17);
    pub const ALL: Self = Self(31);

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Who a connection is, or whom an ACL entry is about. The usual names cost no allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub scheme: Cow<'static, str>,
    pub id: Cow<'static, str>,
}

impl Identity {
    pub const ANYONE: Self = Self { scheme: Cow::Borrowed("world"), id: Cow::Borrowed("anyone") };

    pub fn new(scheme: impl Into<Cow<'static, str>>, id: impl Into<Cow<'static, str>>) -> Self {
        Self { scheme: scheme.into(), id: id.into() }
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let scheme = input.nullable_text()?.unwrap_or_default();
        // kazoo sends every empty string as null, so only the schemes that read their id refuse it.
        match (&*scheme, input.nullable_text()?) {
            ("world", Some(id)) if id == "anyone" => Ok(Self::ANYONE),
            ("world" | "digest" | "ip", None) => Err(DecodeError::Null),
            (_, id) => Ok(Self::new(scheme.into_owned(), id.unwrap_or_default().into_owned())),
        }
    }

    pub fn encode(&self, out: &mut impl Put) {
        out.put_text(&self.scheme);
        out.put_text(&self.id);
    }
}

/// One entry of an access control list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acl {
    pub perms: Perms,
    pub who: Identity,
}

impl Acl {
    /// The list that lets anyone do anything.
    pub const OPEN: &'static [Self] = &[Self { perms: Perms::ALL, who: Identity::ANYONE }];

    /// Most lists are the open one, which is borrowed instead of built.
    pub fn decode_list(input: &mut Reader<'_>) -> Result<Option<Cow<'static, [Self]>>, DecodeError> {
        const OPEN_ENCODED: &[u8] = b"\0\0\0\x01\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone";
        if input.rest().starts_with(OPEN_ENCODED) {
            input.take(OPEN_ENCODED.len())?;
            return Ok(Some(Cow::Borrowed(Self::OPEN)));
        }
        let list =
            input.vector(|input| Ok(Self { perms: Perms(input.i32()?), who: Identity::decode(input)? }))?;
        Ok(list.map(Cow::Owned))
    }

    pub fn encode_list(list: &[Self], out: &mut impl Put) {
        out.put_vector(list, |entry, out| {
            out.put_i32(entry.perms.0);
            entry.who.encode(out);
        });
    }
}

/// A znode's metadata as clients see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: i64,
    pub data_length: i32,
    pub num_children: i32,
    pub pzxid: Zxid,
}

impl Stat {
    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            czxid: Zxid(input.i64()?),
            mzxid: Zxid(input.i64()?),
            ctime: input.i64()?,
            mtime: input.i64()?,
            version: input.i32()?,
            cversion: input.i32()?,
            aversion: input.i32()?,
            ephemeral_owner: input.i64()?,
            data_length: input.i32()?,
            num_children: input.i32()?,
            pzxid: Zxid(input.i64()?),
        })
    }

    #[inline]
    pub fn encode(&self, out: &mut impl Put) {
        // Assembled first, so that `out` checks its capacity once.
        let mut bytes = [0; 68];
        bytes[0..8].copy_from_slice(&self.czxid.0.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.mzxid.0.to_be_bytes());
        bytes[16..24].copy_from_slice(&self.ctime.to_be_bytes());
        bytes[24..32].copy_from_slice(&self.mtime.to_be_bytes());
        bytes[32..36].copy_from_slice(&self.version.to_be_bytes());
        bytes[36..40].copy_from_slice(&self.cversion.to_be_bytes());
        bytes[40..44].copy_from_slice(&self.aversion.to_be_bytes());
        bytes[44..52].copy_from_slice(&self.ephemeral_owner.to_be_bytes());
        bytes[52..56].copy_from_slice(&self.data_length.to_be_bytes());
        bytes[56..60].copy_from_slice(&self.num_children.to_be_bytes());
        bytes[60..68].copy_from_slice(&self.pzxid.0.to_be_bytes());
        out.put_slice(&bytes);
    }
}
