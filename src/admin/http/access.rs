//! Who may use which route.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;

use super::credentials;
use super::reply::CommandError;
use super::request::{HttpPeer, HttpRequest, PortKind};
use crate::admin::metrics::collect::ZnodeNames;
use crate::admin::monitor::Monitor;
use crate::admin::text::NOT_SERVING;
use crate::logging::throttled::warn_throttled;

const WHO_QUALIFIES: &str = "It takes the super user, or an identity to which the ACL of / gives all five \
    permissions by name; world:anyone does not count";
const ROOT_ACL_IS_UNTRUSTED: &str = "Not authorized: any client may have been first to set the ACL of /, so that ACL \
    counts only for callers on loopback. If the ACL is yours, set ringkeeper.trustRootAcl=true";
const USE_THE_SOCKET: &str = "On the server's machine, commands such as `ringkeeper backup` \
    need no credential: run them as the server's user, with --config";
const OPEN_THE_LISTINGS: &str = "Listings need no credential with admin.serverAddress=127.0.0.1, when the URL \
    has localhost or that address, or with ringkeeper.openListings=true";

/// What a route reveals or changes, which decides who may use it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AccessLevel {
    /// Health, counts and metrics.
    Public,
    /// Paths, sessions, clients' addresses and settings.
    Listing,
    /// Znode data, and changes to the server.
    Privileged,
}

pub(super) fn check(
    monitor: &Monitor,
    request: &HttpRequest,
    level: AccessLevel,
) -> Result<(), CommandError> {
    let HttpPeer::Network(address) = request.peer else { return Ok(()) };
    let is_local = || request.security.is_on_loopback && names_this_server(request);
    let other_way = match level {
        AccessLevel::Public => return Ok(()),
        AccessLevel::Listing if monitor.settings.http.open_listings || is_local() => return Ok(()),
        AccessLevel::Listing => OPEN_THE_LISTINGS,
        AccessLevel::Privileged => USE_THE_SOCKET,
    };
    check_credential(monitor, request, address).map_err(|CommandError { status, message: cause }| {
        CommandError::new(status, format!("{cause}. {WHO_QUALIFIES}. {other_way}"))
    })
}

fn check_credential(monitor: &Monitor, request: &HttpRequest, peer: IpAddr) -> Result<(), CommandError> {
    let policy = &monitor.settings.policy;
    let unknown = |cause: &str| CommandError::new(StatusCode::UNAUTHORIZED, cause.into());
    // Accepting credentials on the Prometheus port would bypass admin.needClientAuth.
    let header = request.header(AUTHORIZATION).filter(|_| request.kind == PortKind::Admin).ok_or_else(|| {
        unknown("Auth info is missing for the command: send a header such as `Authorization: digest user:password`")
    })?;
    let address = match monitor.settings.http.trusts_forwarded_for {
        true => credentials::forwarded_address(request, peer),
        false => Some(peer),
    };
    let who = credentials::identify(header, request, address, policy)
        .ok_or_else(|| unknown("Not authenticated: the Authorization header proves no identity"))?;
    // A hostile web page sends from its visitor's IP address, and can set any header after DNS
    // rebinding.
    if who.has_scheme("ip") && !names_this_server(request) {
        return Err(unknown(
            "Not authenticated: with `Authorization: ip`, put the server's IP address in the URL",
        ));
    }
    if who.is_super() {
        return Ok(());
    }
    let view = monitor.sequencer.status().and_then(|status| status.mode).and_then(|_| monitor.shards.view());
    let view =
        view.ok_or_else(|| CommandError::plain(format!("{NOT_SERVING}, so the ACL of / is not known")))?;
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let refusal = if !policy
        .grants_all_by_name(view.acl_of(view.get("/").expect("a tree has its root")), &who)
    {
        "Not authorized"
    } else if monitor.settings.http.trusts_root_acl || is_loopback(peer) && address.is_some_and(is_loopback) {
        return Ok(());
    } else {
        ROOT_ACL_IS_UNTRUSTED
    };
    warn_throttled(format_args!("refused the credential of {} on the admin port", request.peer));
    Err(CommandError::new(StatusCode::FORBIDDEN, refusal.into()))
}

/// Metrics are public, but those that name a znode need [`AccessLevel::Listing`].
pub(super) fn znode_names(monitor: &Monitor, request: &HttpRequest) -> ZnodeNames {
    match monitor.settings.http.open_znode_metrics || check(monitor, request, AccessLevel::Listing).is_ok() {
        true => ZnodeNames::Shown,
        false => ZnodeNames::Hidden,
    }
}

/// Whether the Host header names this server. It does not after DNS rebinding by a hostile web page.
pub(super) fn names_this_server(request: &HttpRequest) -> bool {
    request.header(HOST).is_none_or(|host| {
        Authority::try_from(host).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            let mut names = request.security.host_names.iter().map(String::as_str).chain(["localhost"]);
            host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
        })
    })
}
