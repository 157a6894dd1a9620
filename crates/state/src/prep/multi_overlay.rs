//! The tree as a part of a multi sees it: with the parts before it, which may yet be undone.

use std::borrow::Cow;
use std::collections::BTreeMap;

use proto::Acl;
use proto::txn::{Change, NewKind};

use crate::tree::{Lifetime, Tree, path};

/// What Prep needs to know of a node.
pub(super) struct Facts<'a> {
    pub acl: Cow<'a, [Acl]>,
    pub version: i32,
    pub aversion: i32,
    pub children_created: i32,
    pub children: i32,
    pub data_len: usize,
    pub is_ephemeral: bool,
}

pub(super) struct View<'t> {
    pub tree: &'t Tree,
    /// `None` marks a deleted node.
    assumed: BTreeMap<String, Option<Facts<'t>>>,
}

impl<'t> View<'t> {
    pub fn new(tree: &'t Tree) -> Self {
        Self { tree, assumed: BTreeMap::new() }
    }

    pub fn facts(&self, path: &str) -> Option<Facts<'_>> {
        match self.assumed.get(path::stored(path)) {
            Some(assumed) => assumed.as_ref().map(|facts| Facts { acl: Cow::Borrowed(&facts.acl), ..*facts }),
            None => stored_facts(self.tree, path),
        }
    }

    /// Takes in a change that has just passed its checks.
    pub fn assume(&mut self, change: &Change<'_>) {
        match change {
            Change::Create(node) => {
                let parent = self.parent_mut(&node.path);
                (parent.children, parent.children_created) = (parent.children + 1, node.parent_cversion);
                let facts = Facts {
                    acl: node.acl.clone(),
                    version: 0,
                    aversion: 0,
                    children_created: 0,
                    children: 0,
                    data_len: node.data.map_or(0, <[u8]>::len),
                    is_ephemeral: matches!(node.kind, NewKind::Plain { ephemeral: true, .. }),
                };
                self.assumed.insert(node.path.to_string(), Some(facts));
            }
            Change::Delete { path, .. } => {
                self.parent_mut(path).children -= 1;
                self.assumed.insert(path.to_string(), None);
            }
            Change::SetData { path, data, version } => {
                let node = self.facts_mut(path);
                (node.version, node.data_len) = (*version, data.map_or(0, <[u8]>::len));
            }
            _ => {}
        }
    }

    fn parent_mut(&mut self, path: &str) -> &mut Facts<'t> {
        self.facts_mut(path::split(path).expect("a checked path has a parent").0)
    }

    fn facts_mut(&mut self, path: &str) -> &mut Facts<'t> {
        let assumed = self
            .assumed
            .entry(path::stored(path).to_owned())
            .or_insert_with(|| stored_facts(self.tree, path));
        assumed.as_mut().expect("a checked node exists")
    }
}

#[inline]
fn stored_facts<'t>(tree: &'t Tree, path: &str) -> Option<Facts<'t>> {
    let node = tree.get(path)?;
    let stat = node.stat();
    Some(Facts {
        acl: Cow::Borrowed(tree.acl_of(node)),
        version: stat.version,
        aversion: stat.aversion,
        children_created: node.children_created(),
        children: stat.num_children,
        data_len: node.data_len(),
        is_ephemeral: matches!(node.lifetime(), Lifetime::Ephemeral(_)),
    })
}
