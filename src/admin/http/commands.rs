//! The table of admin commands, and the commands that change something.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::{Method, StatusCode};
use proto::ServerId;
use serde_json::json;

use super::access::AccessLevel;
use super::json::{JsonFields, fields};
use super::reply::{CommandError, CommandResult, HttpReply, command_reply};
use super::request::HttpRequest;
use super::{access, client_limits, listing, operator_session, reports, snapshot, txn_streams};
use crate::admin::ensemble::{EnsembleView, MembersSummary};
use crate::admin::monitor::{Monitor, Overview};
use crate::admin::summary::ServerSummary;
use crate::admin::text::NOT_SERVING;
use crate::admin::traffic::Traffic;

enum HttpHandler {
    Always(fn(&Monitor) -> JsonFields<'_>),
    WhileServing(for<'a> fn(&'a Monitor, &Overview) -> CommandResult<'a>),
    /// As `WhileServing`, with a reply that may be very long or slow, and that callers may share.
    Long(for<'a> fn(&'a Monitor, &Overview) -> CommandResult<'a>),
    /// A command of ZooKeeper's that changes something. It takes any HTTP method, and needs a serving
    /// server.
    Change(for<'a> fn(&'a Monitor, &HttpRequest) -> CommandResult<'a>),
    /// By POST only, serving or not.
    Post(for<'a> fn(&'a Monitor, &HttpRequest) -> CommandResult<'a>),
    Ensemble,
    /// By any method, with a reply that is not only JSON fields.
    Reply(for<'a> fn(&'a Monitor, &HttpRequest) -> Result<HttpReply<'a>, CommandError>),
    Metrics,
    Snapshot,
    Session,
    /// Goes on for as long as the caller reads.
    Stream(fn(&Arc<Monitor>, &HttpRequest) -> HttpReply<'static>),
}

struct HttpCommand {
    /// The first name is the one that replies give.
    names: &'static [&'static str],
    level: AccessLevel,
    handler: HttpHandler,
}

const fn command(names: &'static [&'static str], level: AccessLevel, handler: HttpHandler) -> HttpCommand {
    HttpCommand { names, level, handler }
}

