//! One count of the connections, watches and ephemerals that exist.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

use proto::SessionId;
use proto::time::Moment;
use shard::samples::{shown_names, shown_path};
use state::acl::AclPolicy;

use super::figures::{Figures, Watches};
use super::leaders::{Row, leading_places};
use super::paths::subtrees_of;
use super::report::{Client, Host, PathFigures};
use crate::host::clock;
use crate::runtime::client_io::Inspector;

/// A table with this many paths drops the half that hold least.
const PATHS_MAX: usize = 1 << 15;

/// Its rows have no rates.
#[derive(Default)]
pub(super) struct Holdings {
    /// `None` if nothing has been counted.
    pub began: Option<Moment>,
    pub total: Figures,
    pub connections: u64,
    pub clients: Table<SessionId, Client>,
    pub hosts: Table<IpAddr, Host>,
    pub subtrees: Table<String, PathFigures>,
    pub znodes: Table<String, PathFigures>,
}

pub(super) struct Table<K, R> {
    pub rows: HashMap<K, R>,
    /// The rows that are listed even if they are idle.
    pub leaders: Vec<K>,
}

/// Watches and ephemerals by path. A path that was dropped and comes again counts from nothing, so
/// only small figures can be too low.
#[derive(Default)]
struct PathCounts(ahash::HashMap<String, (Watches, u64)>);

impl<K, R> Default for Table<K, R> {
    fn default() -> Self {
        Self { rows: HashMap::new(), leaders: Vec::new() }
    }
}

impl<K: Clone + Hash + Eq, R: Row> Table<K, R> {
    fn of(rows: impl IntoIterator<Item = (K, R)>) -> Self {
        let (keys, rows): (Vec<K>, Vec<R>) = rows.into_iter().unzip();
        let leaders = leading_places(&rows).into_iter().map(|place| keys[place].clone()).collect();
        Self { rows: keys.into_iter().zip(rows).collect(), leaders }
    }
}

impl PathCounts {
    fn add(&mut self, path: &str, watches: Watches, ephemerals: u64) {
        if let Some(sums) = self.0.get_mut(path) {
            sums.0.add(watches);
            sums.1 += ephemerals;
            return;
        }
        if self.0.len() == PATHS_MAX {
            let mut all = Vec::from_iter(self.0.drain());
            all.select_nth_unstable_by_key(PATHS_MAX / 2, |(_, (watches, owned))| watches.total() + owned);
            self.0.extend(all.drain(PATHS_MAX / 2..));
        }
        self.0.insert(path.into(), (watches, ephemerals));
    }

    fn into_table(self) -> Table<String, PathFigures> {
        Table::of(self.0.into_iter().map(|(path, (watches, ephemerals))| {
            (
                path.clone(),
                PathFigures { path, figures: Figures { watches, ephemerals, ..Figures::default() } },
            )
        }))
    }
}

impl Holdings {
    /// The shards give their part a page at a time, and the ephemerals are read from a view.
    pub fn count(shards: &Inspector, policy: &AclPolicy) -> Self {
        let began = Some(clock::now());
        let mut clients: HashMap<SessionId, Client> = HashMap::new();
        for info in shards.clients() {
            let client = clients.entry(info.session).or_insert_with(|| Client::of(info.session));
            client.address = Some(canonical(info.peer));
            client.is_connected = true;
            client.identities = shown_names(&info.identities, policy);
            client.figures.watches.add(info.watches.into());
        }
        let connections = clients.len() as u64;

        let (mut subtrees, mut znodes) = (PathCounts::default(), PathCounts::default());
        for watched in shards.watched_paths() {
            let watches = watched.watches.into();
            subtrees_of(&watched.path).for_each(|subtree| subtrees.add(subtree, watches, 0));
            znodes.add(&watched.path, watches, 0);
        }
        for (owner, path) in shards.view().iter().flat_map(|view| view.ephemerals()) {
            clients.entry(owner).or_insert_with(|| Client::of(owner)).figures.ephemerals += 1;
            subtrees_of(&shown_path(path)).for_each(|subtree| subtrees.add(subtree, Watches::default(), 1));
        }

        let mut total = Figures::default();
        let mut hosts: HashMap<IpAddr, Host> = HashMap::new();
        for client in clients.values() {
            total.add(&client.figures);
            if let Some(address) = client.address {
                let host = hosts.entry(address.ip()).or_insert_with(|| Host::of(address.ip()));
                host.connections += 1;
                host.figures.add(&client.figures);
            }
        }
        Self {
            began,
            total,
            connections,
            clients: Table::of(clients),
            hosts: Table::of(hosts),
            subtrees: subtrees.into_table(),
            znodes: znodes.into_table(),
        }
    }
}

/// An IPv4 client of an IPv6 socket is shown as IPv4.
pub(super) fn canonical(peer: SocketAddr) -> SocketAddr {
    SocketAddr::new(peer.ip().to_canonical(), peer.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subtree_keeps_its_count_among_more_paths_than_are_kept() {
        let mut counts = PathCounts::default();
        for index in 0..3 * PATHS_MAX {
            subtrees_of(&format!("/leak/{index}")).for_each(|path| counts.add(path, [0, 1, 0, 0].into(), 0));
            assert!(counts.0.len() <= PATHS_MAX);
        }
        let table = counts.into_table();
        assert!(table.leaders.contains(&"/leak".into()));
        assert_eq!(table.rows["/leak"].figures.watches.child, 3 * PATHS_MAX as u64);
    }
}
