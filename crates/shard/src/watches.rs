//! A shard's watches, indexed by path and by connection.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::{Bound, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;

use ahash::{AHashMap, RandomState};
use proto::EventKind;
use state::messages::ConnId;
use state::watch_filter::bit_of_watch;

use super::stats::{WatchCounts, WatchKind};
use super::watched_bits::WatchedBits;
use crate::client_limits::{Account, WatchTally};
use crate::paged_slab::PagedSlab;
use crate::path_ids::{PathId, PathIds};

/// About what the indexes spend on one watch, besides its path.
const WATCH_OVERHEAD: usize = 240;

/// One watch. Watches sort by connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub conn: ConnId,
    path: PathId,
    pub kind: WatchKind,
}

struct Watched {
    path: Rc<str>,
    /// How many watches there are of each kind.
    counts: [u32; 4],
}

#[derive(Default)]
struct Watcher {
    bytes: usize,
    data_watches: usize,
    /// How many watches it has of each kind.
    kinds: [u32; 4],
}

#[derive(Default)]
pub struct Watches {
    ids: PathIds,
    paths: PagedSlab<Watched>,
    by_path: BTreeSet<(PathId, WatchKind, ConnId)>,
    by_conn: BTreeSet<Watch>,
    watchers: AHashMap<ConnId, Watcher>,
    /// The chained hashes of recursively watched paths, counted. Each extends that of its parent, so
    /// all the ancestors of a path are tried in one pass over it.
    recursive: AHashMap<u64, u32>,
    /// No recursively watched path is longer, so no longer ancestor is tried.
    recursive_len_max: usize,
    hasher: RandomState,
    /// Closed connections whose watches are still being removed.
    departed: Vec<ConnId>,
    counts: WatchCounts,
    tally: WatchTally,
    pub bits: WatchedBits,
}

const FIRST_CONN: ConnId = ConnId { shard: 0, slot: 0, generation: 0 };
const LAST_CONN: ConnId = ConnId { shard: u16::MAX, slot: u32::MAX, generation: u32::MAX };

