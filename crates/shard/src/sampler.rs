//! Percentiles, and who asks for what. Past a low rate, only some requests are looked at, and each
//! of those stands for the ones passed over.

use std::borrow::Borrow;
use std::hash::Hash;
use std::mem;
use std::net::SocketAddr;

use ahash::HashMap;
use measure::{Distribution, MAX_NAMESPACES, NonZeroHistogram, Summary};
use proto::time::{Millis, Moment};
use proto::write::Write;
use proto::{OpCode, Reader, SessionId};
use state::tree::{Node, TreeView, path};

use super::connection::Conn;

/// So many requests in each second are all looked at. Then it is one in `SAMPLE_GAP`.
const EXACT_PER_SECOND: u32 = 256;
const SAMPLE_GAP: u32 = 64;
/// After a second with this many, the samples alone are enough in the next.
const PLENTY_PER_SECOND: u32 = 4096;
const WINDOW: Millis = Millis(5000);
/// Clients, or subtrees, that are counted in one window. A busy one is among the first to appear.
const MAX_RECENT: usize = 1024;
const SUBTREE_DEPTH: usize = 3;
const MAX_NAME_BYTES: usize = 256;
/// What ZooKeeper counts for the `Stat` in a reply.
const STAT_BYTES: usize = 68;
/// The length of a list of children is estimated from this many.
const CHILDREN_MEASURED: usize = 16;

#[derive(Clone, Debug)]
pub struct Sampler {
    pub read_ms: NonZeroHistogram,
    pub write_ms: NonZeroHistogram,
    /// From the sequencer's publishing a batch until its replies were sent.
    pub reply_us: Distribution,
    pub namespaces: HashMap<String, Usage>,
    pub subtrees: Recent<String>,
    pub clients: Recent<(SocketAddr, SessionId)>,
    to_pass_over: u32,
    /// How many requests the next sample stands for, besides itself.
    stands_for: u32,
    second: u64,
    requests_this_second: u32,
    follows_plenty: bool,
    random: fastrand::Rng,
}

/// The bytes of each request under one top-level znode.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub read: Summary,
    pub written: Summary,
}

/// Counts of the last window, and of this one so far.
#[derive(Clone, Debug)]
pub struct Recent<K> {
    /// Which window, and its counts.
    windows: [(u64, HashMap<K, u64>); 2],
}

impl<K> Default for Recent<K> {
    fn default() -> Self {
        Self { windows: Default::default() }
    }
}

impl<K: Hash + Eq> Recent<K> {
    fn add<Q>(&mut self, key: &Q, count: u64, now: Moment)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let number = now.0 / WINDOW.0;
        let (window, counts) = &mut self.windows[number as usize % 2];
        if mem::replace(window, number) != number {
            counts.clear();
        }
        if let Some(total) = counts.get_mut(key) {
            *total += count;
        } else if counts.len() < MAX_RECENT {
            counts.insert(key.to_owned(), count);
        }
    }

    /// Requests a second. A key may come twice, and its rate is then the sum.
    pub fn rates(&self, now: Moment) -> impl Iterator<Item = (&K, f64)> {
        let seconds = (WINDOW.0 + now.0 % WINDOW.0) as f64 / 1000.0;
        let fresh = self.windows.iter().filter(move |(number, _)| number + 1 >= now.0 / WINDOW.0);
        fresh.flat_map(|(_, counts)| counts).map(move |(key, &count)| (key, count as f64 / seconds))
    }
}

impl Sampler {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            read_ms: NonZeroHistogram::default(),
            write_ms: NonZeroHistogram::default(),
            reply_us: Distribution::default(),
            namespaces: HashMap::default(),
            subtrees: Recent::default(),
            clients: Recent::default(),
            to_pass_over: 0,
            stands_for: 0,
            second: 0,
            requests_this_second: 0,
            follows_plenty: false,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    #[inline]
    pub(crate) fn wants_sample(&mut self) -> bool {
        self.to_pass_over.checked_sub(1).map(|left| self.to_pass_over = left).is_none()
    }

    #[cold]
    pub(crate) fn sample(&mut self, conn: &Conn, opcode: OpCode, body: &[u8], view: &TreeView, now: Moment) {
        use OpCode::*;
        let weight = self.weigh_sample(now);
        self.clients.add(&(conn.peer, conn.session), weight, now);
        match opcode {
            _ if opcode.reads_one_znode() => {
                if let Ok(path) = Reader::new(body).text() {
                    self.count_read(view, opcode, &path, weight, now);
                }
            }
            Create | Create2 | CreateContainer | CreateTtl | Delete | SetData | SetAcl | Multi => {
                if let Ok(write) = Write::decode(opcode, body) {
                    self.count_write(view, &write, weight, now);
                }
            }
            _ => {}
        }
    }

    /// Plans the next sample, and returns the weight of this one.
    fn weigh_sample(&mut self, now: Moment) -> u64 {
        let seconds_on = now.0 / 1000 - mem::replace(&mut self.second, now.0 / 1000);
        if seconds_on > 0 {
            let requests = mem::take(&mut self.requests_this_second);
            self.follows_plenty = seconds_on == 1 && requests >= PLENTY_PER_SECOND;
        }
        let weight = self.stands_for + 1;
        self.requests_this_second += weight;
        // A fixed gap could fall in step with a client's pattern.
        let is_busy = self.follows_plenty || self.requests_this_second >= EXACT_PER_SECOND;
        self.to_pass_over = if is_busy { self.random.u32(..2 * SAMPLE_GAP - 1) } else { 0 };
        self.stands_for = self.to_pass_over;
        weight.into()
    }

