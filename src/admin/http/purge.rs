//! The `purge` command. With `keep` it begins a purge, and without it reports on that purge.

use std::time::UNIX_EPOCH;

use hyper::StatusCode;
use serde_json::json;
use storage::{ManualPurge, PurgedFile};

use super::json::fields;
use super::reply::{CommandError, CommandResult};
use super::request::HttpRequest;
use crate::admin::monitor::Monitor;

const LEAST_KEPT: usize = 3;

pub(super) fn begin_or_report<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    if !request.is_from_owner() {
        let reason = "only the control socket takes a purge; run `ringkeeper purge` on the server's machine";
        return Err(CommandError::new(StatusCode::FORBIDDEN, reason.into()));
    }
    if let Some(text) = request.argument("keep") {
        let keep = text.parse().ok().filter(|&keep| keep >= LEAST_KEPT).ok_or_else(|| {
            CommandError::new(StatusCode::BAD_REQUEST, format!("keep={text:?} is not {LEAST_KEPT} or more"))
        })?;
        monitor.sequencer.request_manual_purge(keep).map_err(CommandError::plain)?;
        tracing::info!("purging all but {keep} snapshots, as {} asked", request.peer);
    }
    let removed = match monitor.sequencer.manual_purge() {
        None => return Err(CommandError::plain("no purge has been asked for since this server started")),
        Some(ManualPurge::Failed(cause)) => return Err(CommandError::plain(cause)),
        Some(ManualPurge::Waiting { .. } | ManualPurge::Running) => None,
        Some(ManualPurge::Done(files)) => Some(Vec::from_iter(files.iter().map(describe))),
    };
    Ok(fields(json!({ "removed": removed })))
}

fn describe(PurgedFile { path, modified }: &PurgedFile) -> serde_json::Value {
    let age = modified.duration_since(UNIX_EPOCH).unwrap_or_default();
    json!({ "path": path.to_string_lossy(), "modified": age.as_secs() })
}
