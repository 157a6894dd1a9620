//! Whether one tree continues the history of another. Zxids cannot tell, as two histories may share them.

use proto::Zxid;

use super::meta::{Lifetime, Meta};
use super::node::Node;
use super::{TreeData, path};

impl TreeData {
    /// The path of a znode that shows that `later` lacks some of this tree's txns through `committed`.
    /// Znodes that this tree changed after `committed` are skipped.
    pub fn find_divergence(&self, later: &Self, committed: Zxid) -> Option<String> {
        let mut unvisited = vec![(self.get("")?, later.get("")?)];
        while let Some((ours, theirs)) = unvisited.pop() {
            let (path, (old, new)) = (ours.path(), (ours.meta(), theirs.meta()));
            let added = later.children(path).filter(|child| child.meta().czxid > committed).count();
            let has_lost_creates = new.cversion.wrapping_sub(old.cversion) < added as i32;
            // The counter stops where it would wrap.
            let is_counted = old.pzxid <= committed && (0..i32::MAX).contains(&new.cversion);
            if old.mzxid <= committed && has_older_data(&old, &new) || is_counted && has_lost_creates {
                return Some(path::shown(path).to_owned());
            }
            // A znode that was created by `committed` and never deleted must be in this tree too.
            let is_missing_here = |child: &Node<'_>| {
                old.pzxid <= committed
                    && child.meta().czxid <= committed
                    && is_logged(child)
                    && self.get(child.path()).is_none()
            };
            if let Some(child) = later.children(path).find(is_missing_here) {
                return Some(child.path().to_owned());
            }
            for child in
                self.children(path).filter(|child| child.meta().czxid <= committed && is_logged(child))
            {
                let creation = |meta: Meta| (meta.czxid, meta.ctime);
                match later.get(child.path()) {
                    Some(found) if creation(found.meta()) == creation(child.meta()) => {
                        unvisited.push((child, found))
                    }
                    found if new.pzxid > committed && found.is_none_or(|it| it.meta().czxid > committed) => {}
                    _ => return Some(child.path().to_owned()),
                }
            }
        }
        None
    }
}

/// ZooKeeper changes `/zookeeper` and ephemerals without a txn of their own.
fn is_logged(node: &Node<'_>) -> bool {
    node.path() != path::SYSTEM && !matches!(node.lifetime(), Lifetime::Ephemeral(_))
}

fn has_older_data(old: &Meta, new: &Meta) -> bool {
    if new.mzxid == old.mzxid {
        return new.mtime != old.mtime;
    }
    new.mzxid < old.mzxid || new.version.wrapping_sub(old.version) <= 0
}

#[cfg(test)]
mod tests {
    use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
    use proto::{Acl, Zxid};

    use crate::tree::Tree;

    /// Each step is a zxid, and `+path`, `-path` or `=path`.
    fn tree(steps: &[(i64, &'static str)]) -> Tree {
        let mut tree = Tree::new(Default::default());
        for &(zxid, step) in steps {
            let path = step[1..].into();
            let change = match &step[..1] {
                "+" => {
                    let kind = NewKind::Plain { ephemeral: false, with_stat: false };
                    Change::Create(NewNode {
                        path,
                        data: None,
                        acl: Acl::OPEN.into(),
                        kind,
                        parent_cversion: -1,
                    })
                }
                "-" => Change::Delete { path, reaped: false },
                _ => Change::SetData {
                    path,
                    data: None,
                    version: tree.get(&step[1..]).unwrap().stat().version + 1,
                },
            };
            let header = TxnHeader { zxid: Zxid(zxid), time: zxid, ..TxnHeader::default() };
            tree.apply(&Txn { header, change, digest: None }, &mut ());
        }
        tree
    }

    const OURS: [(i64, &str); 6] =
        [(1, "+/a"), (2, "+/a/b"), (3, "=/a/b"), (4, "+/c"), (5, "-/a/b"), (6, "=/c")];

    #[test]
    fn any_continuation_of_the_committed_txns_passes() {
        for committed in 1..=OURS.len() {
            for later in [
                &[][..],
                &[(10, "=/a")],
                &[(10, "+/d"), (11, "-/d")],
                &[(10, "-/a/b"), (11, "-/a"), (12, "+/a")],
            ] {
                let theirs = tree(&[&OURS[..committed], later].concat());
                assert_eq!(
                    tree(&OURS).find_divergence(&theirs, Zxid(committed as i64)),
                    None,
                    "{committed} {later:?}"
                );
            }
        }
    }

    #[test]
    fn a_lost_create_or_change_is_named_even_behind_later_txns() {
        for (had, lost, later, named) in [
            (1, 1, &[(10, "+/x")][..], "/"),
            (2, 1, &[(10, "=/a")], "/a"),
            (3, 1, &[(10, "+/x")], "/a/b"),
            (3, 1, &[(10, "=/a/b")], "/a/b"),
            (5, 1, &[(10, "+/x")], "/a/b"),
        ] {
            let theirs = tree(&[&OURS[..had - lost], later].concat());
            assert_eq!(
                tree(&OURS[..had]).find_divergence(&theirs, Zxid(had as i64)).as_deref(),
                Some(named),
                "{had}"
            );
        }
    }
}
