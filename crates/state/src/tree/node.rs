//! One znode.

use bytes::Bytes;
use proto::Stat;

use super::acl_table::AclId;
use super::map::DetachedRecord;
use super::meta::{Lifetime, Meta, TreeOptions};
use super::packed_stat::{NodeContent, NodeRecord, PackedStat, Packer};
use super::path;

/// A znode, borrowed from a tree or a view.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) entry: NodeRecord<'a>,
    /// By reference, so that a node is two words and travels in registers.
    pub(super) options: &'a TreeOptions,
}

impl<'a> Node<'a> {
    /// Inlined, it unpacks only the numbers that the caller uses.
    #[inline(always)]
    pub(super) fn meta(self) -> Meta {
        PackedStat::of(self.entry).unpack().0
    }

    #[inline]
    pub(super) fn acl(self) -> AclId {
        PackedStat::of(self.entry).acl()
    }

    /// Its term in the tree's digest.
    #[inline]
    pub(super) fn digest(self) -> u64 {
        PackedStat::of(self.entry).digest()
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
        self.shared_data().map(|data| &data[..]).or_else(|| PackedStat::of(self.entry).inline_data())
    }

    #[inline]
    pub fn data_len(self) -> usize {
        self.data().map_or(0, <[u8]>::len)
    }

    /// A long value, which can be queued without copying it.
    #[inline]
    pub fn shared_data(self) -> Option<&'a Bytes> {
        self.entry.optional_head()
    }

    #[inline]
    pub fn stat(self) -> Stat {
        self.meta().stat(self.data_len(), *self.options)
    }

    #[inline]
    pub fn has_open_acl(self) -> bool {
        self.acl() == AclId::OPEN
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
    pub record: DetachedRecord<Bytes>,
}

impl DetachedNode {
    pub fn new(path: &str, meta: &Meta, data: Option<&[u8]>, packer: &mut Packer) -> Self {
        let (contents, _) = packer.pack(path, meta, NodeContent::of(path, data));
        Self { key: path::node_key(path), record: DetachedRecord::new(path, contents) }
    }

    pub fn path(&self) -> &str {
        self.record.borrow().name()
    }
}
