//! The replies to probes.

use hyper::StatusCode;
use replica::status::{Mode, Status};

use super::reply::HttpReply;
use crate::admin::monitor::Monitor;
use crate::admin::text::one_line;

/// A shard or a sequencer that is stuck leaves this unanswered.
pub(super) fn live(monitor: &Monitor) -> HttpReply<'_> {
    monitor.shards.catch_up();
    match monitor.sequencer.status() {
        Some(_) => HttpReply::text(StatusCode::OK, "live"),
        None => HttpReply::text(StatusCode::SERVICE_UNAVAILABLE, "stopping"),
    }
}

pub(super) fn ready(monitor: &Monitor) -> HttpReply<'_> {
    let mut status = monitor.sequencer.status().unwrap_or_default();
    // Clients are served only once the shards have a tree.
    status.mode = status.mode.filter(|_| monitor.shards.view().is_some());
    match why_not_ready(&status) {
        Some(why_not_ready) => HttpReply::text(StatusCode::SERVICE_UNAVAILABLE, why_not_ready),
        None => HttpReply::text(StatusCode::OK, "ready"),
    }
}

fn why_not_ready(status: &Status) -> Option<String> {
    let (state, usual_cause) = match status.mode {
        None => ("not serving", None),
        Some(Mode::ReadOnly) => ("read-only", Some("there is no quorum")),
        Some(_) if status.refilling => ("refilling", Some("this member has lost data")),
        Some(_) if status.trouble.is_some() => ("in trouble", None),
        Some(_) => return None,
    };
    let cause = status.trouble.as_deref().or(usual_cause);
    Some(cause.map_or(state.into(), |cause| format!("{state}: {}", one_line(cause))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_is_the_cause_in_every_mode() {
        let said = |mode, trouble: Option<&str>| {
            why_not_ready(&Status { mode, trouble: trouble.map(String::from), ..Status::default() })
        };
        assert_eq!(said(Some(Mode::Follower), None), None);
        assert_eq!(said(None, None).unwrap(), "not serving");
        assert_eq!(said(None, Some("run\nthis")).unwrap(), "not serving: run?this");
        assert_eq!(said(Some(Mode::ReadOnly), None).unwrap(), "read-only: there is no quorum");
        assert_eq!(said(Some(Mode::ReadOnly), Some("run this")).unwrap(), "read-only: run this");
        assert_eq!(said(Some(Mode::Follower), Some("run this")).unwrap(), "in trouble: run this");
    }
}
