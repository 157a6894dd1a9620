//! What is counted of one client, host, subtree or znode, and the columns by which rows are ranked.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// Rates are for one second. Watches and ephemerals are those that exist now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub requests: f64,
    pub bytes_in: f64,
    pub bytes_out: f64,
    /// The mean. `None` if no request was answered lately.
    pub latency_us: Option<f64>,
    pub watches: Watches,
    pub ephemerals: u64,
}

/// Each watch counts once, under its own kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watches {
    pub data: u64,
    pub child: u64,
    pub persistent: u64,
    pub recursive: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Column {
    Requests,
    BytesIn,
    BytesOut,
    Latency,
    /// Watches of all kinds
    Watches,
    /// Watches on data or existence
    Data,
    /// Watches on children
    Child,
    /// Persistent watches
    Persistent,
    /// Persistent recursive watches
    Recursive,
    Ephemerals,
}

/// In the order of the shards' `WatchKind`.
impl From<[u32; 4]> for Watches {
    fn from(counts: [u32; 4]) -> Self {
        let [data, child, persistent, recursive] = counts.map(u64::from);
        Self { data, child, persistent, recursive }
    }
}

impl Watches {
    pub(super) fn add(&mut self, other: Self) {
        self.data += other.data;
        self.child += other.child;
        self.persistent += other.persistent;
        self.recursive += other.recursive;
    }

    pub fn total(self) -> u64 {
        self.data + self.child + self.persistent + self.recursive
    }
}

impl Figures {
    pub fn get(&self, column: Column) -> f64 {
        match column {
            Column::Requests => self.requests,
            Column::BytesIn => self.bytes_in,
            Column::BytesOut => self.bytes_out,
            Column::Latency => self.latency_us.unwrap_or(0.0),
            Column::Watches => self.watches.total() as f64,
            Column::Data => self.watches.data as f64,
            Column::Child => self.watches.child as f64,
            Column::Persistent => self.watches.persistent as f64,
            Column::Recursive => self.watches.recursive as f64,
            Column::Ephemerals => self.ephemerals as f64,
        }
    }

    /// The greater comes first.
    pub fn rank(&self, other: &Self, column: Column) -> Ordering {
        other.get(column).total_cmp(&self.get(column))
    }

    pub(super) fn add(&mut self, other: &Self) {
        let requests = self.requests + other.requests;
        self.latency_us = match (self.latency_us, other.latency_us) {
            (Some(ours), Some(theirs)) if requests > 0.0 => {
                Some(ours + (theirs - ours) * other.requests / requests)
            }
            (ours, theirs) => ours.or(theirs),
        };
        self.requests = requests;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.watches.add(other.watches);
        self.ephemerals += other.ephemerals;
    }

    /// Every member has the whole tree, so the ephemerals that two of them count are the same ones.
    pub(super) fn add_member(&mut self, other: &Self) {
        let ephemerals = self.ephemerals.max(other.ephemerals);
        self.add(other);
        self.ephemerals = ephemerals;
    }

    pub(super) fn round(&mut self) {
        let rates = [&mut self.requests, &mut self.bytes_in, &mut self.bytes_out];
        rates.into_iter().chain(&mut self.latency_us).for_each(round);
    }
}

/// More digits would only lengthen the JSON.
pub(super) fn round(value: &mut f64) {
    *value = (*value * 100.0).round() / 100.0;
}
