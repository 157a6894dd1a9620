//! The tree that txns are applied to. Every change to a znode goes through this file, which keeps the
//! digest, the totals and the indexes true.

use std::fmt;
use std::ops::Deref;

use proto::{Acl, Identity, Perms, Zxid};

use super::acl_table::{AclId, AclUsage};
use super::container_index::ContainerIndex;
use super::data::{TreeData, TreeView};
use super::meta::{Lifetime, Meta, TreeOptions};
use super::packed_stat::{NodeContent, PackedStat};
use super::path;
use super::quota::QuotaPaths;

/// The state that is being written, with the indexes that only its writer needs.
pub struct Tree {
    pub(super) state: TreeData,
    pub(super) acl_usage: AclUsage,
    /// A placeholder for ACLs that a fuzzy snapshot uses without defining them.
    pub(super) undefined_acl: Option<AclId>,
    pub(super) quotas: QuotaPaths,
    containers: ContainerIndex,
}

impl Deref for Tree {
    type Target = TreeData;

    #[inline]
    fn deref(&self) -> &TreeData {
        &self.state
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state.fmt(f)
    }
}

impl Tree {
    /// A tree with only the built-in nodes.
    pub fn new(options: TreeOptions) -> Self {
        let mut tree = Self::without_nodes(options);
        for path in ["", path::SYSTEM, path::QUOTA] {
            tree.add_built_in(path, Meta::default());
        }
        tree.add_config_node();
        tree
    }

    pub(super) fn without_nodes(options: TreeOptions) -> Self {
        Self {
            state: TreeData { options, ..TreeData::default() },
            acl_usage: AclUsage::default(),
            undefined_acl: None,
            quotas: QuotaPaths::default(),
            containers: ContainerIndex::default(),
        }
    }

    fn add_built_in(&mut self, path: &str, meta: Meta) {
        self.insert(path, meta, Some(b""));
        if let Some((parent, _)) = path::split(path) {
            self.edit(parent, |parent| parent.children += 1);
        }
    }

    pub(super) fn add_config_node(&mut self) {
        let read_only = [Acl { perms: Perms::READ, who: Identity::ANYONE }];
        let acl = self.acl_usage.acquire(&mut self.state.acls, &read_only);
        self.add_built_in(path::CONFIG, Meta { acl, aversion: -1, ..Meta::default() });
    }

    pub fn freeze(&mut self) -> TreeView {
        self.state.freeze()
    }

    pub fn options(&self) -> TreeOptions {
        self.state.options
    }

    pub fn set_zxid(&mut self, zxid: Zxid) {
        self.state.zxid = zxid;
    }

    /// Frees some of the memory that only dropped views could reach. Writes do so too, so call this when idle.
    /// Returns whether there is more to free.
    pub fn reclaim(&mut self) -> bool {
        const PER_CALL: usize = 4096;
        let TreeData { nodes, sessions, ephemerals, acls, .. } = &mut self.state;
        nodes.reclaim(PER_CALL)
            | sessions.reclaim(PER_CALL)
            | ephemerals.reclaim(PER_CALL)
            | acls.reclaim(PER_CALL)
    }

    /// The containers and TTL nodes that may be removed at wall-clock time `now`.
    pub fn due_for_reaping(&self, now: i64, never_used_after_ms: Option<i64>) -> impl Iterator<Item = &str> {
        self.containers.due(now, never_used_after_ms)
    }

    // Every change to a node goes through the four functions below, which keep the totals and
    // indexes true. Paths are in their stored form.

    /// Adds a node that is not there.
    pub(super) fn insert(&mut self, path: &str, meta: Meta, data: Option<&[u8]>) {
        let (content, body) = NodeContent::of(path, data);
        let state = &mut self.state;
        state.digest = state.digest.wrapping_add(meta.digest(path, content.crc));
        state.data_size += (path.len() + data.map_or(0, <[u8]>::len)) as u64;
        self.containers.add(path, &meta, state.options);
        if let Lifetime::Ephemeral(owner) = Lifetime::of_owner(meta.owner, state.options) {
            state.ephemerals.put(path::ephemeral_key(owner, path), path, owner, None);
        }
        state.nodes.put(path::node_key(path), path, PackedStat::new(meta, content), body);
    }

    /// Returns the length of the removed data.
    pub(super) fn remove(&mut self, path: &str) -> Option<usize> {
        let (key, state) = (path::node_key(path), &mut self.state);
        let node = state.get_keyed(key, path)?;
        let (meta, crc, data_len) = (node.meta(), node.crc(), node.data_len());
        self.containers.remove(path, &meta, state.options);
        state.digest = state.digest.wrapping_sub(meta.digest(path, crc));
        state.data_size -= (path.len() + data_len) as u64;
        if let Lifetime::Ephemeral(owner) = Lifetime::of_owner(meta.owner, state.options) {
            state.ephemerals.remove(path::ephemeral_key(owner, path), path);
        }
        self.acl_usage.release(&mut state.acls, meta.acl);
        state.nodes.remove(key, path);
        Some(data_len)
    }

    /// Changes anything but a node's data and owner.
    pub(super) fn edit<R>(&mut self, path: &str, change: impl FnOnce(&mut Meta) -> R) -> Option<R> {
        let key = path::node_key(path);
        let (head, result) = self.account_for_change(key, path, None, |meta, _| change(meta))?;
        self.state.nodes.set_head(key, path, head);
        Some(result)
    }

    /// Like `edit`, with new data. Returns the length of the old data too.
    pub(super) fn replace_data<R>(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        change: impl FnOnce(&mut Meta) -> R,
    ) -> Option<(usize, R)> {
        let (key, (content, body)) = (path::node_key(path), NodeContent::of(path, data));
        let (head, (old_len, result)) =
            self.account_for_change(key, path, Some(content), |meta, old_len| (old_len, change(meta)))?;
        self.state.data_size = self.state.data_size - old_len as u64 + data.map_or(0, <[u8]>::len) as u64;
        self.state.nodes.put(key, path, head, body);
        Some((old_len, result))
    }

    /// Accounts for a changed copy of a node's head, which the caller then stores.
    fn account_for_change<R>(
        &mut self,
        key: u64,
        path: &str,
        new_content: Option<NodeContent>,
        change: impl FnOnce(&mut Meta, usize) -> R,
    ) -> Option<(PackedStat, R)> {
        let state = &mut self.state;
        let node = state.get_keyed(key, path)?;
        let (mut meta, old_crc) = (node.meta(), node.crc());
        let old_digest = meta.digest(path, old_crc);
        self.containers.remove(path, &meta, state.options);
        let result = change(&mut meta, node.data_len());
        self.containers.add(path, &meta, state.options);
        let content = new_content.unwrap_or_else(|| node.entry.head().content(old_crc));
        state.digest = state.digest.wrapping_sub(old_digest).wrapping_add(meta.digest(path, content.crc));
        Some((PackedStat::new(meta, content), result))
    }
}