impl Watched {
    fn data_watches(&self) -> u32 {
        self.counts.iter().sum::<u32>() - self.counts[WatchKind::Child as usize]
    }
}

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.by_conn.is_empty()
    }

    pub fn counts(&self) -> WatchCounts {
        self.counts
    }

    /// The memory that a connection's watches take.
    pub fn bytes_of(&self, conn: ConnId) -> usize {
        self.watchers.get(&conn).map_or(0, |watcher| watcher.bytes)
    }

    /// Takes the limits on the watches of subtrees from `all`.
    pub fn limit_subtrees(&mut self, all: &[Arc<Account>]) {
        self.tally.set_subtrees(all, |account| {
            let within = self.paths.values().filter(|watched| account.limit.subject.has_path(&watched.path));
            within.map(|watched| watched.counts.iter().sum::<u32>() as usize).sum()
        });
    }

    /// Takes the limits on one connection's watches from `own`.
    pub fn limit_client(&mut self, conn: ConnId, own: &[Arc<Account>]) {
        self.tally.set_client(
            conn,
            own,
            self.watchers.get(&conn).map_or(0, |watcher| watcher.kinds.iter().sum::<u32>() as usize),
        );
    }

    /// If the watch is new and `is_limited`, an account that has no room for it refuses it.
    pub fn try_add(
        &mut self,
        conn: ConnId,
        path: &str,
        kind: WatchKind,
        is_limited: bool,
    ) -> Result<(), Arc<Account>> {
        let Some(watch) = self.add(conn, path, kind).filter(|_| self.tally.is_in_use()) else {
            return Ok(());
        };
        // Counted first, so that two shards cannot both take the last place.
        self.tally.on_added(conn, path);
        let Some(account) = self.tally.exceeded(conn, path).filter(|_| is_limited) else { return Ok(()) };
        self.remove(watch);
        Err(account)
    }

    /// Returns the watch if it is new.
    fn add(&mut self, conn: ConnId, path: &str, kind: WatchKind) -> Option<Watch> {
        let id = self.ids.get(path).unwrap_or_else(|| {
            let path = Rc::<str>::from(path);
            let id = self.paths.insert(Watched { path: path.clone(), counts: [0; 4] }) as PathId;
            self.ids.insert(path, id);
            id
        });
        let watch = Watch { conn, path: id, kind };
        if !self.by_conn.insert(watch) {
            return None;
        }
        self.by_path.insert((id, kind, conn));
        if kind == WatchKind::Recursive {
            let others = if self.recursive.is_empty() { 0 } else { self.recursive_len_max };
            self.recursive_len_max = others.max(path.len());
            *self.recursive.entry(chained_hash(&self.hasher, path)).or_default() += 1;
        }
        let watched = &mut self.paths[id as usize];
        let watcher = self.watchers.entry(conn).or_default();
        watched.counts[kind as usize] += 1;
        if watched.counts[kind as usize] == 1 {
            self.bits.add(bit_of_watch(path.as_bytes(), kind == WatchKind::Recursive));
        }
        watcher.kinds[kind as usize] += 1;
        watcher.bytes += path.len() + WATCH_OVERHEAD;
        self.counts.child += usize::from(matches!(kind, WatchKind::Child | WatchKind::Persistent));
        if kind != WatchKind::Child {
            watcher.data_watches += 1;
            self.counts.data += 1;
            self.counts.paths += usize::from(watched.data_watches() == 1);
            self.counts.connections += usize::from(watcher.data_watches == 1);
        }
        Some(watch)
    }

    pub fn find(&self, conn: ConnId, path: &str, kind: WatchKind) -> Option<Watch> {
        self.by_conn.get(&Watch { conn, path: self.ids.get(path)?, kind }).copied()
    }

    pub fn remove(&mut self, watch: Watch) {
        let Watch { conn, path: id, kind } = watch;
        assert!(self.by_conn.remove(&watch) && self.by_path.remove(&(id, kind, conn)));
        let watched = &mut self.paths[id as usize];
        let watcher = self.watchers.get_mut(&conn).expect("a watch has a watcher");
        watched.counts[kind as usize] -= 1;
        if watched.counts[kind as usize] == 0 {
            self.bits.remove(bit_of_watch(watched.path.as_bytes(), kind == WatchKind::Recursive));
        }
        watcher.kinds[kind as usize] -= 1;
        if self.tally.is_in_use() {
            self.tally.on_removed(conn, &watched.path);
        }
        watcher.bytes -= watched.path.len() + WATCH_OVERHEAD;
        self.counts.child -= usize::from(matches!(kind, WatchKind::Child | WatchKind::Persistent));
        if kind != WatchKind::Child {
            watcher.data_watches -= 1;
            self.counts.data -= 1;
            self.counts.paths -= usize::from(watched.data_watches() == 0);
            self.counts.connections -= usize::from(watcher.data_watches == 0);
        }
        if watcher.bytes == 0 {
            self.watchers.remove(&conn);
        }
        if kind == WatchKind::Recursive
            && let Entry::Occupied(mut count) =
                self.recursive.entry(chained_hash(&self.hasher, &watched.path))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if watched.counts == [0; 4] {
            self.ids.remove(&self.paths.remove(id as usize).path);
        }
    }

    /// Fills `fired` with the connections to tell, each once, and uses up their one-shot watches.
    /// Some of them may have closed.
    pub fn fire(&mut self, event: EventKind, path: &str, fired: &mut Vec<ConnId>) {
        fired.clear();
        if event != EventKind::ChildrenChanged && !self.recursive.is_empty() {
            self.collect_recursive(path, fired);
        }
        if let Some(id) = self.ids.get(path) {
            self.collect(id, WatchKind::Persistent, fired);
            let one_shot: &[WatchKind] = match event {
                EventKind::Created | EventKind::DataChanged => &[WatchKind::Data],
                EventKind::ChildrenChanged => &[WatchKind::Child],
                EventKind::Deleted => &[WatchKind::Data, WatchKind::Child],
            };
            for &kind in one_shot {
                let first = fired.len();
                self.collect(id, kind, fired);
                fired[first..].iter().for_each(|&conn| self.remove(Watch { conn, path: id, kind }));
            }
        }
        fired.sort_unstable();
        fired.dedup();
    }

    fn collect(&self, id: PathId, kind: WatchKind, fired: &mut Vec<ConnId>) {
        let watchers = self.by_path.range((id, kind, FIRST_CONN)..=(id, kind, LAST_CONN));
        fired.extend(watchers.map(|&(_, _, conn)| conn));
    }

    fn collect_recursive(&self, path: &str, fired: &mut Vec<ConnId>) {
        let ancestors = prefixes(&self.hasher, path)
            .take_while(|(prefix, _)| prefix.len() <= self.recursive_len_max)
            .filter(|(prefix, hash)| prefix.len() > 1 && self.recursive.contains_key(hash))
            .map(|(prefix, _)| prefix);
        for id in ancestors.chain(["/"]).filter_map(|prefix| self.ids.get(prefix)) {
            self.collect(id, WatchKind::Recursive, fired);
        }
    }

    /// Leaves a closed connection's watches for `sweep`: there may be too many to remove at once.
    pub fn abandon(&mut self, conn: ConnId) {
        if self.watchers.contains_key(&conn) {
            self.departed.push(conn);
        }
    }

    pub fn needs_sweeping(&self) -> bool {
        !self.departed.is_empty()
    }

    pub fn sweep(&mut self, steps: usize) {
        for _ in 0..steps {
            let Some(&conn) = self.departed.last() else { return };
            match self.by_conn.range(watches_of(conn)).next() {
                Some(&watch) => self.remove(watch),
                None => drop(self.departed.pop()),
            }
        }
    }

    pub fn all_of(&self, conn: ConnId) -> impl Iterator<Item = (&str, WatchKind)> {
        self.by_conn.range(watches_of(conn)).map(|watch| (&*self.paths[watch.path as usize].path, watch.kind))
    }

    /// How many watches a connection has of each kind.
    pub fn kinds_of(&self, conn: ConnId) -> [u32; 4] {
        self.watchers.get(&conn).map_or([0; 4], |watcher| watcher.kinds)
    }

    /// Every watched path has a slot below this.
    pub fn path_slots(&self) -> usize {
        self.paths.slots()
    }

    /// The path in a slot, and how many watches it has of each kind.
    pub fn path_in(&self, slot: usize) -> Option<(&str, [u32; 4])> {
        self.paths.get(slot).map(|watched| (&*watched.path, watched.counts))
    }

    /// Watches in order, with their paths.
    pub fn after(&self, watch: Option<Watch>) -> impl Iterator<Item = (Watch, &str)> {
        let start = watch.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_conn
            .range((start, Bound::Unbounded))
            .map(|&watch| (watch, &*self.paths[watch.path as usize].path))
    }
}

fn watches_of(conn: ConnId) -> RangeInclusive<Watch> {
    Watch { conn, path: 0, kind: WatchKind::Data }..=Watch {
        conn,
        path: PathId::MAX,
        kind: WatchKind::Recursive,
    }
}

/// Each prefix of `path` that ends where a name does, shortest first, with its chained hash.
fn prefixes<'a>(hasher: &RandomState, path: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
    path.split('/').scan((0, 0), move |(start, hash), name| {
        let end = *start + name.len();
        *start = end + 1;
        *hash = hasher.hash_one((*hash, name));
        Some((&path[..end], *hash))
    })
}

fn chained_hash(hasher: &RandomState, path: &str) -> u64 {
    prefixes(hasher, path).last().map_or(0, |(_, hash)| hash)
}
