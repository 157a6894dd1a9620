//! A znode's fields other than its path and data, as ZooKeeper's `StatPersisted` has them.

use proto::{SessionId, Stat, Zxid};

use super::acl_table::AclId;

const CONTAINER_OWNER: i64 = i64::MIN;
const TTL_MARK: i64 = 0xFF << 56;
pub const TTL_MAX_MS: i64 = (1 << 40) - 1;

/// How to read the owner field of a znode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TreeOptions {
    pub extended_types: bool,
    pub emulate_353_ttl: bool,
}

/// What removes a node, besides a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ttl_ms: i64 },
}

impl Lifetime {
    pub(super) fn of_owner(owner: i64, options: TreeOptions) -> Self {
        let has_ttl = if options.emulate_353_ttl { owner < 0 } else { Self::has_ttl_mark(owner) };
        match owner {
            0 => Self::Persistent,
            CONTAINER_OWNER => Self::Container,
            _ if options.extended_types && has_ttl => Self::Ttl { ttl_ms: owner & TTL_MAX_MS },
            _ => Self::Ephemeral(SessionId(owner)),
        }
    }

    /// Without extended types, such an owner could also be a session of server 255.
    pub fn has_ttl_mark(owner: i64) -> bool {
        owner & !TTL_MAX_MS == TTL_MARK
    }

    pub(super) fn owner(self) -> i64 {
        match self {
            Self::Persistent => 0,
            Self::Ephemeral(session) => session.0,
            Self::Container => CONTAINER_OWNER,
            Self::Ttl { ttl_ms } => TTL_MARK | ttl_ms,
        }
    }
}

/// All of a znode but its path and data. The counters are as stored, not as clients see them.
#[derive(Clone, Copy, Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) struct Meta {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub owner: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub children: u32,
    pub acl: AclId,
}

impl Meta {
    /// This node's term in the tree's digest.
    pub fn digest(&self, path: &str, content_crc: u32) -> u32 {
        if path.starts_with("/zookeeper/") {
            return 0;
        }
        let mut stat = [0; 60];
        for (index, field) in
            [self.czxid.0, self.mzxid.0, self.pzxid.0, self.ctime, self.mtime].iter().enumerate()
        {
            stat[index * 8..][..8].copy_from_slice(&field.to_be_bytes());
        }
        for (index, field) in [self.version, self.cversion, self.aversion].iter().enumerate() {
            stat[40 + index * 4..][..4].copy_from_slice(&field.to_be_bytes());
        }
        stat[52..].copy_from_slice(&self.owner.to_be_bytes());
        let mut crc = crc32fast::Hasher::new_with_initial(content_crc);
        crc.update(&stat);
        crc.finalize()
    }

    #[inline]
    pub fn stat(&self, data_length: usize, options: TreeOptions) -> Stat {
        Stat {
            czxid: self.czxid,
            mzxid: self.mzxid,
            ctime: self.ctime,
            mtime: self.mtime,
            version: self.version,
            // Only creations are stored; clients see deletions counted too.
            cversion: self.cversion.wrapping_mul(2).wrapping_sub(self.children as i32),
            aversion: self.aversion,
            ephemeral_owner: match Lifetime::of_owner(self.owner, options) {
                Lifetime::Ephemeral(session) => session.0,
                _ => 0,
            },
            data_length: data_length as i32,
            num_children: self.children as i32,
            pzxid: self.pzxid,
        }
    }
}
