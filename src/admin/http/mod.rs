//! The admin server. `transport` owns sockets and limits; the rest turn a request into a reply on
//! a thread that may block.

mod access;
mod commands;
mod credentials;
mod health;
mod json;
mod reports;
mod routes;
mod snapshot;
mod transport;

use std::io;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

pub use access::PortSecurity;
use hyper::StatusCode;
use hyper::header::HeaderMap;
use hyper::header::HeaderName;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
pub(super) use snapshot::SnapshotLimiter;
use state::acl::Identities;
pub use transport::PortKind;
pub use transport::serve_control_socket;
pub use transport::serve_port;

use self::access::HttpPeer;

#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// Begins with a slash, unless it is empty, and does not end with one.
    pub command_url: String,
    pub idle_timeout: Duration,
    /// The least time between two snapshots. `None` turns the command off.
    pub snapshot_gap: Option<Duration>,
    /// Nobody chose an address, so no other machine's name can rightly lead here.
    pub is_local_only: bool,
    /// Anybody may list paths, sessions, clients and settings.
    pub open_listings: bool,
    /// Anybody may see the metrics that name top-level znodes.
    pub open_znode_metrics: bool,
}

struct HttpRequest {
    head: Parts,
    kind: PortKind,
    security: Arc<PortSecurity>,
    peer: HttpPeer,
    /// That of the caller's certificate.
    subject: Option<String>,
    /// Present if this request has completed a SASL exchange.
    by_sasl: Option<Identities>,
}

impl HttpRequest {
    fn is_from_owner(&self) -> bool {
        matches!(self.peer, HttpPeer::Owner { .. })
    }

    fn header(&self, name: HeaderName) -> Option<&[u8]> {
        self.head.headers.get(name).map(HeaderValue::as_bytes)
    }

    fn argument(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }
}

type WriteBody<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

struct HttpReply<'a> {
    status: StatusCode,
    headers: HeaderMap,
    body: WriteBody<'a>,
}

impl<'a> HttpReply<'a> {
    fn new(content_type: &'static str, body: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'a) -> Self {
        let reply = Self { status: StatusCode::OK, headers: HeaderMap::new(), body: Box::new(body) };
        reply.with_header("content-type", content_type)
    }

    fn text(status: StatusCode, text: impl std::fmt::Display + 'a) -> Self {
        Self { status, ..Self::new("text/plain; charset=utf-8", move |out| writeln!(out, "{text}")) }
    }

    fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().expect("our own header values are plain text"));
        self
    }
}
