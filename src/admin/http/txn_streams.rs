//! The commands `tail`, `txns` and `backup_progress`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use hyper::StatusCode;
use proto::Zxid;

use super::reply::{CommandError, CommandResult, HttpBody, HttpReply};
use super::request::HttpRequest;
use crate::admin::backup_age;
use crate::admin::history::{
    FaultReason, JSON_LINES_TYPE, StreamFault, StreamLine, StreamRequest, TxnStream,
};
use crate::admin::monitor::Monitor;
use crate::terminal::text;

const ARGUMENTS: [&str; 5] = ["path", "from_zxid", "to_zxid", "history", "previous_time_ms"];

pub(super) fn tail(monitor: &Arc<Monitor>, request: &HttpRequest) -> HttpReply<'static> {
    reply(read_arguments(request).and_then(|asked| {
        let path = argument(request, "path", text::parse_path)?.or(Some("/".into()));
        TxnStream::open(monitor, StreamRequest { path, ..asked })
    }))
}

pub(super) fn txns(monitor: &Arc<Monitor>, request: &HttpRequest) -> HttpReply<'static> {
    reply(read_arguments(request).and_then(|asked| TxnStream::open(monitor, asked)))
}

pub(super) fn note_backup<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    let reached = argument(request, "complete_until_ms", str::parse)
        .map_err(|fault| CommandError::new(StatusCode::BAD_REQUEST, fault.error))?;
    // A time in the future would hide a backup that has died.
    let reached = reached.map(|ms| Duration::from_millis(ms).min(UNIX_EPOCH.elapsed().unwrap_or_default()));
    backup_age::note(&monitor.settings.data_dir, reached.map(|since| UNIX_EPOCH + since)).map_err(
        |error| {
            CommandError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot write to dataDir: {error}"))
        },
    )?;
    Ok(Vec::new())
}

fn read_arguments(request: &HttpRequest) -> Result<StreamRequest, StreamFault> {
    // A mistyped `from_zxid` would silently skip the past.
    let mut given = form_urlencoded::parse(request.head.uri.query().unwrap_or_default().as_bytes());
    if let Some((name, _)) = given.find(|(name, _)| !ARGUMENTS.contains(&&**name)) {
        let error = format!("there is no argument {name:?}; there are {}", ARGUMENTS.join(", "));
        return Err(StreamFault::new(FaultReason::BadRequest, error));
    }
    Ok(StreamRequest {
        path: None,
        after: argument(request, "from_zxid", text::parse_zxid)?.map(|first| Zxid((first.0 - 1).max(0))),
        after_time: argument(request, "previous_time_ms", str::parse)?,
        through: argument(request, "to_zxid", text::parse_zxid)?,
        history: argument(request, "history", str::parse)?,
    })
}

fn argument<T, E: Display>(
    request: &HttpRequest,
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, StreamFault> {
    let parse = |text: String| {
        parse(&text)
            .map_err(|error| StreamFault::new(FaultReason::BadRequest, format!("{name}={text:?}: {error}")))
    };
    request.argument(name).map(parse).transpose()
}

fn reply(opened: Result<TxnStream, StreamFault>) -> HttpReply<'static> {
    let fault = match opened {
        Ok(stream) => {
            // The header keeps nginx from holding lines back.
            return HttpReply::with_body(JSON_LINES_TYPE, HttpBody::Endless(Box::new(stream)))
                .with_header("x-accel-buffering", "no");
        }
        Err(fault) => fault,
    };
    let status = match fault.reason {
        FaultReason::BadRequest => StatusCode::BAD_REQUEST,
        FaultReason::HistoryGone => StatusCode::GONE,
        FaultReason::OtherHistory | FaultReason::Ahead => StatusCode::CONFLICT,
        FaultReason::NotServing | FaultReason::TooManyStreams => StatusCode::SERVICE_UNAVAILABLE,
        FaultReason::Unreadable => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let mut line = Vec::new();
    StreamLine::Error(fault).write_to(&mut line);
    HttpReply { status, ..HttpReply::new(JSON_LINES_TYPE, move |out| out.write_all(&line)) }
}