    fn usage(&mut self, path: &str) -> Option<&mut Usage> {
        let name = path::namespace(path);
        let is_countable =
            (1..=MAX_NAME_BYTES).contains(&name.len()) && self.namespaces.len() < MAX_NAMESPACES;
        if is_countable && !self.namespaces.contains_key(name) {
            self.namespaces.insert(name.to_owned(), Usage::default());
        }
        self.namespaces.get_mut(name)
    }

    fn count_read(&mut self, view: &TreeView, opcode: OpCode, path: &str, weight: u64, now: Moment) {
        self.subtrees.add(subtree(path), weight, now);
        let Some(node) = view.get(path) else { return };
        let content = match opcode {
            OpCode::GetData => node.data_len(),
            OpCode::GetChildren | OpCode::GetChildren2 => children_bytes(view, node),
            _ => 0,
        };
        if let Some(usage) = self.usage(path) {
            usage.read.merge(repeated(path.len() + content + STAT_BYTES, weight));
        }
    }

    fn count_write(&mut self, view: &TreeView, write: &Write<'_>, weight: u64, now: Moment) {
        let (path, data) = match write {
            Write::Create(create) => (&create.path, create.data),
            Write::SetData { path, data, .. } => (path, *data),
            Write::Delete { path, .. } | Write::SetAcl { path, .. } => (path, None),
            Write::Multi(parts) => {
                return parts.iter().for_each(|part| self.count_write(view, part, weight, now));
            }
            _ => return,
        };
        self.subtrees.add(subtree(path), weight, now);
        // Names that will never be znodes must not fill the table.
        let top = path.get(..=path::namespace(path).len()).unwrap_or_default();
        let is_new_top = matches!(write, Write::Create(create) if !create.is_sequential()) && top == path;
        let is_real = self.namespaces.contains_key(path::namespace(path))
            || view.get(top).is_some()
            || is_new_top && path::is_valid(path);
        if let Some(usage) = is_real.then(|| self.usage(path)).flatten() {
            usage.written.merge(repeated(path.len() + data.map_or(0, <[u8]>::len), weight));
        }
    }
}

fn repeated(bytes: usize, count: u64) -> Summary {
    let bytes = bytes as u64;
    Summary { count, sum: bytes * count, min: bytes, max: bytes, last: bytes }
}

fn children_bytes(view: &TreeView, parent: Node<'_>) -> usize {
    let count = parent.stat().num_children as usize;
    let bytes: usize =
        view.children(parent.path()).take(CHILDREN_MEASURED).map(|child| child.name().len()).sum();
    bytes * count / count.clamp(1, CHILDREN_MEASURED)
}

/// The top of the path's parent, or a top-level znode itself.
fn subtree(path: &str) -> &str {
    let path = &path[..path.floor_char_boundary(MAX_NAME_BYTES)];
    let end = path.match_indices('/').skip(1).take(SUBTREE_DEPTH).last();
    end.map_or(path, |(end, _)| &path[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_add_up_to_the_requests_though_few_are_looked_at() {
        let mut sampler = Sampler::new(0);
        let mut weights = Vec::new();
        for _ in 0..100_000 {
            if sampler.wants_sample() {
                weights.push(sampler.weigh_sample(Moment(1000)));
            }
        }
        assert_eq!(weights[..256], [1; 256]);
        assert_eq!(
            weights.iter().sum::<u64>() + u64::from(sampler.stands_for - sampler.to_pass_over),
            100_000
        );
        assert!(weights.len() < 4000);
    }

    #[test]
    fn a_shard_that_stays_busy_only_samples_and_a_calmer_one_is_exact_again() {
        let mut sampler = Sampler::new(0);
        let mut looked_at = |second: u64, requests: usize| {
            (0..requests)
                .filter(|_| sampler.wants_sample() && sampler.weigh_sample(Moment(second * 1000)) > 0)
                .count()
        };
        assert!(looked_at(1, 5000) > 256);
        assert!(looked_at(2, 5000) < 200);
        assert!(looked_at(3, 500) < 100);
        looked_at(4, 127);
        assert_eq!(looked_at(5, 250), 250);
    }

    #[test]
    fn recent_counts_are_bounded_and_fade() {
        let mut recent = Recent::default();
        (0..5000).for_each(|key| recent.add(&key, 10, Moment(50_000)));
        assert_eq!(Vec::from_iter(recent.rates(Moment(55_000)).map(|(_, rate)| rate)), [2.0; MAX_RECENT]);
        assert_eq!(recent.rates(Moment(60_000)).count(), 0);
    }

    #[test]
    fn a_subtree_is_the_top_of_the_parent() {
        let paths = ["", "/", "/a", "/a/b", "/a/b/c", "/a/b/c/d/e/f", "é"];
        assert_eq!(paths.map(subtree), ["", "/", "/a", "/a", "/a/b", "/a/b/c", "é"]);
    }
}
