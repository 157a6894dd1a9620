//! The figures of an ensemble, from those of its members.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use proto::ServerId;

use super::latency::Latency;
use super::report::{Client, Host, PathFigures, Traffic};

impl Traffic {
    pub fn merge(members: impl IntoIterator<Item = (ServerId, Self)>) -> Self {
        let mut all = Self::default();
        for (ServerId(id), mut member) in members {
            for (sum, rate) in all.kinds.rates_mut().into_iter().zip(member.kinds.rates_mut()) {
                *sum += *rate;
            }
            all.read_latency.spread.extend(member.read_latency.spread);
            all.write_latency.spread.extend(member.write_latency.spread);
            all.total.add_member(&member.total);
            all.connections += member.connections;
            all.is_counting |= member.is_counting;
            all.count_age_ms = all.count_age_ms.max(member.count_age_ms);
            let clients = member.clients.into_iter();
            all.clients.extend(clients.map(|client| Client { member: client.address.map(|_| id), ..client }));
            all.hosts.extend(member.hosts.into_iter().map(|host| Host { members: [id].into(), ..host }));
            all.subtrees.extend(member.subtrees);
            all.znodes.extend(member.znodes);
        }
        let merged = Self {
            read_latency: Latency::of(all.read_latency.spread),
            write_latency: Latency::of(all.write_latency.spread),
            clients: combine(all.clients, |client| client.session.clone(), add_client),
            hosts: combine(all.hosts, |host| host.address, add_host),
            subtrees: combine(all.subtrees, |row| row.path.clone(), add_path),
            znodes: combine(all.znodes, |row| row.path.clone(), add_path),
            ..all
        };
        merged.trimmed()
    }
}

fn combine<R, K: Ord>(rows: Vec<R>, key: impl Fn(&R) -> K, add: impl Fn(&mut R, R)) -> Vec<R> {
    let mut sums = BTreeMap::new();
    for row in rows {
        match sums.entry(key(&row)) {
            Entry::Vacant(entry) => drop(entry.insert(row)),
            Entry::Occupied(mut entry) => add(entry.get_mut(), row),
        }
    }
    sums.into_values().collect()
}

/// A session that has moved is shown where it is now.
fn add_client(sum: &mut Client, other: Client) {
    sum.figures.add_member(&other.figures);
    if other.is_connected || sum.address.is_none() {
        *sum = Client { figures: sum.figures, ..other };
    }
}

/// A member counts for a host only the ephemerals of its own clients.
fn add_host(sum: &mut Host, other: Host) {
    sum.figures.add(&other.figures);
    sum.connections += other.connections;
    sum.members.extend(other.members);
}

fn add_path(sum: &mut PathFigures, other: PathFigures) {
    sum.figures.add_member(&other.figures);
}
