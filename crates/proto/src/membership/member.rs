//! One `server.N` line.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use super::MembershipError;
use crate::ServerId;

const MAX_ADDRESSES: usize = 32;
const MAX_HOST_BYTES: usize = 255;

/// A host that has not been looked up, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

/// Where a member listens for its peers, on one of its networks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerAddress {
    pub quorum: Address,
    pub election: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerType {
    Participant,
    Observer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: ServerId,
    /// Never empty. Sorted by host.
    pub addresses: Vec<PeerAddress>,
    pub role: PeerType,
    pub client: Option<Address>,
    /// For clients with TLS. ZooKeeper has it from 3.10.
    pub secure_client: Option<Address>,
}

impl Address {
    /// `None` for a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// `None` unless `host` has the form of a name or an IP address.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
        if host.is_empty() || host.len() > MAX_HOST_BYTES || !host.chars().all(is_allowed) {
            return None;
        }
        // Java spells out every group of an IPv6 address, and members compare these texts.
        let host = match host.parse().map(|ip: IpAddr| ip.to_canonical()) {
            Ok(IpAddr::V6(ip)) => ip.segments().map(|group| format!("{group:x}")).join(":"),
            Ok(IpAddr::V4(ip)) => ip.to_string(),
            Err(_) => host.to_owned(),
        };
        Some(Self { host, port })
    }

    pub fn parse(host: &str, port: &str) -> Result<Self, &'static str> {
        let port = port.parse().or(Err("a port must be from 0 to 65535"))?;
        // Java takes an empty name for this one.
        let host = if host.is_empty() { "localhost" } else { host };
        Self::new(host, port).ok_or("a host must be a name or an IP address")
    }

    /// Whether this means a different socket on each machine.
    pub(super) fn is_local(&self) -> bool {
        match self.ip() {
            Some(ip) => ip.is_loopback() || ip.is_unspecified(),
            None => self.host.eq_ignore_ascii_case("localhost"),
        }
    }
}

impl PeerType {
    pub fn parse(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "participant" => Some(Self::Participant),
            "observer" => Some(Self::Observer),
            _ => None,
        }
    }
}

impl Member {
    pub(super) fn parse(id: ServerId, text: &str) -> Result<Self, MembershipError> {
        Self::parse_fields(id, text).map_err(|reason| MembershipError::BadServer {
            id,
            value: text.to_owned(),
            reason: if text.contains(['#', '"']) {
                "the line may have no quotes, and no comment at its end"
            } else {
                reason
            },
        })
    }

    fn parse_fields(id: ServerId, text: &str) -> Result<Self, &'static str> {
        let (peers, clients) = text.split_once(';').unwrap_or((text, ""));
        let (client, secure_client) = clients.split_once(';').unwrap_or((clients, ""));
        let mut addresses = Vec::new();
        let mut role = None;
        for peer in peers.trim_end_matches('|').split('|') {
            let (address, named_role) = parse_peer(peer)?;
            if named_role.is_some() && role.is_some() && named_role != role {
                return Err("all of its addresses must have the same role");
            }
            if addresses.len() == MAX_ADDRESSES {
                return Err("a member may have 32 addresses at most");
            }
            role = role.or(named_role);
            addresses.push(address);
        }
        addresses.sort();
        addresses.dedup();
        Ok(Self {
            id,
            addresses,
            role: role.unwrap_or(PeerType::Participant),
            client: parse_client(client)?,
            secure_client: parse_client(secure_client.trim_end_matches(';'))?,
        })
    }

    pub fn is_voter(&self) -> bool {
        self.role == PeerType::Participant
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        self.sockets().any(|mine| !mine.is_local() && other.sockets().any(|theirs| mine == theirs))
    }

    fn sockets(&self) -> impl Iterator<Item = &Address> {
        let peers = self.addresses.iter();
        peers.flat_map(|peer| [&peer.quorum, &peer.election]).chain(&self.client).chain(&self.secure_client)
    }
}

/// Splits at the colon that ends the host, which may be in brackets.
fn split_host(text: &str) -> Option<(&str, &str)> {
    match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => text.split_once(':'),
    }
}

fn parse_peer(text: &str) -> Result<(PeerAddress, Option<PeerType>), &'static str> {
    const FORM: &str = "the form is host:port:port[:participant|:observer][;[host:]port][;[host:]tlsPort]";
    let (host, rest) = split_host(text.trim()).ok_or(FORM)?;
    let fields: Vec<&str> = rest.trim_end_matches(':').split(':').collect();
    let role = match fields[..] {
        [_, _] => None,
        [_, _, role] => Some(PeerType::parse(role).ok_or("the role must be participant or observer")?),
        _ => return Err(FORM),
    };
    let quorum = Address::parse(host, fields[0])?;
    let election = Address::parse(host, fields[1])?;
    if quorum.port == election.port {
        return Err("the quorum port and the election port must differ");
    }
    Ok((PeerAddress { quorum, election }, role))
}

fn parse_client(text: &str) -> Result<Option<Address>, &'static str> {
    let text = text.trim();
    match split_host(text) {
        Some((host, port)) => Address::parse(host, port).map(Some),
        None if text.is_empty() => Ok(None),
        None => Address::parse(&Ipv4Addr::UNSPECIFIED.to_string(), text).map(Some),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// The value of the member's `server.N` key.
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, peer) in self.addresses.iter().enumerate() {
            let separator = if index == 0 { "" } else { "|" };
            write!(f, "{separator}{}:{}", peer.quorum, peer.election.port)?;
        }
        f.write_str(match self.role {
            PeerType::Participant => ":participant",
            PeerType::Observer => ":observer",
        })?;
        match (&self.client, &self.secure_client) {
            (Some(client), Some(secure)) => write!(f, ";{client};{secure}"),
            (Some(client), None) => write!(f, ";{client}"),
            (None, Some(secure)) => write!(f, ";;{secure}"),
            (None, None) => Ok(()),
        }
    }
}
