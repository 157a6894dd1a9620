//! ZooKeeper promises no order of children, but lists them as its `HashSet` holds them, and some
//! callers have come to depend on that. The tree's own order changes with each process.

use state::tree::{Node, TreeView};

/// The most that a `HashSet` keeps in 128 buckets. A longer list is not worth the sorting.
const CHILDREN_MAX: usize = 96;
/// Bounds the bytes that one read hashes.
const NAME_LEN_MAX: usize = 256;
const BUCKETS_MIN: usize = 8;

/// The `count` children of `parent`, unless they are many or a name is long. The order is that of a
/// set that has never held more: by bucket, and in a bucket by age.
pub fn in_zookeeper_order<'a>(
    view: &'a TreeView,
    parent: &str,
    count: usize,
) -> Option<impl Iterator<Item = Node<'a>> + use<'a>> {
    if count > CHILDREN_MAX {
        return None;
    }
    let buckets = (count * 4).div_ceil(3).next_power_of_two().max(BUCKETS_MIN);
    let mut children = Vec::with_capacity(count);
    for node in view.children(parent) {
        let name = node.name();
        if name.len() > NAME_LEN_MAX {
            return None;
        }
        children.push(PlacedChild { bucket: java_hash(name) as usize & (buckets - 1), node });
    }
    children.sort_unstable_by(|a, b| {
        a.bucket
            .cmp(&b.bucket)
            .then_with(|| a.node.stat().czxid.cmp(&b.node.stat().czxid))
            .then_with(|| a.node.path().cmp(b.node.path()))
    });
    Some(children.into_iter().map(|child| child.node))
}

struct PlacedChild<'a> {
    bucket: usize,
    node: Node<'a>,
}

/// `String.hashCode`, as `HashMap` spreads it.
fn java_hash(name: &str) -> u32 {
    let hash = name.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash ^ (hash >> 16)
}
