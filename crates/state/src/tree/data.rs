//! All that can be read of the tree, at one zxid.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use proto::{Acl, SessionId, Zxid};

use super::acl_table::AclId;
use super::map::{Map, PREFETCH_MAX};
use super::node::Node;
use super::packed_stat::NodeRecord;
use super::{TreeOptions, path};
use crate::acl::AclList;

const DIGEST_LOG_INTERVAL: i64 = 128;
const DIGEST_LOG_LENGTH: usize = 1024;

/// The tree's digest after the txn `zxid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ZxidDigest {
    pub zxid: Zxid,
    pub digest: u64,
}

#[derive(Default)]
pub struct TreeData {
    /// Only a znode with long data has a head.
    pub(super) nodes: Map<Bytes>,
    /// Timeouts, keyed by session id.
    pub(super) sessions: Map<i32>,
    /// Named by path, and grouped by owner.
    pub(super) ephemerals: Map<SessionId>,
    pub(super) acls: Map<AclList>,
    pub(super) zxid: Zxid,
    pub(super) rules_zxid: Zxid,
    pub(super) digest: u64,
    /// Digests, keyed by zxid.
    pub(super) digest_log: Map<u64>,
    pub(super) data_size: u64,
    pub(super) options: TreeOptions,
}

/// A frozen tree. A view never changes, and keeps allocated only the memory that it can reach.
#[derive(Clone, Debug)]
pub struct TreeView(Arc<TreeData>);

impl Deref for TreeView {
    type Target = TreeData;

    #[inline]
    fn deref(&self) -> &TreeData {
        &self.0
    }
}

/// The znode that a lookup will probably find, if any.
#[derive(Clone, Copy, Default)]
pub struct LookupHint<'a>(Option<NodeRecord<'a>>);

/// One hint for each path that was prefetched.
#[derive(Default)]
pub struct LookupHints<'a> {
    entries: [Option<NodeRecord<'a>>; PREFETCH_MAX],
    left: Range<usize>,
}

impl<'a> LookupHints<'a> {
    pub fn left(&self) -> usize {
        self.left.len()
    }

    #[inline]
    pub fn take_next(&mut self) -> LookupHint<'a> {
        LookupHint(self.left.next().and_then(|index| self.entries[index]))
    }
}

impl fmt::Debug for TreeData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} znodes at {}", self.nodes.len(), self.zxid)
    }
}

impl TreeData {
    pub(super) fn freeze(&mut self) -> TreeView {
        TreeView(Arc::new(Self {
            nodes: self.nodes.freeze(),
            sessions: self.sessions.freeze(),
            ephemerals: self.ephemerals.freeze(),
            acls: self.acls.freeze(),
            digest_log: self.digest_log.freeze(),
            ..*self
        }))
    }

    #[inline]
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// The last txn that changed the operator's rules since this tree was loaded, or zero.
    #[inline]
    pub fn rules_zxid(&self) -> Zxid {
        self.rules_zxid
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// The digest at recent zxids that are multiples of 128, by which operators compare servers.
    pub fn digest_log(&self) -> impl Iterator<Item = ZxidDigest> {
        self.digest_log
            .iter_from(0)
            .map(|(zxid, entry)| ZxidDigest { zxid: Zxid(zxid as i64), digest: *entry.head() })
    }

    #[inline]
    pub(super) fn log_digest(&mut self, zxid: Zxid) {
        if zxid.0 % DIGEST_LOG_INTERVAL == 0 {
            self.digest_log.put(zxid.0 as u64, "", self.digest.into());
            let oldest = self.digest_log().next().filter(|_| self.digest_log.len() > DIGEST_LOG_LENGTH);
            oldest.into_iter().for_each(|oldest| self.digest_log.remove(oldest.zxid.0 as u64, ""));
        }
    }

    /// As ZooKeeper counts, with the root twice.
    pub fn node_count(&self) -> usize {
        self.nodes.len() + 1
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ephemerals.len()
    }

    pub fn session_count(&self) -> usize {
        self.sessions.len()
    }

    /// The bytes of all paths and data.
    pub fn approximate_data_size(&self) -> u64 {
        self.data_size + "/".len() as u64
    }

    /// When the oldest znode whose path is not ASCII was created. ZooKeeper may rightly compute another
    /// digest for such a tree, as it takes paths in its JVM's character set.
    pub fn oldest_non_ascii_czxid(&self) -> Option<Zxid> {
        let foreign = self.nodes.iter_from(0).filter(|(_, entry)| !entry.name().is_ascii());
        foreign.map(|(_, entry)| Node { entry, options: &self.options }.meta().czxid).min()
    }

    /// About the length of a snapshot.
    pub fn approximate_snapshot_bytes(&self) -> u64 {
        /// What a snapshot holds for each znode, besides its path and data.
        const NODE_OVERHEAD_BYTES: u64 = 76;
        self.node_count() as u64 * NODE_OVERHEAD_BYTES + self.approximate_data_size()
    }

    #[inline]
    pub fn get(&self, path: &str) -> Option<Node<'_>> {
        let path = path::stored(path);
        self.get_keyed(path::node_key(path), path)
    }

