//! The tree that txns are applied to. Every change to a znode goes through this file, which keeps the
//! digest, the totals and the indexes true.

use std::fmt;
use std::ops::Deref;

use proto::{Acl, Identity, Perms, SessionId, Zxid};

use super::acl_table::{AclId, AclUsage};
use super::container_index::ContainerIndex;
use super::data::{TreeData, TreeView};
use super::meta::{Lifetime, Meta, TreeOptions};
use super::node::{DetachedNode, Node};
use super::packed_stat::{NodeContent, PackedStat, Packer};
use super::path;
use super::quota::QuotaPaths;
use crate::rules::is_in_rules;

/// The tree that is being written, with the indexes that only its writer needs.
pub struct Tree {
    contents: TreeData,
    acl_usage: AclUsage,
    /// A placeholder for ACLs that a fuzzy snapshot uses without defining them.
    undefined_acl: Option<AclId>,
    pub(super) quotas: QuotaPaths,
    containers: ContainerIndex,
    packer: Packer,
}

impl Deref for Tree {
    type Target = TreeData;

    #[inline]
    fn deref(&self) -> &TreeData {
        &self.contents
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.contents.fmt(f)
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
            contents: TreeData { options, ..TreeData::default() },
            acl_usage: AclUsage::default(),
            undefined_acl: None,
            quotas: QuotaPaths::default(),
            containers: ContainerIndex::default(),
            packer: Packer::default(),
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
        let acl = self.acquire_acl(&read_only);
        self.add_built_in(path::CONFIG, Meta { acl, aversion: -1, ..Meta::default() });
    }

    pub fn freeze(&mut self) -> TreeView {
        self.contents.freeze()
    }

    pub fn options(&self) -> TreeOptions {
        self.contents.options
    }

    pub fn set_zxid(&mut self, zxid: Zxid) {
        self.contents.zxid = zxid;
    }

    /// Frees some of the memory that only dropped views could reach. Writes do so too, so call this when idle.
    /// Returns whether there is more to free.
    pub fn reclaim(&mut self) -> bool {
        const PER_CALL: usize = 4096;
        let TreeData { nodes, sessions, ephemerals, acls, digest_log, .. } = &mut self.contents;
        nodes.reclaim(PER_CALL)
            | sessions.reclaim(PER_CALL)
            | ephemerals.reclaim(PER_CALL)
            | acls.reclaim(PER_CALL)
            | digest_log.reclaim(PER_CALL)
    }

    /// The containers and TTL nodes that may be removed at wall-clock time `now`.
    pub fn due_for_reaping(&self, now: i64, never_used_after_ms: Option<i64>) -> impl Iterator<Item = &str> {
        self.containers.due(now, never_used_after_ms)
    }

    pub fn has_containers_or_ttl_nodes(&self) -> bool {
        self.containers.count() > 0
    }

    #[inline]
    pub(super) fn note_if_rule(&mut self, path: &str, zxid: Zxid) {
        if is_in_rules(path) {
            self.contents.rules_zxid = zxid;
        }
    }

    /// Call this after each txn's changes.
    #[inline]
    pub(super) fn finish_txn(&mut self, zxid: Zxid) {
        self.contents.zxid = self.contents.zxid.max(zxid);
        self.contents.log_digest(zxid);
    }

    pub(super) fn clear_digest_log(&mut self) {
        self.contents.digest_log = Default::default();
    }

    pub(super) fn add_session(&mut self, session: SessionId, timeout_ms: i32) {
        self.contents.sessions.put(session.0 as u64, "", timeout_ms.into());
    }

    pub(super) fn remove_session(&mut self, session: SessionId) {
        self.contents.sessions.remove(session.0 as u64, "");
    }

    /// Counts one more user of this ACL. Removing a znode releases its ACL.
    #[inline]
    pub(super) fn acquire_acl(&mut self, acl: &[Acl]) -> AclId {
        self.acl_usage.acquire(&mut self.contents.acls, acl)
    }

    pub(super) fn release_acl(&mut self, id: AclId) {
        self.acl_usage.release(&mut self.contents.acls, id);
    }

    /// Counts one more user of an ACL that is in use, or for `None`, of the placeholder.
    pub(super) fn share_acl(&mut self, id: Option<AclId>) -> AclId {
        let id = id.unwrap_or_else(|| {
            let nobody = [Acl { perms: Perms(0), who: Identity::ANYONE }];
            *self
                .undefined_acl
                .get_or_insert_with(|| self.acl_usage.add(&mut self.contents.acls, nobody.into()))
        });
        self.acl_usage.share(id);
        id
    }

