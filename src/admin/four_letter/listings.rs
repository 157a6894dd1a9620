//! The words that list connections, watches and sessions.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::io;
use std::io::Write;

use proto::time::Moment;
use proto::{SessionId, Zxid};
use replica::status::{Deadline, Mode};
use shard::stats::{ConnectionInfo, LastReply};

use super::context::WordContext;
use crate::admin::java;
use crate::admin::monitor::{by_deadline, wall_offset_ms};
use crate::admin::text::{abbreviation, one_line};

pub(super) fn cons(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    connections(context, true, out)
}

/// A line for each connection of the listener that was asked, then an empty one.
pub(super) fn connections(context: &WordContext<'_>, in_full: bool, out: &mut dyn Write) -> io::Result<()> {
    for connection in listener_connections(context) {
        write!(
            out,
            " {}[{}](queued={},recved={},sent={}",
            java::address(connection.peer),
            u8::from(connection.is_reading) + 4 * u8::from(connection.is_writing),
            connection.outstanding,
            connection.traffic.packets_received,
            connection.traffic.packets_sent
        )?;
        if let Some(session) = connection.session.filter(|_| in_full) {
            session_details(session, &connection, out)?;
        }
        writeln!(out, ")")?;
    }
    writeln!(out)
}

fn listener_connections(context: &WordContext<'_>) -> Vec<ConnectionInfo> {
    let mut connections = context.monitor.shards.connections();
    connections.retain(|connection| connection.listener == context.listener);
    connections
}

fn session_details(session: SessionId, connection: &ConnectionInfo, out: &mut dyn Write) -> io::Result<()> {
    let (operation, zxid, replied) = match connection.traffic.last_reply {
        Some(LastReply { opcode, zxid, at }) => (abbreviation(opcode), zxid, at.0),
        None => ("NA", Zxid::NONE, 0),
    };
    let established = connection.established.0 as i64 + wall_offset_ms();
    let timeout = connection.timeout_ms;
    write!(out, ",sid={session},lop={operation},est={established},to={timeout}")?;
    if let Some(xid) = connection.traffic.last_xid {
        write!(out, ",lcxid={xid:#x}")?;
    }
    let latency = connection.traffic.latency_ms;
    let last = latency.last;
    let min = latency.min;
    let mean = latency.mean() as u64;
    let max = latency.max;
    write!(out, ",lzxid={zxid},lresp={replied},llat={last},minlat={min},avglat={mean},maxlat={max}")
}

pub(super) fn wchs(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    let watches = context.overview.stats.watches;
    let paths = context.monitor.watched_path_count();
    writeln!(out, "{} connections watching {paths} paths", watches.connections)?;
    writeln!(out, "Total watches:{}", watches.data)
}

pub(super) fn wchc(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut heading = None;
    for (session, path) in context.monitor.data_watches() {
        if heading.replace(session) != Some(session) {
            writeln!(out, "{session}")?;
        }
        writeln!(out, "\t{}", one_line(&path))?;
    }
    writeln!(out)
}

pub(super) fn wchp(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    for (path, sessions) in context.monitor.data_watches_by_path(context.overview.stats.watches) {
        writeln!(out, "{}", one_line(&path))?;
        sessions.iter().try_for_each(|session| writeln!(out, "\t{session}"))?;
    }
    writeln!(out)
}

pub(super) fn dump(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "SessionTracker dump:")?;
    dump_sessions(context, out)?;
    let owners = context.overview.ephemeral_owners();
    writeln!(out, "ephemeral nodes dump:\nSessions with Ephemerals ({}):", owners.len())?;
    for owner in owners {
        writeln!(out, "{owner}:")?;
        let mut paths = context.overview.view.ephemerals_of(owner);
        paths.try_for_each(|path| writeln!(out, "\t{path}"))?;
    }
    writeln!(out, "Connections dump:")?;
    dump_connections(context, out)
}

fn dump_sessions(
    WordContext { monitor, overview, .. }: &WordContext<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let sets = |deadlines: Vec<Deadline>| by_deadline(deadlines.iter().map(|d| (d.at, d.session)));
    let deadlines = monitor.sequencer.deadlines();
    if matches!(overview.mode, Mode::Standalone | Mode::ReadOnly) {
        return expiry_sets("Session", sets(deadlines), out);
    }
    let mut sessions: Vec<(SessionId, i32)> = overview.view.sessions().collect();
    let ids: HashSet<SessionId> = sessions.iter().map(|&(session, _)| session).collect();
    let has_local = monitor.settings.local_sessions;
    let is_global = |deadline: &Deadline| !has_local || ids.contains(&deadline.session);
    let (global, local) = deadlines.into_iter().partition(is_global);
    if has_local {
        expiry_sets("Local Session", sets(local), out)?;
    }
    if overview.mode == Mode::Leader {
        let title = if has_local { "Global Session" } else { "Session" };
        return expiry_sets(title, sets(global), out);
    }
    sessions.sort_unstable();
    writeln!(out, "Global Sessions({}):", sessions.len())?;
    sessions.iter().try_for_each(|(session, timeout)| writeln!(out, "{session}\t{timeout}ms"))
}

/// Groups connections by the time at which each would expire if idle, rounded up as in ZooKeeper.
fn dump_connections(context: &WordContext<'_>, out: &mut dyn Write) -> io::Result<()> {
    let interval = context.monitor.settings.sessionless_timeout.0;
    let entries = listener_connections(context).into_iter().map(|connection| {
        let heard = connection.traffic.last_reply.map_or(connection.established, |reply| reply.at);
        let timeout = connection.session.map_or(interval, |_| connection.timeout_ms as u64);
        let session = connection.session.unwrap_or(SessionId::NONE);
        let line = format!("ip: {} sessionId: {session}", java::address(connection.peer));
        (Moment((heard.0 + timeout).next_multiple_of(interval)), line)
    });
    expiry_sets("Connections", by_deadline(entries), out)
}

fn expiry_sets(title: &str, sets: BTreeMap<i64, Vec<impl Display>>, out: &mut dyn Write) -> io::Result<()> {
    let total: usize = sets.values().map(Vec::len).sum();
    writeln!(out, "{title} Sets ({})/({total}):", sets.len())?;
    for (at, set) in sets {
        writeln!(out, "{} expire at {}:", set.len(), java::date(at))?;
        set.iter().try_for_each(|item| writeln!(out, "\t{item}"))?;
    }
    Ok(())
}
