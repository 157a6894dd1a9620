//! A log, as ZooKeeper's TxnLogToolkit prints it.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use proto::txn::{Change, NewKind, NewNode, Txn};
use proto::{Acl, Reader};
use storage::{LogReader, LogTail};

use crate::terminal::text;

pub fn dump(path: &Path, out: &mut impl Write) -> Result<()> {
    let read = || fs::read(path).with_context(|| format!("cannot read {path:?}"));
    let file = read()?;
    let header = &mut Reader::new(file.strip_prefix(b"ZKLG").unwrap_or_default());
    let (Ok(version), Ok(dbid)) = (header.i32(), header.i64()) else {
        bail!("Invalid magic number for {path:?}: it does not begin as a log does");
    };
    writeln!(out, "ZooKeeper Transactional Log File with dbid {dbid} txnlog format version {version}")?;
    let is_terminal = io::stdout().is_terminal();
    let mut print =
        |line: String| writeln!(out, "{}", if is_terminal { text::for_terminal(&line) } else { line });
    let mut reader = LogReader::new(path, &file)?;
    let mut count = 0;
    loop {
        for record in &mut reader {
            let unknown = || format!("the txn at offset {} of {path:?} cannot be read", record.offset);
            print(describe(record.txn).with_context(unknown)?)?;
            count += 1;
        }
        let offset = reader.offset();
        match reader.tail() {
            Ok(LogTail::Clean) => break,
            // A running server wrote here while the file was being read.
            _ if read()?.get(offset..) != Some(&file[offset..]) => break,
            Ok(_) => bail!("Last transaction was partial."),
            Err(damage) => {
                let shown = reader.claimed_txn().and_then(|txn| describe(txn).ok());
                print(format!("CRC ERROR - {}", shown.clone().unwrap_or(damage.to_string())))?;
                shown.map(&mut print).transpose()?;
                count += 1;
                if reader.skip_damage().is_none() {
                    break;
                }
            }
        }
    }
    Ok(print(format!("EOF reached after {count} txns."))?)
}

fn describe(bytes: &[u8]) -> Result<String> {
    let Txn { header, change, .. } = Txn::decode(bytes)?;
    let details = match &change {
        Change::CreateSession { timeout_ms: number } | Change::Error(number) => number.to_string(),
        Change::CloseSession { ephemerals: None } => String::new(),
        Change::CloseSession { ephemerals: Some(paths) } => vector(paths.iter().map(|path| string(path))),
        Change::Create(node) => creation(node),
        Change::Delete { path, .. } => string(path),
        Change::SetData { path, data, version } | Change::Reconfig { path, data, version } => {
            format!("{path},{},{version}", String::from_utf8_lossy(data.unwrap_or_default()))
        }
        Change::SetAcl { path, acl, version } => {
            let entries = vector(acl.iter().map(|entry| format!("s{{{}}}", acl_fields(entry))));
            format!("{},{entries},{version}", string(path))
        }
        Change::Check { path, version } => format!("{},{version}", string(path)),
        Change::Multi(parts) => raw_parts(parts, &bytes[Txn::HEADER_LEN..])?,
    };
    Ok(format!(
        "{} session {:#x} cxid {:#x} zxid {:#x} {} {}",
        text::local_time(header.time, "%-m/%-d/%y, %-I:%M:%S %p %Z"),
        header.session.0,
        i64::from(header.cxid),
        header.zxid.0,
        name(&change),
        details.strip_suffix('\n').unwrap_or(&details)
    ))
}

fn name(change: &Change<'_>) -> &'static str {
    match change {
        Change::CreateSession { .. } => "createSession",
        Change::CloseSession { .. } => "closeSession",
        Change::Error(_) => "error",
        Change::Create(node) => match node.kind {
            NewKind::Plain { with_stat: false, .. } => "create",
            NewKind::Plain { with_stat: true, .. } => "create2",
            NewKind::Container => "createContainer",
            NewKind::Ttl { .. } => "createTTL",
        },
        Change::Delete { reaped: false, .. } => "delete",
        Change::Delete { reaped: true, .. } => "deleteContainer",
        Change::SetData { .. } => "setData",
        Change::Reconfig { .. } => "reconfig",
        Change::SetAcl { .. } => "setACL",
        Change::Check { .. } => "check",
        Change::Multi(_) => "multi",
    }
}

fn creation(NewNode { path, data, acl, kind, parent_cversion }: &NewNode<'_>) -> String {
    let entries: Vec<String> = acl.iter().map(|entry| acl_fields(entry) + "\n").collect();
    let rest = match kind {
        NewKind::Plain { ephemeral, .. } => format!("{ephemeral},{parent_cversion}"),
        NewKind::Container => parent_cversion.to_string(),
        NewKind::Ttl { ttl_ms } => format!("{parent_cversion},{ttl_ms}"),
    };
    format!("{path},{},[{}],{rest}", String::from_utf8_lossy(data.unwrap_or_default()), entries.join(", "))
}

/// ZooKeeper prints the encoded bytes of each part.
fn raw_parts(parts: &[Change<'_>], encoded: &[u8]) -> Result<String> {
    let bodies = Reader::new(encoded).vector(|input| input.i32().and_then(|_| input.buffer()))?;
    let shown = parts
        .iter()
        .zip(bodies.unwrap_or_default())
        .map(|(part, body)| format!("{}:{}", name(part), String::from_utf8_lossy(body.unwrap_or_default())));
    Ok(shown.collect::<Vec<_>>().join(";"))
}

fn acl_fields(entry: &Acl) -> String {
    format!("{},s{{{},{}}}", entry.perms.0, string(&entry.who.scheme), string(&entry.who.id))
}

/// Jute's text form.
fn vector(items: impl Iterator<Item = String>) -> String {
    format!("v{{{}}}", items.collect::<Vec<_>>().join(","))
}

/// Jute's text form.
fn string(raw: &str) -> String {
    let mut text = String::from("'");
    for c in raw.chars() {
        match c {
            '\0' | '\n' | '\r' | ',' | '}' | '%' => text += &format!("%{:02X}", c as u8),
            _ => text.push(c),
        }
    }
    text
}
