//! The identities that an `Authorization` header proves.

use std::mem;
use std::net::IpAddr;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HeaderName};
use state::acl::{AclPolicy, Identities};

use super::request::HttpRequest;
use crate::logging::throttled::warn_throttled;
use crate::security::sasl::{Exchange, SaslStep};

/// Takes the token in `Authorization: sasl <base64>`, and returns the `WWW-Authenticate` that answers
/// it. Only the request with the last token gains the identity, as a proxy may share a connection.
pub(super) fn take_sasl(request: &mut HttpRequest, exchange: &mut Exchange) -> Option<String> {
    let server = request.security.sasl.clone()?;
    let token = request.header(AUTHORIZATION)?.strip_prefix(b"sasl")?;
    let token = BASE64_STANDARD.decode(token.trim_ascii()).ok()?;
    let step = server.acceptor.step(mem::take(exchange), &token);
    let failure =
        |error: &_| warn_throttled(format_args!("SASL over HTTP from {} failed: {error}", request.peer));
    let reply = match step.inspect_err(failure).ok()? {
        SaslStep::Challenge(next, challenge) => {
            *exchange = next;
            challenge
        }
        SaslStep::Done { name, last_token } => {
            let who = request.by_sasl.insert(Identities::default());
            server.identities_of(&name).into_iter().for_each(|identity| who.add(identity));
            last_token.unwrap_or_default()
        }
    };
    Some(format!("sasl {}", BASE64_STANDARD.encode(reply)))
}

/// The first address in `X-Forwarded-For`, or the caller's own if there is no such header. A header
/// that names no address gives `None`, so that a proxy's rights never pass to its clients.
pub(super) fn forwarded_address(request: &HttpRequest, caller: IpAddr) -> Option<IpAddr> {
    let Some(header) = request.header(HeaderName::from_static("x-forwarded-for")) else {
        return Some(caller);
    };
    str::from_utf8(header).ok()?.split(',').next()?.trim().parse().ok()
}

pub(super) fn identify(
    header: &[u8],
    request: &HttpRequest,
    address: Option<IpAddr>,
    policy: &AclPolicy,
) -> Option<Identities> {
    match header.split(|&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [b"ip"] | [b"ip", _] => Some(Identities::of_address(address?.to_canonical())),
        [b"digest", credential] => {
            let mut who = Identities::default();
            policy.authenticate("digest", credential, &mut who).ok().map(|()| who)
        }
        [b"x509"] | [b"x509", _] if policy.x509 => {
            let mut who = Identities::default();
            policy.certify(request.subject.clone()?, &mut who);
            Some(who)
        }
        [b"sasl", _] => request.by_sasl.clone(),
        _ => None,
    }
}
