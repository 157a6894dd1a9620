//! Ending sessions, and seeing that they have ended.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use proto::SessionId;

use super::reports::EndedSessions;
use crate::admin::monitor::Monitor;

const TIMEOUT: Duration = Duration::from_secs(3);
/// A change of leader may lose the request.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Passes over sessions that this server does not know.
pub(super) fn end_sessions(monitor: &Monitor, sessions: Vec<SessionId>) -> EndedSessions {
    let Some(before) = monitor.shards.view() else { return EndedSessions::default() };
    let known = live_among(monitor, sessions);
    let mut left = known.clone();
    let started = Instant::now();
    let mut ask_at = started;
    while !left.is_empty() && started.elapsed() < TIMEOUT {
        if Instant::now() >= ask_at {
            monitor.shards.end_sessions(left.clone());
            ask_at += REPEAT_AFTER;
        }
        thread::sleep(POLL_INTERVAL);
        left = live_among(monitor, left);
    }
    let left = HashSet::<_>::from_iter(left);
    let ended = Vec::from_iter(known.into_iter().filter(|session| !left.contains(session)));
    ended.iter().for_each(|session| tracing::info!(%session, "the operator has ended a session"));
    EndedSessions {
        sessions_ended: ended.len(),
        ephemerals_deleted: ended.iter().map(|&session| before.ephemerals_of(session).count()).sum(),
        sessions_left: left.len(),
    }
}

fn live_among(monitor: &Monitor, mut sessions: Vec<SessionId>) -> Vec<SessionId> {
    // The tree has no local sessions.
    let deadlines = if monitor.settings.local_sessions { monitor.sequencer.deadlines() } else { Vec::new() };
    let local = HashSet::<_>::from_iter(deadlines.iter().map(|deadline| deadline.session));
    if let Some(view) = monitor.shards.view() {
        sessions.retain(|session| view.session_timeout(*session).is_some() || local.contains(session));
    }
    sessions
}