static COMMANDS: &[HttpCommand] = {
    use AccessLevel::*;
    use HttpHandler::*;
    &[
        command(&["backup_progress"], Privileged, Post(txn_streams::note_backup)),
        command(&["bans"], Privileged, Change(client_limits::bans)),
        command(&["configuration", "conf", "config"], Listing, WhileServing(reports::configuration)),
        command(&["connection_stat_reset", "crst"], Privileged, Change(reset_connections)),
        command(&["connections", "cons"], Listing, Long(reports::connections)),
        command(&["deletions"], Privileged, Change(super::export::deletions)),
        command(&["dirs"], Public, WhileServing(reports::dirs)),
        command(&["dump"], Listing, Long(reports::dump)),
        command(&["ensemble"], Public, Ensemble),
        command(&["environment", "env", "envi"], Listing, Always(reports::environment)),
        command(&["export"], Privileged, Reply(super::export::export)),
        command(&["finish_migration"], Privileged, Post(finish_migration)),
        command(&["get_trace_mask", "gtmk"], Public, Always(trace_mask)),
        command(&["hand_over"], Privileged, Post(hand_over)),
        command(&["swap_back"], Privileged, Post(swap_back)),
        // Not public: a digest is a sum of checksums of paths and data, so it can confirm a guess at
        // either.
        command(&["hash"], Listing, WhileServing(reports::hash)),
        command(&["initial_configuration", "icfg"], Listing, WhileServing(reports::initial_configuration)),
        command(&["is_read_only", "isro"], Public, WhileServing(reports::is_read_only)),
        command(&["kick"], Privileged, Post(client_limits::kick)),
        command(&["last_snapshot", "lsnp"], Public, WhileServing(reports::last_snapshot)),
        command(&["leader", "lead"], Public, WhileServing(reports::leader)),
        command(&["lift_ban"], Privileged, Post(client_limits::lift_ban)),
        command(&["lift_limit"], Privileged, Post(client_limits::lift_limit)),
        command(&["limits"], Privileged, Change(client_limits::limits)),
        command(&["members"], Public, Always(|monitor| fields(json!(MembersSummary::take(monitor))))),
        command(&["monitor", "mntr"], Public, Metrics),
        // No counts are kept for each observer, so there is nothing to reset.
        command(&["observer_connection_stat_reset", "orst"], Privileged, Change(|_, _| Ok(Vec::new()))),
        command(&["observers", "obsr"], Public, WhileServing(reports::observers)),
        command(&["purge"], Privileged, Post(super::purge::begin_or_report)),
        command(&["reload"], Privileged, Post(reload)),
        command(&["restore", "rest"], Privileged, Post(restore)),
        command(&["ruok"], Public, WhileServing(|_, _| Ok(Vec::new()))),
        command(&["server_stats", "srvr"], Public, WhileServing(reports::server_stats)),
        command(&["session"], Privileged, Session),
        command(&["set_limit"], Privileged, Post(client_limits::set_limit)),
        command(&["set_trace_mask", "stmk"], Privileged, Change(set_trace_mask)),
        command(&["snapshot", "snap"], Privileged, Snapshot),
        command(&["stat_reset", "srst"], Privileged, Change(reset_stats)),
        command(&["stats", "stat"], Listing, Long(reports::stats)),
        command(&["summary"], Public, Always(|monitor| fields(json!(ServerSummary::take(monitor))))),
        command(&["system_properties", "sysp"], Listing, Always(reports::system_properties)),
        command(&["traffic"], Listing, Always(|monitor| fields(json!(Traffic::take(&monitor.census))))),
        command(&["tail"], Privileged, Stream(txn_streams::tail)),
        command(&["txns"], Privileged, Stream(txn_streams::txns)),
        command(&["voting_view"], Public, WhileServing(reports::voting_view)),
        command(&["watch_summary", "wchs"], Public, Long(reports::watch_summary)),
        command(&["watches", "wchc"], Listing, Long(reports::watches)),
        command(&["watches_by_path", "wchp"], Listing, Long(reports::watches_by_path)),
        command(&["zabstate"], Public, Always(reports::zab_state)),
    ]
};

fn find(name: &str) -> Option<&'static HttpCommand> {
    COMMANDS.iter().find(|command| command.names.contains(&name))
}

pub(super) fn index(url: &str) -> HttpReply<'_> {
    HttpReply::new("text/html; charset=utf-8", move |out| {
        let mut names = COMMANDS.iter().map(|command| command.names[0]);
        names.try_for_each(|name| writeln!(out, "<a href=\"{url}/{name}\">{name}</a>\n<br/>"))
    })
}

pub(super) fn run<'a>(monitor: &'a Arc<Monitor>, name: &'a str, request: &HttpRequest) -> HttpReply<'a> {
    match find(name) {
        Some(command) => perform(monitor, command, request)
            .unwrap_or_else(|error| command_reply(command.names[0], Err(error))),
        None => command_reply(name, Err(CommandError::plain(format!("Unknown command: {name}")))),
    }
}

