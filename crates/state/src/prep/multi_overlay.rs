//! The tree as a part of a multi sees it: with the parts before it, which may yet be undone.

use std::borrow::Cow;
use std::collections::BTreeMap;

use proto::Acl;
use proto::txn::{Change, NewKind};

use crate::tree::{Lifetime, Tree, path};

/// What Prep needs to know of a node.
pub(super) struct NodeInfo<'a> {
    pub acl: Cow<'a, [Acl]>,
    pub version: i32,
    pub aversion: i32,
    pub children_created: i32,
    pub children: i32,
    pub data_len: usize,
    pub is_ephemeral: bool,
}

pub(super) struct MultiOverlay<'t> {
    pub tree: &'t Tree,
    /// `None` marks a deleted node.
    changed: BTreeMap<String, Option<NodeInfo<'t>>>,
}

impl<'t> MultiOverlay<'t> {
    pub fn new(tree: &'t Tree) -> Self {
        Self { tree, changed: BTreeMap::new() }
    }

    #[inline]
    pub fn info(&self, path: &str) -> Option<NodeInfo<'_>> {
        match self.changed.get(path::stored(path)) {
            Some(changed) => changed.as_ref().map(|info| NodeInfo { acl: Cow::Borrowed(&info.acl), ..*info }),
            None => stored_info(self.tree, path),
        }
    }

    /// Adds a change that has just passed its checks.
    pub fn record(&mut self, change: &Change<'_>) {
        match change {
            Change::Create(node) => {
                let parent = self.parent_mut(&node.path);
                parent.children += 1;
                parent.children_created = node.parent_cversion;
                let info = NodeInfo {
                    acl: node.acl.clone(),
                    version: 0,
                    aversion: 0,
                    children_created: 0,
                    children: 0,
                    data_len: node.data.map_or(0, <[u8]>::len),
                    is_ephemeral: matches!(node.kind, NewKind::Plain { ephemeral: true, .. }),
                };
                self.changed.insert(node.path.to_string(), Some(info));
            }
            Change::Delete { path, .. } => {
                self.parent_mut(path).children -= 1;
                self.changed.insert(path.to_string(), None);
            }
            Change::SetData { path, data, version } => {
                let node = self.info_mut(path);
                node.version = *version;
                node.data_len = data.map_or(0, <[u8]>::len);
            }
            _ => {}
        }
    }

    fn parent_mut(&mut self, path: &str) -> &mut NodeInfo<'t> {
        self.info_mut(path::split(path).expect("a checked path has a parent").0)
    }

    fn info_mut(&mut self, path: &str) -> &mut NodeInfo<'t> {
        let changed =
            self.changed.entry(path::stored(path).to_owned()).or_insert_with(|| stored_info(self.tree, path));
        changed.as_mut().expect("a checked node exists")
    }
}

#[inline]
fn stored_info<'t>(tree: &'t Tree, path: &str) -> Option<NodeInfo<'t>> {
    let node = tree.get(path)?;
    let stat = node.stat();
    Some(NodeInfo {
        acl: Cow::Borrowed(tree.acl_of(node)),
        version: stat.version,
        aversion: stat.aversion,
        children_created: node.children_created(),
        children: stat.num_children,
        data_len: node.data_len(),
        is_ephemeral: matches!(node.lifetime(), Lifetime::Ephemeral(_)),
    })
}
