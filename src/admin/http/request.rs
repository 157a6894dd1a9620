//! A request, with who sent it and on which port.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use state::acl::Identities;

use crate::security::sasl;
use crate::security::tls::TlsListenerConfig;

/// What a port serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    Admin,
    Prometheus,
}

/// A port's TLS and SASL, and the host names by which it may be reached.
#[derive(Default)]
pub struct PortSecurity {
    pub tls: Option<TlsListenerConfig>,
    pub sasl: Option<Arc<sasl::SaslServer>>,
    /// Whether the port is bound to loopback alone.
    pub is_on_loopback: bool,
    /// The names that this machine and its settings give the server.
    pub host_names: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) enum HttpPeer {
    /// On the control socket: the server's own user, or root.
    Owner {
        uid: u32,
    },
    Network(IpAddr),
}

impl fmt::Display for HttpPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner { uid } => write!(f, "user {uid} on the control socket"),
            Self::Network(address) => address.to_canonical().fmt(f),
        }
    }
}

pub(super) struct HttpRequest {
    pub head: Parts,
    pub kind: PortKind,
    pub security: Arc<PortSecurity>,
    pub peer: HttpPeer,
    /// The subject of the caller's certificate.
    pub subject: Option<String>,
    /// Present if this request has completed a SASL exchange.
    pub by_sasl: Option<Identities>,
}

impl HttpRequest {
    pub fn is_from_owner(&self) -> bool {
        matches!(self.peer, HttpPeer::Owner { .. })
    }

    pub fn header(&self, name: HeaderName) -> Option<&[u8]> {
        self.head.headers.get(name).map(HeaderValue::as_bytes)
    }

    pub fn argument(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }
}
