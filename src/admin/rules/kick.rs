//! A kick, on the member that was given the command: it adds the rule, gathers every member's report, and
//! removes the rule.

use std::thread;
use std::time::{Duration, Instant};

use proto::membership::Membership;
use shard::rules::{Kick, KickTarget, Rule};

use super::reports::{EndedSessions, KickEffect, KickReport};
use super::sessions::end_sessions;
use super::store::{RuleError, RuleStore, add_ban, ban_for};
use crate::admin::monitor::Monitor;

const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// Once the session has ended, a report only says where it was connected.
const ENDED_REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub fn kick(
    monitor: &Monitor,
    mut store: RuleStore<'_>,
    kick: Kick,
    ban_time: Option<Duration>,
) -> Result<KickReport, RuleError> {
    let ban = match (kick.target, ban_time) {
        (_, None) => None,
        (KickTarget::Address(address), Some(time)) => Some(ban_for(address, time)),
        _ => return Err(RuleError::Invalid("a ban needs an address or a network, with no port".into())),
    };
    let before = store.read()?;
    let global_session = match kick.target {
        KickTarget::Session(session) if before.session_timeout(session).is_some() => Some(session),
        KickTarget::Session(_) if !monitor.settings.local_sessions => return Err(not_found(&kick, false)),
        _ => None,
    };
    let path = store.kick_path();
    store.change(|view| {
        let ban = ban.clone().map(|ban| add_ban(view, ban)).transpose()?;
        Ok(ban.into_iter().chain([(path.clone(), Some(Rule::Kick(kick.clone())))]).collect())
    })?;
    // No member may have it connected. One that has sees the rule first, and so reports the connection.
    let ending = global_session.filter(|_| kick.ends_sessions);
    let left = ending.map(|session| end_sessions(monitor, vec![session]).sessions_left);
    let timeout = if left == Some(0) { ENDED_REPORT_TIMEOUT } else { REPORT_TIMEOUT };
    let (mut effect, mut silent_members) = await_reports(monitor, &mut store, &path, kick.target, timeout)?;
    // If this fails, a later command removes the rule, which does nothing more meanwhile.
    let _ = store.change(|_| Ok(vec![(path.clone(), None)]));
    match ending.zip(left) {
        Some((session, 0)) => {
            let ephemerals_deleted = before.ephemerals_of(session).count();
            effect.ended = EndedSessions { sessions_ended: 1, ephemerals_deleted, sessions_left: 0 };
            // Every kind of member closes the connection of a session that has ended.
            silent_members.clear();
        }
        Some((_, sessions_left)) => effect.ended = EndedSessions { sessions_left, ..Default::default() },
        None => {}
    }
    if effect.is_nothing() && ban.is_none() && silent_members.is_empty() {
        return Err(not_found(&kick, global_session.is_some()));
    }
    Ok(KickReport { effect, ban: ban.map(Into::into), silent_members })
}

fn not_found(kick: &Kick, is_live_session: bool) -> RuleError {
    RuleError::NotFound(match kick.target {
        KickTarget::Session(session) if is_live_session => {
            format!("session {session} has no connection to any member; --end-session ends it")
        }
        KickTarget::Session(session) => format!("there is no session {session}"),
        target => format!("no member has a connection from {target}"),
    })
}

/// Also returns the members that are still awaited.
fn await_reports(
    monitor: &Monitor,
    store: &mut RuleStore<'_>,
    path: &str,
    target: KickTarget,
    timeout: Duration,
) -> Result<(KickEffect, Vec<i64>), RuleError> {
    let members = members(monitor);
    let started = Instant::now();
    loop {
        let view = store.read()?;
        let (mut effect, mut awaited) = (KickEffect::default(), members.clone());
        for node in view.children(path) {
            if let Ok(report) = serde_json::from_slice(node.data().unwrap_or_default()) {
                effect.add(report);
                awaited.retain(|member| member.to_string() != node.name());
            }
        }
        // A session has only one connection.
        if matches!(target, KickTarget::Session(_)) && !effect.is_nothing() {
            awaited.clear();
        }
        if awaited.is_empty() || started.elapsed() >= timeout {
            effect.connections.sort_by_key(|closed| (closed.member, closed.address));
            return Ok((effect, awaited));
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn members(monitor: &Monitor) -> Vec<i64> {
    let status = monitor.sequencer.status().filter(|_| monitor.settings.ensemble.is_some());
    match status.and_then(|status| Membership::parse(&status.membership).ok()) {
        Some(membership) => membership.members().map(|member| member.id.0).collect(),
        None => vec![monitor.settings.id.0],
    }
}