    /// Returns the placeholder's id, if a snapshot needed one.
    pub(super) fn release_undefined_acl(&mut self) -> Option<AclId> {
        self.undefined_acl.take().inspect(|&id| self.release_acl(id))
    }

    // Every change to a node goes through the functions below, which keep the totals and
    // indexes true. Paths are in their stored form.

    /// Adds a node that is not there.
    pub(super) fn insert(&mut self, path: &str, meta: Meta, data: Option<&[u8]>) {
        let (contents, digest) = self.packer.pack(path, &meta, NodeContent::of(path, data));
        self.contents.nodes.put(path::node_key(path), path, contents);
        self.account_for_new(path, &meta, digest, data.map_or(0, <[u8]>::len));
    }

    /// As `insert`, with the node's ACL. If the path was there, the tree is of no more use, and this returns the path.
    pub(super) fn insert_detached(
        &mut self,
        DetachedNode { key, mut record }: DetachedNode,
        acl: AclId,
    ) -> Result<(), String> {
        if PackedStat::of(record.borrow()).acl() != acl {
            PackedStat::set_acl(record.body_mut(), acl);
        }
        let options = self.contents.options;
        let node = Node { entry: record.borrow(), options: &options };
        self.account_for_new(node.path(), &node.meta(), node.digest(), node.data_len());
        self.contents.nodes.put_detached(key, record).map_or(Ok(()), |repeated| Err(repeated.to_owned()))
    }

    #[inline]
    fn account_for_new(&mut self, path: &str, meta: &Meta, digest: u64, data_len: usize) {
        let contents = &mut self.contents;
        contents.digest = contents.digest.wrapping_add(digest);
        contents.data_size += (path.len() + data_len) as u64;
        self.containers.add(path, meta, contents.options);
        if let Lifetime::Ephemeral(owner) = Lifetime::of_owner(meta.owner, contents.options) {
            contents.ephemerals.put(path::ephemeral_key(owner, path), path, owner.into());
        }
    }

    /// Returns the length of the removed data.
    pub(super) fn remove(&mut self, path: &str) -> Option<usize> {
        let (key, contents) = (path::node_key(path), &mut self.contents);
        let node = contents.get_keyed(key, path)?;
        let (meta, digest, data_len) = (node.meta(), node.digest(), node.data_len());
        self.containers.remove(path, &meta, contents.options);
        contents.digest = contents.digest.wrapping_sub(digest);
        contents.data_size -= (path.len() + data_len) as u64;
        if let Lifetime::Ephemeral(owner) = Lifetime::of_owner(meta.owner, contents.options) {
            contents.ephemerals.remove(path::ephemeral_key(owner, path), path);
        }
        self.acl_usage.release(&mut contents.acls, meta.acl);
        contents.nodes.remove(key, path);
        Some(data_len)
    }

    /// Changes anything but a node's data and owner.
    pub(super) fn edit<R>(&mut self, path: &str, change: impl FnOnce(&mut Meta) -> R) -> Option<R> {
        self.replace(path, None, |meta, _| change(meta))
    }

    /// Like `edit`, with new data. `change` is also given the length of the old data.
    #[inline]
    pub(super) fn replace_data<R>(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        change: impl FnOnce(&mut Meta, usize) -> R,
    ) -> Option<R> {
        let (old_len, result) = self.replace(path, Some(NodeContent::of(path, data)), |meta, old_len| {
            (old_len, change(meta, old_len))
        })?;
        self.contents.data_size =
            self.contents.data_size - old_len as u64 + data.map_or(0, <[u8]>::len) as u64;
        Some(result)
    }

    #[inline]
    fn replace<R>(
        &mut self,
        path: &str,
        new: Option<NodeContent<'_>>,
        change: impl FnOnce(&mut Meta, usize) -> R,
    ) -> Option<R> {
        let Self { contents: TreeData { nodes, digest, options, .. }, containers, packer, .. } = self;
        nodes.replace(path::node_key(path), path, |entry| {
            let old = Node { entry, options };
            let mut meta = old.meta();
            containers.remove(path, &meta, *options);
            let result = change(&mut meta, old.data_len());
            containers.add(path, &meta, *options);
            let (contents, term) =
                packer.pack(path, &meta, new.unwrap_or_else(|| NodeContent::kept_from(entry)));
            *digest = digest.wrapping_sub(old.digest()).wrapping_add(term);
            (contents, result)
        })
    }
}
