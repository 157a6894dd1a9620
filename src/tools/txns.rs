//! Listing the transactions in logs.

use std::io::IsTerminal;
use std::{fmt, io};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use proto::txn::{Change, NewKind, Txn, TxnHeader};
use proto::{ErrorCode, SessionId, Zxid};
use state::tree::path;
use storage::{Damage, LogReader, LogTail};

use super::archive::Archive;
use crate::terminal::text::ZnodeData;
use crate::terminal::{progress, text};

#[derive(Debug, clap::Args)]
pub struct TxnFilter {
    /// Only what touches this znode or one below it
    #[arg(long, value_parser = text::parse_path)]
    path: Option<String>,
    /// Only this session's
    #[arg(long, value_name = "ID", value_parser = text::parse_session)]
    session: Option<SessionId>,
    /// From this zxid on
    #[arg(long, value_name = "ZXID", value_parser = text::parse_zxid)]
    from_zxid: Option<Zxid>,
    /// Up to and including this zxid
    #[arg(long, value_name = "ZXID", value_parser = text::parse_zxid)]
    to_zxid: Option<Zxid>,
    /// From this time on; local unless it ends in Z or an offset
    #[arg(long, value_name = "TIME", value_parser = text::parse_time)]
    since: Option<i64>,
    /// Up to and including this time
    #[arg(long, value_name = "TIME", value_parser = text::parse_time)]
    until: Option<i64>,
}

impl TxnFilter {
    /// Says so if txns that may have been asked for are not in the logs. `last` is the txn before `next`.
    fn missing_before(&self, next: &TxnHeader, last: Option<Zxid>) -> Option<String> {
        let zxid = next.zxid;
        let is_first = zxid.counter() == 1 && zxid.epoch().0 <= 1;
        let is_whole = last.map_or(is_first, |last| zxid <= last || zxid.follows(last));
        let is_wanted = self.from_zxid.is_none_or(|first| first < zxid)
            && self.since.is_none_or(|first| first < next.time);
        (is_wanted && !is_whole).then(|| match last {
            Some(last) => format!("these logs lack the txns between {last} and {zxid}"),
            None => format!("these logs have nothing before {zxid}, at {}", text::time(next.time)),
        })
    }

    fn admits(&self, Txn { header, change, .. }: &Txn<'_>) -> bool {
        self.session.is_none_or(|session| session == header.session)
            && self.from_zxid.is_none_or(|first| header.zxid >= first)
            && self.to_zxid.is_none_or(|last| header.zxid <= last)
            && self.since.is_none_or(|first| header.time >= first)
            && self.until.is_none_or(|last| header.time <= last)
            && self.path.as_ref().is_none_or(|top| touches(change, path::stored(top)))
    }
}

fn path_of<'a>(change: &'a Change<'_>) -> Option<&'a str> {
    match change {
        Change::Create(node) => Some(&node.path),
        Change::Delete { path, .. }
        | Change::SetData { path, .. }
        | Change::Reconfig { path, .. }
        | Change::SetAcl { path, .. }
        | Change::Check { path, .. } => Some(path),
        _ => None,
    }
}

fn touches(change: &Change<'_>, top: &str) -> bool {
    let is_within =
        |path: &str| path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    match change {
        Change::Multi(parts) => parts.iter().any(|part| touches(part, top)),
        Change::CloseSession { ephemerals } => ephemerals.iter().flatten().any(|path| is_within(path)),
        _ => path_of(change).is_some_and(is_within),
    }
}

#[derive(serde::Serialize)]
pub struct ListedTxn {
    #[serde(serialize_with = "text::shown")]
    zxid: Zxid,
    time: String,
    #[serde(serialize_with = "text::shown")]
    session: SessionId,
    cxid: i32,
    #[serde(flatten)]
    action: ListedChange,
}

#[derive(Default, serde::Serialize)]
struct ListedChange {
    op: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(flatten)]
    details: serde_json::Map<String, serde_json::Value>,
    #[serde(flatten)]
    data: Option<ZnodeData>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<ListedChange>,
}

