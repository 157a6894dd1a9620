//! The figures as they are sent between members, and to the page and `top`.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use proto::SessionId;
use serde::{Deserialize, Serialize};

use super::figures::Figures;
use super::latency::Latency;

/// The last few seconds of one member, or of several. Each list holds the leaders of every column,
/// with the most requests first. The JSON is shorter than 192 KiB.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub kinds: Kinds,
    /// Leaves out pings.
    pub read_latency: Latency,
    /// Includes multis, and leaves out syncs.
    pub write_latency: Latency,
    /// Of everybody, listed or not.
    pub total: Figures,
    /// Those with a session.
    pub connections: u64,
    /// Connections, watches and ephemerals are missing: their first count is not done.
    pub is_counting: bool,
    /// How long ago their count began. Of several members, the oldest.
    pub count_age_ms: u64,
    pub clients: Vec<Client>,
    pub hosts: Vec<Host>,
    /// A subtree's figures include those of the subtrees in it.
    pub subtrees: Vec<PathFigures>,
    pub znodes: Vec<PathFigures>,
}

/// Requests a second. Each is of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kinds {
    pub reads: f64,
    pub writes: f64,
    pub multis: f64,
    pub syncs: f64,
    pub pings: f64,
    /// Handshakes, for a new session or an old one.
    pub connects: f64,
    /// Credentials, and requests of no known type.
    pub others: f64,
}

/// One session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Client {
    /// In hex, with `0x`.
    pub session: String,
    /// `None`, like `member`, for an owner of ephemerals that no reporting member has served lately.
    pub address: Option<SocketAddr>,
    pub member: Option<i64>,
    pub is_connected: bool,
    /// As `scheme:name`, without `ip` and without the hash of a password.
    pub identities: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

/// All the clients at one address, including those that have gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub address: IpAddr,
    pub members: BTreeSet<i64>,
    pub connections: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PathFigures {
    pub path: String,
    #[serde(flatten)]
    pub figures: Figures,
}

impl Client {
    pub(super) fn of(session: SessionId) -> Self {
        Self { session: session.to_string(), ..Self::default() }
    }
}

impl Host {
    pub(super) fn of(address: IpAddr) -> Self {
        Self { address, members: BTreeSet::new(), connections: 0, figures: Figures::default() }
    }
}

impl Kinds {
    pub(super) fn rates_mut(&mut self) -> [&mut f64; 7] {
        let Self { reads, writes, multis, syncs, pings, connects, others } = self;
        [reads, writes, multis, syncs, pings, connects, others]
    }
}
