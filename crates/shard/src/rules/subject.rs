//! Whom or what a rule is about, as an operator types it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use proto::{Identity, SessionId};
use serde::{Deserialize, Serialize};
use state::acl::Identities;
use state::tree::path;

const SUBJECT_BYTES_MAX: usize = 1024;

/// One address, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Network(IpNet);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Subject {
    Address(Network),
    /// A digest identity is named by its user alone.
    Identity {
        scheme: String,
        name: String,
    },
    Subtree(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum KickTarget {
    Session(SessionId),
    Connection(SocketAddr),
    Address(Network),
}

impl Network {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl Subject {
    pub fn is_client(&self, address: IpAddr, who: &Identities) -> bool {
        match self {
            Self::Address(network) => network.contains(address),
            Self::Identity { scheme, name } => who
                .iter()
                .any(|Identity { scheme: own, id }| own == scheme && name_in(scheme, id) == name.as_str()),
            Self::Subtree(_) => false,
        }
    }

    pub fn is_subtree(&self) -> bool {
        matches!(self, Self::Subtree(_))
    }

    pub fn has_path(&self, znode: &str) -> bool {
        let Self::Subtree(top) = self else { return false };
        znode.strip_prefix(path::stored(top)).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// What follows a digest's user is a password, or the hash of one.
fn name_in<'a>(scheme: &str, id: &'a str) -> &'a str {
    id.split_once(':').filter(|_| scheme == "digest").map_or(id, |(user, _)| user)
}

impl KickTarget {
    pub fn matches(&self, peer: SocketAddr, session: SessionId) -> bool {
        match self {
            Self::Session(wanted) => session == *wanted,
            Self::Connection(wanted) => {
                peer.port() == wanted.port() && peer.ip().to_canonical() == wanted.ip().to_canonical()
            }
            Self::Address(network) => network.contains(peer.ip()),
        }
    }
}

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let single = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
        let network = single.map(|address| address.to_canonical().into()).or_else(|_| text.parse::<IpNet>());
        network
            .map(|network| Self(network.trunc()))
            .map_err(|_| "expected an address such as 10.0.0.7, or a network such as 10.0.0.0/24")
    }
}

impl FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.len() > SUBJECT_BYTES_MAX {
            return Err("a subject may have 1024 bytes");
        }
        match text.split_once(':') {
            _ if text.starts_with('/') => {
                let top = path::shown(text.strip_suffix('/').unwrap_or(text));
                let subtree = path::is_valid(top).then(|| Self::Subtree(top.into()));
                subtree.ok_or("expected a znode's path, such as /app/config")
            }
            Some(("ip", address)) => address.parse().map(Self::Address),
            Some((scheme @ ("digest" | "sasl" | "x509"), id)) if !name_in(scheme, id).is_empty() => {
                Ok(Self::Identity { scheme: scheme.into(), name: name_in(scheme, id).into() })
            }
            _ => text.parse().map(Self::Address).map_err(|_| {
                "expected an address (10.0.0.7), a network (10.0.0.0/24), a subtree (/app), \
                 or an identity (digest:USER, sasl:NAME or x509:SUBJECT)"
            }),
        }
    }
}

impl FromStr for KickTarget {
    type Err = &'static str;

    /// The admin port's listings show a session's id in decimal, and all else shows it in hex.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let session = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(|id| id as i64),
            None => text.parse().ok(),
        };
        let session = session.map(SessionId).filter(|&id| id != SessionId::NONE).map(Self::Session);
        session
            .or_else(|| text.parse().ok().map(Self::Connection))
            .or_else(|| text.parse().ok().map(Self::Address))
            .ok_or(
                "expected a session (0x1000a3f29c40001), an address (10.0.0.7), \
                 a connection (10.0.0.7:53124) or a network (10.0.0.0/24)",
            )
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(network) => network.fmt(f),
            Self::Identity { scheme, name } => write!(f, "{scheme}:{name}"),
            Self::Subtree(top) => top.fmt(f),
        }
    }
}

impl fmt::Display for KickTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Session(session) => session.fmt(f),
            Self::Connection(peer) => peer.fmt(f),
            Self::Address(network) => network.fmt(f),
        }
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Network, Subject, KickTarget);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_subject_has_one_spelling() {
        let spellings = [
            ("ip:10.0.0.7", "10.0.0.7"),
            ("::ffff:10.0.0.7", "10.0.0.7"),
            ("10.0.0.7/24", "10.0.0.0/24"),
            ("[fe80:0:0:0:0:0:0:1]", "fe80::1"),
            ("/app/", "/app"),
            ("/", "/"),
            ("digest:alice:secret", "digest:alice"),
            ("x509:CN=a:b,OU=c", "x509:CN=a:b,OU=c"),
        ];
        for (typed, shown) in spellings {
            assert_eq!(typed.parse::<Subject>().map(String::from).as_deref(), Ok(shown));
        }
        for bad in ["", "app", "/a//b", "digest:", "world:anyone", "10.0.0.7:2181", "10.0.0.0/33"] {
            assert!(bad.parse::<Subject>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_subtree_has_its_top_and_no_namesake() {
        let has = |top: &str, path| top.parse::<Subject>().unwrap().has_path(path);
        assert!(has("/a", "/a") && has("/a", "/a/b") && has("/", "/") && has("/", "/a"));
        assert!(!has("/a", "/ab") && !has("/a", "/"));
    }

    #[test]
    fn a_session_is_hex_or_decimal() {
        let targets = ["0xFFFFFFFFFFFFFFFE", "-2"].map(str::parse);
        assert_eq!(targets, [Ok(KickTarget::Session(SessionId(-2))); 2]);
        assert!("0x0".parse::<KickTarget>().is_err());
    }
}
