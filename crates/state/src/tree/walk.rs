//! Going through many children or ephemerals in slices, with other work between the slices.

use proto::SessionId;

use super::data::TreeData;
use super::node::Node;
use super::path;

/// Where a walk goes on. It is good only for the view that gave it.
#[derive(Clone, Copy, Default)]
pub struct WalkPosition {
    next_key: Option<u64>,
}

impl WalkPosition {
    /// Entries may share a key, so a slice ends only where the key changes.
    fn advance<T>(
        &mut self,
        entries: impl Iterator<Item = (u64, T)>,
        mut visit: impl FnMut(T) -> bool,
    ) -> bool {
        let mut last_key = None;
        for (key, entry) in entries {
            if last_key.is_some_and(|last| last != key) {
                self.next_key = Some(key);
                return false;
            }
            if !visit(entry) {
                last_key = Some(key);
            }
        }
        true
    }
}

impl TreeData {
    /// Visits children until `visit` returns false, and perhaps a few more. Returns whether all have been visited.
    pub fn walk_children<'a>(
        &'a self,
        parent: &str,
        position: &mut WalkPosition,
        visit: impl FnMut(Node<'a>) -> bool,
    ) -> bool {
        let parent = path::stored(parent);
        let first = position.next_key.unwrap_or_else(|| path::first_child_key(parent));
        position.advance(self.children_from(parent, first), visit)
    }

    /// As [`Self::walk_children`].
    pub fn walk_ephemerals<'a>(
        &'a self,
        owner: SessionId,
        position: &mut WalkPosition,
        visit: impl FnMut(&'a str) -> bool,
    ) -> bool {
        let first = position.next_key.unwrap_or_else(|| path::first_ephemeral_key(owner));
        position.advance(self.ephemerals_from(owner, first), visit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_share_a_key_are_each_visited_once() {
        let entries = [(1, 'a'), (2, 'b'), (2, 'c'), (2, 'd'), (5, 'e')];
        let mut position = WalkPosition::default();
        let slices = [(); 3].map(|()| {
            let first = position.next_key.unwrap_or(0);
            let mut slice = String::new();
            let is_done = position.advance(entries.into_iter().filter(|&(key, _)| key >= first), |name| {
                slice.push(name);
                false
            });
            (slice, is_done)
        });
        assert_eq!(slices, [("a".into(), false), ("bcd".into(), false), ("e".into(), true)]);
    }
}