impl ListedChange {
    fn new(change: &Change<'_>, with_data: bool) -> Self {
        let this = |op| Self { op, path: path_of(change).map(String::from), ..Self::default() };
        let writing = |op, data: &Option<&[u8]>| {
            Self { data: data.filter(|_| with_data).map(ZnodeData::new), ..this(op) }
                .with("bytes", data.map_or(0, <[u8]>::len))
        };
        match change {
            Change::CreateSession { timeout_ms } => this("createSession").with("timeout_ms", *timeout_ms),
            Change::CloseSession { ephemerals } => {
                let delete = |path| Self::new(&Change::Delete { path, reaped: false }, false);
                Self {
                    parts: ephemerals.iter().flatten().cloned().map(delete).collect(),
                    ..this("closeSession")
                }
            }
            Change::Error(code) => this("error").with(
                "error",
                ErrorCode::from_code(*code).map_or(code.to_string(), |code| format!("{code:?}")),
            ),
            Change::Create(node) => {
                let create = writing("create", &node.data).with("acl", text::acl(&node.acl));
                match node.kind {
                    NewKind::Plain { ephemeral: false, .. } => create,
                    NewKind::Plain { ephemeral: true, .. } => create.with("ephemeral", true),
                    NewKind::Container => create.with("container", true),
                    NewKind::Ttl { ttl_ms } => create.with("ttl_ms", ttl_ms),
                }
            }
            Change::Delete { reaped: false, .. } => this("delete"),
            Change::Delete { reaped: true, .. } => this("delete").with("reaped", true),
            Change::SetData { data, version, .. } => writing("setData", data).with("version", *version),
            Change::Reconfig { data, .. } => writing("reconfig", data),
            Change::SetAcl { acl, version, .. } => {
                this("setAcl").with("acl", text::acl(acl)).with("version", *version)
            }
            Change::Check { .. } => this("check"),
            Change::Multi(parts) => {
                let applied = !parts.iter().any(|part| matches!(part, Change::Error(_)));
                let parts = parts.iter().map(|part| Self::new(part, with_data)).collect();
                Self { parts, ..this("multi") }.with("applied", applied)
            }
        }
    }

    fn with(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.details.insert(name.into(), value.into());
        self
    }
}

/// Shows the txns that pass `filter`. Damage in a log does not stop the listing, and is returned.
pub fn list(
    archive: &Archive,
    filter: &TxnFilter,
    with_data: bool,
    mut show: impl FnMut(&ListedTxn) -> io::Result<()>,
) -> Result<Vec<String>> {
    let logs = &archive.logs;
    ensure!(!logs.is_empty(), "there are no logs here; name the dataLogDir");
    let first = logs.iter().rposition(|log| Some(log.zxid) <= filter.from_zxid).unwrap_or(0);
    let wanted = logs[first..].iter().take_while(|log| filter.to_zxid.is_none_or(|last| log.zxid <= last));
    // On a terminal, a progress bar would be mixed with the listing.
    let bar = if io::stdout().is_terminal() {
        ProgressBar::hidden()
    } else {
        progress::count("reading", logs.len() - first)
    };
    let mut faults = Vec::new();
    let mut last = None;
    for log in bar.wrap_iter(wanted) {
        let outcome = read(&log.path, &archive.files.read(&log.path)?, |txn| {
            if let Some(warning) = filter.missing_before(&txn.header, last) {
                eprintln!("warning: {warning}");
            }
            last = last.max(Some(txn.header.zxid));
            if !filter.admits(txn) {
                return Ok(());
            }
            let header = txn.header;
            let action = ListedChange::new(&txn.change, with_data);
            show(&ListedTxn {
                zxid: header.zxid,
                time: text::time(header.time),
                session: header.session,
                cxid: header.cxid,
                action,
            })
        });
        match outcome {
            Ok(LogTail::Clean) => {}
            Ok(_) => eprintln!("warning: {:?} ends in an interrupted write", log.path),
            Err(error) => faults.push(error.downcast::<Damage>()?.to_string()),
        }
    }
    Ok(faults)
}

/// Fails with [`Damage`], or with what `visit` fails with.
pub fn read(
    path: &std::path::Path,
    content: &[u8],
    mut visit: impl FnMut(&Txn<'_>) -> io::Result<()>,
) -> Result<LogTail> {
    let mut reader = LogReader::new(path, content)?;
    for record in &mut reader {
        let corrupt = |error| Damage::Corrupt {
            path: path.into(),
            offset: record.offset as u64,
            reason: format!("{error}"),
        };
        visit(&Txn::decode(record.txn).map_err(corrupt)?)?;
    }
    Ok(reader.tail()?)
}

impl fmt::Display for ListedTxn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} session {} {}", self.zxid, self.time, self.session, self.action)
    }
}

impl fmt::Display for ListedChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.op)?;
        self.path.iter().try_for_each(|path| write!(f, " {}", text::escape(path)))?;
        for (name, value) in &self.details {
            write!(f, " {name}={}", value.as_str().map_or_else(|| value.to_string(), text::escape))?;
        }
        self.data.iter().try_for_each(|data| write!(f, " data={data}"))?;
        self.parts.iter().try_for_each(|part| write!(f, "\n    {part}"))
    }
}
