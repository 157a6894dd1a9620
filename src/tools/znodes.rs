//! Listing a tree, and finding what takes up its room.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;

use proto::Zxid;
use state::tree::{Lifetime, Node, Tree, path};

use crate::terminal::text;
use crate::terminal::text::ZnodeData;

#[derive(serde::Serialize)]
pub struct ListedZnode<'a> {
    path: &'a str,
    bytes: usize,
    children: i32,
    version: i32,
    #[serde(serialize_with = "text::shown")]
    czxid: Zxid,
    #[serde(serialize_with = "text::shown")]
    mzxid: Zxid,
    mtime: String,
    lifetime: String,
    acl: String,
    #[serde(flatten)]
    data: Option<ZnodeData>,
}

/// Each znode after its parent, siblings by name, with its depth below `top`.
pub(super) fn walk<'a>(
    tree: &'a Tree,
    top: &str,
    max_depth: Option<usize>,
) -> impl Iterator<Item = (usize, Node<'a>)> {
    let mut unvisited = Vec::from_iter(tree.get(top).map(|node| (0, node)));
    std::iter::from_fn(move || {
        let (depth, node) = unvisited.pop()?;
        if node.stat().num_children > 0 && Some(depth) != max_depth {
            let first = unvisited.len();
            unvisited.extend(tree.children(node.path()).map(|child| (depth + 1, child)));
            unvisited[first..].sort_unstable_by_key(|(_, child)| Reverse(child.path()));
        }
        Some((depth, node))
    })
}

pub fn list<'a>(
    tree: &'a Tree,
    top: &str,
    max_depth: Option<usize>,
    with_data: bool,
) -> impl Iterator<Item = ListedZnode<'a>> {
    walk(tree, top, max_depth).map(move |(_, node)| {
        let stat = node.stat();
        ListedZnode {
            path: path::shown(node.path()),
            bytes: node.data_len(),
            children: stat.num_children,
            version: stat.version,
            czxid: stat.czxid,
            mzxid: stat.mzxid,
            mtime: text::time(stat.mtime),
            lifetime: match node.lifetime() {
                Lifetime::Persistent => "persistent".into(),
                Lifetime::Ephemeral(owner) => format!("ephemeral:{owner}"),
                Lifetime::Container => "container".into(),
                Lifetime::Ttl { ttl_ms } => format!("ttl:{ttl_ms}"),
            },
            acl: text::acl(tree.acl_of(node)),
            data: node.data().filter(|_| with_data).map(ZnodeData::new),
        }
    })
}

impl fmt::Display for ListedZnode<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, children, version, mzxid, mtime, lifetime, .. } = self;
        write!(f, "{}  bytes={bytes} children={children} version={version}", text::escape(self.path))?;
        write!(f, " mzxid={mzxid} mtime={mtime} {lifetime} acl={}", text::escape(&self.acl))?;
        self.data.iter().try_for_each(|data| write!(f, " data={data}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum RankBy {
    /// Of paths and data
    Bytes,
    Znodes,
}

#[derive(serde::Serialize)]
pub struct Ranking<'a> {
    #[serde(serialize_with = "text::shown")]
    zxid: Zxid,
    subtrees: Vec<Subtree<'a>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Subtree<'a> {
    path: &'a str,
    bytes: usize,
    znodes: usize,
}

pub fn largest<'a>(tree: &'a Tree, top: &str, count: usize, by: RankBy) -> Ranking<'a> {
    // The subtrees that are still being summed, outermost first.
    let mut open: Vec<Subtree<'a>> = Vec::new();
    let mut best = BinaryHeap::new();
    for visit in walk(tree, top, None).map(Some).chain([None]) {
        while open.len() > visit.map_or(0, |(depth, _)| depth)
            && let Some(done) = open.pop()
        {
            if let Some(parent) = open.last_mut() {
                parent.bytes += done.bytes;
                parent.znodes += done.znodes;
            }
            best.push((Reverse(if by == RankBy::Bytes { done.bytes } else { done.znodes }), done));
            if best.len() > count {
                best.pop();
            }
        }
        open.extend(visit.map(|(_, node)| Subtree {
            path: path::shown(node.path()),
            bytes: node.path().len() + node.data_len(),
            znodes: 1,
        }));
    }
    Ranking {
        zxid: tree.zxid(),
        subtrees: best.into_sorted_vec().into_iter().map(|(_, subtree)| subtree).collect(),
    }
}

impl fmt::Display for Ranking<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |subtree: &Subtree<'_>| {
            [subtree.bytes.to_string(), subtree.znodes.to_string(), subtree.path.into()]
        };
        f.write_str(&text::table(["BYTES", "ZNODES", "SUBTREE"], self.subtrees.iter().map(row)))
    }
}
