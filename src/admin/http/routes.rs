//! Which request gets which reply.

use std::sync::Arc;

use hyper::header::CONTENT_LENGTH;
use hyper::{Method, StatusCode};

use super::access::AccessLevel;
use super::reply::HttpReply;
use super::request::{HttpRequest, PortKind};
use super::{access, commands, health};
use crate::admin::metrics::prometheus;
use crate::admin::monitor::Monitor;
use crate::admin::page;

const MAX_BODY_BYTES: u64 = 64 << 10;
const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) fn answer<'a>(monitor: &'a Arc<Monitor>, request: &'a HttpRequest) -> HttpReply<'a> {
    route(monitor, request)
        .with_header("content-security-policy", CONTENT_POLICY)
        .with_header("x-content-type-options", "nosniff")
        .with_header("cross-origin-resource-policy", "same-origin")
        .with_header("cache-control", "no-store")
}

fn route<'a>(monitor: &'a Arc<Monitor>, request: &'a HttpRequest) -> HttpReply<'a> {
    let port_kind = request.kind;
    let command = command_name(monitor, request).filter(|_| port_kind == PortKind::Admin);
    let method = &request.head.method;
    let is_local_only =
        port_kind == PortKind::Admin && monitor.settings.http.is_local_only && !request.is_from_owner();
    if is_local_only && !access::names_this_server(request) {
        let text = "use localhost or an IP address to reach this server, or set admin.serverAddress";
        return HttpReply::text(StatusCode::FORBIDDEN, text);
    }
    // The sender of a snapshot should learn why it is refused, whatever its size.
    if body_length(request) > MAX_BODY_BYTES && !matches!(command, Some("restore" | "rest")) {
        return HttpReply::text(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body may have {MAX_BODY_BYTES} bytes"),
        );
    }
    let is_allowed =
        matches!(*method, Method::GET | Method::HEAD) || method == Method::POST && command.is_some();
    if !is_allowed {
        return HttpReply::text(StatusCode::METHOD_NOT_ALLOWED, "use GET").with_header("allow", "GET, HEAD");
    }
    let path = request.head.uri.path();
    let may_list = || access::check(monitor, request, AccessLevel::Listing).is_ok();
    if let Some((content_type, content)) =
        (port_kind == PortKind::Admin).then(|| page::content(monitor, path, may_list)).flatten()
    {
        return HttpReply::new(content_type, move |out| out.write_all(content.as_bytes()));
    }
    match (port_kind, path, command) {
        (_, "/metrics", _) => {
            let names = access::znode_names(monitor, request);
            HttpReply::new(METRICS_TYPE, move |out| {
                out.write_all(prometheus::text(monitor, names).as_bytes())
            })
        }
        (PortKind::Admin, "/health/live", _) => health::live(monitor),
        (PortKind::Admin, "/health/ready", _) => health::ready(monitor),
        (.., Some("")) => commands::index(command_url(monitor, request)),
        (.., Some(name)) => commands::run(monitor, name, request),
        _ => HttpReply::text(StatusCode::NOT_FOUND, "there is no such page"),
    }
}

/// ringkeeper's own commands use the control socket without knowing `admin.commandURL`.
fn command_url<'a>(monitor: &'a Monitor, request: &HttpRequest) -> &'a str {
    if request.is_from_owner() { "/commands" } else { &monitor.settings.http.command_url }
}

/// Empty for the list of commands.
fn command_name<'a>(monitor: &Monitor, request: &'a HttpRequest) -> Option<&'a str> {
    let rest = request.head.uri.path().strip_prefix(command_url(monitor, request))?;
    rest.strip_prefix('/').or(rest.is_empty().then_some(""))
}

fn body_length(request: &HttpRequest) -> u64 {
    let length = request.head.headers.get(CONTENT_LENGTH);
    length.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0)
}