    #[inline]
    pub(super) fn get_keyed(&self, key: u64, path: &str) -> Option<Node<'_>> {
        self.nodes.get(key, path).map(|entry| Node { entry, options: &self.options })
    }

    /// Makes it quicker to look up the first of these paths, which need not be valid, soon after.
    pub fn prefetch<'a>(&self, paths: impl Iterator<Item = &'a [u8]>) -> LookupHints<'_> {
        let mut keys = [0; PREFETCH_MAX];
        let count = keys.iter_mut().zip(paths).map(|(key, path)| *key = path::key_of_bytes(path)).count();
        LookupHints { entries: self.nodes.prefetch(&keys[..count]), left: 0..count }
    }

    /// As `get`, and quicker if the hint is right. The hint must come from this tree.
    #[inline]
    pub fn get_hinted<'a>(&'a self, path: &str, LookupHint(hint): LookupHint<'a>) -> Option<Node<'a>> {
        match hint {
            Some(entry) if entry.name() == path => Some(Node { entry, options: &self.options }),
            _ => self.get(path),
        }
    }

    /// In no particular order.
    pub fn children<'a>(&'a self, parent: &str) -> impl Iterator<Item = Node<'a>> {
        let parent = path::stored(parent);
        self.children_from(parent, path::first_child_key(parent)).map(|(_, child)| child)
    }

    pub(super) fn children_from<'a>(
        &'a self,
        parent: &str,
        first: u64,
    ) -> impl Iterator<Item = (u64, Node<'a>)> {
        self.nodes
            .iter_from(first)
            .take_while(move |&(key, _)| path::same_group(key, first))
            .filter(move |(_, entry)| path::split(entry.name()).is_some_and(|(above, _)| above == parent))
            .map(|(key, entry)| (key, Node { entry, options: &self.options }))
    }

    /// The node at `path` and all below it, each after its parent.
    pub fn subtree<'a>(&'a self, path: &str) -> impl Iterator<Item = Node<'a>> + use<'a> {
        let mut unvisited = Vec::from_iter(self.get(path));
        std::iter::from_fn(move || {
            let node = unvisited.pop()?;
            if node.meta().children > 0 {
                unvisited.extend(self.children(node.path()));
            }
            Some(node)
        })
    }

    pub fn descendant_count(&self, path: &str) -> usize {
        let with_itself =
            if path::stored(path).is_empty() { self.nodes.len() } else { self.subtree(path).count() };
        with_itself.saturating_sub(1)
    }

    #[inline]
    pub fn acl_of(&self, node: Node<'_>) -> &[Acl] {
        self.acl_list(node.acl()).map_or(Acl::OPEN, |list| list)
    }

    /// `None` for the open ACL.
    #[inline]
    pub(super) fn acl_list(&self, id: AclId) -> Option<&AclList> {
        (id != AclId::OPEN).then(|| self.acls.get(id.0.into(), "").expect("a node's ACL is listed").head())
    }

    pub fn session_timeout(&self, session: SessionId) -> Option<i32> {
        self.sessions.get(session.0 as u64, "").map(|entry| *entry.head())
    }

    /// Global sessions, with the timeouts they were opened with.
    pub fn sessions(&self) -> impl Iterator<Item = (SessionId, i32)> {
        self.sessions.iter_from(0).map(|(id, entry)| (SessionId(id as i64), *entry.head()))
    }

    pub fn ephemerals(&self) -> impl Iterator<Item = (SessionId, &str)> {
        self.ephemerals.iter_from(0).map(|(_, entry)| (*entry.head(), entry.name()))
    }

    pub fn ephemerals_of(&self, owner: SessionId) -> impl Iterator<Item = &str> {
        self.ephemerals_from(owner, path::first_ephemeral_key(owner)).map(|(_, path)| path)
    }

    pub(super) fn ephemerals_from(&self, owner: SessionId, first: u64) -> impl Iterator<Item = (u64, &str)> {
        self.ephemerals
            .iter_from(first)
            .take_while(move |&(key, _)| path::same_group(key, first))
            .filter(move |(_, entry)| *entry.head() == owner)
            .map(|(key, entry)| (key, entry.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_log_has_every_128th_zxid_and_a_view_keeps_its_own() {
        let mut state = TreeData::default();
        let mut log_through = |zxids: Range<i64>| {
            for zxid in zxids {
                state.digest = 3 * zxid as u64;
                state.log_digest(Zxid(zxid));
            }
            state.freeze()
        };
        let (early, late) = (log_through(1..300), log_through(300..128 * 2000 + 1));
        let entry = |round: i64| ZxidDigest { zxid: Zxid(128 * round), digest: 384 * round as u64 };
        assert!(early.digest_log().eq((1..=2).map(entry)));
        assert!(late.digest_log().eq((977..=2000).map(entry)));
    }
}
