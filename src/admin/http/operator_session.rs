//! A ZooKeeper session with the super user's rights, for a caller of the privileged level.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;

use hyper::StatusCode;
use hyper::header::UPGRADE;
use hyper::upgrade::OnUpgrade;

use super::reply::{CommandError, HttpBody, HttpReply};
use super::request::{HttpPeer, HttpRequest};
use super::tunnel::Tunnel;
use crate::admin::monitor::Monitor;
use crate::admin::text::NOT_SERVING;
use crate::client::{ClientSession, ZkClient};

/// The value of the `Upgrade` header.
pub const PROTOCOL: &str = "zookeeper";

impl Monitor {
    /// For a command that writes znodes on behalf of `request`. Close it when done.
    pub(super) fn operator_session(&self, request: &HttpRequest) -> Result<ZkClient, CommandError> {
        let stream = self.connect_operator(request)?;
        ZkClient::over(std::os::fd::OwnedFd::from(stream).into(), None, &ClientSession::operator())
            .map_err(|error| unavailable(format!("cannot open a session: {error}")))
    }

    fn connect_operator(&self, request: &HttpRequest) -> Result<UnixStream, CommandError> {
        self.sequencer
            .status()
            .and_then(|status| status.mode)
            .ok_or_else(|| unavailable(NOT_SERVING.into()))?;
        let (ip, name) = match request.peer {
            HttpPeer::Owner { .. } => (Ipv4Addr::LOCALHOST.into(), request.peer.to_string()),
            HttpPeer::Network(ip) => (ip.to_canonical(), format!("{} on the admin port", request.peer)),
        };
        let connected = self.shards.connect_operator(SocketAddr::new(ip, 0), name);
        connected.map_err(|error| unavailable(format!("cannot open a session: {error}")))
    }
}

fn unavailable(reason: String) -> CommandError {
    CommandError::new(StatusCode::SERVICE_UNAVAILABLE, reason)
}

pub(super) fn upgrade<'a>(monitor: &Monitor, request: &HttpRequest) -> Result<HttpReply<'a>, CommandError> {
    let is_asked_for = request.header(UPGRADE) == Some(PROTOCOL.as_bytes());
    let caller = request.head.extensions.get::<OnUpgrade>().filter(|_| is_asked_for).ok_or_else(|| {
        CommandError::new(StatusCode::UPGRADE_REQUIRED, format!("send the header `Upgrade: {PROTOCOL}`"))
    })?;
    let body = HttpBody::Tunnel(Tunnel { caller: caller.clone(), shard: monitor.connect_operator(request)? });
    let reply = HttpReply { status: StatusCode::SWITCHING_PROTOCOLS, headers: Default::default(), body };
    Ok(reply.with_header("connection", "upgrade").with_header("upgrade", PROTOCOL))
}
