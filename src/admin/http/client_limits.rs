//! The commands behind `ringkeeper limit` and `ringkeeper kick`.

use std::fmt::Display;
use std::str::FromStr;

use hyper::StatusCode;
use serde::Serialize;
use serde_json::json;
use shard::rules::{Kick, Limit, Network, Subject};

use super::json::fields;
use super::reply::{CommandError, CommandResult};
use super::request::HttpRequest;
use crate::admin::monitor::Monitor;
use crate::admin::rules;
use crate::admin::rules::{RuleError, RuleStore};

const FIGURES: [&str; 4] = ["requests", "bytes", "watches", "ephemerals"];

impl From<RuleError> for CommandError {
    fn from(error: RuleError) -> Self {
        let status = match error {
            RuleError::NotFound(_) => StatusCode::NOT_FOUND,
            RuleError::Invalid(_) => StatusCode::BAD_REQUEST,
            RuleError::Session(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

pub(super) fn limits<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    answer(store(monitor, request)?.limits()?)
}

/// Figures that are not given stay as they are.
pub(super) fn set_limit<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    refuse_others(request, &[&["subject"], &FIGURES])?;
    let wanted = Limit {
        subject: required(request, "subject")?,
        requests_per_second: optional(request, "requests", str::parse)?,
        bytes_per_second: optional(request, "bytes", rules::parse_bytes)?,
        watches: optional(request, "watches", str::parse)?,
        ephemerals: optional(request, "ephemerals", str::parse)?,
    };
    if wanted.is_empty() {
        return Err(bad_request(format!("give at least one of {}", FIGURES.join(", "))));
    }
    let mut store = store(monitor, request)?;
    store.change_limit(&wanted.subject, |limit| {
        limit.requests_per_second = wanted.requests_per_second.or(limit.requests_per_second);
        limit.bytes_per_second = wanted.bytes_per_second.or(limit.bytes_per_second);
        limit.watches = wanted.watches.or(limit.watches);
        limit.ephemerals = wanted.ephemerals.or(limit.ephemerals);
        Ok(())
    })?;
    tracing::info!("set the limit {}, as {} asked", json!(wanted), request.peer);
    answer(store.limits()?)
}

/// Lifts the figures that are named, or else all.
pub(super) fn lift_limit<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    refuse_others(request, &[&["subject"], &FIGURES])?;
    let subject: Subject = required(request, "subject")?;
    let mut named = [false; FIGURES.len()];
    for (is_named, name) in named.iter_mut().zip(FIGURES) {
        *is_named = flag(request, name)?;
    }
    let [requests, bytes, watches, ephemerals] = named.map(|is_named| is_named || !named.contains(&true));
    let mut store = store(monitor, request)?;
    store.change_limit(&subject, |limit| {
        let before = limit.clone();
        limit.requests_per_second.take_if(|_| requests);
        limit.bytes_per_second.take_if(|_| bytes);
        limit.watches.take_if(|_| watches);
        limit.ephemerals.take_if(|_| ephemerals);
        match *limit == before {
            true => {
                Err(RuleError::NotFound(format!("{subject} has no such limit; see `ringkeeper limit list`")))
            }
            false => Ok(()),
        }
    })?;
    tracing::info!("lifted a limit of {:?}, as {} asked", subject.to_string(), request.peer);
    answer(store.limits()?)
}

pub(super) fn kick<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    refuse_others(request, &[&["target", "end_session", "ban"]])?;
    let kick = Kick { target: required(request, "target")?, ends_sessions: flag(request, "end_session")? };
    let target = kick.target;
    let ban_time = optional(request, "ban", rules::parse_duration)?;
    let report = rules::kick(monitor, store(monitor, request)?, kick, ban_time)?;
    let ban = report.ban.as_ref().map_or(String::new(), |ban| format!(" and banned it until {}", ban.until));
    tracing::info!("kicked {target}{ban}, as {} asked", request.peer);
    answer(report)
}

pub(super) fn bans<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    answer(store(monitor, request)?.bans()?)
}

pub(super) fn lift_ban<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    let address: Network = required(request, "address")?;
    let mut store = store(monitor, request)?;
    store.lift_ban(address)?;
    tracing::info!("lifted the ban of {address}, as {} asked", request.peer);
    answer(store.bans()?)
}

fn store<'a>(monitor: &'a Monitor, request: &HttpRequest) -> Result<RuleStore<'a>, CommandError> {
    Ok(RuleStore::new(monitor.operator_session(request)?, &monitor.shards))
}

fn answer<'a>(report: impl Serialize) -> CommandResult<'a> {
    Ok(fields(json!(report)))
}

fn bad_request(reason: String) -> CommandError {
    CommandError::new(StatusCode::BAD_REQUEST, reason)
}

/// A misspelt argument must not pass for one that was left out.
fn refuse_others(request: &HttpRequest, known: &[&[&str]]) -> Result<(), CommandError> {
    let known = known.concat();
    let mut pairs = form_urlencoded::parse(request.head.uri.query().unwrap_or_default().as_bytes());
    match pairs.find(|(name, _)| !known.contains(&&**name)) {
        Some((name, _)) => Err(bad_request(format!("{name:?} is not one of {}", known.join(", ")))),
        None => Ok(()),
    }
}

fn optional<T, E: Display>(
    request: &HttpRequest,
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, CommandError> {
    let parsed = request.argument(name).map(|text| parse(&text)).transpose();
    parsed.map_err(|error| bad_request(format!("{name}: {error}")))
}

fn required<T: FromStr<Err: Display>>(request: &HttpRequest, name: &str) -> Result<T, CommandError> {
    optional(request, name, str::parse)?.ok_or_else(|| bad_request(format!("give the argument {name}")))
}

fn flag(request: &HttpRequest, name: &str) -> Result<bool, CommandError> {
    Ok(optional(request, name, str::parse)?.unwrap_or(false))
}
