use proto::{Acl, Identity, Perms, Zxid};

use super::*;
use crate::tree::meta::Meta;
use crate::tree::{Tree, TreeOptions};

/// Of more than two windows, with ACLs and ephemerals.
fn large_tree() -> Tree {
    let mut tree = Tree::new(TreeOptions::default());
    let closed = [Acl { perms: Perms::READ, who: Identity::new("ip", "10.0.0.1") }];
    for parent in 0..20 {
        tree.insert(&format!("/p{parent:02}"), Meta { children: 1000, ..Meta::default() }, None);
        tree.edit("", |root| root.children += 1);
        for child in 0..1000 {
            let acl = tree.acquire_acl(if child % 7 == 0 { &closed } else { Acl::OPEN });
            let meta = Meta { acl, owner: child % 3, czxid: Zxid(child), ..Meta::default() };
            tree.insert(
                &format!("/p{parent:02}/c{child:03}"),
                meta,
                Some(&vec![parent; 500 + child as usize]),
            );
        }
    }
    tree
}

fn encoded(tree: &mut Tree) -> Vec<u8> {
    let mut bytes = Vec::new();
    assert!(TreeEncoder::new(tree.freeze()).fill(&mut bytes, usize::MAX));
    bytes
}

fn decoded_last_task_first(bytes: &[u8]) -> Result<Tree, TreeDecodeError> {
    let mut decoder = TreeDecoder::new(TreeOptions::default(), usize::MAX);
    let mut shown = Vec::new();
    let used =
        decoder.feed_with(bytes, &|tasks| tasks.into_iter().rev().for_each(|task| task()), &mut |used| {
            shown.extend_from_slice(used)
        })?;
    assert!(shown == bytes[..used]);
    Ok(decoder.finish(Zxid::ZERO))
}

#[test]
fn a_large_tree_is_the_same_in_whatever_order_its_runs_are_decoded() {
    let mut tree = large_tree();
    let bytes = encoded(&mut tree);
    assert!(bytes.len() > 2 * WINDOW_LEN);
    let loaded = decoded_last_task_first(&bytes).unwrap();
    let totals = |tree: &Tree| {
        (tree.digest(), tree.node_count(), tree.ephemeral_count(), tree.approximate_data_size())
    };
    assert_eq!(totals(&loaded), totals(&tree));
    for node in tree.subtree("/") {
        let copy = loaded.get(node.path()).unwrap();
        assert_eq!(
            (copy.stat(), copy.data(), loaded.acl_of(copy)),
            (node.stat(), node.data(), tree.acl_of(node))
        );
    }
}

#[test]
fn an_orphan_or_a_repeated_node_in_any_window_is_named() {
    let bytes = encoded(&mut large_tree());
    for path in ["/p00/c500", "/p09/c500", "/p19/c500"] {
        let at = memchr::memmem::find(&bytes, path.as_bytes()).unwrap();
        let renamed = |path: &str| [&bytes[..at], path.as_bytes(), &bytes[at + path.len()..]].concat();
        let (orphan, repeated) = (path.replace("/p", "/q"), path.replace("500", "501"));
        assert_eq!(decoded_last_task_first(&renamed(&orphan)).err(), Some(TreeDecodeError::Orphan(orphan)));
        assert_eq!(
            decoded_last_task_first(&renamed(&repeated)).err(),
            Some(TreeDecodeError::Repeated(repeated))
        );
    }
}
