//! The childless containers and TTL nodes, ordered so that finding what is due walks nothing else.

use std::collections::BTreeSet;

use super::meta::{Lifetime, Meta, TreeOptions};

type ByTime = BTreeSet<(i64, Box<str>)>;

#[derive(Default)]
pub(super) struct ContainerIndex {
    /// By the last wall-clock millisecond at which the znode must still exist.
    expiring: ByTime,
    /// Containers that never had a child, by mtime.
    never_used: ByTime,
    /// Also those that have children.
    count: usize,
}

fn is_counted(meta: &Meta, options: TreeOptions) -> bool {
    matches!(Lifetime::of_owner(meta.owner, options), Lifetime::Container | Lifetime::Ttl { .. })
}

impl ContainerIndex {
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    fn place(&mut self, meta: &Meta, options: TreeOptions) -> Option<(&mut ByTime, i64)> {
        match Lifetime::of_owner(meta.owner, options) {
            Lifetime::Persistent | Lifetime::Ephemeral(_) => None,
            _ if meta.children > 0 => None,
            Lifetime::Container if meta.cversion > 0 => Some((&mut self.expiring, i64::MIN)),
            Lifetime::Container => Some((&mut self.never_used, meta.mtime)),
            Lifetime::Ttl { ttl_ms } => Some((&mut self.expiring, meta.mtime.saturating_add(ttl_ms))),
        }
    }

    #[inline]
    pub fn add(&mut self, path: &str, meta: &Meta, options: TreeOptions) {
        if !is_counted(meta, options) {
            return;
        }
        self.count += 1;
        if let Some((set, time)) = self.place(meta, options) {
            set.insert((time, path.into()));
        }
    }

    #[inline]
    pub fn remove(&mut self, path: &str, meta: &Meta, options: TreeOptions) {
        if !is_counted(meta, options) {
            return;
        }
        self.count -= 1;
        if let Some((set, time)) = self.place(meta, options) {
            set.remove(&(time, path.into()));
        }
    }

    /// The paths that may be removed at wall-clock time `now`.
    pub fn due(&self, now: i64, never_used_after_ms: Option<i64>) -> impl Iterator<Item = &str> {
        let unused_before = never_used_after_ms.map_or(i64::MIN, |interval| now.saturating_sub(interval));
        let expired = self.expiring.iter().take_while(move |(time, _)| *time < now);
        let unused = self.never_used.iter().take_while(move |(time, _)| *time < unused_before);
        expired.chain(unused).map(|(_, path)| &**path)
    }
}
