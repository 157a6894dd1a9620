//! Whether one tree can have grown out of another. Zxids cannot say, as two histories may use the same.

use super::node::{Lifetime, Meta};
use super::{State, path};
use crate::wire::Zxid;

impl State {
    /// A znode whose state through `committed` cannot have led to `later`, if there is one. This tree may
    /// hold txns above `committed`, and what they touched is passed over.
    pub fn undone_in(&self, later: &Self, committed: Zxid) -> Option<String> {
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
            for child in self.children(path).filter(|child| child.meta().czxid <= committed) {
                // ZooKeeper changes these without a txn.
                if child.path() == path::SYSTEM || matches!(child.lifetime(), Lifetime::Ephemeral(_)) {
                    continue;
                }
                let born = |meta: Meta| (meta.czxid, meta.ctime);
                match later.get(child.path()) {
                    Some(found) if born(found.meta()) == born(child.meta()) => unvisited.push((child, found)),
                    found if new.pzxid > committed && found.is_none_or(|it| it.meta().czxid > committed) => {}
                    _ => return Some(child.path().to_owned()),
                }
            }
        }
        None
    }
}

fn has_older_data(old: &Meta, new: &Meta) -> bool {
    if new.mzxid == old.mzxid {
        return new.mtime != old.mtime;
    }
    new.mzxid < old.mzxid || new.version.wrapping_sub(old.version) <= 0
}
