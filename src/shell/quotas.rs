//! Quotas, which a client keeps as znodes under `/zookeeper/quota`.

use proto::ErrorCode;
use proto::write::ANY_VERSION;
use state::tree::path::{
    QUOTA, {self},
};
use state::tree::quota::{LIMITS, QuotaStats, USAGE};

use super::failure::{CallError, Outcome, unless};
use super::format::{complain, say};
use super::link::Link;
use super::nodes::{child_of, persistent};
use super::syntax::{Line, check_path};

const OPTIONS: [(&str, &str); 4] = [
    ("n", QuotaStats::COUNT),
    ("b", QuotaStats::BYTES),
    ("N", QuotaStats::HARD_COUNT),
    ("B", QuotaStats::HARD_BYTES),
];

/// The znode that holds the limits and usage of `path`.
fn home_of(path: &str) -> Outcome<String> {
    check_path(path)?;
    Ok(format!("{QUOTA}{}", path::stored(path)))
}

fn read(link: &mut Link, home: &str, name: &str) -> Result<Option<QuotaStats>, CallError> {
    let found = unless(ErrorCode::NoNode, link.get(&child_of(home, name), false))?;
    Ok(found.map(|(data, _)| QuotaStats::parse(data.as_deref())))
}

/// `top` and its ancestors below `/zookeeper/quota`, deepest first.
fn lineage(top: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(top), |node| path::split(node).map(|(parent, _)| parent))
        .take_while(|node| *node != QUOTA)
}

pub(super) fn list(link: &mut Link, line: &Line<'_>) -> Outcome {
    let (path, home) = (line.path(), home_of(line.path())?);
    complain(format_args!("absolute path is {home}/{LIMITS}"));
    match read(link, &home, LIMITS)?.zip(read(link, &home, USAGE)?) {
        Some((limits, usage)) => {
            say(format_args!("Output quota for {path} {limits}\nOutput stat for {path} {usage}"))
        }
        None => complain(format_args!("quota for {path} does not exist.")),
    }
    Ok(())
}

pub(super) fn set(link: &mut Link, line: &Line<'_>) -> Outcome {
    let (path, home, wanted) = (line.path(), home_of(line.path())?, wanted_limits(line)?);
    if path.starts_with(QUOTA) {
        return Err(format!("cannot set a quota under the path: {QUOTA}").into());
    }
    link.exists(path, false)?.ok_or(format!("{path} does not exist."))?;
    refuse_nesting(link, path, &home)?;
    let existing = read(link, &home, LIMITS)?;
    let mut limits = existing.clone().unwrap_or_else(|| {
        let mut none = QuotaStats::default();
        OPTIONS.iter().for_each(|(_, figure)| none.set(figure, -1));
        none
    });
    wanted.iter().for_each(|&(figure, value)| limits.set(figure, value));
    let (limits_path, data) = (child_of(&home, LIMITS), limits.to_string());
    if existing.is_some() {
        link.set(&limits_path, data.as_bytes(), ANY_VERSION)?;
    } else {
        for node in lineage(&home).collect::<Vec<_>>().into_iter().rev() {
            if link.exists(node, false)?.is_none() {
                link.create(persistent(node, None))?;
            }
        }
        link.create(persistent(&limits_path, Some(data.as_bytes())))?;
        link.create(persistent(&child_of(&home, USAGE), Some(b"count=0,bytes=0")))?;
    }
    warn_of_excess(&limits, &read(link, &home, USAGE)?.unwrap_or_default());
    Ok(())
}

fn wanted_limits(line: &Line<'_>) -> Outcome<Vec<(&'static str, i64)>> {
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
fn refuse_nesting(link: &mut Link, path: &str, home: &str) -> Outcome {
    let clash = |relation, other: &str| {
        Err(format!("{path} has a {relation} {} which has a quota", &other[QUOTA.len()..]).into())
    };
    for above in lineage(home).skip(1) {
        if read(link, above, LIMITS)?.is_some() {
            return clash("parent", above);
        }
    }
    if link.exists(home, false)?.is_none() {
        return Ok(());
    }
    link.walk(home, false, |_, node| match path::split(node) {
        Some((below, LIMITS)) if below.len() > home.len() => clash("child", below),
        _ => Ok(()),
    })
}

fn warn_of_excess(limits: &QuotaStats, usage: &QuotaStats) {
    for (figure, hard) in
        [(QuotaStats::COUNT, QuotaStats::HARD_COUNT), (QuotaStats::BYTES, QuotaStats::HARD_BYTES)]
    {
        let used = usage.get(figure);
        if [figure, hard].iter().any(|limit| (0..used).contains(&limits.get(limit))) {
            say(format_args!(
                "[Warning]: the {figure} quota you create is less than the existing {figure}:{used}"
            ));
        }
    }
}

pub(super) fn delete(link: &mut Link, line: &Line<'_>) -> Outcome {
    let home = home_of(line.path())?;
    let Some(mut limits) = read(link, &home, LIMITS)? else {
        say(format_args!("Quota does not exist for {}", line.path()));
        return Ok(());
    };
    let chosen: Vec<_> = OPTIONS.iter().filter(|(option, _)| line.has(option)).collect();
    if !chosen.is_empty() {
        chosen.iter().for_each(|(_, figure)| limits.set(figure, -1));
        link.set(&child_of(&home, LIMITS), limits.to_string().as_bytes(), ANY_VERSION)?;
        return Ok(());
    }
    for name in [LIMITS, USAGE] {
        unless(ErrorCode::NoNode, link.delete(&child_of(&home, name), ANY_VERSION))?;
    }
    for node in lineage(&home) {
        if !link.children(node, false)?.0.is_empty() {
            break;
        }
        link.delete(node, ANY_VERSION)?;
    }
    Ok(())
}