fn perform<'a>(
    monitor: &'a Arc<Monitor>,
    HttpCommand { names, level, handler }: &HttpCommand,
    request: &HttpRequest,
) -> Result<HttpReply<'a>, CommandError> {
    let name = names[0];
    if matches!(handler, HttpHandler::Post(_) | HttpHandler::Session) && request.head.method != Method::POST {
        let refusal = CommandError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{name} needs POST"));
        return Ok(command_reply(name, Err(refusal)).with_header("allow", "POST"));
    }
    access::check(monitor, request, *level)?;
    let serving = || monitor.overview().ok_or_else(|| CommandError::plain(NOT_SERVING));
    let outcome = match handler {
        HttpHandler::Always(report) => Ok(report(monitor)),
        HttpHandler::WhileServing(report) => report(monitor, &serving()?),
        HttpHandler::Long(report) => return listing::reply(monitor, name, *report),
        HttpHandler::Change(change) => serving().map(drop).and_then(|()| change(monitor, request)),
        HttpHandler::Post(change) => change(monitor, request),
        HttpHandler::Ensemble => {
            let may_list = access::check(monitor, request, AccessLevel::Listing).is_ok();
            Ok(fields(json!(EnsembleView::take(monitor, may_list))))
        }
        HttpHandler::Reply(reply) => return reply(monitor, request),
        HttpHandler::Metrics => Ok(reports::monitor(monitor, access::znode_names(monitor, request))),
        HttpHandler::Stream(open) => return Ok(open(monitor, request)),
        HttpHandler::Session => return operator_session::upgrade(monitor, request),
        HttpHandler::Snapshot => return serving().map(drop).and_then(|()| snapshot::take(monitor, request)),
    };
    Ok(command_reply(name, outcome))
}

fn reset_stats<'a>(monitor: &'a Monitor, _: &HttpRequest) -> CommandResult<'a> {
    monitor.reset_stats();
    Ok(Vec::new())
}

fn reset_connections<'a>(monitor: &'a Monitor, _: &HttpRequest) -> CommandResult<'a> {
    monitor.shards.reset_connections();
    Ok(Vec::new())
}

fn trace_mask(monitor: &Monitor) -> JsonFields<'_> {
    fields(json!({ "tracemask": monitor.trace_mask.load(Relaxed) }))
}

fn set_trace_mask<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    const NEEDED: &str = "setTraceMask requires long traceMask argument";
    let text = request.argument("traceMask").ok_or_else(|| CommandError::plain(NEEDED))?;
    let mask = text.parse().map_err(|_| CommandError::plain(format!("{NEEDED}, got {text}")))?;
    monitor.trace_mask.store(mask, Relaxed);
    Ok(trace_mask(monitor))
}

fn hand_over<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    let parse = |text: String| {
        let refusal =
            |_| CommandError::new(StatusCode::BAD_REQUEST, format!("to={text:?} is not a server's id"));
        text.parse().map(ServerId).map_err(refusal)
    };
    monitor
        .sequencer
        .hand_over(request.argument("to").map(parse).transpose()?)
        .map_err(CommandError::plain)?;
    tracing::info!("handing over, as {} asked", request.peer);
    Ok(Vec::new())
}

fn swap_back<'a>(monitor: &'a Monitor, _: &HttpRequest) -> CommandResult<'a> {
    Ok(fields(json!({ "sessions_left": monitor.sequencer.prepare_swap_back() })))
}

fn reload<'a>(monitor: &'a Monitor, _: &HttpRequest) -> CommandResult<'a> {
    let refusal = |error| CommandError::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"));
    Ok(fields(json!((monitor.reload)().map_err(refusal)?)))
}

fn finish_migration<'a>(monitor: &'a Monitor, _: &HttpRequest) -> CommandResult<'a> {
    let refusal = |reason: &str| CommandError::new(StatusCode::CONFLICT, reason.into());
    Ok(fields(json!({ "finished": monitor.sequencer.finish_migration().map_err(refusal)? })))
}

/// Always refused: replacing the tree would turn back zxids that live sessions, watches and peers have
/// seen.
fn restore<'a>(monitor: &'a Monitor, _: &HttpRequest) -> CommandResult<'a> {
    monitor.snapshots.restores_refused.fetch_add(1, Relaxed);
    let advice = "A running server cannot be restored safely. Run `ringkeeper restore` to make a new data \
                  directory from the snapshot, and start the server on that";
    Err(CommandError::new(StatusCode::SERVICE_UNAVAILABLE, advice.into()))
}
