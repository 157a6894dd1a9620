//! This member's figures: rates from the shards' samples, joined with the count of what is held.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;

use proto::{OpCode, SessionId};
use shard::samples::{Message, Sample, Subject, WINDOW};

use super::census::Census;
use super::figures::Figures;
use super::holdings::{Holdings, Table, canonical};
use super::latency::Latency;
use super::leaders::Row;
use super::paths::subtrees_of;
use super::report::{Client, Host, Kinds, PathFigures, Traffic};
use crate::host::clock;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Read,
    Write,
    Multi,
    Sync,
    Ping,
    Connect,
    Other,
}

/// Sums over samples, each for one second.
#[derive(Clone, Copy, Default)]
struct Tally {
    requests: f64,
    bytes_in: f64,
    bytes_out: f64,
    timed_replies: f64,
    latency_us: f64,
}

#[derive(Default)]
struct Tallies<'a> {
    kinds: Kinds,
    read_times: Vec<(u64, f64)>,
    write_times: Vec<(u64, f64)>,
    total: Tally,
    clients: HashMap<SessionId, Tally>,
    /// What each client's latest sample says of it.
    subjects: HashMap<SessionId, &'a Subject>,
    hosts: HashMap<IpAddr, Tally>,
    subtrees: HashMap<String, Tally>,
    znodes: HashMap<String, Tally>,
}

impl Traffic {
    /// Answers whether or not the member is serving, and waits at most a moment for the count.
    pub fn take(census: &Census) -> Self {
        let holdings = census.holdings();
        Self::of(&recent_samples(census), &holdings.unwrap_or_default())
    }

    /// Only the kinds and the latencies, which name nobody and need no count.
    pub fn take_unlisted(census: &Census) -> Self {
        let Self { kinds, read_latency, write_latency, .. } =
            Self::of(&recent_samples(census), &Holdings::default());
        Self { kinds, read_latency, write_latency, ..Self::default() }
    }

    fn of(samples: &[Sample], held: &Holdings) -> Self {
        let mut tallies = Tallies::default();
        samples.iter().for_each(|sample| tallies.add(sample));
        let mut clients = join(tallies.clients, &held.clients, |&session| Client::of(session));
        for (session, client) in clients.iter_mut().filter(|(_, client)| !client.is_connected) {
            if let Some(subject) = tallies.subjects.get(session) {
                client.address = Some(canonical(subject.peer));
                client.identities = subject.identities.to_vec();
            }
        }
        let path_row = |path: &String| PathFigures { path: path.clone(), figures: Figures::default() };
        let traffic = Self {
            kinds: tallies.kinds,
            read_latency: Latency::of(tallies.read_times),
            write_latency: Latency::of(tallies.write_times),
            total: tallies.total.beside(&held.total),
            connections: held.connections,
            is_counting: held.began.is_none(),
            count_age_ms: held.began.map_or(0, |began| (clock::now() - began).0),
            clients: clients.into_values().collect(),
            hosts: join(tallies.hosts, &held.hosts, |&address| Host::of(address)).into_values().collect(),
            subtrees: join(tallies.subtrees, &held.subtrees, path_row).into_values().collect(),
            znodes: join(tallies.znodes, &held.znodes, path_row).into_values().collect(),
        };
        traffic.trimmed()
    }
}

fn recent_samples(census: &Census) -> Vec<Sample> {
    let now = clock::now();
    let mut samples = Vec::from_iter(census.shards.samples().filter(|sample| now - sample.at < WINDOW));
    samples.sort_by_key(|sample| sample.at);
    samples
}

/// A row for each key that has traffic, or that leads in what it holds.
fn join<K: Clone + Hash + Eq, R: Row>(
    mut tallies: HashMap<K, Tally>,
    held: &Table<K, R>,
    new_row: impl Fn(&K) -> R,
) -> HashMap<K, R> {
    for key in &held.leaders {
        tallies.entry(key.clone()).or_default();
    }
    let row = |(key, tally): (K, Tally)| {
        let mut row = held.rows.get(&key).cloned().unwrap_or_else(|| new_row(&key));
        *row.figures_mut() = tally.beside(row.figures());
        (key, row)
    };
    tallies.into_iter().map(row).collect()
}

