//! Quotas, which a client keeps as znodes under `/zookeeper/quota`.

use std::time::Duration;

use proto::ErrorCode;
use proto::write::ANY_VERSION;
use state::tree::path;
use state::tree::path::QUOTA;
use state::tree::quota::{LIMITS, QuotaStats, USAGE};

use super::failure::{CallError, ShellResult, unless};
use super::format::{print, print_error};
use super::nodes::{child_of, persistent};
use super::session::ShellSession;
use super::syntax::{CommandLine, check_path};
use crate::admin::{SUMMARY_WORD, ServerSummary};
use crate::client::ConnectOptions;

/// Short, as the session sends no pings meanwhile.
const WORD_TIMEOUT: Duration = Duration::from_secs(1);
const OPTIONS: [(&str, &str); 4] = [
    ("n", QuotaStats::COUNT),
    ("b", QuotaStats::BYTES),
    ("N", QuotaStats::HARD_COUNT),
    ("B", QuotaStats::HARD_BYTES),
];

/// The znode that holds the limits and usage of `path`.
fn quota_node_of(path: &str) -> ShellResult<String> {
    check_path(path)?;
    Ok(format!("{QUOTA}{}", path::stored(path)))
}

fn read(session: &mut ShellSession, quota_node: &str, name: &str) -> Result<Option<QuotaStats>, CallError> {
    let found = unless(ErrorCode::NoNode, session.get(&child_of(quota_node, name), false))?;
    Ok(found.map(|(data, _)| QuotaStats::parse(data.as_deref())))
}

/// `top` and its ancestors below `/zookeeper/quota`, deepest first.
fn ancestors(top: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(top), |node| path::split(node).map(|(parent, _)| parent))
        .take_while(|node| *node != QUOTA)
}

pub(super) fn list(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let path = line.path();
    let quota_node = quota_node_of(line.path())?;
    print_error(format_args!("absolute path is {quota_node}/{LIMITS}"));
    match read(session, &quota_node, LIMITS)?.zip(read(session, &quota_node, USAGE)?) {
        Some((limits, usage)) => {
            print(format_args!("Output quota for {path} {limits}\nOutput stat for {path} {usage}"))
        }
        None => print_error(format_args!("quota for {path} does not exist.")),
    }
    Ok(())
}

pub(super) fn set(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let path = line.path();
    let quota_node = quota_node_of(line.path())?;
    let wanted = wanted_limits(line)?;
    if path.starts_with(QUOTA) {
        return Err(format!("cannot set a quota under the path: {QUOTA}").into());
    }
    session.exists(path, false)?.ok_or(format!("{path} does not exist."))?;
    refuse_nesting(session, path, &quota_node)?;
    let existing = read(session, &quota_node, LIMITS)?;
    let mut limits = existing.clone().unwrap_or_else(|| {
        let mut none = QuotaStats::default();
        OPTIONS.iter().for_each(|(_, figure)| none.set(figure, -1));
        none
    });
    wanted.iter().for_each(|&(figure, value)| limits.set(figure, value));
    let limits_path = child_of(&quota_node, LIMITS);
    let data = limits.to_string();
    if existing.is_some() {
        session.set(&limits_path, data.as_bytes(), ANY_VERSION)?;
    } else {
        for node in ancestors(&quota_node).collect::<Vec<_>>().into_iter().rev() {
            if session.exists(node, false)?.is_none() {
                session.create(persistent(node, None))?;
            }
        }
        session.create(persistent(&limits_path, Some(data.as_bytes())))?;
        session.create(persistent(&child_of(&quota_node, USAGE), Some(b"count=0,bytes=0")))?;
    }
    warn_of_excess(&limits, &read(session, &quota_node, USAGE)?.unwrap_or_default());
    if wanted.iter().any(|(figure, _)| [QuotaStats::HARD_COUNT, QuotaStats::HARD_BYTES].contains(figure)) {
        warn_if_unenforced(session.connect_options());
    }
    Ok(())
}

/// The leader's setting decides, and any member may come to lead.
fn warn_if_unenforced(options: &ConnectOptions) {
    let mut is_known = false;
    for host in options.servers.starting_at(0) {
        let answer = options.ask(host, SUMMARY_WORD, WORD_TIMEOUT).unwrap_or_default();
        match serde_json::from_str(&answer).map(|summary: ServerSummary| summary.enforce_quota) {
            Ok(true) => is_known = true,
            Ok(false) => {
                return print_error(format_args!(
                    "[Warning]: this hard quota is not enforced, as {host} does not have enforceQuota=true"
                ));
            }
            Err(_) => {}
        }
    }
    if !is_known {
        print_error("[Warning]: this hard quota is enforced only if the servers have enforceQuota=true");
    }
}

fn wanted_limits(line: &CommandLine<'_>) -> ShellResult<Vec<(&'static str, i64)>> {
    let mut wanted = Vec::new();
    for (option, figure) in OPTIONS {
        match (option, line.number::<i64>(option)?) {
            ("n" | "N", Some(..=0)) => return Err("the num quota must be greater than zero".into()),
            (_, Some(..0)) => return Err("the bytes quota must be greater than or equal to zero".into()),
            (_, value) => wanted.extend(value.map(|value| (figure, value))),
        }
    }
    if wanted.is_empty() { Err(line.usage().into()) } else { Ok(wanted) }
}

/// Servers charge only the deepest quota, so the other would be void.
fn refuse_nesting(session: &mut ShellSession, path: &str, quota_node: &str) -> ShellResult {
    let clash = |relation, other: &str| {
        Err(format!("{path} has a {relation} {} which has a quota", &other[QUOTA.len()..]).into())
    };
    for above in ancestors(quota_node).skip(1) {
        if read(session, above, LIMITS)?.is_some() {
            return clash("parent", above);
        }
    }
    if session.exists(quota_node, false)?.is_none() {
        return Ok(());
    }
    session.walk(quota_node, false, |_, node| match path::split(node) {
        Some((below, LIMITS)) if below.len() > quota_node.len() => clash("child", below),
        _ => Ok(()),
    })
}

fn warn_of_excess(limits: &QuotaStats, usage: &QuotaStats) {
    for (figure, hard) in
        [(QuotaStats::COUNT, QuotaStats::HARD_COUNT), (QuotaStats::BYTES, QuotaStats::HARD_BYTES)]
    {
        let used = usage.get(figure);
        if [figure, hard].iter().any(|limit| (0..used).contains(&limits.get(limit))) {
            print(format_args!(
                "[Warning]: the {figure} quota you create is less than the existing {figure}:{used}"
            ));
        }
    }
}

pub(super) fn delete(session: &mut ShellSession, line: &CommandLine<'_>) -> ShellResult {
    let quota_node = quota_node_of(line.path())?;
    let Some(mut limits) = read(session, &quota_node, LIMITS)? else {
        print(format_args!("Quota does not exist for {}", line.path()));
        return Ok(());
    };
    let chosen: Vec<_> = OPTIONS.iter().filter(|(option, _)| line.has(option)).collect();
    if !chosen.is_empty() {
        chosen.iter().for_each(|(_, figure)| limits.set(figure, -1));
        session.set(&child_of(&quota_node, LIMITS), limits.to_string().as_bytes(), ANY_VERSION)?;
        return Ok(());
    }
    for name in [LIMITS, USAGE] {
        unless(ErrorCode::NoNode, session.delete(&child_of(&quota_node, name), ANY_VERSION))?;
    }
    for node in ancestors(&quota_node) {
        if !session.children(node, false)?.0.is_empty() {
            break;
        }
        session.delete(node, ANY_VERSION)?;
    }
    Ok(())
}
