//! The shape of the tree during a recording. It shows which writes depend on which, and leaves out
//! those that would fail, as after a fuzzy snapshot.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use proto::SessionId;

#[derive(Clone, Copy)]
pub enum RecordedKind {
    Create { owner: Option<SessionId> },
    Delete,
    SetData,
    SetAcl,
    Check,
}

pub struct RecordedChange {
    pub kind: RecordedKind,
    /// Empty for the root.
    pub path: Arc<str>,
    pub data_len: usize,
}

#[derive(Default)]
struct ModelNode {
    data_len: usize,
    children: usize,
    owner: Option<SessionId>,
    /// The numbers of writes, from 1: the one that made it, the last that needed it, and the last
    /// that deleted a child.
    created_by: usize,
    needed_by: usize,
    child_deleted_by: usize,
}

pub(super) struct ModelTree {
    nodes: HashMap<Arc<str>, ModelNode>,
    ephemerals: HashMap<SessionId, BTreeSet<Arc<str>>>,
}

impl Default for ModelTree {
    fn default() -> Self {
        Self { nodes: [("".into(), ModelNode::default())].into(), ephemerals: HashMap::new() }
    }
}

impl ModelTree {
    /// Makes a change as part of write `number`, and gives the number of the last write that it must follow.
    pub fn change(
        &mut self,
        kind: RecordedKind,
        path: &str,
        data_len: usize,
        number: usize,
    ) -> Option<(RecordedChange, usize)> {
        let known = self.nodes.get_key_value(path).map(|(path, _)| path.clone());
        let parent = path.rsplit_once('/').map(|(parent, _)| parent);
        let (path, needs) = match (kind, known) {
            (RecordedKind::Create { owner }, None) => {
                let parent = self.nodes.get_mut(parent?).filter(|parent| parent.owner.is_none())?;
                parent.children += 1;
                // The child that was deleted last may have had this name.
                let needs = parent.created_by.max(parent.child_deleted_by);
                let path = Arc::<str>::from(path);
                let node = ModelNode {
                    data_len,
                    owner,
                    created_by: number,
                    needed_by: number,
                    ..ModelNode::default()
                };
                self.nodes.insert(path.clone(), node);
                owner.map(|owner| self.ephemerals.entry(owner).or_default().insert(path.clone()));
                (path, needs)
            }
            (RecordedKind::Create { .. }, Some(_)) | (_, None) => return None,
            (RecordedKind::Delete, Some(path)) => {
                let parent = parent.filter(|_| self.nodes[&path].children == 0)?;
                let node = self.nodes.remove(&path)?;
                node.owner.and_then(|owner| self.ephemerals.get_mut(&owner)).map(|owned| owned.remove(&path));
                let parent = self.nodes.get_mut(parent).expect("a znode has a parent");
                parent.children -= 1;
                parent.child_deleted_by = number;
                (path, node.needed_by.max(node.child_deleted_by))
            }
            (_, Some(path)) => {
                let node = self.nodes.get_mut(&path)?;
                node.needed_by = number;
                if matches!(kind, RecordedKind::SetData) {
                    node.data_len = data_len;
                }
                (path, node.created_by)
            }
        };
        Some((RecordedChange { kind, path, data_len }, needs))
    }

    pub fn take_ephemerals_of(&mut self, session: SessionId) -> Vec<Arc<str>> {
        self.ephemerals.remove(&session).into_iter().flatten().collect()
    }

    /// All but the root, with the length of each one's data. A parent comes before its children.
    pub fn list(&self) -> Vec<(Arc<str>, usize)> {
        let below_root = self.nodes.iter().filter(|(path, _)| !path.is_empty());
        let mut all = Vec::from_iter(below_root.map(|(path, node)| (path.clone(), node.data_len)));
        all.sort_unstable();
        all
    }
}
