//! One znode.

use bytes::Bytes;
use proto::Stat;

use super::acl_table::AclId;
use super::map::{DetachedRecord, RecordRef};
use super::meta::{Lifetime, Meta, TreeOptions};
use super::packed_stat::{NodeContent, PackedStat};
use super::path;

/// A znode, borrowed from a tree or a view.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) entry: RecordRef<'a, PackedStat>,
    /// By reference, so that a node is two words and travels in registers.
    pub(super) options: &'a TreeOptions,
}

impl<'a> Node<'a> {
    #[inline]
    pub(super) fn meta(self) -> Meta {
        self.entry.head().meta()
    }

    /// Empty for the root.
    pub fn path(self) -> &'a str {
        self.entry.name()
    }

    pub fn name(self) -> &'a str {
        path::split(self.path()).map_or("", |(_, name)| name)
    }

    #[inline]
    pub fn data(self) -> Option<&'a [u8]> {
        self.shared_data().map(|data| &data[..]).or_else(|| self.entry.body())
    }

    #[inline]
    pub fn data_len(self) -> usize {
        self.data().map_or(0, <[u8]>::len)
    }

    /// A long value, which can be queued without copying it.
    #[inline]
    pub fn shared_data(self) -> Option<&'a Bytes> {
        self.entry.head().long_data()
    }

    #[inline]
    pub fn stat(self) -> Stat {
        self.meta().stat(self.data_len(), *self.options)
    }

    #[inline]
    pub fn has_open_acl(self) -> bool {
        self.meta().acl == AclId::OPEN
    }

    /// How many children were ever created here: the next sequence number.
    pub fn children_created(self) -> i32 {
        self.meta().cversion
    }

    pub fn lifetime(self) -> Lifetime {
        Lifetime::of_owner(self.meta().owner, *self.options)
    }
}

/// A znode that is ready for a tree. Making it is most of the work of adding it, and needs no tree.
pub(super) struct DetachedNode {
    pub key: u64,
    pub record: DetachedRecord<PackedStat>,
}

impl DetachedNode {
    pub fn new(path: &str, meta: Meta, data: Option<&[u8]>) -> Self {
        let (content, body) = NodeContent::of(path, data);
        Self {
            key: path::node_key(path),
            record: DetachedRecord::new(PackedStat::new(path, meta, content), path, body),
        }
    }

    pub fn path(&self) -> &str {
        self.record.borrow().name()
    }
}
