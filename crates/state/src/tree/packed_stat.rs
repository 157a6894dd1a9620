//! A znode's fields as its record holds them. Most znodes are plain leaves, and need only half.

use std::sync::Arc;

use bytes::Bytes;
use proto::Zxid;

use super::acl_table::AclId;
use super::meta::Meta;

/// Longer values live outside the record, so that a new child or ACL does not copy them.
const INLINE_DATA_MAX: usize = 1024;

/// What is known of a znode's path and data, besides the bytes in its record.
pub(super) struct NodeContent {
    /// The digest continues from this.
    pub crc: u32,
    long_data: Option<Arc<Bytes>>,
}

impl NodeContent {
    /// Also returns what of the data belongs in the record.
    #[inline]
    pub fn of<'a>(path: &str, data: Option<&'a [u8]>) -> (Self, Option<&'a [u8]>) {
        let mut crc = crc32fast::Hasher::new();
        crc.update(path.as_bytes());
        crc.update(data.unwrap_or_default());
        let long = data.filter(|data| data.len() > INLINE_DATA_MAX);
        let long_data = long.map(|data| Arc::new(Bytes::copy_from_slice(data)));
        (Self { crc: crc.finalize(), long_data }, data.filter(|_| long.is_none()))
    }
}

pub(super) struct PackedStat {
    czxid: Zxid,
    mzxid: Zxid,
    ctime: i64,
    mtime: i64,
    rest: Rest,
}

enum Rest {
    PlainLeaf(CommonFields),
    Other(Box<ExtraFields>),
}

#[derive(Clone, Copy)]
struct CommonFields {
    version: i32,
    acl: AclId,
    /// The znode's term in the tree's digest.
    digest: u32,
}

/// For a znode that has had children or a new ACL, or has an owner or long data.
struct ExtraFields {
    common: CommonFields,
    crc: u32,
    pzxid: Zxid,
    owner: i64,
    cversion: i32,
    aversion: i32,
    children: u32,
    long_data: Option<Arc<Bytes>>,
}

impl PackedStat {
    #[inline]
    pub fn new(path: &str, meta: Meta, NodeContent { crc, long_data }: NodeContent) -> Self {
        let Meta { czxid, mzxid, pzxid, ctime, mtime, owner, version, cversion, aversion, children, acl } =
            meta;
        let common = CommonFields { version, acl, digest: meta.digest(path, crc) };
        let is_plain =
            (pzxid, owner, cversion, aversion, children) == (czxid, 0, 0, 0, 0) && long_data.is_none();
        let rest = match is_plain {
            true => Rest::PlainLeaf(common),
            false => Rest::Other(Box::new(ExtraFields {
                common,
                crc,
                pzxid,
                owner,
                cversion,
                aversion,
                children,
                long_data,
            })),
        };
        Self { czxid, mzxid, ctime, mtime, rest }
    }

    #[inline]
    fn common(&self) -> CommonFields {
        match &self.rest {
            Rest::PlainLeaf(common) => *common,
            Rest::Other(extra) => extra.common,
        }
    }

    #[inline]
    fn extra(&self) -> Option<&ExtraFields> {
        match &self.rest {
            Rest::PlainLeaf(_) => None,
            Rest::Other(extra) => Some(extra),
        }
    }

    #[inline]
    pub fn meta(&self) -> Meta {
        let (&Self { czxid, mzxid, ctime, mtime, .. }, CommonFields { version, acl, .. }) =
            (self, self.common());
        let plain = Meta { czxid, mzxid, pzxid: czxid, ctime, mtime, version, acl, ..Meta::default() };
        match self.extra() {
            None => plain,
            Some(&ExtraFields { pzxid, owner, cversion, aversion, children, .. }) => {
                Meta { pzxid, owner, cversion, aversion, children, ..plain }
            }
        }
    }

    #[inline]
    pub fn digest(&self) -> u64 {
        self.common().digest.into()
    }

    pub fn set_acl(&mut self, acl: AclId) {
        match &mut self.rest {
            Rest::PlainLeaf(common) => common.acl = acl,
            Rest::Other(extra) => extra.common.acl = acl,
        }
    }

    /// For a new head over the same record, whose path and data are `inline`.
    pub fn content(&self, inline: &[u8]) -> NodeContent {
        match self.extra() {
            None => NodeContent { crc: crc32fast::hash(inline), long_data: None },
            Some(extra) => NodeContent { crc: extra.crc, long_data: extra.long_data.clone() },
        }
    }

    #[inline]
    pub fn long_data(&self) -> Option<&Bytes> {
        self.extra()?.long_data.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_leaf_is_small_and_every_field_comes_back() {
        let leaf = Meta {
            czxid: Zxid(1),
            pzxid: Zxid(1),
            mzxid: Zxid(2),
            ctime: 3,
            mtime: 4,
            version: 5,
            acl: AclId(6),
            ..Meta::default()
        };
        let others = [
            Meta { pzxid: Zxid(0), ..leaf },
            Meta { owner: -7, ..leaf },
            Meta { cversion: 8, ..leaf },
            Meta { aversion: -1, ..leaf },
            Meta { children: 9, ..leaf },
        ];
        for meta in others.into_iter().chain([leaf]) {
            let head = PackedStat::new("/a", meta, NodeContent::of("/a", Some(&[1; INLINE_DATA_MAX])).0);
            assert_eq!((head.meta(), head.extra().is_none()), (meta, meta == leaf));
        }
        assert_eq!(size_of::<PackedStat>(), 48);

        let long = [1; INLINE_DATA_MAX + 1];
        let (content, body) = NodeContent::of("/a", Some(&long));
        let head = PackedStat::new("/a", leaf, content);
        assert_eq!(
            (head.meta(), head.long_data().map(|data| &data[..]), body),
            (leaf, Some(&long[..]), None)
        );
    }
}