impl Kind {
    fn of(opcode: OpCode) -> Self {
        use OpCode::*;
        match opcode {
            Exists | GetData | GetChildren | GetChildren2 | GetAcl | MultiRead | GetEphemerals
            | GetAllChildrenNumber | WhoAmI | AddWatch | CheckWatches | RemoveWatches | SetWatches
            | SetWatches2 => Self::Read,
            Create | Create2 | CreateContainer | CreateTtl | Delete | SetData | SetAcl | Reconfig
            | CloseSession => Self::Write,
            Multi => Self::Multi,
            Sync => Self::Sync,
            Ping => Self::Ping,
            CreateSession => Self::Connect,
            Auth | Sasl | DeleteContainer | Check | Error => Self::Other,
        }
    }

    fn rate_in(self, kinds: &mut Kinds) -> &mut f64 {
        match self {
            Self::Read => &mut kinds.reads,
            Self::Write => &mut kinds.writes,
            Self::Multi => &mut kinds.multis,
            Self::Sync => &mut kinds.syncs,
            Self::Ping => &mut kinds.pings,
            Self::Connect => &mut kinds.connects,
            Self::Other => &mut kinds.others,
        }
    }
}

impl<'a> Tallies<'a> {
    fn add(&mut self, sample: &'a Sample) {
        let rate = sample.weight as f64 * 1000.0 / WINDOW.0 as f64;
        match sample.message {
            Message::Request(opcode) => *Kind::of(opcode).rate_in(&mut self.kinds) += rate,
            Message::Reply { opcode, latency_us } => match Kind::of(opcode) {
                Kind::Read => self.read_times.push((latency_us, rate)),
                Kind::Write | Kind::Multi => self.write_times.push((latency_us, rate)),
                _ => {}
            },
            Message::Event => {}
        }
        let subject = &*sample.subject;
        self.total.add(sample, rate, 1.0);
        self.hosts.entry(subject.peer.ip().to_canonical()).or_default().add(sample, rate, 1.0);
        if subject.session != SessionId::NONE {
            self.clients.entry(subject.session).or_default().add(sample, rate, 1.0);
            self.subjects.insert(subject.session, subject);
        }
        // A multi is one request in each subtree that it touches, and its paths share its bytes.
        let share = 1.0 / subject.paths.len() as f64;
        let mut subtrees = Vec::from_iter(subject.paths.iter().flat_map(|path| subtrees_of(path)));
        subtrees.sort_unstable();
        for same in subtrees.chunk_by(|a, b| a == b) {
            self.subtrees.entry(same[0].into()).or_default().add(sample, rate, share * same.len() as f64);
        }
        for path in &subject.paths {
            self.znodes.entry(path.clone()).or_default().add(sample, rate, share);
        }
    }
}

impl Tally {
    fn add(&mut self, sample: &Sample, rate: f64, share_of_bytes: f64) {
        let bytes = sample.bytes as f64 * rate * share_of_bytes;
        match sample.message {
            Message::Request(_) => {
                self.requests += rate;
                self.bytes_in += bytes;
            }
            Message::Event | Message::Reply { opcode: OpCode::Ping, .. } => self.bytes_out += bytes,
            Message::Reply { latency_us, .. } => {
                self.bytes_out += bytes;
                self.timed_replies += rate;
                self.latency_us += latency_us as f64 * rate;
            }
        }
    }

    fn beside(self, held: &Figures) -> Figures {
        let Self { requests, bytes_in, bytes_out, timed_replies, latency_us } = self;
        let latency_us = (timed_replies > 0.0).then(|| latency_us / timed_replies);
        Figures { requests, bytes_in, bytes_out, latency_us, ..*held }
    }
}
