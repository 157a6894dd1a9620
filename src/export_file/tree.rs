//! Exporting from a tree in memory.

use std::cmp::Reverse;
use std::io;
use std::io::Write;

use state::tree::{Lifetime, Node, TreeData, path};

use super::lines::{ExportHeader, ExportTrailer};
use super::writer::ExportWriter;
use super::znode::{Znode, ZnodeKind, is_carried};

#[derive(Clone, Copy, PartialEq)]
pub enum SubtreeParents {
    /// The znodes above the root come first, for `undelete` to create those that are gone too.
    Included,
    LeftOut,
}

/// Writes the subtree at the header's root. `least_sequence` gives a floor for each znode's counter.
pub fn write_tree(
    tree: &TreeData,
    header: &ExportHeader,
    parents: SubtreeParents,
    least_sequence: impl Fn(&str) -> i32,
    out: &mut dyn Write,
) -> io::Result<ExportTrailer> {
    let root = &*header.root;
    let mut writer = ExportWriter::new(out, header)?;
    let mut add = |node: Node<'_>| {
        let kind = match node.lifetime() {
            Lifetime::Persistent => ZnodeKind::Persistent,
            Lifetime::Container => ZnodeKind::Container,
            Lifetime::Ttl { ttl_ms } => ZnodeKind::Ttl { ttl_ms },
            Lifetime::Ephemeral(_) => {
                writer.trailer.ephemerals_left_out += 1;
                return Ok(());
            }
        };
        // A counter that has wrapped has used every number.
        let counter = Some(node.children_created()).filter(|&next| next >= 0).unwrap_or(i32::MAX);
        writer.add(&Znode {
            path: path::shown(node.path()).into(),
            data: node.data().map(<[u8]>::to_vec),
            acl: tree.acl_of(node).to_vec().into(),
            kind,
            next_sequence: counter.max(least_sequence(node.path())),
        })
    };
    if parents == SubtreeParents::Included {
        let above = root.match_indices('/').skip(1).map(|(end, _)| &root[..end]);
        above.filter_map(|parent| tree.get(parent)).try_for_each(&mut add)?;
    }
    let mut unvisited = Vec::from_iter(tree.get(root));
    while let Some(node) = unvisited.pop() {
        add(node)?;
        let first = unvisited.len();
        unvisited.extend(tree.children(node.path()).filter(|child| is_carried(child.path(), root)));
        unvisited[first..].sort_unstable_by_key(|child| Reverse(child.path()));
    }
    writer.finish()
}
