//! How many clients are connected, for the limits on connections and for choosing a shard.

use std::collections::hash_map::Entry;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use ahash::AHashMap;
use shard::Settings;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClientAddress {
    listener: usize,
    ip: IpAddr,
}

/// Shards lock it only when a connection ends.
struct Counts {
    /// Includes the sockets that only wait for the client to close.
    sockets: usize,
    by_shard: Vec<usize>,
    by_listener: Vec<usize>,
    by_address: AHashMap<ClientAddress, usize>,
}

pub struct ConnectionCounts {
    counts: Arc<Mutex<Counts>>,
    /// Where the search for the least busy shard starts, so that equals take turns.
    next_shard: usize,
}

/// A connection is counted until this is dropped.
pub struct Permit {
    counts: Arc<Mutex<Counts>>,
    shard: usize,
    /// `None` once the connection has ended, though its socket may still be open.
    address: Option<ClientAddress>,
}

impl ConnectionCounts {
    pub fn new(shards: usize, listeners: usize) -> Self {
        let counts = Counts {
            sockets: 0,
            by_shard: vec![0; shards],
            by_listener: vec![0; listeners],
            by_address: AHashMap::new(),
        };
        Self { counts: Arc::new(Mutex::new(counts)), next_shard: 0 }
    }

    pub fn sockets(&self) -> usize {
        self.counts.lock().expect("a panic ends the process").sockets
    }

    pub fn admit(&mut self, listener: usize, ip: IpAddr, settings: &Settings) -> io::Result<Permit> {
        let mut counts = self.counts.lock().expect("a panic ends the process");
        let address = ClientAddress { listener, ip };
        let from_address = counts.by_address.get(&address).copied().unwrap_or(0);
        for (name, limit, count) in [
            ("maxCnxns", settings.max_connections, counts.by_listener[listener]),
            ("maxClientCnxns", settings.max_connections_per_address, from_address),
        ] {
            if limit > 0 && count >= limit {
                return Err(io::Error::other(format!("{name} is {limit}, and has been reached")));
            }
        }
        let shards = counts.by_shard.len();
        let in_turn = (0..shards).map(|offset| (self.next_shard + offset) % shards);
        let shard = in_turn.min_by_key(|&shard| counts.by_shard[shard]).expect("there is a shard");
        self.next_shard = shard + 1;
        counts.sockets += 1;
        counts.by_shard[shard] += 1;
        counts.by_listener[listener] += 1;
        counts.by_address.insert(address, from_address + 1);
        Ok(Permit { counts: self.counts.clone(), shard, address: Some(address) })
    }
}

impl Permit {
    /// Counts against no limit on clients. The admin port has counted the descriptors.
    pub fn for_operator() -> Self {
        let admitted = ConnectionCounts::new(1, 1).admit(0, Ipv4Addr::LOCALHOST.into(), &Settings::default());
        admitted.expect("the first connection is within every limit")
    }

    pub fn shard(&self) -> usize {
        self.shard
    }

    /// For a connection that has not ended.
    pub fn move_to(&mut self, shard: usize) {
        let mut counts = self.counts.lock().expect("a panic ends the process");
        counts.by_shard[std::mem::replace(&mut self.shard, shard)] -= 1;
        counts.by_shard[shard] += 1;
    }

    /// From now on only the descriptor is counted. False if that was so already.
    pub fn end(&mut self) -> bool {
        let Some(address) = self.address.take() else { return false };
        let mut counts = self.counts.lock().expect("a panic ends the process");
        counts.by_shard[self.shard] -= 1;
        counts.by_listener[address.listener] -= 1;
        if let Entry::Occupied(mut count) = counts.by_address.entry(address) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        true
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.end();
        self.counts.lock().expect("a panic ends the process").sockets -= 1;
    }
}
